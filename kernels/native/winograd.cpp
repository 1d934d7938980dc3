// Convolution by Winograd's algorithm. A block of the input is transformed axis by axis, in long
// runs. Each point is then a matrix product over the channels, and over the taps of direct axes.
#include <algorithm>

#include "kernels/native/convolution_input.h"
#include "kernels/native/winograd_plan.h"

namespace onnxrun {
namespace {

using Triple = std::array<int64_t, 3>;
using RunSources = std::array<const float*, simd::Scheme::largest>;

/// One cache line more keeps streams that lie so far apart out of each other's sets.
int64_t skewed(int64_t floats) { return round_up(floats, 32) + 16; }

/// Channels-last images of three axes. With fewer, the batch stands in for the depth.
struct Volumes {
  explicit Volumes(const Operand& images)
      : place(images.place),
        count(images.rank() == 5 ? images.shape[0] : 1),
        channels(images.shape[1]),
        sizes{images.shape[images.rank() == 5 ? 2 : 0],
              images.rank() > 3 ? images.shape[images.rank() - 2] : 1, images.shape.back()} {}

  int64_t offset(int64_t image, int64_t plane, int64_t row, int64_t column) const {
    return ((((((image * sizes[0]) + plane) * sizes[1]) + row) * sizes[2]) + column) * channels;
  }

  Place place;
  int64_t count;
  int64_t channels;
  Triple sizes;
};

/// What a block covers of one axis.
struct Range {
  int64_t tiles;
  int64_t first_result;
  int64_t results;
  /// Where its first tile begins to read, which may be in the padding.
  int64_t origin;
  /// What it reads of the input itself.
  int64_t first_input;
  int64_t inputs;

  bool holds(int64_t at) const { return at >= first_input && at < first_input + inputs; }
};

class WinogradAction {
 public:
  WinogradAction(const BindContext& node, Routine& routine, const WinogradPlan& plan,
                 const Place& weights, const Operand& y)
      : axes_(plan.axes),
        layout_(plan.layout()),
        weights_(weights),
        input_(node, routine),
        x_({.shape = input_.shape()}),
        y_(y),
        x_pixel_(padded(x_.channels)),
        y_pixel_(padded(layout_.columns)) {
    for (size_t i = 5 - y.rank(); const WindowAxis& axis : conv_window(node))
      pads_[i++] = axis.pad_begin.number();
    choose_blocks(plan.points() * layout_.size);
    reserve_buffers(routine);
    std::optional<Operand> bias = node.optional(2);
    if (bias) bias = bias->broadcast_to({block_[2] * axes_[2].tile, y_.channels});
    epilogue_ = Epilogue(node, routine, bias, channels_last(y.rank()));
    // Threads that share a block would race for its sums, and a batch in the place of the depth
    // would mix those of its images.
    if (node.has_output(1) && parts_ == threads_ && y_.count == y.shape[0])
      sums_.emplace(routine, Pixels(y), blocks(0) * blocks(1) * blocks(2));
  }

  bool gives_moments() const { return sums_.has_value(); }

  void operator()(const Call& call) const {
    std::fill_n(call.at<float>(zeros_.place), zeros_.size(), 0);
    parallel_tasks(y_.count * blocks(0) * blocks(1) * blocks(2), parts_,
                   [&](int64_t task, Worker worker) { Block(*this, call, task, worker).run(); });
    if (sums_) sums_->merge(call, static_cast<float*>(call.outputs[1]));
  }

 private:
  int64_t padded(int64_t channels) const {
    return axes_[2].is_direct() ? channels : round_up(channels, simd::registers().lanes);
  }
  int64_t tiles(size_t i) const { return divide_up(y_.sizes[i], axes_[i].tile); }
  int64_t blocks(size_t i) const { return divide_up(tiles(i), block_[i]); }
  int64_t block_rows() const { return block_[0] * block_[1] * block_[2]; }
  int64_t plane_points() const { return axes_[1].points() * axes_[2].points(); }

  /// Lengthens the blocks along an axis, up to about so many rows of the products.
  void grow(size_t i, int64_t rows) {
    const int64_t wanted = std::max(divide_up(rows * block_[i], block_rows()), block_[i]);
    block_[i] = divide_up(tiles(i), std::max<int64_t>((tiles(i) + (wanted / 2)) / wanted, 1));
  }

