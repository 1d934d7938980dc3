#include "shape/repair/annotate.h"

#include <algorithm>

#include "shape/diagnose/annotations.h"
#include "shape/diagnose/promises.h"

namespace onnxrun {

std::vector<Change> annotate(ModelFile& file) {
  const Model model = file.outline();
  const Analysis analysis(model);
  auto better = better_annotations(analysis);
  // What an output promises is its author's intent, and stays for `check` to hold against it.
  for (const BrokenPromise& promise : find_broken_promises(analysis)) {
    const Declaration& old = model.values[promise.at.value].declared;
    for (auto& [id, declared] : better) {
      if (id != promise.at.value) continue;
      if (declared.shape->size() != old.shape->size()) declared.shape = old.shape;
      declared.shape->at(promise.at.axis) = old.shape->at(promise.at.axis);
    }
  }
  std::erase_if(better, [&](const auto& entry) {
    return entry.second == model.values[entry.first].declared;
  });
  file.declare(model, better);
  std::vector<Change> changes;
  size_t corrected = 0;
  for (const std::vector<Discrepancy>& group : find_discrepancies(analysis)) {
    const ValueId id = group[0].value;
    const auto mended = std::ranges::find(better, id, &std::pair<ValueId, Declaration>::first);
    if (mended == better.end()) continue;
    corrected += group.size();
    const std::string others =
        group.size() > 1
            ? format(", and likewise for {}", count_of(std::ssize(group) - 1, "more tensor"))
            : "";
    changes.push_back({"",
                       format("{}: its annotation {} becomes {}{}", quote(model.name(id)),
                              model.values[id].declared, mended->second, others),
                       in_words(group[0], analysis)});
  }
  if (better.size() <= corrected) return changes;
  changes.push_back({"",
                     format("annotations are added for {}",
                            count_of(static_cast<int64_t>(better.size() - corrected), "tensor")),
                     "their types or shapes were missing"});
  return changes;
}

std::vector<Problem> find_unknown_ranks(const Model& model) {
  std::vector<Problem> found;
  for (const auto* interface : {&model.graph.inputs, &model.graph.outputs}) {
    for (const ValueId id : *interface) {
      const Declaration& declared = model.values[id].declared;
      if (declared.shape || !declared.is_plain()) continue;
      found.push_back(
          {.message = format("the rank of {} is not known, and ONNX's checker wants it declared",
                             quote(model.name(id))),
           .tensors = {model.name(id)}});
    }
  }
  return found;
}

}  // namespace onnxrun
