// What decides between the implementations of an operator, apart from the node itself.
#pragma once

namespace onnxrun {

enum class Backend { native, onednn, automatic };

/// What the operands of products with constant float32 weights are rounded to.
enum class Precision { float32, int16, bfloat16 };

/// The features of a CPU that oneDNN's kernels can use and ours cannot, or that they need.
struct CpuFeatures {
  /// Without it, oneDNN's sums of bytes saturate.
  bool has_vnni = false;
  /// Its tiles multiply bytes, but no float32.
  bool has_amx = false;
  /// 0 without SVE. The native kernels use NEON, which is 128 bits wide.
  int sve_bits = 0;
  bool has_bfloat16 = false;
};

struct KernelOptions {
  Backend backend = Backend::native;
  /// Rules out Winograd convolution.
  bool direct_convolution = false;
  CpuFeatures cpu = {};
  Precision precision = Precision::float32;

  /// Whether float32 products and convolutions go to oneDNN, whatever their shapes.
  bool prefers_onednn() const {
    return backend == Backend::onednn || precision == Precision::bfloat16 ||
           (backend == Backend::automatic && cpu.sve_bits > 128);
  }
};

}  // namespace onnxrun
