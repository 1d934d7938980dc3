# Finds every library, and names all that are missing at once.

list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.base_prefix)"
                  OUTPUT_VARIABLE python_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND CMAKE_PREFIX_PATH ${python_prefix})
endif()

set(missing "")
macro(onnxrun_find conda_package name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    string(APPEND missing "\n  ${name}, from the conda-forge package ${conda_package}")
  endif()
endmacro()

onnxrun_find(cli11 CLI11 CONFIG)
if(ONNXRUN_ONEDNN)
  onnxrun_find("onednn (its omp build)" dnnl 3.7 CONFIG)
endif()
onnxrun_find(fmt fmt CONFIG)
onnxrun_find(libhwy hwy 1.3 CONFIG)
onnxrun_find(nlohmann_json nlohmann_json CONFIG)
onnxrun_find(libprotobuf Protobuf CONFIG)
onnxrun_find(libonnx ONNX CONFIG)
onnxrun_find(gxx_linux-64 OpenMP)
onnxrun_find(re2 re2 CONFIG)
onnxrun_find(libutf8proc utf8proc CONFIG)
onnxrun_find(zlib ZLIB)

if(missing)
  message(FATAL_ERROR "onnxrun needs libraries that were not found:${missing}\n"
                      "`pip install .` brings its own. This gets all of them, and their compiler:\n"
                      "  micromamba create --file environment.yml && micromamba activate onnxrun")
endif()

# CMake leaves a conda environment out of the run path, since the compiler links from it unasked.
get_target_property(any_library protobuf::libprotobuf LOCATION)
cmake_path(GET any_library PARENT_PATH dependency_folder)
list(APPEND CMAKE_BUILD_RPATH ${dependency_folder})
add_link_options(LINKER:-rpath-link,${dependency_folder})
