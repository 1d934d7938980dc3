// Operators that read or write at indices.
#include <array>

#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/indices.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

void gather(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis();
  const Operand& x = node.in(0);
  const Place positions = checked_positions(node, routine, axis).place;
  const auto count = static_cast<size_t>(node.in(1).size());
  routine.add("gather", [=, y = node.out().place](const Call& call) {
    gather_along(call, x, axis, {call.at<int64_t>(positions), count}, call.at(y));
  });
}

void gather_elements(const BindContext& node, Routine& routine) {
  routine.add("gather", [indices = ElementIndices(node, routine, node.in(0)), x = node.in(0).place,
                         y = node.out().place, width = size_of(node.type(0))](const Call& call) {
    const auto gather_all = [&](auto bytes) {
      indices.for_each(call,
                       [bytes, from = call.at(x), to = call.at(y)](int64_t i, int64_t offset) {
                         copy_bytes(from + (offset * bytes), to + (i * bytes), bytes);
                       });
    };
    width == 4 ? gather_all(std::integral_constant<size_t, 4>()) : gather_all(width);
  });
}

void gather_nd(const BindContext& node, Routine& routine) {
  const Slices slices = checked_slices(node, routine);
  const int64_t bytes = slices.length * static_cast<int64_t>(size_of(node.type(0)));
  routine.add("gather", [=, x = node.in(0).place, y = node.out().place](const Call& call) {
    parallel_for(slices.count, slices.length, [&](int64_t begin, int64_t end) {
      const int64_t* numbers = call.at<int64_t>(slices.numbers);
      copy_rows(call.at(x), {numbers + begin, numbers + end}, bytes, call.at(y) + (begin * bytes));
    });
  });
}

void reverse_sequence(const BindContext& node, Routine& routine) {
  const bool is_batch_first = node.attributes().integer("batch_axis") == 0;
  const Operand& x = node.in(0);
  const Place lengths = routine.read_as(node.in(1), DType::int64).place;
  const int64_t times = x.shape[is_batch_first ? 1 : 0];
  const int64_t time_stride = is_batch_first ? 1 : x.shape[1];
  routine.add("gather", [=, y = node.out().place,
                         bytes = x.size(2) * size_of(x.type)](const Call& call) {
    parallel_for(x.size(0, 2), x.size(2), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t time = row / time_stride % times;
        const int64_t length =
            call.at<int64_t>(lengths)[is_batch_first ? row / times : row % time_stride];
        if (length < 0 || length > times)
          throw Fault::in_data(format("got the length {} for a sequence of {}", length, times), 1);
        const int64_t source =
            time < length ? row + ((length - 1 - (2 * time)) * time_stride) : row;
        copy_bytes(call.at(x.place) + (source * bytes), call.at(y) + (row * bytes), bytes);
      }
    });
  });
}

/// Puts updates into a copy of input 0, or combines them with what is there.
class Updater {
 public:
  Updater(const BindContext& node, Routine& routine) : type_(node.type(0)) {
    if (node.attributes().has("reduction") && node.attributes().text("reduction") != "none") {
      const std::string_view name = node.attributes().text("reduction");
      const Binary extreme = name == "min" ? Binary::minimum : Binary::maximum;
      averages_ = name == "mean";
      type_ = averages_ && is_floating(type_) ? DType::float64 : compute_type(type_);
      const Binary function =
          name == "add" || averages_ ? Binary::add : (name == "mul" ? Binary::multiply : extreme);
      combine_ = binary_function(function, type_);
      adds_floats_ = function == Binary::add && type_ == DType::float32;
    }
    width_ = size_of(type_);
    updates_ = routine.read_as(node.in(2), type_).place;
  }

  void write(const BindContext& node, Routine& routine,
             const std::function<void(const Updater&, const Operand&)>& update) const {
    routine.write_as(node.out(), type_, {}, [&](const Operand& y) {
      routine.copy(node.in(0), y);
      update(*this, y);
      if (!averages_) return;
      const Operand one = routine.scalar(type_, 1);
      const Operand counts = routine.temporary(type_, y.shape);
      Updater counter = *this;
      counter.updates_ = routine.read_as(one.broadcast_to(node.in(2).shape), type_).place;
      routine.copy(one, counts);
      update(counter, counts);
      if (!is_floating(type_)) {  // Integers round down.
        const Operand rest = routine.temporary(type_, y.shape);
        add_binary(routine, Binary::modulo, y, counts, rest);
        add_binary(routine, Binary::subtract, y, rest, y);
      }
      add_binary(routine, Binary::divide, y, counts, y);
    });
  }

