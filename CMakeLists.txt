cmake_minimum_required(VERSION 3.25)
project(onnxrun VERSION 0.2.0 DESCRIPTION "A lightweight ONNX inference engine for CPUs" LANGUAGES CXX)

option(ONNXRUN_ONEDNN "Build with the oneDNN backend. Without it, the build is lean" ON)
option(ONNXRUN_PYTHON "Build the Python package" OFF)
option(ONNXRUN_TESTS "Build the C++ tests" OFF)
option(ONNXRUN_BENCHMARKS "Build the microbenchmarks" OFF)
option(ONNXRUN_BUNDLED "Install for packaging/bundle.py, which adds private copies of the libraries" OFF)
option(ONNXRUN_SANITIZE "Build with ASan and UBSan, and build the fuzzers; needs Clang" OFF)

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

if(ONNXRUN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  # Tracing comparisons halves the speed, and the mutator has no use for their operands.
  add_compile_options(-fno-sanitize-coverage=trace-cmp)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/dependencies.cmake)

# Where CMAKE_UNITY_BUILD is on, the files of a folder compile as one, in a third of the time. So
# their private names must differ. Highway includes each of its sources anew for each target, and
# all of fmt cannot follow the uses of its small header.
function(onnxrun_unify target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  list(FILTER ARGN EXCLUDE REGEX "/kernels/simd/|/graph/core/text.cpp")
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# A layer is every source file under its folder, except the command's.
function(onnxrun_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/engine/cli/")
  if(NOT ONNXRUN_ONEDNN)
    list(FILTER sources EXCLUDE REGEX "/kernels/onednn/")
  endif()
  add_library(onnxrun_${name} STATIC ${sources})
  onnxrun_unify(onnxrun_${name} ${sources})
  target_include_directories(onnxrun_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  if(EXISTS ${PROJECT_SOURCE_DIR}/${name}/include)
    file(GLOB headers CONFIGURE_DEPENDS ${name}/include/onnxrun/*.h)
    target_include_directories(onnxrun_${name} PUBLIC ${name}/include)
    target_sources(onnxrun PUBLIC FILE_SET HEADERS BASE_DIRS ${name}/include FILES ${headers})
  endif()
  target_link_libraries(onnxrun_${name} ${ARGN})
  target_sources(onnxrun PRIVATE $<TARGET_OBJECTS:onnxrun_${name}>)
endfunction()

add_library(onnxrun SHARED)
add_library(onnxrun::onnxrun ALIAS onnxrun)

# Only ONNX's generated classes are needed. But libonnx has them too, and two copies on one shared
# protobuf abort the process, so the small library serves only where protobuf is private.
onnxrun_layer(graph PUBLIC fmt::fmt
              PRIVATE $<IF:$<BOOL:${ONNXRUN_BUNDLED}>,ONNX::onnx_proto,ONNX::onnx> protobuf::libprotobuf ZLIB::ZLIB)
onnxrun_layer(shape PUBLIC onnxrun_graph)
onnxrun_layer(kernels PUBLIC onnxrun_shape
              PRIVATE $<$<BOOL:${ONNXRUN_ONEDNN}>:DNNL::dnnl> hwy::hwy OpenMP::OpenMP_CXX re2::re2
                      utf8proc::utf8proc)
onnxrun_layer(engine PUBLIC onnxrun_kernels)
target_compile_options(onnxrun_kernels PRIVATE $<$<CONFIG:Release>:-O3> -fno-math-errno)
set_source_files_properties(kernels/dispatch/registry.cpp PROPERTIES
                            COMPILE_DEFINITIONS ONNXRUN_ONEDNN=$<BOOL:${ONNXRUN_ONEDNN}>)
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
  add_subdirectory(examples)
endif()
if(ONNXRUN_BENCHMARKS)
  add_subdirectory(bench)
endif()
include(cmake/install.cmake)
