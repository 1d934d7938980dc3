// Operators whose weights have a few bits each, and a scale for each block.
#include <array>
#include <bit>

#include "graph/core/memory.h"
#include "graph/core/types.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/indices.h"
#include "kernels/core/convert.h"
#include "kernels/native/block_product.h"
#include "kernels/native/matrices.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

using DType::float32;
/// The `accuracy_level` that lets a product round its input to int8.
constexpr int64_t int8_accuracy = 4;

/// The weights of a MatMulNBits as floats, for the forms that cannot be packed.
Operand dequantized(const BindContext& node, Routine& routine, const BlockMatrix& sizes) {
  const Operand weights = routine.temporary(float32, {sizes.columns, sizes.depth});
  const Place stored = routine.read_as(node.in(1), DType::uint8).place;
  const Place scales = routine.read_as(node.in(2), float32).place;
  const bool has_real_zeros = node.has_input(3) && is_floating(node.type(3));
  const Place zeros =
      node.has_input(3) ? routine.read_as(node.in(3), has_real_zeros ? float32 : DType::uint8).place
                        : Place{};
  const Place order = node.has_input(4) ? routine.read_as(node.in(4), DType::int64).place : Place{};
  routine.add("loop", [=, has_zeros = node.has_input(3),
                       has_order = node.has_input(4)](const Call& call) {
    const auto zero_of = [&](int64_t column, int64_t block) -> float {
      if (has_real_zeros) return call.at<float>(zeros)[(column * sizes.blocks) + block];
      return has_zeros ? unpack(call.at<uint8_t>(zeros) + (column * sizes.zero_point_bytes()),
                                block, sizes.bits)
                       : uint8_t(1 << (sizes.bits - 1));
    };
    parallel_for(sizes.columns, sizes.depth, [&](int64_t begin, int64_t end) {
      for (int64_t column = begin; column < end; ++column) {
        for (int64_t k = 0; k < sizes.depth; ++k) {
          const int64_t block = has_order ? call.at<int64_t>(order)[k] : k / sizes.block_size;
          if (block < 0 || block >= sizes.blocks)
            throw Fault::in_data(
                format("got the block {}, but has {} of them", block, sizes.blocks), 4);
          const float value = unpack(call.at<uint8_t>(stored),
                                     (column * sizes.blocks * sizes.block_size) + k, sizes.bits);
          call.at<float>(weights.place)[(column * sizes.depth) + k] =
              (value - zero_of(column, block)) *
              call.at<float>(scales)[(column * sizes.blocks) + block];
        }
      }
    });
  });
  return weights.permuted({1, 0});
}

Tensor as_float32(const Tensor& given) {
  if (given.type() == float32) return given;
  const Tensor aligned = clone(given);
  Tensor result = uninitialized_tensor(float32, given.shape());
  converter(given.type(), float32)(static_cast<const std::byte*>(aligned.data()), 1,
                                   static_cast<std::byte*>(result.mutable_data()), 1, given.size());
  return result;
}

/// Has `multiply` fill a matrix from the rows of input 0.
void add_rows_product(const BindContext& node, Routine& routine,
                      const std::function<size_t(const Operand&, const Operand&)>& multiply) {
  const BlockMatrix sizes = block_matrix(node);
  const int64_t rows = node.out().size() / sizes.columns;
  const Operand x = routine.read_as(node.in(0), float32).reshaped({rows, sizes.depth});
  routine.write_as(node.out(), float32, {}, [&](const Operand& y) {
    add_epilogue(routine, node, y, multiply(x, y.reshaped({rows, sizes.columns})));
  });
}

void dequantizing_matmul(const BindContext& node, Routine& routine) {
  add_rows_product(node, routine, [&](const Operand& x, const Operand& y) {
    return add_product(
        routine, {x, dequantized(node, routine, block_matrix(node)), y, node.optional(5)}, &node);
  });
}

