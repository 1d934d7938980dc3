// Operators on strings.
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "graph/core/memory.h"
#include "kernels/ops/families.h"

namespace onnxrun {
namespace {

using Words = std::vector<std::string>;

std::span<const std::string> strings_of(const Call& call, const Operand& x) {
  return {call.at<std::string>(x.place), static_cast<size_t>(x.size())};
}

void string_concat(const BindContext& node, Routine& routine) {
  const Shape& shape = node.out().shape;
  routine.add("strings", [=, parts = std::array{node.in(0).broadcast_to(shape),
                                                node.in(1).broadcast_to(shape)}](const Call& call) {
    call.results[0] = Tensor(DType::string, shape);
    Shape index(shape.size(), 0);
    size_t characters = 0;
    for (std::string& joined : call.results[0].mutable_values<std::string>()) {
      for (const Operand& part : parts)
        joined += call.at<std::string>(part.place)[std::inner_product(
            index.begin(), index.end(), part.strides.begin(), int64_t{0})];
      MemoryBudget::require_room(characters += joined.size());  // A chain of these keeps doubling.
      next_index(index, shape);
    }
  });
}

void full_match(const BindContext& node, Routine& routine) {
  const auto pattern =
      std::make_shared<const RE2>(node.attributes().required<std::string>("pattern"), RE2::Quiet);
  if (!pattern->ok())
    throw Fault::malformed(format("has the pattern {}, which RE2 cannot read: {}",
                                  quote(pattern->pattern()), escape(pattern->error())));
  routine.add("strings", [=, x = node.in(0), y = node.out().place](const Call& call) {
    std::ranges::transform(strings_of(call, x), call.at<bool>(y),
                           [&](const std::string& text) { return RE2::FullMatch(text, *pattern); });
  });
}

/// Without a delimiter, any run of white space is one, and those at the ends are dropped.
Words split_text(std::string_view text, std::string_view delimiter, int64_t most_splits) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  Words parts;
  if (delimiter.empty()) text = text.substr(0, text.find_last_not_of(spaces) + 1);
  while (true) {
    if (delimiter.empty())
      text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
    if (delimiter.empty() && text.empty()) return parts;
    size_t end = delimiter.empty() ? text.find_first_of(spaces) : text.find(delimiter);
    if (std::ssize(parts) == most_splits) end = std::string_view::npos;
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + delimiter.size());
  }
}

void string_split(const BindContext& node, Routine& routine) {
  routine.add("strings", [x = node.in(0), delimiter = node.attributes().text("delimiter"),
                          most_splits = node.attributes().integer("maxsplit"),
                          counts_parts = node.has_output(1)](const Call& call) {
    std::vector<Words> rows;
    std::vector<int64_t> counts;
    for (const std::string& text : strings_of(call, x))
      counts.push_back(std::ssize(rows.emplace_back(split_text(text, delimiter, most_splits))));
    Shape shape = x.shape;
    shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
    call.results[0] = Tensor(DType::string, shape);
    for (size_t i = 0; i < rows.size(); ++i)
      std::ranges::move(
          rows[i], call.results[0].mutable_values<std::string>().subspan(i * shape.back()).begin());
    if (counts_parts) call.results[1] = Tensor::of(x.shape, counts);
  });
}

/// By Unicode's tables, whatever the locale. Bytes that are not UTF-8 stay as they are.
std::string with_case(std::string_view text, int32_t (*change)(int32_t)) {
  std::string changed;
  while (!text.empty()) {
    const char byte = text[0];
    if (const int32_t code_point = take_code_point(text); code_point >= 0) {
      append_utf8(changed, change(code_point));
    } else {
      changed += byte;
    }
  }
  return changed;
}

void normalizer(const BindContext& node, Routine& routine) {
  const std::string_view action = node.attributes().text("case_change_action");
  const auto comparable =
      [heeds_case = node.attributes().flag("is_case_sensitive")](const std::string& word) {
        return heeds_case ? word : with_case(word, utf8proc_tolower);
      };
  std::set<std::string> stopwords;
  if (const auto* listed = node.attributes().find<Words>("stopwords")) {
    for (const std::string& word : *listed) stopwords.insert(comparable(word));
  }
  routine.add("strings", [=, x = node.in(0)](const Call& call) {
    Words kept;
    for (const std::string& word : strings_of(call, x)) {
      if (stopwords.contains(comparable(word))) continue;
      kept.push_back(action == "NONE" ? word
                                      : with_case(word, action == "LOWER" ? utf8proc_tolower
                                                                          : utf8proc_toupper));
    }
    if (kept.empty()) kept.emplace_back();
    Shape shape = x.shape;
    shape.back() = std::ssize(kept);
    call.results[0] = Tensor::of(shape, kept);
  });
}

