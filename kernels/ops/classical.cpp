// What remains of ai.onnx.ml once it is lowered: lookups, maps, votes and trees.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/core/threads.h"
#include "kernels/native/trees.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

/// Where each of some strings or numbers comes last.
class Positions {
 public:
  explicit Positions(const Tensor& keys) : count_(keys.size()) {
    for (int64_t i = 0; i < count_; ++i) {
      if (keys.type() == DType::string) {
        strings_[keys.values<std::string>()[i]] = i;
      } else {
        numbers_[number_at(keys, i)] = i;
      }
    }
  }

  int64_t count() const { return count_; }

  /// Of an element of `x`. It is `count()` for a stranger.
  int64_t of(const Tensor& x, int64_t i) const {
    const auto among = [&](const auto& table, const auto& key) {
      const auto found = table.find(key);
      return found != table.end() ? found->second : count_;
    };
    return x.type() == DType::string ? among(strings_, x.values<std::string>()[i])
                                     : among(numbers_, number_at(x, i));
  }

 private:
  /// All NaNs are one key, and so are the two zeros.
  static int64_t number_at(const Tensor& x, int64_t i) {
    if (!is_floating(x.type())) return read_element<int64_t>(x.type(), x.data(), i);
    const auto real = read_element<double>(x.type(), x.data(), i);
    return std::bit_cast<int64_t>(std::isnan(real) ? NAN : real + 0.0);
  }

