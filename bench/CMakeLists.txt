find_package(benchmark CONFIG REQUIRED)
include(${PROJECT_SOURCE_DIR}/tests/support.cmake)

file(GLOB sources CONFIGURE_DEPENDS micro/*.cpp)
add_executable(onnxrun_microbench ${sources})
target_link_libraries(onnxrun_microbench PRIVATE onnxrun_test_support benchmark::benchmark hwy::hwy)
