#include "graph/onnx/skim.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <functional>

#include "graph/ir/ir.h"

namespace onnxrun {
namespace {

using google::protobuf::MessageLite;
using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

CodedInputStream stream_of(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

/// MergeFromString takes a view only since protobuf 22, which Debian lacks.
bool merge(std::string_view bytes, MessageLite& message) {
  CodedInputStream input = stream_of(bytes);
  return message.MergeFromCodedStream(&input) && input.ConsumedEntireMessage();
}

/// Merges all fields into `message`, except for the nested ones of `number`, which go to `take`.
bool merge_except(std::string_view bytes, MessageLite& message, int number,
                  const std::function<bool(std::string_view)>& take) {
  CodedInputStream input = stream_of(bytes);
  size_t merged = 0;
  const auto merge_up_to = [&](size_t end) {
    return merge(bytes.substr(merged, end - merged), message);
  };
  for (size_t start = 0; start < bytes.size(); start = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    if (tag != Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      if (!Wire::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length) || !input.Skip(length) || !merge_up_to(start))
      return false;
    merged = input.CurrentPosition();
    if (!take(bytes.substr(merged - length, length))) return false;
  }
  return merge_up_to(bytes.size());
}

}  // namespace

bool skim_model(std::string_view bytes, onnx::ModelProto& model, SkippedData& skipped) {
  const auto take_weight = [&](std::string_view weight_bytes) {
    onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
    if (weight_bytes.size() < least_borrowed_bytes) return merge(weight_bytes, weight);
    return merge_except(weight_bytes, weight, onnx::TensorProto::kRawDataFieldNumber,
                        [&](std::string_view data) {
                          skipped[&weight] = data;
                          return true;
                        });
  };
  return merge_except(bytes, model, onnx::ModelProto::kGraphFieldNumber,
                      [&](std::string_view graph) {
                        return merge_except(graph, *model.mutable_graph(),
                                            onnx::GraphProto::kInitializerFieldNumber, take_weight);
                      });
}

}  // namespace onnxrun
