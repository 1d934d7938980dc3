// An ONNX file that is being edited. Edits go to its own messages rather than through the IR, so
// whatever the IR does not know, such as metadata, functions and comments, stays as it is.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace onnxrun {

class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& path);
  ModelFile(const ModelFile& other);
  ModelFile& operator=(const ModelFile&) = delete;
  ~ModelFile();

  /// The model as it now stands, with large weights that are valid until the next `tidy`, or have
  /// no data. Edits name the nodes and values of the latest outline, or of one that was made from
  /// the same contents.
  Model outline();
  /// With all its weights.
  Model load() const;

  /// These return the name of the new tensor, which resembles `hint`.
  std::string add_constant(const std::string& hint, const std::vector<int64_t>& values,
                           const Shape& shape);
  /// Adds a node with one output to the graph of `neighbour`.
  std::string add_node(const Node& neighbour, const std::string& hint, std::string_view op,
                       const std::vector<std::string>& inputs, const Attributes& attributes = {});

  void set_input(const Node& node, size_t index, const std::string& tensor);
  /// Of integers, or of lists of them.
  void set_attributes(const Node& node, const Attributes& attributes);
  /// Puts the nodes of a branch in the place of its If. Nodes inside it then need a new outline.
  void inline_branch(const Node& node, std::string_view role);

  /// Keeps the first of the weights of a graph that have one name. Throws if they differ.
  void drop_repeated_weights();

  /// Replaces or adds the annotation of each of these tensors, wherever their graph has it.
  void declare(const Model& outline, const std::vector<std::pair<ValueId, Declaration>>& tensors);

  /// Drops what the edits have left unused, or with `everything`, all that is unused. Then meets
  /// the formal demands of ONNX's checker: nodes in order, and graphs with names.
  void tidy(bool everything = false);

  /// Whether writing to `path` would destroy the original or its external data.
  bool is_stored_in(const std::filesystem::path& path);
  /// Writes whole or not at all. External data is copied if `path` is in another folder.
  void save(const std::filesystem::path& path);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onnxrun
