#include "kernels/tuned/product.h"

#include <algorithm>
#include <array>

#include "kernels/threads.h"

namespace onnxrun {
namespace {

/// A multiple of every tile's height.
constexpr int64_t row_unit = 24;
constexpr int64_t most_block_rows = 16 * row_unit;
constexpr int64_t least_tasks_per_thread = 4;

/// Threads take rectangles of the result.
struct Grid {
  int64_t row_parts = 1;
  int64_t panel_parts = 1;
};

/// Minimises one thread's work, which is its arithmetic and what it has to fetch of both operands.
Grid choose_grid(int64_t rows, const PanelLayout& layout, int64_t threads) {
  const auto panels = std::ssize(layout.panels);
  // In multiply-adds. Rows are cheaper if they are split, since the last node split them alike.
  const double fetch = static_cast<double>(simd::registers().lanes) / 2;
  Grid best;
  double least = INFINITY;
  for (int64_t panel_parts = 1; panel_parts <= std::min(threads, panels); ++panel_parts) {
    const int64_t row_parts = std::min(threads / panel_parts, rows);
    const auto height = static_cast<double>(round_up(divide_up(rows, row_parts), 2));
    const auto width =
        static_cast<double>(divide_up(panels, panel_parts) * layout.panels[0].padded_width);
    const double cost = (height * width) + (fetch * (width + (height * (panel_parts > 1 ? 8 : 1))));
    if (cost < least) std::tie(least, best) = std::pair(cost, Grid{row_parts, panel_parts});
  }
  return best;
}

class ProductAction {
 public:
  ProductAction(Routine& routine, PanelProduct product)
      : product_(std::move(product)),
        length_(layout().depth / std::ssize(product_.run_offsets)),
        grid_(choose_grid(product_.rows, layout(),
                          threads_worth(static_cast<double>(product_.rows) *
                                        static_cast<double>(layout().size)))) {
    // Weights that do not stay cached are fetched anew for each block, so blocks are then larger.
    const int64_t least =
        layout().size / grid_.panel_parts > cached_floats ? 10 * row_unit : row_unit;
    const int64_t fitting = cached_floats / (layout().depth + layout().columns) / 2;
    block_rows_ = std::clamp(round_up(fitting, row_unit), least, most_block_rows);
    const int64_t part_rows = divide_up(product_.rows, grid_.row_parts);
    blocks_ = divide_up(part_rows, block_rows_);
    block_rows_ = std::min(round_up(divide_up(part_rows, blocks_), row_unit), block_rows_);
    // Small tasks let a thread that is done help the others.
    const int64_t part_panels = divide_up(std::ssize(layout().panels), grid_.panel_parts);
    strips_ = threads() > 1 ? std::min(divide_up(least_tasks_per_thread, blocks_), part_panels) : 1;
    if (product_.walk && product_.walk->meets_padding())
      padding_ = routine.constant(Tensor(DType::float32, {length_})).place;
  }

  void operator()(const Call& call) const {
    parallel_tasks(threads() * blocks_ * strips_, threads(), [&](int64_t task, Worker) {
      const int64_t part = task / strips_ / blocks_;
      const int64_t row_part = part / grid_.panel_parts;
      const int64_t first =
          (product_.rows * row_part / grid_.row_parts) + (task / strips_ % blocks_ * block_rows_);
      const int64_t count =
          std::min((product_.rows * (row_part + 1) / grid_.row_parts) - first, block_rows_);
      const auto panels = share(share(layout().panels, part % grid_.panel_parts, grid_.panel_parts),
                                task % strips_, strips_);
      if (count > 0 && !panels.empty()) run_block(call, first, count, panels);
    });
  }

 private:
  const PanelLayout& layout() const { return product_.weights.layout; }
  int64_t threads() const { return grid_.row_parts * grid_.panel_parts; }

  static std::span<const Panel> share(std::span<const Panel> all, size_t index, size_t parts) {
    return all.first(all.size() * (index + 1) / parts).subspan(all.size() * index / parts);
  }

  void run_block(const Call& call, int64_t first, int64_t count,
                 std::span<const Panel> panels) const {
    std::array<simd::Position, most_block_rows> positions;
    if (product_.walk) product_.walk->positions(first, count, positions.data());
    const int64_t skipped = product_.walk ? 0 : first;
    for (const Panel& panel : panels) {
      const auto [source, target, bias] = product_.groups[panel.group];
      const int64_t offset = (skipped * product_.y_stride) + target + panel.column;
      const simd::Rows rows{
          .x = call.at<float>(product_.x) + (skipped * product_.x_stride) + source,
          .y = call.at<float>(product_.y) + offset,
          .count = count,
          .positions = product_.walk ? positions.data() : nullptr,
          .x_stride = product_.x_stride,
          .y_stride = product_.y_stride,
          .tap_offsets = product_.run_offsets.data(),
          .taps = std::ssize(product_.run_offsets),
          .length = length_,
          .padding = padding_ ? call.at<float>(*padding_) : nullptr};
      simd::multiply(rows, call.at<float>(product_.weights.data) + panel.offset, panel.width,
                     product_.finisher.in_registers(call, bias + panel.column, offset));
    }
    if (product_.finisher.has_later_steps()) finish(call, first, count, panels);
  }

  void finish(const Call& call, int64_t first, int64_t count, std::span<const Panel> panels) const {
    const auto column_of = [&](const Panel& panel) {
      return product_.groups[panel.group].target + panel.column;
    };
    const int64_t left = column_of(panels.front());
    const int64_t width = column_of(panels.back()) + panels.back().width - left;
    product_.finisher.apply_later_steps(call, call.at<float>(product_.y),
                                        (first * product_.y_stride) + left, width, count,
                                        product_.y_stride);
  }

  PanelProduct product_;
  int64_t length_;
  Grid grid_;
  int64_t block_rows_;
  /// A thread's rectangle is cut into so many blocks of rows, and strips of panels.
  int64_t blocks_;
  int64_t strips_;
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

int64_t threads_worth(double multiply_adds) {
  constexpr double least_per_thread = 1e5;
  return static_cast<int64_t>(
      std::clamp<double>(multiply_adds / least_per_thread, 1, thread_count()));
}

}  // namespace onnxrun
