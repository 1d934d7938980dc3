find_package(GTest CONFIG REQUIRED)
include(support.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/support.cpp)
add_executable(onnxrun_tests ${sources})
target_link_libraries(onnxrun_tests PRIVATE onnxrun_test_support GTest::gmock GTest::gtest_main
                                            hwy::hwy ONNX::onnx protobuf::libprotobuf)
target_compile_definitions(onnxrun_tests PRIVATE ONNXRUN_DOCS="${PROJECT_SOURCE_DIR}/docs")
# Optimising the tests takes far longer than running them.
target_compile_options(onnxrun_tests PRIVATE -O0)
add_test(NAME onnxrun_tests COMMAND onnxrun_tests)
