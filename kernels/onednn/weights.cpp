#include "kernels/onednn/weights.h"

#include "graph/core/memory.h"
#include "kernels/onednn/code_cache.h"

namespace onnxrun::onednn {
namespace {

Tensor reordered(Tensor data, const Descriptor& format, const Descriptor& wanted) {
  if (format == wanted) return data;
  Tensor packed = uninitialized_tensor(DType::uint8, {static_cast<int64_t>(wanted.get_size())});
  const dnnl::memory from(format, cpu_engine(), data.mutable_data());
  const dnnl::memory to(wanted, cpu_engine(), packed.mutable_data());
  compile(dnnl::reorder::primitive_desc(from, to))
      .execute(dnnl::stream(cpu_engine()), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  return packed;
}

}  // namespace

void Weights::detach() { original_ = clone(original_.value()); }

std::vector<Descriptor> Weights::formats() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Descriptor> all;
  for (const auto& each : copies_) {
    if (const auto copy = each.lock()) all.push_back(copy->format);
  }
  return all;
}

Place Weights::in_format(Routine& routine, const Descriptor& wanted, const Descriptor& plain) {
  const std::scoped_lock lock(mutex_);
  if (original_) plain_ = plain;
  const auto copy = copy_in(wanted);
  routine.keep(copy);
  return {.address = copy->data.data()};
}

Place Weights::as_given(Routine& routine) {
  const std::scoped_lock lock(mutex_);
  return routine.constant(original_ ? *original_ : copy_in(plain_)->data).place;
}

std::shared_ptr<const Weights::Copy> Weights::copy_in(const Descriptor& wanted) {
  std::erase_if(copies_, [](const auto& each) { return each.expired(); });
  for (const auto& each : copies_) {
    if (auto copy = each.lock(); copy && copy->format == wanted) return copy;
  }
  auto copy = std::make_shared<const Copy>(
      wanted, original_ ? reordered(*original_, plain_, wanted)
                        : reordered(first_->data, first_->format, wanted));
  copies_.push_back(copy);
  if (!first_) first_ = copy;
  if (original_ && original_->type() == DType::float32) original_.reset();
  return copy;
}

}  // namespace onnxrun::onednn
