find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
set(python_version ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR} PARENT_SCOPE)

# The package is put together in the build folder, so that PYTHONPATH=<build>/python imports it.
set(package ${PROJECT_BINARY_DIR}/python/onnxrun)
nanobind_add_module(onnxrun_python NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS bindings.cpp arrays.cpp)
set_target_properties(onnxrun_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_include_directories(onnxrun_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(onnxrun_python PRIVATE onnxrun)
get_target_property(libraries onnxrun_python LINK_LIBRARIES)
list(FILTER libraries INCLUDE REGEX "^nanobind")
target_compile_options(${libraries} PRIVATE -w)

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/onnxrun
     onnxrun/*.py onnxrun/*.pyi onnxrun/py.typed)
foreach(module ${modules})
  configure_file(onnxrun/${module} ${package}/${module} COPYONLY)
endforeach()
