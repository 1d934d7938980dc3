#include "graph/files/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <utility>

#include "graph/core/text.h"

namespace onnxrun {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view own_descriptors = "/proc/self/fd";

/// The descriptor of this process that the path stands for, as /dev/stdout does for 1.
std::optional<int> descriptor_behind(const fs::path& path) {
  for (const fs::path& link : follow_links(path)) {
    std::error_code missing;
    if (!fs::equivalent(link.parent_path(), own_descriptors, missing)) continue;
    const std::string number = link.filename();
    int descriptor = -1;
    std::from_chars(number.data(), number.data() + number.size(), descriptor);
    return descriptor;
  }
  return std::nullopt;
}

/// An open file that takes bytes. Its errors speak of `path`, whatever its own name is.
class Sink {
 public:
  Sink(fs::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {
    require(descriptor_ >= 0);
  }
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      require(written >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  void append(const InputFile& file) const {
    for (uint64_t at = 0; at < file.stamp().size; at += InputFile::block_bytes)
      append(file.block_at(at));
  }

  /// Network file systems report a failed write only now.
  void finish() { require(close(std::exchange(descriptor_, -1)) == 0); }

 private:
  void require(bool succeeded) const {
    if (!succeeded) throw system_failure("write", path_, errno);
  }

  fs::path path_;
  int descriptor_;
};

template <class Fill>
void write_in_place(const fs::path& path, const Fill& fill) {
  // Opening a descriptor's file anew would truncate it, even if the shell has it open to append.
  const std::optional<int> inherited = descriptor_behind(path);
  Sink sink(path, inherited ? fcntl(*inherited, F_DUPFD_CLOEXEC, 0)
                            : open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  fill(sink);
  sink.finish();
}

/// Gives `draft` the owner and the mode of `path`. Returns whether it can then pass for that file.
bool can_replace(const fs::path& draft, const fs::path& path) {
  struct stat old{};
  if (stat(path.c_str(), &old) != 0) return true;
  const bool has_access_list = getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
  return old.st_nlink == 1 && !has_access_list &&
         chown(draft.c_str(), old.st_uid, old.st_gid) == 0 &&
         chmod(draft.c_str(), old.st_mode & ALLPERMS) == 0;
}

template <class Fill>
void write_whole(const fs::path& path, const Fill& fill) {
  if (!is_stream(path)) require_overwritable(path);
  if (!takes_draft(path)) return write_in_place(path, fill);
  Draft draft(path);
  Sink sink(path, fcntl(draft.descriptor(), F_DUPFD_CLOEXEC, 0));
  fill(sink);
  sink.finish();
  draft.commit();
}

}  // namespace

bool takes_draft(const fs::path& path) {
  return !is_stream(path) && eaccess(follow_links(path).back().parent_path().c_str(), W_OK) == 0;
}

Draft::Draft(fs::path path) : path_(std::move(path)) {
  static std::atomic<int> serial = 0;
  const fs::path folder = follow_links(path_).back().parent_path();
  name_ = folder / format(".onnxrun-{}-{}.part", getpid(), serial++);
  const mode_t mode = fs::exists(path_) ? 0600 : 0666;
  // A draft without a name goes away with the process. NFS, for one, has no such files.
  if (fs::exists(own_descriptors))
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor_ >= 0) return;
  descriptor_ = open(name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor_ < 0) throw system_failure("write", path_, errno);
  has_name_ = true;
}

Draft::~Draft() {
  close(descriptor_);
  if (has_name_) unlink(name_.c_str());
}

void Draft::commit() {
  const std::string self = format("{}/{}", own_descriptors, descriptor_);
  if (!has_name_ && linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    throw system_failure("write", path_, errno);
  has_name_ = true;
  move_file(name_, path_);
}

bool is_stream(const fs::path& path) {
  std::error_code missing;
  return fs::is_other(path, missing) || descriptor_behind(path).has_value();
}

void require_overwritable(const fs::path& path) {
  struct stat old{};
  if (stat(path.c_str(), &old) != 0) {
    if (errno != ENOENT || path.empty()) throw system_failure("write", path, errno);
    const std::vector<fs::path> links = follow_links(path);
    if (links.size() > 1 && eaccess(links.back().parent_path().c_str(), W_OK) != 0)
      throw system_failure("write", path, errno);
    return;
  }
  if (S_ISDIR(old.st_mode)) throw file_error(path, "is a folder");
  // Root may write anything, but a file that nobody may write is meant to stay.
  if ((old.st_mode & 0222) == 0) throw file_error(path, "is read-only");
  if (eaccess(path.c_str(), W_OK) != 0) throw system_failure("write", path, errno);
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  write_whole(path, [&](const Sink& sink) {
    for (const std::string_view part : parts) sink.append(part);
  });
}

void copy_file(const InputFile& from, const fs::path& to) {
  write_whole(to, [&](const Sink& sink) { sink.append(from); });
}

void move_file(const fs::path& from, const fs::path& to) {
  if (!is_stream(to) && can_replace(from, to) &&
      rename(from.c_str(), follow_links(to).back().c_str()) == 0)
    return;
  const InputFile contents(from);
  unlink(from.c_str());
  write_in_place(to, [&](const Sink& sink) { sink.append(contents); });
}

}  // namespace onnxrun
