#include "common/text.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/line_file.h"
#include "gtest/gtest.h"

namespace racecheck {
namespace {

using namespace std::string_literals;

// "ab", an e with an accent, and a clef that takes two units of UTF-16.
constexpr std::string_view kUtf8 = "ab\xc3\xa9\xf0\x9d\x84\x9e";

std::vector<std::pair<std::string, std::string>> MarksAndTexts() {
  return {{"\xef\xbb\xbf", std::string(kUtf8)},
          {"\xff\xfe", "a\0b\0\xe9\0\x34\xd8\x1e\xdd"s},
          {"\xfe\xff", "\0a\0b\0\xe9\xd8\x34\xdd\x1e"s},
          {"\xff\xfe\0\0"s, "a\0\0\0b\0\0\0\xe9\0\0\0\x1e\xd1\1\0"s},
          {"\0\0\xfe\xff"s, "\0\0\0a\0\0\0b\0\0\0\xe9\0\1\xd1\x1e"s}};
}

TEST(Text, EachEncodingReadsAlikeWithOrWithoutItsMark) {
  for (const auto& [mark, text] : MarksAndTexts()) {
    EXPECT_EQ(DecodeText(text).utf8, kUtf8);
    EXPECT_EQ(DecodeText(mark + text).utf8, kUtf8);
    EXPECT_FALSE(DecodeText(text).failed);
  }
}

TEST(Text, ACharacterMaySpanBlocks) {
  for (const auto& [mark, text] : MarksAndTexts()) {
    const std::string bytes = mark + text;
    size_t taken = 0;
    TextDecoder decoder([&] {
      const std::string_view block = std::string_view(bytes).substr(taken, taken == 0 ? 4 : 1);
      taken += block.size();
      return block;
    });
    std::string decoded;
    for (std::string_view piece; !(piece = decoder.Next()).empty();) decoded += piece;
    EXPECT_EQ(decoded, kUtf8);
  }
}

TEST(Text, FilesOfUnderFourBytes) {
  for (const auto& [mark, text] : MarksAndTexts()) EXPECT_EQ(DecodeText(mark).utf8, "");
  for (const std::string text : {"", "a", "ab", "abc"}) EXPECT_EQ(DecodeText(text).utf8, text);
}

TEST(Text, ACutInsideTheLastCharacterKeepsTheOthers) {
  for (const auto& [mark, text] : MarksAndTexts()) {
    for (size_t size = text.size() - 4; size < text.size(); ++size) {
      const DecodedText decoded = DecodeText(mark + text.substr(0, size));
      EXPECT_FALSE(decoded.failed);
      EXPECT_TRUE(decoded.utf8.starts_with("ab\xc3\xa9")) << size;
    }
  }
}

TEST(Text, AStrayByteInUtf8SwallowsNothing) {
  EXPECT_EQ(DecodeText("# caf\xe9\nop {}").utf8, "# caf\xe9\nop {}");
}

TEST(Text, AnInvalidWideCharacterEndsTheText) {
  for (const std::string& bytes : {"a\0b\0\0\xd8\n\0c\0"s, "a\0\0\0b\0\0\0\0\0\x11\0c\0\0\0"s}) {
    EXPECT_EQ(DecodeText(bytes).utf8, "ab");
    EXPECT_TRUE(DecodeText(bytes).failed);
  }
}

TEST(LineFiles, NumberTheirEntriesUnderAnyLineEnding) {
  const LineFile file =
      ParseLineFile({"# a\r\nracecheck  x\t1\r one two \n\nracecheck x 1\n\tthree"}, "x");
  ASSERT_EQ(file.entries.size(), 2);
  EXPECT_EQ(file.entries[0].number, 3);
  EXPECT_EQ(file.entries[0].text, "one two");
  EXPECT_EQ(file.entries[1].number, 6);
  EXPECT_EQ(file.entries[1].text, "three");
}

TEST(LineFiles, AFaultLeavesNoEntries) {
  const LineFile file = ParseLineFile({"racecheck x 1\none\nracecheck y 1"}, "x");
  EXPECT_TRUE(file.entries.empty());
  EXPECT_EQ(file.fault.value().number, 3);
  EXPECT_EQ(ParseLineFile({"racecheck x 1\non", true}, "x").fault.value().number, 2);
}

}  // namespace
}  // namespace racecheck
