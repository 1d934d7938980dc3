#include "kernels/compose/rotary.h"

#include <algorithm>

#include "graph/core/fault.h"
#include "graph/core/text.h"
#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

template <bool is_interleaved>
void rotate(const float* x, const float* cosines, const float* sines, int64_t pairs, float* y) {
  for (int64_t i = 0; i < pairs; ++i) {
    const int64_t first = is_interleaved ? 2 * i : i;
    const int64_t second = is_interleaved ? first + 1 : i + pairs;
    y[first] = (cosines[i] * x[first]) - (sines[i] * x[second]);
    y[second] = (sines[i] * x[first]) + (cosines[i] * x[second]);
  }
}

/// As float32, with its last axis dense.
Operand with_dense_rows(Routine& routine, const Operand& x) {
  return x.type == DType::float32 && x.strides.back() == 1 ? x : routine.read_as(x, DType::float32);
}

}  // namespace

void add_counting(Routine& routine, const Operand& given, const Operand& positions) {
  routine.add("loop", [=, first = routine.read_as(given, DType::int64).place](const Call& call) {
    for (int64_t i = 0; i < positions.size(); ++i)
      call.at<uint64_t>(positions.place)[i] =
          *call.at<uint64_t>(first) + (i % positions.shape.back());
  });
}

void add_rotation(Routine& routine, const Operand& x, const Rotary& rotary, const Operand& y) {
  const Shape tokens = {x.shape[0], x.shape[2]};
  const auto table = [&](const Operand& given) {
    const Operand dense = with_dense_rows(routine, given);
    return rotary.positions ? dense : dense.broadcast_to({tokens[0], tokens[1], rotary.pairs});
  };
  const Operand cosines = table(rotary.cosines);
  const Operand sines = table(rotary.sines);
  const Place positions =
      rotary.positions ? routine.read_as(rotary.positions->broadcast_to(tokens), DType::int64).place
                       : Place{};
  const Operand from = with_dense_rows(routine, x);
  routine.write_as(y, DType::float32, y.layout_ending_in(3, 4), [&](const Operand& to) {
    routine.add("rotary", [=, turn = rotary.is_interleaved ? rotate<true>
                                                           : rotate<false>](const Call& call) {
      parallel_for(
          tokens[0] * tokens[1], to.shape[1] * to.shape[3], [&](int64_t begin, int64_t end) {
            for (int64_t token = begin; token < end; ++token) {
              const int64_t sample = token / tokens[1];
              const int64_t time = token % tokens[1];
              const int64_t position =
                  rotary.positions ? call.at<int64_t>(positions)[token] : sample;
              if (position < 0 || position >= cosines.shape[0]) {
                throw Fault::in_data(format("got the position {}, but its caches hold {}", position,
                                            cosines.shape[0]),
                                     rotary.positions_input);
              }
              const auto row_of = [&](const Operand& cache) {
                return call.at<float>(cache.place) + (position * cache.strides[0]) +
                       (rotary.positions ? 0 : time * cache.strides[1]);
              };
              for (int64_t head = 0; head < to.shape[1]; ++head) {
                const auto head_of = [&](const Operand& all) {
                  return call.at<float>(all.place) + (sample * all.strides[0]) +
                         (head * all.strides[1]) + (time * all.strides[2]);
                };
                turn(head_of(from), row_of(cosines), row_of(sines), rotary.pairs, head_of(to));
                std::copy(head_of(from) + (2 * rotary.pairs), head_of(from) + to.shape[3],
                          head_of(to) + (2 * rotary.pairs));
              }
            }
          });
    });
  });
}

}  // namespace onnxrun
