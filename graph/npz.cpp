#include "graph/npz.h"

#include <onnxrun/error.h>
#include <zip.h>

#include <memory>

#include "graph/limits.h"
#include "graph/text.h"
#include "graph/zip_writer.h"

namespace onnxrun {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

constexpr std::string_view suffix = ".npy";

[[noreturn]] void refuse(std::string_view complaint, std::string_view reason) {
  throw Error(ErrorKind::file, format("{} ({})", complaint, reason));
}

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const Source& source) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), ZIP_RDONLY, &error), zip_discard);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) refuse("is a damaged or cut .npz file", reason);
  zip_source_keep(source.get());  // The archive has taken the caller's reference.
  return archive;
}

/// Appends up to `limit` bytes, growing only as they really arrive.
void read_into(std::string& bytes, zip_file_t* member, uint64_t limit) {
  constexpr uint64_t block = 1 << 20;
  while (limit > 0) {
    const size_t filled = bytes.size();
    bytes.resize(filled + std::min(limit, block));
    const zip_int64_t count = zip_fread(member, &bytes[filled], bytes.size() - filled);
    if (count < 0) refuse("is damaged", zip_file_strerror(member));
    bytes.resize(filled + count);
    if (count == 0) return;
    limit -= count;
  }
}

/// Inflates no more than the array's own header asks for, and takes that from `allowance`.
std::string read_member(zip_t* archive, zip_uint64_t index, uint64_t& allowance) {
  constexpr uint64_t longest_header = 1 << 17;
  const Member member(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) refuse("cannot be unpacked", zip_strerror(archive));
  std::string bytes;
  read_into(bytes, member.get(), longest_header);
  const uint64_t size = npy_file_size(bytes);
  if (size > allowance)
    throw Error(ErrorKind::file, format("would unpack to {} bytes, beyond the limit for a file of "
                                        "this size; save it uncompressed",
                                        size));
  allowance -= size;
  // Asking for one byte more reaches the end, which is where libzip checks the CRC.
  if (bytes.size() <= size) read_into(bytes, member.get(), size + 1 - bytes.size());
  if (bytes.size() > size) throw Error(ErrorKind::file, "is longer than its header says");
  return bytes;
}

}  // namespace

bool is_npz(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

NamedTensors decode_npz(std::string_view bytes, const TypeHint& hint) {
  const Source source = source_of(bytes);
  const Archive archive = open_archive(source);
  uint64_t allowance = std::max(limits::unpacked_bytes, limits::unpacked_ratio * bytes.size());
  NamedTensors tensors;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    const char* member_name = zip_get_name(archive.get(), index, 0);
    std::string name = member_name != nullptr ? member_name : "";
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    try {
      const DType opaque_type = hint ? hint(name) : DType::undefined;
      tensors.set(name, decode_npy(read_member(archive.get(), index, allowance), opaque_type));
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
