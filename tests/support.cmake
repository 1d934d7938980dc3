# Both the tests and the microbenchmarks use this, and either may be built without the other.
include_guard(GLOBAL)

add_library(onnxrun_test_support STATIC ${CMAKE_CURRENT_LIST_DIR}/support.cpp)
target_link_libraries(onnxrun_test_support PUBLIC onnxrun_engine
                                           PRIVATE ONNX::onnx protobuf::libprotobuf)
target_compile_options(onnxrun_test_support PRIVATE -O0)
