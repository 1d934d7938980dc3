#include "kernels/native/convolution.h"

#include <algorithm>

#include "kernels/compose/arithmetic.h"
#include "kernels/core/threads.h"
#include "kernels/native/matrices.h"
#include "kernels/native/unfold.h"
#include "kernels/onednn/weighted.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

constexpr auto inference = dnnl::prop_kind::forward_inference;

struct Geometry {
  Shape strides;
  Shape gaps;  ///< oneDNN counts the gaps of a dilation, so a dense kernel has 0.
  Shape pad_begin;
  Shape pad_end;

  explicit Geometry(const Window& window) {
    for (const WindowAxis& axis : window) {
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      pad_begin.push_back(axis.pad_begin.number());
      pad_end.push_back(axis.pad_end.number());
    }
  }
};

/// What Conv and ConvTranspose share: channels-last float32 data, and weights as oneDNN orders
/// them.
class Convolution {
 public:
  Convolution(const BindContext& node, Routine& routine, bool transposed)
      : node_(node), routine_(routine), layout_(channels_last(node.rank(0))) {
    const Operand& positions = transposed ? node.in(0) : node.out();
    routine.flops =
        2.0 * static_cast<double>(positions.size()) * static_cast<double>(node.in(1).size(1));
    if (node.has_input(2)) bias_ = routine.read_as(node.in(2), DType::float32);
    if (is_bias_only() || node.weights<TunedConvolution>() != nullptr) return;

    x_ = routine.read_as(node.in(0), DType::float32, layout_);
    weights_ = routine.read_as(node.in(1), DType::float32);
    const int64_t groups = node.attributes().integer("group");
    if (groups > 1) weights_ = weights_.split(0, weights_.shape[0] / groups);
    if (!transposed) return;
    Layout order = spelled_out({}, weights_.rank());
    std::swap(order[groups > 1 ? 1 : 0], order[groups > 1 ? 2 : 1]);
    weights_ = weights_.permuted(order);
  }

  /// Has `compute` fill a channels-last result, unless there is a better way or nothing to
  /// multiply.
  void write(const std::function<void(const Operand&)>& compute) {
    routine_.write_as(node_.out(), DType::float32, layout_, [&](const Operand& y) {
      const auto* tuned = node_.weights<TunedConvolution>();
      if (!is_bias_only())
        return tuned != nullptr ? tuned->add(node_, routine_, bias_, y) : compute(y);
      fill_with_bias(y);
      add_epilogue(routine_, node_, y);
    });
  }

  void fill_with_bias(const Operand& y) {
    routine_.copy(bias_.value_or(routine_.scalar(DType::float32, 0)), y.permuted(layout_));
  }

  /// Returns whether the post-ops were fused, or nothing if oneDNN has no fast implementation.
  template <class Primitive>
  std::optional<bool> add(dnnl::algorithm algorithm, const Geometry& geometry, const Operand& y,
                          const PostOps* post_ops, bool accept_slow) {
    const ThreadScope threads(threads_for(routine_.flops));
    const auto describe = [&](const dnnl::memory::desc& weights,
                              const dnnl::primitive_attr& attributes) {
      return typename Primitive::primitive_desc(
          cpu_engine(), inference, algorithm, descriptor(x_), weights,
          bias_ ? descriptor(*bias_) : dnnl::memory::desc(), descriptor(y), geometry.strides,
          geometry.gaps, geometry.pad_begin, geometry.pad_end, attributes, true);
    };
    return add_weighted(node_.weights<PackedWeights>(), routine_,
                        {describe, x_, weights_, bias_, y}, post_ops, accept_slow);
  }

  /// Gives the input its padding as real zeros.
  void pad_input(Geometry& geometry) {
    Shape shape = x_.shape;
    for (size_t i = 0; i < geometry.strides.size(); ++i)
      shape[i + 2] += geometry.pad_begin[i] + geometry.pad_end[i];
    const Operand padded = routine_.temporary(DType::float32, shape, layout_);
    Operand interior = padded;
    for (size_t i = 0; i < geometry.strides.size(); ++i) {
      interior = interior.sliced(i + 2, std::exchange(geometry.pad_begin[i], 0), x_.shape[i + 2]);
      geometry.pad_end[i] = 0;
    }
    routine_.copy(routine_.scalar(DType::float32, 0), padded);
    routine_.copy(x_, interior);
    x_ = padded;
  }

  const Layout& layout() const { return layout_; }

 private:
  bool is_bias_only() const { return node_.in(0).size() == 0; }

  const BindContext& node_;
  Routine& routine_;
  Layout layout_;
  Operand x_;
  Operand weights_;
  std::optional<Operand> bias_;
};

/// oneDNN and the tuned kernels stop at float32, and at three spatial axes.
bool needs_unfolding(DType type, size_t rank) {
  return compute_type(type) != DType::float32 || rank > 5;
}

void add_with_bias(const BindContext& node, Routine& routine,
                   const std::function<void(const Operand&)>& compute) {
  routine.write_as(node.out(), compute_type(node.type(0)), {}, [&](const Operand& y) {
    compute(y);
    if (node.has_input(2))
      add_binary(routine, Binary::add, y, per_channel(node.in(2), y.rank()), y);
    add_epilogue(routine, node, y);
  });
}

void unfolded_conv(const BindContext& node, Routine& routine) {
  add_with_bias(node, routine, [&](const Operand& y) {
    add_filters(routine, unfolded(routine, node.in(0), conv_window(node)), node.in(1),
                node.attributes().integer("group"), y);
  });
}

