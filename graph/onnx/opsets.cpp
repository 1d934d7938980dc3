#include "graph/onnx/opsets.h"

#include <onnxrun/error.h>

#include <algorithm>
#include <array>

#include "graph/core/text.h"
#include "graph/operators/schema.h"

namespace onnxrun {
namespace {

constexpr int64_t newest_ir_version = 14;
constexpr auto newest_versions = std::to_array<std::pair<std::string_view, int64_t>>(
    {{"", newest_opset}, {"ai.onnx.ml", 5}, {"ai.onnx.preview", 1}, {"com.microsoft", 1}});

Opsets with_imports_of(const auto& proto, Opsets opsets) {
  for (const auto& opset : proto.opset_import())
    opsets[normalized_domain(opset.domain())] = opset.version();
  return opsets;
}

int64_t highest_version(const onnx::ModelProto& model, const std::string& domain) {
  int64_t version = opsets_of(model)[domain];
  for (const auto& function : model.functions())
    version = std::max(version, opsets_of(function, {})[domain]);
  return version;
}

}  // namespace

std::string normalized_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

Opsets opsets_of(const onnx::ModelProto& model) {
  if (model.opset_import_size() > 0) return with_imports_of(model, {});
  if (model.ir_version() < 3) return {{"", 1}};
  throw Error(ErrorKind::model, "the model names no opset; the file may be cut short");
}

Opsets opsets_of(const onnx::FunctionProto& function, Opsets of_caller) {
  return with_imports_of(function, std::move(of_caller));
}

std::vector<std::string> version_warnings(const onnx::ModelProto& model) {
  std::vector<std::string> warnings;
  const auto warn_if_newer = [&](std::string_view what, int64_t version, int64_t newest) {
    if (version <= newest) return;
    warnings.push_back(
        format("the model has {} {}, and is read as if it had {}, the newest that onnxrun knows; "
               "whatever has changed its meaning since then gives other results",
               what, version, newest));
  };
  warn_if_newer("IR version", model.ir_version(), newest_ir_version);
  for (const auto& [domain, newest] : newest_versions) {
    warn_if_newer(domain.empty() ? "opset" : format("{} version", domain),
                  highest_version(model, std::string(domain)), newest);
  }
  return warnings;
}

}  // namespace onnxrun
