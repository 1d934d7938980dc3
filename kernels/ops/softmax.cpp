// Softmax, its relatives, and the losses that follow it.
#include "kernels/compose/softmax.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/map.h"
#include "kernels/core/threads.h"
#include "kernels/ops/families.h"
#include "shape/rules/parameters.h"

namespace onnxrun {
namespace {

template <SoftmaxForm form>
void softmax(const BindContext& node, Routine& routine) {
  const auto [first, last] = softmax_axes(node);
  add_softmax(routine, node.in(0), first, last, node.out(), form);
}

void hardmax(const BindContext& node, Routine& routine) {
  const auto [first, last] = softmax_axes(node);
  // Which of two equal elements is the first depends on the order of the axes.
  const Layout layout = node.out().reshaped(node.out().shape).layout_ending_in(first, last);
  const Place x = routine.read_as(node.in(0), DType::float64, layout).place;
  routine.write_as(node.out(), DType::boolean, layout, [&](const Operand& y) {
    routine.add("loop", [=, length = y.size(first, last)](const Call& call) {
      parallel_for(y.size() / length, length, [&](int64_t begin, int64_t end) {
        for (int64_t start = begin * length; start < end * length; start += length) {
          const double* row = call.at<double>(x) + start;
          const double* best = std::max_element(
              row, row + length, [](double a, double b) { return !std::isnan(a) && !(b <= a); });
          for (int64_t i = 0; i < length; ++i) call.at<bool>(y.place)[start + i] = row + i == best;
        }
      });
    });
  });
}

/// The negative of the log-probability that each label picks, weighted and perhaps reduced.
template <class T>
void add_loss(const BindContext& node, Routine& routine, const Operand& log_probabilities) {
  const Operand x = routine.read_as(log_probabilities, dtype_of<T>);
  const int64_t classes = x.shape[1];
  const Operand labels = routine.read_as(node.in(1), DType::int64);
  const Place weights =
      routine.read_as(node.in_or(2, routine, x.type, 1).broadcast_to({classes}), x.type).place;
  const auto* ignored = node.attributes().find<int64_t>("ignore_index");
  const std::string_view reduction = node.attributes().text("reduction");
  routine.write_as(node.out(), DType::float64, {}, [&](const Operand& y) {
    routine.add("loop", [=, inner = x.size(2)](const Call& call) {
      double total = 0;
      double total_weight = 0;
      for (int64_t i = 0; i < labels.size(); ++i) {
        const int64_t label = call.at<int64_t>(labels.place)[i];
        double loss = 0;
        if (ignored == nullptr || label != *ignored) {
          if (label < 0 || label >= classes)
            throw Fault::in_data(format("got the label {}, but has {} classes", label, classes), 1);
          const double weight = call.at<T>(weights)[label];
          loss = -weight *
                 call.at<T>(x.place)[(((i / inner * classes) + label) * inner) + (i % inner)];
          total += loss;
          total_weight += weight;
        }
        if (reduction == "none") call.at<double>(y.place)[i] = loss;
      }
      if (reduction != "none")
        *call.at<double>(y.place) = reduction == "sum" ? total : total / total_weight;
    });
  });
}

void negative_log_likelihood(const BindContext& node, Routine& routine) {
  visit_real_type(node.type(0), [&]<class T>(T) { add_loss<T>(node, routine, node.in(0)); });
}

void cross_entropy(const BindContext& node, Routine& routine) {
  const Operand logarithms = routine.temporary(compute_type(node.type(0)), node.in(0).shape);
  add_softmax(routine, node.in(0), 1, 2, logarithms, SoftmaxForm::logarithmic);
  visit_real_type(node.type(0), [&]<class T>(T) { add_loss<T>(node, routine, logarithms); });
  if (node.has_output(1)) routine.copy(logarithms, node.out(1));
}

}  // namespace

std::vector<Kernel> softmax_kernels() {
  return {
      {"Hardmax", hardmax, LayoutPolicy::any_input},
      {"LogSoftmax", softmax<SoftmaxForm::logarithmic>, LayoutPolicy::follow, true},
      {"NegativeLogLikelihoodLoss", negative_log_likelihood, LayoutPolicy::any_input},
      {"Softmax", softmax<SoftmaxForm::plain>, LayoutPolicy::follow, true},
      {"SoftmaxCrossEntropyLoss", cross_entropy, LayoutPolicy::any_input},
  };
}

}  // namespace onnxrun
