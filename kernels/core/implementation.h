// One way to compute one node, such as Winograd's for some Conv, with the weights that it has
// packed.
#pragma once

#include <memory>

#include "kernels/core/contexts.h"

namespace onnxrun {

/// How row-major weights of `type` get into the order in which an inner loop reads them.
struct Packing {
  DType type;
  int64_t bytes;
  /// `from` may be unaligned.
  std::function<void(const void* from, std::byte* to)> fill;
};

/// Packs anew in every run, into the routine's scratch memory.
Place add_packing(Routine& routine, const Packing& packing, const Place& from);

/// All callers of a Session share it, and so do nodes with the same weights and attributes. So it
/// keeps nothing that depends on a run, and the same feeds give the same bits whatever ran before.
class Implementation {
 public:
  virtual ~Implementation() = default;

  virtual void bind(const BindContext& node, Routine& routine) const = 0;
  /// Packs the constant weights and lets go of the originals. It is called once, before any `bind`.
  virtual void pack();
  /// Whether it keeps its own copy of that input, whose operand then has no address.
  virtual bool holds(size_t input) const;
  /// Whether it would rather have input 0 as it comes than in its kernel's usual layout.
  virtual bool takes_any_layout() const { return false; }
  /// Whether its result and its residuals should be row-major, whatever its kernel's usually are.
  virtual bool gives_row_major() const { return false; }
  virtual Backend backend() const { return Backend::native; }

 protected:
  /// For constructors. A constant of the right type is packed once, and any other input in each
  /// run.
  void prepack(const PrepareContext& node, size_t input, Packing packing);
  /// Where an input that was given to `prepack` lies in its packed form.
  Place packed(const BindContext& node, Routine& routine, size_t input) const;

 private:
  struct PackedWeights {
    size_t input;
    Packing packing;
    bool is_constant;
    Tensor original;
    std::shared_ptr<std::byte> data;
  };

  std::vector<PackedWeights> weights_;
};

using Prepared = std::shared_ptr<Implementation>;

using Binder = std::function<void(const BindContext&, Routine&)>;

/// An implementation that is no more than a function, and the tables that it has captured.
Prepared implementation_of(Binder bind);

/// An implementation that is no more than one packed input, and a function that is told its place.
Prepared with_packed_input(const PrepareContext& node, size_t input, Packing packing,
                           std::function<void(const BindContext&, Routine&, const Place&)> bind);

}  // namespace onnxrun
