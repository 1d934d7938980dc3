#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/cli/commands.h"
#include "engine/cli/inputs.h"
#include "engine/cli/outputs.h"
#include "engine/cli/terminal.h"
#include "engine/cli/tiles.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun::cli {
namespace {

constexpr int64_t values_shown = 8;

/// Wide enough for every integer and every float.
using Number = long double;

Number element(const Tensor& tensor, int64_t i) {
  return read_element<Number>(tensor.type(), tensor.data(), i);
}

std::string show(Number value, DType type, int digits = 6) {
  if (std::isnan(value)) return "nan";  // Its sign means nothing.
  if (type == DType::boolean) return value != 0 ? "true" : "false";
  return is_floating(type) ? format("{:.{}g}", value, digits) : format("{:.0f}", value);
}

/// JSON has no NaN or infinity, so those become strings.
Json to_json(Number value, DType type) {
  if (!std::isfinite(value)) return show(value, type);
  return is_floating(type) ? Json(static_cast<double>(value)) : Json::parse(show(value, type));
}

struct Summary {
  std::vector<Number> first;
  std::optional<std::pair<Number, Number>> range;  ///< Of all but the NaNs.
  int64_t nan_count = 0;

  explicit Summary(const Tensor& tensor) {
    for (int64_t i = 0; is_arithmetic(tensor.type()) && i < tensor.size(); ++i) {
      const Number value = element(tensor, i);
      if (i < values_shown) first.push_back(value);
      if (std::isnan(value)) {
        ++nan_count;
      } else {
        range = range ? std::pair(std::min(range->first, value), std::max(range->second, value))
                      : std::pair(value, value);
      }
    }
  }
};

std::span<const std::string> first_strings(const Tensor& tensor) {
  if (tensor.type() != DType::string) return {};
  return tensor.values<std::string>().first(std::min(tensor.size(), values_shown));
}

void print_summary(const std::string& name, const Tensor& tensor) {
  const Summary summary(tensor);
  const DType type = tensor.type();
  std::string line = format("{}  {}{}", escape(name), type, tensor.shape());
  if (summary.range)
    line += format("  from {} to {}", show(summary.range->first, type),
                   show(summary.range->second, type));
  if (summary.nan_count > 0) line += format("  {} NaN", summary.nan_count);
  print_line(line);
  std::vector<std::string> values;
  for (const Number value : summary.first) values.push_back(show(value, type));
  for (const std::string& text : first_strings(tensor)) values.push_back(quote(text));
  if (!values.empty())
    print_line(format("  {}{}", join(values, " "), tensor.size() > values_shown ? " ..." : ""));
}

Json summary_json(const Tensor& tensor) {
  const Summary summary(tensor);
  const DType type = tensor.type();
  Json first = Json::array();
  for (const Number value : summary.first) first.push_back(to_json(value, type));
  for (const std::string& text : first_strings(tensor)) first.push_back(text);
  return {{"dtype", to_string(type)},
          {"shape", tensor.shape()},
          {"min", summary.range ? to_json(summary.range->first, type) : Json()},
          {"max", summary.range ? to_json(summary.range->second, type) : Json()},
          {"nan_count", summary.nan_count},
          {"first", first}};
}

Shape coordinates(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

struct Verdict {
  bool passed;
  std::string text;
  Json worst = nullptr;
};

/// For the types that cannot be read as numbers.
Verdict judge_bits(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type())
    return {false, format("is {}, but {} was expected", actual.type(), expected.type())};
  const bool same =
      actual.type() == DType::string
          ? std::ranges::equal(actual.values<std::string>(), expected.values<std::string>())
          : std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0;
  return {same,
          format("{}; {} is compared bit for bit", same ? "matches" : "differs", actual.type())};
}

/// Floats may differ by atol + rtol * |expected|, and NaN matches NaN. Integers must be equal.
Verdict judge(const Tensor& actual, const Tensor& expected, const Arguments& arguments) {
  if (actual.shape() != expected.shape()) {
    return {false, format("has shape {}, but {} was expected", actual.shape(), expected.shape())};
  }
  if (actual.size() == 0) return {true, "matches: both are empty"};
  if (!is_arithmetic(actual.type()) || !is_arithmetic(expected.type()))
    return judge_bits(actual, expected);
  int64_t outside = 0;
  int64_t worst = 0;
  Number worst_excess = -INFINITY;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const Number got = element(actual, i);
    const Number wanted = element(expected, i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    const Number allowed =
        is_floating(actual.type()) ? arguments.atol + (arguments.rtol * std::abs(wanted)) : 0;
    const Number excess = std::isfinite(got - wanted) ? std::abs(got - wanted) - allowed : INFINITY;
    outside += excess <= 0 ? 0 : 1;  // A tolerance of NaN allows nothing.
    if (excess > worst_excess) std::tie(worst, worst_excess) = std::pair(i, excess);
  }
  const Number got = element(actual, worst);
  const Number wanted = element(expected, worst);
  const Shape index = coordinates(worst, actual.shape());
  const std::string verdict =
      outside == 0 ? "matches" : format("differs in {} of {} elements", outside, actual.size());
  return {outside == 0,
          format("{}; the worst is {}: {}, expected {}", verdict, index,
                 show(got, actual.type(), 9), show(wanted, expected.type(), 9)),
          {{"index", index},
           {"actual", to_json(got, actual.type())},
           {"expected", to_json(wanted, expected.type())}}};
}

/// Files and summaries hold plain tensors, so each item of a sequence stands by itself, and so do
/// the keys and the values of maps.
Outputs flattened(const Outputs& outputs) {
  Outputs tensors;
  for (const auto& [name, tensor] : outputs) {
    if (tensor.type() != DType::undefined && !holds_tensors(tensor.type())) {
      tensors.set(name, tensor);
    } else if (tensor.size() == 0) {
      print_note(format("output {} is an empty {}", quote(name),
                        tensor.type() == DType::sequence ? "sequence" : "optional"));
    } else {
      for (size_t i = 0; const Tensor& item : tensor.values<Tensor>()) {
        const char* entry = i == 0 ? "keys" : "values";
        std::string label =
            format("{}.{}", name, tensor.type() == DType::map ? entry : std::to_string(i));
        while (outputs.find(label) != nullptr) label += '_';
        tensors.set(label, item);
        ++i;
      }
    }
  }
  return tensors;
}

std::vector<TensorInfo> infos_of(const Outputs& outputs) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : outputs) infos.push_back({name, tensor.type()});
  return infos;
}

}  // namespace