  /// Calls `body(apply)`, where `apply(from, to, count)` takes positions and a count in elements.
  template <class Body>
  void visit(const Call& call, const Place& result, const Body& body) const {
    const std::byte* updates = call.at(updates_);
    std::byte* targets = call.at(result);
    if (!combine_) {
      return body([=, width = width_](int64_t from, int64_t to, int64_t count) {
        copy_bytes(updates + (from * width), targets + (to * width), count * width);
      });
    }
    body([=, this](int64_t from, int64_t to, int64_t count) {
      // Graph networks add single floats by the million, and a call would cost more than each.
      if (adds_floats_ && count == 1) {
        reinterpret_cast<float*>(targets)[to] += reinterpret_cast<const float*>(updates)[from];
        return;
      }
      std::byte* target = targets + (to * width_);
      combine_(std::array<const void*, 2>{target, updates + (from * width_)}.data(), target, count);
    });
  }

 private:
  DType type_;
  size_t width_;
  ChunkFunction combine_;
  bool adds_floats_ = false;
  bool averages_ = false;
  Place updates_;
};

void scatter_elements(const BindContext& node, Routine& routine) {
  Updater(node, routine).write(node, routine, [&](const Updater& updater, const Operand& y) {
    routine.add("scatter", [=, indices = ElementIndices(node, routine, y)](const Call& call) {
      updater.visit(call, y.place, [&](const auto& apply) {
        indices.for_each(call, [apply](int64_t i, int64_t offset) { apply(i, offset, 1); });
      });
    });
  });
}

void scatter_nd(const BindContext& node, Routine& routine) {
  const Slices slices = checked_slices(node, routine);
  Updater(node, routine).write(node, routine, [&](const Updater& updater, const Operand& y) {
    // In order, since indices may repeat.
    routine.add("scatter", [=](const Call& call) {
      updater.visit(call, y.place, [&](const auto& apply) {
        const int64_t* numbers = call.at<int64_t>(slices.numbers);
        for (int64_t i = 0; i < slices.count; ++i)
          apply(i * slices.length, numbers[i] * slices.length, slices.length);
      });
    });
  });
}

void tensor_scatter(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  const Operand& update = node.in(1);
  const size_t axis = node.axis();
  const bool wraps = node.attributes().text("mode") == "circular";
  const Place starts =
      routine
          .read_as(node.in_or(2, routine, DType::int64, 0).broadcast_to({y.shape[0]}), DType::int64)
          .place;
  routine.copy(node.in(0), y);
  routine.add("scatter", [=, count = update.shape[axis], size = y.shape[axis],
                          bytes = y.size(axis + 1) * size_of(y.type)](const Call& call) {
    for (int64_t row = 0; row < y.size(0, axis); ++row) {
      const int64_t start = call.at<int64_t>(starts)[row / y.size(1, axis)];
      if (!wraps && (start < 0 || start > size - count))
        throw Fault::in_data(
            format("cannot write {} positions from {} on into a cache of {}", count, start, size),
            2);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t position = ((start % size) + size + i) % size;
        copy_bytes(call.at(update.place) + (((row * count) + i) * bytes),
                   call.at(y.place) + (((row * size) + position) * bytes), bytes);
      }
    }
  });
}

/// An index outside the depth leaves all its positions off.
void one_hot(const BindContext& node, Routine& routine) {
  const Operand& y = node.out();
  const size_t axis = normalize_axis(node.attributes().integer("axis"), y.rank());
  const Operand indices = routine.read_as(node.in(0), DType::int64);
  const Operand values = node.in(2).reshaped({2});
  routine.copy(values.sliced(0, 0, 1), y);
  routine.add(
      "scatter", [=, depth = y.shape[axis], inner = y.size(axis + 1), count = indices.size(),
                  counts_back = !node.attributes().flag("ignores_negative_indices") &&
                                node.type(0) != DType::uint64,
                  width = size_of(y.type)](const Call& call) {
        for (int64_t i = 0; i < count; ++i) {
          int64_t index = call.at<int64_t>(indices.place)[i];
          if (index < 0 && counts_back) index += depth;
          if (index < 0 || index >= depth) continue;
          copy_bytes(
              call.at(values.place) + width,
              call.at(y.place) + (((((i / inner * depth) + index) * inner) + (i % inner)) * width),
              width);
        }
      });
}

}  // namespace

std::vector<Kernel> index_kernels() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements, LayoutPolicy::any_input},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
      {"OneHot", one_hot},
      {"Scatter", scatter_elements, LayoutPolicy::any_input},
      {"ScatterElements", scatter_elements, LayoutPolicy::any_input},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace onnxrun
