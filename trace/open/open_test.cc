#include "trace/open/open.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trace/inspect/print.h"
#include "trace/read/testing.h"

namespace racecheck::trace {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Load(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

// Made with protoc and libxxhash, not by this project. Version 1 is fixed: never make it anew.
std::string Binary() { return Load("trace/testdata/version_1.trace"); }
std::string Text() { return Load("trace/testdata/version_1.txtpb"); }

std::string Zstd(const std::string& bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

std::string Gzip(std::string bytes) {
  z_stream state{};
  deflateInit2(&state, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&state, bytes.size()), '\0');
  state.next_in = reinterpret_cast<Bytef*>(bytes.data());
  state.avail_in = bytes.size();
  state.next_out = reinterpret_cast<Bytef*>(packed.data());
  state.avail_out = packed.size();
  deflate(&state, Z_FINISH);
  packed.resize(state.total_out);
  deflateEnd(&state);
  return packed;
}

template <typename Compress>
std::string InFrames(const Compress& compress, const std::string& bytes) {
  std::string frames;
  for (size_t at = 0; at < bytes.size(); at += 200) frames += compress(bytes.substr(at, 200));
  return frames;
}

std::vector<std::string> Encodings() {
  return {Binary(),
          Zstd(Binary()),
          Gzip(Binary()),
          InFrames(Zstd, Binary()),
          InFrames(Gzip, Binary()),
          Text().substr(0, Text().size() - 1),
          Zstd(Text()),
          Gzip(Text())};
}

// Several windows long, with one op that is longer than a window.
std::string LongBinary() {
  std::string bytes = "\x3a\x84\x80\x10\x32\x80\x80\x10"s + std::string(1 << 18, 'n');
  for (int i = 0; i < 30000; ++i) bytes += "\x3a\x03\x32\x01"s + static_cast<char>('a' + i % 26);
  return bytes;
}

std::string Printed(const std::string& bytes) {
  std::string text;
  const absl::Status status = PrintText(*MemoryInput("t", bytes), [&](std::string_view more) {
    text += more;
    return true;
  });
  EXPECT_TRUE(status.ok()) << status;
  return text;
}

TEST(Encodings, TheSampleOfVersion1OpensWhole) {
  const Reading reading = ReadBytes(Binary());
  EXPECT_EQ(reading.error, "");
  EXPECT_FALSE(reading.cut);
  const std::vector<std::string> expected = {
      "device GPU-1",
      "queue 0 host",
      "queue 1 compute",
      "site 0 gemm",
      "buffer 0 weights address( 139637976727552+4096) device=3 layer=0 site=0",
      "buffer 1 inbox shared(ipc 512+256) uninitialized",
      "plan upload",
      "site 1 malloc",
      "0:alloc target=1 site=1 queue=0",
      ("1:record target=0 site=0 queue=1 issuer=0 id=0 update(0 2048+64 16x-128 2x64 tag=9) "
       "layer=0 step=0"),
      "site 2 sum",
      "2:task site=2 queue=1 issuer=0 atomic(1 0+4 1/3/3 returns approximate) opaque",
      "site 3 ",
      "3:wait target=0 site=3 queue=0 after=0 incidental",
      "site 4 replay",
      "site 5 post",
      "graph 0 decode",
      "  0:task site=0 read(0 0+64)",
      "  1:signal site=5 after=0 key=done round=1",
      "4:launch target=0 site=4 queue=1 issuer=0 round=10 patch(0 read(raw 4096+8))",
      "site 6 await",
      "5:await site=6 queue=1 issuer=0 key=done count=2 waiters=1 round=11",
      "site 7 reduce",
      "6:collective site=7 queue=1 issuer=0 call(7 tp 1/2 peer=1 64x2 reduce=4)",
      "gap an unknown call",
      "site 8 sync",
      "7:join joined=1 site=8 queue=0",
      "site 9 free",
      "8:free target=1 site=9 queue=0 release queues=1 events=0 buffers=1 graphs=0 ids=0"};
  EXPECT_EQ(reading.lines, expected);
}

TEST(Encodings, TheSampleOfVersion2OpensWhole) {
  const std::string binary = Load("trace/testdata/version_2.trace");
  const std::vector<std::string> expected = {
      "queue 0 main", "site 0 store", "0:task site=0 queue=0 atomic(raw 0+4 1/7/0 device=0)",
      "site 1 seen", "1:await site=1 queue=0 observed key=worker count=1 waiters=0 round=3"};
  EXPECT_EQ(ReadBytes(binary).lines, expected);
  EXPECT_EQ(Printed(binary), Load("trace/testdata/version_2.txtpb"));
}

TEST(Encodings, TheSampleOfVersion3OpensWhole) {
  const std::string binary = Load("trace/testdata/version_3.trace");
  const Reading reading = ReadBytes(binary);
  EXPECT_EQ(reading.error, "");
  EXPECT_THAT(reading.lines, ::testing::Contains("queue 0 upload"));
  EXPECT_THAT(Printed(binary), HasSubstr("No kernel ran."));
  EXPECT_EQ(reading, ReadBytes(Load("trace/testdata/version_3.txtpb")));
}

TEST(Encodings, AllReadAndPrintAlike) {
  for (const std::string& bytes : Encodings()) {
    EXPECT_EQ(ReadBytes(bytes), ReadBytes(Binary()));
    EXPECT_EQ(Printed(bytes), Text());
  }
  const std::string skippable_frame = "\x50\x2a\x4d\x18\x01\0\0\0x"s;
  EXPECT_EQ(ReadBytes(skippable_frame + Zstd(Binary())), ReadBytes(Binary()));

  const Reading long_one = ReadBytes(LongBinary());
  EXPECT_EQ(long_one.lines.back(), "30000:task site=22");
  EXPECT_EQ(ReadBytes(Zstd(LongBinary())), long_one);
  EXPECT_EQ(ReadBytes(Gzip(LongBinary())), long_one);
}

TEST(Encodings, AHeaderOfAnyLengthIsNotTakenForText) {
  for (char size = 1; size < 125; ++size) {
    const std::string header = "\x0a"s + static_cast<char>(size + 2) + "\x32" + size;
    const Reading reading = ReadBytes(header + std::string(size, 'j') + "\x3a\x00"s);
    EXPECT_THAT(reading.lines, ElementsAre("site 0 ", "0:task site=0")) << reading.error;
  }
}

TEST(Encodings, ABinaryTraceOfPrintableBytesIsNotTakenForText) {
  const std::string words(40, 'w');
  const std::string gap = "B*\n(" + words;
  const std::string header = "\n*2(" + words;
  EXPECT_THAT(ReadBytes(gap).lines, ElementsAre("gap " + words));
  EXPECT_THAT(ReadBytes(header + gap).lines, ElementsAre("gap " + words));
  // This begins as a header would.
  EXPECT_EQ(ReadBytes("\n" + std::string(40, ' ') + "op {}"), ReadBytes("op {}"));
}

TEST(Damage, ACutAtAnyByteGivesAPrefix) {
  const std::vector<std::string> whole = ReadBytes(Binary()).lines;
  for (const std::string& bytes : Encodings()) {
    size_t longest = 0;
    for (size_t size = 0; size < bytes.size(); ++size) {
      const Reading reading = ReadBytes(bytes.substr(0, size));
      ASSERT_EQ(reading.error, "") << size << " of " << bytes.size();
      ASSERT_TRUE(reading.cut) << size << " of " << bytes.size();
      ASSERT_GE(reading.lines.size(), longest);
      ASSERT_EQ(std::ranges::mismatch(reading.lines, whole).in1, reading.lines.end());
      longest = reading.lines.size();
    }
    if (bytes == Binary()) {
      EXPECT_EQ(longest, whole.size());
    }
  }
}

TEST(Damage, ACutTraceStaysCutWhenPrinted) {
  const std::string gzip = Gzip(Binary());
  for (const std::string& bytes : {""s, Binary().substr(0, 400), gzip.substr(0, gzip.size() - 1),
                                   "\x3a\x00\x3a\x05"s, "\x0a\x00\x3a\x00\x3a"s}) {
    EXPECT_TRUE(ReadBytes(bytes).cut);
    EXPECT_EQ(ReadBytes(Printed(bytes)), ReadBytes(bytes));
  }
}

TEST(Damage, EveryFlippedBitIsAnError) {
  std::string bytes = Binary();
  for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    const auto flip = [&] { bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8)); };
    flip();
    EXPECT_NE(ReadBytes(bytes).error, "") << "byte " << bit / 8 << ", bit " << bit % 8;
    flip();
  }
}