int run(const Arguments& arguments) {
  const Session session = open_session(arguments);
  MappedArrays files;
  const Feeds feeds = read_feeds(arguments, session, arguments.is_tiled ? &files : nullptr);
  const auto& fetched = arguments.fetched;
  if (!arguments.output.empty()) {
    const size_t distinct = std::set(fetched.begin(), fetched.end()).size();
    require_writable(arguments.output, fetched.empty() ? session.outputs().size() : distinct);
  }
  const Outputs outputs =
      arguments.is_tiled
          ? run_tiles(session, feeds, arguments, files)
          : flattened(fetched.empty() ? session.run(feeds) : session.run(feeds, fetched));
  const NamedTensors expected = read_arrays(arguments.expected, infos_of(outputs), "output");
  if (files.has_draft() && arguments.output.ends_with(".npy")) {
    files.commit();
  } else if (!arguments.output.empty()) {
    write_outputs(arguments.output, outputs);
  }

  bool passed = true;
  Json report = Json::object();
  for (const auto& [name, tensor] : outputs) {
    if (arguments.json) {
      report[name] = summary_json(tensor);
    } else if (arguments.output.empty()) {
      print_summary(name, tensor);
    }
    const Tensor* wanted = expected.find(name);
    if (wanted == nullptr) continue;
    const Verdict verdict = judge(tensor, *wanted, arguments);
    passed &= verdict.passed;
    report[name]["expect"] = {
        {"passed", verdict.passed}, {"message", verdict.text}, {"worst", verdict.worst}};
    const std::string line = format("output {} {}", quote(name), verdict.text);
    if (!verdict.passed) {
      print_error(line);
    } else if (!arguments.json) {
      print_line(line);
    }
  }
  if (arguments.json) print_json({{"outputs", report}});
  return passed ? 0 : 1;
}

}  // namespace onnxrun::cli
