// Products with weights of 2, 4 or 8 bits that have a scale for each block. They stay that small.
#pragma once

#include "kernels/native/product.h"
#include "kernels/simd/blocks.h"

namespace onnxrun {

/// Element `index` of bytes that each hold several, from the low bits up.
inline uint8_t unpack(const uint8_t* bytes, int64_t index, int bits) {
  return (bytes[index * bits / 8] >> (index * bits % 8)) & ((1U << bits) - 1);
}

/// Inputs 1 to 3 of a MatMulNBits: the weights, their scales, and packed zero points or none.
class PackedBlocks {
 public:
  PackedBlocks(const BlockMatrix& sizes, Tensor weights, Tensor scales,
               std::optional<Tensor> zero_points);

  /// Lets go of the originals.
  void pack();

  /// `x` and `y` are row-major matrices of float32. It may round `x` to int8, block by block.
  void add(Routine& routine, const Operand& x, const Operand& y, const Epilogue& epilogue,
           bool may_round) const;

 private:
  simd::BlockPanel panel_at(const Panel& panel) const;
  void pack_parameters(const Panel& panel);
  void add_direct(Routine& routine, const Operand& x, const Operand& y, const Epilogue& epilogue,
                  bool rounds) const;
  void add_dequantizing(Routine& routine, const Operand& x, const Operand& y,
                        const Epilogue& epilogue) const;

  BlockMatrix sizes_;
  /// In weights, with the last block whole.
  PanelLayout layout_;
  Tensor weights_;
  Tensor scales_;
  std::optional<Tensor> zero_points_;
  std::shared_ptr<float> words_;
  std::shared_ptr<float> packed_scales_;
  std::vector<uint8_t> packed_zero_points_;
};

}  // namespace onnxrun
