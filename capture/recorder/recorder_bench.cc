// Times recording an op with three accesses, beside building and serialising the same op with
// libprotobuf. Both write to /dev/null. Each figure is the least CPU time of several rounds.
#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>
#include <vector>

#include "capture/recorder/recorder.h"
#include "trace/trace.pb.h"

namespace racecheck::capture {
namespace {

constexpr uint64_t kOps = 1'000'000;
constexpr int kRounds = 7;
constexpr uint64_t kSizeBytes = 4096;

uint64_t Offset(uint64_t op) { return op % 1024 * kSizeBytes; }

void RecordOps(Recorder& recorder) {
  const QueueId stream = recorder.AddQueue("compute", 0);
  const BufferId buffer = recorder.AddBuffer({.name = "x", .size_bytes = 1024 * kSizeBytes});
  for (uint64_t i = 0; i < kOps; ++i) {
    asm volatile("" ::: "memory");  // Keeps the test of enabled() inside the loop.
    if (!recorder.enabled()) continue;
    const Access accesses[] = {{Mode::kRead, buffer, Offset(i), kSizeBytes},
                               {Mode::kRead, buffer, Offset(i + 1), kSizeBytes},
                               {Mode::kWrite, buffer, Offset(i + 2), kSizeBytes}};
    recorder.Record(
        {.site = "gemm", .queue = stream, .accesses = accesses, .layer = i % 40, .step = i / 1000});
  }
}

// At its best: one message used again and again, and no lock, site look-up or checksum.
void SerializeOps() {
  google::protobuf::io::FileOutputStream file(open("/dev/null", O_WRONLY), 128 << 10);
  file.SetCloseOnDelete(true);
  google::protobuf::io::CodedOutputStream out(&file);
  v1::Trace trace;
  for (uint64_t i = 0; i < kOps; ++i) {
    trace.Clear();
    v1::Op& op = *trace.add_op();
    op.set_queue(2);
    op.set_issuer(1);
    op.set_site(1);
    op.set_layer(i % 40);
    op.set_step(i / 1000);
    for (uint64_t k = 0; k < 3; ++k) {
      v1::Access& access = *op.add_access();
      access.set_mode(k == 2 ? v1::Access::WRITE : v1::Access::READ);
      access.set_buffer(1);
      access.set_offset(Offset(i + k));
      access.set_size(kSizeBytes);
    }
    trace.SerializeToCodedStream(&out);
  }
}

struct Case {
  const char* name;
  std::function<void()> run;
  double best_ns = 1e9;
};

void Run() {
  std::vector<Case> cases = {
      {"libprotobuf", SerializeOps},
      {"recorder",
       [] {
         Recorder recorder({.path = "/dev/null"});
         RecordOps(recorder);
       }},
      {"recorder, off",
       [] {
         Recorder recorder;
         RecordOps(recorder);
       }},
  };
  for (int round = 0; round < kRounds; ++round) {
    for (Case& timed : cases) {
      const std::clock_t start = std::clock();
      timed.run();
      const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
      timed.best_ns = std::min(timed.best_ns, seconds * 1e9 / kOps);
    }
  }
  for (const Case& timed : cases) {
    std::printf("%-14s %6.1f ns an op  %.2fx\n", timed.name, timed.best_ns,
                timed.best_ns / cases.front().best_ns);
  }
}

}  // namespace
}  // namespace racecheck::capture

int main() { racecheck::capture::Run(); }
