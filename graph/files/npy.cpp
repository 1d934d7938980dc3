#include "graph/files/npy.h"

#include <bit>
#include <charconv>
#include <cstring>
#include <optional>

#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "\x93NUMPY";

[[noreturn]] void refuse(const std::string& complaint) { throw Error(ErrorKind::file, complaint); }

struct Header {
  std::string_view descr;
  char kind = 0;
  size_t item_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  size_t data_offset = 0;
  size_t data_bytes = 0;
};

/// Reads the Python dict literal that describes the array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) refuse("holds a structured array; save each field with np.savez");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = boolean();
      } else if (key == "shape") {
        shape = tuple();
      } else {
        damaged();
      }
      accept(",");
    }
    if (!descr || !fortran_order || !shape) damaged();
    return {.descr = *descr, .fortran_order = *fortran_order, .shape = *shape};
  }

 private:
  [[noreturn]] static void damaged() { refuse("has a damaged .npy header"); }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) damaged();
  }

  std::string_view string() {
    const bool single = accept("'");
    if (!single) expect("\"");
    const size_t end = rest_.find(single ? '\'' : '"');
    if (end == std::string_view::npos) damaged();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      if (error != std::errc{} || size < 0) damaged();
      rest_ = {end, rest_.end()};
      shape.push_back(size);
      accept("L");  // Python 2 marked long integers.
      accept(",");
    }
    return shape;
  }

  std::string_view rest_;
};

void parse_descr(Header& header) {
  std::string_view code = header.descr;
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) {
    refuse(
        "holds pickled Python objects; save numbers or a fixed-width 'U' array with np.save, "
        "or several arrays with np.savez");
  }
  uint32_t count = 0;
  if (code.empty() || std::from_chars(code.begin() + 1, code.end(), count).ptr != code.end() ||
      count == 0) {
    refuse(format("has NumPy type {}, which ONNX lacks", quote(header.descr)));
  }
  header.kind = code.front();
  header.item_bytes = size_t{count} * (header.kind == 'U' ? 4 : 1);
}

Header parse_header(std::string_view bytes) {
  if (!is_npy(bytes)) refuse("is not a .npy file");
  if (bytes.size() < 12) refuse("is cut short inside its header");
  const int version = static_cast<uint8_t>(bytes[6]);
  if (version < 1 || version > 3) refuse(format("has the unknown .npy version {}", version));
  const size_t start = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  if (bytes.size() - start < length) refuse("is cut short inside its header");

  Header header = HeaderParser(bytes.substr(start, length)).parse();
  parse_descr(header);
  header.data_offset = start + length;
  Shape extents = header.shape;
  extents.push_back(static_cast<int64_t>(header.item_bytes));
  try {
    header.data_bytes = element_count(extents);
  } catch (const Error&) {
    refuse(format("claims the impossible shape {}", header.shape));
  }
  return header;
}

DType element_type(const Header& header, DType opaque_type) {
  if (header.kind == 'U' || header.kind == 'S') return DType::string;
  const std::string code = format("{}{}", header.kind, header.item_bytes);
  if (header.kind == 'V') {
    if (traits(opaque_type).numpy == code) return opaque_type;
    refuse(format("holds anonymous {}-byte items, and nothing says which type they have",
                  header.item_bytes));
  }
  const auto* found = std::ranges::find(type_traits, code, &TypeTraits::numpy);
  if (found == type_traits.end()) {
    refuse(format("has NumPy type {}, which ONNX lacks", quote(header.descr)));
  }
  return dtype_from_onnx(found - type_traits.begin());
}

