#include "graph/onnx/tensor_proto.h"

#include <charconv>
#include <cstring>

#include "graph/core/limits.h"
#include "graph/core/memory.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "graph/ir/ir.h"

namespace onnxrun {
namespace {

[[noreturn]] void refuse(const std::string& complaint) { throw Error(ErrorKind::model, complaint); }

/// What a TensorProto says that it holds.
struct Claim {
  DType type;
  Shape shape;
  int64_t count = 0;

  Claim(int32_t onnx_type, const google::protobuf::RepeatedField<int64_t>& dims)
      : type(dtype_from_onnx(onnx_type)), shape(dims.begin(), dims.end()) {
    if (type == DType::undefined) refuse(format("has the unknown element type {}", onnx_type));
    if (shape.size() > limits::rank) refuse(format("has more than {} axes", limits::rank));
    try {
      count = element_count(shape);
    } catch (const Error&) {
      refuse(format("has the impossible shape {}", shape));
    }
  }

  size_t stored_bytes() const {
    const int bits = traits(type).bits;
    return bits < 8 ? ((count * bits) + 7) / 8 : count * size_of(type);
  }

  void require(size_t needed, size_t found, std::string_view unit) const {
    if (needed == found) return;
    refuse(format("is {}{}, which takes {} {}, but has {}", type, shape, needed, unit, found));
  }
};

/// The bytes of a tensor as raw_data would hold them.
using Stored = std::shared_ptr<void>;

uint64_t parse_size(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc{} || end != text.data() + text.size()) {
    refuse(format("has {} as the {} of its external data", quote(text), entry.key()));
  }
  return size;
}

/// The file and the offset of a tensor's external data, which is known to be all there.
std::pair<const InputFile*, uint64_t> locate(const onnx::TensorProto& proto, const Claim& claim,
                                             ExternalData& external) {
  const size_t bytes = claim.stored_bytes();
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") claim.require(bytes, parse_size(entry), "bytes");
  }
  const InputFile& file = external.open(location);
  const uint64_t size = file.stamp().size;
  if (offset > size || bytes > size - offset) {
    throw Error(ErrorKind::file,
                format("is cut short: it takes {} bytes from offset {} of {}, which has only {}",
                       bytes, offset, quote(location), size));
  }
  return {&file, offset};
}

/// Keeps protobuf's own buffer, so that a weight is not copied again.
Stored take_raw(onnx::TensorProto& proto, const Claim& claim) {
  claim.require(claim.stored_bytes(), proto.raw_data().size(), "bytes");
  const std::shared_ptr<std::string> raw(proto.release_raw_data());
  return {raw, raw->data()};
}

/// Each entry of a typed field holds `width` bytes of the data in its low end.
template <class Field>
Stored gather(const Field& field, size_t width, const Claim& claim) {
  claim.require(claim.stored_bytes() / width, field.size(), "values");
  const auto memory = allocate(claim.stored_bytes());
  std::byte* next = memory.get();
  for (const auto entry : field) {
    std::memcpy(next, &entry, width);
    if (claim.type == DType::boolean) *next = static_cast<std::byte>(entry != 0);
    next += width;
  }
  return memory;
}

Stored read_typed_field(const onnx::TensorProto& proto, const Claim& claim) {
  switch (claim.type) {
    case DType::float32:
    case DType::complex64: return gather(proto.float_data(), sizeof(float), claim);
    case DType::float64:
    case DType::complex128: return gather(proto.double_data(), sizeof(double), claim);
    case DType::int64: return gather(proto.int64_data(), sizeof(int64_t), claim);
    case DType::uint32:
    case DType::uint64: return gather(proto.uint64_data(), size_of(claim.type), claim);
    default: return gather(proto.int32_data(), size_of(claim.type), claim);
  }
}

