// A runtime that links only the recorder, and writes its trace to $RACECHECK_TRACE. Needs C++20.
#include "racecheck/recorder.h"

int main() {
  // NOLINTNEXTLINE(google-build-using-namespace)
  using namespace racecheck::capture;

  Recorder recorder({.producer = "my-engine"});
  const QueueId copy = recorder.AddQueue("copy", /*device=*/0);
  const QueueId compute = recorder.AddQueue("compute", /*device=*/0);
  const BufferId x = recorder.AddBuffer({.name = "x", .size_bytes = 4096, .device = 0});
  const EventId arrived = recorder.NewEvent();

  const Access write[] = {{.mode = Mode::kWrite, .buffer = x, .size_bytes = 4096}};
  const Access read[] = {{.mode = Mode::kRead, .buffer = x, .size_bytes = 4096}};
  recorder.Record({.site = "upload", .queue = copy, .accesses = write});
  recorder.Record({.site = "arrived", .queue = copy, .action = RecordEvent{arrived}});
  recorder.Record({.site = "wait", .queue = compute, .action = WaitEvent{arrived}});
  recorder.Record({.site = "gemm", .queue = compute, .accesses = read});
  recorder.Record({.site = "synchronize", .action = Join{{&compute, 1}}});

  return recorder.Finish() ? 0 : 1;
}