TEST(Damage, AFlippedBitInCompressedBytesNeverGivesAnotherWholeTrace) {
  const Reading whole = ReadBytes(Binary());
  for (const std::string& packed : {Zstd(Binary()), Gzip(Binary())}) {
    for (size_t at = 0; at < packed.size(); ++at) {
      std::string bytes = packed;
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << at % 8));
      const Reading reading = ReadBytes(bytes);
      EXPECT_TRUE(!reading.error.empty() || reading.cut || reading == whole) << at;
    }
  }
}

TEST(Damage, GarbageIsAnErrorAndNotACut) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"hello", "not a racecheck trace"},
      {"Just a note\n", "not a racecheck trace"},
      {R"({"traceEvents": []})", "not a racecheck trace"},
      {"\177ELF\2\1\1\0"s, "not a racecheck trace"},
      {std::string(100, '\0'), "not a racecheck trace"},
      {"\xa2\x06\x01x"s, "not a racecheck trace"},
      {"BZh91AY", "bzip2"},
      {"\xff\xfe#\0\0\xd8\n\0o\0p\0{\0}\0"s, "not valid UTF-16"},
      {Zstd(Binary()) + "junk!", "damaged zstd"},
      {Gzip(Binary()) + "junk!", "damaged gzip"},
      {Binary() + "\x3a", "stray bytes"},
      {"\x3a\x00\x3a\xff\xff\xff\xff\x7f"s, "byte 2: a record of 34359738367 bytes is past"},
      {"\x28\xb5\x2f\xfd\x00\x98\x00\x00\x00"s, "zstd window"},
  };
  for (const auto& [bytes, cause] : cases) EXPECT_THAT(ReadBytes(bytes).error, HasSubstr(cause));

  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::string bytes(64, '\0');
    std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
    EXPECT_NE(ReadBytes(bytes).error, "") << i;
  }
}

