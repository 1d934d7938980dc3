// Matrix products with packed weights, shared out among the threads. Convolutions are such products
// too: their rows are windows.
#pragma once

#include <functional>
#include <optional>

#include "kernels/native/epilogue.h"
#include "kernels/native/panels.h"
#include "kernels/native/tiling.h"
#include "kernels/native/window_iterator.h"

namespace onnxrun {

/// Matrices in panels.
struct Panels {
  PanelLayout layout;
  Place data;
};

/// Gives the matrix of a group, from the address of the weights.
using Locate = std::function<MatrixSource(const void* weights, int64_t group)>;

/// Packs float32 weights anew in every run.
Panels add_packing(Routine& routine, const Place& weights, const PanelLayout& layout,
                   const Locate& locate);

/// Packs them once.
class PackedMatrix : public PackedWeights {
 public:
  PackedMatrix(Tensor weights, PanelLayout layout, Locate locate)
      : weights_(std::move(weights)), layout_(std::move(layout)), locate_(std::move(locate)) {}

  void pack() override;

  Panels panels() const { return {layout_, {.address = data_.get()}}; }

 private:
  Tensor weights_;
  PanelLayout layout_;
  Locate locate_;
  std::shared_ptr<float> data_;
};

struct PanelProduct {
  Panels weights;
  Place x;
  Place y;
  int64_t rows;
  /// Without a windows, rows are evenly spaced.
  std::optional<WindowIterator> windows;
  int64_t x_stride = 0;
  int64_t y_stride = 0;
  /// A row is read in equal runs, from these offsets.
  std::vector<int64_t> run_offsets = {0};

  /// For each group of the weights: where it reads in a row, where it writes, and its first bias.
  struct Group {
    int64_t source;
    int64_t target;
    int64_t bias;
  };
  std::vector<Group> groups = {{0, 0, 0}};

  /// Later steps need a result of whole rows, `y_stride` apart.
  Epilogue epilogue;
};

void add_panel_product(Routine& routine, std::string_view implementation, PanelProduct product);

}  // namespace onnxrun
