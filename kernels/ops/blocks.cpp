// Operators whose weights have a few bits each, and a scale for each block.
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

void matmul_nbits(const BindContext& node, Routine& routine) {
  const BlockMatrix sizes = block_matrix(node);
  const int64_t rows = node.out().size() / sizes.columns;
  const Operand x = routine.read_as(node.in(0), float32).reshaped({rows, sizes.depth});
  const auto bias = node.has_input(5) ? std::optional(node.in(5)) : std::nullopt;
  routine.write_as(node.out(), float32, {}, [&](const Operand& result) {
    const Operand y = result.reshaped({rows, sizes.columns});
    if (const auto* packed = node.weights<PackedBlocks>()) {
      routine.flops = 2.0 * static_cast<double>(y.size()) * static_cast<double>(sizes.depth);
      return packed->add(routine, x, y, Epilogue(node, routine, bias, {}),
                         node.attributes().integer("accuracy_level") == int8_accuracy);
    }
    add_product(routine, {x, dequantized(node, routine, sizes), y, bias});
    add_epilogue(routine, node, result);
  });
}

Tensor as_float32(const Tensor& given) {
  if (given.type() == float32) return given;
  const Tensor aligned = clone(given);
  Tensor result = uninitialized_tensor(float32, given.shape());
  converter(given.type(), float32)(static_cast<const std::byte*>(aligned.data()), 1,
                                   static_cast<std::byte*>(result.mutable_data()), 1, given.size());
  return result;
}

std::shared_ptr<PackedWeights> adopt_blocks(const NodeView& node, Constants constants,
                                            const Tuning& /*tuning*/) {
  const bool has_zeros = node.has_input(3);
  if (constants[1] == nullptr || constants[2] == nullptr || node.has_input(4) ||
      (has_zeros && (constants[3] == nullptr || node.type(3) != DType::uint8)))
    return nullptr;
  return std::make_shared<PackedBlocks>(block_matrix(node), *constants[1],
                                        as_float32(*constants[2]),
                                        has_zeros ? std::optional(*constants[3]) : std::nullopt);
}

/// A table of int4 or uint4 with two elements in each byte again. A Tensor gives each its own.
class PackedNibbles : public PackedWeights {
 public:
  explicit PackedNibbles(Tensor table) : table_(std::move(table)) {}

  void pack() override {
    const auto* from = static_cast<const uint8_t*>(table_.data());
    bytes_.resize(divide_up(table_.size(), 2));
    for (int64_t i = 0; i < table_.size(); ++i) bytes_[i / 2] |= (from[i] & 15U) << (i % 2 * 4);
    table_ = {};
  }
  bool holds(size_t input) const override { return input == 0; }
  Place place() const { return {.address = bytes_.data()}; }

 private:
  Tensor table_;
  std::vector<uint8_t> bytes_;
};

std::shared_ptr<PackedWeights> adopt_table(const NodeView& node, Constants constants,
                                           const Tuning& /*tuning*/) {
  return constants[0] != nullptr && is_narrow(node.type(0))
             ? std::make_shared<PackedNibbles>(*constants[0])
             : nullptr;
}

void gather_blocks(const BindContext& node, Routine& routine) {
  const BlockTable table = block_table(node);
  const Operand all = Operand::dense(node.type(0), numbers(table.shape), {}, {});
  const auto* packed = node.weights<PackedNibbles>();
  const Place data = packed != nullptr ? packed->place() : node.in(0).place;
  const bool is_unpacked = is_narrow(all.type);
  const int data_bits = is_unpacked && packed == nullptr ? 8 : table.bits;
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

}  // namespace

std::vector<Kernel> blocks_kernels() {
  return {
      {.op = "com.microsoft.GatherBlockQuantized", .bind = gather_blocks, .adopt = adopt_table},
      {.op = "com.microsoft.MatMulNBits",
       .bind = matmul_nbits,
       .layouts = LayoutPolicy::any_input,
       .adopt = adopt_blocks},
  };
}

}  // namespace onnxrun
