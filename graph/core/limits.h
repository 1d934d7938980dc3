// How much a file may ask for. Each limit lies far above what real models need.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>

namespace onnxrun::limits {

/// As in NumPy.
inline constexpr size_t rank = 64;

/// As deep as protobuf reads. Calls could nest subgraphs until the stack overflows.
inline constexpr int subgraph_depth = 31;

/// A few lines of functions that each call the next one twice would fill any memory.
inline constexpr int32_t nodes_from_calls = 1'000'000;
inline constexpr size_t bytes_from_calls = INT_MAX;

/// What a model's sparse tensors take once they are dense.
inline constexpr size_t bytes_from_sparse = size_t{1} << 30;

/// What a .npz file may unpack to: this many bytes, or else this many times its size.
inline constexpr size_t unpacked_bytes = size_t{1} << 30;
inline constexpr size_t unpacked_ratio = 100;

/// What folding may make: this many bytes, and this many times the weights. The rest is left to
/// the runs.
inline constexpr size_t folded_bytes = size_t{64} << 20;
inline constexpr size_t folded_ratio = 16;

/// The units of work that a model's shapes may take: this many, and this many for each tensor.
inline constexpr int64_t shape_work = 200'000'000;
inline constexpr int64_t shape_work_per_value = 100'000;

/// Likewise for a search for repairs.
inline constexpr int64_t search_work = 100'000'000;
inline constexpr int64_t search_work_per_value = 1'000'000;

}  // namespace onnxrun::limits
