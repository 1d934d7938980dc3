#include "engine/cli/inputs.h"

#include <cmath>
#include <random>

#include "engine/cli/terminal.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

namespace onnxrun::cli {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorKind::argument, message); }

const TensorInfo* find(const std::vector<TensorInfo>& targets, std::string_view name) {
  const auto found = std::ranges::find(targets, name, &TensorInfo::name);
  return found == targets.end() ? nullptr : &*found;
}

std::vector<std::string> names_of(const std::vector<TensorInfo>& targets) {
  std::vector<std::string> names(targets.size());
  std::ranges::transform(targets, names.begin(), &TensorInfo::name);
  return names;
}

struct Spec {
  const TensorInfo* target = nullptr;
  std::string path;
};

/// Both names and paths may hold '=', so a prefix is a name only if the model has that name.
Spec parse_spec(const std::string& text, const std::vector<TensorInfo>& targets,
                std::string_view noun) {
  for (size_t at = text.rfind('='); at != std::string::npos && at > 0;
       at = text.rfind('=', at - 1)) {
    if (const TensorInfo* target = find(targets, text.substr(0, at)))
      return {target, text.substr(at + 1)};
  }
  const size_t at = text.find('=');
  std::error_code ignored;
  if (at != std::string::npos && !std::filesystem::exists(text, ignored) &&
      std::filesystem::exists(text.substr(at + 1), ignored)) {
    const std::string name = text.substr(0, at);
    refuse(
        format("the model has no {} {}; {}", noun, quote(name), suggest(name, names_of(targets))));
  }
  return {nullptr, text};
}

/// Gives arrays to targets: by name where they have one, and the rest in order.
class Assignment {
 public:
  Assignment(const std::vector<TensorInfo>& targets, std::string_view noun, MappedArrays* files)
      : targets_(targets), noun_(noun), files_(files) {}

  void read(const Spec& spec) {
    const auto type_for = [&](std::string_view name, size_t position) {
      const TensorInfo* target = spec.target != nullptr ? spec.target : find(targets_, name);
      if (target == nullptr) target = free_target(unnamed_.size() + position);
      return target != nullptr ? target->type : DType::undefined;
    };
    size_t seen = 0;
    const auto mapped = files_ != nullptr ? files_->open(spec.path, type_for("", 0)) : std::nullopt;
    const NamedTensors arrays =
        mapped ? NamedTensors{{"", *mapped}} : load_arrays(spec.path, [&](std::string_view name) {
          return type_for(name, find(targets_, name) != nullptr ? seen : seen++);
        });
    if (spec.target != nullptr && spec.target->key_type != DType::undefined) {
      if (!is_map(arrays)) require_plain(*spec.target);
      return assign(spec.target->name, Tensor::map(arrays["keys"], arrays["values"]));
    }
    if (spec.target != nullptr && spec.target->is_sequence) {
      std::vector<Tensor> items;
      for (const auto& [name, tensor] : arrays) items.push_back(tensor);
      return assign(spec.target->name, Tensor::sequence(items));
    }
    if (arrays.size() == 0) refuse(format("{} holds no arrays", quote(spec.path)));
    if (spec.target != nullptr) {
      return assign(spec.target->name, arrays.size() == 1 ? arrays[0] : member(arrays, spec));
    }
    for (const auto& [name, tensor] : arrays) {
      if (const TensorInfo* target = find(targets_, name)) {
        require_plain(*target);
        assign(name, tensor);
      } else if (arrays.size() == 1 || name.starts_with("arr_")) {
        unnamed_.push_back(tensor);
      } else {
        for (size_t i = 0; is_map(arrays) && i < targets_.size(); ++i) require_plain(targets_[i]);
        refuse(format("{} holds {}, but the model has no such {}; {}", quote(spec.path),
                      quote(name), noun_, suggest(name, names_of(targets_))));
      }
    }
  }

