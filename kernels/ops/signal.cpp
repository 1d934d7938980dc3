// Fourier transforms, and the windows and filters that go with them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/core/rounding.h"
#include "kernels/compose/arithmetic.h"
#include "kernels/compose/fourier.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Transforms dense [signals, samples, parts] into the like. There are one or two parts.
template <class T>
class Transformer {
 public:
  Transformer(const Transform& transform, Operand x, Operand y)
      : fourier_(transform.length.number()),
        length_(transform.length.number()),
        is_inverse_(transform.is_inverse),
        is_mirrored_(transform.is_inverse && transform.is_onesided),
        x_(std::move(x)),
        y_(std::move(y)) {}

  void operator()(const Call& call) const {
    parallel_for(
        divide_up(y_.shape[0], Samples::lanes), 32 * length_, [&](int64_t begin, int64_t end) {
          std::vector<Samples> buffer(fourier_.buffer_size());
          for (int64_t first = begin * Samples::lanes; first < end * Samples::lanes;
               first += Samples::lanes) {
            const int64_t count = std::min(Samples::lanes, y_.shape[0] - first);
            std::fill_n(buffer.begin(), length_, Samples{});
            for (int64_t lane = 0; lane < count; ++lane)
              load(call.at<T>(x_.place) + ((first + lane) * x_.strides[0]), lane, buffer.data());
            const auto spectra = fourier_.transform(buffer.data());
            for (int64_t lane = 0; lane < count; ++lane)
              store(spectra, lane, call.at<T>(y_.place) + ((first + lane) * y_.strides[0]));
          }
        });
  }

 private:
  /// The inverse transform is the forward one between two conjugations.
  double sign() const { return is_inverse_ ? -1 : 1; }

  void load(const T* signal, int64_t lane, Samples* to) const {
    const int64_t parts = x_.shape[2];
    for (int64_t i = 0; i < std::min(x_.shape[1], is_mirrored_ ? (length_ / 2) + 1 : length_);
         ++i) {
      to[i].real[lane] = signal[i * parts];
      to[i].imaginary[lane] = parts == 2 ? sign() * signal[(i * parts) + 1] : 0;
      if (!is_mirrored_ || i == 0 || 2 * i == length_) continue;
      to[length_ - i].real[lane] = to[i].real[lane];
      to[length_ - i].imaginary[lane] = -to[i].imaginary[lane];
    }
  }

  void store(std::span<const Samples> from, int64_t lane, T* spectrum) const {
    const double scale = is_inverse_ ? 1 / static_cast<double>(length_) : 1;
    T* const first = spectrum;
    for (const Samples& bin : from.first(y_.shape[1])) {
      *spectrum++ = static_cast<T>(scale * bin.real[lane]);
      if (y_.shape[2] == 2) *spectrum++ = static_cast<T>(sign() * scale * bin.imaginary[lane]);
    }
    // These bins of a real signal are real, and the sign of a rounding error would turn their
    // phase.
    if (x_.shape[2] == 2 || y_.shape[2] == 1) return;
    first[1] = 0;
    if (length_ % 2 == 0 && length_ / 2 < y_.shape[1]) first[length_ + 1] = 0;
  }

  Fourier fourier_;
  int64_t length_;
  bool is_inverse_;
  bool is_mirrored_;
  Operand x_;
  Operand y_;
};

void add_transform(Routine& routine, const Transform& transform, const Operand& x,
                   const Operand& y) {
  const size_t last = y.rank() - 1;
  Layout layout = spelled_out({}, y.rank());
  std::ranges::stable_partition(
      layout, [&](size_t axis) { return axis != transform.axis && axis != last; });
  const int64_t signals = y.size() / y.shape[transform.axis] / y.shape[last];
  const auto as_signals = [&](const Operand& all) {
    return all.reshaped({signals, all.shape[transform.axis], all.shape[last]});
  };
  visit_real_type(x.type, [&]<class T>(T) {
    const Operand from = as_signals(routine.read_as(x, dtype_of<T>, layout));
    routine.write_as(y, dtype_of<T>, layout, [&](const Operand& to) {
      routine.add("fourier", Transformer<T>(transform, from, as_signals(to)));
    });
  });
}

