#include "trace/write/writer.h"

#define XXH_INLINE_ALL
#include <gtest/gtest.h>
#include <xxhash.h>
#include <zstd.h>

#include <string>

#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

constexpr uint32_t kUnknownField = 200;

void AppendSample(Writer& writer) {
  writer.Append(kHeaderField, "\x28\x01");  // streamed: true
  writer.Append(kOpField, "");
  writer.Append(kUnknownField, "future");
  writer.Append(kOpField, "\x08\x07");  // id: 7
}

uint64_t Hash(std::string_view payload, uint64_t number, uint64_t index) {
  return XXH3_64bits_withSeed(payload.data(), payload.size(), (number << 56) + index);
}

TEST(WriterTest, FooterCountsTheOpsAndSumsEveryField) {
  std::string bytes;
  Writer writer(StringSink(bytes));
  AppendSample(writer);
  ASSERT_FALSE(writer.Finish());

  v1::Trace trace;
  ASSERT_TRUE(trace.ParseFromString(bytes));
  EXPECT_TRUE(trace.header().streamed());
  EXPECT_EQ(trace.op(1).id(), 7);
  EXPECT_EQ(trace.footer().op_count(), 2);
  EXPECT_EQ(trace.footer().checksum(), Hash("\x28\x01", 1, 0) + Hash("", 7, 0) +
                                           Hash("future", 200, 0) + Hash("\x08\x07", 7, 1));
}

TEST(WriterTest, EndsItsZstdFrameEvenWithoutAFooter) {
  std::string bytes;
  Writer writer(StringSink(bytes), Compression::kZstd);
  AppendSample(writer);
  ASSERT_FALSE(writer.FinishWithoutFooter());

  std::string plain(100, 0);
  const size_t size = ZSTD_decompress(plain.data(), plain.size(), bytes.data(), bytes.size());
  ASSERT_FALSE(ZSTD_isError(size));
  v1::Trace trace;
  ASSERT_TRUE(trace.ParseFromString(plain.substr(0, size)));
  EXPECT_EQ(trace.op_size(), 2);
  EXPECT_FALSE(trace.has_footer());
}

// A disk that has room again must not be given a trace with a hole in it.
TEST(WriterTest, WritesNothingAfterAnError) {
  const std::error_code full = std::make_error_code(std::errc::no_space_on_device);
  for (const Compression compression : {Compression::kNone, Compression::kZstd}) {
    int calls = 0;
    Writer writer([&](std::string_view) { return ++calls == 1 ? full : std::error_code(); },
                  compression);
    AppendSample(writer);
    EXPECT_EQ(writer.Flush(), full);
    AppendSample(writer);
    EXPECT_EQ(writer.Finish(), full);
    EXPECT_EQ(calls, 1);
  }
}

}  // namespace
}  // namespace racecheck::trace