void folded_conv_transpose(const BindContext& node, Routine& routine) {
  add_with_bias(node, routine, [&](const Operand& y) {
    const Operand x = routine.read_as(node.in(0), y.type);
    const Operand weights = routine.read_as(node.in(1), y.type);
    const int64_t groups = node.attributes().integer("group");
    const int64_t channels = x.shape[1] / groups;
    const Operand columns =
        routine.temporary(y.type, {x.shape[0], groups, weights.size(1), x.size(2)});
    add_matmul(routine, weights.reshaped({groups, channels, weights.size(1)}).permuted({0, 2, 1}),
               x.reshaped({x.shape[0], groups, channels, x.size(2)}), columns);
    Window window = conv_transpose_window(node);
    for (size_t i = 2; WindowAxis& axis : window) axis.output = x.shape[i++];
    add_folding(routine, columns, window, y);
  });
}

void col2im(const BindContext& node, Routine& routine) {
  add_folding(routine, node.in(0), col2im_window(node), node.out());
}

void conv(const BindContext& node, Routine& routine) {
  if (needs_unfolding(node.type(0), node.rank(0))) return unfolded_conv(node, routine);
  Convolution convolution(node, routine, false);
  convolution.write([&](const Operand& y) {
    const Window window = conv_window(node);
    Geometry geometry(window);
    // oneDNN's fast kernels expect every window to touch the input.
    const bool wide_padding = std::ranges::any_of(window, [](const WindowAxis& axis) {
      return max(axis.pad_begin, axis.pad_end).number() >= axis.span().number();
    });
    if (wide_padding) convolution.pad_input(geometry);
    const PostOps post_ops(node, routine, convolution.layout(), std::identity{});
    const auto fused = convolution.add<dnnl::convolution_forward>(
        dnnl::algorithm::convolution_direct, geometry, y, &post_ops, true);
    if (fused == false) add_epilogue(routine, node, y);
  });
}

void conv_transpose(const BindContext& node, Routine& routine) {
  if (needs_unfolding(node.type(0), node.rank(0))) return folded_conv_transpose(node, routine);
  Convolution convolution(node, routine, true);
  convolution.write([&](const Operand& y) {
    const Window window = conv_transpose_window(node);
    Geometry geometry(window);
    const auto add = [&](const Operand& result, const PostOps* post_ops, bool accept_slow) {
      return convolution.add<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct,
                                                          geometry, result, post_ops, accept_slow);
    };
    const bool plain_padding = std::ranges::all_of(window, [](const WindowAxis& axis) {
      return axis.pad_end.number() >= 0 &&
             max(axis.pad_begin, axis.pad_end).number() < axis.span().number();
    });
    const PostOps post_ops(node, routine, convolution.layout(), std::identity{});
    const auto fused = plain_padding ? add(y, &post_ops, false) : std::nullopt;
    if (!fused) {
      // Compute without padding, and take the part that the result covers.
      Shape shape = y.shape;
      for (size_t i = 0; i < window.size(); ++i) {
        shape[i + 2] +=
            std::exchange(geometry.pad_begin[i], 0) + std::exchange(geometry.pad_end[i], 0);
      }
      Operand whole = routine.temporary(DType::float32, shape, convolution.layout());
      add(whole, nullptr, true);
      Operand covered = y;
      for (size_t i = 0; i < window.size(); ++i) {
        const int64_t start = window[i].pad_begin.number();
        const int64_t count = std::clamp<int64_t>(shape[i + 2] - start, 0, y.shape[i + 2]);
        whole = whole.sliced(i + 2, start, count);
        covered = covered.sliced(i + 2, 0, count);
      }
      if (covered.size() < y.size()) convolution.fill_with_bias(y);
      routine.copy(whole, covered);
    }
    if (fused != true) add_epilogue(routine, node, y);
  });
}

std::shared_ptr<PackedWeights> tuned_weights(const NodeView& node, const Tensor& weights,
                                             const Tuning& tuning, const Tensor* expansion) {
  const ConvolutionFacts facts(node, weights);
  if (weights.size() == 0) return nullptr;
  if (node.node().op.ends_with("ConvTranspose")) return upsampling_convolution(node, facts);
  if (expansion != nullptr) return expanded_convolution(*expansion, facts);
  auto chosen = depthwise_convolution(facts);
  if (!chosen && !tuning.direct_convolution) chosen = winograd_convolution(facts);
  return chosen ? chosen : direct_convolution(facts);
}

std::shared_ptr<PackedWeights> adopt_filters(const NodeView& node, Constants constants,
                                             const Tuning& tuning) {
  if (constants[1] == nullptr || constants[1]->type() != DType::float32) return nullptr;
  const Tensor& weights = *constants[1];
  if (needs_unfolding(weights.type(), weights.shape().size())) return nullptr;
  const auto tuned =
      node.input(0).shape
          ? tuned_weights(node, weights, tuning,
                          node.attributes().has("expansion_epilogue") ? constants[3] : nullptr)
          : nullptr;
  return tuned ? tuned : onednn_weights(weights);
}

}  // namespace

std::vector<Kernel> convolution_kernels() {
  return {
      {"Col2Im", col2im, LayoutPolicy::any_input},
      {.op = "Conv", .bind = conv, .layouts = LayoutPolicy::channels_last, .adopt = adopt_filters},
      {.op = "onnxrun.ExpandedConv",
       .bind = conv,
       .layouts = LayoutPolicy::channels_last,
       .adopt = adopt_filters},
      {.op = "ConvTranspose",
       .bind = conv_transpose,
       .layouts = LayoutPolicy::channels_last,
       .adopt = adopt_filters},
  };
}

}  // namespace onnxrun