/// The levels of bitsandbytes: a float of four bits, and quantiles of the normal distribution.
constexpr std::array<std::array<float, 16>, 2> bnb_levels = {{
    {0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 0.5F, 1.F / 6, 0.25F, 0, -1.F / 192, -2.F / 3, -1, -1.F / 3,
     -0.5F, -1.F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
}};

/// Its blocks run across the columns, and a byte has its first code in the high bits. A few columns
/// at a time become floats, and are used while they are cached.
void bnb_matmul(const BindContext& node, Routine& routine) {
  constexpr int64_t floats_at_a_time = 1 << 18;
  const int64_t depth = node.attributes().integer("K");
  const int64_t columns = node.attributes().integer("N");
  const int64_t rows = node.out().size() / columns;
  const int64_t step = std::min(columns, round_up(divide_up(floats_at_a_time, depth), 64));
  const Operand x = routine.read_as(node.in(0), float32).reshaped({rows, depth});
  const Operand weights = routine.temporary(float32, {step, depth});
  const Operand part = routine.temporary(float32, {rows, step});
  const Place codes = node.in(1).place;
  const Place scales = routine.read_as(node.in(2), float32).place;
  const auto& levels = bnb_levels.at(node.attributes().integer("quant_type"));
  const int shift = std::countr_zero<uint64_t>(node.attributes().integer("block_size"));
  for (int64_t first = 0; first < columns; first += step) {
    const int64_t count = std::min(step, columns - first);
    routine.add("dequantizing", [=](const Call& call) {
      parallel_for(count * depth, 1, [&](int64_t begin, int64_t end) {
        const uint8_t* from = call.at<uint8_t>(codes);
        const float* factors = call.at<float>(scales);
        float* to = call.at<float>(weights.place) + begin;
        for (int64_t i = (first * depth) + begin; i < (first * depth) + end; ++i)
          *to++ = levels[(from[i >> 1] >> (~i & 1) * 4) & 15] * factors[i >> shift];
      });
    });
    const Operand y = Operand::dense(float32, {rows, count}, {}, part.place);
    add_matmul(routine, x, weights.sliced(0, 0, count).permuted({1, 0}), y);
    routine.copy(y, node.out().reshaped({rows, columns}).sliced(1, first, count));
  }
}

class BlockMatMul : public Implementation {
 public:
  static Prepared prepare(const PrepareContext& node) {
    const bool has_packed_zeros =
        !node.has_input(3) || (node.constant(3) != nullptr && node.type(3) == DType::uint8);
    const bool suits = node.constant(1) != nullptr && node.constant(2) != nullptr &&
                       has_packed_zeros && !node.has_input(4);
    return suits ? std::make_shared<BlockMatMul>(node) : nullptr;
  }

  explicit BlockMatMul(const PrepareContext& node)
      : blocks_(block_matrix(node), *node.constant(1), as_float32(*node.constant(2)),
                node.has_input(3) ? std::optional(*node.constant(3)) : std::nullopt) {}

  void pack() override { blocks_.pack(); }
  bool holds(size_t input) const override { return input >= 1 && input <= 3; }

  void bind(const BindContext& node, Routine& routine) const override {
    add_rows_product(node, routine, [&](const Operand& x, const Operand& y) {
      routine.flops = Product{x, {}, y}.flops();
      blocks_.add(routine, x, y, Epilogue(node, routine, node.optional(5), {}),
                  node.attributes().integer("accuracy_level") == int8_accuracy);
      return post_ops(node.node()).size();
    });
  }

 private:
  PackedBlocks blocks_;
};

/// A Tensor gives each int4 or uint4 a byte. `nibbles` is where they lie two to a byte, if they do.
void gather_blocks(const BindContext& node, Routine& routine, const std::optional<Place>& nibbles) {
  const BlockTable table = block_table(node);
  const Operand all = Operand::dense(node.type(0), numbers(table.shape), {}, {});
  const Place data = nibbles.value_or(node.in(0).place);
  const bool is_unpacked = is_narrow(all.type);
  const int data_bits = is_unpacked && !nibbles ? 8 : table.bits;
  // With its sign flipped, an int4 is a uint4 that is larger by 8.
  const int flip = all.type == DType::int4 ? 8 : 0;
  const int mask = (1 << table.bits) - 1;
  const Operand scales = routine.read_as(node.in(2), node.type(2));
  const auto zeros = node.has_input(3) ? std::optional(node.in(3)) : std::nullopt;
  const Place positions = checked_positions(node, routine, table.gather_axis).place;
  const int64_t count = node.in(1).size();
  const int64_t inner = all.size(table.gather_axis + 1);
  const int64_t length = all.shape[table.block_axis];
  const int64_t stride = all.size(table.block_axis + 1);
  const int64_t blocks = scales.shape[table.block_axis];

  const auto zero_of = [=](const Call& call, int64_t index) {
    if (!zeros) return is_unpacked ? flip : 1 << (table.bits - 1);
    const uint8_t* given = call.at<uint8_t>(zeros->place);
    if (is_unpacked) return (given[index] & mask) ^ flip;
    return int{unpack(given + (index / blocks * zeros->shape.back()), index % blocks, table.bits)};
  };
  routine.write_as(node.out(), float32, {}, [&](const Operand& y) {
    routine.add("gather", [=](const Call& call) {
      parallel_for(y.size() / inner, 4 * inner, [&](int64_t begin, int64_t end) {
        for (int64_t slice = begin; slice < end; ++slice) {
          int64_t from = ((slice / count * all.shape[table.gather_axis]) +
                          call.at<int64_t>(positions)[slice % count]) *
                         inner;
          float* to = call.at<float>(y.place) + (slice * inner);
          // Each turn takes a run of elements that share a scale.
          for (const int64_t last = from + inner; from < last;) {
            const int64_t along = from / stride % length;
            const int64_t index =
                (((from / stride / length * blocks) + (along / table.block_size)) * stride) +
                (from % stride);
            const int64_t run = stride > 1
                                    ? 1
                                    : std::min({table.block_size - (along % table.block_size),
                                                length - along, last - from});
            const auto scale = read_element<float>(scales.type, call.at(scales.place), index);
            const int zero = zero_of(call, index);
            for (const int64_t stop = from + run; from < stop; ++from)
              *to++ =
                  static_cast<float>(
                      ((unpack(call.at<uint8_t>(data), from, data_bits) & mask) ^ flip) - zero) *
                  scale;
          }
        }
      });
    });
  });
}

Prepared packed_table(const PrepareContext& node) {
  if (node.constant(0) == nullptr || !is_narrow(node.type(0))) return nullptr;
  const auto fill = [count = node.constant(0)->size()](const void* from, std::byte* to) {
    std::fill_n(to, divide_up(count, 2), std::byte{});
    for (int64_t i = 0; i < count; ++i)
      to[i / 2] |= (static_cast<const std::byte*>(from)[i] & std::byte{15}) << (i % 2 * 4);
  };
  return with_packed_input(node, 0, {node.type(0), divide_up(node.constant(0)->size(), 2), fill},
                           gather_blocks);
}

}  // namespace

std::vector<Kernel> blocks_kernels() {
  return {
      choice_of(
          "com.microsoft.GatherBlockQuantized", LayoutPolicy::row_major, {packed_table},
          [](const BindContext& node, Routine& routine) { gather_blocks(node, routine, {}); }),
      {"com.microsoft.MatMulBnb4", bnb_matmul},
      choice_of("com.microsoft.MatMulNBits", LayoutPolicy::any_input, {BlockMatMul::prepare},
                dequantizing_matmul),
  };
}

}  // namespace onnxrun