  NamedTensors finish() && {
    const size_t given = named_.size() + unnamed_.size();
    for (const Tensor& tensor : unnamed_) {
      const TensorInfo* target = free_target(0);
      if (target == nullptr) {
        std::vector<std::string> names = names_of(targets_);
        std::ranges::transform(names, names.begin(), quote);
        refuse(format("got {} for {}{}{}", count_of(static_cast<int64_t>(given), "array"),
                      count_of(std::ssize(names), noun_), names.empty() ? "" : ": ",
                      enumerate(names)));
      }
      require_plain(*target);
      named_.set(target->name, tensor);
    }
    return std::move(named_);
  }

 private:
  static bool is_map(const NamedTensors& arrays) {
    return arrays.find("keys") != nullptr && arrays.find("values") != nullptr;
  }

  static const Tensor& member(const NamedTensors& arrays, const Spec& spec) {
    if (const Tensor* tensor = arrays.find(spec.target->name)) return *tensor;
    refuse(format("{} holds {} arrays, and none is named {}", quote(spec.path), arrays.size(),
                  quote(spec.target->name)));
  }

  static void require_plain(const TensorInfo& target) {
    if (target.key_type != DType::undefined)
      refuse(
          format("input {} is a map, so it needs a file with the arrays keys and values: --input "
                 "{}=MAP.npz",
                 quote(target.name), escape(target.name)));
    if (!target.is_sequence) return;
    refuse(format("input {} is a sequence, so it needs a file of its own: --input {}=ITEMS.npz",
                  quote(target.name), escape(target.name)));
  }

  const TensorInfo* free_target(size_t skipped) const {
    for (const TensorInfo& target : targets_) {
      if (named_.find(target.name) == nullptr && skipped-- == 0) return &target;
    }
    return nullptr;
  }

  void assign(const std::string& name, const Tensor& tensor) {
    if (named_.find(name) != nullptr) refuse(format("{} {} is given twice", noun_, quote(name)));
    named_.set(name, tensor);
  }

  const std::vector<TensorInfo>& targets_;
  std::string_view noun_;
  MappedArrays* files_;
  NamedTensors named_;
  std::vector<Tensor> unnamed_;
};

/// NumPy saves Python's numbers as float64 and int64, whatever the model wants.
Tensor converted(const TensorInfo& input, const Tensor& tensor) {
  if (tensor.type() == DType::map) {
    return Tensor::map(converted({input.name, input.key_type}, tensor.values<Tensor>()[0]),
                       converted(input, tensor.values<Tensor>()[1]));
  }
  if (tensor.type() == DType::sequence) {
    std::vector<Tensor> items;
    for (const Tensor& item : tensor.values<Tensor>()) items.push_back(converted(input, item));
    return Tensor::sequence(items);
  }
  const bool narrows_float = tensor.type() == DType::float64 && input.type == DType::float32;
  if (tensor.type() == input.type ||
      !(narrows_float || (is_integer(tensor.type()) && is_integer(input.type))))
    return tensor;
  Tensor result(input.type, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    // A long double holds every 64-bit integer.
    const auto value = read_element<long double>(tensor.type(), tensor.data(), i);
    write_element(input.type, result.mutable_data(), i, value);
    const auto stored = read_element<long double>(input.type, result.data(), i);
    if (narrows_float ? std::isinf(stored) != std::isinf(value) : stored != value) {
      refuse(format("input {} needs {}, which cannot hold the value {:.{}g} of its {} file",
                    quote(input.name), input.type, value, narrows_float ? 9 : 20, tensor.type()));
    }
  }
  print_note(
      format("converted input {} from {} to {}", quote(input.name), tensor.type(), input.type));
  return result;
}

