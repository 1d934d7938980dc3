// A processor guesses a tree's branches wrong half of the time. So each step here is arithmetic on
// an index, and several walks take turns, which hides the wait for each one's loads.
#include "kernels/native/trees.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/core/rounding.h"
#include "graph/operators/forest.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

constexpr int64_t walks = 8;

template <class From, class Convert>
Packing converting_rows(int64_t count, Convert convert) {
  using To = decltype(convert(From{}, uint32_t{}));
  return {DType::float64, count * static_cast<int64_t>(sizeof(To)),
          [=](const void* from, std::byte* to) {
            for (int64_t i = 0; i < count; ++i) {
              From row{};
              std::memcpy(&row, static_cast<const std::byte*>(from) + (i * sizeof(From)),
                          sizeof(From));
              reinterpret_cast<To*>(to)[i] = convert(row, static_cast<uint32_t>(i));
            }
          }};
}

/// Real is the type in which features are compared.
template <class Real>
class TreeTraversal : public Implementation {
  using Key = std::conditional_t<std::is_same_v<Real, float>, uint32_t, uint64_t>;
  static constexpr Key everything = std::numeric_limits<Key>::max();

  /// A leaf's range is everything, and leads back to the leaf. So `low` is free to hold the number
  /// of its first weight.
  struct Fork {
    Key low;
    Key span;
    uint32_t feature;
    uint32_t next;
  };

  struct Weight {
    double value;
    /// Column 0 of the scores is for the leaves without a target.
    uint32_t column;
    bool is_last;
  };

  /// Some rows of the input, and their scores so far.
  struct Rows {
    const Fork* forks;
    const Weight* weights;
    Key* keys;
    double* scores;
    int64_t count;
  };

 public:
  explicit TreeTraversal(const PrepareContext& node)
      : depths_(node.attributes().required<Shape>("depths")),
        trees_(std::ssize(depths_)),
        features_(std::max<int64_t>(node.attributes().integer("features"), 1)),
        columns_(node.attributes().integer("targets") + 1),
        sums_(node.attributes().text("aggregate") == "SUM"),
        maximizes_(node.attributes().text("aggregate") == "MAX") {
    prepack(node, 1, converting_rows<TreeNode>(node.weights_shape(1)[0], fork_of));
    prepack(node, 2,
            converting_rows<LeafWeight>(node.weights_shape(2)[0], [](LeafWeight row, uint32_t) {
              return Weight{row.value, static_cast<uint32_t>(row.target + 1), row.is_last != 0};
            }));
  }

  void bind(const BindContext& node, Routine& routine) const override {
    constexpr int64_t cached_bytes = 128 << 10;
    constexpr double multiply_adds_per_tree = 200;
    const Operand x = routine.read_as(node.in(0), dtype_of<Real>);
    const int64_t rows = x.shape[0];
    const int64_t threads =
        threads_worth(static_cast<double>(rows * trees_) * multiply_adds_per_tree);
    // A tree stays cached for a block of rows, and the block for all trees.
    const int64_t most = std::max<int64_t>(
        cached_bytes / ((features_ * sizeof(Key)) + (columns_ * sizeof(double))), 8 * walks);
    const int64_t blocks = round_up(divide_up(rows, most), threads);
    const int64_t block = std::min(rows, round_up(divide_up(rows, blocks), walks));
    const Place forks = packed(node, routine, 1);
    const Place weights = packed(node, routine, 2);
    const Operand keys = routine.temporary(dtype_of<Key>, {threads, block, features_});
    const Operand scores = routine.temporary(DType::float64, {threads, block, columns_});
    routine.write_as(node.out(), dtype_of<Real>, {}, [&](const Operand& y) {
      routine.add("trees", [=, this](const Call& call) {
        parallel_tasks(divide_up(rows, block), threads, [&](int64_t task, Worker worker) {
          const int64_t first = task * block;
          const Rows part{call.at<Fork>(forks), call.at<Weight>(weights),
                          call.at<Key>(keys.place) + (worker * keys.strides[0]),
                          call.at<double>(scores.place) + (worker * scores.strides[0]),
                          std::min(block, rows - first)};
          read(call.at<Real>(x.place) + (first * x.shape[1]), x.shape[1], part);
          score(part);
          write(part, call.at<Real>(y.place) + (first * y.shape[1]));
        });
      });
    });
  }

 private:
  /// Keys sort as their numbers do, with the NaNs beyond the infinities. None is that of -0.
  static Key key_of(Real number) {
    const auto bits = std::bit_cast<std::make_signed_t<Key>>(number + 0);
    return static_cast<Key>(bits) ^
           (static_cast<Key>(bits >> ((8 * sizeof(Key)) - 1)) | ~(everything >> 1));
  }

