#include "graph/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "graph/text.h"

namespace onnxrun {
namespace {

Error system_failure(std::string_view verb, const std::filesystem::path& path, int code) {
  return {ErrorKind::file, format("cannot {} {}: {}", verb, quote(path.native()),
                                  std::generic_category().message(code))};
}

/// Returns 0, or the error number.
int write_and_close(int descriptor, std::initializer_list<std::string_view> parts) {
  int failure = 0;
  for (std::string_view part : parts) {
    while (failure == 0 && !part.empty()) {
      const ssize_t written = write(descriptor, part.data(), part.size());
      if (written >= 0) {
        part.remove_prefix(written);
      } else if (errno != EINTR) {
        failure = errno;
      }
    }
  }
  return close(descriptor) != 0 && failure == 0 ? errno : failure;
}

/// Writes a draft and renames it. Returns 0, or the error number.
int replace(const std::filesystem::path& path, mode_t permissions,
            std::initializer_list<std::string_view> parts) {
  static std::atomic<int> serial = 0;
  const auto draft = path.parent_path() / format(".onnxrun-{}-{}.part", getpid(), serial++);
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
  if (descriptor < 0) return errno;
  int failure = write_and_close(descriptor, parts);
  if (failure == 0 && rename(draft.c_str(), path.c_str()) != 0) failure = errno;
  if (failure != 0) unlink(draft.c_str());
  return failure;
}

}  // namespace

Error file_error(const std::filesystem::path& path, std::string_view complaint) {
  return {ErrorKind::file, format("{} {}", quote(path.native()), complaint)};
}

InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw system_failure("read", path, errno);
  struct stat status{};
  fstat(descriptor_, &status);
  stamp_ = {path, static_cast<uint64_t>(status.st_size), status.st_ino,
            (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec};
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(uint64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count =
        pread(descriptor_, destination.data(), destination.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw system_failure("read", stamp_.path, errno);
    if (count == 0) throw file_error(stamp_.path, "shrank while it was being read");
    offset += count;
    destination = destination.subspan(count);
  }
}

std::string InputFile::read_all() const {
  // The spare byte lets a regular file show its end without growing the string.
  std::string bytes(stamp_.size + 1, '\0');
  size_t filled = 0;
  while (true) {
    if (filled == bytes.size()) bytes.resize(2 * filled);
    const ssize_t count = ::read(descriptor_, &bytes[filled], bytes.size() - filled);
    if (count == 0) break;
    if (count > 0) {
      filled += count;
    } else if (errno != EINTR) {
      throw system_failure("read", stamp_.path, errno);
    }
  }
  bytes.resize(filled);
  return bytes;
}

void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  int failure = 0;
  if (exists && !S_ISREG(old.st_mode)) {
    // Renaming would put a file in the place of a pipe or a device.
    const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    failure = descriptor < 0 ? errno : write_and_close(descriptor, parts);
  } else {
    std::error_code missing;
    const auto behind_links = std::filesystem::canonical(path, missing);
    failure = replace(missing ? path : behind_links, exists ? old.st_mode & 0777 : 0666, parts);
  }
  if (failure != 0) throw system_failure("write", path, failure);
}

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

std::string_view recognize(std::string_view bytes) {
  const auto has = [&](size_t offset, std::string_view magic) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(magic);
  };
  if (bytes.empty()) return "an empty file";
  if (has(0, "\x93NUMPY")) return "a NumPy array";
  if (has(0, "PK\x03\x04")) return "a zip archive, such as a .npz or a PyTorch checkpoint";
  if (is_lfs_pointer(bytes)) return "a Git LFS pointer (run `git lfs pull`)";
  if (has(0, "<!") || has(0, "<html")) return "an HTML page";
  if (has(0, "\x89HDF")) return "an HDF5 file";
  if (has(0, "\x89PNG") || has(0, "\xff\xd8\xff")) return "an image";
  if (has(4, "TFL3")) return "a TensorFlow Lite model";
  if (has(4, "ORTM")) return "a model in ONNX Runtime's own .ort format";
  if (has(0, "\x80\x02") || has(0, "\x80\x04") || has(0, "\x80\x05")) return "a Python pickle";
  return {};
}

}  // namespace onnxrun