TEST(Damage, UnknownFieldsAreSummedAndIgnored) {
  const std::string known = Binary();
  const auto with_field_14 = [&](uint64_t added) {
    uint64_t checksum = 0;
    known.copy(reinterpret_cast<char*>(&checksum), 8, known.size() - 8);
    checksum += added;
    return known.substr(0, known.size() - 8) + std::string(reinterpret_cast<char*>(&checksum), 8) +
           "\x72\x03new";
  };
  EXPECT_EQ(ReadBytes(with_field_14(XXH3_64bits_withSeed("new", 3, uint64_t{14} << 56))),
            ReadBytes(known));
  EXPECT_THAT(ReadBytes(with_field_14(0)).error, HasSubstr("checksum is wrong"));
}

TEST(TextFormat, ReadsAsPeopleSaveAndTypeIt) {
  const std::string plain = "op { name: \"a}#\\\"\" }\nop { id: 1 }\n";
  const std::vector<std::string> variants = {
      "\xef\xbb\xbf" + plain,
      absl::StrReplaceAll(plain, {{"\n", "\n\xef\xbb\xbf"}}),
      "\n" + plain,
      "\n\n          " + plain,
      "\n# caf\xe9 {\n" + plain + "# end",
      "# a\r" + absl::StrReplaceAll(plain, {{"\n", "\r"}}),
      absl::StrReplaceAll(plain, {{"\n", "\r\n\r\n"}}),
      "op: { name: 'a}#\"' }; op < id: 1 # }\n>,",
      "site: [] op: [{ name: 'a}#\"' }, { id: 1 }]",
  };
  ASSERT_EQ(ReadBytes(plain).lines.front(), "site 0 a}#\"");
  for (const std::string& text : variants) EXPECT_EQ(ReadBytes(text), ReadBytes(plain)) << text;
}

