// Winograd's F(4x4, 3x3) over the last two axes, which needs a quarter of the multiplications. Each
// of its 36 points is a matrix product over the channels, and in 3-D also over the taps in depth.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "kernels/core/threads.h"
#include "kernels/native/convolution.h"
#include "kernels/native/product.h"

namespace onnxrun {
namespace {

constexpr int64_t side = simd::winograd_patch;
constexpr int64_t tile_side = simd::winograd_tile;
constexpr int64_t points = side * side;

/// Row i gives a filter's value at point i, over what the other points leave of the divisor.
constexpr std::array<std::array<float, 3>, side> filter_transform = [] {
  constexpr double a = simd::winograd_near;
  constexpr double b = simd::winograd_far;
  const auto at = [](double point, double divisor) {
    return std::array{static_cast<float>(1 / divisor), static_cast<float>(point / divisor),
                      static_cast<float>(point * point / divisor)};
  };
  const double near = 2 * a * a * ((a * a) - (b * b));
  const double far = 2 * b * b * ((b * b) - (a * a));
  return std::array{at(0, a * a * b * b), at(a, near), at(-a, near),
                    at(b, far),           at(-b, far), std::array{0.0F, 0.0F, 1.0F}};
}();

/// The transformed filters: for each point, panels over the taps in depth and the channels.
struct TransformedFilters {
  int64_t in_channels;
  int64_t depth_taps;
  PanelLayout layout;
};

/// An image as a stack of planes.
struct Volume {
  Place place;
  int64_t channels;
  int64_t depth;
  int64_t height;
  int64_t width;

  explicit Volume(const Operand& image)
      : place(image.place),
        channels(image.shape[1]),
        depth(image.rank() == 5 ? image.shape[2] : 1),
        height(image.shape[image.rank() - 2]),
        width(image.shape.back()) {}

  /// The square of `size` pixels whose first may be outside.
  simd::Patch patch(int64_t image, int64_t z, int64_t row, int64_t column, int64_t size) const {
    const bool has_plane = z >= 0 && z < depth;
    return {((((((image * depth) + z) * height) + row) * width) + column) * channels,
            width * channels,
            channels,
            -row,
            has_plane ? std::min(height - row, size) : -row,
            -column,
            std::min(width - column, size)};
  }
};

class WinogradAction {
 public:
  WinogradAction(const BindContext& node, Routine& routine, const TransformedFilters& filters,
                 const Place& weights, const Operand& x, const Operand& y, Epilogue epilogue)
      : filters_(&filters),
        weights_(weights),
        x_(x),
        y_(y),
        epilogue_(std::move(epilogue)),
        x_run_(round_up(x_.channels, simd::registers().lanes)),
        y_run_(round_up(y_.channels, simd::registers().lanes)),
        tile_columns_(divide_up(y_.width, tile_side)),
        tiles_per_image_(tile_columns_ * divide_up(y_.height, tile_side)),
        tiles_(y.shape[0] * tiles_per_image_),
        zeros_(routine.constant(Tensor(DType::float32, {x_.channels})).place) {
    const Window window = conv_window(node);
    for (size_t i = 0; i < window.size(); ++i)
      pads_[3 - window.size() + i] = window[i].pad_begin.number();
    choose_blocks();
    // One cache line more keeps the 36 streams out of each other's sets.
    x_stride_ = round_up((block_planes_ + filters.depth_taps - 1) * block_tiles_ * x_run_, 32) + 16;
    y_stride_ = round_up(block_planes_ * block_tiles_ * y_run_, 32) + 16;
    buffers_ = routine.temporary(DType::float32, {parts_, points * (x_stride_ + y_stride_)}).place;
  }

  void operator()(const Call& call) const {
    const int64_t tile_blocks = divide_up(tiles_, block_tiles_);
    parallel_tasks(
        divide_up(y_.depth, block_planes_) * tile_blocks, parts_, [&](int64_t task, Worker worker) {
          const int64_t tile = task % tile_blocks * block_tiles_;
          const int64_t z = task / tile_blocks * block_planes_;
          float* buffer = call.at<float>(buffers_) + (worker * points * (x_stride_ + y_stride_));
          run({tile, std::min(block_tiles_, tiles_ - tile), z,
               std::min(block_planes_, y_.depth - z), buffer},
              call);
        });
  }

 private:
  /// Some tiles, through some planes. Its rows are numbered by plane, and then by tile.
  struct TileBlock {
    int64_t first_tile;
    int64_t tiles;
    int64_t first_plane;
    int64_t planes;
    float* buffer;
  };

