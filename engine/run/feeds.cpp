#include "engine/run/feeds.h"

#include <onnxrun/error.h>

#include <algorithm>

#include "graph/core/limits.h"
#include "graph/core/text.h"
#include "graph/core/types.h"
#include "shape/diagnose/explain.h"

namespace onnxrun {
namespace {

using DeclaredShape = std::vector<DeclaredDim>;

bool fits(const DeclaredShape& declared, const Shape& shape) {
  return std::ranges::equal(declared, shape, [](const DeclaredDim& dim, int64_t size) {
    return !dim.is_fixed() || dim.size == size;
  });
}

/// A 0 or a -1 in the file stands for a free size.
std::string describe(Declaration declared) {
  for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis) {
    if (DeclaredDim& dim = (*declared.shape)[axis]; !dim.is_fixed()) dim.size.reset();
  }
  return to_string(declared);
}

/// The usual slips: no batch axis, channels at the other end, or both.
std::string advice(const DeclaredShape& declared, Shape shape) {
  std::string steps = "x";
  std::vector<std::string> slips;
  if (shape.size() + 1 == declared.size()) {
    shape.insert(shape.begin(), 1);
    steps += "[None]";
    slips.emplace_back("lacks the batch axis");
  }
  if (shape.size() != declared.size()) return {};
  for (const bool to_front : {true, false}) {
    if (shape.size() < 3 || fits(declared, shape)) break;
    Shape moved = shape;
    std::rotate(moved.begin() + 1, to_front ? moved.end() - 1 : moved.begin() + 2, moved.end());
    if (!fits(declared, moved)) continue;
    shape = moved;
    steps = format("np.moveaxis({}, {})", steps, to_front ? "-1, 1" : "1, -1");
    slips.emplace_back(to_front ? "looks channels-last" : "looks channels-first");
  }
  return fits(declared, shape) ? format("the feed {}: {} would fit", enumerate(slips), steps) : "";
}

/// The fixed axes on which a shape of the right rank has another size.
std::vector<size_t> wrong_axes(const DeclaredShape& declared, const Shape& shape) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (declared[axis].is_fixed() && declared[axis].size != shape[axis]) axes.push_back(axis);
  }
  return axes;
}

std::string shape_complaint(const DeclaredShape& declared, const Shape& shape) {
  if (declared.size() != shape.size())
    return format("needs rank {}, but got rank {}", declared.size(), shape.size());
  const size_t axis = wrong_axes(declared, shape)[0];
  return format("needs size {} on axis {}, but got {}", *declared[axis].size, axis, shape[axis]);
}

std::string advice_to_free(const Model& model, const Value& input, const Shape& shape) {
  const Declaration& declared = input.declared;
  if (declared.is_sequence || declared.is_optional || declared.shape->size() != shape.size())
    return {};
  std::string command = repair_command(model);
  for (const size_t axis : wrong_axes(*declared.shape, shape)) {
    const std::string name = axis == 0 ? "batch" : format("size{}", axis);
    command += " --dynamic " + shell_word(format("{}:{}={}", input.name, axis, name));
  }
  return "if the export fixed a size that should vary, `repair --dynamic` can free it: " + command;
}

/// `subject` says which item of the input it is, if that is a sequence.
void check_tensor(const Model& model, const Value& input, const std::string& subject,
                  const Tensor& feed) {
  const Declaration& declared = input.declared;
  const auto refusal = [&](const std::string& complaint, const std::string& help) {
    return Error(ErrorKind::argument,
                 format("{}input {} {}", subject, quote(input.name), complaint) +
                     detail_line("model", describe(declared)) +
                     detail_line("feed", format("{}{}", feed.type(), feed.shape())) +
                     (help.empty() ? "" : detail_line("help", help)),
                 {}, {input.name});
  };
  if (feed.type() != declared.type) {
    throw refusal(format("needs {}, but got {}", declared.type, feed.type()),
                  is_arithmetic(feed.type())
                      ? format("convert it first; in NumPy, x.astype('{}')",
                               declared.type == DType::string ? "str" : to_string(declared.type))
                      : "");
  }
  if (feed.shape().size() > limits::rank)
    throw refusal(format("got more than {} axes", limits::rank), "");
  if (declared.shape && !fits(*declared.shape, feed.shape())) {
    const std::string slip = advice(*declared.shape, feed.shape());
    throw refusal(shape_complaint(*declared.shape, feed.shape()),
                  slip.empty() ? advice_to_free(model, input, feed.shape()) : slip);
  }
  if (feed.data() == nullptr && feed.size() > 0)
    throw refusal("got a null pointer as its data", "");
}