/// The sizes of the dynamic axes, from --dim and from the feeds.
Sizes known_sizes(const Feeds& feeds, const Arguments& arguments, const Session& session) {
  Sizes sizes = arguments.dims;
  std::vector<std::string> names;
  for (const TensorInfo& input : session.inputs()) {
    const Tensor* feed = feeds.find(input.name);
    for (size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
      const auto& [fixed, name] = (*input.shape)[axis];
      if (fixed || name.empty()) continue;
      if (std::ranges::count(names, name) == 0) names.push_back(name);
      if (feed == nullptr || feed->shape().size() != input.shape->size()) continue;
      const int64_t size = feed->shape()[axis];
      if (sizes.try_emplace(name, size).first->second != size && arguments.dims.contains(name)) {
        refuse(format("--dim sets {} to {}, but input {} has {} there", name, sizes[name],
                      quote(input.name), size));
      }
    }
  }
  for (const auto& [name, size] : arguments.dims) {
    if (std::ranges::count(names, name) == 0)
      refuse(format("the model has no dynamic axis {}; {}", quote(name), suggest(name, names)));
  }
  return sizes;
}

/// Integers are 1, which is a valid index, length and mask alike.
Tensor random_tensor(DType type, const Shape& shape, std::mt19937& random) {
  Tensor tensor(type, shape);
  std::normal_distribution<float> normal;
  for (int64_t i = 0; is_arithmetic(type) && i < tensor.size(); ++i) {
    write_element(type, tensor.mutable_data(), i, is_floating(type) ? normal(random) : 1);
  }
  return tensor;
}

}  // namespace

Options session_options(const Arguments& arguments) {
  return {.threads = arguments.threads,
          .optimize = !arguments.no_optimize,
          .direct_convolution = arguments.direct_convolution,
          .memory_limit = arguments.memory_limit,
          .backend = arguments.backend,
          .precision = arguments.precision};
}

Session open_session(const Arguments& arguments) {
  Session session(arguments.model, session_options(arguments));
  for (const std::string& warning : session.warnings()) print_note(warning);
  return session;
}

NamedTensors read_arrays(const std::vector<std::string>& specs,
                         const std::vector<TensorInfo>& targets, std::string_view noun,
                         MappedArrays* files) {
  std::vector<Spec> parsed;
  parsed.reserve(specs.size());
  for (const std::string& text : specs) parsed.push_back(parse_spec(text, targets, noun));
  std::ranges::stable_partition(parsed, [](const Spec& spec) { return spec.target != nullptr; });
  Assignment assignment(targets, noun, files);
  for (const Spec& spec : parsed) assignment.read(spec);
  return std::move(assignment).finish();
}

Feeds read_feeds(const Arguments& arguments, const Session& session, MappedArrays* files) {
  Feeds feeds;
  for (const auto& [name, tensor] :
       read_arrays(arguments.inputs, session.inputs(), "input", files)) {
    // A tiled run converts it piece by piece.
    const bool is_mapped = files != nullptr && files->holds(tensor);
    feeds.set(name, is_mapped ? tensor : converted(*find(session.inputs(), name), tensor));
  }
  known_sizes(feeds, arguments, session);
  return feeds;
}

void add_random_feeds(Feeds& feeds, const Arguments& arguments, const Session& session) {
  Sizes sizes = known_sizes(feeds, arguments, session);
  std::optional<Sizes> smallest;
  const auto size_of_axis = [&](const std::string& name) {
    if (!sizes.contains(name)) {
      if (!smallest) smallest = session.smallest_sizes(sizes);
      sizes[name] = smallest->at(name);
      print_note(format("taking {0} as {1}; set it with --dim {0}=SIZE", name, sizes[name]));
    }
    return sizes[name];
  };
  std::mt19937 random(1);
  for (const TensorInfo& input : session.inputs()) {
    if (feeds.find(input.name) != nullptr || input.is_optional) continue;
    if (input.is_sequence || input.key_type != DType::undefined)
      refuse(format("input {} is a {}, so it needs an --input", quote(input.name),
                    input.is_sequence ? "sequence" : "map"));
    if (!input.shape)
      refuse(format("input {} declares no shape, so it needs an --input", quote(input.name)));
    Shape shape;
    for (const auto& [fixed, name] : *input.shape)
      shape.push_back(fixed ? *fixed : size_of_axis(name));
    feeds.set(input.name, random_tensor(input.type, shape, random));
  }
}

}  // namespace onnxrun::cli
