// Operators that draw random numbers.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/reduce.h"
#include "kernels/compose/softmax.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

/// SplitMix64, whose n-th number needs none before it. So threads can share the work, and a seed
/// gives the same numbers however many they are. Each run goes on from where the last has stopped.
class Generator {
 public:
  explicit Generator(uint64_t seed) : seed_(mix(seed)) {}

  /// Returns the first of so many positions that no one else gets.
  uint64_t reserve(uint64_t count) { return next_.fetch_add(count); }

  /// In [0, 1).
  double uniform(uint64_t position) const {
    return static_cast<double>(mix(seed_ + (position * 0x9e3779b97f4a7c15)) >> 11) * 0x1p-53;
  }

  double normal(uint64_t position) const {
    return std::sqrt(-2 * std::log(1 - uniform(position))) *
           std::cos(2 * std::numbers::pi * uniform(~position));
  }

 private:
  static uint64_t mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  uint64_t seed_;
  std::atomic<uint64_t> next_ = 0;
};

/// Sets each element of `y` to `draw(call, generator, position, index)`.
template <class Draw>
void add_draws(Routine& routine, Generator* generator, const Operand& y, Draw draw) {
  routine.write_as(y, DType::float64, {}, [&](const Operand& result) {
    routine.add("random", [=](const Call& call) {
      const uint64_t first = generator->reserve(result.size());
      parallel_for(result.size(), 16, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
          call.at<double>(result.place)[i] = draw(call, *generator, first + i, i);
      });
    });
  });
}

void normal(const BindContext& node, Routine& routine, Generator* source) {
  const double mean = node.attributes().real("mean");
  const double scale = node.attributes().real("scale");
  add_draws(routine, source, node.out(),
            [=](const Call&, const Generator& generator, uint64_t position, int64_t) {
              return mean + (scale * generator.normal(position));
            });
}

void uniform(const BindContext& node, Routine& routine, Generator* source) {
  const double low = node.attributes().real("low");
  const double high = node.attributes().real("high");
  add_draws(routine, source, node.out(),
            [=, type = node.out().type](const Call&, const Generator& generator, uint64_t position,
                                        int64_t) {
              const double value = low + ((high - low) * generator.uniform(position));
              // Rounding to the type must not reach the upper end, which is excluded.
              const double rounded =
                  visit(type, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
              return (high - rounded) * (high - low) > 0 ? value : low;
            });
}

void bernoulli(const BindContext& node, Routine& routine, Generator* source) {
  const Place chances = routine.read_as(node.in(0), DType::float64).place;
  add_draws(routine, source, node.out(),
            [=](const Call& call, const Generator& generator, uint64_t position, int64_t i) {
              return generator.uniform(position) < call.at<double>(chances)[i];
            });
}

void multinomial(const BindContext& node, Routine& routine, Generator* source) {
  const Operand chances = routine.temporary(DType::float64, node.in(0).shape);
  add_softmax(routine, routine.read_as(node.in(0), DType::float64), 1, 2, chances);
  add_cumulation(routine, Binary::add, chances, 1, false, false, chances);
  add_draws(routine, source, node.out(),
            [=, classes = chances.shape[1], samples = node.out().shape[1]](
                const Call& call, const Generator& generator, uint64_t position, int64_t i) {
              const double* row = call.at<double>(chances.place) + (i / samples * classes);
              if (std::isnan(row[classes - 1]))
                throw Fault::in_data("gets a row that gives no class a finite chance", 0);
              return static_cast<double>(
                  std::upper_bound(row, row + classes - 1,
                                   generator.uniform(position) * row[classes - 1]) -
                  row);
            });
}

void dropout(const BindContext& node, Routine& routine, Generator* source) {
  const Operand& x = node.in(0);
  if (!node.has_input(2)) {
    routine.copy(x, node.out());
    if (node.has_output(1)) routine.copy(routine.scalar(node.out(1).type, 1), node.out(1));
    return;
  }
  const Place ratio =
      routine.read_as(node.in_or(1, routine, DType::float64, 0.5), DType::float64).place;
  const Place training = routine.read_as(node.in(2), DType::boolean).place;
  const Operand factors = routine.temporary(compute_type(x.type), x.shape);
  add_draws(routine, source, factors,
            [=](const Call& call, const Generator& generator, uint64_t position, int64_t) {
              const double dropped = *call.at<bool>(training) ? *call.at<double>(ratio) : 0;
              if (std::isnan(dropped) || dropped < 0 || dropped >= 1)
                throw Fault::in_data(format("needs a ratio from 0 to below 1, but has {}", dropped),
                                     1);
              return generator.uniform(position) >= dropped ? 1 / (1 - dropped) : 0;
            });
  add_binary(routine, Binary::multiply, x, factors, node.out());
  if (node.has_output(1)) routine.copy(factors, node.out(1));
}

uint64_t seed_of(const NodeView& node) {
  const Attributes::Entry* seed = node.attributes().lookup("seed");
  if (const auto* real = std::get_if<float>(seed)) return std::bit_cast<uint32_t>(*real);
  if (const auto* integer = std::get_if<int64_t>(seed)) return *integer;
  std::random_device device;
  return (uint64_t{device()} << 32) | device();
}

using BindDraws = void (*)(const BindContext& node, Routine& routine, Generator* source);

/// Gives a node a generator of its own, which is the one state that lasts from run to run.
class Drawing : public Implementation {
 public:
  Drawing(uint64_t seed, BindDraws bind_draws) : generator_(seed), bind_(bind_draws) {}

  void bind(const BindContext& node, Routine& routine) const override {
    bind_(node, routine, &generator_);
  }

 private:
  mutable Generator generator_;
  BindDraws bind_;
};

/// An operator that reads no more than the shape of its input takes strings too.
template <BindDraws bind_draws>
Kernel random_kernel(std::string_view op, bool reads_shape_only = false) {
  const Prepare drawing = [](const PrepareContext& node) -> Prepared {
    return std::make_shared<Drawing>(seed_of(node), bind_draws);
  };
  return {.op = op,
          .layouts = LayoutPolicy::follow,
          .takes_objects = reads_shape_only,
          .implementations = {drawing}};
}

}  // namespace

std::vector<Kernel> random_kernels() {
  return {
      random_kernel<bernoulli>("Bernoulli"),
      random_kernel<dropout>("Dropout"),
      random_kernel<multinomial>("Multinomial"),
      random_kernel<normal>("RandomNormal"),
      random_kernel<normal>("RandomNormalLike", true),
      random_kernel<uniform>("RandomUniform"),
      random_kernel<uniform>("RandomUniformLike", true),
  };
}

}  // namespace onnxrun
