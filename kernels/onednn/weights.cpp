#include "kernels/onednn/weights.h"

#include <algorithm>

#include "graph/core/memory.h"

namespace onnxrun::onednn {

void Weights::detach() { original_ = clone(original_); }

std::vector<Descriptor> Weights::formats() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Descriptor> all(copies_.size());
  std::ranges::transform(copies_, all.begin(), &Copy::format);
  return all;
}

Place Weights::in_format(const Descriptor& wanted, const Descriptor& plain) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(copies_, wanted, &Copy::format);
  if (found != copies_.end()) return {.address = found->data.data()};

  const Copy source =
      original_.type() != DType::undefined ? Copy{plain, original_} : copies_.front();
  if (copies_.empty()) plain_ = plain;
  copies_.push_back(wanted == source.format ? source : reordered(source, wanted));
  if (original_.type() == DType::float32 && !is_original_in_use_) original_ = {};
  return {.address = copies_.back().data.data()};
}

Place Weights::as_given() {
  const std::scoped_lock lock(mutex_);
  if (original_.type() == DType::undefined) original_ = reordered(copies_.front(), plain_).data;
  is_original_in_use_ = true;
  return {.address = original_.data()};
}

Weights::Copy Weights::reordered(Copy source, const Descriptor& wanted) {
  Tensor packed = uninitialized_tensor(DType::uint8, {static_cast<int64_t>(wanted.get_size())});
  dnnl::memory from(source.format, cpu_engine(), source.data.mutable_data());
  dnnl::memory to(wanted, cpu_engine(), packed.mutable_data());
  dnnl::reorder(from, to).execute(dnnl::stream(cpu_engine()), from, to);
  return {wanted, packed};
}

}  // namespace onnxrun::onednn
