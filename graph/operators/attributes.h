// A node's attributes. One that the file leaves out has the default that its schema states.
#pragma once

#include <onnxrun/tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/core/declaration.h"
#include "graph/operators/post_op.h"

namespace onnxrun {

struct Schema;

class Attributes {
 public:
  using Entry = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                             std::vector<std::string>, Tensor, Declaration, std::vector<PostOp>>;

  void take_defaults_from(const Schema* schema, int64_t opset);

  // These know only what the node itself states.
  void set(std::string_view name, Entry entry);
  void erase(std::string_view name);
  const Entry* given(std::string_view name) const;
  bool has(std::string_view name) const { return given(name) != nullptr; }
  const std::vector<std::pair<std::string, Entry>>& all() const { return entries_; }
  /// Apart from the attribute `ignored`. Tensors count as different, and so do 0 and -0.
  bool are_same_as(const Attributes& other, std::string_view ignored) const;

  /// The attribute or its default, of whatever kind. Null if there is neither.
  const Entry* lookup(std::string_view name) const;

  /// Likewise, but throws a Fault if it is not a T.
  template <class T>
  const T* find(std::string_view name) const {
    const Entry* entry = lookup(name);
    if (entry != nullptr && !std::holds_alternative<T>(*entry)) wrong_type(name, T{});
    return std::get_if<T>(entry);
  }

  /// False if there is neither, so that operators can share code although only some have the flag.
  bool flag(std::string_view name) const;

  // These throw a Fault if there is neither, or if the value is not allowed.
  template <class T>
  const T& required(std::string_view name) const {
    const T* value = find<T>(name);
    if (value == nullptr) missing(name);
    return *value;
  }
  int64_t integer(std::string_view name) const { return required<int64_t>(name); }
  int64_t positive(std::string_view name) const;
  float real(std::string_view name) const { return required<float>(name); }
  std::string_view text(std::string_view name) const;
  /// `fallback` is for a default that depends on the node's inputs.
  DType element_type(std::string_view name, std::optional<DType> fallback = {}) const;

 private:
  const Entry* default_of(std::string_view name) const;
  [[noreturn]] static void wrong_type(std::string_view name, const Entry& wanted);
  [[noreturn]] static void missing(std::string_view name);

  std::vector<std::pair<std::string, Entry>> entries_;
  const Schema* schema_ = nullptr;
  int64_t opset_ = 0;
};

}  // namespace onnxrun
