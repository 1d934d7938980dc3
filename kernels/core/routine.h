// A kernel bound to sizes: a short list of actions that only need addresses.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/core/operand.h"
#include "kernels/core/options.h"

namespace onnxrun {

/// One caller uses a Routine at a time.
class Routine {
 public:
  using Action = std::function<void(const Call&)>;

  void run(const Call& call) const {
    for (const Action& action : actions_) action(call);
  }

  /// `implementation` names the code that does the work, for profiles.
  void add(std::string_view implementation, Action action);

  /// Memory that lasts for one run of this routine.
  Operand temporary(DType type, Shape shape, const Layout& layout = {});
  /// Keeps the tensor alive.
  Operand constant(Tensor tensor);
  /// Keeps alive something that its actions use.
  void keep(std::shared_ptr<const void> object) { kept_.push_back(std::move(object)); }
  Operand scalar(DType type, double value);

  /// Broadcasts `from` to the shape of `to`, and converts its type.
  void copy(const Operand& from, const Operand& to);

  /// The operand itself if it has that type and layout, and else a copy that has.
  Operand read_as(const Operand& operand, DType type, const Layout& layout = {});
  /// Has `produce` fill an operand of that type and layout, and copies it if `operand` has others.
  void write_as(const Operand& operand, DType type, const Layout& layout,
                const std::function<void(const Operand&)>& produce);

  size_t scratch_bytes() const { return scratch_bytes_; }
  std::string implementation() const;

  /// Floating-point operations of a direct computation, where they dominate.
  double flops = 0;
  /// Whose code does the main work.
  Backend backend = Backend::native;

 private:
  std::vector<Action> actions_;
  std::vector<std::string> implementations_;
  std::vector<Tensor> constants_;
  std::vector<std::shared_ptr<const void>> kept_;
  size_t scratch_bytes_ = 0;
};

}  // namespace onnxrun
