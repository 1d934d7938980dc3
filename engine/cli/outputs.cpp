#include "engine/cli/outputs.h"

#include <unistd.h>

#include <cctype>
#include <set>

#include "graph/file.h"
#include "graph/text.h"

namespace onnxrun::cli {
namespace fs = std::filesystem;
namespace {

bool is_array_file(const fs::path& path) {
  return path.extension() == ".npy" || path.extension() == ".npz";
}

/// "out/" and "out" are the same folder.
fs::path parent_of(const fs::path& path) {
  const fs::path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  return parent.empty() ? "." : parent;
}

/// A tensor's name may be anything, "../x" included, so only its harmless characters are kept.
std::string file_name(std::string name, std::set<std::string>& taken) {
  constexpr size_t longest = 200;
  name.resize(std::min(name.size(), longest));
  for (char& letter : name) {
    const bool inner_dot = letter == '.' && &letter != name.data();
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '-' && !inner_dot)
      letter = '_';
  }
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy) unique = format("{}_{}", name, copy);
  return unique + ".npy";
}

void write_folder(const fs::path& folder, const Outputs& outputs) {
  const bool exists = fs::is_directory(folder);
  const fs::path draft =
      (exists ? folder : parent_of(folder)) / format(".onnxrun-{}.part", getpid());
  try {
    fs::create_directory(draft);
    std::set<std::string> taken;
    std::vector<std::string> files;
    for (const auto& [name, tensor] : outputs) {
      const std::string& file = files.emplace_back(file_name(name, taken));
      if (fs::is_directory(folder / file)) throw file_error(folder / file, "is a folder");
      save_npy(draft / file, tensor);
    }
    if (!exists) return fs::rename(draft, folder);
    for (const std::string& file : files) fs::rename(draft / file, folder / file);
    fs::remove(draft);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
}

}  // namespace

void require_writable(const fs::path& path, size_t output_count) {
  if (path.extension() == ".npy" && output_count != 1) {
    throw file_error(path, format("can hold one array, but there are {}; name a .npz or a folder, "
                                  "or choose one with --fetch",
                                  output_count));
  }
  std::error_code ignored;
  if (!fs::is_directory(parent_of(path), ignored))
    throw file_error(path, "cannot be written: its folder does not exist");
  if (!is_array_file(path) && !fs::is_directory(path, ignored) &&
      (fs::exists(path, ignored) || path.has_extension())) {
    throw file_error(path,
                     "is not a .npy, a .npz or a folder; end the name of a new folder with '/'");
  }
}

void write_outputs(const fs::path& path, const Outputs& outputs) {
  if (path.extension() == ".npy") return save_npy(path, outputs[0]);
  if (path.extension() == ".npz") return save_npz(path, outputs);
  try {
    write_folder(path, outputs);
  } catch (const fs::filesystem_error& error) {
    throw file_error(path, "cannot be written: " + error.code().message());
  }
}

}  // namespace onnxrun::cli
