// Places tensors in one block of memory, so that those never live together share space.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace onnxrun {

/// Memory that is needed from step `first` to step `last`, inclusive.
struct Lifetime {
  size_t bytes;
  size_t first;
  size_t last;
  /// Set if it has its place already.
  std::optional<size_t> offset = {};
  /// It lives on when these steps are over. Such memory goes low, where it splits no free space.
  bool outlasts = false;

  bool operator==(const Lifetime&) const = default;
};

struct ArenaLayout {
  /// Aligned, and in the order of the lifetimes.
  std::vector<size_t> offsets;
  size_t bytes = 0;
  /// The most that is live at one step. No layout can be smaller.
  size_t peak_live_bytes = 0;
};

ArenaLayout plan_arena(std::span<const Lifetime> lifetimes);

}  // namespace onnxrun
