// The records are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
#include "graph/files/zip_writer.h"

#include <onnxrun/error.h>
#include <zlib.h>

#include <algorithm>

#include "graph/core/text.h"

namespace onnxrun {
namespace {

/// The versions that a reader needs.
constexpr uint64_t plain_version = 20;
constexpr uint64_t zip64_version = 45;
constexpr uint64_t utf8_flag = 1 << 11;
/// 1 January 1980, so that equal arrays give equal files.
constexpr uint64_t earliest_date = (1 << 5) | 1;

/// Little-endian fields of `width` bytes. One that overflows is all ones, which points to Zip64.
template <int width>
std::string fields(std::initializer_list<uint64_t> values) {
  std::string bytes;
  for (uint64_t value : values) {
    value = std::min(value, UINT64_MAX >> (64 - (8 * width)));
    for (int i = 0; i < width; ++i, value >>= 8) bytes += static_cast<char>(value);
  }
  return bytes;
}

std::string zip64_extra(std::initializer_list<uint64_t> values) {
  return fields<2>({1, 8 * values.size()}) + fields<8>(values);
}

uint64_t checksum(const Encoded& contents) {
  uLong crc = 0;
  for (const std::string_view part : {std::string_view(contents.head), contents.data}) {
    // To zlib, a null pointer means that it should start again.
    if (!part.empty()) crc = crc32_z(crc, reinterpret_cast<const Bytef*>(part.data()), part.size());
  }
  return crc;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (take_code_point(text) < 0) return false;
  }
  return true;
}

}  // namespace

void ZipWriter::add(const std::string& name, Encoded contents) {
  if (name.find('\0') != std::string::npos || name.size() > UINT16_MAX) {
    throw Error(ErrorKind::file,
                format("cannot be written (a zip cannot hold the name {})", quote(name)));
  }
  const uint64_t size = contents.head.size() + contents.data.size();
  const bool is_large = std::max(size, offset_) >= UINT32_MAX;
  const auto short_form = [&](uint64_t value) { return is_large ? UINT32_MAX : value; };
  const std::string local_extra = is_large ? zip64_extra({size, size}) : "";
  const std::string central_extra = is_large ? zip64_extra({size, size, offset_}) : "";
  // The version, the flags, no compression, the time, the date, the CRC and the two sizes.
  const std::string description =
      fields<2>({is_large ? zip64_version : plain_version, is_utf8(name) ? utf8_flag : 0, 0, 0,
                 earliest_date}) +
      fields<4>({checksum(contents), short_form(size), short_form(size)});

  // The zeros stand for no comment, the first disk, and no attributes.
  directory_ += "PK\x01\x02" + fields<2>({zip64_version}) + description +
                fields<2>({name.size(), central_extra.size(), 0, 0, 0}) +
                fields<4>({0, short_form(offset_)}) + name + central_extra;
  contents.head.insert(0, "PK\x03\x04" + description +
                              fields<2>({name.size(), local_extra.size()}) + name + local_extra);
  offset_ += contents.head.size() + contents.data.size();
  members_.push_back(std::move(contents));
}

std::vector<Encoded> ZipWriter::finish() && {
  const uint64_t count = members_.size();
  const uint64_t size = directory_.size();
  if (count >= UINT16_MAX || std::max(size, offset_) >= UINT32_MAX) {
    const std::string end = fields<2>({zip64_version, zip64_version}) + fields<4>({0, 0}) +
                            fields<8>({count, count, size, offset_});
    directory_ += "PK\x06\x06" + fields<8>({end.size()}) + end;
    directory_ += "PK\x06\x07" + fields<4>({0}) + fields<8>({offset_ + size}) + fields<4>({1});
  }
  directory_ +=
      "PK\x05\x06" + fields<2>({0, 0, count, count}) + fields<4>({size, offset_}) + fields<2>({0});
  members_.push_back({std::move(directory_)});
  return std::move(members_);
}

}  // namespace onnxrun
