# The command uses the public interface alone. It borrows the helpers for text and files as source.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(onnxrun_cli ${sources} ../../graph/files/file.cpp ../../graph/files/npy.cpp
               ../../graph/files/output_file.cpp ../../graph/core/memory.cpp ../../graph/core/text.cpp)
list(FILTER sources EXCLUDE REGEX /main.cpp$)
onnxrun_unify(onnxrun_cli ${sources})
set_target_properties(onnxrun_cli PROPERTIES OUTPUT_NAME onnxrun)
target_include_directories(onnxrun_cli PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(onnxrun_cli PRIVATE onnxrun CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# Optimising CLI11 would take longer than compiling the whole shape layer.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The library does all that takes time, and the lean wheel has little room.
target_compile_options(onnxrun_cli PRIVATE $<$<CONFIG:Release>:-Os>)
