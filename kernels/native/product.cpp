#include "kernels/native/product.h"

#include <algorithm>
#include <array>

#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

class ProductAction {
 public:
  ProductAction(Routine& routine, PanelProduct product)
      : product_(std::move(product)),
        length_(layout().depth / std::ssize(product_.run_offsets)),
        tiling_(product_.rows, layout()) {
    if (product_.windows && product_.windows->meets_padding())
      padding_ = routine.constant(Tensor(DType::float32, {length_})).place;
  }

  void operator()(const Call& call) const {
    tiling_.for_each(
        layout(), [&](const Tile& tile) { run_block(call, tile.first, tile.count, tile.panels); });
  }

 private:
  const PanelLayout& layout() const { return product_.weights.layout; }
  void run_block(const Call& call, int64_t first, int64_t count,
                 std::span<const Panel> panels) const {
    std::array<simd::Position, most_tile_rows> positions;
    if (product_.windows) product_.windows->positions(first, count, positions.data());
    const int64_t skipped = product_.windows ? 0 : first;
    for (const Panel& panel : panels) {
      const auto [source, target, bias] = product_.groups[panel.group];
      const int64_t offset = (skipped * product_.y_stride) + target + panel.column;
      const simd::Rows rows{
          .x = call.at<float>(product_.x) + (skipped * product_.x_stride) + source,
          .y = call.at<float>(product_.y) + offset,
          .count = count,
          .positions = product_.windows ? positions.data() : nullptr,
          .x_stride = product_.x_stride,
          .y_stride = product_.y_stride,
          .tap_offsets = product_.run_offsets.data(),
          .taps = std::ssize(product_.run_offsets),
          .length = length_,
          .padding = padding_ ? call.at<float>(*padding_) : nullptr};
      simd::multiply(rows, call.at<float>(product_.weights.data) + panel.offset, panel.width,
                     product_.epilogue.in_registers(call, bias + panel.column, offset));
    }
    finish(call, first, count, panels);
  }

  void finish(const Call& call, int64_t first, int64_t count, std::span<const Panel> panels) const {
    const auto column_of = [&](const Panel& panel) {
      return product_.groups[panel.group].target + panel.column;
    };
    const int64_t left = column_of(panels.front());
    const int64_t width = column_of(panels.back()) + panels.back().width - left;
    product_.epilogue.in_cache(call, call.at<float>(product_.y), (first * product_.y_stride) + left,
                               width, count, product_.y_stride);
  }

  PanelProduct product_;
  int64_t length_;
  Tiling tiling_;
  std::optional<Place> padding_;
};

void pack_all(const void* weights, const PanelLayout& layout, const Locate& locate, float* to) {
  parallel_for(std::ssize(layout.panels), layout.size / std::ssize(layout.panels),
               [&](int64_t begin, int64_t end) {
                 for (const Panel& panel : std::span(layout.panels).subspan(begin, end - begin)) {
                   pack_panel(locate(weights, panel.group), layout.depth, panel, to + panel.offset);
                 }
               });
}

}  // namespace

Panels add_packing(Routine& routine, const Place& weights, const PanelLayout& layout,
                   const Locate& locate) {
  const Place packed = routine.temporary(DType::float32, {layout.size}).place;
  routine.add("packing", [=](const Call& call) {
    pack_all(call.at(weights), layout, locate, call.at<float>(packed));
  });
  return {layout, packed};
}

void PackedMatrix::pack() {
  data_ = allocate_floats(layout_.size);
  pack_all(weights_.data(), layout_, locate_, data_.get());
  weights_ = {};
}

void add_panel_product(Routine& routine, std::string_view implementation, PanelProduct product) {
  routine.add(implementation, ProductAction(routine, std::move(product)));
}

}  // namespace onnxrun
