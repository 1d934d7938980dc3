#include "graph/operators/families.h"

namespace onnxrun::schemas {

std::vector<Schema> text_schemas() {
  return {
      {"RegexFullMatch", "X", {"pattern"}},
      {"StringConcat", "X Y"},
      {"StringNormalizer",
       "X",
       {choice("case_change_action", {"NONE", "LOWER", "UPPER"}), flag("is_case_sensitive"),
        "locale", "stopwords"}},
      {"StringSplit", "X", {text("delimiter", ""), integer("maxsplit", -1)}},
      {"TfIdfVectorizer",
       "X",
       {"max_gram_length", "max_skip_count", "min_gram_length",
        choice("mode", {"TF", "IDF", "TFIDF"}), "ngram_counts", "ngram_indexes", "pool_int64s",
        "pool_strings", "weights"}},
      {"com.microsoft.MurmurHash3", "X", {flag("positive", true), integer("seed", 0)}},
      {"com.microsoft.Tokenizer",
       "X",
       {"mark", "mincharnum", "pad_value", "separators", "tokenexp"}},
  };
}

}  // namespace onnxrun::schemas
