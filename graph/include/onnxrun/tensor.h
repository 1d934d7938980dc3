#pragma once

#include <onnxrun/api.h>
#include <onnxrun/dtype.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace onnxrun {

using Shape = std::vector<int64_t>;

class Tensor;
template <>
inline constexpr DType dtype_of<Tensor> = DType::sequence;

/// A dense row-major array. Copies of a Tensor share its data.
class ONNXRUN_API Tensor {
 public:
  /// No tensor at all, which is also what an empty optional is. Its type is `undefined`.
  Tensor() = default;

  /// Owns its data, which starts as zeros.
  Tensor(DType type, Shape shape);

  /// Owns a copy of `values`.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>, std::move(shape));
    tensor.require_size(values.size());
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
    return tensor;
  }

  /// Shares the data of the items.
  static Tensor sequence(const std::vector<Tensor>& items);
  /// Shares their data. `values<Tensor>()` gives the two back.
  static Tensor map(const Tensor& keys, const Tensor& values);

  /// Uses the caller's data, which must outlive the Tensor and its copies unless `owner` keeps it
  /// alive. The library writes to it only if it is in `RunOptions::out`.
  static Tensor borrow(DType type, Shape shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);

  DType type() const noexcept { return type_; }
  const Shape& shape() const noexcept { return shape_; }
  /// The number of elements.
  int64_t size() const noexcept { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * size_of(type_); }

  const void* data() const noexcept { return data_.get(); }
  void* mutable_data() noexcept { return const_cast<void*>(data_.get()); }

  /// The elements. Throws if T is not the tensor's type.
  template <class T>
  std::span<const T> values() const {
    require_type(dtype_of<T>);
    return {static_cast<const T*>(data()), static_cast<size_t>(size_)};
  }

  template <class T>
  std::span<T> mutable_values() {
    require_type(dtype_of<T>);
    return {static_cast<T*>(mutable_data()), static_cast<size_t>(size_)};
  }

  /// The same data under another shape of the same size.
  Tensor reshaped(Shape shape) const;

 private:
  friend bool is_sole_owner(const Tensor& tensor);

  void require_type(DType type) const;
  void require_size(size_t size) const;

  DType type_ = DType::undefined;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<const void> data_;
};

/// Tensors in order, found by name or by position.
class ONNXRUN_API NamedTensors {
 public:
  using Entry = std::pair<std::string, Tensor>;

  NamedTensors() = default;
  NamedTensors(std::initializer_list<Entry> entries);

  /// Appends a tensor, or replaces the one of that name.
  void set(std::string name, Tensor tensor);

  /// The tensor of that name, or null.
  const Tensor* find(std::string_view name) const noexcept;

  /// These throw if there is no such tensor.
  const Tensor& operator[](std::string_view name) const;
  const Tensor& operator[](size_t position) const;

  size_t size() const noexcept { return entries_.size(); }
  auto begin() const noexcept { return entries_.begin(); }
  auto end() const noexcept { return entries_.end(); }

 private:
  size_t position_of(std::string_view name) const noexcept;

  std::vector<Entry> entries_;
  /// From the hash of a name. Empty while there are so few that a search is faster.
  std::unordered_multimap<size_t, size_t> positions_;
};

}  // namespace onnxrun
