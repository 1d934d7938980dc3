// Converters wrap operators in Transposes that move the channels to the front and back again. Some
// write those for the wrong rank, and then merge them with the Transposes next to them.
#include <algorithm>
#include <numeric>

#include "shape/dim/work_limit.h"
#include "shape/search/edit.h"

namespace onnxrun {
namespace {

constexpr size_t least_rank = 3;
constexpr size_t most_rank = 6;

Shape identity(size_t rank) {
  Shape perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  return perm;
}

Shape layout_perm(size_t rank, bool to_channels_first) {
  Shape perm = identity(rank);
  if (rank < least_rank) return perm;
  std::rotate(perm.begin() + 1, to_channels_first ? perm.end() - 1 : perm.begin() + 2, perm.end());
  return perm;
}

/// One perm for the two in turn. As in those converters, their ranks may differ.
Shape merged(const Shape& first, const Shape& second) {
  Shape perm;
  for (const int64_t axis : second) {
    if (axis < std::ssize(first)) perm.push_back(first[axis]);
  }
  return perm;
}

/// A neighbour is most likely a layout Transpose itself.
int cost_of(const Shape& neighbour) {
  const size_t rank = neighbour.size();
  return neighbour == layout_perm(rank, true) || neighbour == layout_perm(rank, false) ? 2 : 6;
}

}  // namespace

std::vector<Edit> transpose_edits(const Node& node, const Surroundings& around) {
  const Shape& written = node.attributes.required<Shape>("perm");
  const size_t rank = around.facts[node.input(0)].shape.value().size();
  if (std::ranges::is_permutation(written, identity(rank)) || rank > most_rank) return {};

  std::vector<Edit> edits;
  const auto offer = [&](const Shape& perm, int cost, size_t meant, const std::string& detail) {
    edits.push_back(
        {Edit::Kind::perm, to_dims(perm), cost,
         format("it changes the layout of a tensor of rank {}{}, but its data has rank {}", meant,
                detail, rank)});
  };
  for (size_t meant = least_rank; meant <= most_rank; ++meant) {
    if (written == identity(meant)) offer(identity(rank), 1, meant, " and changes it back");
    for (const bool to_channels_first : {true, false}) {
      const Shape wrong = layout_perm(meant, to_channels_first);
      const Shape right = layout_perm(rank, to_channels_first);
      if (written == wrong) offer(right, 1, meant, "");
      if (written.size() != std::min(rank, meant)) continue;
      for (Shape other = identity(rank); std::ranges::next_permutation(other).found;) {
        charge_work(rank + meant);
        const auto offer_merged = [&](const Shape& perm) {
          offer(perm, cost_of(other), meant, format(" (merged with a neighbour's perm {})", other));
        };
        if (merged(other, wrong) == written) offer_merged(merged(other, right));
        if (merged(wrong, other) == written) offer_merged(merged(right, other));
      }
    }
  }
  return edits;
}

}  // namespace onnxrun