  static Fork fork_of(TreeNode node, uint32_t position) {
    const auto next = static_cast<uint32_t>(node.next);
    if (node.feature < 0) return {next, everything, 0, position - 1};
    constexpr Real far = std::numeric_limits<Real>::infinity();
    auto low = static_cast<Real>(node.low);
    auto high = static_cast<Real>(node.high);
    if (low < node.low) low = std::nextafter(low, far);
    if (high > node.high) high = std::nextafter(high, -far);
    const auto feature = static_cast<uint32_t>(node.feature);
    if (low <= high) return {key_of(low), key_of(high) - key_of(low), feature, next};
    return {key_of(0) - 1, 0, feature, next};
  }

  /// The rows of a whole group lie interleaved, so that one address serves all its walks.
  void read(const Real* x, int64_t width, const Rows& rows) const {
    for (int64_t row = 0; row < rows.count; ++row, x += width) {
      const bool is_grouped = row < rows.count / walks * walks;
      const int64_t lane = is_grouped ? row % walks : 0;
      Key* keys = rows.keys + ((row - lane) * features_) + lane;
      for (int64_t i = 0; i < std::min(width, features_); ++i)
        keys[is_grouped ? i * walks : i] = key_of(x[i]);
    }
    std::fill_n(rows.scores, rows.count * columns_, sums_ ? 0 : NAN);
  }

  /// The walks go down one tree for several rows, or for the last few rows down several trees.
  /// Either way a row gets its weights in the order of the trees.
  void score(const Rows& rows) const {
    const int64_t grouped = rows.count / walks * walks;
    for (int64_t tree = 0; tree < trees_; ++tree) {
      for (int64_t row = 0; row < grouped; row += walks) walk<true>(rows, row, tree, walks);
    }
    for (int64_t row = grouped; row < rows.count; ++row) {
      for (int64_t tree = 0; tree < trees_; tree += walks)
        walk<false>(rows, row, tree, std::min(walks, trees_ - tree));
    }
  }

  using Cursors = std::array<uint32_t, walks>;

  /// Inlined, it runs out of registers.
  template <bool is_by_row>
  [[gnu::noinline]] static void descend(const Fork* forks, const Key* keys, int64_t depth,
                                        Cursors& cursors) {
    Cursors at = cursors;
    for (Key spans = 0; depth-- > 0 && spans != everything;) {
      spans = everything;
#pragma GCC unroll 8
      for (int64_t i = 0; i < walks; ++i) {
        const Fork& fork = forks[at[i]];
        const Key key = keys[is_by_row ? (fork.feature * walks) + i : fork.feature];
        at[i] = fork.next + (key - fork.low <= fork.span ? 1 : 0);
        spans &= fork.span;
      }
    }
    cursors = at;
  }

  template <bool is_by_row>
  void walk(const Rows& rows, int64_t row, int64_t tree, int64_t count) const {
    const Fork* const forks = rows.forks;
    Cursors at{};
    int64_t depth = 0;
    for (int64_t i = 0; i < walks; ++i) {
      at[i] = tree + (is_by_row ? 0 : std::min(i, count - 1));
      depth = std::max(depth, depths_[at[i]]);
    }
    descend<is_by_row>(forks, rows.keys + (row * features_), depth, at);
    for (int64_t i = 0; i < count; ++i) {
      double* scores = rows.scores + ((row + (is_by_row ? i : 0)) * columns_);
      const Weight* weight = rows.weights + forks[at[i]].low;
      do {
        double& total = scores[weight->column];
        total = sums_ ? total + weight->value : extreme(total, weight->value);
      } while (!weight++->is_last);
    }
  }

  double extreme(double a, double b) const {
    return maximizes_ ? std::fmax(a, b) : std::fmin(a, b);
  }

  /// A target without a weight scores 0.
  void write(const Rows& rows, Real* y) const {
    for (int64_t row = 0; row < rows.count; ++row) {
      for (const double total : std::span(rows.scores + (row * columns_), columns_).subspan(1))
        *y++ = static_cast<Real>(!sums_ && std::isnan(total) ? 0 : total);
    }
  }

  Shape depths_;
  int64_t trees_;
  int64_t features_;
  int64_t columns_;
  bool sums_;
  bool maximizes_;
};

}  // namespace

Prepared tree_traversal(const PrepareContext& node) {
  if (node.type(0) == DType::float64) return std::make_shared<TreeTraversal<double>>(node);
  return std::make_shared<TreeTraversal<float>>(node);
}

}  // namespace onnxrun
