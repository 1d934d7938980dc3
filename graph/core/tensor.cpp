#include <onnxrun/error.h>
#include <onnxrun/tensor.h>

#include <cstring>

#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

constexpr size_t most_searched_names = 16;
constexpr std::hash<std::string_view> hash_of;

template <class T>
std::shared_ptr<const void> make_objects(int64_t count) {
  MemoryBudget::require_room(count * sizeof(T));
  const auto objects = std::make_shared<std::vector<T>>(count);
  return {objects, objects->data()};
}

}  // namespace

std::string to_string(DType type) { return std::string(traits(type).name); }

size_t size_of(DType type) {
  if (holds_tensors(type)) return sizeof(Tensor);
  return type == DType::string ? sizeof(std::string) : (traits(type).bits + 7) / 8;
}

Tensor::Tensor(DType type, Shape shape)
    : type_(type), shape_(std::move(shape)), size_(element_count(shape_)) {
  if (type == DType::undefined) throw Error(ErrorKind::argument, "a tensor needs an element type");
  if (type == DType::string) {
    data_ = make_objects<std::string>(size_);
  } else if (holds_tensors(type)) {
    data_ = make_objects<Tensor>(size_);
  } else {
    data_ = allocate(bytes());
    std::memset(mutable_data(), 0, bytes());
  }
}

Tensor Tensor::sequence(const std::vector<Tensor>& items) { return of({std::ssize(items)}, items); }

Tensor Tensor::map(const Tensor& keys, const Tensor& values) {
  if (keys.shape().size() != 1 || values.shape().empty() || values.shape().size() > 2 ||
      values.shape().back() != keys.size() || holds_tensors(keys.type()) ||
      holds_tensors(values.type())) {
    throw Error(ErrorKind::argument,
                format("a map needs a list of keys and a value for each, but got {}{} and {}{}",
                       keys.type(), keys.shape(), values.type(), values.shape()));
  }
  Tensor entries(DType::map, {2});
  entries.mutable_values<Tensor>()[0] = keys;
  entries.mutable_values<Tensor>()[1] = values;
  return entries;
}

Tensor Tensor::borrow(DType type, Shape shape, const void* data,
                      std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.type_ = type;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = {std::move(owner), data};
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor tensor = borrow(type_, std::move(shape), data(), data_);
  tensor.require_size(size_);
  return tensor;
}

void Tensor::require_type(DType type) const {
  if (type == type_ || (type == dtype_of<Tensor> && holds_tensors(type_))) return;
  throw Error(ErrorKind::argument, format("the tensor holds {}, not {}", type_, type));
}

void Tensor::require_size(size_t size) const {
  if (std::cmp_equal(size, size_)) return;
  throw Error(ErrorKind::argument,
              format("shape {} holds {} elements, not {}", shape_, size_, size));
}

NamedTensors::NamedTensors(std::initializer_list<Entry> entries) {
  for (const auto& [name, tensor] : entries) set(name, tensor);
}

size_t NamedTensors::position_of(std::string_view name) const noexcept {
  if (positions_.empty()) return std::ranges::find(entries_, name, &Entry::first) - begin();
  for (auto [at, last] = positions_.equal_range(hash_of(name)); at != last; ++at) {
    if (entries_[at->second].first == name) return at->second;
  }
  return size();
}

void NamedTensors::set(std::string name, Tensor tensor) {
  if (const size_t position = position_of(name); position < size()) {
    entries_[position].second = std::move(tensor);
    return;
  }
  entries_.emplace_back(std::move(name), std::move(tensor));
  if (size() <= most_searched_names) return;
  for (size_t i = positions_.size(); i < size(); ++i)
    positions_.emplace(hash_of(entries_[i].first), i);
}

const Tensor* NamedTensors::find(std::string_view name) const noexcept {
  const size_t position = position_of(name);
  return position < size() ? &entries_[position].second : nullptr;
}

const Tensor& NamedTensors::operator[](std::string_view name) const {
  if (const Tensor* tensor = find(name)) return *tensor;
  std::vector<std::string> names;
  for (const Entry& entry : entries_) names.push_back(entry.first);
  throw Error(ErrorKind::argument,
              format("there is no tensor {}; {}", quote(name), suggest(name, names)));
}

const Tensor& NamedTensors::operator[](size_t position) const {
  if (position < size()) return entries_[position].second;
  throw Error(ErrorKind::argument, format("there is no tensor {} among {}", position, size()));
}

}  // namespace onnxrun