void dft(const BindContext& node, Routine& routine) {
  add_transform(routine, dft_transform(node), node.in(0), node.out());
}

void stft(const BindContext& node, Routine& routine) {
  const Transform transform = stft_transform(node);
  const Operand signal = node.rank(0) == 2 ? node.in(0).unsqueezed(2) : node.in(0);
  Operand frames = signal.sliced(1, 0, node.out().shape[1], node.integer(1).number()).unsqueezed(2);
  frames.shape[2] = transform.length.number();
  frames.strides[2] = signal.strides[1];
  if (node.has_input(2)) {
    const Operand weighted = routine.temporary(compute_type(signal.type), frames.shape);
    add_binary(routine, Binary::multiply, frames, node.in(2).unsqueezed(1), weighted);
    frames = weighted;
  }
  add_transform(routine, transform, frames, node.out());
}

/// a0 - a1 cos(t) + a2 cos(2t), over one turn.
void add_window(const BindContext& node, Routine& routine, double a0, double a1, double a2) {
  const int64_t size = node.out().size();
  const auto period = static_cast<double>(node.attributes().flag("periodic") ? size : size - 1);
  std::vector<double> values(size, 1);
  for (int64_t i = 0; i < size && period > 0; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
    // In this order the ends are not below 0, nor is the peak below 1.
    values[i] = (a0 + (a2 * std::cos(2 * angle))) - (a1 * std::cos(angle));
  }
  routine.copy(routine.constant(Tensor::of({size}, values)), node.out());
}

void blackman(const BindContext& node, Routine& routine) {
  add_window(node, routine, 0.42, 0.5, 0.08);
}
void hamming(const BindContext& node, Routine& routine) {
  const Attributes& given = node.attributes();
  if (given.flag("cancels_first_sidelobe"))
    return add_window(node, routine, 25.0 / 46, 21.0 / 46, 0);
  add_window(node, routine, given.real("alpha"), given.real("beta"), 0);
}
void hann(const BindContext& node, Routine& routine) { add_window(node, routine, 0.5, 0.5, 0); }

/// Triangles whose corners lie on whole bins, evenly spaced in mels.
void mel_weight_matrix(const BindContext& node, Routine& routine) {
  const auto scalar = [&](size_t i) { return routine.read_as(node.in(i), DType::float64).place; };
  routine.write_as(node.out(), DType::float64, {}, [&](const Operand& y) {
    routine.copy(routine.scalar(y.type, 0), y);
    routine.add("loop", [y, bands = y.shape[1], length = scalar(1), rate = scalar(2),
                         lowest = scalar(3), highest = scalar(4)](const Call& call) {
      const auto mel = [&](const Place& hertz) {
        return std::log1p(*call.at<double>(hertz) / 700);
      };
      const auto corner = [&](int64_t i) {
        const double hertz =
            700 * std::expm1(mel(lowest) + ((mel(highest) - mel(lowest)) * static_cast<double>(i) /
                                            static_cast<double>(bands + 2)));
        const double bin =
            std::floor((*call.at<double>(length) + 1) * hertz / *call.at<double>(rate));
        if (std::isnan(bin) || bin < 0 || bin > static_cast<double>(y.shape[0]))
          throw Fault::in_data("needs its edges between 0 and half the sample rate", 4);
        return static_cast<int64_t>(bin);
      };
      for (int64_t band = 0; band < bands; ++band) {
        const int64_t left = corner(band);
        const int64_t peak = corner(band + 1);
        const int64_t right = corner(band + 2);
        for (int64_t bin = left; bin <= right && bin < y.shape[0]; ++bin) {
          const int64_t foot = bin < peak ? left : right;
          call.at<double>(y.place)[(bin * bands) + band] =
              bin == peak ? 1
                          : static_cast<double>(std::abs(bin - foot)) /
                                static_cast<double>(std::abs(peak - foot));
        }
      }
    });
  });
}

}  // namespace

std::vector<Kernel> signal_kernels() {
  return {
      {"BlackmanWindow", blackman},
      {"DFT", dft, LayoutPolicy::any_input},
      {"HammingWindow", hamming},
      {"HannWindow", hann},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
