#include "kernels/core/map.h"

#include <algorithm>
#include <array>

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

struct alignas(64) ChunkBuffer {
  std::array<std::byte, chunk_bytes> bytes;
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
    if (loops_.size() < 2) loops_.resize(2);
  }

  int64_t seen_width() const { return seen_width_; }

  /// The elements themselves, if they are a plain array of the right type; else null.
  std::byte* direct(const Call& call, int64_t begin, int64_t count) const {
    const Loop& row = loops_[0];
    if (converts_ || row.stride != 1 || (begin % row.size) + count > row.size) return nullptr;
    return address(call, begin);
  }

  void gather(const Call& call, int64_t begin, int64_t count, std::byte* to) const {
    for_each_run(call, begin, count, [&](std::byte* run, int64_t done, int64_t length) {
      convert_(run, loops_[0].stride, to + (done * seen_width_), 1, length);
    });
  }

  void scatter(const Call& call, int64_t begin, int64_t count, const std::byte* from) const {
    for_each_run(call, begin, count, [&](std::byte* run, int64_t done, int64_t length) {
      convert_(from + (done * seen_width_), 1, run, loops_[0].stride, length);
    });
  }

  const std::byte* read(const Call& call, int64_t begin, int64_t count, ChunkBuffer& buffer) const {
    if (const std::byte* elements = direct(call, begin, count)) return elements;
    gather(call, begin, count, buffer.bytes.data());
    return buffer.bytes.data();
  }

 private:
  struct Loop {
    int64_t size = 1;
    int64_t stride = 1;
  };

  std::byte* address(const Call& call, int64_t position) const {
    int64_t offset = 0;
    for (const Loop& loop : loops_) {
      offset += position % loop.size * loop.stride;
      position /= loop.size;
      if (position == 0) break;
    }
    return call.at(place_) + (offset * width_);
  }

  /// Steps along the two innermost loops, and divides only when it leaves them.
  template <class Visit>
  void for_each_run(const Call& call, int64_t begin, int64_t count, const Visit& visit) const {
    const auto [row_size, row_stride] = loops_[0];
    for (int64_t done = 0; done < count;) {
      int64_t column = (begin + done) % row_size;
      std::byte* row = address(call, begin + done - column);
      for (int64_t r = (begin + done) / row_size % loops_[1].size;
           r < loops_[1].size && done < count; ++r) {
        const int64_t length = std::min(row_size - column, count - done);
        visit(row + (column * row_stride * width_), done, length);
        done += length;
        column = 0;
        row += loops_[1].stride * width_;
      }
    }
  }

  Place place_;
  int64_t width_;
  int64_t seen_width_;
  bool converts_;
  Converter convert_;
  std::vector<Loop> loops_;  ///< Innermost first, and at least two.
};

template <class Body>
void for_each_chunk(int64_t size, int64_t chunk, const Body& body) {
  parallel_for(divide_up(size, chunk), chunk, [&](int64_t first, int64_t last) {
    for (int64_t begin = first * chunk; begin < last * chunk; begin += chunk) {
      body(begin, std::min(chunk, size - begin));
    }
  });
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
                               function = std::move(function)](const Call& call) {
    for_each_chunk(size, chunk_bytes / widest, [&](int64_t begin, int64_t count) {
      std::array<ChunkBuffer, max_inputs + 1> buffers;
      std::array<const void*, max_inputs> sources{};
      for (size_t i = 0; i < readers.size(); ++i)
        sources.at(i) = readers[i].read(call, begin, count, buffers[i]);
      std::byte* target = writer.direct(call, begin, count);
      function(sources.data(), target != nullptr ? target : buffers.back().bytes.data(), count);
      if (target == nullptr) writer.scatter(call, begin, count, buffers.back().bytes.data());
    });
  });
}

void add_strided_copy(Routine& routine, const Operand& from, const Operand& to) {
  const Layout order = to.layout();
  const Stream reader(from, order, to.type, Stream::Direction::read);
  const Stream writer(to, order, to.type, Stream::Direction::write);
  bool is_alike = from.type == to.type;
  for (size_t axis = 0; axis < to.rank(); ++axis)
    is_alike &= to.shape[axis] == 1 || from.strides[axis] == to.strides[axis];
  routine.add(
      "copy", [=, size = to.size(), source = from.place, destination = to.place](const Call& call) {
        if (is_alike && call.at(source) == call.at(destination)) return;
        for_each_chunk(size, chunk_bytes / writer.seen_width(), [&](int64_t begin, int64_t count) {
          ChunkBuffer buffer;
          if (std::byte* target = writer.direct(call, begin, count)) {
            reader.gather(call, begin, count, target);
          } else {
            writer.scatter(call, begin, count, reader.read(call, begin, count, buffer));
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
