// A ReadAhead has a decoder of its own for plain ops, so it is compared with a Reader.
#include "trace/read/read_ahead.h"

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "trace/open/open.h"
#include "trace/read/packed.h"
#include "trace/read/testing.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

constexpr uint64_t kBuffers = 3;

// Gives each two ops one index, as does a source that adds ops to a trace.
class Renumbered : public Input {
 public:
  explicit Renumbered(const std::string& bytes) : input_(MemoryInput("t", bytes)) {}

  std::string name() const override { return input_->name(); }
  absl::StatusOr<std::unique_ptr<FieldSource>> Open() const override {
    return std::make_unique<Source>(input_->Open().value());
  }

 private:
  struct Source : FieldSource {
    explicit Source(std::unique_ptr<FieldSource> original) : source(std::move(original)) {}

    bool Next(Field& field) override {
      if (!source->Next(field)) return false;
      if (field.number == v1::Trace::kOpFieldNumber) field.index /= 2;
      return true;
    }
    absl::Status status() const override { return source->status(); }
    bool ended_early() const override { return source->ended_early(); }
    std::string Describe(uint64_t place) const override { return source->Describe(place); }

    std::unique_ptr<FieldSource> source;
  };

  std::unique_ptr<Input> input_;
};

class ReadAheadTest : public testing::Test {
 protected:
  uint64_t UpTo(uint64_t most) { return random_() % (most + 1); }
  bool OneIn(uint64_t n) { return random_() % n == 0; }
  uint64_t OneOf(std::initializer_list<uint64_t> values) {
    return values.begin()[random_() % values.size()];
  }
  // Often just within or just past what a plain op may have.
  size_t HowMany(size_t most_in_plain_op) {
    return OneIn(20) ? most_in_plain_op + UpTo(1) : UpTo(2);
  }

  void Fill(v1::Access& access) {
    access.set_mode(static_cast<v1::Access::Mode>(1 + UpTo(2)));
    access.set_buffer(UpTo(kBuffers));
    access.set_offset(OneOf({0, 5, 300, uint64_t{1} << 40}));
    access.set_size(OneOf({0, 1, 4096}));
    for (size_t left = OneIn(3) ? HowMany(packed::kMaxDimensions) : 0; left > 0; --left) {
      access.add_count(OneOf({0, 1, 2, 200}));
      access.add_stride(static_cast<int64_t>(OneOf({0, 64, 1 << 20})));
    }
    if (OneIn(5)) access.set_tag(OneOf({1, UINT64_MAX}));
    if (OneIn(9)) access.set_approximate(true);
    if (OneIn(9)) access.set_role("state");
    if (OneIn(30)) access.set_digest(7);
    if (OneIn(30)) access.set_request(7);
  }

  void Fill(v1::Op& op, uint64_t position, uint32_t sites) {
    if (OneIn(2)) op.set_id(ids_.emplace_back(position + 1));
    op.set_queue(UpTo(2));
    op.set_issuer(op.queue() == 1 ? 0 : UpTo(1));
    op.set_site(1 + UpTo(sites - 1));
    for (size_t left = ids_.size() > 1 ? HowMany(packed::kMaxAfter) : 0; left > 0; --left) {
      op.add_after(ids_[UpTo(ids_.size() - 2)]);
    }
    for (size_t left = HowMany(packed::kMaxAccesses); left > 0; --left) Fill(*op.add_access());
    if (OneIn(4)) op.set_record(1 + UpTo(200));
    if (OneIn(4)) op.set_wait(1 + UpTo(200));
    if (OneIn(4)) op.set_layer(UpTo(1));
    if (OneIn(4)) op.set_step(OneOf({0, UINT64_MAX}));
    if (OneIn(9)) op.set_config("tile=64");
    if (OneIn(40)) op.set_signal("key" + std::to_string(position));
    if (OneIn(40)) op.mutable_join()->add_queue(2);
    if (OneIn(40)) op.set_opaque(true);
    if (OneIn(40)) op.set_name("shorthand");
  }

