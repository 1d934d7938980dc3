#pragma once

#include <string>
#include <vector>

namespace onnxrun {

/// One place where a file breaks the standard, or where its exporter has slipped.
struct Breach {
  /// "Gemm 'dense'"
  std::string subject;
  /// Follows the subject: "gets a vector as A".
  std::string complaint;
  /// What has been done about it: "A becomes a row". Empty if nothing could be.
  std::string remedy;
  std::string node;
  std::vector<std::string> tensors;
  /// Else it is only other runtimes that refuse the file.
  bool stops_every_run = false;
  /// The file was sound here, and changes only for the sake of another remedy.
  bool is_side_effect = false;
  /// The remedy changes what the nodes compute.
  bool changes_results = false;
  /// It leaves the meaning of the file in doubt, so that no repair can be trusted.
  bool is_ambiguous = false;

  bool is_mended() const { return !remedy.empty(); }
};

}  // namespace onnxrun
