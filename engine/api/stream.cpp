#include <onnxrun/stream.h>

#include <algorithm>

#include "engine/api/initial_state.h"
#include "engine/run/feeds.h"
#include "engine/run/program.h"
#include "kernels/core/threads.h"
#include "shape/diagnose/explain.h"

namespace onnxrun {
namespace {

using Pairs = std::map<std::string, std::string>;

constexpr std::string_view present_prefix = "present";
constexpr std::string_view past_prefix = "past_key_values";

std::vector<std::string> names_of(const Model& model, const std::vector<ValueId>& ids) {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const ValueId id : ids) names.push_back(model.name(id));
  return names;
}

size_t position_of(const std::string& name, const std::vector<std::string>& names,
                   std::string_view what) {
  const size_t position = std::ranges::find(names, name) - names.begin();
  if (position < names.size()) return position;
  throw Error(ErrorKind::argument,
              format("the model has no {} {}; {}", what, quote(name), suggest(name, names)), {},
              {name});
}

Pairs pairs_by_name(const std::vector<std::string>& outputs,
                    const std::vector<std::string>& inputs) {
  Pairs pairs;
  for (const std::string& output : outputs) {
    if (!output.starts_with(present_prefix)) continue;
    // Convolution and recurrent states have the shorter prefix.
    for (const std::string_view prefix :
         {past_prefix, past_prefix.substr(0, past_prefix.find('_'))}) {
      const std::string input = std::string(prefix) + output.substr(present_prefix.size());
      if (std::ranges::count(inputs, input) > 0) pairs.try_emplace(output, input);
    }
  }
  if (!pairs.empty()) return pairs;
  throw Error(ErrorKind::argument,
              "the model has no outputs present.* for inputs past_key_values.* or past.*; say "
              "which outputs "
              "to carry into which inputs");
}

/// A copy in another layout.
Tensor rearranged(const Tensor& tensor, const Layout& from, const Layout& to) {
  if (from == to) return detached(clone(tensor));
  Tensor result = uninitialized_tensor(tensor.type(), tensor.shape());
  Routine routine;
  routine.copy(Operand::dense(tensor.type(), tensor.shape(), from, {.address = tensor.data()}),
               Operand::dense(tensor.type(), tensor.shape(), to, {.address = result.data()}));
  routine.run({.scratch = allocate(routine.scratch_bytes()).get()});
  return result;
}

}  // namespace

class Stream::Impl {
 public:
  Impl(std::shared_ptr<const Program> program, const Pairs& carried)
      : program_(std::move(program)),
        model_(program_->outline()),
        is_carried_(model_.graph.outputs.size()) {
    const std::vector<std::string> inputs = names_of(model_, model_.graph.inputs);
    const std::vector<std::string> outputs = names_of(model_, model_.graph.outputs);
    for (const auto& [output, input] : carried.empty() ? pairs_by_name(outputs, inputs) : carried) {
      const State state{position_of(input, inputs, "input"),
                        position_of(output, outputs, "output")};
      if (std::ranges::count(states_, state.input, &State::input) > 0)
        throw Error(ErrorKind::argument,
                    format("two outputs are carried into input {}", quote(input)), {}, {input});
      states_.push_back(state);
      is_carried_[state.output] = true;
    }

    const auto state_of = [&](const Cache& cache) {
      return std::ranges::find_if(states_, [&](const State& state) {
        return state.input == cache.input && state.output == cache.output;
      });
    };
    const std::vector<Cache>& caches = program_->plans().caches;
    const auto is_carried = [&](const Cache& cache) { return state_of(cache) != states_.end(); };
    grows_ = !program_->plans().growing.outputs.empty() && std::ranges::all_of(caches, is_carried);
    for (const Cache& cache : caches) {
      if (!is_carried(cache)) continue;
      state_of(cache)->growing_axis = cache.layout[0];
      if (grows_) state_of(cache)->layout = cache.layout;
    }
  }

