// Fast Fourier transforms of any length, on several signals at once so that every step is a vector
// one.
#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace onnxrun {

/// One complex sample of each of several signals.
struct Samples {
  static constexpr int64_t lanes = 4;

  std::array<double, lanes> real{};
  std::array<double, lanes> imaginary{};
};

class Fourier {
 public:
  explicit Fourier(int64_t length);

  /// The room that `transform` needs, which is more than the length.
  int64_t buffer_size() const;

  /// Takes the signals from the front of `buffer`, and returns the part that holds their spectra.
  std::span<Samples> transform(Samples* buffer) const;

 private:
  std::span<Samples> by_passes(Samples* buffer) const;
  std::span<Samples> by_convolution(Samples* buffer) const;
  void pass(int64_t radix, int64_t done, const Samples* from, Samples* to) const;

  int64_t length_;
  std::vector<int64_t> radices_;
  /// The powers of exp(-2 pi i / length).
  std::vector<std::complex<double>> roots_;

  // A length with a large prime factor is done as a convolution of a longer, even one (Bluestein).
  std::shared_ptr<const Fourier> longer_;
  std::vector<std::complex<double>> chirp_;
  std::vector<std::complex<double>> chirp_spectrum_;
};

}  // namespace onnxrun
