find_package(GTest CONFIG REQUIRED)
include(support.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(support.cpp|fuzz/|released/)")
add_executable(onnxrun_tests ${sources})
onnxrun_unify(onnxrun_tests ${sources})
target_link_libraries(onnxrun_tests PRIVATE onnxrun_test_support GTest::gmock GTest::gtest_main
                                            hwy::hwy nlohmann_json::nlohmann_json ONNX::onnx protobuf::libprotobuf)
target_compile_definitions(onnxrun_tests PRIVATE ONNXRUN_DOCS="${PROJECT_SOURCE_DIR}/docs")
# Optimising the tests takes far longer than running them.
target_compile_options(onnxrun_tests PRIVATE -O0)
add_test(NAME onnxrun_tests COMMAND onnxrun_tests)

enable_language(C)
add_executable(onnxrun_c_test engine/c_api_test.c)
set_target_properties(onnxrun_c_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
target_compile_options(onnxrun_c_test PRIVATE -pedantic)
target_link_libraries(onnxrun_c_test PRIVATE onnxrun)

add_library(onnxrun_fuzz_targets OBJECT fuzz/targets.cpp fuzz/mutator.cpp)
target_link_libraries(onnxrun_fuzz_targets PUBLIC onnxrun_engine ONNX::onnx protobuf::libprotobuf)
target_compile_options(onnxrun_fuzz_targets PRIVATE -O0)
if(ONNXRUN_SANITIZE)
  add_executable(onnxrun_fuzz)
  target_link_libraries(onnxrun_fuzz PRIVATE onnxrun_fuzz_targets)
  target_link_options(onnxrun_fuzz PRIVATE -fsanitize=fuzzer)
endif()