  void choose_blocks(int64_t filter_floats) {
    // Enough rows to repay the fetching of the filters, and else few enough to stay cached.
    constexpr int64_t least_rows = 32;
    const int64_t row_floats =
        (plane_points() +
         (axes_[0].is_direct() ? 0 : axes_[0].points() * axes_[1].step() * axes_[2].step())) *
        std::max(x_.channels, y_.channels);
    int64_t rows = std::max(2 * cached_floats / row_floats,
                            filter_floats > cached_floats ? least_rows : least_rows / 2);
    const int64_t all_rows = y_.count * tiles(0) * tiles(1) * tiles(2);
    threads_ = parts_ =
        threads_worth(static_cast<double>(all_rows) * static_cast<double>(filter_floats));
    // With few rows, the threads share each block, so that none has to fetch all the filters.
    if (all_rows < parts_ * (filter_floats > 8 * cached_floats ? least_rows : least_rows / 4)) {
      parts_ = 1;
      rows = 8 * least_rows;
    }
    rows = std::min(rows, divide_up(all_rows, parts_));
    // Memory is fastest in long runs, so the blocks are first made wide.
    constexpr int64_t run_floats = 4096;
    grow(2, std::min(rows, run_floats / axes_[2].step() / std::max(x_.channels, y_.channels)));
    if (axes_[0].taps() > 1) grow(0, std::min<int64_t>(rows, 8 * block_rows()));
    for (const size_t i : {1, 2, 0}) grow(i, rows);
    // A few blocks should come out even among the threads.
    const auto total = [&] { return y_.count * blocks(0) * blocks(1) * blocks(2); };
    for (const size_t i : {1, 0, 2}) {
      while (total() < 8 * parts_ && total() % parts_ != 0 && block_[i] > 1) --block_[i];
      block_[i] = divide_up(tiles(i), blocks(i));
    }
  }

  void reserve_buffers(Routine& routine) {
    const auto& [deep, high, wide] = axes_;
    const int64_t read = wide.extent(block_[2]) * x_.channels;
    const int64_t made = block_[2] * wide.tile * y_.channels;
    // A vector of the last pixel may reach beyond its channels.
    row_stride_ = skewed(std::max(read + x_pixel_, made));
    plane_stride_ =
        skewed(block_[0] * std::max(high.extent(block_[1]) * read, block_[1] * high.tile * made));
    point_stride_ = skewed(
        std::max(deep.lines(block_[0]) * high.lines(block_[1]) * wide.lines(block_[2]) * x_pixel_,
                 block_rows() * y_pixel_));
    // A lone thread puts each point's products in the place of the point before, which it is done
    // with.
    lead_ = parts_ == threads_ ? 1 : plane_points();
    const auto buffer = [&](int64_t count, int64_t floats) {
      return routine.temporary(DType::float32, {count, floats});
    };
    staged_ = buffer(threads_, input_.is_staged()
                                   ? std::max(deep.scheme->span, high.scheme->span) * row_stride_
                                   : 0);
    rows_ = buffer(threads_, high.points() * row_stride_);
    planes_ = buffer(parts_, deep.is_direct() ? 0 : deep.points() * plane_stride_);
    points_ = buffer(parts_, (lead_ + plane_points()) * point_stride_);
    positions_ = routine.temporary(DType::uint8,
                                   {parts_, round_up(block_rows(), 8), sizeof(simd::Position)});
    zeros_ = buffer(1, read);
  }

  /// The work of one task.
  class Block {
   public:
    Block(const WinogradAction& action, const Call& call, int64_t task, Worker worker)
        : of_(action), call_(call), task_(task), worker_(worker) {
      // The depth goes fastest, since neighbours along it share the most.
      for (const size_t i : {0, 2, 1}) {
        const WinogradAxis& axis = of_.axes_[i];
        const int64_t first = task % of_.blocks(i) * of_.block_[i];
        const int64_t tiles = std::min(of_.block_[i], of_.tiles(i) - first);
        const int64_t origin = (first * axis.step()) - of_.pads_[i];
        const auto inside = [&](int64_t at) { return std::clamp<int64_t>(at, 0, of_.x_.sizes[i]); };
        ranges_[i] = {tiles,
                      first * axis.tile,
                      std::min(tiles * axis.tile, of_.y_.sizes[i] - (first * axis.tile)),
                      origin,
                      inside(origin),
                      inside(origin + axis.extent(tiles)) - inside(origin)};
        task /= of_.blocks(i);
      }
      image_ = task;
      locate_rows();
    }

