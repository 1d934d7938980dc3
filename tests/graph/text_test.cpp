#include "graph/core/text.h"

#include <gtest/gtest.h>

namespace onnxrun {
namespace {

TEST(Text, EscapesWhatCouldHarmATerminal) {
  EXPECT_EQ(quote("层/é:0"), "'层/é:0'");
  EXPECT_EQ(escape("a\n\033[2J"), R"(a\x0a\x1b[2J)");
  EXPECT_EQ(escape("\xc2\x9b"), R"(\xc2\x9b)");
  std::string reversal;
  append_utf8(reversal, 0x202e);
  EXPECT_EQ(escape(reversal), R"(\xe2\x80\xae)");
}

TEST(Text, EscapesInvalidUtf8) {
  EXPECT_EQ(escape("\xff!"), R"(\xff!)");
  EXPECT_EQ(escape("\xe5\xb1"), R"(\xe5\xb1)");          // Cut short.
  EXPECT_EQ(escape("\xc0\xaf"), R"(\xc0\xaf)");          // Longer than it need be.
  EXPECT_EQ(escape("\xed\xa0\x80"), R"(\xed\xa0\x80)");  // A surrogate.
}

TEST(Text, DecodesTheCodePointsThatItEncodes) {
  for (const int32_t code : {0, 0x7f, 0x80, 0x7ff, 0x800, 0xffff, 0x10000, 0x10ffff}) {
    std::string text;
    append_utf8(text, code);
    std::string_view rest = text;
    EXPECT_EQ(take_code_point(rest), code);
    EXPECT_TRUE(rest.empty());
  }
}

TEST(Text, CountsAndListsInEnglish) {
  EXPECT_EQ(count_of(1, "input"), "1 input");
  EXPECT_EQ(count_of(0, "input"), "0 inputs");
  EXPECT_EQ(count_of(2, "axis", "axes"), "2 axes");
  EXPECT_EQ(enumerate({"a"}), "a");
  EXPECT_EQ(enumerate({"a", "b", "c"}), "a, b and c");
}

TEST(Text, SuggestsTheNearestNameOrListsTheFirstFew) {
  EXPECT_EQ(suggest("input_id", {"mask", "input_ids"}), "did you mean 'input_ids'?");
  EXPECT_EQ(suggest("X", {"w", "x"}), "did you mean 'x'?");
  EXPECT_EQ(suggest("image", {"x"}), "the only one is 'x'");
  EXPECT_EQ(suggest("image", {}), "there are none");
  EXPECT_EQ(suggest("image", {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}),
            "there are '0', '1', '2', '3', '4', '5', '6', '7' and 2 more");
}

}  // namespace
}  // namespace onnxrun
