#include "shape/repair/evidence.h"

#include <algorithm>
#include <cmath>
#include <variant>

#include "graph/core/memory.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

constexpr size_t most_samples = 3;
/// Of the largest element. Rivals run the same kernels, but a repair may sum in another order.
struct Tolerance {
  double usual;
  double in_16_bits;
};
constexpr Tolerance between_rivals = {1e-5, 1e-5};
constexpr Tolerance across_repair = {1e-4, 1e-2};

bool are_close(const Tensor& a, const Tensor& b, Tolerance tolerance) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  if (holds_tensors(a.type())) {
    return std::ranges::equal(
        a.values<Tensor>(), b.values<Tensor>(),
        [&](const Tensor& x, const Tensor& y) { return are_close(x, y, tolerance); });
  }
  if (!is_floating(a.type())) return a.type() == DType::undefined || are_identical(a, b);
  double largest = 0;
  double worst = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    const auto x = read_element<double>(a.type(), a.data(), i);
    const auto y = read_element<double>(b.type(), b.data(), i);
    if (std::isnan(x) != std::isnan(y)) return false;
    if (std::isfinite(x)) largest = std::max(largest, std::abs(x));
    if (x != y && !std::isnan(x)) worst = std::max(worst, std::abs(x - y));
  }
  return worst <= (size_of(a.type()) == 2 ? tolerance.in_16_bits : tolerance.usual) * largest;
}

bool are_close(const NamedTensors& a, const NamedTensors& b, Tolerance tolerance) {
  return std::ranges::equal(
      a, b, [&](const auto& x, const auto& y) { return are_close(x.second, y.second, tolerance); });
}

/// A file that is loaded when it is first run, and whose failures are values.
class Candidate {
 public:
  explicit Candidate(std::function<Runner()> load) : load_(std::move(load)) {}

  std::variant<NamedTensors, Error> run(const Sizes& sizes) try {
    if (!runner_) runner_ = load_();
    return runner_(sizes);
  } catch (const Error& error) {
    return error;
  }

 private:
  std::function<Runner()> load_;
  Runner runner_;
};

std::string headline(const Error& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.find('\n')));
}

std::string at(const Sizes& sizes) {
  std::vector<std::string> parts;
  for (const auto& [name, size] : sizes) parts.push_back(format("{} = {}", name, size));
  return parts.empty() ? "at its fixed sizes" : "at " + join(parts, ", ");
}

/// A larger set of odd sizes and a smaller set, as far as the model accepts them. No two axes
/// change alike, so that one cannot pass for another.
std::vector<Sizes> other_sizes(const Analysis& analysis, const Sizes& first) {
  Sizes larger = first;
  Sizes smaller = first;
  for (int64_t step = 0; const InputSymbol& symbol : analysis.inputs().symbols) {
    if (!first.contains(symbol.name)) continue;
    const int64_t size = first.at(symbol.name);
    larger[symbol.name] = (size + 1 + ((2 + (size / 8)) * (step % 3))) | 1;
    smaller[symbol.name] = std::max<int64_t>(size * (2 + (++step % 2)) / 4, 2);
  }
  std::vector<Sizes> others;
  for (const Sizes& wanted : {larger, smaller}) {
    const auto sizes = analysis.accepted_near(wanted);
    if (sizes && sizes != first && std::ranges::count(others, *sizes) == 0)
      others.push_back(*sizes);
  }
  return others;
}

void compare_with_original(Candidate original, const std::variant<NamedTensors, Error>& result,
                           const Sizes& sizes, Evidence& evidence) {
  const auto before = original.run(sizes);
  const auto* expected = std::get_if<NamedTensors>(&before);
  const auto* actual = std::get_if<NamedTensors>(&result);
  const auto say = [&](const std::string& outcome) {
    evidence.lines.push_back(format("{}, {}", at(sizes), outcome));
  };
  if (actual == nullptr) {
    say("the result could not be run: " + headline(std::get<Error>(result)));
    const ErrorKind kind = std::get<Error>(result).kind();
    if (expected != nullptr && kind != ErrorKind::memory && kind != ErrorKind::cancelled)
      evidence.mismatch = {.message = evidence.lines.back()};
  } else if (expected == nullptr) {
    say("the result runs, and the original does not");
  } else if (are_close(*expected, *actual, across_repair)) {
    say("the result gives the outputs of the original");
  } else if (const auto again = original.run(sizes);
             again.index() == 0 &&
             !are_close(*expected, std::get<NamedTensors>(again), across_repair)) {
    say("both run, but their outputs are random");
  } else {
    say("the result gives other outputs than the original");
    evidence.mismatch = {.message = evidence.lines.back()};
  }
}

