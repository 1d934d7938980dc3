cmake_minimum_required(VERSION 3.25)
project(onnxrun VERSION 0.1.0 LANGUAGES CXX)

option(ONNXRUN_PYTHON "Build the Python package" OFF)
option(ONNXRUN_TESTS "Build the C++ tests" OFF)
option(ONNXRUN_BENCHMARKS "Build the microbenchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Designated initializers leave fields at their defaults on purpose, and GCC 14 sees frees of
# non-heap objects in correct uses of std::vector.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-free-nonheap-object)
# Only the kernels' inner loops repay -O3; everything else compiles much sooner without it.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_package(CLI11 CONFIG REQUIRED)
find_package(dnnl 3.13 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy 1.4 CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(OpenMP REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)

# CMake leaves a conda environment out of the run path, since the compiler links from it unasked.
get_target_property(dnnl_library DNNL::dnnl LOCATION)
cmake_path(GET dnnl_library PARENT_PATH CMAKE_BUILD_RPATH)
add_link_options(LINKER:-rpath-link,${CMAKE_BUILD_RPATH})

# A layer is every source file under its folder, except the command's.
function(onnxrun_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/engine/cli/")
  add_library(onnxrun_${name} STATIC ${sources})
  target_include_directories(onnxrun_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  if(EXISTS ${PROJECT_SOURCE_DIR}/${name}/include)
    target_include_directories(onnxrun_${name} PUBLIC ${name}/include)
    target_include_directories(onnxrun PUBLIC ${name}/include)
  endif()
  target_link_libraries(onnxrun_${name} ${ARGN})
  target_sources(onnxrun PRIVATE $<TARGET_OBJECTS:onnxrun_${name}>)
endfunction()

add_library(onnxrun SHARED)
add_library(onnxrun::onnxrun ALIAS onnxrun)

# libonnx holds the generated protobuf classes; a second copy of them would abort the process.
onnxrun_layer(graph PUBLIC fmt::fmt PRIVATE ONNX::onnx protobuf::libprotobuf libzip::zip)
onnxrun_layer(shape PUBLIC onnxrun_graph)
onnxrun_layer(kernels PUBLIC onnxrun_shape
              PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX re2::re2 utf8proc::utf8proc)
onnxrun_layer(engine PUBLIC onnxrun_kernels)
target_compile_options(onnxrun_kernels PRIVATE $<$<CONFIG:Release>:-O3> -fno-math-errno)
target_compile_definitions(onnxrun_engine PRIVATE ONNXRUN_VERSION="${PROJECT_VERSION}")

target_compile_features(onnxrun PUBLIC cxx_std_20)
target_link_libraries(onnxrun PRIVATE onnxrun_engine)
target_link_options(onnxrun PRIVATE LINKER:--as-needed)

add_subdirectory(engine/cli)
if(ONNXRUN_PYTHON)
  add_subdirectory(python)
endif()
if(ONNXRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(classify examples/classify.cpp)
  target_link_libraries(classify PRIVATE onnxrun::onnxrun)
endif()
if(ONNXRUN_BENCHMARKS)
  add_subdirectory(bench)
endif()
