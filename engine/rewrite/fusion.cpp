#include "engine/rewrite/fusion.h"

#include <algorithm>
#include <ranges>

#include "graph/core/text.h"

namespace onnxrun {
namespace {

class Fuser {
 public:
  explicit Fuser(Editor& editor) : editor_(editor) {}

  bool try_fusion(const Fusion& fusion, const Node& root) {
    for (Match& match :
         Match(editor_.model(), editor_.facts(), editor_).find(fusion.pattern, root)) {
      for (const auto& [node, is_shared] : match.parts) {
        const DType type = editor_.fact(node->output(0)).type;
        if (fusion.needs_float32 && type != DType::float32 && type != DType::boolean)
          match.object(node->output(0), format("makes {}, and not float32", type));
      }
      std::optional<Node> fused = match.objection.empty() ? fusion.replace(match) : std::nullopt;
      if (fused) require_surviving_inputs(*fused, match);
      if (fused && match.objection.empty()) {
        replace(match, std::move(*fused));
        return true;
      }
      near_misses_.emplace_back(fusion.name, std::move(match));
    }
    return false;
  }

  /// One note for each place, unless another fusion has served there.
  void note_near_misses() {
    std::vector<const NearMiss*> told;
    for (const NearMiss& miss : near_misses_) {
      const auto is_settled = [&](const Match::Part& part) {
        return !part.is_shared && settled_.contains(part.node);
      };
      if (std::ranges::any_of(miss.second.parts, is_settled)) continue;
      for (const Match::Part& part : miss.second.parts) settled_.insert(part.node);
      told.push_back(&miss);
    }
    for (const NearMiss* miss : std::views::reverse(told))
      editor_.note_miss(miss->first, miss->second.root(), miss->second.objection);
  }

 private:
  using NearMiss = std::pair<std::string_view, Match>;

  /// `anything()` also matches what the pattern's own nodes make, as the V of MatMul(p, p) does.
  void require_surviving_inputs(const Node& fused, Match& match) const {
    for (const ValueId id : fused.inputs) {
      const auto part = std::ranges::find(match.parts, editor_.producer(id), &Match::Part::node);
      if (part != match.parts.end() && !part->is_shared)
        match.object(id, "is also an input of the fused node");
    }
  }

  void replace(const Match& match, Node fused) {
    editor_.replace(match.root(), std::move(fused));
    for (const auto& [node, is_shared] : match.parts) {
      if (!is_shared) settled_.insert(node);
      if (node != &match.root())
        is_shared ? editor_.remove_if_unread(*node) : editor_.remove(*node);
    }
  }

  Editor& editor_;
  std::vector<NearMiss> near_misses_;
  /// The nodes that have been fused, or are in a note.
  std::unordered_set<const Node*> settled_;
};

}  // namespace

Fusion::Replace replace_with(std::string_view op, const Pattern& x, const Attributes& attributes) {
  return [=](const Match& match) {
    Node node = successor_of(match.root(), op, {match[x]});
    for (const auto& [name, entry] : attributes.all()) node.attributes.set(name, entry);
    return node;
  };
}

void apply_fusions(Editor& editor, const std::vector<Fusion>& fusions) {
  Fuser fuser(editor);
  for (const Node& node : std::views::reverse(editor.graph().nodes)) {
    for (const Fusion& fusion : fusions) {
      if (fuser.try_fusion(fusion, node)) break;
    }
  }
  fuser.note_near_misses();
}

}  // namespace onnxrun
