// The parts of the lowering that need no raw log. Its rules are tested in tests/lower/.
#include <set>

#include "capture/lower/input/flag_uses.h"
#include "capture/lower/memory/access.h"
#include "capture/lower/sites/names.h"
#include "capture/lower/sites/sites.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace racecheck::lower {
namespace {

std::set<uint64_t> BytesOf(const Access& access) {
  std::set<uint64_t> bytes;
  for (uint64_t i = 0; i < access.size_bytes; ++i) bytes.insert(access.offset_bytes + i);
  for (const auto& [count, stride] : access.dimensions) {
    for (const uint64_t byte : std::set(bytes)) {
      for (uint64_t i = 1; i < count; ++i) bytes.insert(byte + i * stride);
    }
  }
  return bytes;
}

TEST(Regions, ClippingKeepsExactlyTheBytesInRange) {
  for (const int64_t stride : {-13, 5, 13}) {
    Access access = Span(Mode::kRead, 100, 2);
    access.dimensions = {{4, stride}, {3, 3}};
    const std::set<uint64_t> all = BytesOf(access);
    const Range hull = Normalize(access);
    for (uint64_t begin = hull.begin - 1; begin <= hull.end; ++begin) {
      for (uint64_t end = begin + 1; end <= hull.end + 1; ++end) {
        std::vector<Access> parts;
        AppendPart(access, {begin, end}, {}, 0, parts);
        std::set<uint64_t> kept;
        for (const Access& part : parts) kept.merge(BytesOf(part));
        ASSERT_EQ(kept, std::set(all.lower_bound(begin), all.lower_bound(end)))
            << begin << " " << end;
      }
    }
  }
}

TEST(Sites, AreTheProgramsLinesAndNotThrusts) {
  using Frames = std::vector<SourceFrame>;
  const SourceFrame own = {"main", "app.cu", 7};
  for (const SourceFrame& library : Frames{{"doit", "/cuda/include/cccl/thrust/launch.h", 112},
                                           {"Sum", "/usr/include/cub/device/reduce.cuh", 9},
                                           {"void thrust::fill<float*>(float*)"}}) {
    Frames stack(20, library);
    EXPECT_EQ(OwnFrames(stack), Frames(12, library));
    stack.push_back(own);
    EXPECT_EQ(OwnFrames(stack), Frames{own});
  }
}

TEST(FlagUses, OldLaunchesAreForgottenAndHoldNoWaitBack) {
  FlagJob job;
  FlagUses flags(job);
  const auto serial_of = [](uint64_t launch) { return launch << log::kBitsOfFlagWrites; };
  constexpr uint64_t kLaunches = 150'000;
  for (uint64_t launch = 1; launch <= kLaunches; ++launch) {
    const log::FlagPost post = {serial_of(launch)};
    const lower::Run writer = {.record = {.first_serial = post.serial}, .posts = {post}};
    const lower::Run reader = {.waits = {{post.serial}}};
    FlagUses::Hold hold;
    flags.Foresee(writer, hold);
    flags.Foresee(reader, hold);
    Task task;
    flags.Close(writer, task);
    ASSERT_TRUE(flags.SignalOf(post, log::FlagStrength::kReached));
    ASSERT_TRUE(flags.AwaitOf(reader.waits[0]));
  }
  EXPECT_LT(job.rounds.size(), kLaunches / 2);
  EXPECT_LT(job.writers.size(), kLaunches / 2);
  EXPECT_TRUE(job.unposted.empty());
  const lower::Run late = {.waits = {{serial_of(1)}}};
  FlagUses::Hold hold;
  flags.Foresee(late, hold);
  EXPECT_TRUE(flags.IsOver(hold, /*is_hurried=*/false));
  EXPECT_FALSE(flags.AwaitOf(late.waits[0]));
}

TEST(Names, LoseOnlyLongTemplateArguments) {
  const std::string word(200, 'x');
  EXPECT_EQ(Abridged("scale<float, 4>"), "scale<float, 4>");
  EXPECT_EQ(Abridged("scale<" + word + ">"), "scale<" + word.substr(0, 90) + "...>");
  EXPECT_EQ(Abridged(word + "<float>"), word + "<...>");
  EXPECT_EQ(Abridged(word), word);
}

TEST(Names, ComeFromTheStatement) {
  EXPECT_EQ(VariableIn("cudaMalloc(&a, n); cudaMalloc(&b, n);"), "");
  EXPECT_EQ(VariableIn("if (cudaStreamCreate(&s) || cudaMallocHost(&h, n)) return;"), "");
  EXPECT_EQ(VariableIn("cudaHostAlloc(&h, AllocSize(n), cudaHostAllocDefault); Use(&x);"), "h");
  EXPECT_EQ(VariableIn("  CHECK(cudaMalloc((void**)&x, n * sizeof(float)));"), "x");
  EXPECT_EQ(VariableIn("cudaMallocHost(\n reinterpret_cast<void**>(&ctx->in[f(i)]), n);"), "");
  EXPECT_EQ(VariableIn("hipMalloc(\n reinterpret_cast<void**>(&ctx->in[i]), n);"), "ctx->in[i]");
  EXPECT_EQ(VariableIn("cudaHostRegister(input.data(), n, 0);"), "input");
  EXPECT_EQ(VariableIn("return cudaMalloc(ptr, size);"), "");
}

TEST(Names, ComeFromALineOfPythonOnlyIfItHasOneStatement) {
  EXPECT_EQ(AssignedIn("  self.x: Tensor = ones(4, names='a;b')  # c; d\ny = 1"), "self.x");
  EXPECT_EQ(AssignedIn("x = torch.ones(4,\n"), "x");
  EXPECT_EQ(AssignedIn("with torch.cuda.stream(s[1:][0]): y = x * 2"), "y");
  EXPECT_EQ(AssignedIn("else: y = x * 2"), "y");
  EXPECT_EQ(AssignedIn("s = torch.cuda.Stream(); x = torch.ones(4)"), "");
  EXPECT_EQ(AssignedIn("for batch in loader: total = 1"), "");
  EXPECT_EQ(AssignedIn("    out=torch.zeros(4),"), "");
  EXPECT_EQ(AssignedIn("    out=torch.zeros(4))"), "");
}

}  // namespace
}  // namespace racecheck::lower