TEST(TextFormat, ReadsUtf16AndUtf32OfAnyLength) {
  std::string plain = "\n\n";  // In UTF-16, this begins as a binary trace would.
  while (plain.size() < 100'000) plain += "op { name: \"a\" }\r\n";
  for (const std::string& mark : {"\xff\xfe"s, "\xfe\xff"s, "\xff\xfe\0\0"s, "\0\0\xfe\xff"s}) {
    std::string wide;
    for (const char ascii : plain) {
      std::string unit(mark.size(), '\0');
      unit[mark.find('\xff')] = ascii;
      wide += unit;
    }
    for (const std::string& bytes : {wide, mark + wide, Zstd(wide)}) {
      EXPECT_EQ(ReadBytes(bytes), ReadBytes(plain));
    }
  }
}

TEST(TextFormat, ReadsARecordOfSeveralMegabytes) {
  std::string name;
  while (name.size() < 3'000'000) name += std::to_string(name.size());
  const Reading reading = ReadBytes("op { name: '" + name + "' }");
  ASSERT_EQ(reading.error, "");
  EXPECT_TRUE(reading.lines.front() == "site 0 " + name);
}

TEST(TextFormat, ErrorsGiveTheLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"op {}\r\n\r\nop { # a\r\n acess {} }", "t: line 4: Message type"},
      {"op {}\nopp {}", "t: line 2: a trace has no field named \"opp\""},
      {"op {}\n}", "t: line 2: expected a field"},
      {"op {}\nop 1", "t: line 2: expected '{'"},
      {"op {}\nop { name: \"a }\nop {}", "t: line 2: a string has no closing quote"},
      {"op {}\nop { name: \u201ca\u201d }", "t: line 2: a character outside a string"},
      {"op {}\nop { name: \"caf\xe9\" }", "t: op 1 at line 2: a string is not UTF-8"},
      {"op {}\nop { id: 1\n", "t: line 2: the file ends inside this `op`"},
      {"header { streamed: true }\nop { id: 1\nop {}\n", "t: line 3: Message type"},
      {"op: [{},\n{ queue: 7 }]", "t: op 1 at line 2: queue 7"},
  };
  for (const auto& [text, error] : cases) EXPECT_THAT(ReadBytes(text).error, HasSubstr(error));
}

class Files : public ::testing::Test {
 protected:
  Files() { std::filesystem::create_directories(folder_); }
  ~Files() override { std::filesystem::remove_all(folder_); }

  std::string Append(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder_ + "/" + name, std::ios::app) << bytes;
    return folder_ + "/" + name;
  }

  static std::string ErrorOf(const std::vector<std::string>& paths) {
    return std::string(OpenInputs(paths).status().message());
  }

  static std::unique_ptr<Input> Open(const std::string& path) {
    return std::move(OpenInputs({&path, 1}).value().at(0));
  }

  // Reads a FIFO twice.
  std::vector<Reading> ReadThroughPipe(const std::string& bytes) const {
    const std::string path = folder_ + "/fifo";
    mkfifo(path.c_str(), 0600);
    const std::jthread writer([&] { Append("fifo", bytes); });
    const std::unique_ptr<Input> input = Open(path);
    EXPECT_TRUE(input->Open().ok());
    return {ReadAll(*input), ReadAll(*input)};
  }

  const std::string folder_ = ::testing::TempDir() + "/open_test_files";
};

