// Writing files. As with `cp`, links are followed, and a file that exists keeps its mode and its
// owner. Unlike with `cp`, it is left as it was if the writing fails or the process is killed.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "graph/files/file.h"

namespace onnxrun {

/// Whether bytes go straight into it: a pipe, a device, or an open descriptor such as /dev/stdout.
bool is_stream(const std::filesystem::path& path);

/// Throws if the path leads to a folder or a read-only file, or is a link to where no file can be.
void require_overwritable(const std::filesystem::path& path);

/// Whether a Draft can stand beside it. Else it is written in place.
bool takes_draft(const std::filesystem::path& path);

/// A new file beside `path`, which takes its place once it is complete, and else goes away.
class Draft {
 public:
  explicit Draft(std::filesystem::path path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  int descriptor() const { return descriptor_; }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path name_;
  int descriptor_ = -1;
  bool has_name_ = false;
};

/// Writes the `parts` one after the other.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

void copy_file(const InputFile& from, const std::filesystem::path& to);

/// Gives `to` the contents of `from`, and removes that.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace onnxrun