    void run() const {
      if (of_.sums_) of_.sums_->clear(call_, task_);
      if (!deep().is_direct()) spread_depth();
      for (int64_t point = 0; point < deep().points(); ++point) {
        spread_planes(point);
        multiply(point);
        collect_planes(point);
      }
      if (!deep().is_direct()) collect_depth();
    }

   private:
    const WinogradAxis& deep() const { return of_.axes_[0]; }
    const WinogradAxis& high() const { return of_.axes_[1]; }
    const WinogradAxis& wide() const { return of_.axes_[2]; }
    int64_t lines(size_t i) const { return of_.axes_[i].lines(ranges_[i].tiles); }
    /// The floats of neighbouring pixels make one run, but in int16 each pixel has its own scale.
    int64_t run_taps() const { return of_.layout_.is_int16() ? 1 : wide().taps(); }
    int64_t run_read() const { return ranges_[2].inputs * of_.x_.channels; }
    int64_t run_made() const { return ranges_[2].results * of_.y_.channels; }

    template <class T = float>
    T* own(const Operand& buffer, int64_t helper = 0) const {
      return call_.at<T>(buffer.place) +
             ((worker_ + helper) * buffer.strides[0] * size_of(buffer.type) / sizeof(T));
    }
    float* spread_points() const { return own(of_.points_) + (of_.lead_ * of_.point_stride_); }
    /// A row of the planes that hold a point of the depth: first its input, and then its result.
    float* plane_row(int64_t point, int64_t row, int64_t length) const {
      return own(of_.planes_) + (point * of_.plane_stride_) + (row * length);
    }

    /// Calls `body(outer, inner, helper)`, on all threads unless the blocks already are.
    template <class Body>
    void for_each(int64_t outer, int64_t inner, const Body& body) const {
      parallel_tasks(outer * inner, of_.threads_ / of_.parts_,
                     [&](int64_t i, Worker helper) { body(i / inner, i % inner, helper); });
    }

    const float* input_row(int64_t plane, int64_t row, int slot, Worker helper) const {
      if (!ranges_[0].holds(plane) || !ranges_[1].holds(row))
        return call_.at<float>(of_.zeros_.place);
      return of_.input_.read(call_, of_.x_.offset(image_, plane, row, ranges_[2].first_input),
                             run_read(), own(of_.staged_, helper) + (slot * of_.row_stride_));
    }

    void spread_depth() const {
      for_each(ranges_[0].tiles, ranges_[1].inputs, [&](int64_t tile, int64_t row, Worker helper) {
        RunSources from;
        for (int i = 0; i < deep().scheme->span; ++i)
          from[i] = input_row(ranges_[0].origin + (tile * deep().step()) + i,
                              ranges_[1].first_input + row, i, helper);
        simd::spread(*deep().scheme, from.data(),
                     plane_row(0, (tile * ranges_[1].inputs) + row, run_read()), of_.plane_stride_,
                     {run_read()});
      });
    }

    void spread_planes(int64_t point) const {
      const int64_t channels = of_.x_.channels;
      const int64_t whole = wide().extent(ranges_[2].tiles) * channels;
      const int64_t left =
          std::clamp((ranges_[2].first_input - ranges_[2].origin) * channels, int64_t{0}, whole);
      for_each(lines(0), lines(1), [&](int64_t plane, int64_t line, Worker helper) {
        RunSources from;
        for (int i = 0; i < high().scheme->span; ++i) {
          const int64_t row =
              ranges_[1].origin + (line * (high().is_direct() ? 1 : high().step())) + i;
          from[i] =
              deep().is_direct() || !ranges_[1].holds(row)
                  ? input_row(ranges_[0].origin + plane, row, i, helper)
                  : plane_row(point, (plane * ranges_[1].inputs) + row - ranges_[1].first_input,
                              run_read());
        }
        float* points = spread_points() + (((plane * lines(1)) + line) * lines(2) * of_.x_pixel_);
        float* rows = wide().is_direct() ? points : own(of_.rows_, helper);
        const int64_t stride = wide().is_direct() ? of_.point_stride_ : of_.row_stride_;
        simd::spread(*high().scheme, from.data(), rows + left, stride, {run_read()});
        for (int64_t row = 0; row < high().points(); ++row, rows += stride) {
          std::fill(rows, rows + left, 0);
          std::fill(rows + left + run_read(), rows + whole, 0);
          if (wide().is_direct()) continue;
          for (int i = 0; i < wide().scheme->span; ++i) from[i] = rows + (i * channels);
          simd::spread(*wide().scheme, from.data(),
                       points + (row * wide().points() * of_.point_stride_), of_.point_stride_,
                       {of_.x_pixel_, ranges_[2].tiles, wide().step() * channels, of_.x_pixel_});
        }
      });
    }