TEST_F(Files, ADirectoryIsItsVisibleFilesInOrder) {
  EXPECT_THAT(ErrorOf({folder_}), HasSubstr("holds no trace files"));
  const std::string second = Append("b.gz", Text());
  const std::string first = Append("a.txtpb", Zstd(Binary()));
  Append(".hidden", "junk");
  const auto inputs = OpenInputs({&folder_, 1});
  ASSERT_TRUE(inputs.ok()) << inputs.status();
  ASSERT_EQ(inputs->size(), 2);
  EXPECT_EQ((*inputs)[0]->name(), first);
  EXPECT_EQ((*inputs)[1]->name(), second);
  EXPECT_EQ(ReadAll(*(*inputs)[0]), ReadAll(*(*inputs)[1]));

  Append("notes.md", "# Notes\nSome words.");
  EXPECT_THAT(ErrorOf({folder_}), HasSubstr("notes.md: line 2: not a racecheck trace"));
  std::filesystem::create_directory(folder_ + "/inner");
  EXPECT_THAT(ErrorOf({folder_}), HasSubstr("inner: a directory is not a trace"));
}

TEST_F(Files, AFirstRecordPastTheLimitIsRefusedAtItsFirstReading) {
  const std::string mebibyte = Zstd(std::string(1 << 20, 'a'));
  std::string bytes = Zstd("\nop { name: '");
  for (int i = 0; i < 257; ++i) bytes += mebibyte;
  EXPECT_THAT(ErrorOf({Append("long", bytes)}),
              HasSubstr("long: line 2: a record is past the limit of 256 MiB"));
}

TEST_F(Files, BadPathsAreNamed) {
  EXPECT_EQ(ErrorOf({"no/such"}), "no/such: No such file or directory");
  EXPECT_THAT(ErrorOf({"-", "-"}), HasSubstr("named twice"));
}

TEST_F(Files, AGrowingFileGivesOnePrefix) {
  const std::string path = Append("run", Binary().substr(0, 400));
  const std::unique_ptr<Input> input = Open(path);
  const Reading before = ReadAll(*input);
  EXPECT_TRUE(before.cut);
  Append("run", Binary().substr(400));
  EXPECT_EQ(ReadAll(*input), before);
  std::filesystem::resize_file(path, 100);
  EXPECT_THAT(ReadAll(*input).error, HasSubstr("shrank"));
}

TEST(Amendments, ReplaceEarlierDeclarations) {
  const std::string ops = "op { queue: 2 site: 1 access { mode: READ buffer: 1 size: 4 } }";
  const Reading amended = ReadBytes(
      "header { version: 3 amended: true } queue { id: 1 } queue { id: 2 name: 'old' }"
      "site { id: 1 } buffer { id: 1 size: 1 }" +
      ops +
      "amendment { index: 1 queue { id: 2 name: 'older' } }"
      "amendment { index: 1 queue { id: 2 name: 'new' } }"
      "amendment { site { id: 1 name: 'gemm' } } amendment { buffer { id: 1 size: 8 } }");
  EXPECT_EQ(amended.error, "");
  EXPECT_EQ(amended, ReadBytes("queue { id: 1 } queue { id: 2 name: 'new' }"
                               "site { id: 1 name: 'gemm' } buffer { id: 1 size: 8 }" +
                               ops));
  EXPECT_THAT(ReadBytes("header { amended: true } amendment { index: 1 }").error,
              HasSubstr("no valid declaration"));
}

TEST_F(Files, APipeCanBeReadTwice) {
  for (const std::string& bytes : {LongBinary(), Zstd(Binary()), Text()}) {
    const Reading expected = ReadBytes(bytes);
    EXPECT_THAT(ReadThroughPipe(bytes), ElementsAre(expected, expected));
  }
}

TEST_F(Files, APipeThatCannotBeSpooledIsStillReadOnce) {
  setenv("TMPDIR", (folder_ + "/absent").c_str(), 1);
  const std::vector<Reading> readings = ReadThroughPipe(LongBinary());
  unsetenv("TMPDIR");
  EXPECT_EQ(readings[0], ReadBytes(LongBinary()));
  EXPECT_THAT(readings[1].error, HasSubstr("set TMPDIR"));
}

}  // namespace
}  // namespace racecheck::trace
