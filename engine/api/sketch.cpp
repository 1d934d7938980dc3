#include "engine/api/sketch.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "graph/core/index.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "kernels/core/operand.h"

namespace onnxrun {
namespace {

/// The estimate of a norm then has a standard deviation of 1.6% at most.
constexpr int64_t sketch_sums = 2048;
constexpr std::string_view irregular_note = "has NaNs or infinities in other places";

uint64_t scrambled(uint64_t bits) {
  constexpr uint64_t odd = 0xD6E8FEB86659FD93;
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 32)) * odd;
  return bits ^ (bits >> 32);
}

/// Sums of squares, and what keeps them from being taken.
struct Distance {
  /// The squares of doubles need the wider range.
  long double squares = 0;
  long double reference_squares = 0;
  /// Of the elements that were measured one by one: all, the finite, and the integers that differ.
  int64_t count = 0;
  int64_t finite = 0;
  int64_t unequal = 0;
  std::string note;

  bool has_same_shape(const Shape& shape, const Shape& reference) {
    if (shape != reference) note = format("has the shape {}, not {}", shape, reference);
    return shape == reference;
  }

  void add(const Tensor& tensor, const Tensor& reference) {
    const DType type = tensor.type();
    if (!has_same_shape(tensor.shape(), reference.shape())) return;
    if (is_arithmetic(type) && is_arithmetic(reference.type()))
      return add_numbers(tensor, reference);
    if (type != reference.type()) {
      note = format("is {}, not {}", type, reference.type());
    } else if (holds_tensors(type)) {
      for (int64_t i = 0; i < tensor.size(); ++i)
        add(tensor.values<Tensor>()[i], reference.values<Tensor>()[i]);
    } else if (type == DType::string
                   ? !std::ranges::equal(tensor.values<std::string>(),
                                         reference.values<std::string>())
                   : tensor.bytes() > 0 &&
                         std::memcmp(tensor.data(), reference.data(), tensor.bytes()) != 0) {
      note = format("differs, and is {}", type);
    }
  }

  void add_numbers(const Tensor& tensor, const Tensor& reference) {
    // The fill of masked logits would dwarf the others in the norm.
    constexpr double highest_fill = -1e4;
    const bool are_integers = !is_floating(tensor.type()) && !is_floating(reference.type());
    count += tensor.size();
    for (int64_t i = 0; i < tensor.size(); ++i) {
      unequal += are_integers && read_element<int64_t>(tensor.type(), tensor.data(), i) !=
                                     read_element<int64_t>(reference.type(), reference.data(), i);
      const long double value = read_element<double>(tensor.type(), tensor.data(), i);
      const long double wanted = read_element<double>(reference.type(), reference.data(), i);
      if (std::isfinite(value) && std::isfinite(wanted)) {
        ++finite;
        squares += (value - wanted) * (value - wanted);
        if (value != wanted || wanted > highest_fill) reference_squares += wanted * wanted;
      } else if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
        note = irregular_note;
        return;
      }
    }
  }

  void report(Difference& difference) const {
    difference.note = note;
    if (note.empty() && squares > 0 && reference_squares == 0) difference.note = "is not all zeros";
    if (note.empty() && squares != 0 && !std::isfinite(squares + reference_squares))
      difference.note = "differs, and is too large to be measured";
    if (note.empty() && count > 0 && finite == 0)
      difference.note = "has no finite element, in the reference too";
    difference.error = difference.note.empty() ? error() : INFINITY;
  }

  double error() const {
    // Integers may be labels or tokens, for which a near miss is a miss.
    const double share =
        unequal > 0 ? static_cast<double>(unequal) / static_cast<double>(count) : 0;
    return std::max(share,
                    squares > 0 ? static_cast<double>(std::sqrt(squares / reference_squares)) : 0);
  }
};

}  // namespace

Sketch::Sketch(const Tensor& tensor, const Layout& layout)
    : shape_(tensor.shape()),
      is_floating_(is_floating(tensor.type())),
      sums_(std::min(tensor.size(), sketch_sums)) {
  if (tensor.size() == 0) return;
  // It goes in the order of memory, and its strides give the row-major index.
  Operand walk = Operand::dense(tensor.type(), shape_, {}, {})
                     .permuted(spelled_out(layout, shape_.size()))
                     .unsqueezed(0);
  const int64_t length = walk.shape.back();
  const int64_t step = walk.strides.back();
  walk.shape.pop_back();
  visit(tensor.type(), [&, is_exact = tensor.size() <= sketch_sums]<class T>(T) {
    const T* next = static_cast<const T*>(tensor.data());
    Shape at(walk.shape.size(), 0);
    do {
      const int64_t first =
          std::inner_product(at.begin(), at.end(), walk.strides.begin(), int64_t{0});
      for (int64_t i = 0; i < length; ++i)
        add(first + (i * step), convert<double>(*next++), is_exact);
    } while (next_index(at, walk.shape));
  });
}

void Sketch::add(uint64_t index, double value, bool is_exact) {
  const uint64_t hash = scrambled(index + 1);
  if (std::isfinite(value)) {
    sums_[is_exact ? index : hash % sketch_sums] +=
        std::copysign(1.0, std::bit_cast<double>(hash)) * value;
    squares_ += value * value;
  } else {
    irregular_ += scrambled(hash + (std::isnan(value) ? 0 : 1) + (value > 0 ? 1 : 0));
  }
}

void Sketch::measure_from(const Sketch& reference, Difference& difference) const {
  Distance distance{.reference_squares = reference.squares_};
  if (irregular_ != reference.irregular_) distance.note = irregular_note;
  if (distance.has_same_shape(shape_, reference.shape_)) {
    for (size_t i = 0; i < sums_.size(); ++i)
      distance.squares += (sums_[i] - reference.sums_[i]) * (sums_[i] - reference.sums_[i]);
  }
  distance.report(difference);
}

void measure(const Tensor& tensor, const Tensor& reference, Difference& difference) {
  Distance distance;
  distance.add(tensor, reference);
  distance.report(difference);
}

}  // namespace onnxrun
