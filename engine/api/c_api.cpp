#include <onnxrun/c_api.h>
#include <onnxrun/onnxrun.h>

#include <charconv>
#include <deque>

#include "graph/core/fault.h"
#include "graph/core/limits.h"
#include "graph/core/text.h"
#include "graph/core/types.h"

// NOLINTBEGIN(readability-identifier-naming): these are C's names.
struct onnxrun_session {
  onnxrun::Session session;
};

struct onnxrun_tensors {
  /// What a view points into.
  struct Entry {
    std::string name;
    onnxrun::Shape shape;
    onnxrun::Tensor tensor;
    std::vector<const char*> strings;
    onnxrun_tensor view;
  };
  std::deque<Entry> entries;
};
// NOLINTEND(readability-identifier-naming)

namespace onnxrun {
namespace {

static_assert(static_cast<int>(ErrorKind::file) + 1 == ONNXRUN_ERROR_FILE);
static_assert(static_cast<int>(ErrorKind::cancelled) + 1 == ONNXRUN_ERROR_CANCELLED);

/// Moving an exception cannot fail, as copying its message could.
thread_local std::optional<Error> latest_failure;

template <class Function>
onnxrun_status status_of(const Function& function) noexcept {
  try {
    guarded(function);
    return ONNXRUN_OK;
  } catch (Error& error) {
    return static_cast<onnxrun_status>(
        static_cast<int>(latest_failure.emplace(std::move(error)).kind()) + 1);
  } catch (...) {
    latest_failure.reset();
    return ONNXRUN_ERROR_MEMORY;
  }
}

[[noreturn]] void refuse(const std::string& message) { throw Error(ErrorKind::argument, message); }

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) refuse(format("{} is NULL", what));
  return pointer;
}

std::vector<std::string> strings_of(const char* const* list) {
  std::vector<std::string> strings;
  while (list != nullptr && *list != nullptr) strings.emplace_back(*list++);
  return strings;
}

Options parse_options(const char* const* settings) {
  const std::vector<std::string> names = {"threads",  "memory_limit",       "data_folder",
                                          "optimize", "direct_convolution", "backend",
                                          "precision"};
  Options options;
  for (const std::string& setting : strings_of(settings)) {
    const std::string name = setting.substr(0, setting.find('='));
    const std::string value = setting.substr(std::min(name.size() + 1, setting.size()));
    const auto number = [&](size_t most) {
      size_t parsed = 0;
      const char* end = value.data() + value.size();
      if (std::from_chars(value.data(), end, parsed) != std::from_chars_result{end, {}} ||
          parsed > most)
        refuse(format("{} needs a number from 0 to {}, but got {}", name, most, quote(value)));
      return parsed;
    };
    if (std::ranges::count(names, name) == 0)
      refuse(format("there is no option {}; {}", quote(name), suggest(name, names)));
    if (name == "threads") options.threads = static_cast<int>(number(INT_MAX));
    if (name == "memory_limit") options.memory_limit = number(SIZE_MAX);
    if (name == "data_folder") options.data_folder = value;
    if (name == "backend") options.backend = value;
    if (name == "precision") options.precision = value;
    if (name == "optimize") options.optimize = number(1) == 1;
    if (name == "direct_convolution") options.direct_convolution = number(1) == 1;
  }
  return options;
}

Tensor borrow(const onnxrun_tensor& feed, std::string_view noun) {
  if (feed.type == 0) return {};
  const auto reject = [&](std::string_view complaint) {
    refuse(format("the {} {} has {}", noun, quote(feed.name), complaint));
  };
  const DType type = dtype_from_onnx(feed.type);
  if (type == DType::undefined) reject(format("the unknown type {}", feed.type));
  if (feed.rank < 0 || std::cmp_greater(feed.rank, limits::rank))
    reject(format("rank {}", feed.rank));
  if (feed.rank > 0 && feed.shape == nullptr) reject("NULL as its shape");
  const Shape shape(feed.shape, feed.shape + feed.rank);
  if (type != DType::string) return Tensor::borrow(type, shape, feed.data);
  if (noun == "buffer") reject("strings, which only the library can allocate");

  Tensor strings(type, shape);
  const auto* text = static_cast<const char* const*>(feed.data);
  for (std::string& each : strings.mutable_values<std::string>()) {
    if (text == nullptr || *text == nullptr) reject("NULL in place of a string");
    each = *text++;
  }
  return strings;
}

NamedTensors borrow(const onnxrun_tensor* list, size_t count, std::string_view noun) {
  NamedTensors tensors;
  for (size_t i = 0; i < count; ++i) {
    if (list == nullptr) refuse(format("the list of {}s is NULL", noun));
    if (list[i].name == nullptr) refuse(format("the name of a {} is NULL", noun));
    tensors.set(list[i].name, borrow(list[i], noun));
  }
  return tensors;
}

