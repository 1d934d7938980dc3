#include "graph/core/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <numeric>

namespace onnxrun {
namespace {

int lower(char letter) { return std::tolower(static_cast<unsigned char>(letter)); }

/// A change of case costs nothing.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string detail::render(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_string(const std::vector<int64_t>& sizes) { return fmt::format("{}", sizes); }

int32_t take_code_point(std::string_view& text) {
  constexpr std::array<int32_t, 5> smallest = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text.front());
  const size_t length = std::countl_one(lead);
  const std::string_view encoded = text.substr(0, length);
  text.remove_prefix(1);
  if (length == 0) return lead;
  if (length == 1 || length > 4 || encoded.size() < length) return -1;

  int32_t code = lead & (0x7f >> length);
  for (const char byte : encoded.substr(1)) {
    if ((byte & 0xc0) != 0x80) return -1;
    code = (code << 6) | (byte & 0x3f);
  }
  if (code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return -1;
  text.remove_prefix(length - 1);
  return code;
}

void append_utf8(std::string& text, uint32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int tail = 1 + (code_point >= 0x800 ? 1 : 0) + (code_point >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xff80 >> tail) | (code_point >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | ((code_point >> (6 * i)) & 0x3f));
  }
}

bool is_printable(int32_t code_point) {
  const auto lies_in = [&](int32_t first, int32_t last) {
    return code_point >= first && code_point <= last;
  };
  const bool moves_text = lies_in(0x2028, 0x202e) || lies_in(0x2066, 0x2069);
  return code_point >= 0x20 && !lies_in(0x7f, 0x9f) && !moves_text;
}

std::string escape(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::string_view before = text;
    const int32_t code = take_code_point(text);
    const std::string_view encoded = before.substr(0, before.size() - text.size());
    if (is_printable(code)) {
      safe += encoded;
    } else {
      for (const char byte : encoded) safe += format("\\x{:02x}", static_cast<uint8_t>(byte));
    }
  }
  return safe;
}

std::string quote(std::string_view name) { return "'" + escape(name) + "'"; }

std::string shell_word(std::string_view text) {
  if (text.find_first_of(" '\"$&;<>()[]{}|*?`!#") == std::string_view::npos) return escape(text);
  std::string word = "'";
  for (const char letter : escape(text))
    word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string enumerate(const std::vector<std::string>& parts) {
  if (parts.size() < 2) return join(parts, "");
  return join({parts.begin(), parts.end() - 1}, ", ") + " and " + parts.back();
}

std::string count_of(int64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return format("1 {}", one);
  return many.empty() ? format("{} {}s", count, one) : format("{} {}", count, many);
}

std::string suggest(std::string_view name, const std::vector<std::string>& choices) {
  constexpr size_t most_listed = 8;
  if (choices.empty()) return "there are none";

  const std::string* nearest = nullptr;
  size_t least = (name.size() / 3) + 1;
  for (const std::string& choice : choices) {
    const size_t distance = edit_distance(name, choice);
    if (distance < least) std::tie(nearest, least) = std::pair(&choice, distance);
  }
  if (nearest != nullptr) return format("did you mean {}?", quote(*nearest));

  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(choices.size(), most_listed); ++i) {
    listed.push_back(quote(choices[i]));
  }
  if (choices.size() > most_listed)
    listed.push_back(format("{} more", choices.size() - most_listed));
  return (choices.size() == 1 ? "the only one is " : "there are ") + enumerate(listed);
}

std::string detail_line(std::string_view label, std::string_view text) {
  return format("\n  {:<7} {}", label, text);
}

}  // namespace onnxrun