void copy_in_row_major_order(const Header& header, const char* from, char* to) {
  if (!header.fortran_order) {
    std::copy_n(from, header.data_bytes, to);
    return;
  }
  const size_t rank = header.shape.size();
  Shape strides(rank, static_cast<int64_t>(header.item_bytes));
  for (size_t axis = rank; axis-- > 1;) strides[axis - 1] = strides[axis] * header.shape[axis];
  Shape index(rank, 0);
  for (size_t done = 0; done < header.data_bytes; done += header.item_bytes) {
    std::copy_n(from + done, header.item_bytes, to);
    for (size_t axis = 0; axis < rank; ++axis) {
      to += strides[axis];
      if (++index[axis] < header.shape[axis]) break;
      to -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

void normalize(const Header& header, std::span<char> items) {
  if (header.kind == 'b') {
    for (char& byte : items) byte = byte != 0 ? 1 : 0;
  }
  if (!header.big_endian || header.kind == 'S') return;
  size_t word = header.item_bytes;
  if (header.kind == 'U') word = 4;
  if (header.kind == 'c') word /= 2;
  for (size_t at = 0; at < items.size(); at += word) std::ranges::reverse(items.subspan(at, word));
}

std::string decode_string(std::string_view item, char kind) {
  std::string text;
  if (kind == 'S') text = item;
  for (size_t at = 0; kind == 'U' && at < item.size(); at += 4) {
    uint32_t code_point = 0;
    std::memcpy(&code_point, &item[at], 4);
    if (code_point > 0x10ffff) refuse("holds a string that is not Unicode");
    append_utf8(text, code_point);
  }
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

std::string encode_header(std::string_view code, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += format("{}, ", size);
  std::string dict =
      format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code, sizes);
  constexpr size_t preamble = 10;
  dict.resize(aligned(preamble + dict.size() + 1) - preamble - 1, ' ');
  dict += '\n';
  if (dict.size() > UINT16_MAX) refuse("cannot hold a tensor with so many axes");
  return std::string(magic) + '\1' + '\0' + static_cast<char>(dict.size() & 0xff) +
         static_cast<char>(dict.size() >> 8) + dict;
}

std::string encode_strings(const Tensor& tensor) {
  std::vector<std::u32string> items;
  size_t width = 1;
  for (std::string_view text : tensor.values<std::string>()) {
    std::u32string& item = items.emplace_back();
    while (!text.empty()) {
      const int32_t code_point = take_code_point(text);
      if (code_point < 0) refuse("cannot hold a string that is not UTF-8");
      item += static_cast<char32_t>(code_point);
    }
    width = std::max(width, item.size());
  }
  std::string bytes = encode_header(format("U{}", width), tensor.shape());
  for (std::u32string& item : items) {
    item.resize(width);
    bytes.append(reinterpret_cast<const char*>(item.data()), 4 * width);
  }
  return bytes;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }

uint64_t npy_file_size(std::string_view prefix) {
  const Header header = parse_header(prefix);
  return header.data_offset + header.data_bytes;
}

Tensor decode_npy(std::string_view bytes, DType opaque_type) {
  const Header header = parse_header(bytes);
  const DType type = element_type(header, opaque_type);
  const std::string_view payload = bytes.substr(header.data_offset);
  if (payload.size() < header.data_bytes) {
    refuse(format("is cut short: {}{} takes {} bytes, but {} follow the header", type, header.shape,
                  header.data_bytes, payload.size()));
  }

  const auto memory = allocate(header.data_bytes);
  auto* items = reinterpret_cast<char*>(memory.get());
  copy_in_row_major_order(header, payload.begin(), items);
  normalize(header, {items, header.data_bytes});
  if (type != DType::string) return Tensor::borrow(type, header.shape, items, memory);

  Tensor strings(type, header.shape);
  for (std::string& text : strings.mutable_values<std::string>()) {
    text = decode_string({items, header.item_bytes}, header.kind);
    items += header.item_bytes;
  }
  return strings;
}

std::optional<NpyView> view_npy(std::string_view bytes) {
  try {
    const Header header = parse_header(bytes);
    const DType type = element_type(header, DType::undefined);
    if ((!is_floating(type) && !is_integer(type)) || header.big_endian ||
        header.data_offset % header.item_bytes != 0 ||
        bytes.size() - header.data_offset < header.data_bytes)
      return std::nullopt;
    return NpyView{Tensor::borrow(type, header.shape, bytes.substr(header.data_offset).begin()),
                   header.fortran_order};
  } catch (const Error&) {
    return std::nullopt;  // Decoding will say why.
  }
}

std::string npy_header(DType type, const Shape& shape) {
  return encode_header(traits(type).numpy, shape);
}

Encoded encode_npy(const Tensor& tensor) {
  if (tensor.type() == DType::undefined) refuse("cannot hold a tensor that has no type");
  if (holds_tensors(tensor.type()))
    refuse(format("cannot hold a {}; save its items one by one", tensor.type()));
  if (tensor.type() == DType::string) return {encode_strings(tensor)};
  return {npy_header(tensor.type(), tensor.shape()),
          {static_cast<const char*>(tensor.data()), tensor.bytes()}};
}

}  // namespace onnxrun
