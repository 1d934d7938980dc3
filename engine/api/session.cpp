#include <onnxrun/session.h>

#include <algorithm>
#include <chrono>
#include <list>
#include <set>

#include "engine/api/fetch.h"
#include "engine/api/source.h"
#include "engine/run/buffers.h"
#include "engine/run/program.h"
#include "kernels/core/threads.h"
#include "kernels/dispatch/registry.h"
#include "shape/dim/work_limit.h"
#include "shape/sizes/analysis.h"

namespace onnxrun {
namespace {

// Each holds a copy of the weights.
constexpr size_t max_variants = 4;
constexpr int max_threads = Team::most_threads;
/// They take under a millisecond.
constexpr int64_t least_signature_work = 20'000;

int threads_from(const Options& options) {
  if (options.threads < 0 || options.threads > max_threads) {
    throw Error(ErrorKind::argument,
                format("threads must be between 0 and {}, not {}", max_threads, options.threads));
  }
  return options.threads > 0 ? options.threads : default_thread_count();
}

/// Adds the figures of the whole run to those that the context notes for each node.
template <class Run>
Outputs timed(const Run& run, Profile& profile) {
  using Seconds = std::chrono::duration<double>;
  profile = {};
  const size_t before = bytes_allocated_by_this_thread();
  const auto start = std::chrono::steady_clock::now();
  Outputs outputs = run();
  profile.seconds = Seconds(std::chrono::steady_clock::now() - start).count();
  for (NodeProfile& node : profile.nodes)
    node.start_seconds -= Seconds(start.time_since_epoch()).count();
  profile.allocated_bytes = bytes_allocated_by_this_thread() - before;
  return outputs;
}

}  // namespace

class Session::Impl {
 public:
  Impl(ModelSource source, const Options& options) : source_(std::move(source)), options_(options) {
    options_.threads = threads_from(options);
    const ThreadScope scope(options_.threads);
    source_.replace_weights(std::exchange(options_.weights, {}));
    main_ = std::make_shared<Program>(source_.load(), options_);
    const Model& outline = main_->outline();
    for (const ValueId id : outline.graph.outputs) output_names_.push_back(outline.name(id));
    is_output_.insert(output_names_.begin(), output_names_.end());
  }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    main_.reset();
    variants_.clear();
    release_generated_code();
  }

  struct Signature {
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
  };

  const Signature& signature() {
    std::call_once(signature_made_,
                   [&] { signature_ = guarded([&] { return infer_signature(); }); });
    return signature_;
  }

  /// With no `fetched`, gives the model's outputs.
  Outputs run(const Feeds& feeds, const std::vector<std::string>& fetched,
              const RunOptions& options, Observer* observer = nullptr) {
    const ThreadScope scope(options_.threads);
    const std::shared_ptr<Program> program = program_for(feeds, fetched);
    const auto action = [&] { return program->run(feeds, options, observer); };
    return options.profile != nullptr ? timed(action, *options.profile) : action();
  }

  Outputs fetch(const Feeds& feeds, const std::vector<std::string>& names,
                const RunOptions& options) {
    const auto is_output = [&](const std::string& name) { return is_output_.contains(name); };
    std::vector<std::vector<std::string>> meant;
    std::vector<std::string> fetched;
    for (const std::string& name : names) {
      meant.push_back(is_output(name) ? std::vector{name}
                                      : tensors_named_by(main_->outline(), name));
      std::ranges::copy(meant.back(), std::back_inserter(fetched));
    }
    if (std::ranges::all_of(fetched, is_output)) fetched.clear();
    const Outputs computed = run(feeds, fetched, options);

    Outputs chosen;
    for (size_t i = 0; i < names.size(); ++i) {
      std::vector<Tensor> items;
      for (const std::string& name : meant[i]) items.push_back(computed[name]);
      chosen.set(names[i], items.size() == 1 ? items[0] : Tensor::sequence(items));
    }
    return chosen;
  }

  ModelFiles files() {
    const std::scoped_lock lock(mutex_);
    return source_.files();
  }

  void release_memory() {
    const std::scoped_lock lock(mutex_);
    main_->drop_idle_contexts();
    for (const auto& [request, program] : variants_) program->drop_idle_contexts();
    release_generated_code();
    trim_heap();
  }

  const std::shared_ptr<Program>& program() const { return main_; }
  const std::vector<std::string>& warnings() const { return main_->outline().warnings; }

  const std::vector<std::string>& output_names() const { return output_names_; }

 private:
  Signature infer_signature() const {
    const Model& model = main_->outline();
    // The rules on sizes only simplify the shapes, which is not worth more than loading took.
    const Analysis analysis(model, {}, least_signature_work + (main_->loading_work() / 4));
    const Inference& facts = analysis.facts();
    Signature signature;
    for (const ValueId id : model.graph.inputs)
      signature.inputs.push_back(info_of(model.values[id], facts[id]));
    for (const ValueId id : model.graph.outputs)
      signature.outputs.push_back(info_of(model.values[id], facts[id]));
    return signature;
  }