Tensor unpack(const Claim& claim, const Stored& stored) {
  auto* bytes = static_cast<uint8_t*>(stored.get());
  if (claim.type == DType::boolean) {
    for (int64_t i = 0; i < claim.count; ++i) bytes[i] = bytes[i] != 0 ? 1 : 0;
  }
  const int bits = traits(claim.type).bits;
  if (bits >= 8) return Tensor::borrow(claim.type, claim.shape, bytes, stored);

  Tensor tensor = uninitialized_tensor(claim.type, claim.shape);
  auto* unpacked = static_cast<uint8_t*>(tensor.mutable_data());
  for (int64_t i = 0; i < claim.count; ++i) {
    // Six bits may lie across two bytes.
    const int pair = bytes[i * bits / 8] | (bytes[(((i + 1) * bits) - 1) / 8] << 8);
    unpacked[i] = (pair >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return tensor;
}

}  // namespace

Tensor borrow_tensor(const onnx::TensorProto& proto, const SharedBytes& bytes,
                     std::string_view raw_data) {
  const Claim claim(proto.data_type(), proto.dims());
  if (claim.type == DType::string) refuse("holds strings as raw data");
  claim.require(claim.stored_bytes(), raw_data.size(), "bytes");
  // Wider integers may decide sizes, and the narrowest types have to be rewritten.
  const bool stays =
      is_floating(claim.type) || claim.type == DType::int8 || claim.type == DType::uint8;
  if (stays && raw_data.size() >= least_borrowed_bytes) {
    return Tensor::borrow(claim.type, claim.shape, raw_data.data(), bytes.lend(raw_data));
  }
  const auto memory = allocate(raw_data.size());
  std::ranges::copy(std::as_bytes(std::span(raw_data)), memory.get());
  return unpack(claim, memory);
}

Tensor take_tensor(onnx::TensorProto& proto, ExternalData& external) {
  const Claim claim(proto.data_type(), proto.dims());
  if (claim.type == DType::string) {
    claim.require(claim.count, proto.string_data_size(), "values");
    return Tensor::of<std::string>(claim.shape,
                                   {proto.string_data().begin(), proto.string_data().end()});
  }
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    const auto [file, offset] = locate(proto, claim, external);
    if (claim.stored_bytes() >= least_borrowed_bytes) {
      return borrow_tensor(proto, file->contents(),
                           file->contents().view().substr(offset, claim.stored_bytes()));
    }
    const auto memory = allocate(claim.stored_bytes());
    file->read(offset, {memory.get(), claim.stored_bytes()});
    return unpack(claim, memory);
  }
  if (traits(claim.type).bits == 6 && proto.raw_data().empty()) {
    // Unlike the other narrow types, these are packed in raw data alone.
    const Stored codes = read_typed_field(proto, Claim(onnx::TensorProto::UINT8, proto.dims()));
    return Tensor::borrow(claim.type, claim.shape, codes.get(), codes);
  }
  return unpack(claim,
                proto.raw_data().empty() ? read_typed_field(proto, claim) : take_raw(proto, claim));
}

size_t dense_bytes(const onnx::SparseTensorProto& proto) {
  const Claim claim(proto.values().data_type(), proto.dims());
  return claim.count * size_of(claim.type);
}

Tensor take_tensor(onnx::SparseTensorProto& proto, ExternalData& external) {
  const Claim claim(proto.values().data_type(), proto.dims());
  const Tensor values = take_tensor(*proto.mutable_values(), external);
  const Tensor indices = take_tensor(*proto.mutable_indices(), external);
  // Indices are either positions in the flattened tensor, or rows of coordinates.
  const Shape extents = indices.shape().size() == 2 ? claim.shape : Shape{claim.count};
  if (claim.type == DType::string || indices.type() != DType::int64 ||
      indices.size() != values.size() * std::ssize(extents)) {
    refuse("is a malformed sparse tensor");
  }

  Tensor dense(claim.type, claim.shape);
  const size_t width = size_of(claim.type);
  const int64_t* index = indices.values<int64_t>().data();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) refuse("has a sparse index outside its shape");
      position = (position * extent) + *index++;
    }
    std::memcpy(static_cast<std::byte*>(dense.mutable_data()) + (position * width),
                static_cast<const std::byte*>(values.data()) + (i * width), width);
  }
  return dense;
}

Tensor outline_tensor(const onnx::TensorProto& proto, ExternalData& external) {
  const Claim claim(proto.data_type(), proto.dims());
  const bool is_external = proto.data_location() == onnx::TensorProto::EXTERNAL;
  if (claim.count <= largest_shape_constant || (!is_external && proto.raw_data().empty())) {
    onnx::TensorProto copy = proto;
    return take_tensor(copy, external);
  }
  if (is_external) {
    locate(proto, claim, external);
  } else {
    claim.require(claim.stored_bytes(), proto.raw_data().size(), "bytes");
  }
  return Tensor::borrow(
      claim.type, claim.shape,
      is_external || !is_arithmetic(claim.type) ? nullptr : proto.raw_data().data());
}

Tensor outline_tensor(const onnx::SparseTensorProto& proto, ExternalData& external) {
  onnx::SparseTensorProto copy = proto;
  return take_tensor(copy, external);
}

}  // namespace onnxrun
