find_package(GTest CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(onnxrun_tests ${sources})
target_link_libraries(onnxrun_tests PRIVATE onnxrun_engine GTest::gmock GTest::gtest_main hwy::hwy
                                            ONNX::onnx protobuf::libprotobuf)
# Optimising the tests takes far longer than running them.
target_compile_options(onnxrun_tests PRIVATE -O0)
add_test(NAME onnxrun_tests COMMAND onnxrun_tests)
