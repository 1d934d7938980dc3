// Reading files, with errors that name the file and the reason.
#pragma once

#include <onnxrun/error.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onnxrun {

/// An Error that reads "'path' complaint".
Error file_error(const std::filesystem::path& path, std::string_view complaint);

/// An Error that reads "cannot verb 'path'", with the reason that `errno` has for that `code`.
Error system_failure(std::string_view verb, const std::filesystem::path& path, int code);

/// The absolute path, and then the target of each symbolic link in turn. The last need not exist.
std::vector<std::filesystem::path> follow_links(const std::filesystem::path& path);

/// Tells whether a file is still the one that was read earlier.
struct FileStamp {
  std::filesystem::path path;
  uint64_t size = 0;
  uint64_t inode = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

/// Bytes that stay valid while they, or a part that was lent, are held.
class SharedBytes {
 public:
  SharedBytes() = default;
  /// The caller keeps `bytes` alive.
  explicit SharedBytes(std::string_view bytes) : bytes_(bytes) {}

  std::string_view view() const { return bytes_; }
  /// An owner for a part of the view. If that is mapped, its pages are dropped with its last copy.
  std::shared_ptr<const void> lend(std::string_view part) const;

 private:
  friend class InputFile;

  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
  bool is_mapped_ = false;
};

class InputFile {
 public:
  static constexpr size_t block_bytes = size_t{1} << 20;

  explicit InputFile(const std::filesystem::path& path);
  /// Stands in for a file. The caller keeps `contents` alive.
  InputFile(const std::filesystem::path& name, std::string_view contents);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const FileStamp& stamp() const { return stamp_; }

  /// Fills `destination` from `offset` on.
  void read(uint64_t offset, std::span<std::byte> destination) const;
  /// The `block_bytes` from `offset` on, or as many as are left.
  std::string block_at(uint64_t offset) const;
  /// Everything up to the end. It works on pipes too.
  std::string read_all() const;
  /// The same without a copy, where the file can be mapped.
  const SharedBytes& contents() const;

 private:
  int descriptor_;
  FileStamp stamp_;
  mutable std::optional<SharedBytes> contents_;
};

bool have_same_contents(const InputFile& a, const InputFile& b);

/// What well-known kind of file begins like this, as "a zip archive", or empty.
std::string_view recognize(std::string_view bytes);

/// Whether it is the stub of Git LFS or a web page, which stand where a file was not fetched.
bool is_failed_download(std::string_view bytes);

}  // namespace onnxrun
