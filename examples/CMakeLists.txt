# A project of its own, which builds against an installed onnxrun.
cmake_minimum_required(VERSION 3.25)
project(onnxrun_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(onnxrun 0.1 REQUIRED)
endif()

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE onnxrun::onnxrun)

add_executable(classify_c classify.c)
target_link_libraries(classify_c PRIVATE onnxrun::onnxrun)
