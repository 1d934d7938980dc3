#include "graph/files/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <system_error>

#include "graph/core/rounding.h"
#include "graph/core/text.h"

namespace onnxrun {
namespace {

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

bool is_web_page(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  const auto begins = [&](std::string_view tag) {
    return std::ranges::equal(bytes.substr(0, tag.size()), tag, {},
                              [](unsigned char letter) { return std::tolower(letter); });
  };
  return begins("<!doctype") || begins("<html") || begins("<!-- ");
}

}  // namespace

Error file_error(const std::filesystem::path& path, std::string_view complaint) {
  return {ErrorKind::file, format("{} {}", quote(path.native()), complaint)};
}

Error system_failure(std::string_view verb, const std::filesystem::path& path, int code) {
  return {ErrorKind::file, format("cannot {} {}: {}", verb, quote(path.native()),
                                  std::generic_category().message(code))};
}

std::vector<std::filesystem::path> follow_links(const std::filesystem::path& path) {
  constexpr size_t most_links = 40;  // As in Linux, which refuses to open a longer chain.
  std::vector chain = {std::filesystem::absolute(path)};
  for (std::error_code no_link; chain.size() <= most_links;) {
    const std::filesystem::path target = std::filesystem::read_symlink(chain.back(), no_link);
    if (no_link) break;
    chain.push_back(chain.back().parent_path() / target);
  }
  return chain;
}

InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw system_failure("read", path, errno);
  struct stat status{};
  fstat(descriptor_, &status);
  stamp_ = {path, static_cast<uint64_t>(status.st_size), status.st_ino,
            (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec};
}

InputFile::InputFile(const std::filesystem::path& name, std::string_view contents)
    : descriptor_(-1), stamp_{name, contents.size()}, contents_(contents) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::read(uint64_t offset, std::span<std::byte> destination) const {
  if (descriptor_ < 0) {
    contents().view().copy(reinterpret_cast<char*>(destination.data()), destination.size(), offset);
    return;
  }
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

std::string InputFile::block_at(uint64_t offset) const {
  std::string block(std::min<uint64_t>(block_bytes, stamp_.size - offset), '\0');
  read(offset, std::as_writable_bytes(std::span(block)));
  return block;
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

const SharedBytes& InputFile::contents() const {
  if (contents_) return *contents_;
  SharedBytes bytes;
  const size_t size = stamp_.size;
  void* mapping =
      size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0) : MAP_FAILED;
  if (mapping != MAP_FAILED) {
    bytes.bytes_ = {static_cast<const char*>(mapping), size};
    bytes.owner_ = std::shared_ptr<void>(mapping, [size](void* start) { munmap(start, size); });
    bytes.is_mapped_ = true;
  } else {
    const auto copy = std::make_shared<std::string>(read_all());
    bytes.bytes_ = *copy;
    bytes.owner_ = copy;
  }
  return contents_.emplace(std::move(bytes));
}

std::shared_ptr<const void> SharedBytes::lend(std::string_view part) const {
  if (!is_mapped_) return owner_;
  // The kernel maps the pages around a fault too. Whoever still needs them gets them back unasked.
  constexpr size_t around = size_t{2} << 20;
  const size_t begin = (part.data() - bytes_.data()) / around * around;
  const size_t end = std::min<size_t>(round_up(part.end() - bytes_.begin(), around), bytes_.size());
  return {part.begin(), [owner = owner_, start = const_cast<char*>(&bytes_[begin]),
                         size = end - begin](const void*) { madvise(start, size, MADV_DONTNEED); }};
}

bool have_same_contents(const InputFile& a, const InputFile& b) {
  if (a.stamp().size != b.stamp().size) return false;
  for (uint64_t at = 0; at < a.stamp().size; at += InputFile::block_bytes) {
    if (a.block_at(at) != b.block_at(at)) return false;
  }
  return true;
}

bool is_failed_download(std::string_view bytes) {
  return is_lfs_pointer(bytes) || is_web_page(bytes);
}

std::string_view recognize(std::string_view bytes) {
  const auto has = [&](size_t offset, std::string_view magic) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(magic);
  };
  if (bytes.empty()) return "an empty file";
  if (has(0, "\x93NUMPY")) return "a NumPy array";
  if (has(0, "PK\x03\x04")) return "a zip archive, such as a .npz or a PyTorch checkpoint";
  if (is_lfs_pointer(bytes)) return "a Git LFS pointer (run `git lfs pull`)";
  if (is_web_page(bytes)) return "an HTML page";
  if (has(0, "\x1f\x8b") || has(257, "ustar")) return "a gzip or tar archive (unpack it)";
  if (has(0, "\x89HDF")) return "an HDF5 file";
  if (has(0, "\x89PNG") || has(0, "\xff\xd8\xff")) return "an image";
  if (has(4, "TFL3")) return "a TensorFlow Lite model";
  if (has(4, "ORTM")) return "a model in ONNX Runtime's own .ort format";
  if (has(5, {"\0\0\0{\"", 5})) return "a safetensors file, which holds only weights";
  if (has(0, "\x80\x02") || has(0, "\x80\x04") || has(0, "\x80\x05")) return "a Python pickle";
  return {};
}

}  // namespace onnxrun
