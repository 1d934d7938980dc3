#include "kernels/core/map.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/core/fault.h"
#include "graph/core/rounding.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "kernels/core/convert.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

constexpr int64_t chunk_bytes = 8192;
constexpr size_t max_inputs = 3;

/// Runs up to this long cost more in calls than in copying.
constexpr int64_t short_run = 8;

struct ChunkBuffer {
  alignas(64) std::array<std::byte, chunk_bytes> bytes;
  /// Where in its Stream's period the elements that it holds begin.
  int64_t phase = -1;
};

struct Loop {
  int64_t size = 1;
  int64_t stride = 1;
};

/// Reads or writes an operand's elements by their position in a loop over its axes.
class Stream {
 public:
  enum class Direction { read, write };

  /// The loop takes the axes in `order`.
  Stream(const Operand& operand, const Layout& order, DType seen_as, Direction direction)
      : place_(operand.place),
        width_(static_cast<int64_t>(size_of(operand.type))),
        seen_width_(static_cast<int64_t>(size_of(seen_as))),
        converts_(seen_as != operand.type),
        convert_(direction == Direction::read ? converter(operand.type, seen_as)
                                              : converter(seen_as, operand.type)) {
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      const Loop loop{operand.shape[*axis], operand.strides[*axis]};
      if (loop.size == 1) continue;
      if (!loops_.empty() && loop.stride == loops_.back().size * loops_.back().stride) {
        loops_.back().size *= loop.size;
      } else {
        loops_.push_back(loop);
      }
    }
    for (int64_t size = 1; const Loop& loop : loops_) {
      size *= loop.size;
      if (loop.stride != 0) period_ = size;
    }
    if (loops_.size() < 2) loops_.resize(2);
  }

  int64_t seen_width() const { return seen_width_; }
  /// After so many positions, the elements repeat or end.
  int64_t period() const { return period_; }

  /// The elements themselves, if they are a plain array of the right type; else null.
  std::byte* direct(const Call& call, int64_t begin, int64_t count) const {
    const Loop& row = loops_[0];
    if (converts_ || row.stride != 1 || (begin % row.size) + count > row.size) return nullptr;
    return address(call, begin);
  }

  void gather(const Call& call, int64_t begin, int64_t count, std::byte* to) const {
    for_each_run(call, begin, count, [&](std::byte* run, Loop along, int64_t done, int64_t step) {
      convert_(run, along.stride, to + (done * seen_width_), step, along.size);
    });
  }

  void scatter(const Call& call, int64_t begin, int64_t count, const std::byte* from) const {
    for_each_run(call, begin, count, [&](std::byte* run, Loop along, int64_t done, int64_t step) {
      convert_(from + (done * seen_width_), step, run, along.stride, along.size);
    });
  }

  /// What is broadcast stays in the buffer from chunk to chunk, which must not grow longer.
  const std::byte* read(const Call& call, int64_t begin, int64_t count, ChunkBuffer& buffer) const {
    if (const std::byte* elements = direct(call, begin, count)) return elements;
    if (std::exchange(buffer.phase, begin % period_) != begin % period_)
      gather(call, begin, count, buffer.bytes.data());
    return buffer.bytes.data();
  }

 private:
  std::byte* address(const Call& call, int64_t position) const {
    int64_t offset = 0;
    for (const Loop& loop : loops_) {
      offset += position % loop.size * loop.stride;
      position /= loop.size;
      if (position == 0) break;
    }
    return call.at(place_) + (offset * width_);
  }

  /// Calls `visit(run, along, done, step)` for elements that are evenly spaced in memory, and whose
  /// positions are `step` apart from `begin + done` on. It steps along the two innermost loops, and
  /// divides only when it leaves them.
  template <class Visit>
  void for_each_run(const Call& call, int64_t begin, int64_t count, const Visit& visit) const {
    const auto [row_size, row_stride] = loops_[0];
    for (int64_t done = 0; done < count;) {
      int64_t column = (begin + done) % row_size;
      std::byte* row = address(call, begin + done - column);
      for (int64_t left = loops_[1].size - ((begin + done) / row_size % loops_[1].size);
           left > 0 && done < count;) {
        int64_t rows = 1;
        if (row_size <= short_run && column == 0 && left > row_size &&
            count - done > row_size * row_size) {
          // Short rows go column by column.
          rows = std::min(left, (count - done) / row_size);
          for (int64_t c = 0; c < row_size; ++c)
            visit(row + (c * row_stride * width_), {rows, loops_[1].stride}, done + c, row_size);
          done += rows * row_size;
        } else {
          const int64_t length = std::min(row_size - column, count - done);
          visit(row + (column * row_stride * width_), {length, row_stride}, done, 1);
          done += length;
          column = 0;
        }
        left -= rows;
        row += rows * loops_[1].stride * width_;
      }
    }
  }

  Place place_;
  int64_t width_;
  int64_t seen_width_;
  int64_t period_ = 1;
  bool converts_;
  Converter convert_;
  std::vector<Loop> loops_;  ///< Innermost first, and at least two.
};