  Outputs run(const Feeds& feeds, const RunOptions& options) {
    if (options.out.size() > 0 || options.profile != nullptr)
      throw Error(ErrorKind::argument, "a Stream takes neither buffers nor a profile");
    const ThreadScope scope(program_->threads());
    const Supervisor supervisor(options, program_->memory_limit());
    std::vector<Tensor> inputs = match_feeds(model_, model_.graph.inputs, with_state(feeds));
    for (const State& state : states_) {
      if (feeds.find(name_of(state)) != nullptr)
        inputs[state.input] = rearranged(inputs[state.input], {}, state.layout);
    }

    std::vector<Tensor> results = compute(inputs, supervisor);
    Outputs outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = detached(std::move(results[i]));
      if (!is_carried_[i]) outputs.set(model_.name(model_.graph.outputs[i]), results[i]);
    }
    for (State& state : states_) {
      // A merged decoder gives the encoder's keys and values once, and after that with no samples.
      const Tensor& result = results[state.output];
      const bool is_kept = name_of(state).starts_with(past_prefix) && result.size() == 0 &&
                           inputs[state.input].size() > 0;
      state.value = is_kept ? inputs[state.input] : result;
    }
    return outputs;
  }

  Feeds state() const {
    const ThreadScope scope(program_->threads());
    Feeds copies;
    for (const State& state : states_) {
      if (state.value) copies.set(name_of(state), rearranged(*state.value, state.layout, {}));
    }
    return copies;
  }

  void reset() {
    for (State& state : states_) state.value.reset();
  }

 private:
  struct State {
    size_t input;
    size_t output;
    /// Known if it is a cache, whether that grows in place or not.
    std::optional<size_t> growing_axis;
    /// Empty unless it grows in place.
    Layout layout;
    std::optional<Tensor> value;
  };

  const Value& input_of(const State& state) const {
    return model_.values[model_.graph.inputs[state.input]];
  }
  const std::string& name_of(const State& state) const { return input_of(state).name; }

  std::vector<Tensor> compute(const std::vector<Tensor>& inputs, const Supervisor& supervisor) {
    if (!context_ || threads_ != thread_count()) {
      context_.emplace(grows_ ? program_->plans().growing : program_->plans().plain, &headroom_);
      threads_ = thread_count();
    }
    try {
      return context_->run(inputs, supervisor);
    } catch (const RunFailure& failure) {
      throw explainer_.explain(failure);
    }
  }

  /// The feeds, and the state of each carried input that they leave out.
  Feeds with_state(const Feeds& feeds) const {
    Feeds all = feeds;
    std::vector<CarriedInput> missing;
    for (const State& state : states_) {
      if (feeds.find(name_of(state)) != nullptr) continue;
      if (state.value) {
        all.set(name_of(state), *state.value);
        continue;
      }
      CarriedInput& input = missing.emplace_back(state.input, state.growing_axis);
      const auto& shape = input_of(state).declared.shape;
      if (!input.growing_axis && shape && name_of(state).starts_with(past_prefix))
        input.growing_axis = shape->size() - 2;
    }
    if (!missing.empty()) add_initial_state(model_, missing, all);
    return all;
  }

  std::shared_ptr<const Program> program_;
  const Model& model_;
  Explainer explainer_{model_};
  std::vector<State> states_;
  std::vector<bool> is_carried_;  ///< By output.
  bool grows_ = false;
  Headroom headroom_;
  std::optional<Context> context_;
  int threads_ = 0;  ///< What the context's kernels are bound for.
};

Stream::Stream(const Session& session, const Pairs& carried)
    : impl_(guarded([&] { return std::make_unique<Impl>(session.program(), carried); })) {}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

Outputs Stream::run(const Feeds& feeds, const RunOptions& options) {
  return guarded([&] { return impl_->run(feeds, options); });
}

Feeds Stream::state() const {
  return guarded([&] { return impl_->state(); });
}

void Stream::reset() { impl_->reset(); }

}  // namespace onnxrun
