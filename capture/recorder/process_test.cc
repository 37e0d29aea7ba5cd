// The recorder in real processes: paths, kills, forks and outputs that fail.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "capture/recorder/read_back.h"
#include "capture/recorder/recorder.h"

namespace racecheck::capture {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;

// Enough to fill the writer's buffer many times, and little enough like each other to compress
// badly.
constexpr uint64_t kManyOps = 100'000;

void RecordOps(Recorder& recorder, uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) {
    const Access access{
        .mode = Mode::kRead, .offset_bytes = i * 0x9E3779B97F4A7C15 >> 8, .size_bytes = 4};
    recorder.Record({.site = "work", .accesses = {&access, 1}});
  }
}

// Runs `body` in a forked child, and returns its wait status.
template <typename Body>
int InChild(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class ProcessTest : public testing::TestWithParam<const char*> {
 protected:
  ProcessTest() {
    unsetenv("RACECHECK_TRACE");
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directory(folder_);
  }

  RecorderOptions To(const std::string& path) {
    return {.path = path,
            .on_error = [this](std::string_view line) { errors_.emplace_back(line); }};
  }

  const std::string folder_ = testing::TempDir() + "/recorder_process_test";
  const std::string path_ = folder_ + "/trace" + GetParam();
  std::vector<std::string> errors_;
};

INSTANTIATE_TEST_SUITE_P(, ProcessTest, testing::Values(".pb", ".zst"),
                         [](const auto& info) { return std::string(info.param + 1); });

TEST_P(ProcessTest, IsOffWithoutAPath) {
  Recorder recorder({.producer = "test"});
  EXPECT_FALSE(recorder.enabled());
  EXPECT_EQ(recorder.AddQueue("stream", 0), QueueId{});
  RecordOps(recorder, 1);
  EXPECT_TRUE(recorder.Finish());
}

TEST_P(ProcessTest, TakesThePathFromTheEnvironmentUnlessGivenOne) {
  setenv("RACECHECK_TRACE", (folder_ + "/%r-%p" + GetParam()).c_str(), 1);
  EXPECT_FALSE(Recorder().enabled());
  {
    Recorder from_environment({.place = JobPlace{3, 4}});
    Recorder given(To(path_));
    RecordOps(from_environment, 1);
    RecordOps(given, 2);
  }
  EXPECT_EQ(ReadFile(folder_ + "/3-" + std::to_string(getpid()) + GetParam()), ReadBack{.ops = 1});
  EXPECT_EQ(ReadFile(path_), ReadBack{.ops = 2});
}

TEST_P(ProcessTest, ReplacesALongerFileAndCompressesByName) {
  for (const uint64_t ops : {kManyOps, uint64_t{1}}) {
    Recorder recorder(To(path_));
    RecordOps(recorder, ops);
    EXPECT_TRUE(recorder.Finish());
    EXPECT_EQ(ReadFile(path_), ReadBack{.ops = ops});
  }
  std::string magic(4, 0);
  std::ifstream(path_).read(magic.data(), 4);
  EXPECT_EQ(magic == "\x28\xb5\x2f\xfd", path_.ends_with(".zst"));
}

TEST_P(ProcessTest, NamesWhatIsWrongWithAPath) {
  for (const std::string& path : {folder_ + "/absent/trace", folder_, folder_ + "/%h"}) {
    const Recorder recorder(To(path));
    EXPECT_FALSE(recorder.enabled());
    EXPECT_FALSE(recorder.ok());
  }
  EXPECT_THAT(errors_, ElementsAre(EndsWith("/absent/trace: cannot create the trace: No such file "
                                            "or directory"),
                                   EndsWith("Is a directory"), HasSubstr("% must start %p")));
}

TEST_P(ProcessTest, LeavesAnotherProcesssFileAlone) {
  Recorder first(To(path_));
  RecordOps(first, 3);
  first.Flush();
  EXPECT_EXIT(_exit(Recorder({.path = path_}).ok() ? 1 : 0), ExitedWithCode(0),
              "another recorder is writing this file; put %r");
  EXPECT_TRUE(first.Finish());
  EXPECT_EQ(ReadFile(path_), ReadBack{.ops = 3});
}

TEST_P(ProcessTest, KeepsAllUpToTheLastHostWaitWhenKilled) {
  for (const uint64_t ops : {uint64_t{0}, uint64_t{5}, kManyOps}) {
    const int status = InChild([&] {
      Recorder recorder(To(path_));
      RecordOps(recorder, ops);
      if (ops > 0) recorder.Record({.site = "synchronize", .action = Join{}});
      return raise(SIGKILL);
    });
    EXPECT_TRUE(testing::KilledBySignal(SIGKILL)(status));
    EXPECT_EQ(ReadFile(path_), (ReadBack{.ops = ops > 0 ? ops + 1 : 0, .cut = true}));
  }
}

TEST_P(ProcessTest, SurvivesAFullDisk) {
  std::filesystem::create_symlink("/dev/full", path_);
  Recorder recorder(To(path_));
  RecordOps(recorder, kManyOps);
  EXPECT_FALSE(recorder.Finish());
  EXPECT_THAT(errors_, ElementsAre(path_ + ": cannot write: No space left on device; the trace is "
                                           "incomplete"));
}

TEST_P(ProcessTest, SurvivesAFileSizeLimit) {
  constexpr rlim_t kLimitBytes = 300'000;
  const auto record = [&] {
    const rlimit limit{kLimitBytes, kLimitBytes};
    setrlimit(RLIMIT_FSIZE, &limit);
    Recorder recorder({.path = path_});
    RecordOps(recorder, kManyOps);
    _exit(recorder.Finish() ? 1 : 0);
  };
  EXPECT_EXIT(record(), ExitedWithCode(0),
              "^racecheck: [^\n]*: cannot write: File too large; the trace is incomplete\n$");
  EXPECT_EQ(std::filesystem::file_size(path_), kLimitBytes);
  const ReadBack read = ReadFile(path_);
  EXPECT_EQ(read, (ReadBack{.ops = read.ops, .cut = true}));
  EXPECT_GT(read.ops, 0);
}

TEST_P(ProcessTest, SurvivesAClosedPipeThatIsStandardErrorToo) {
  const int status = InChild([&] {
    signal(SIGPIPE, SIG_DFL);
    int ends[2];
    if (pipe(ends) != 0) return 1;
    dup2(ends[1], STDERR_FILENO);
    std::filesystem::create_symlink("/proc/self/fd/" + std::to_string(ends[1]), path_);
    Recorder recorder({.path = path_});
    if (!recorder.ok()) return 2;
    close(ends[0]);
    RecordOps(recorder, kManyOps);
    if (recorder.Finish()) return 3;
    // The program's own SIGPIPE must still work, and must be the first to arrive.
    std::ofstream(folder_ + "/survived").close();
    return static_cast<int>(write(ends[1], "x", 1));
  });
  EXPECT_TRUE(std::filesystem::exists(folder_ + "/survived")) << status;
  EXPECT_TRUE(testing::KilledBySignal(SIGPIPE)(status)) << status;
}

TEST_P(ProcessTest, AChildThatOnlyExitsLeavesItsParentsTraceWhole) {
  std::optional<Recorder> recorder(std::in_place, To(path_));
  RecordOps(*recorder, 3);
  EXPECT_EQ(InChild([&] {
              recorder.reset();
              return static_cast<int>(errors_.size());
            }),
            0);
  recorder.reset();
  EXPECT_EQ(ReadFile(path_), ReadBack{.ops = 3});
}

TEST_P(ProcessTest, AChildThatUsesItsParentsRecorderLeavesAGapAndNeverHangs) {
  Recorder recorder(To(path_));
  std::atomic<bool> stop = false;
  // Holds the recorder's lock for most of the time. It allocates nothing, because a sanitizer's
  // allocator may not survive a fork.
  std::thread busy([&] {
    while (!stop) recorder.NewEvent();
  });
  for (int i = 0; i < 20; ++i) {
    EXPECT_EQ(InChild([&] {
                alarm(60);
                RecordOps(recorder, 2);
                return !recorder.Finish() && errors_.size() == 1 ? 0 : 1;
              }),
              0);
  }
  stop = true;
  busy.join();
  EXPECT_TRUE(recorder.Finish());
  EXPECT_EQ(ReadFile(path_), ReadBack{.gaps = 1});
}

TEST_P(ProcessTest, AChildThatOutlivesItsKilledParentDoesNotHoldTheFile) {
  int started[2];
  int finished[2];
  ASSERT_EQ(pipe(started) | pipe(finished), 0);
  InChild([&] {
    const Recorder recorder(To(path_));
    char byte = 0;
    if (fork() == 0) {
      close(finished[1]);
      _exit(static_cast<int>(write(started[1], "x", 1) + read(finished[0], &byte, 1)));
    }
    return read(started[0], &byte, 1) == 1 ? raise(SIGKILL) : 1;
  });
  EXPECT_TRUE(Recorder(To(path_)).ok());
  for (const int end : {started[0], started[1], finished[0], finished[1]}) close(end);
}

}  // namespace
}  // namespace racecheck::capture
