// Codes of a few bits, packed into words.
#include "graph/core/gguf.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

/// Calls `convert(from, to)` for each row along the node's axis. Words are little-endian, so a row
/// of them is a stream of bits in bytes.
template <class Convert>
void add_rows(const BindContext& node, Routine& routine, const Convert& convert) {
  const size_t axis = node.axis();
  const Layout layout = node.out().layout_ending_in(axis, axis + 1);
  const Operand x = routine.read_as(node.in(0), node.type(0), layout);
  routine.write_as(node.out(), node.out().type, layout, [&](const Operand& y) {
    routine.add("loop", [=](const Call& call) {
      const auto row_of = [&](const Operand& all, int64_t row) {
        const size_t bytes = all.shape[axis] * size_of(all.type);
        return std::span(call.at<uint8_t>(all.place) + (row * bytes), bytes);
      };
      parallel_for(y.size() / y.shape[axis], 8 * y.shape[axis], [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) convert(row_of(x, row), row_of(y, row));
      });
    });
  });
}

using Bytes = std::span<uint8_t>;

void pack_codes(const BindContext& node, Routine& routine) {
  add_rows(node, routine, [groups = code_groups(node)](Bytes codes, Bytes words) {
    std::ranges::fill(words, 0);
    for (int64_t first = 0, bit = 0; first < std::ssize(codes); first += groups.size) {
      uint64_t number = 0;
      for (int64_t i = std::min(first + groups.size, std::ssize(codes)); i-- > first;) {
        if (codes[i] >= groups.radix)
          throw Fault::in_data(
              format("got the code {}, but its largest is {}", codes[i], groups.radix - 1), 0);
        number = (number * groups.radix) + codes[i];
      }
      for (int64_t i = 0; i < groups.bits; ++i, ++bit)
        words[bit / 8] |= ((number >> i) & 1) << (bit % 8);
    }
  });
}

void unpack_codes(const BindContext& node, Routine& routine) {
  add_rows(node, routine, [groups = code_groups(node)](Bytes words, Bytes codes) {
    for (int64_t first = 0, bit = 0; first < std::ssize(codes); first += groups.size) {
      uint64_t number = 0;
      for (int64_t i = 0; i < groups.bits; ++i, ++bit)
        number |= uint64_t{(words[bit / 8] >> (bit % 8)) & 1U} << i;
      for (int64_t i = first; i < first + groups.size; ++i, number /= groups.radix) {
        if (i < std::ssize(codes)) codes[i] = number % groups.radix;
      }
      if (number > 0) throw Fault::in_data("got a group that is too large for its radix", 0);
    }
  });
}

void dequantize_packed(const BindContext& node, Routine& routine) {
  const GgufFormat& block = gguf_format(node.attributes().text("format"));
  routine.write_as(node.out(), DType::float32, {}, [&](const Operand& y) {
    routine.add("loop", [=, x = node.in(0).place](const Call& call) {
      parallel_for(y.size() / block.elements, 8 * block.elements, [&](int64_t begin, int64_t end) {
        float* to = call.at<float>(y.place) + (begin * block.elements);
        for (int64_t i = begin; i < end; ++i) {
          for (int element = 0; element < block.elements; ++element)
            *to++ = block.decode(call.at<uint8_t>(x) + (i * block.bytes), element);
        }
      });
    });
  });
}

}  // namespace

std::vector<Kernel> packing_kernels() {
  return {
      {"DequantizePacked", dequantize_packed},
      {"Pack", pack_codes, LayoutPolicy::any_input},
      {"Unpack", unpack_codes, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
