// Fourier transforms, and the windows and filters that go with them.

#include "shape/rules/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

using enum Requirement::Kind;

/// Whether the last axis holds a real and an imaginary part, or only a real one.
bool is_complex(const NodeView& node) {
  const InputAxis last{0, node.rank(0) - 1};
  const int64_t parts = known({node.size(last)})[0];
  if (parts != 1 && parts != 2) {
    throw Fault(format("needs the last axis of {} to be 1 for real numbers or 2 for complex ones, "
                       "but it is {}",
                       node.role(0), parts),
                {last});
  }
  return parts == 2;
}

void require_positive(const NodeView& node, const Dim& value, std::string_view what,
                      std::vector<InputAxis> blamed = {}) {
  node.require({at_least, value, 1}, [&] {
    return Fault(format("needs {} to be 1 or more, but it is {}", what, value), blamed);
  });
}

Dim bins_of(const Transform& transform) {
  return transform.is_onesided && !transform.is_inverse ? floor_div(transform.length, 2) + 1
                                                        : transform.length;
}

void dft(const NodeView& node) {
  const Transform transform = dft_transform(node);
  if (is_complex(node) != transform.is_inverse && transform.is_onesided)
    throw Fault(
        format("is onesided, so its input must be {}", transform.is_inverse ? "complex" : "real"));
  Dims result = node.shape(0);
  result[transform.axis] = bins_of(transform);
  result.back() = transform.is_onesided && transform.is_inverse ? 1 : 2;
  node.set_shape(0, result);
}

void stft(const NodeView& node) {
  const Transform transform = stft_transform(node);
  if (node.rank(0) == 3) is_complex(node);
  const Dim step = node.integer(1);
  require_positive(node, step, "frame_step");
  const Dim& samples = node.size({0, 1});
  node.require({at_least, samples, transform.length}, [&] {
    return Fault(format("cannot fit a frame of {} into a signal of {}", transform.length, samples),
                 {{0, 1}});
  });
  node.set_shape(0, {node.size({0, 0}), floor_div(samples - transform.length, step) + 1,
                     bins_of(transform), 2});
}

void window(const NodeView& node) {
  node.set_type(0, node.attributes().element_type("output_datatype"));
  const Dims result = {node.integer(0)};
  node.require_non_negative(result, "size");
  node.set_shape(0, result);
}

void mel_weight_matrix(const NodeView& node) {
  node.set_type(0, node.attributes().element_type("output_datatype"));
  for (const size_t i : {2, 3, 4}) node.require_single(i);
  const Dims sizes = {node.integer(0), node.integer(1)};
  node.require_non_negative(sizes, "num_mel_bins and dft_length");
  node.set_shape(0, {floor_div(sizes[1], 2) + 1, sizes[0]});
}

}  // namespace

Transform dft_transform(const NodeView& node) {
  node.require_floating(0);
  node.require_min_rank(0, 2);
  const int64_t given =
      node.has_input(2) ? known({node.integer(2)})[0] : node.attributes().integer("axis");
  Transform transform{.axis = normalize_axis(given, node.rank(0)),
                      .is_inverse = node.attributes().flag("inverse"),
                      .is_onesided = node.attributes().flag("onesided")};
  if (transform.axis + 1 == node.rank(0))
    throw Fault("cannot transform the last axis, which holds the parts of a number");
  const InputAxis at{0, transform.axis};
  transform.length =
      transform.is_inverse && transform.is_onesided ? 2 * (node.size(at) - 1) : node.size(at);
  if (node.has_input(1)) transform.length = node.integer(1);
  require_positive(node, transform.length, "the length of the transform", {at});
  return transform;
}

Transform stft_transform(const NodeView& node) {
  node.require_floating(0);
  node.require_type_of(2, 0);
  // PyTorch leaves out the last axis of a real signal.
  if (node.rank(0) != 2) node.require_rank(0, 3);
  if (node.has_input(2)) node.require_rank(2, 1);
  const Dim length = node.has_input(3)
                         ? node.integer(3)
                         : node.size(node.has_input(2) ? InputAxis{2, 0} : InputAxis{0, 1});
  node.require_shape(2, {length});
  require_positive(node, length, "the length of a frame");
  return {.axis = 2, .length = length, .is_onesided = node.attributes().flag("onesided")};
}

std::vector<Rule> signal_rules() {
  return {
      {"BlackmanWindow", window},
      {"DFT", dft},
      {"HammingWindow", window},
      {"HannWindow", window},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace onnxrun