void check_map(const Value& input, const Tensor& feed) {
  std::string given = format("{}{}", feed.type(), feed.shape());
  if (feed.type() == DType::map && feed.size() == 2) {
    const Tensor& keys = feed.values<Tensor>()[0];
    const Tensor& values = feed.values<Tensor>()[1];
    const bool is_one = keys.shape().size() == 1 && values.shape() == keys.shape();
    if (is_one && keys.type() == input.declared.key_type && values.type() == input.declared.type)
      return;
    given = describe_container(!is_one, false, keys.type()) + to_string(values.type());
  }
  throw Error(ErrorKind::argument,
              format("input {} needs a {}, but got {}", quote(input.name), input.declared, given),
              {}, {input.name});
}

void check(const Model& model, const Value& input, const Tensor& feed) {
  if (feed.type() == DType::undefined) {
    if (input.declared.is_optional) return;
    throw Error(ErrorKind::argument,
                format("input {} is not optional, but got nothing", quote(input.name)), {},
                {input.name});
  }
  if (input.declared.key_type != DType::undefined) return check_map(input, feed);
  if (!input.declared.is_sequence) return check_tensor(model, input, "", feed);
  if (feed.type() != DType::sequence || feed.shape().size() != 1) {
    throw Error(ErrorKind::argument,
                format("input {} needs a sequence, but got {}{}", quote(input.name), feed.type(),
                       feed.shape()) +
                    detail_line("model", describe(input.declared)),
                {}, {input.name});
  }
  for (size_t i = 0; const Tensor& item : feed.values<Tensor>())
    check_tensor(model, input, format("item {} of ", i++), item);
}

/// Programs for ONNX Runtime often give a scalar the shape [1].
bool stands_for_scalar(const Declaration& declared, const Tensor& feed) {
  return declared.shape && declared.shape->empty() && !declared.is_sequence &&
         feed.type() == declared.type && feed.size() == 1;
}

[[noreturn]] void refuse_names(const Model& model, const std::vector<ValueId>& inputs,
                               const Feeds& feeds) {
  std::vector<std::string> names;
  std::vector<std::string> missing;
  std::vector<std::string> described;
  for (const ValueId id : inputs) {
    names.push_back(model.name(id));
    if (feeds.find(names.back()) != nullptr || model.values[id].declared.is_optional) continue;
    missing.push_back(names.back());
    described.push_back(
        format("{} ({})", quote(names.back()), describe(model.values[id].declared)));
  }
  for (const ValueId id : model.optional_inputs) {
    if (feeds.find(model.name(id)) != nullptr) names.push_back(model.name(id));
  }
  for (const auto& [name, tensor] : feeds) {
    if (std::ranges::count(names, name) > 0) continue;
    throw Error(ErrorKind::argument,
                format("the model has no input {}; {}", quote(name), suggest(name, names)), {},
                {name});
  }
  throw Error(ErrorKind::argument,
              format("nothing was given for {} {}", missing.size() == 1 ? "input" : "inputs",
                     enumerate(described)),
              {}, missing);
}

}  // namespace

std::vector<Tensor> match_feeds(const Model& model, const std::vector<ValueId>& inputs,
                                const Feeds& feeds) {
  std::vector<Tensor> ordered;
  ordered.reserve(inputs.size());
  size_t matched = 0;
  for (const ValueId id : inputs) {
    const Tensor* feed = feeds.find(model.name(id));
    if (feed == nullptr && !model.values[id].declared.is_optional)
      refuse_names(model, inputs, feeds);
    ordered.push_back(feed != nullptr ? *feed : Tensor());
    matched += feed != nullptr ? 1 : 0;
  }
  if (matched != feeds.size()) refuse_names(model, inputs, feeds);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = model.values[inputs[i]];
    if (stands_for_scalar(input.declared, ordered[i])) ordered[i] = ordered[i].reshaped({});
    check(model, input, ordered[i]);
  }
  return ordered;
}

}  // namespace onnxrun