/// Counts the n-grams that a TfIdfVectorizer lists. A token is a string or an int64.
template <class Token>
class Vectorizer {
 public:
  explicit Vectorizer(const Attributes& given)
      : mode_(given.text("mode")),
        shortest_(given.positive("min_gram_length")),
        longest_(given.positive("max_gram_length")),
        most_skipped_(given.integer("max_skip_count")),
        columns_(given.required<Shape>("ngram_indexes")),
        weights_(given.find<std::vector<float>>("weights")) {
    const auto& pool = given.required<std::vector<Token>>(
        std::is_integral_v<Token> ? "pool_int64s" : "pool_strings");
    Shape starts = given.required<Shape>("ngram_counts");
    starts.push_back(std::ssize(pool));
    const auto malformed = [] {
      return Fault::malformed(
          "has a pool that does not fit its ngram_counts, ngram_indexes and weights");
    };
    if (starts[0] < 0 || !std::ranges::is_sorted(starts)) throw malformed();
    size_t count = 0;
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      if ((starts[length] - starts[length - 1]) % length != 0) throw malformed();
      for (int64_t at = starts[length - 1]; at < starts[length]; at += length)
        grams_.try_emplace({pool.begin() + at, pool.begin() + at + length}, count++);
    }
    if (count > columns_.size() || (weights_ != nullptr && count > weights_->size()))
      throw malformed();
    longest_ = std::min(longest_, std::ssize(starts) - 1);
  }

  /// Adds to `row`.
  void vectorize(std::span<const Token> tokens, float* row) const {
    std::map<size_t, float> counts;
    for (int64_t step = 1; step - 1 <= most_skipped_ && step <= std::ssize(tokens); ++step) {
      for (size_t start = 0; start < tokens.size(); ++start) {
        std::vector<Token> gram;
        for (size_t at = start; at < tokens.size() && std::ssize(gram) < longest_; at += step) {
          gram.push_back(tokens[at]);
          // A single token is the same for every step, and counts once.
          if (std::ssize(gram) < std::max<int64_t>(shortest_, step > 1 ? 2 : 1)) continue;
          if (const auto found = grams_.find(gram); found != grams_.end()) ++counts[found->second];
        }
      }
    }
    for (const auto [gram, count] : counts) {
      const float weight = weights_ != nullptr && mode_ != "TF" ? (*weights_)[gram] : 1;
      row[columns_[gram]] += mode_ == "IDF" ? weight : weight * count;
    }
  }

 private:
  std::string_view mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  const Shape& columns_;
  const std::vector<float>* weights_;
  std::map<std::vector<Token>, size_t> grams_;
};

template <class Token>
void add_vectorizer(const BindContext& node, Routine& routine) {
  const Operand x = routine.read_as(node.in(0), dtype_of<Token>).with_rank(2);
  const Operand y = node.out().with_rank(2);
  routine.copy(routine.scalar(y.type, 0), y);
  routine.add("strings", [=, vectorizer = Vectorizer<Token>(node.attributes())](const Call& call) {
    for (int64_t row = 0; row < y.shape[0]; ++row)
      vectorizer.vectorize(std::span(call.at<Token>(x.place) + (row * x.shape[1]), x.shape[1]),
                           call.at<float>(y.place) + (row * y.shape[1]));
  });
}

void tf_idf(const BindContext& node, Routine& routine) {
  return node.type(0) == DType::string ? add_vectorizer<std::string>(node, routine)
                                       : add_vectorizer<int64_t>(node, routine);
}

}  // namespace

std::vector<Kernel> text_kernels() {
  return {
      {.op = "RegexFullMatch", .bind = full_match, .takes_objects = true},
      object_kernel("StringConcat", string_concat),
      object_kernel("StringNormalizer", normalizer),
      object_kernel("StringSplit", string_split),
      {.op = "TfIdfVectorizer", .bind = tf_idf, .takes_objects = true},
  };
}

}  // namespace onnxrun