  int64_t count_;
  std::unordered_map<std::string, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

Fault unknown_category(const Tensor& x, int64_t i) {
  const std::string category = x.type() == DType::string
                                   ? quote(x.values<std::string>()[i])
                                   : format("{}", read_element<int64_t>(x.type(), x.data(), i));
  return Fault::in_data(format("got {}, which is none of its categories", category), 0);
}

Binder find_keys(const PrepareContext& prepared) {
  const Tensor* constant = prepared.constant(1);
  return [fixed = constant != nullptr ? std::make_shared<const Positions>(clone(*constant))
                                      : nullptr](const BindContext& node, Routine& routine) {
    routine.add("lookup", [fixed, given = node.in(0), keys = node.in(1), y = node.out().place,
                           must_find = node.attributes().flag("must_find")](const Call& call) {
      const auto positions = fixed ? fixed : std::make_shared<const Positions>(keys.tensor(call));
      const Tensor x = given.tensor(call);
      for (int64_t i = 0; i < x.size(); ++i) {
        const int64_t position = call.at<int64_t>(y)[i] = positions->of(x, i);
        if (must_find && position == positions->count()) throw unknown_category(x, i);
      }
    });
  };
}

template <class From, class To>
Binder translator(const std::vector<From>& keys, std::vector<To> values, const To& fallback) {
  values.push_back(fallback);
  return [positions = std::make_shared<const Positions>(Tensor::of({std::ssize(keys)}, keys)),
          table = Tensor::of({std::ssize(values)}, values)](const BindContext& node,
                                                            Routine& routine) {
    routine.add("lookup", [=, given = node.in(0)](const Call& call) {
      const Tensor x = given.tensor(call);
      Shape found(x.size());
      for (int64_t i = 0; i < x.size(); ++i) found[i] = positions->of(x, i);
      call.results[0] = take(table, 0, found).reshaped(x.shape());
    });
  };
}

Binder category_mapper(const PrepareContext& node) {
  const Attributes& given = node.attributes();
  const auto& strings = given.required<std::vector<std::string>>("cats_strings");
  const Shape& numbers = given.required<Shape>("cats_int64s");
  return node.type(0) == DType::string
             ? translator(strings, numbers, given.integer("default_int64"))
             : translator(numbers, strings, std::string(given.text("default_string")));
}

void zip_map(const BindContext& node, Routine& routine) {
  const Operand x = node.in(0).with_rank(2);
  const auto* strings = node.attributes().find<std::vector<std::string>>("classlabels_strings");
  const Tensor keys =
      strings != nullptr && !strings->empty()
          ? Tensor::of({x.shape[1]}, *strings)
          : Tensor::of({x.shape[1]}, node.attributes().required<Shape>("classlabels_int64s"));
  routine.add(
      "map", [=](const Call& call) { call.results[0] = Tensor::map(keys, clone(x.tensor(call))); });
}

void entries(const BindContext& node, Routine& routine) {
  routine.add("map", [map = node.in(0).place](const Call& call) {
    std::transform(call.at<Tensor>(map), call.at<Tensor>(map) + 2, call.results, clone);
  });
}

/// The probabilities that best explain `wins`, which has each class's chance against each other.
/// This is the second method of Wu, Lin and Weng, and it stops as early as libsvm does.
void couple(const std::vector<double>& wins, std::span<double> p) {
  constexpr size_t most_rounds = 100;
  const size_t k = p.size();
  std::vector<double> q(k * k);
  for (size_t i = 0; i < k; ++i) {
    for (size_t j = 0; j < k; ++j) {
      const double loss = wins[(j * k) + i];
      q[(i * k) + i] += loss * loss;
      q[(i * k) + j] -= loss * wins[(i * k) + j];
    }
  }
  std::ranges::fill(p, 1 / static_cast<double>(k));
  std::vector<double> slopes(k);
  const auto level = [&] { return std::inner_product(p.begin(), p.end(), slopes.begin(), 0.0); };
  for (size_t i = 0; i < k; ++i) slopes[i] = std::inner_product(p.begin(), p.end(), &q[i * k], 0.0);
  for (size_t round = 0; round < std::max(most_rounds, k); ++round) {
    const auto is_level = [mean = level(), k](double slope) {
      return std::abs(slope - mean) < 0.005 / static_cast<double>(k);
    };
    if (std::ranges::all_of(slopes, is_level)) return;
    for (size_t i = 0; i < k; ++i) {
      const double step = (level() - slopes[i]) / q[(i * k) + i];
      p[i] += step;
      for (size_t j = 0; j < k; ++j) {
        slopes[j] = (slopes[j] + (step * q[(i * k) + j])) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
}

void one_vs_one(const BindContext& node, Routine& routine) {
  static constexpr double least_chance = 1e-7;
  const bool couples = node.has_output(1);
  const auto list = [&](std::string_view name) {
    return couples ? node.attributes().required<std::vector<float>>(name) : std::vector<float>();
  };
  routine.add("loop", [couples, slopes = list("prob_a"), shifts = list("prob_b"), x = node.in(0),
                       winners = node.out().place, y = couples ? node.out(1).place : Place{},
                       k = node.attributes().integer("classes")](const Call& call) {
    parallel_for(x.shape[0], 64 * x.shape[1], [&](int64_t begin, int64_t end) {
      std::vector<double> wins(k * k);
      for (int64_t row = begin; row < end; ++row) {
        const double* scores = call.at<double>(x.place) + (row * x.shape[1]);
        Shape votes(k);
        for (int64_t i = 0, pair = 0; i < k; ++i) {
          for (int64_t j = i + 1; j < k; ++j, ++pair) {
            ++votes[scores[pair] > 0 ? i : j];
            if (!couples) continue;
            const double chance = 1 / (1 + std::exp((scores[pair] * slopes[pair]) + shifts[pair]));
            wins[(i * k) + j] = std::clamp(chance, least_chance, 1 - least_chance);
            wins[(j * k) + i] = 1 - wins[(i * k) + j];
          }
        }
        call.at<int64_t>(winners)[row] = std::ranges::max_element(votes) - votes.begin();
        if (couples) couple(wins, std::span(call.at<double>(y) + (row * k), k));
      }
    });
  });
}

}  // namespace

std::vector<Kernel> classical_kernels() {
  return {
      table_kernel<category_mapper>("ai.onnx.ml.CategoryMapper", true),
      object_kernel("ai.onnx.ml.ZipMap", zip_map),
      object_kernel("onnxrun.Entries", entries),
      table_kernel<find_keys>("onnxrun.Find"),
      {"onnxrun.OneVsOne", one_vs_one},
      choice_of("onnxrun.TreeEnsemble", LayoutPolicy::row_major, {tree_traversal}),
  };
}

}  // namespace onnxrun