Outputs run(const Session& session, const Feeds& feeds, Outputs buffers,
            const onnxrun_run_options* given) {
  const onnxrun_run_options wishes = given != nullptr ? *given : onnxrun_run_options{};
  RunOptions options{.out = std::move(buffers)};
  if (wishes.is_cancelled != nullptr)
    options.is_cancelled = [&] { return wishes.is_cancelled(wishes.context) != 0; };
  return wishes.outputs != nullptr ? session.run(feeds, strings_of(wishes.outputs), options)
                                   : session.run(feeds, options);
}

onnxrun_tensors* list_of(const Outputs& outputs) {
  auto list = std::make_unique<onnxrun_tensors>();
  for (const auto& [name, whole] : outputs) {
    const Tensor& tensor = whole.type() == DType::map ? whole.values<Tensor>()[1] : whole;
    if (tensor.type() == DType::sequence)
      throw Error(
          ErrorKind::unsupported,
          format("the output {} is a sequence, which the C interface cannot give", quote(name)));
    auto& entry = list->entries.emplace_back(name, tensor.shape(), tensor);
    entry.view = {entry.name.c_str(), static_cast<int32_t>(tensor.type()),
                  static_cast<int32_t>(entry.shape.size()), entry.shape.data(), tensor.data()};
    if (tensor.type() != DType::string) continue;
    for (const std::string& text : tensor.values<std::string>())
      entry.strings.push_back(text.c_str());
    entry.view.data = static_cast<const void*>(entry.strings.data());
  }
  return list.release();
}

onnxrun_tensors* list_of(const std::vector<TensorInfo>& infos) {
  auto list = std::make_unique<onnxrun_tensors>();
  for (const TensorInfo& info : infos) {
    auto& entry = list->entries.emplace_back(info.name);
    for (const Extent& extent : info.shape.value_or(std::vector<Extent>{}))
      entry.shape.push_back(extent.size.value_or(-1));
    const bool is_tensor = !info.is_sequence || info.key_type != DType::undefined;
    entry.view = {entry.name.c_str(), is_tensor ? static_cast<int32_t>(info.type) : 0,
                  info.shape ? static_cast<int32_t>(entry.shape.size()) : -1, entry.shape.data()};
  }
  return list.release();
}

const Session& session_of(const onnxrun_session* handle) {
  return required(handle, "the session")->session;
}

/// Stores what `make` gives.
template <class Handle, class Make>
onnxrun_status provide(Handle** result, const Make& make) {
  return status_of([&] {
    required(result, "the place for the result");
    *result = make();
  });
}

}  // namespace
}  // namespace onnxrun

using namespace onnxrun;

const char* onnxrun_version() { return ONNXRUN_VERSION; }

const char* onnxrun_error_message() { return latest_failure ? latest_failure->what() : ""; }

onnxrun_status onnxrun_session_open(const char* path, const char* const* options,
                                    onnxrun_session** session) {
  return provide(session, [&] {
    return new onnxrun_session{Session(required(path, "the path"), parse_options(options))};
  });
}

onnxrun_status onnxrun_session_open_bytes(const void* model, size_t size,
                                          const char* const* options, onnxrun_session** session) {
  return provide(session, [&] {
    const std::span bytes(static_cast<const std::byte*>(required(model, "the model")), size);
    return new onnxrun_session{Session(bytes, parse_options(options))};
  });
}

void onnxrun_session_free(onnxrun_session* session) { delete session; }

onnxrun_status onnxrun_session_inputs(const onnxrun_session* session, onnxrun_tensors** inputs) {
  return provide(inputs, [&] { return list_of(session_of(session).inputs()); });
}

onnxrun_status onnxrun_session_outputs(const onnxrun_session* session, onnxrun_tensors** outputs) {
  return provide(outputs, [&] { return list_of(session_of(session).outputs()); });
}

onnxrun_status onnxrun_session_run(const onnxrun_session* session, const onnxrun_tensor* feeds,
                                   size_t feed_count, const onnxrun_run_options* options,
                                   onnxrun_tensors** outputs) {
  return provide(outputs, [&] {
    return list_of(run(session_of(session), borrow(feeds, feed_count, "feed"), {}, options));
  });
}

onnxrun_status onnxrun_session_run_into(const onnxrun_session* session, const onnxrun_tensor* feeds,
                                        size_t feed_count, const onnxrun_tensor* buffers,
                                        size_t buffer_count, const onnxrun_run_options* options,
                                        onnxrun_tensors** outputs) {
  return status_of([&] {
    const Outputs results = run(session_of(session), borrow(feeds, feed_count, "feed"),
                                borrow(buffers, buffer_count, "buffer"), options);
    if (outputs != nullptr) *outputs = list_of(results);
  });
}

onnxrun_status onnxrun_session_release_memory(const onnxrun_session* session) {
  return status_of([&] { session_of(session).release_memory(); });
}

size_t onnxrun_tensors_count(const onnxrun_tensors* tensors) {
  return tensors != nullptr ? tensors->entries.size() : 0;
}

const onnxrun_tensor* onnxrun_tensors_at(const onnxrun_tensors* tensors, size_t position) {
  return position < onnxrun_tensors_count(tensors) ? &tensors->entries[position].view : nullptr;
}

void onnxrun_tensors_free(onnxrun_tensors* tensors) { delete tensors; }
