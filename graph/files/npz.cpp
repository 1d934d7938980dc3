#include "graph/files/npz.h"

#include <onnxrun/error.h>

#include "graph/core/limits.h"
#include "graph/core/text.h"
#include "graph/files/zip_reader.h"
#include "graph/files/zip_writer.h"

namespace onnxrun {
namespace {

constexpr std::string_view suffix = ".npy";

/// Inflates no more than the array's own header asks for, and takes that from `allowance`.
std::string read_member(const ZipMember& member, uint64_t& allowance) {
  constexpr uint64_t longest_header = 1 << 17;
  const uint64_t size = npy_file_size(unpack(member, longest_header));
  if (size > allowance)
    throw Error(ErrorKind::file, format("would unpack to {} bytes, beyond the limit for a file of "
                                        "this size; save it uncompressed",
                                        size));
  allowance -= size;
  std::string bytes = unpack(member, size + 1);
  if (bytes.size() > size) throw Error(ErrorKind::file, "is longer than its header says");
  return bytes;
}

}  // namespace

bool is_npz(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

NamedTensors decode_npz(std::string_view bytes, const TypeHint& hint) {
  uint64_t allowance = std::max(limits::unpacked_bytes, limits::unpacked_ratio * bytes.size());
  NamedTensors tensors;
  for (const ZipMember& member : list_members(bytes)) {
    std::string name = member.name;
    // What archivers add when a file is packed again.
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    try {
      const DType opaque_type = hint ? hint(name) : DType::undefined;
      tensors.set(name, decode_npy(read_member(member, allowance), opaque_type));
    } catch (const Error& error) {
      throw Error(error.kind(), format("has a member {} that {}", quote(name), error.what()));
    }
  }
  return tensors;
}

std::vector<Encoded> encode_npz(const NamedTensors& tensors) {
  ZipWriter zip;
  for (const auto& [name, tensor] : tensors)
    zip.add(name + std::string(suffix), encode_npy(tensor));
  return std::move(zip).finish();
}

}  // namespace onnxrun
