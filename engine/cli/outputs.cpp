#include "engine/cli/outputs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <set>

#include "engine/cli/signals.h"
#include "engine/cli/terminal.h"
#include "graph/core/text.h"
#include "graph/files/output_file.h"

namespace onnxrun::cli {
namespace fs = std::filesystem;
namespace {

bool is_array_file(const fs::path& path) {
  return path.extension() == ".npy" || path.extension() == ".npz";
}

/// "out/" and "out" are the same folder.
fs::path without_slash(const fs::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

fs::path parent_of(const fs::path& path) {
  const fs::path parent = without_slash(path).parent_path();
  return parent.empty() ? "." : parent;
}

/// A tensor's name may be anything, "../x" included, so only its harmless characters are kept.
std::string harmless(std::string_view name) {
  constexpr size_t longest = 200;
  std::string stem;
  while (!name.empty() && stem.size() < longest) {
    const int32_t code = take_code_point(name);
    const bool is_plain = is_printable(code) && (code >= 0x80 || std::isalnum(code) != 0);
    append_utf8(stem, is_plain || code == '-' || (code == '.' && !stem.empty()) ? code : '_');
  }
  return stem;
}

/// A name that needs no change keeps its file, so that no other output can be mistaken for it.
std::vector<std::string> file_names(const Outputs& outputs) {
  std::set<std::string> taken;
  for (const auto& [name, tensor] : outputs) taken.insert(name);
  std::vector<std::string> files;
  for (const auto& [name, tensor] : outputs) {
    const std::string stem = harmless(name);
    std::string unique = stem;
    for (int copy = 2; stem != name && !taken.insert(unique).second; ++copy)
      unique = format("{}_{}", stem, copy);
    files.push_back(unique + ".npy");
  }
  return files;
}

/// Errors speak of the file that the user will look for.
void save_draft(const fs::path& draft, const fs::path& destination, const Tensor& tensor) {
  try {
    save_npy(draft, tensor);
  } catch (const Error& error) {
    std::string message = error.what();
    const std::string subject = quote(draft.native());
    if (const size_t at = message.find(subject); at != std::string::npos)
      message.replace(at, subject.size(), quote(destination.native()));
    throw Error(error.kind(), message);
  }
}

/// No file gets its name before all are complete.
void write_together(const fs::path& folder, const std::vector<std::string>& files,
                    const Outputs& outputs) {
  const bool exists = fs::is_directory(folder);
  const fs::path target = follow_links(without_slash(folder)).back();
  const fs::path draft =
      (exists ? folder : parent_of(target)) / format(".onnxrun-{}.part", getpid());
  const DeferredSignals signals;
  try {
    fs::create_directory(draft);
    for (size_t i = 0; i < files.size(); ++i) {
      save_draft(draft / files[i], folder / files[i], outputs[i]);
      DeferredSignals::stop_if_asked();
    }
    if (!exists) return fs::rename(draft, target);
    for (const std::string& file : files) move_file(draft / file, folder / file);
    fs::remove(draft);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
}

void write_folder(const fs::path& folder, const Outputs& outputs) {
  const std::vector<std::string> files = file_names(outputs);
  const bool is_closed = fs::is_directory(folder) && eaccess(folder.c_str(), W_OK) != 0;
  const auto leads_to_stream = [&](const std::string& file) { return is_stream(folder / file); };
  for (const std::string& file : files) require_overwritable(folder / file);
  if (is_closed || std::ranges::any_of(files, leads_to_stream)) {
    for (size_t i = 0; i < files.size(); ++i) save_npy(folder / files[i], outputs[i]);
  } else {
    write_together(folder, files, outputs);
  }
  for (size_t i = 0; const auto& [name, tensor] : outputs) {
    const std::string& file = files[i++];
    if (file != name + ".npy")
      print_note(format("output {} is in {}", quote(name), quote((folder / file).native())));
  }
}

}  // namespace

void claim_standard_output(std::string& path, bool is_binary) {
  if (path == "-") path = "/dev/stdout";
  struct stat named{};
  struct stat standard{};
  if (stat(path.c_str(), &named) != 0 || fstat(STDOUT_FILENO, &standard) != 0 ||
      named.st_dev != standard.st_dev || named.st_ino != standard.st_ino)
    return;
  if (is_binary && isatty(STDOUT_FILENO) != 0)
    throw file_error(path, "is a terminal; send binary data to a file or a pipe");
  print_results_to_stderr();
}

void require_writable(const fs::path& path, size_t output_count) {
  if (path.extension() == ".npy" && output_count != 1) {
    throw file_error(path, format("can hold one array, but there are {}; name a .npz or a folder, "
                                  "or choose one with --fetch",
                                  output_count));
  }
  if (is_stream(path)) return;
  if (is_array_file(path)) require_overwritable(path);
  std::error_code ignored;
  if (!fs::is_directory(parent_of(path), ignored))
    throw file_error(path, "cannot be written: its folder does not exist");
  if (!is_array_file(path) && !fs::is_directory(path, ignored) &&
      (fs::exists(without_slash(path), ignored) || path.has_extension())) {
    throw file_error(path,
                     "is not a .npy, a .npz or a folder; end the name of a new folder with '/'");
  }
}

fs::path draft_place(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? path / "result.npy" : without_slash(path);
}

void write_outputs(const fs::path& path, const Outputs& outputs) {
  require_writable(path, outputs.size());
  if (is_array_file(path) || is_stream(path)) {
    const bool is_single = is_array_file(path) ? path.extension() == ".npy" : outputs.size() == 1;
    return is_single ? save_npy(path, outputs[0]) : save_npz(path, outputs);
  }
  try {
    write_folder(path, outputs);
  } catch (const fs::filesystem_error& error) {
    throw file_error(path, "cannot be written: " + error.code().message());
  }
}

}  // namespace onnxrun::cli
