// Building blocks of messages.
#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace onnxrun {

/// "[1, 3, 224]"
std::string to_string(const std::vector<int64_t>& sizes);

namespace detail {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, std::string_view>) {
    return (value);
  } else {
    return to_string(value);
  }
}

template <class T>
using Printable = decltype(printable(std::declval<const T&>()));

std::string render(fmt::string_view pattern, fmt::format_args arguments);

// A function object, so that argument-dependent lookup never finds std::format in its place.
struct Formatter {
  template <class... Args>
  std::string operator()(fmt::format_string<Printable<Args>...> pattern,
                         const Args&... arguments) const {
    return [&](const auto&... printed) {
      return render(pattern.get(), fmt::make_format_args(printed...));
    }(printable(arguments)...);
  }
};

}  // namespace detail

/// fmt::format without its heavy header. It also takes anything that has a `to_string`.
inline constexpr detail::Formatter format;

/// False for -1, and for control characters, those that reverse the text around them too.
bool is_printable(int32_t code_point);

/// Makes a name from a file safe to print: control characters and invalid UTF-8 become \xNN.
std::string escape(std::string_view text);

/// The escaped name in single quotes.
std::string quote(std::string_view name);

/// The escaped text, in quotes if a shell would take it apart.
std::string shell_word(std::string_view text);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// "a", "a and b", "a, b and c"
std::string enumerate(const std::vector<std::string>& parts);

/// "1 input", "2 inputs"
std::string count_of(int64_t count, std::string_view one, std::string_view many = {});

/// Advice for a name that is not among `choices`: the nearest one, or else the first few.
std::string suggest(std::string_view name, const std::vector<std::string>& choices);

/// One labelled line under the headline of a message, with its leading line break.
std::string detail_line(std::string_view label, std::string_view text);

/// Decodes the code point at the front of `text` and removes it. For invalid UTF-8 it removes one
/// byte and returns -1.
int32_t take_code_point(std::string_view& text);

void append_utf8(std::string& text, uint32_t code_point);

}  // namespace onnxrun
