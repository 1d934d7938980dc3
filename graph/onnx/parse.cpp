#include "graph/onnx/parse.h"

#include <onnxrun/error.h>

#include <climits>

#include "graph/core/text.h"
#include "graph/files/file.h"

namespace onnxrun {

bool parse_message(google::protobuf::MessageLite& message, std::string_view bytes) {
  return bytes.size() <= INT_MAX &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

onnx::ModelProto parse_model(std::string_view bytes, const std::string& subject,
                             SkippedData* skipped) {
  const auto refusal = [&](std::string_view complaint) {
    return Error(ErrorKind::file, format("{} {}", subject, complaint));
  };
  if (bytes.size() > INT_MAX) {
    throw refusal("is over protobuf's limit of 2 GiB; save its weights as external data");
  }
  onnx::ModelProto proto;
  const bool parsed =
      skipped != nullptr ? skim_model(bytes, proto, *skipped) : parse_message(proto, bytes);
  if (parsed && proto.has_graph()) return proto;
  if (const std::string_view kind = recognize(bytes); !kind.empty()) {
    throw refusal(format("is {}, not an ONNX model", kind));
  }
  if (parsed) throw refusal("holds no graph: it is cut short, or not an ONNX model");
  throw refusal(
      "cannot be parsed: it is cut short, damaged, not an ONNX model, or nests subgraphs more "
      "than 31 deep");
}

}  // namespace onnxrun