/// Calls `body(begin, count, buffers)`. The chunks that share buffers come in order.
template <size_t buffer_count, class Body>
void for_each_chunk(int64_t size, int64_t chunk, const Body& body) {
  parallel_for(divide_up(size, chunk), chunk, [&](int64_t first, int64_t last) {
    std::array<ChunkBuffer, buffer_count> buffers;
    for (int64_t begin = first * chunk; begin < last * chunk; begin += chunk) {
      body(begin, std::min(chunk, size - begin), buffers);
    }
  });
}

/// A multiple of the inputs' short periods, so that each chunk finds those inputs in its buffers.
int64_t chunk_size(const std::vector<Stream>& readers, int64_t most) {
  constexpr int64_t whole_vectors = 16;
  int64_t unit = whole_vectors;
  for (const Stream& reader : readers) {
    if (reader.period() > 0 && reader.period() <= most && std::lcm(unit, reader.period()) <= most)
      unit = std::lcm(unit, reader.period());
  }
  return most / unit * unit;
}

/// A view in which each short run that is dense in both operands is a single, wider element.
void widen_elements(Operand& from, Operand& to) {
  constexpr std::array by_width = {DType::uint16, DType::uint32, DType::uint64, DType::complex128};
  if (from.type != to.type || to.rank() == 0 || holds_objects(to.type)) return;
  const size_t axis = to.layout().back();
  const int64_t run = to.shape[axis];
  const auto type = std::ranges::find(by_width, run * size_of(to.type), size_of);
  if (run < 2 || type == by_width.end()) return;
  for (const Operand* operand : {&from, &to}) {
    for (size_t i = 0; i < to.rank(); ++i) {
      if (i == axis ? operand->strides[i] != 1 : operand->strides[i] % run != 0) return;
    }
  }
  for (Operand* operand : {&from, &to}) {
    operand->type = *type;
    operand->shape[axis] = 1;
    for (int64_t& stride : operand->strides) stride /= run;
  }
}

}  // namespace

void add_map(Routine& routine, std::string_view implementation,
             const std::vector<MapOperand>& inputs, const MapOperand& output,
             ChunkFunction function) {
  const Layout order = output.operand.layout();
  const Stream writer(output.operand, order, output.seen_as, Stream::Direction::write);
  std::vector<Stream> readers;
  int64_t widest = writer.seen_width();
  for (const auto& [operand, seen_as] : inputs) {
    readers.emplace_back(operand.broadcast_to(output.operand.shape), order, seen_as,
                         Stream::Direction::read);
    widest = std::max(widest, readers.back().seen_width());
  }

  routine.add(implementation, [=, size = output.operand.size(),
                               chunk = chunk_size(readers, chunk_bytes / widest),
                               function = std::move(function)](const Call& call) {
    for_each_chunk<max_inputs + 1>(size, chunk, [&](int64_t begin, int64_t count, auto& buffers) {
      std::array<const void*, max_inputs> sources{};
      for (size_t i = 0; i < readers.size(); ++i)
        sources.at(i) = readers[i].read(call, begin, count, buffers[i]);
      std::byte* target = writer.direct(call, begin, count);
      function(sources.data(), target != nullptr ? target : buffers.back().bytes.data(), count);
      if (target == nullptr) writer.scatter(call, begin, count, buffers.back().bytes.data());
    });
  });
}

void add_strided_copy(Routine& routine, Operand from, Operand to) {
  widen_elements(from, to);
  const Layout order = to.layout();
  const Stream reader(from, order, to.type, Stream::Direction::read);
  const Stream writer(to, order, to.type, Stream::Direction::write);
  bool is_alike = from.type == to.type;
  for (size_t axis = 0; axis < to.rank(); ++axis)
    is_alike &= to.shape[axis] == 1 || from.strides[axis] == to.strides[axis];
  routine.add("copy", [=, size = to.size(), source = from.place,
                       destination = to.place](const Call& call) {
    if (is_alike && call.at(source) == call.at(destination)) return;
    for_each_chunk<1>(
        size, chunk_bytes / writer.seen_width(), [&](int64_t begin, int64_t count, auto& buffers) {
          if (std::byte* target = writer.direct(call, begin, count)) {
            reader.gather(call, begin, count, target);
          } else {
            writer.scatter(call, begin, count, reader.read(call, begin, count, buffers[0]));
          }
        });
  });
}

DType compute_type(DType type) {
  if (!is_arithmetic(type)) throw Fault::unsupported(format("is not supported for {}", type));
  if (type == DType::float64 || type == DType::uint64) return type;
  return is_floating(type) ? DType::float32 : DType::int64;
}

}  // namespace onnxrun