  /// A request that the main program cannot serve, since it has fused or folded what is needed.
  struct Request {
    std::set<std::string> fetched;
    std::vector<ValueId> replaced_weights;

    bool operator==(const Request&) const = default;
  };

  std::shared_ptr<Program> program_for(const Feeds& feeds,
                                       const std::vector<std::string>& fetched) {
    Request request{{fetched.begin(), fetched.end()}};
    const Model& outline = main_->outline();
    const auto is_required = [&](ValueId id) { return !outline.values[id].declared.is_optional; };
    if (std::ssize(feeds) > std::ranges::count_if(outline.graph.inputs, is_required)) {
      for (const ValueId id : outline.optional_inputs) {
        if (feeds.find(outline.name(id)) != nullptr) request.replaced_weights.push_back(id);
      }
    }
    if (request == Request{}) return main_;

    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(variants_, request, &Variant::first);
    if (found != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, found);
    } else {
      variants_.emplace_front(request, compile(request));
      variants_.resize(std::min(variants_.size(), max_variants));
    }
    return variants_.front().second;
  }

  std::shared_ptr<Program> compile(const Request& request) {
    Model model = source_.load();
    std::vector<ValueId> fetched;
    fetched.reserve(request.fetched.size());
    for (const std::string& name : request.fetched) fetched.push_back(find_tensor(model, name));
    if (!fetched.empty()) model.graph.outputs = fetched;
    for (const ValueId id : request.replaced_weights) {
      Value& weight = model.values[id];
      weight.declared.type = weight.constant.value().type();
      weight.constant.reset();
      model.graph.inputs.push_back(id);
    }
    return std::make_shared<Program>(std::move(model), options_);
  }

  using Variant = std::pair<Request, std::shared_ptr<Program>>;

  ModelSource source_;
  Options options_;
  std::shared_ptr<Program> main_;
  std::vector<std::string> output_names_;
  std::unordered_set<std::string_view> is_output_;
  std::once_flag signature_made_;
  Signature signature_;
  std::mutex mutex_;
  std::list<Variant> variants_;  ///< The most recently used first.
};

std::string version() { return ONNXRUN_VERSION; }

Session::Session(const std::filesystem::path& model, const Options& options)
    : impl_(guarded([&] { return std::make_unique<Impl>(ModelSource(model), options); })) {}

Session::Session(std::span<const std::byte> model, const Options& options)
    : Session(guarded([&] {
                return ModelFiles{{reinterpret_cast<const char*>(model.data()), model.size()}};
              }),
              options) {}

Session::Session(ModelFiles model, const Options& options)
    : impl_(guarded([&] {
        return std::make_unique<Impl>(ModelSource(std::move(model), options.data_folder), options);
      })) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return impl_->signature().inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return impl_->signature().outputs; }

std::vector<TensorInfo> Session::overridable_weights() const {
  const Model& model = impl_->program()->outline();
  std::vector<TensorInfo> weights;
  for (const ValueId id : model.optional_inputs)
    weights.push_back(info_of(model.values[id], Fact::without_values(*model.constant(id))));
  return weights;
}

Sizes Session::smallest_sizes(const Sizes& given) const {
  return guarded([&] {
    const Model& model = impl_->program()->outline();
    const WorkLimit limit(model);
    return Analysis(model, given).smallest();
  });
}

const std::vector<std::string>& Session::warnings() const { return impl_->warnings(); }

const Metadata& Session::metadata() const { return impl_->program()->outline().metadata; }

ModelFiles Session::files() const {
  return guarded([&] { return impl_->files(); });
}

void Session::release_memory() const { impl_->release_memory(); }

Outputs Session::run(const Feeds& feeds, const RunOptions& options) const {
  if (options.out.size() > 0) return run(feeds, impl_->output_names(), options);
  return guarded([&] { return impl_->run(feeds, {}, options); });
}

Outputs Session::run(const Feeds& feeds, const std::vector<std::string>& outputs,
                     const RunOptions& options) const {
  return guarded([&] {
    check_buffers(options.out, outputs, feeds);
    Outputs results = impl_->fetch(feeds, outputs, options);
    fill_buffers(options.out, results);
    return results;
  });
}

std::shared_ptr<const Program> Session::program() const { return impl_->program(); }

Outputs Session::observe(const Feeds& feeds, Observer& observer) const {
  return impl_->run(feeds, {}, {}, &observer);
}

Profile Session::profile(const Feeds& feeds) const {
  Profile profile;
  run(feeds, {.profile = &profile});
  return profile;
}

}  // namespace onnxrun
