// PyTorch exports the angle of x + iy as atan(y / x), plus or minus pi where x is negative. It asks
// whether y > 0, and so gives -pi for y = 0, where PyTorch itself gives pi. The first bin of a real
// signal's spectrum is such a number. Runtimes whose transforms leave rounding errors there hide
// the slip; after an exact transform it turns the speech of a vocoder into noise.
#include "engine/rewrite/editor.h"
#include "engine/rewrite/rewrite.h"

namespace onnxrun {
namespace {

bool is_part_of_spectrum(const Editor& editor, ValueId id) {
  for (ValueId previous = no_value; std::exchange(previous, id) != id;) {
    for (const std::string_view op : {"Gather", "Reshape", "Slice", "Squeeze", "Transpose"}) {
      if (const Node* node = editor.producer(id, op)) id = node->input(0);
    }
  }
  return editor.producer(id, "STFT") != nullptr || editor.producer(id, "DFT") != nullptr;
}

/// The y of an atan(y / x) that `op` shifts, or `no_value`.
ValueId shifted_tangent(const Editor& editor, ValueId id, std::string_view op) {
  const Node* shift = editor.producer(id, op);
  const Node* angle = shift != nullptr ? editor.producer(shift->input(0), "Atan") : nullptr;
  const Node* ratio = angle != nullptr ? editor.producer(angle->input(0), "Div") : nullptr;
  return ratio != nullptr ? ratio->input(0) : no_value;
}

}  // namespace

void recognize_phases(Model& model, Graph& graph, const Inference& facts) {
  Editor editor(model, graph, facts);
  for (const Node& node : graph.nodes) {
    Node* test = node.is("Where") ? editor.private_producer(node.input(0), "Greater") : nullptr;
    if (test == nullptr || editor.scalar(test->input(1), 1) != 0) continue;
    const ValueId y = test->input(0);
    if (shifted_tangent(editor, node.input(1), "Add") == y &&
        shifted_tangent(editor, node.input(2), "Sub") == y && is_part_of_spectrum(editor, y))
      editor.replace(*test, successor_of(*test, "GreaterOrEqual", test->inputs));
  }
}

}  // namespace onnxrun
