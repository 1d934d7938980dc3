// The records are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
#include "graph/files/zip_reader.h"

#include <onnxrun/error.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "graph/core/text.h"

namespace onnxrun {
namespace {

constexpr uint64_t stored_method = 0;
constexpr uint64_t deflate_method = 8;
constexpr uint64_t encrypted_flag = 1;

[[noreturn]] void refuse_archive(std::string_view reason) {
  throw Error(ErrorKind::file, format("is a damaged or cut .npz file ({})", reason));
}

/// Takes fields from the front of some bytes.
class Record {
 public:
  Record(std::string_view bytes, uint64_t offset, std::string_view signature = {}) : rest_(bytes) {
    take(offset);
    if (take(signature.size()) != signature) refuse_archive("a record is not where it should be");
  }

  bool is_done() const { return rest_.empty(); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) refuse_archive("a record reaches beyond the end");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  /// Little-endian.
  uint64_t number(int width) {
    uint64_t value = 0;
    for (int shift = 0; const unsigned char byte : take(width))
      value |= uint64_t{byte} << std::exchange(shift, shift + 8);
    return value;
  }

 private:
  std::string_view rest_;
};

std::string_view central_directory(std::string_view archive) {
  constexpr size_t end_bytes = 22;
  constexpr size_t locator_bytes = 20;
  const size_t end = archive.size() < end_bytes
                         ? std::string_view::npos
                         : archive.rfind("PK\x05\x06", archive.size() - end_bytes);
  if (end == std::string_view::npos) refuse_archive("it has no directory");
  const bool is_zip64 =
      end >= locator_bytes && archive.substr(end - locator_bytes).starts_with("PK\x06\x07");
  const uint64_t last = is_zip64 ? Record(archive, end - 12).number(8) : end;
  Record record(archive, last, is_zip64 ? "PK\x06\x06" : "PK\x05\x06");
  record.take(is_zip64 ? 36 : 8);
  const uint64_t size = record.number(is_zip64 ? 8 : 4);
  const uint64_t offset = record.number(is_zip64 ? 8 : 4);
  // After `cat a.npz b.npz`, the offsets of the second would lead into the first.
  if (offset + size != last) refuse_archive("its directory is not at its end");
  return Record(archive, offset).take(size);
}

/// A field that is all ones has its value among the extra fields, in this order.
void widen(std::string_view extras, std::initializer_list<uint64_t*> fields) {
  for (Record all(extras, 0); !all.is_done();) {
    const uint64_t kind = all.number(2);
    Record extra(all.take(all.number(2)), 0);
    for (uint64_t* field : fields) {
      if (kind == 1 && *field == UINT32_MAX) *field = extra.number(8);
    }
  }
}

std::string inflate_up_to(std::string_view data, uint64_t limit) {
  constexpr uint64_t block = 1 << 20;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(data.data()));
  // It grows only as the bytes really arrive.
  std::string bytes;
  for (int status = Z_OK; status != Z_STREAM_END && bytes.size() < limit;) {
    stream.avail_in = std::min(data.size() - stream.total_in, block);
    stream.avail_out = std::min(limit - bytes.size(), block);
    bytes.resize(bytes.size() + stream.avail_out);
    stream.next_out = reinterpret_cast<Bytef*>(&bytes[stream.total_out]);
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw Error(ErrorKind::file, format("is damaged ({})", zError(status)));
    bytes.resize(stream.total_out);
  }
  return bytes;
}

}  // namespace

std::vector<ZipMember> list_members(std::string_view archive) {
  std::vector<ZipMember> members;
  for (Record entry(central_directory(archive), 0); !entry.is_done();) {
    if (entry.take(4) != "PK\x01\x02") refuse_archive("its directory holds something else");
    ZipMember& member = members.emplace_back();
    entry.take(4);  // Versions.
    member.flags = entry.number(2);
    member.method = entry.number(2);
    entry.take(4);  // The time and the date.
    member.crc = entry.number(4);
    uint64_t packed_size = entry.number(4);
    uint64_t size = entry.number(4);
    const uint64_t name_bytes = entry.number(2);
    const uint64_t extra_bytes = entry.number(2);
    const uint64_t comment_bytes = entry.number(2);
    entry.take(8);  // The disk and the attributes.
    uint64_t offset = entry.number(4);
    member.name = entry.take(name_bytes);
    widen(entry.take(extra_bytes), {&size, &packed_size, &offset});
    entry.take(comment_bytes);

    // The local header may lack the sizes, and has extra fields of its own.
    Record local(archive, offset, "PK\x03\x04");
    local.take(22);
    const uint64_t local_name_bytes = local.number(2);
    local.take(local_name_bytes + local.number(2));
    member.data = local.take(packed_size);
  }
  return members;
}

std::string unpack(const ZipMember& member, uint64_t limit) {
  if ((member.flags & encrypted_flag) != 0) throw Error(ErrorKind::file, "is encrypted");
  if (member.method != stored_method && member.method != deflate_method)
    throw Error(ErrorKind::file, "is compressed in a way that NumPy does not write");
  std::string bytes = member.method == stored_method ? std::string(member.data.substr(0, limit))
                                                     : inflate_up_to(member.data, limit);
  if (bytes.size() < limit &&
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != member.crc)
    throw Error(ErrorKind::file, "is damaged (CRC error)");
  return bytes;
}

}  // namespace onnxrun