  void choose_blocks() {
    // Enough rows to repay the fetching of the filters, and else few enough to stay cached.
    constexpr int64_t least_rows = 48;
    const int64_t filter_floats = points * filters_->layout.size;
    const int64_t fitting = cached_floats / (points * (x_run_ + y_run_));
    int64_t rows = std::max(fitting, filter_floats > cached_floats ? least_rows : least_rows / 2);
    const int64_t all_rows = tiles_ * y_.depth;
    parts_ = threads_worth(static_cast<double>(all_rows) * static_cast<double>(filter_floats));
    // With few rows, the threads share each block, so that none has to fetch all the filters.
    if (all_rows < parts_ * (filter_floats > 8 * cached_floats ? least_rows : least_rows / 4)) {
      parts_ = 1;
      rows = std::min(all_rows, 8 * least_rows);
    }
    block_planes_ = divide_up(y_.depth, divide_up(y_.depth, 8));
    // Blocks of equal size, and as many for each thread.
    const int64_t plane_blocks = divide_up(y_.depth, block_planes_);
    const int64_t tile_blocks =
        round_up(divide_up(tiles_ * block_planes_, rows), parts_ / std::gcd(parts_, plane_blocks));
    block_tiles_ = divide_up(tiles_, tile_blocks);
  }

  simd::Patch locate(const Volume& volume, const TileBlock& block, int64_t row,
                     const std::array<int64_t, 3>& pads, int64_t size) const {
    const int64_t tile = block.first_tile + (row % block.tiles);
    const int64_t within = tile % tiles_per_image_;
    return volume.patch(tile / tiles_per_image_, block.first_plane + (row / block.tiles) - pads[0],
                        (within / tile_columns_ * tile_side) - pads[1],
                        (within % tile_columns_ * tile_side) - pads[2], size);
  }

  /// Each of its three phases is parallel, unless the blocks already are.
  void run(const TileBlock& block, const Call& call) const {
    float* spread = block.buffer;
    float* products = spread + (points * x_stride_);
    const int64_t rows = block.planes * block.tiles;
    parallel_for(rows + ((filters_->depth_taps - 1) * block.tiles), points * x_run_,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t row = begin; row < end; ++row) {
                     simd::winograd_input(
                         call.at<float>(x_.place), locate(x_, block, row, pads_, side),
                         call.at<float>(zeros_), spread + (row * x_run_), x_stride_);
                   }
                 });
    multiply(block, call.at<float>(weights_), spread, products);
    parallel_for(rows, points * y_run_, [&](int64_t begin, int64_t end) {
      float* y = call.at<float>(y_.place);
      for (int64_t row = begin; row < end; ++row) {
        const simd::Patch tile = locate(y_, block, row, {}, tile_side);
        simd::winograd_output(products + (row * y_run_), y_stride_, y, tile,
                              epilogue_.in_registers(call));
        epilogue_.in_cache(call, y, tile.origin, tile.right * tile.channels, tile.bottom,
                           tile.row_stride);
      }
    });
  }

  void multiply(const TileBlock& block, const float* weights, const float* spread,
                float* products) const {
    const PanelLayout& layout = filters_->layout;
    const int64_t plane = block.tiles * x_run_;
    const std::array<int64_t, 3> offsets = {0, plane, 2 * plane};
    const int64_t rows = block.planes * block.tiles;
    const auto count = std::ssize(layout.panels);
    parallel_for(points * count, rows * layout.depth, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t point = i / count;
        const Panel& panel = layout.panels[i % count];
        simd::multiply({.x = spread + (point * x_stride_),
                        .y = products + (point * y_stride_) + panel.column,
                        .count = rows,
                        .x_stride = x_run_,
                        .y_stride = y_run_,
                        .tap_offsets = offsets.data(),
                        .taps = filters_->depth_taps,
                        .length = filters_->in_channels},
                       weights + (point * layout.size) + panel.offset, panel.padded_width, {});
      }
    });
  }

  const TransformedFilters* filters_;
  Place weights_;
  Volume x_;
  Volume y_;
  Epilogue epilogue_;
  /// The channels, padded to whole vectors.
  int64_t x_run_;
  int64_t y_run_;
  int64_t tile_columns_;
  int64_t tiles_per_image_;
  int64_t tiles_;
  Place zeros_;
  std::array<int64_t, 3> pads_{};

  int64_t parts_ = 1;
  int64_t block_planes_ = 1;
  int64_t block_tiles_ = 1;
  /// From one point to the next in a buffer.
  int64_t x_stride_;
  int64_t y_stride_;
  Place buffers_;
};

class Winograd : public NativeConvolution {
 public:
  Winograd(const PrepareContext& node, const Filters& filters)
      : filters_{filters.in_channels,
                 filters.taps / 9,
                 {1, filters.taps / 9 * filters.in_channels, filters.out_channels}} {
    prepack(node, 1,
            {DType::float32, points * filters_.layout.size * int64_t{sizeof(float)},
             [this](const void* from, std::byte* to) {
               for_each_panel(filters_.layout, [&](const Panel& panel) {
                 transform(from, panel, reinterpret_cast<float*>(to));
               });
             }});
  }

