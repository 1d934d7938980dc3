#include "kernels/ops/ngrams.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "kernels/core/threads.h"

namespace onnxrun {
namespace {

/// A token is a string or an int64.
template <class Token>
class Vectorizer {
 public:
  explicit Vectorizer(const Attributes& given)
      : counts_repeats_(given.text("mode") != "IDF"),
        shortest_(given.positive("min_gram_length")),
        longest_(given.positive("max_gram_length")),
        most_skipped_(given.integer("max_skip_count")) {
    const auto& pool = given.required<std::vector<Token>>(
        std::is_integral_v<Token> ? "pool_int64s" : "pool_strings");
    const Shape& columns = given.required<Shape>("ngram_indexes");
    const auto* weights = given.find<std::vector<float>>("weights");
    Shape starts = given.required<Shape>("ngram_counts");
    starts.push_back(std::ssize(pool));
    const auto malformed = [] {
      return Fault::malformed(
          "has a pool that does not fit its ngram_counts, ngram_indexes and weights");
    };
    if (starts[0] < 0 || !std::ranges::is_sorted(starts)) throw malformed();
    const bool weighs = weights != nullptr && given.text("mode") != "TF";
    size_t count = 0;
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      if ((starts[length] - starts[length - 1]) % length != 0) throw malformed();
      for (int64_t at = starts[length - 1]; at < starts[length]; at += length, ++count) {
        if (count >= columns.size() || (weights != nullptr && count >= weights->size()))
          throw malformed();
        Gram& gram = grams_[insert(std::span(pool).subspan(at, length))];
        if (gram.column < 0) gram = {columns[count], weighs ? (*weights)[count] : 1};
      }
    }
  }

  /// Adds to `row`.
  void vectorize(std::span<const Token> tokens, float* row) const {
    Shape words;
    for (const Token& token : tokens) words.push_back(find(words_, token));
    std::map<int64_t, float> counts;
    const int64_t steps = longest_ > 1 ? std::ssize(words) : 1;
    for (int64_t step = 1; step - 1 <= most_skipped_ && step <= steps; ++step) {
      // A single token is the same for every step, and counts once.
      const int64_t shortest = std::max<int64_t>(shortest_, step > 1 ? 2 : 1);
      for (int64_t start = 0; start < std::ssize(words); ++start) {
        for (int64_t at = start, length = 1, gram = 0;
             at < std::ssize(words) && length <= longest_ && words[at] != 0; at += step, ++length) {
          gram = find(longer_, edge(gram, words[at]));
          if (gram == 0) break;
          if (length >= shortest && grams_[gram].column >= 0) ++counts[gram];
        }
      }
    }
    for (const auto [gram, count] : counts)
      row[grams_[gram].column] += grams_[gram].weight * (counts_repeats_ ? count : 1);
  }

 private:
  struct Gram {
    /// -1 if it is only the beginning of others.
    int64_t column = -1;
    float weight = 1;
  };

  static int64_t edge(int64_t gram, int64_t word) { return (gram << 32) | word; }

  /// Words and grams are numbered from 1 on.
  template <class Key>
  static int64_t find(const std::unordered_map<Key, int64_t>& numbers, const Key& key) {
    const auto found = numbers.find(key);
    return found != numbers.end() ? found->second : 0;
  }

  int64_t insert(std::span<const Token> tokens) {
    int64_t gram = 0;
    for (const Token& token : tokens) {
      const int64_t word = words_.try_emplace(token, words_.size() + 1).first->second;
      gram = longer_.try_emplace(edge(gram, word), longer_.size() + 1).first->second;
    }
    grams_.resize(longer_.size() + 1);
    return gram;
  }

  bool counts_repeats_;
  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  std::unordered_map<Token, int64_t> words_;
  /// A trie: what a gram becomes with one more word.
  std::unordered_map<int64_t, int64_t> longer_;
  std::vector<Gram> grams_;
};

template <class Token>
Binder counter_of(const Attributes& given) {
  return [vectorizer = std::make_shared<const Vectorizer<Token>>(given)](const BindContext& node,
                                                                         Routine& routine) {
    const Operand x = routine.read_as(node.in(0), dtype_of<Token>).with_rank(2);
    const Operand y = node.out().with_rank(2);
    routine.copy(routine.scalar(y.type, 0), y);
    routine.add("strings", [=](const Call& call) {
      parallel_for(y.shape[0], 64 * x.shape[1], [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row)
          vectorizer->vectorize(std::span(call.at<Token>(x.place) + (row * x.shape[1]), x.shape[1]),
                                call.at<float>(y.place) + (row * y.shape[1]));
      });
    });
  };
}

}  // namespace

Binder count_ngrams(const PrepareContext& node) {
  return node.type(0) == DType::string ? counter_of<std::string>(node.attributes())
                                       : counter_of<int64_t>(node.attributes());
}

}  // namespace onnxrun
