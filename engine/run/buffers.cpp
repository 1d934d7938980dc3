#include "engine/run/buffers.h"

#include <algorithm>

#include "engine/run/supervisor.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

[[noreturn]] void refuse(const std::string& name, const std::string& complaint) {
  throw Interruption(ErrorKind::argument, format("the buffer for {} {}", quote(name), complaint),
                     {}, {name});
}

uintptr_t address_of(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); }

bool overlap(const Tensor& buffer, const Tensor& other) {
  if (buffer.size() == 0 || other.size() == 0 || other.data() == nullptr) return false;
  if (holds_tensors(other.type())) {
    return std::ranges::any_of(other.values<Tensor>(),
                               [&](const Tensor& item) { return overlap(buffer, item); });
  }
  return address_of(buffer) < address_of(other) + other.bytes() &&
         address_of(other) < address_of(buffer) + buffer.bytes();
}

}  // namespace

void check_buffers(const Outputs& buffers, const std::vector<std::string>& results,
                   const Feeds& feeds) {
  for (const auto& [name, buffer] : buffers) {
    if (std::ranges::count(results, name) == 0)
      refuse(name, "is for no result of this run; " + suggest(name, results));
    if (buffer.type() == DType::undefined || holds_objects(buffer.type()))
      refuse(name, "must be an array of numbers");
    if (buffer.size() > 0 && buffer.data() == nullptr)
      refuse(name, "has a null pointer as its data");
    if (address_of(buffer) % std::min<size_t>(size_of(buffer.type()), 8) != 0)
      refuse(name, format("is not aligned as {} has to be", buffer.type()));
    for (const auto& [input, feed] : feeds) {
      if (overlap(buffer, feed)) refuse(name, format("overlaps the feed {}", quote(input)));
    }
    for (const auto& [other, memory] : buffers) {
      if (&memory != &buffer && overlap(buffer, memory))
        refuse(name, format("overlaps that for {}", quote(other)));
    }
  }
}

void require_fit(const std::string& name, const Tensor& buffer, DType type, const Shape& shape) {
  if (buffer.type() == type && buffer.shape() == shape) return;
  refuse(name,
         format("is {}{}, but the result is {}{}", buffer.type(), buffer.shape(), type, shape));
}

void fill_buffers(const Outputs& buffers, Outputs& results) {
  for (const auto& [name, buffer] : buffers)
    require_fit(name, buffer, results[name].type(), results[name].shape());
  for (auto [name, buffer] : buffers) {
    if (results[name].data() != buffer.data())
      copy_elements(buffer.type(), results[name].data(), buffer.mutable_data(), buffer.size());
    results.set(name, buffer);
  }
}

}  // namespace onnxrun
