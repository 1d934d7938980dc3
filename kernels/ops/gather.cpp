// Operators that read at indices.
#include <algorithm>

#include "kernels/compose/indices.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

void gather(const BindContext& node, Routine& routine) {
  const size_t axis = node.axis(0);
  const Operand& x = node.in(0);
  const Place positions = checked_positions(node, routine, axis).place;
  const int64_t count = node.in(1).size();
  const int64_t inner = x.size(axis + 1);
  const size_t bytes = inner * size_of(x.type);
  routine.add("gather", [=, y = node.out().place](const Call& call) {
    parallel_for(x.size(0, axis) * count, inner, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = (i / count * x.shape[axis]) + call.at<int64_t>(positions)[i % count];
        copy_bytes(call.at(x.place) + (row * bytes), call.at(y) + (i * bytes), bytes);
      }
    });
  });
}

void gather_elements(const BindContext& node, Routine& routine) {
  routine.add("gather", [indices = ElementIndices(node, routine, node.in(0)), x = node.in(0).place,
                         y = node.out().place, width = size_of(node.type(0))](const Call& call) {
    indices.for_each(call, [width, from = call.at(x), to = call.at(y)](int64_t i, int64_t offset) {
      copy_bytes(from + (offset * width), to + (i * width), width);
    });
  });
}

void gather_nd(const BindContext& node, Routine& routine) {
  const Slices slices = checked_slices(node, routine);
  const size_t bytes = slices.length * size_of(node.type(0));
  routine.add("gather", [=, x = node.in(0).place, y = node.out().place](const Call& call) {
    parallel_for(slices.count, slices.length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        copy_bytes(call.at(x) + (call.at<int64_t>(slices.numbers)[i] * bytes),
                   call.at(y) + (i * bytes), bytes);
    });
  });
}

void reverse_sequence(const BindContext& node, Routine& routine) {
  const bool is_batch_first = node.attributes().integer("batch_axis", 1) == 0;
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

}  // namespace

std::vector<Kernel> gather_kernels() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements, LayoutPolicy::any_input},
      {"GatherND", gather_nd},
      {"ReverseSequence", reverse_sequence},
  };
}

}  // namespace onnxrun
