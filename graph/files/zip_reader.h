// Reads the zip archives that NumPy writes. libzip would bring OpenSSL into every wheel for that.
// Errors lack their subject, as in npy.h.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace onnxrun {

struct ZipMember {
  std::string name;
  /// Stored or deflated.
  std::string_view data;
  uint64_t flags;
  uint64_t method;
  uint64_t crc;
};

/// They point into the archive.
std::vector<ZipMember> list_members(std::string_view archive);

/// At most `limit` bytes of a member. Its CRC is checked if it has fewer.
std::string unpack(const ZipMember& member, uint64_t limit);

}  // namespace onnxrun
