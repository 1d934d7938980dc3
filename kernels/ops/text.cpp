// Operators on strings.
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <set>

#include "graph/core/index.h"
#include "graph/core/memory.h"
#include "kernels/ops/families.h"
#include "kernels/ops/ngrams.h"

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

std::shared_ptr<const RE2> compiled(const std::string& text, const RE2::Options& options) {
  auto pattern = std::make_shared<const RE2>(text, options);
  if (pattern->ok()) return pattern;
  throw Fault::malformed(format("has the pattern {}, which RE2 cannot read: {}", quote(text),
                                escape(pattern->error())));
}

Binder full_match(const PrepareContext& prepared) {
  return [pattern = compiled(prepared.attributes().required<std::string>("pattern"), RE2::Quiet)](
             const BindContext& node, Routine& routine) {
    routine.add("strings", [=, x = node.in(0), y = node.out().place](const Call& call) {
      std::ranges::transform(strings_of(call, x), call.at<bool>(y), [&](const std::string& text) {
        return RE2::FullMatch(text, *pattern);
      });
    });
  };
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

/// Finds the tokens of a text, either as the matches of a pattern or between separators.
class Tokenizer {
 public:
  explicit Tokenizer(const Attributes& given)
      : finds_tokens_(given.has("tokenexp")), shortest_(given.positive("mincharnum")) {
    const Words patterns = finds_tokens_ ? Words{given.required<std::string>("tokenexp")}
                                         : given.required<Words>("separators");
    if (patterns == Words{finds_tokens_ ? "." : ""}) return;
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    for (const std::string& pattern : patterns) patterns_.push_back(compiled(pattern, options));
  }

  std::vector<std::string_view> tokens_of(std::string_view text) const {
    std::vector<std::string_view> pieces;
    if (patterns_.empty()) {
      while (!text.empty()) pieces.push_back(take_character(text));
      return pieces;
    }
    pieces = {text};
    for (const auto& pattern : patterns_) {
      for (const std::string_view piece : std::exchange(pieces, {})) cut(piece, *pattern, pieces);
    }
    return pieces;
  }

 private:
  static std::string_view take_character(std::string_view& text) {
    const std::string_view before = text;
    take_code_point(text);
    return before.substr(0, before.size() - text.size());
  }

  bool is_long_enough(std::string_view token) const {
    int64_t characters = 0;
    for (; characters < shortest_ && !token.empty(); ++characters) take_code_point(token);
    return characters == shortest_;
  }

  void cut(std::string_view text, const RE2& pattern, std::vector<std::string_view>& pieces) const {
    const auto offset_of = [&](std::string_view part) { return part.data() - text.data(); };
    std::string_view rest = text;
    const char* start = text.data();
    // Some builds of Abseil have a string_view of their own, which does not convert.
    for (absl::string_view found;
         !rest.empty() && pattern.Match({text.data(), text.size()}, offset_of(rest), text.size(),
                                        RE2::UNANCHORED, &found, 1);) {
      const std::string_view match(found.data(), found.size());
      const std::string_view piece = finds_tokens_ ? match : std::string_view(start, match.begin());
      const bool is_kept = is_long_enough(piece);
      if (is_kept) pieces.push_back(piece);
      start = match.data() + match.size();
      // A match that is too short may hide a longer one that begins inside it.
      const bool is_passed = !match.empty() && (is_kept || !finds_tokens_);
      rest = text.substr(offset_of(match) + (is_passed ? match.size() : 0));
      if (!is_passed && !rest.empty()) take_code_point(rest);
    }
    const std::string_view last(start, text.data() + text.size());
    if (!finds_tokens_ && is_long_enough(last)) pieces.push_back(last);
  }

  bool finds_tokens_;
  int64_t shortest_;
  /// None if each character is a token.
  std::vector<std::shared_ptr<const RE2>> patterns_;
};

Binder tokenize(const PrepareContext& prepared) {
  const Attributes& given = prepared.attributes();
  return
      [tokenizer = Tokenizer(given), marks = given.flag("mark"),
       filler = std::string(given.text("pad_value"))](const BindContext& node, Routine& routine) {
        routine.add("strings", [=, x = node.in(0)](const Call& call) {
          std::vector<std::vector<std::string_view>> rows;
          int64_t longest = 0;
          for (const std::string& text : strings_of(call, x))
            longest = std::max(longest, std::ssize(rows.emplace_back(tokenizer.tokens_of(text))));
          Shape shape = x.shape;
          shape.push_back(longest + (marks && longest > 0 ? 2 : 0));
          call.results[0] = Tensor(DType::string, shape);
          auto next = call.results[0].mutable_values<std::string>().begin();
          for (std::vector<std::string_view>& row : rows) {
            if (marks) {
              row.insert(row.begin(), "\x02");
              row.emplace_back("\x03");
            }
            row.resize(shape.back(), filler);
            next = std::copy(row.begin(), row.end(), next);
          }
        });
      };
}

/// MurmurHash3_x86_32
uint32_t murmur_hash(std::string_view bytes, uint32_t hash) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word = 0;
    const size_t count = bytes.copy(reinterpret_cast<char*>(&word), 4, at);
    hash ^= std::rotl(word * 0xcc9e2d51, 15) * 0x1b873593;
    if (count == 4) hash = (std::rotl(hash, 13) * 5) + 0xe6546b64;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ (hash >> 16)) * 0x85ebca6b;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35;
  return hash ^ (hash >> 16);
}

void hashes(const BindContext& node, Routine& routine) {
  routine.add(
      "loop", [x = node.in(0), y = node.out().place,
               seed = static_cast<uint32_t>(node.attributes().integer("seed"))](const Call& call) {
        const size_t width = size_of(x.type);
        for (int64_t i = 0, count = x.size(); i < count; ++i) {
          call.at<uint32_t>(y)[i] =
              murmur_hash(x.type == DType::string
                              ? strings_of(call, x)[i]
                              : std::string_view(call.at<char>(x.place) + (i * width), width),
                          seed);
        }
      });
}

}  // namespace

std::vector<Kernel> text_kernels() {
  return {
      table_kernel<full_match>("RegexFullMatch"),
      object_kernel("StringConcat", string_concat),
      object_kernel("StringNormalizer", normalizer),
      object_kernel("StringSplit", string_split),
      table_kernel<count_ngrams>("TfIdfVectorizer"),
      {.op = "com.microsoft.MurmurHash3", .bind = hashes, .takes_objects = true},
      table_kernel<tokenize>("com.microsoft.Tokenizer", true),
  };
}

}  // namespace onnxrun
