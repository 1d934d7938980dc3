#include "kernels/compose/fourier.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <utility>

namespace onnxrun {
namespace {

using Complex = std::complex<double>;

constexpr int64_t largest_radix = 31;

/// a + b * factor
Samples plus_scaled(const Samples& a, const Samples& b, Complex factor) {
  Samples sum;
  for (int64_t i = 0; i < Samples::lanes; ++i) {
    sum.real[i] = a.real[i] + ((b.real[i] * factor.real()) - (b.imaginary[i] * factor.imag()));
    sum.imaginary[i] =
        a.imaginary[i] + ((b.real[i] * factor.imag()) + (b.imaginary[i] * factor.real()));
  }
  return sum;
}

Samples scaled(const Samples& x, Complex factor) { return plus_scaled({}, x, factor); }

/// (a, b) becomes (a + b, a - b).
void butterfly(Samples& a, Samples& b) {
  for (int64_t i = 0; i < Samples::lanes; ++i) {
    b.real[i] = std::exchange(a.real[i], a.real[i] + b.real[i]) - b.real[i];
    b.imaginary[i] =
        std::exchange(a.imaginary[i], a.imaginary[i] + b.imaginary[i]) - b.imaginary[i];
  }
}

Samples conjugate(Samples x) {
  for (double& part : x.imaginary) part = -part;
  return x;
}

/// exp(-2 pi i * numerator / denominator), and exact at each quarter turn.
Complex root_of_unity(int64_t numerator, int64_t denominator) {
  constexpr std::array<Complex, 4> quarters = {{{1, 0}, {0, -1}, {-1, 0}, {0, 1}}};
  const double rest =
      static_cast<double>(4 * numerator % denominator) / static_cast<double>(denominator);
  return quarters.at(4 * numerator / denominator % 4) *
         std::polar(1.0, -rest * std::numbers::pi / 2);
}

}  // namespace

Fourier::Fourier(int64_t length) : length_(length) {
  int64_t rest = length;
  for (int64_t radix = 2; radix <= largest_radix; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest == 1) {
    roots_.reserve(length);  // So that an absurd length fails at once.
    for (int64_t i = 0; i < length; ++i) roots_.push_back(root_of_unity(i, length));
    return;
  }

  const auto longer = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>((2 * length) - 1)));
  longer_ = std::make_shared<Fourier>(longer);
  std::vector<Samples> filter(longer_->buffer_size());
  for (int64_t i = 0, square = 0; i < length; square = (square + (2 * i++) + 1) % (2 * length)) {
    const Complex turn = chirp_.emplace_back(root_of_unity(square, 2 * length));
    filter[i] = filter[(longer - i) % longer] = {{turn.real()}, {-turn.imag()}};
  }
  for (const Samples& bin : longer_->transform(filter.data()))
    chirp_spectrum_.push_back(Complex(bin.real[0], bin.imaginary[0]) / static_cast<double>(longer));
}

int64_t Fourier::buffer_size() const { return longer_ ? longer_->buffer_size() : 2 * length_; }

std::span<Samples> Fourier::transform(Samples* buffer) const {
  return longer_ ? by_convolution(buffer) : by_passes(buffer);
}

/// Stockham's passes go to and fro between two halves, and need no final permutation.
std::span<Samples> Fourier::by_passes(Samples* buffer) const {
  Samples* from = buffer;
  Samples* to = buffer + length_;
  for (int64_t done = 1; const int64_t radix : radices_) {
    pass(radix, done, from, to);
    std::swap(from, to);
    done *= radix;
  }
  return {from, static_cast<size_t>(length_)};
}

/// Merges transforms of length `done` into some that are `radix` times as long.
void Fourier::pass(int64_t radix, int64_t done, const Samples* from, Samples* to) const {
  const int64_t stride = length_ / radix;
  const int64_t blocks = stride / done;
  std::array<Samples, largest_radix> terms;
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t k = 0; k < done; ++k) {
      const Samples* source = from + (block * done) + k;
      Samples* target = to + (block * done * radix) + k;
      if (radix == 2) {
        target[0] = source[0];
        target[done] = scaled(source[stride], roots_[k * blocks]);
        butterfly(target[0], target[done]);
        continue;
      }
      for (int64_t j = 1; j < radix; ++j)
        terms[j] = scaled(source[j * stride], roots_[j * k * blocks]);
      for (int64_t bin = 0; bin < radix; ++bin) {
        Samples sum = source[0];
        for (int64_t j = 1, turn = bin; j < radix;
             ++j, turn += turn + bin < radix ? bin : bin - radix)
          sum = plus_scaled(sum, terms[j], roots_[turn * stride]);
        target[bin * done] = sum;
      }
    }
  }
}

std::span<Samples> Fourier::by_convolution(Samples* buffer) const {
  for (int64_t i = 0; i < length_; ++i) buffer[i] = scaled(buffer[i], chirp_[i]);
  std::fill(buffer + length_, buffer + longer_->length_, Samples{});
  // The inverse transform is the forward one between two conjugations.
  for (int64_t i = 0; const Samples& bin : longer_->transform(buffer)) {
    buffer[i] = conjugate(scaled(bin, chirp_spectrum_[i]));
    ++i;
  }
  const std::span<Samples> spectra = longer_->transform(buffer).first(length_);
  for (int64_t i = 0; Samples& bin : spectra) bin = scaled(conjugate(bin), chirp_[i++]);
  return spectra;
}

}  // namespace onnxrun
