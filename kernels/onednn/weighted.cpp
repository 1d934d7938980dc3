#include "kernels/onednn/weighted.h"

#include <mutex>

#include "graph/core/memory.h"

namespace onnxrun {

using Format = dnnl::memory::desc;

namespace {

/// A constant in the formats that primitives have asked for: nearly always one, since later
/// primitives are offered what exists. All callers of a Session share it.
class OnednnWeights : public PackedWeights {
 public:
  explicit OnednnWeights(Tensor original) : original_(std::move(original)) {}

  /// The format depends on the sizes, so it has to wait for a run.
  void pack() override { original_ = clone(original_); }

  std::vector<Format> formats() const {
    const std::scoped_lock lock(mutex_);
    std::vector<Format> all;
    all.reserve(packings_.size());
    for (const Packing& packing : packings_) all.push_back(packing.format);
    return all;
  }

  /// `plain` describes the original, which is released once it has been packed.
  const void* in_format(const Format& wanted, const Format& plain) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(packings_, wanted, &Packing::format);
    if (found != packings_.end()) return found->data.data();

    const Packing source = packings_.empty() ? Packing{plain, original_} : packings_.front();
    packings_.push_back(wanted == source.format ? source : reordered(source, wanted));
    original_ = {};
    return packings_.back().data.data();
  }

 private:
  struct Packing {
    Format format;
    Tensor data;
  };

  static Packing reordered(Packing source, const Format& wanted) {
    Tensor packed = uninitialized_tensor(DType::uint8, {static_cast<int64_t>(wanted.get_size())});
    dnnl::memory from(source.format, cpu_engine(), source.data.mutable_data());
    dnnl::memory to(wanted, cpu_engine(), packed.mutable_data());
    dnnl::reorder(from, to).execute(dnnl::stream(cpu_engine()), from, to);
    return {wanted, packed};
  }

  mutable std::mutex mutex_;
  Tensor original_;
  std::vector<Packing> packings_;
};

/// oneDNN's favourite format changes with the sizes. One that exists already is as good, if the
/// same implementation takes it.
dnnl::primitive_desc describe(PackedWeights* kept, const WeightedPrimitive& primitive,
                              const dnnl::primitive_attr& attributes) {
  const auto* packed = dynamic_cast<OnednnWeights*>(kept);
  if (packed == nullptr && !primitive.reorders_weights) {
    return primitive.describe(descriptor(primitive.weights), attributes);
  }
  dnnl::primitive_desc favourite =
      primitive.describe(any_format(primitive.weights.shape), attributes);
  if (!favourite || packed == nullptr) return favourite;
  const std::vector<Format> formats = packed->formats();
  if (std::ranges::count(formats, favourite.weights_desc()) > 0) return favourite;
  for (const Format& existing : formats) {
    dnnl::primitive_desc pinned = primitive.describe(existing, attributes);
    if (pinned && std::string_view(pinned.impl_info_str()) == favourite.impl_info_str())
      return pinned;
  }
  return favourite;
}

Place place_weights(PackedWeights* kept, Routine& routine, const Operand& weights,
                    const Format& wanted) {
  const Format plain = descriptor(weights);
  if (auto* packed = dynamic_cast<OnednnWeights*>(kept))
    return {.address = packed->in_format(wanted, plain)};
  if (wanted == plain) return weights.place;
  const Place staged =
      routine.temporary(DType::uint8, {static_cast<int64_t>(wanted.get_size())}).place;
  const dnnl::reorder::primitive_desc reorder(cpu_engine(), plain, cpu_engine(), wanted,
                                              base_attributes());
  add_primitive(routine, reorder,
                {{DNNL_ARG_FROM, plain, weights.place}, {DNNL_ARG_TO, wanted, staged}});
  return staged;
}

}  // namespace

std::shared_ptr<PackedWeights> onednn_weights(Tensor weights) {
  return std::make_shared<OnednnWeights>(std::move(weights));
}

std::optional<bool> add_weighted(PackedWeights* kept, Routine& routine,
                                 const WeightedPrimitive& primitive, const PostOps* post_ops,
                                 bool accept_slow) {
  dnnl::primitive_desc chosen;
  if (post_ops != nullptr) chosen = describe(kept, primitive, post_ops->attributes());
  const bool fused = is_fast(chosen);
  if (!fused) chosen = describe(kept, primitive, base_attributes());
  if (!is_fast(chosen) && !accept_slow) return std::nullopt;
  if (!chosen) throw Fault::unsupported("has sizes or attributes that oneDNN refuses");

  std::vector<Argument> arguments = fused ? post_ops->arguments() : std::vector<Argument>{};
  const Format packed = chosen.weights_desc();
  arguments.push_back(
      {DNNL_ARG_WEIGHTS, packed, place_weights(kept, routine, primitive.weights, packed)});
  arguments.push_back({DNNL_ARG_SRC, descriptor(primitive.x), primitive.x.place});
  arguments.push_back({DNNL_ARG_DST, descriptor(primitive.y), primitive.y.place});
  if (primitive.bias)
    arguments.push_back({DNNL_ARG_BIAS, descriptor(*primitive.bias), primitive.bias->place});
  add_primitive(routine, chosen, std::move(arguments));
  return fused;
}

}  // namespace onnxrun