 private:
  void convolve(const BindContext& node, Routine& routine, const Operand& y) const override {
    const Layout layout = channels_last(y.rank());
    const Operand x = routine.read_as(node.in(0), DType::float32, layout);
    const Place weights = packed(node, routine, 1);
    routine.add("winograd", WinogradAction(node, routine, filters_, weights, x, y,
                                           Epilogue(node, routine, node.optional(2), layout)));
  }

  void transform(const void* weights, const Panel& panel, float* to) const {
    const int64_t depth = 9 * filters_.layout.depth;
    const int64_t run = filters_.in_channels * panel.padded_width;
    std::vector<float> taps(depth * panel.padded_width);
    pack_panel({weights, 1, depth, 9 * filters_.depth_taps}, depth, panel, taps.data());
    for (int64_t z = 0; z < filters_.depth_taps; ++z)
      transform(&taps[9 * z * run], run, to + panel.offset + (z * run));
  }

  /// From nine runs of taps to a run for each point. Points are numbered column by column.
  void transform(const float* taps, int64_t run, float* to) const {
    const auto combine = [run](const std::array<float, 3>& factors, const float* from,
                               int64_t stride, float* result) {
      const auto [first, second, third] = factors;
      for (int64_t i = 0; i < run; ++i)
        result[i] =
            (first * from[i]) + (second * from[stride + i]) + (third * from[(2 * stride) + i]);
    };
    std::vector<float> halfway(3 * run);
    for (int64_t column = 0; column < side; ++column) {
      for (int64_t row = 0; row < 3; ++row)
        combine(filter_transform[column], taps + (3 * row * run), run, &halfway[row * run]);
      for (int64_t row = 0; row < side; ++row) {
        combine(filter_transform[row], halfway.data(), run,
                to + (((column * side) + row) * filters_.layout.size));
      }
    }
  }

  TransformedFilters filters_;
};

/// Compares multiply-adds, with the transforms counted in, for one image.
bool pays_off(const Filters& facts) {
  // Transforming a tile costs about so many for each channel.
  constexpr double transform_cost = 500;
  // The filters are four times as large, and have to be used this often to repay their fetching.
  constexpr int64_t least_tiles = 12;
  constexpr double most_filters_at_unknown_sizes = 256 * 256;
  const auto out_channels = static_cast<double>(facts.out_channels);
  const auto in_channels = static_cast<double>(facts.in_channels);
  const double filters = out_channels * in_channels * static_cast<double>(facts.taps) / 9;
  double pixels_per_tile = tile_side * tile_side;
  Dims result;
  for (const WindowAxis& axis : facts.window) result.push_back(axis.output);
  if (are_numbers(result)) {
    const Shape sizes = numbers(result);
    const Shape tiles = {divide_up(sizes.end()[-2], tile_side), divide_up(sizes.back(), tile_side),
                         sizes.size() == 3 ? sizes[0] : 1};
    const auto plane_tiles = static_cast<double>(tiles[0]) * static_cast<double>(tiles[1]);
    if (plane_tiles * static_cast<double>(tiles[2]) < least_tiles) return false;
    pixels_per_tile =
        static_cast<double>(sizes.end()[-2]) * static_cast<double>(sizes.back()) / plane_tiles;
  } else if (out_channels * in_channels > most_filters_at_unknown_sizes) {
    return false;
  }
  return 1.5 * ((points * filters) + (transform_cost * (out_channels + in_channels))) <
         9 * pixels_per_tile * filters;
}

/// Such filters count or average a mask, and what follows relies on exact zeros and on their sign.
bool has_one_sign(const Tensor& weights) {
  bool has_positive = false;
  bool has_negative = false;
  for (int64_t i = 0; i < weights.size() && !(has_positive && has_negative); ++i) {
    float weight = 0;
    std::memcpy(&weight, MatrixSource{weights.data()}.advanced(i).data, sizeof(weight));
    has_positive |= weight > 0;
    has_negative |= weight < 0;
  }
  return !has_positive || !has_negative;
}

}  // namespace

Prepared winograd_convolution(const PrepareContext& node) {
  const auto filters = Filters::of_conv(node);
  const Tensor* weights = node.constant(1);
  if (!filters || weights == nullptr || weights->type() != DType::float32 ||
      node.options().direct_convolution)
    return nullptr;
  const Shape kernel(weights->shape().begin() + 2, weights->shape().end());
  const auto is_dense = [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.dilation == 1;
  };
  const bool suits =
      (kernel == Shape{3, 3} || kernel == Shape{3, 3, 3} || kernel == Shape{1, 3, 3}) &&
      std::ranges::all_of(filters->window, is_dense) && filters->groups == 1 &&
      filters->in_channels >= 8;
  return suits && pays_off(*filters) && !has_one_sign(*weights)
             ? std::make_shared<Winograd>(node, *filters)
             : nullptr;
}

}  // namespace onnxrun
