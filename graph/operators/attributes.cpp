#include "graph/operators/attributes.h"

#include <algorithm>
#include <array>
#include <bit>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/operators/schema.h"

namespace onnxrun {
namespace {

bool is_same_value(const auto& a, const auto& b) { return a == b; }

bool is_same_value(const Tensor& /*a*/, const Tensor& /*b*/) { return false; }

/// By their bits, since the sign of a zero can reach a result.
bool is_same_value(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

bool is_same_value(const PostOp& a, const PostOp& b) {
  return a == b && is_same_value(a.function.alpha, b.function.alpha) &&
         is_same_value(a.function.beta, b.function.beta);
}

template <class T>
bool is_same_value(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(a, b, [](const T& x, const T& y) { return is_same_value(x, y); });
}

}  // namespace

void Attributes::take_defaults_from(const Schema* schema, int64_t opset) {
  schema_ = schema;
  opset_ = opset;
}

void Attributes::set(std::string_view name, Entry entry) {
  erase(name);
  entries_.emplace_back(name, std::move(entry));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const auto& old) { return old.first == name; });
}

const Attributes::Entry* Attributes::given(std::string_view name) const {
  for (const auto& [key, entry] : entries_) {
    if (key == name) return &entry;
  }
  return nullptr;
}

bool Attributes::are_same_as(const Attributes& other, std::string_view ignored) const {
  const auto is_in_both = [&](const std::pair<std::string, Entry>& entry) {
    const auto is_equal = [&]<class T>(const T& /*value*/) {
      const T* ours = std::get_if<T>(given(entry.first));
      const T* theirs = std::get_if<T>(other.given(entry.first));
      return ours != nullptr && theirs != nullptr && is_same_value(*ours, *theirs);
    };
    return entry.first == ignored || std::visit(is_equal, entry.second);
  };
  return std::ranges::all_of(entries_, is_in_both) &&
         std::ranges::all_of(other.entries_, is_in_both);
}

const Attributes::Entry* Attributes::default_of(std::string_view name) const {
  const AttributeSchema* declared = schema_ != nullptr ? schema_->attribute(name, opset_) : nullptr;
  return declared != nullptr && declared->fallback ? &*declared->fallback : nullptr;
}

const Attributes::Entry* Attributes::lookup(std::string_view name) const {
  const Entry* entry = given(name);
  return entry != nullptr ? entry : default_of(name);
}

bool Attributes::flag(std::string_view name) const {
  const auto* value = find<int64_t>(name);
  return value != nullptr && *value != 0;
}

int64_t Attributes::positive(std::string_view name) const {
  const int64_t value = integer(name);
  if (value < 1)
    throw Fault::malformed(format("has {} {}, but that must be 1 or more", name, value));
  return value;
}

std::string_view Attributes::text(std::string_view name) const {
  const auto& value = required<std::string>(name);
  const AttributeSchema* declared = schema_->attribute(name, opset_);
  if (declared == nullptr || declared->choices.empty() ||
      std::ranges::count(declared->choices, value) > 0)
    return value;
  Fault fault = Fault::malformed(format("has the unknown {} {}", name, quote(value)));
  fault.help = "it knows " + enumerate({declared->choices.begin(), declared->choices.end()});
  throw fault;
}

DType Attributes::element_type(std::string_view name, std::optional<DType> fallback) const {
  // Exporters write 0, which is `undefined`, to ask for the default.
  if (const auto* usual = std::get_if<int64_t>(default_of(name)))
    fallback = dtype_from_onnx(*usual);
  if (fallback && !flag(name)) return *fallback;
  const DType type = dtype_from_onnx(integer(name));
  if (type == DType::undefined)
    throw Fault::malformed(
        format("has the unknown type {} in attribute {}", integer(name), quote(name)));
  return type;
}

void Attributes::wrong_type(std::string_view name, const Entry& wanted) {
  constexpr std::array kinds = {"an integer",         "a float",          "a string",
                                "a list of integers", "a list of floats", "a list of strings",
                                "a tensor",           "a type",           "an epilogue"};
  static_assert(kinds.size() == std::variant_size_v<Entry>);
  throw Fault::malformed(format("needs attribute {} to be {}", quote(name), kinds[wanted.index()]));
}

void Attributes::missing(std::string_view name) {
  throw Fault::malformed(format("lacks attribute {}", quote(name)));
}

}  // namespace onnxrun
