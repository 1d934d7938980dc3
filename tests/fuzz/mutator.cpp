// Changing bytes at random mostly breaks the encoding. This changes one field of a model instead.
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>

#include "shape/rules/rule.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace onnxrun {
namespace {

class Mutator {
 public:
  Mutator(onnx::ModelProto& model, unsigned seed) : random_(seed) {
    for (auto& opset : *model.mutable_opset_import())
      offer([&] { opset.set_version(1 + below(newest_opset)); });
    visit(*model.mutable_graph());
    for (auto& function : *model.mutable_functions()) visit_nodes(*function.mutable_node());
  }

  void mutate() {
    if (!edits_.empty()) pick(edits_)();
  }

 private:
  template <class Message>
  using List = google::protobuf::RepeatedPtrField<Message>;

  void offer(std::function<void()> edit) { edits_.push_back(std::move(edit)); }
  int below(int64_t count) { return static_cast<int>(random_() % count); }

  template <class Items>
  Items::value_type pick(const Items& items) {
    return items[below(std::ssize(items))];
  }

  int64_t integer() {
    constexpr auto edges =
        std::to_array<int64_t>({17, 65, 1000, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                                int64_t{1} << 62, INT64_MAX, INT64_MIN});
    return below(3) == 0 ? pick(edges) : below(9) - 3;
  }

  float real() {
    return pick(std::array{0.0F, -1.0F, 0.5F, 3.0F, 1e-30F, 1e9F, 1e30F, INFINITY, NAN});
  }

  /// Changes, adds or drops one item.
  template <class Field, class Draw>
  void offer_list(Field& field, const Draw& draw) {
    offer([this, &field, draw] {
      if (field.empty() || below(6) == 0) {
        *field.Add() = draw();
      } else if (below(5) == 0) {
        field.RemoveLast();
      } else {
        field[below(field.size())] = draw();
      }
    });
  }

  void visit(onnx::GraphProto& graph) {
    for (auto& input : *graph.mutable_input()) {
      names_.push_back(input.name());
      if (input.type().has_tensor_type()) visit(*input.mutable_type()->mutable_tensor_type());
    }
    for (auto& weight : *graph.mutable_initializer()) {
      names_.push_back(weight.name());
      visit(weight);
    }
    for (auto& output : *graph.mutable_output()) offer([&] { output.set_name(pick(names_)); });
    visit_nodes(*graph.mutable_node());
  }

  void visit_nodes(List<onnx::NodeProto>& nodes) {
    for (auto& node : nodes) {
      names_.insert(names_.end(), node.output().begin(), node.output().end());
      offer_list(*node.mutable_input(), [this] { return pick(names_); });
      offer([&] { node.add_output("extra" + std::to_string(below(100))); });
      offer([&] {
        const Node other = Node::of(all_schemas()[below(std::ssize(all_schemas()))].name);
        node.set_op_type(other.op);
        node.set_domain(other.domain);
      });
      if (node.attribute_size() > 0)
        offer([&] { node.mutable_attribute()->DeleteSubrange(below(node.attribute_size()), 1); });
      for (auto& attribute : *node.mutable_attribute()) visit(attribute);
    }
  }

  void visit(onnx::AttributeProto& attribute) {
    if (attribute.has_i()) offer([&] { attribute.set_i(integer()); });
    if (attribute.has_f()) offer([&] { attribute.set_f(real()); });
    if (attribute.has_t()) visit(*attribute.mutable_t());
    if (attribute.has_g()) visit(*attribute.mutable_g());
    if (attribute.ints_size() > 0)
      offer_list(*attribute.mutable_ints(), [this] { return integer(); });
    if (attribute.floats_size() > 0)
      offer_list(*attribute.mutable_floats(), [this] { return real(); });
  }

  void visit(onnx::TypeProto::Tensor& type) {
    offer([&] { type.set_elem_type(1 + below(26)); });
    offer([&] { type.clear_shape(); });
    if (!type.has_shape()) return;
    offer_list(*type.mutable_shape()->mutable_dim(), [this] {
      onnx::TensorShapeProto::Dimension dim;
      below(3) == 0 ? dim.set_dim_param("n") : dim.set_dim_value(integer());
      return dim;
    });
  }

  void visit(onnx::TensorProto& tensor) {
    offer([&] { resize(tensor); });
    if (tensor.int64_data_size() > 0)
      offer([&] { tensor.set_int64_data(below(tensor.int64_data_size()), integer()); });
    if (tensor.float_data_size() > 0)
      offer([&] { tensor.set_float_data(below(tensor.float_data_size()), real()); });
    if (tensor.raw_data().size() < sizeof(int64_t)) return;
    offer([&] {
      const int64_t bits = tensor.data_type() == onnx::TensorProto::FLOAT
                               ? std::bit_cast<int64_t>(std::array{real(), real()})
                               : integer();
      std::string& raw = *tensor.mutable_raw_data();
      std::memcpy(&raw[below(std::ssize(raw) / 8) * sizeof bits], &bits, sizeof bits);
    });
  }

  /// Gives it another shape, or another type, and as much data as that takes.
  void resize(onnx::TensorProto& tensor) {
    Shape shape(tensor.dims().begin(), tensor.dims().end());
    if (below(3) == 0) shape.resize(below(5), 1);
    if (!shape.empty()) shape[below(std::ssize(shape))] = below(5);
    onnx::TensorProto resized;
    resized.set_name(tensor.name());
    resized.set_data_type(below(4) == 0 ? 1 + below(7) : std::clamp(tensor.data_type(), 1, 13));
    auto bytes = static_cast<double>(size_of(static_cast<DType>(resized.data_type())));
    for (const int64_t size : shape) bytes *= static_cast<double>(size);
    if (std::isnan(bytes) || bytes < 0 || bytes > 4096) return;
    resized.mutable_dims()->Assign(shape.begin(), shape.end());
    resized.set_raw_data(tensor.raw_data());
    resized.mutable_raw_data()->resize(static_cast<size_t>(bytes));
    tensor = resized;
  }

  std::mt19937 random_;
  std::vector<std::string> names_ = {""};
  std::vector<std::function<void()>> edits_;
};

}  // namespace
}  // namespace onnxrun

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  onnx::ModelProto model;
  if (seed % 5 == 0 || !model.ParseFromArray(data, static_cast<int>(size)) || !model.has_graph())
    return LLVMFuzzerMutate(data, size, capacity);
  onnxrun::Mutator(model, seed).mutate();
  const size_t mutated = model.ByteSizeLong();
  return mutated <= capacity && model.SerializeToArray(data, static_cast<int>(mutated)) ? mutated
                                                                                        : size;
}
