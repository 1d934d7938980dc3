// An ONNX file that is being edited. Edits go to its own messages rather than through the IR, so
// whatever the IR does not know, such as metadata, functions and comments, stays as it is.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "graph/ir/ir.h"
#include "graph/onnx/breach.h"

namespace onnxrun {

class ModelFile {
 public:
  /// The outlines of one that `is_to_be_mended` may have attributes of other opsets.
  explicit ModelFile(const std::filesystem::path& path, bool is_to_be_mended = false);
  ModelFile(const ModelFile& other);
  ModelFile& operator=(const ModelFile&) = delete;
  ~ModelFile();

  /// The model as it now stands, with large weights that are valid until the next `tidy`, or have
  /// no data. Edits name the nodes and values of the latest outline, or of one that was made from
  /// the same contents.
  Model outline();
  /// With all its weights.
  Model load() const;
  /// Likewise, as it was before any edit.
  Model load_original() const;

  /// See names.h. It needs no outline.
  std::vector<Breach> mend_names();

  /// Before opset 12, a Constant node must hold its value as a tensor.
  std::vector<Breach> mend_constants();

  int64_t ir_version() const;
  /// That of the standard operators, if the file names one.
  std::optional<int64_t> opset() const;
  /// Changes the number, and no node.
  void set_opset(int64_t version);
  bool has_functions() const;

  /// These return the name of the new tensor, which resembles `hint`.
  std::string add_constant(const std::string& hint, const Tensor& value);
  /// Adds a node with one output to the graph of `neighbour`.
  std::string add_node(const Node& neighbour, const std::string& hint, std::string_view op,
                       const std::vector<std::string>& inputs, const Attributes& attributes = {});

  void set_input(const Node& node, size_t index, const std::string& tensor);
  /// Gives the file's node of that origin this operator and these attributes. Those that hold
  /// graphs, tensors or types stay as they are.
  void rewrite(const Node& node, const std::vector<std::string>& inputs);
  /// Puts a Cast to `type` behind one of the model's outputs.
  void cast_output(const Model& outline, ValueId output, DType type);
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
