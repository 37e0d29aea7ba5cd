// Records a scope of a test in memory, and checks it. Needs C++20.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "racecheck/matchers.h"
#include "racecheck/recorder.h"

namespace {

using racecheck::HasFinding;
using racecheck::IsRaceFree;
using racecheck::Trace;
namespace capture = racecheck::capture;

// Stands for the code under test, which tells a recorder of the work that it submits.
void Download(capture::Recorder& recorder, bool synchronize) {
  using capture::Mode;
  const capture::QueueId copy = recorder.AddQueue("copy", /*device=*/0);
  const capture::BufferId logits = recorder.AddBuffer({.name = "logits", .size_bytes = 1024});
  const capture::Access write[] = {{.mode = Mode::kWrite, .buffer = logits, .size_bytes = 1024}};
  const capture::Access read[] = {{.mode = Mode::kRead, .buffer = logits, .size_bytes = 1024}};
  recorder.Record({.site = "download", .queue = copy, .accesses = write});
  if (synchronize) recorder.Record({.site = "synchronize", .action = capture::Join{{&copy, 1}}});
  recorder.Record({.site = "sample", .accesses = read});
}

TEST(Download, NeedsItsSynchronize) {
  const Trace careful = Trace::Record([](auto& recorder) { Download(recorder, true); });
  EXPECT_THAT(careful, IsRaceFree());

  const Trace hasty = Trace::Record([](auto& recorder) { Download(recorder, false); });
  EXPECT_THAT(hasty, HasFinding("read-write", "download", "sample"));
}

TEST(Download, IsCheckedFromAFile) {
  const std::string path = testing::TempDir() + "download.pb";
  capture::Recorder recorder({.path = path});
  Download(recorder, true);
  ASSERT_TRUE(recorder.Finish());

  EXPECT_THAT(racecheck::Check(Trace::FromFile(path), {.strict = true}), IsRaceFree());
}

}  // namespace