/// At a batch of 1, merging the batch into another axis leaves no trace. In a larger one it shows.
void compare_samples(Candidate& repaired, const NamedTensors& alone, const InputSymbol& batch,
                     Sizes sizes, const Analysis& analysis, Evidence& evidence) {
  sizes[batch.name] = 2;
  if (analysis.accepted_near(sizes) != sizes) return;
  const auto outcome = repaired.run(sizes);
  const auto* together = std::get_if<NamedTensors>(&outcome);
  std::optional<bool> are_apart;
  for (const ValueId id : analysis.model().graph.outputs) {
    const Fact& fact = analysis.facts()[id];
    if (together == nullptr || !is_arithmetic(fact.type) || fact.is_optional || !fact.shape ||
        fact.shape->empty() || fact.shape->front() != batch.dim)
      continue;
    const Tensor& one = alone[analysis.model().name(id)];
    const Tensor& two = (*together)[analysis.model().name(id)];
    if (two.size() != 2 * one.size()) continue;
    are_apart = are_apart != false &&
                are_close(one, Tensor::borrow(two.type(), one.shape(), two.data()), across_repair);
  }
  if (!are_apart) return;
  evidence.lines.push_back(
      format("{}, the first sample {}", at(sizes),
             *are_apart ? "gives what it gives alone" : "depends on the second"));
  if (!*are_apart) evidence.mixed_batch = batch.name;
}

}  // namespace

bool agree(const Loader& load, Model first, Model second, const std::vector<Sizes>& samples) try {
  const Runner one = load(std::move(first));
  const Runner other = load(std::move(second));
  const auto agree_at = [&](const Sizes& sizes) {
    return are_close(one(sizes), other(sizes), between_rivals);
  };
  return !samples.empty() &&
         std::ranges::all_of(std::span(samples).first(std::min(samples.size(), most_samples)),
                             agree_at);
} catch (const Error&) {
  return false;
}

Evidence gather_evidence(const Loader& load, ModelFile& file, const Sizes& traced) {
  const Model model = file.outline();
  const Analysis analysis(model);
  Sizes wanted = analysis.smallest();
  // A size of 1 hides too much.
  for (auto& [name, size] : wanted) size = traced.contains(name) ? traced.at(name) : size + 1;
  const Sizes first = analysis.accepted_near(wanted).value_or(analysis.smallest());

  Evidence evidence;
  Candidate repaired([&] { return load(file.load()); });
  const auto outcome = repaired.run(first);
  compare_with_original(Candidate([&] { return load(file.load_original()); }), outcome, first,
                        evidence);
  if (std::holds_alternative<Error>(outcome)) return evidence;
  for (const InputSymbol& symbol : analysis.inputs().symbols) {
    const auto leads = [](TensorAxis sharer) { return sharer.axis == 0; };
    const bool is_batch = symbol.axis == 0 && std::ranges::all_of(symbol.sharers, leads);
    if (is_batch && traced.contains(symbol.name) && first.at(symbol.name) == 1)
      compare_samples(repaired, std::get<NamedTensors>(outcome), symbol, first, analysis, evidence);
  }
  for (const Sizes& sizes : other_sizes(analysis, first)) {
    const auto other = repaired.run(sizes);
    const auto* error = std::get_if<Error>(&other);
    evidence.lines.push_back(
        format("{}, the result {}", at(sizes),
               error != nullptr ? "could not be run: " + headline(*error) : "runs"));
    if (error != nullptr && error->kind() == ErrorKind::shape)
      evidence.failures.push_back(
          {false, format("{}, {}", at(sizes), error->what()), error->node(), error->tensors()});
  }
  return evidence;
}

}  // namespace onnxrun
