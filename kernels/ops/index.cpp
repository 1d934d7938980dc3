// Operators that take or make indices.
#include <algorithm>
#include <array>
#include <cstring>

#include "graph/memory.h"
#include "kernels/arithmetic.h"
#include "kernels/ops/families.h"
#include "kernels/threads.h"
#include "shape/geometry.h"

namespace onnxrun {
namespace {

/// An index as a position from the front.
int64_t checked_position(int64_t index, size_t axis, int64_t size) {
  if (index < -size || index >= size) throw index_out_of_range(index, axis, size);
  return index < 0 ? index + size : index;
}

/// Input 1 as int64 positions from the front, all checked before any is used.
Operand checked_positions(const Site& site, Routine& routine, size_t axis) {
  const Operand indices = routine.read_as(site.in(1), DType::int64);
  Operand positions = routine.temporary(DType::int64, indices.shape);
  routine.add("gather",
              [=, size = site.in(0).shape[axis], count = indices.size()](const Call& call) {
                const auto* given = call.at<int64_t>(indices.place);
                std::transform(given, given + count, call.at<int64_t>(positions.place),
                               [&](int64_t index) { return checked_position(index, axis, size); });
              });
  return positions;
}

void gather(const Site& site, Routine& routine) {
  const size_t axis = site.axis(0);
  const Operand& x = site.in(0);
  const Place positions = checked_positions(site, routine, axis).place;
  const int64_t count = site.in(1).size();
  const int64_t inner = x.size(axis + 1);
  const size_t bytes = inner * size_of(x.type);
  routine.add("gather", [=, y = site.out().place](const Call& call) {
    parallel_for(x.size(0, axis) * count, inner, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = (i / count * x.shape[axis]) + call.at<int64_t>(positions)[i % count];
        std::memcpy(call.at(y) + (i * bytes), call.at(x.place) + (row * bytes), bytes);
      }
    });
  });
}

void gather_elements(const Site& site, Routine& routine) {
  const size_t axis = site.axis(0);
  const Operand& x = site.in(0);
  const Operand positions = checked_positions(site, routine, axis);
  const size_t last = x.rank() - 1;
  const int64_t columns = positions.shape[last];
  const size_t width = size_of(x.type);
  // The index replaces the coordinate on `axis`.
  Shape strides = x.strides;
  strides[axis] = 0;
  routine.add("gather", [=, y = site.out().place](const Call& call) {
    parallel_for(positions.size(0, last), columns, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        int64_t base = 0;
        for (int64_t rest = row, a = static_cast<int64_t>(last); a-- > 0;
             rest /= positions.shape[a]) {
          base += rest % positions.shape[a] * strides[a];
        }
        for (int64_t i = row * columns; i < (row + 1) * columns; ++i, base += strides[last]) {
          const int64_t source = base + (call.at<int64_t>(positions.place)[i] * x.strides[axis]);
          std::memcpy(call.at(y) + (i * width), call.at(x.place) + (source * width), width);
        }
      }
    });
  });
}

/// The slices of row-major data that tuples of indices pick.
struct Slices {
  Place numbers;
  int64_t count;
  int64_t length;  ///< In elements.
};

Slices checked_slices(const Site& site, Routine& routine) {
  const Operand tuples = routine.read_as(site.in(1), DType::int64);
  const Shape& shape = site.in(0).shape;
  const size_t first = site.attributes().integer("batch_dims", 0);
  const size_t last = first + tuples.shape.back();
  const int64_t count = tuples.size(0, tuples.rank() - 1);
  const int64_t per_batch = tuples.size(first, tuples.rank() - 1);
  const Slices slices{routine.temporary(DType::int64, {count}).place, count, site.in(0).size(last)};
  routine.add("gather", [=](const Call& call) {
    const int64_t* index = call.at<int64_t>(tuples.place);
    for (int64_t i = 0; i < count; ++i) {
      int64_t number = i / per_batch;
      for (size_t axis = first; axis < last; ++axis)
        number = (number * shape[axis]) + checked_position(*index++, axis, shape[axis]);
      call.at<int64_t>(slices.numbers)[i] = number;
    }
  });
  return slices;
}

void gather_nd(const Site& site, Routine& routine) {
  const Slices slices = checked_slices(site, routine);
  const size_t bytes = slices.length * size_of(site.type(0));
  routine.add("gather", [=, x = site.in(0).place, y = site.out().place](const Call& call) {
    parallel_for(slices.count, slices.length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        std::memcpy(call.at(y) + (i * bytes),
                    call.at(x) + (call.at<int64_t>(slices.numbers)[i] * bytes), bytes);
    });
  });
}

/// Nothing if an update replaces what is there.
std::optional<Binary> reduction_of(const Site& site) {
  const std::string_view name = site.attributes().text("reduction", "none");
  if (name == "none") return std::nullopt;
  if (name == "add") return Binary::add;
  if (name == "mul") return Binary::multiply;
  if (name == "min" || name == "max") return name == "min" ? Binary::minimum : Binary::maximum;
  throw Fault::malformed(format("has the unknown reduction {}", quote(name)));
}

void scatter_nd(const Site& site, Routine& routine) {
  const Slices slices = checked_slices(site, routine);
  const auto reduction = reduction_of(site);
  const DType type = reduction ? compute_type(site.type(0)) : site.type(0);
  const size_t bytes = slices.length * size_of(type);
  const Place updates = routine.read_as(site.in(2), type).place;
  const ChunkFunction combine = reduction ? binary_function(*reduction, type) : nullptr;
  routine.write_as(site.out(), type, {}, [&](const Operand& y) {
    routine.copy(site.in(0), y);
    // In order, since indices may repeat.
    routine.add("scatter", [=](const Call& call) {
      for (int64_t i = 0; i < slices.count; ++i) {
        std::byte* target = call.at(y.place) + (call.at<int64_t>(slices.numbers)[i] * bytes);
        const std::array<const void*, 2> operands = {target, call.at(updates) + (i * bytes)};
        if (combine) {
          combine(operands.data(), target, slices.length);
        } else {
          std::memcpy(target, operands[1], bytes);
        }
      }
    });
  });
}

void non_zero(const Site& site, Routine& routine) {
  const Operand x = routine.read_as(site.in(0), DType::boolean);
  routine.add("loop", [=](const Call& call) {
    const std::span flags(call.at<const bool>(x.place), x.size());
    const int64_t count = std::ranges::count(flags, true);
    call.results[0] = uninitialized_tensor(DType::int64, {std::ssize(x.shape), count});
    const std::span coordinates = call.results[0].mutable_values<int64_t>();
    for (int64_t i = 0, found = 0; found < count; ++i) {
      if (!flags[i]) continue;
      for (size_t axis = 0; axis < x.rank(); ++axis) {
        coordinates[(axis * count) + found] = i / x.strides[axis] % x.shape[axis];
      }
      ++found;
    }
  });
}

}  // namespace

std::vector<Kernel> index_kernels() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements, Layouts::any_input},
      {"GatherND", gather_nd},
      {"ScatterND", scatter_nd},
      {.op = "NonZero", .bind = non_zero, .layouts = Layouts::any_input, .allocates = true},
  };
}

}  // namespace onnxrun
