// Operators of PyTorch and TensorFlow that an exporter left in the file, and that ONNX can spell.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/core/types.h"
#include "graph/operators/standard.h"
#include "shape/conform/menders.h"

namespace onnxrun {
namespace {

/// A tensor in a formula. Numbers take the type of the node's first input.
class Term {
 public:
  Term(Mending& mending, ValueId id) : mending_(&mending), id_(id) {}

  ValueId id() const { return id_; }
  Term number(double value) const {
    return {*mending_, mending_->scalar(value, mending_->type(0))};
  }

  template <class... Others>
  Term operator()(std::string_view op, const Others&... others) const {
    return {*mending_, mending_->add(op, {id_, term(others).id_...})};
  }

  Term operator+(const auto& other) const { return (*this)("Add", other); }
  Term operator-(const auto& other) const { return (*this)("Sub", other); }
  Term operator*(const auto& other) const { return (*this)("Mul", other); }
  Term operator/(const auto& other) const { return (*this)("Div", other); }

 private:
  static Term term(Term other) { return other; }
  Term term(double value) const { return number(value); }

  Mending* mending_;
  ValueId id_;
};

Term where(Term condition, Term a, Term b) { return condition("Where", a, b); }

struct Formula {
  /// In lower case and without underscores, with a space on both sides of each.
  std::string_view names;
  size_t inputs;
  Term (*spell)(Term x, Term y);
};

/// For floats. Where the plain formula would lose the digits of small values, there is another.
constexpr auto formulas = std::to_array<Formula>({
    {" erfc specialerfc ", 1, [](Term x, Term) { return x("Neg")("Erf") + 1; }},
    {" expm1 specialexpm1 ", 1, [](Term x, Term) { return (x / 2)("Tanh") * (x("Exp") + 1); }},
    {" log1p speciallog1p ", 1,
     [](Term x, Term) {
       return where(x("Abs")("Less", 0.5), (x / (x + 2))("Atanh") * 2, (x + 1)("Log"));
     }},
    {" exp2 ", 1, [](Term x, Term) { return x.number(2)("Pow", x); }},
    {" log2 ", 1, [](Term x, Term) { return x("Log") / std::numbers::ln2; }},
    {" log10 ", 1, [](Term x, Term) { return x("Log") / std::numbers::ln10; }},
    {" rsqrt ", 1, [](Term x, Term) { return x("Sqrt")("Reciprocal"); }},
    {" square ", 1, [](Term x, Term) { return x * x; }},
    {" trunc fix ", 1, [](Term x, Term) { return x("Abs")("Floor") * x("Sign"); }},
    {" frac ", 1, [](Term x, Term) { return x - (x("Abs")("Floor") * x("Sign")); }},
    {" relu6 ", 1, [](Term x, Term) { return x("Relu")("Min", 6); }},
    {" silu ", 1, [](Term x, Term) { return x * x("Sigmoid"); }},
    {" mish ", 1, [](Term x, Term) { return x * x("Softplus")("Tanh"); }},
    {" hardsigmoid ", 1, [](Term x, Term) { return (x + 3)("Relu")("Min", 6) / 6; }},
    {" hardswish ", 1, [](Term x, Term) { return x * (x + 3)("Relu")("Min", 6) / 6; }},
    {" logsigmoid ", 1, [](Term x, Term) { return x("Neg")("Softplus")("Neg"); }},
    {" gelu ", 1, [](Term x, Term) { return x * ((x / std::numbers::sqrt2)("Erf") + 1) / 2; }},
    {" div truedivide realdiv ", 2, [](Term x, Term y) { return x / y; }},
    {" pow ", 2, [](Term x, Term y) { return x("Pow", y); }},
    {" clampmin ", 2, [](Term x, Term y) { return x("Max", y); }},
    {" clampmax ", 2, [](Term x, Term y) { return x("Min", y); }},
    {" hypot ", 2, [](Term x, Term y) { return ((x * x) + (y * y))("Sqrt"); }},
    {" squareddifference ", 2, [](Term x, Term y) { return (x - y) * (x - y); }},
    {" ne notequal ", 2, [](Term x, Term y) { return x("Equal", y)("Not"); }},
    {" logaddexp ", 2,
     [](Term x, Term y) {
       // Two equal infinities have no difference.
       const Term gap = where(x("Equal", y), x.number(0), x("Min", y) - x("Max", y));
       return x("Max", y) + gap("Softplus");
     }},
});

/// Standard operators that take the same inputs.
struct Equal {
  std::string_view names;
  size_t inputs;
  std::string_view op;
};

constexpr auto equals = std::to_array<Equal>({
    {" clone contiguous detach alias stopgradient ", 1, "Identity"},
    {" logicalnot ", 1, "Not"},
    {" add addv2 ", 2, "Add"},
    {" sub ", 2, "Sub"},
    {" mul ", 2, "Mul"},
    {" maximum ", 2, "Max"},
    {" minimum ", 2, "Min"},
    {" matmul mm bmm ", 2, "MatMul"},
    {" eq ", 2, "Equal"},
    {" lt ", 2, "Less"},
    {" le lessequal ", 2, "LessOrEqual"},
    {" gt ", 2, "Greater"},
    {" ge greaterequal ", 2, "GreaterOrEqual"},
    {" logicaland ", 2, "And"},
    {" logicalor ", 2, "Or"},
    {" logicalxor ", 2, "Xor"},
    {" where ", 3, "Where"},
});

/// Of one input, and named alike in all frameworks.
constexpr std::array namesakes = {
    "Abs",  "Acos",    "Acosh", "Asin",  "Asinh", "Atan", "Atanh", "Ceil",       "Cos",  "Cosh",
    "Erf",  "Exp",     "Floor", "IsInf", "IsNaN", "Log",  "Neg",   "Reciprocal", "Relu", "Round",
    "Selu", "Sigmoid", "Sign",  "Sin",   "Sinh",  "Sqrt", "Tan",   "Tanh"};

std::string key_of(std::string_view name) {
  std::string key = " ";
  for (const unsigned char letter : name) {
    if (letter != '_') key += static_cast<char>(letter == ' ' ? '?' : std::tolower(letter));
  }
  return key + " ";
}

/// The one value of an argument, which ATen nodes have as an input or as an attribute.
std::optional<double> argument(const Mending& mending, size_t input, std::string_view name) {
  const Attributes::Entry* given = mending.node.attributes.given(name);
  if (const auto* real = std::get_if<float>(given)) return *real;
  if (const auto* integer = std::get_if<int64_t>(given)) return *integer;
  const Tensor* constant = mending.constant(input);
  if (constant == nullptr || constant->size() != 1 || !is_arithmetic(constant->type())) return {};
  return read_element<double>(constant->type(), constant->data(), 0);
}

std::optional<int64_t> index_argument(const Mending& mending, size_t input, std::string_view name) {
  const auto value = argument(mending, input, name);
  return value && std::abs(*value) < INT32_MAX ? std::optional(static_cast<int64_t>(*value))
                                               : std::nullopt;
}

/// ATen's operators that have arguments besides tensors. Returns whether it knows the node.
bool spell_with_arguments(Mending& mending, const std::string& key) {
  const Node node = mending.node;
  const ValueId x = node.input(0);
  const auto axis = index_argument(mending, 1, "dim");
  const bool has_dtype = node.input(2) != no_value;
  if (const auto alpha = argument(mending, 2, "alpha");
      alpha && (key == " add " || key == " sub ") && node.input(1) != no_value &&
      is_arithmetic(mending.type(1)) && mending.type(1) != DType::boolean) {
    if (*alpha != std::trunc(*alpha) && !is_floating(mending.type(1))) return false;
    const ValueId y = mending.add("Mul", {node.input(1), mending.scalar(*alpha, mending.type(1))});
    mending.become(key == " add " ? "Add" : "Sub", {x, y});
  } else if (key == " triu " || key == " tril ") {
    const auto k = index_argument(mending, 1, "diagonal");
    if (!k && node.input(1) != no_value) return false;
    mending.become("Trilu", {x, mending.scalar(static_cast<double>(k.value_or(0)), DType::int64)},
                   {{"upper", int64_t{key == " triu " ? 1 : 0}}});
  } else if (key == " embedding " && node.input(1) != no_value) {
    mending.become("Gather", {x, node.input(1)});
  } else if (key == " indexselect " && axis &&
             node.inputs.size() == (node.attributes.has("dim") ? 2 : 3)) {
    mending.become("Gather", {x, node.inputs.back()}, {{"axis", *axis}});
  } else if (key == " cumsum " && axis && !has_dtype && is_floating(mending.type(0))) {
    mending.become("CumSum", {x, mending.scalar(static_cast<double>(*axis), DType::int64)});
  } else if ((key == " softmax " || key == " logsoftmax ") && axis && !has_dtype &&
             mending.rank(0) &&
             (*axis == -1 || std::cmp_equal(*axis + 1, *mending.rank(0)) ||
              mending.opset() >= 13)) {
    mending.become(key == " softmax " ? "Softmax" : "LogSoftmax", {x}, {{"axis", *axis}});
  } else if (const auto slope = argument(mending, 1, "negative_slope");
             slope && key == " leakyrelu ") {
    mending.become("LeakyRelu", {x}, {{"alpha", static_cast<float>(*slope)}});
  } else if (key == " fmod " && node.inputs.size() == 2) {
    mending.become("Mod", node.inputs, {{"fmod", int64_t{1}}});
  } else if (key == " layernorm ") {
    const auto* listed = std::get_if<Shape>(node.attributes.given("normalized_shape"));
    const size_t scale = listed != nullptr ? 1 : 2;
    const auto epsilon = argument(mending, 4, "eps");
    const auto axes = mending.rank(scale);
    if (!epsilon || !axes) return false;
    mending.become(
        "LayerNormalization", {x, node.input(scale), node.input(scale + 1)},
        {{"axis", -static_cast<int64_t>(*axes)}, {"epsilon", static_cast<float>(*epsilon)}});
  } else {
    return false;
  }
  return true;
}

bool spell(Mending& mending, const std::string& key) {
  const Node node = mending.node;
  if (spell_with_arguments(mending, key)) return true;
  // An argument that nothing here reads may change the meaning.
  const auto is_label = [](const auto& entry) {
    const auto* text = std::get_if<std::string>(&entry.second);
    return entry.first == "operator" || entry.first == "overload_name" ||
           (text != nullptr && *text == "none");
  };
  if (!std::ranges::all_of(node.attributes.all(), is_label) ||
      std::ranges::count(node.inputs, no_value) > 0)
    return false;
  const auto suits = [&](const auto& row) {
    return row.inputs == node.inputs.size() && row.names.find(key) != std::string_view::npos;
  };
  const auto* formula = std::ranges::find_if(formulas, suits);
  const auto* equal = std::ranges::find_if(equals, suits);
  const auto* namesake = std::ranges::find(namesakes, key, key_of);
  if (formula != formulas.end() && is_floating(mending.type(0))) {
    const Term result = formula->spell({mending, node.input(0)}, {mending, node.input(1)});
    mending.become("Identity", {result.id()});
  } else if (equal != equals.end()) {
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& id : inputs)
      id = key.starts_with(" logical") ? mending.cast(id, DType::boolean) : id;
    mending.become(equal->op, inputs);
  } else if (namesake != namesakes.end() && node.inputs.size() == 1) {
    mending.become(*namesake, node.inputs);
  } else {
    return false;
  }
  return true;
}

}  // namespace

