// Lays out a zip archive of uncompressed members without copying them. Each header is complete
// before its data, so the archive can go down a pipe.
#pragma once

#include <string>
#include <vector>

#include "graph/files/npy.h"

namespace onnxrun {

class ZipWriter {
 public:
  void add(const std::string& name, Encoded contents);
  /// The archive, in order.
  std::vector<Encoded> finish() &&;

 private:
  std::vector<Encoded> members_;
  std::string directory_;
  uint64_t offset_ = 0;  ///< Of the next member.
};

}  // namespace onnxrun
