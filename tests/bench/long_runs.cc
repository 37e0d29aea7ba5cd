#include "tests/bench/long_runs.h"

#include <iterator>

#include "capture/recorder/recorder.h"

namespace racecheck::bench {
namespace {

using capture::Access;
using capture::Mode;

constexpr uint64_t kLayers = 100;
constexpr uint64_t kBytes = 4096;
constexpr const char* kSites[] = {"norm", "qkv", "attention", "out", "gate", "up", "down", "add"};

}  // namespace

bool WriteLongRun(const std::string& path, uint64_t ops, uint64_t parting) {
  capture::Recorder recorder({.path = path, .producer = "long_runs"});
  const capture::QueueId stream = recorder.AddQueue("compute", 0);
  const capture::BufferId hidden = recorder.AddBuffer({.name = "hidden", .size_bytes = 2 * kBytes});
  const capture::BufferId weights =
      recorder.AddBuffer({.name = "weights", .size_bytes = kLayers * kBytes});
  const auto value = [&](uint64_t op) { return op * 0x9e3779b97f4a7c15 + (op > parting ? 1 : 0); };
  for (uint64_t op = 0; op < ops; ++op) {
    const uint64_t layer = op / std::size(kSites) % kLayers;
    const uint64_t step = op / std::size(kSites) / kLayers;
    const auto row = [&](Mode mode, const char* role, uint64_t index) {
      return Access{.mode = mode,
                    .buffer = hidden,
                    .offset_bytes = index % 2 * kBytes,
                    .size_bytes = kBytes,
                    .digest = value(index),
                    .role = role,
                    .request = 1,
                    .position = step};
    };
    const Access accesses[] = {row(Mode::kRead, "input", op),
                               {.mode = Mode::kRead,
                                .buffer = weights,
                                .offset_bytes = layer * kBytes,
                                .size_bytes = kBytes,
                                .digest = layer,
                                .role = "weight"},
                               row(Mode::kWrite, "output", op + 1)};
    recorder.Record({.site = kSites[op % std::size(kSites)],
                     .queue = stream,
                     .accesses = accesses,
                     .layer = layer,
                     .step = step});
  }
  return recorder.Finish();
}

}  // namespace racecheck::bench