  // Declarations come among the ops too.
  std::string RandomTrace(uint64_t ops) {
    ids_.clear();
    v1::Trace part;
    part.add_queue()->set_id(1);
    part.add_queue()->set_id(2);
    part.mutable_queue(1)->set_device(0);
    for (uint64_t id = 1; id <= kBuffers; ++id) part.add_buffer()->set_id(id);
    part.mutable_buffer(0)->set_address(4096);
    std::string bytes;
    uint32_t sites = 0;
    for (uint64_t position = 0; position < ops; ++position) {
      if (sites == 0 || OneIn(300)) {
        v1::Site& site = *part.add_site();
        site.set_id(++sites);
        site.set_name("site" + std::to_string(sites));
      }
      Fill(*part.add_op(), position, sites);
      bytes += part.SerializeAsString();
      part.Clear();
    }
    return bytes;
  }

  static Reading ExpectTheSame(const std::string& bytes) {
    return ExpectTheSame(*MemoryInput("t", bytes));
  }

  static Reading ExpectTheSame(const Input& input) {
    Reading expected = ReadAll(input);
    for (const uint64_t direct_ops : {uint64_t{0}, uint64_t{10}, ReadAhead::kNever}) {
      const Reading reading = ReadAllAhead(input, direct_ops);
      EXPECT_EQ(reading.error, expected.error) << direct_ops;
      EXPECT_EQ(reading.cut, expected.cut) << direct_ops;
      EXPECT_TRUE(reading.lines == expected.lines) << direct_ops;
    }
    return expected;
  }

  std::mt19937_64 random_{1};
  std::vector<uint64_t> ids_;
};

TEST_F(ReadAheadTest, GivesTheSameOverManyBatches) {
  const Reading reading = ExpectTheSame(RandomTrace(20'000));
  EXPECT_EQ(reading.error, "");
  EXPECT_GT(reading.lines.size(), 20'000);
}

TEST_F(ReadAheadTest, GivesThePositionsThatTheSourceDoes) {
  EXPECT_TRUE(ExpectTheSame(Renumbered(RandomTrace(100))).lines.back().starts_with("49:"));
}

TEST_F(ReadAheadTest, GivesTheSameWhereverATraceIsCut) {
  const std::string bytes = RandomTrace(15);
  for (size_t size = 0; size < bytes.size() && !HasFailure(); ++size) {
    ExpectTheSame(bytes.substr(0, size));
  }
}

TEST_F(ReadAheadTest, GivesTheSameForADamagedTrace) {
  constexpr int kTraces = 1500;
  int refused = 0;
  for (int i = 0; i < kTraces && !HasFailure(); ++i) {
    std::string bytes = RandomTrace(15);
    char& byte = bytes[UpTo(bytes.size() - 1)];
    byte = static_cast<char>(byte ^ 1 << UpTo(7));
    refused += ExpectTheSame(bytes).error.empty() ? 0 : 1;
  }
  EXPECT_GT(refused, kTraces / 10);
  EXPECT_LT(refused, kTraces * 9 / 10);
}

TEST_F(ReadAheadTest, RefusesAPlainOpThatReachesPastTheTopOfMemory) {
  // The op that follows a declaration is always read the long way.
  const std::string declarations =
      "site { id: 1 } buffer { id: 1 address: 18446744073709551000 size: 8 } op { site: 1 } ";
  for (const char* access :
       {"buffer: 1 offset: 1000 size: 1", "offset: 18446744073709551615 size: 2",
        "size: 1 count: 4294967296 stride: 8589934592", "size: 1 count: 2 stride: -8"}) {
    const std::string text = declarations + "op { site: 1 access { mode: READ " + access + " } }";
    EXPECT_NE(ExpectTheSame(text).error, "") << access;
  }
}

}  // namespace
}  // namespace racecheck::trace