void spell_foreign_operator(Mending& mending) {
  const Node& node = mending.node;
  if (node.is("ScaledTanh") && is_floating(mending.type(0))) {
    mending.report("is no longer an operator of ONNX", "it is spelled with Tanh");
    const Term x(mending, node.input(0));
    return mending.become(
        "Identity",
        {((x * node.attributes.real("beta"))("Tanh") * node.attributes.real("alpha")).id()});
  }
  const bool is_pytorch =
      node.op == "ATen" || node.domain == "aten" || node.domain == "org.pytorch.aten";
  if (!is_pytorch && (!node.domain.empty() || node.schema != nullptr)) return;
  if (node.outputs.size() != 1 || node.input(0) == no_value || !node.subgraphs.empty()) return;
  const auto* inner = std::get_if<std::string>(node.attributes.given("operator"));
  std::string name = node.op == "ATen" && inner != nullptr ? *inner : node.op;
  if (name.starts_with("aten::")) name.erase(0, name.find("::") + 2);
  const std::string key = key_of(name);
  if (mending.opset() < oldest_mended_opset || !spell(mending, key)) return;
  drop_omitted_tail(mending.node);
  mending.report(is_pytorch ? format("is PyTorch's own {}", quote(name)) : "is no operator of ONNX",
                 key.ends_with("erfc ") ? "it is spelled as 1 - Erf, which is 0 beyond about 4"
                                        : "it is spelled with standard operators");
}

}  // namespace onnxrun