    /// Where each row of a product reads and writes, in the memory of its point.
    void locate_rows() {
      const Triple strides = {lines(1) * lines(2) * of_.x_pixel_, lines(2) * of_.x_pixel_,
                              of_.x_pixel_};
      Triple steps = strides;
      for (size_t i = 0; i < 3; ++i) steps[i] *= of_.axes_[i].is_direct() ? of_.axes_[i].step() : 1;
      auto* positions = own<simd::Position>(of_.positions_);
      for (int64_t plane = 0; plane < ranges_[0].tiles; ++plane) {
        for (int64_t row = 0; row < ranges_[1].tiles; ++row) {
          for (int64_t column = 0; column < ranges_[2].tiles; ++column, ++count_)
            positions[count_] = {(plane * steps[0]) + (row * steps[1]) + (column * steps[2]),
                                 count_ * of_.y_pixel_};
        }
      }
      for (int64_t tap = 0; tap < deep().taps() * high().taps(); ++tap) {
        for (int64_t column = 0; column < wide().taps(); column += run_taps())
          taps_.push_back((tap / high().taps() * deep().dilation * strides[0]) +
                          (tap % high().taps() * high().dilation * strides[1]) +
                          (column * strides[2]));
      }
    }

    void multiply(int64_t depth_point) const {
      const PanelLayout& layout = of_.layout_;
      const float* weights =
          call_.at<float>(of_.weights_) + (depth_point * of_.plane_points() * layout.size);
      const auto convert = [&](int64_t point, int64_t = 0, Worker = 0) {
        float* x = spread_points() + (point * of_.point_stride_);
        simd::rows_to_int16({x, lines(0) * lines(1) * lines(2), of_.x_pixel_, of_.x_.channels}, x,
                            of_.x_pixel_);
      };
      // A lone thread converts a point just before its products, which then find it in the cache.
      const bool is_alone = of_.parts_ == of_.threads_;
      if (layout.is_int16() && !is_alone) for_each(of_.plane_points(), 1, convert);
      for_each(
          of_.plane_points(), std::ssize(layout.panels), [&](int64_t point, int64_t i, Worker) {
            if (layout.is_int16() && is_alone && i == 0) convert(point);
            const Panel& panel = layout.panels[i];
            layout.inner_loop()({.x = spread_points() + (point * of_.point_stride_),
                                 .y = own(of_.points_) + (point * of_.point_stride_) + panel.column,
                                 .count = count_,
                                 .positions = own<simd::Position>(of_.positions_),
                                 .tap_offsets = taps_.data(),
                                 .taps = std::ssize(taps_),
                                 .length = run_taps() * of_.x_.channels},
                                weights + (point * layout.size) + panel.offset,
                                wide().is_direct() ? panel.width : panel.padded_width, {});
          });
    }

