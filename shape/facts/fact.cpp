#include "shape/facts/fact.h"

#include <bit>

#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/ir/ir.h"

namespace onnxrun {

bool Element::operator==(const Element& other) const {
  // Bit for bit, so that NaN equals itself and the two zeros differ.
  const auto bits = [](const std::optional<double>& x) {
    return std::bit_cast<uint64_t>(x.value_or(0));
  };
  return numerator == other.numerator && denominator == other.denominator &&
         rounding == other.rounding && real.has_value() == other.real.has_value() &&
         bits(real) == bits(other.real);
}

Fact Fact::of(const Tensor& tensor) {
  // Floats about sizes come one or two to an axis. Longer lists are biases.
  const int64_t limit = is_floating(tensor.type()) ? 16 : max_tracked_values;
  return tensor.size() <= limit ? with_values(tensor) : without_values(tensor);
}

Fact Fact::with_values(const Tensor& tensor) {
  Fact fact = without_values(tensor);
  if (!is_arithmetic(fact.type) || (tensor.data() == nullptr && tensor.size() > 0)) return fact;

  std::vector<Element> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_floating(fact.type)) {
      values[i].real = read_element<double>(fact.type, tensor.data(), i);
      continue;
    }
    const auto number = read_element<int64_t>(fact.type, tensor.data(), i);
    if (number < 0 && fact.type == DType::uint64) return fact;  // Beyond what a Dim holds.
    values[i].numerator = number;
  }
  fact.values = std::move(values);
  return fact;
}

Fact Fact::sequence(const Fact& item, const Dim& length) {
  return {DType::sequence, Dims{length}, {}, std::make_shared<const Fact>(item.type, item.shape)};
}

Fact Fact::map(DType keys, const Fact& values) {
  Fact entries = sequence(values, 2);
  entries.type = DType::map;
  entries.key_type = keys;
  return entries;
}

bool Fact::is_sequence() const {
  return type == DType::sequence || (item && item->shape && item->shape->size() == 2);
}

Fact Fact::any_item() const { return item ? renewed(*item) : Fact{}; }

bool Fact::operator==(const Fact& other) const {
  return type == other.type && shape == other.shape && values == other.values &&
         is_optional == other.is_optional && key_type == other.key_type &&
         (item && other.item ? *item == *other.item : item == other.item);
}

Fact either(const Fact& a, const Fact& b, const std::optional<Dim>& condition) {
  if (a == b) return a;
  if (a.type != b.type) return {};
  Fact result{.type = a.type, .is_optional = a.is_optional || b.is_optional};
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return result;
  Dims& shape = result.shape.emplace(*a.shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& other = (*b.shape)[axis];
    if (shape[axis] == other) continue;
    shape[axis] = condition ? select(*condition, shape[axis], other) : Dim::unknown();
  }
  if (!a.item || !b.item || a.key_type != b.key_type) return result;
  result.key_type = a.key_type;
  // Anything holds for the items of an empty sequence.
  if ((a.shape == Dims{0}) != (b.shape == Dims{0})) {
    result.item = a.shape == Dims{0} ? b.item : a.item;
  } else {
    result.item = std::make_shared<const Fact>(either(*a.item, *b.item));
  }
  return result;
}

Fact renewed(Fact fact) {
  for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
    if (Dim& size = (*fact.shape)[axis]; !size.is_closed()) size = Dim::unknown();
  }
  return fact;
}

bool Fact::has_known_values() const {
  return values && std::ranges::all_of(*values, &Element::is_known);
}

Tensor Fact::to_tensor() const {
  Tensor tensor = uninitialized_tensor(type, numbers(shape.value()));
  for (int64_t i = 0; const Element& element : values.value()) {
    if (element.real) {
      write_element(type, tensor.mutable_data(), i++, *element.real);
    } else {
      write_element(type, tensor.mutable_data(), i++, element.numerator.number());
    }
  }
  return tensor;
}

std::string to_string(const Fact& fact) {
  if (fact.type == DType::undefined) return "unknown";
  if (fact.item)
    return describe_container(fact.is_sequence(), fact.is_optional, fact.key_type) +
           to_string(*fact.item);
  return describe_container(false, fact.is_optional) + to_string(fact.type) +
         (fact.shape ? to_string(*fact.shape) : "[...]");
}

std::string values_to_string(const Fact& fact) {
  std::vector<std::string> parts;
  for (const Element& element : fact.values.value()) {
    if (element.real) {
      parts.push_back(format("{:g}", *element.real));
    } else if (element.denominator == 1) {
      parts.push_back(to_string(element.numerator));
    } else {
      parts.push_back(format("({})/{}", element.numerator, element.denominator));
    }
  }
  return fact.shape->empty() ? parts[0] : "[" + join(parts, ", ") + "]";
}

}  // namespace onnxrun
