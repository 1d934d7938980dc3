#include "kernels/dispatch/strings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/dispatch/registry.h"

namespace onnxrun {
namespace {

/// Some operators that move elements can be told to compute with them, or to fill in a number.
bool only_moves(const BindContext& node) {
  const Attributes& given = node.attributes();
  const auto* reduction = given.find<std::string>("reduction");
  const auto* filler = given.find<float>("extrapolation_value");
  const bool interpolates =
      given.lookup("nearest_mode") != nullptr && given.text("mode") != "nearest";
  return node.node().has(Trait::moves) && !interpolates && !given.has("value") &&
         (reduction == nullptr || *reduction == "none") && (filler == nullptr || *filler == 0);
}

/// The strings of one run, by number. 0 is the empty one, which is what kernels fill gaps with.
class Dictionary {
 public:
  /// Sorted numbers compare as their strings do.
  explicit Dictionary(bool sorts) : sorts_(sorts) {}

  Operand stand_in(Routine& routine, const Operand& strings) {
    return numbered_.emplace_back(strings, routine.temporary(DType::int64, strings.shape)).second;
  }

  void encode(const Call& call) {
    words_ = {""};
    for (const auto& [strings, numbers] : numbered_) {
      for (int64_t i = 0; i < strings.size(); ++i) {
        const std::string& word = call.at<std::string>(strings.place)[i];
        call.at<int64_t>(numbers.place)[i] = word.empty() ? 0 : std::ssize(words_);
        words_.emplace_back(word);
      }
    }
    if (!sorts_) return;
    std::vector<std::string_view> sorted = words_;
    std::ranges::sort(sorted);
    for (const auto& [strings, numbers] : numbered_) {
      for (int64_t& number : std::span(call.at<int64_t>(numbers.place), numbers.size()))
        number = std::ranges::lower_bound(sorted, words_[number]) - sorted.begin();
    }
    words_ = std::move(sorted);
  }

  Tensor decode(const Tensor& numbers) const {
    Tensor strings(DType::string, numbers.shape());
    std::ranges::transform(numbers.values<int64_t>(), strings.mutable_values<std::string>().begin(),
                           [&](int64_t number) { return words_[number]; });
    return strings;
  }

 private:
  bool sorts_;
  std::vector<std::pair<Operand, Operand>> numbered_;
  std::vector<std::string_view> words_;
};

void run_on_numbers(const BindContext& node, Routine& routine, bool sorts) {
  const auto dictionary = std::make_shared<Dictionary>(sorts);
  std::vector<Fact> facts(node.input_count());
  std::vector<const Fact*> known(node.input_count());
  std::vector<Operand> inputs(node.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.has_input(i)) continue;
    inputs[i] =
        node.type(i) == DType::string ? dictionary->stand_in(routine, node.in(i)) : node.in(i);
    facts[i] = {inputs[i].type, node.shape(i), node.input(i).values};
    known[i] = &facts[i];
  }
  routine.add("strings", [=](const Call& call) { dictionary->encode(call); });

  const Kernel& kernel = *find_kernel(node.node());
  std::vector<Operand> outputs;
  std::vector<bool> is_string;
  for (size_t i = 0; i < node.node().outputs.size(); ++i) {
    is_string.push_back(node.out(i).type == DType::string);
    outputs.push_back(
        routine.temporary(is_string[i] ? DType::int64 : node.out(i).type, node.out(i).shape));
  }
  if (kernel.allocates ||
      std::ranges::any_of(outputs, [](const Operand& y) { return y.size() > 0; }))
    kernel.bind(BindContext(NodeView(node.node(), known), inputs, outputs), routine);

  routine.add("strings", [=, allocates = kernel.allocates](const Call& call) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!allocates) call.results[i] = clone(outputs[i].tensor(call));
      if (is_string[i]) call.results[i] = dictionary->decode(call.results[i]);
    }
  });
}

/// Floats get the fewest digits that tell them apart, and an exponent only where Python uses one.
template <class T>
std::string spell(T value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  if constexpr (std::is_floating_point_v<T>) {
    if (std::abs(value) >= static_cast<T>(1e-4) && std::abs(value) < static_cast<T>(1e16)) {
      std::array<char, 32> text{};
      return {text.data(),
              std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr};
    }
  }
  return format("{}", value);
}

template <class T>
bool parse(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if constexpr (std::is_floating_point_v<T>) {
    if (error == std::errc::result_out_of_range && end == text.end()) {
      // It leaves the value alone, and does not say which end of the range was passed.
      const size_t exponent = text.find_first_of("eE");
      const bool is_tiny = exponent != std::string_view::npos
                               ? text[exponent + 1] == '-'
                               : text.find_first_of("123456789") > text.find('.');
      value = (text[0] == '-' ? -1 : 1) * (is_tiny ? 0 : std::numeric_limits<T>::infinity());
      return true;
    }
  }
  return error == std::errc{} && end == text.end();
}

template <class T>
T number_in(const std::string& given) {
  constexpr std::string_view spaces = " \t\r\n";
  std::string_view text = given;
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  text = text.substr(0, text.find_last_not_of(spaces) + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (T value{}; parse(text, value)) return value;
  if (double value{}; parse(text, value)) return convert<T>(value);
  throw Fault::in_data(format("cannot read {} as a number", quote(given)), 0);
}

void cast_to_strings(const BindContext& node, Routine& routine) {
  const Operand& given = node.in(0);
  const Operand x =
      routine.read_as(given, is_narrow(given.type) ? DType::float32 : compute_type(given.type));
  visit_compute_type(x.type, [&]<class T>(T) {
    routine.add("strings", [=](const Call& call) {
      call.results[0] = Tensor(DType::string, x.shape);
      std::transform(call.at<T>(x.place), call.at<T>(x.place) + x.size(),
                     call.results[0].mutable_values<std::string>().begin(), spell<T>);
    });
  });
}

void cast_from_strings(const BindContext& node, Routine& routine) {
  const Operand& x = node.in(0);
  const DType type = node.out().type;
  const Operand numbers = routine.temporary(
      is_narrow(type) || type == DType::boolean ? DType::float64 : compute_type(type), x.shape);
  visit_compute_type(numbers.type, [&]<class T>(T) {
    routine.add("strings", [=](const Call& call) {
      std::transform(call.at<std::string>(x.place), call.at<std::string>(x.place) + x.size(),
                     call.at<T>(numbers.place), number_in<T>);
    });
  });
  const Operand y = routine.temporary(type, x.shape);
  find_kernel(node.node())->bind(BindContext(node, {numbers}, {y}), routine);
  routine.add("strings", [=](const Call& call) { call.results[0] = clone(y.tensor(call)); });
}

void bind(const BindContext& node, Routine& routine) {
  const bool compares = node.node().has(Trait::compares);
  if (compares || only_moves(node)) return run_on_numbers(node, routine, compares);
  if (!node.node().is("Cast") && !node.node().is("CastLike"))
    throw Fault::unsupported("is not supported for strings");
  if (node.out().type != DType::string) return cast_from_strings(node, routine);
  if (node.type(0) != DType::string) return cast_to_strings(node, routine);
  routine.add("strings",
              [x = node.in(0)](const Call& call) { call.results[0] = clone(x.tensor(call)); });
}

}  // namespace

const Kernel& string_kernel() {
  static const Kernel kernel = object_kernel("Strings", bind);
  return kernel;
}

}  // namespace onnxrun