    void collect_planes(int64_t point) const {
      const int64_t channels = of_.y_.channels;
      for_each(ranges_[0].tiles, ranges_[1].tiles, [&](int64_t plane, int64_t line, Worker helper) {
        const float* points = own(of_.points_) + (((plane * ranges_[1].tiles) + line) *
                                                  ranges_[2].tiles * of_.y_pixel_);
        float* rows = own(of_.rows_, helper);
        for (int64_t row = 0; !wide().is_direct() && row < high().points(); ++row)
          simd::collect(*wide().scheme, points + (row * wide().points() * of_.point_stride_),
                        of_.point_stride_, {rows + (row * of_.row_stride_), channels, wide().tile},
                        {channels, ranges_[2].tiles, of_.y_pixel_, wide().tile * channels});
        const float* from = wide().is_direct() ? points : rows;
        const int64_t stride = wide().is_direct() ? of_.point_stride_ : of_.row_stride_;
        const int64_t row = line * high().tile;
        if (deep().is_direct()) return finish(1, from, stride, {plane, row});
        simd::collect(*high().scheme, from, stride,
                      {plane_row(point, (plane * ranges_[1].results) + row, run_made()), run_made(),
                       ranges_[1].results - row},
                      {run_made()});
      });
    }

    void collect_depth() const {
      for_each(ranges_[0].tiles, ranges_[1].results, [&](int64_t tile, int64_t row, Worker) {
        finish(0, plane_row(0, (tile * ranges_[1].results) + row, run_made()), of_.plane_stride_,
               {tile * deep().tile, row});
      });
    }

    /// The last transform, along axis `i`, writes the block's rows from that plane and row on.
    void finish(size_t i, const float* from, int64_t stride, std::array<int64_t, 2> at) const {
      float* y = call_.at<float>(of_.y_.place);
      const int64_t offset =
          of_.y_.offset(image_, ranges_[0].first_result + at[0], ranges_[1].first_result + at[1],
                        ranges_[2].first_result);
      const simd::Results results{y + offset, of_.y_.offset(0, i == 0 ? 1 : 0, i == 0 ? 0 : 1, 0),
                                  std::min(of_.axes_[i].tile, ranges_[i].results - at[i])};
      simd::collect(*of_.axes_[i].scheme, from, stride, results, {run_made()},
                    of_.epilogue_.in_registers(call_, 0, offset));
      of_.epilogue_.in_cache(call_, y, offset, run_made(), results.count, results.stride);
      for (int64_t row = 0; of_.sums_ && row < results.count; ++row)
        of_.sums_->add(call_, task_, results.y + (row * results.stride), run_made());
    }

    const WinogradAction& of_;
    const Call& call_;
    int64_t task_;
    Worker worker_;
    int64_t image_;
    std::array<Range, 3> ranges_{};
    /// Of the rows of a product.
    int64_t count_ = 0;
    std::vector<int64_t> taps_;
  };

  std::array<WinogradAxis, 3> axes_;
  PanelLayout layout_;
  Place weights_;
  ConvolutionInput input_;
  Volumes x_;
  Volumes y_;
  Epilogue epilogue_;
  std::optional<MomentSums> sums_;
  /// What a pixel takes in the products' operand and result.
  int64_t x_pixel_;
  int64_t y_pixel_;
  Triple pads_{};

  int64_t threads_ = 1;
  /// How many blocks are worked on at once: one, or one for each thread.
  int64_t parts_ = 1;
  /// In tiles.
  Triple block_ = {1, 1, 1};

  /// What the transforms along the depth, the height and the width make, with a part for each
  /// point.
  Operand planes_;
  Operand rows_;
  Operand points_;
  int64_t plane_stride_ = 0;
  int64_t row_stride_ = 0;
  int64_t point_stride_ = 0;
  /// By how many points the operands of the products lie behind their results.
  int64_t lead_ = 0;
  /// The rows of the input that one transform reads, unless those are read where they lie.
  Operand staged_;
  Operand positions_;
  Operand zeros_;
};

class Winograd : public NativeConvolution {
 public:
  Winograd(const PrepareContext& node, const WinogradPlan& plan) : plan_(plan) {
    prepack(node, 1, plan.packing());
  }

 private:
  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    const WinogradAction action(node, routine, plan_, packed(node, routine, 1), y);
    routine.add(plan_.is_int16 ? "winograd int16" : "winograd", action);
    if (node.has_output(1) && !action.gives_moments()) add_moments(routine, y, node.out(1).place);
  }

  WinogradPlan plan_;
};

}  // namespace

Prepared winograd_convolution(const PrepareContext& node) {
  return suits_winograd(node) ? block_convolution(node) : nullptr;
}

Prepared block_convolution(const PrepareContext& node) {
  return std::make_shared<Winograd>(node, WinogradPlan::cheapest(Filters::of_conv(node).value()));
}

}  // namespace onnxrun
