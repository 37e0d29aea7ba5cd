// Usage: mpirun ... rank SCENARIO SHARED_FILE
//
// One rank of a small job that records itself. At each step a rank writes its slot of a shared
// file, meets the others, reads its neighbour's slot and meets them again. The ranks really wait
// for each other, through counters in the same file, so a rank that dies or strays hangs the rest.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "capture/recorder/recorder.h"

namespace racecheck::capture {
namespace {

constexpr uint32_t kRanks = 3;
constexpr uint64_t kSteps = 20;
constexpr uint64_t kFaultyStep = 10;
constexpr uint32_t kFaultyRank = 2;
constexpr unsigned kLifetimeSeconds = 120;  // A hung rank must not outlive a failed test.

// An empty file is a valid one.
struct SharedState {
  std::array<std::atomic<uint64_t>, kRanks> slots;
  std::atomic<uint64_t> all_reduce_arrivals;
  std::atomic<uint64_t> all_gather_arrivals;
};

SharedState* Map(const char* path) {
  const int file = open(path, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
  if (file < 0 || ftruncate(file, sizeof(SharedState)) != 0) return nullptr;
  void* memory = mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<SharedState*>(memory);
}

class Rank {
 public:
  Rank(uint32_t rank, std::string_view scenario, SharedState& shared, Recorder& recorder)
      : rank_(rank),
        scenario_(scenario),
        shared_(shared),
        recorder_(recorder),
        slots_(recorder.AddBuffer(
            {.name = "slots", .size_bytes = sizeof(shared.slots), .place = Shared{"state"}})) {}

  void Step(uint64_t step) {
    step_ = step;
    const bool faulty = step == kFaultyStep && rank_ == kFaultyRank;
    Slot("produce", Mode::kWrite, rank_) = step;
    if (faulty && scenario_ == "killed") raise(SIGKILL);
    Meet("ready", faulty && scenario_ == "diverges" ? CollectiveKind::kAllGather
                                                    : CollectiveKind::kAllReduce);
    sum_ += Slot("consume", Mode::kRead, (rank_ + 1) % kRanks);
    if (!scenario_.starts_with("racy")) Meet("done", CollectiveKind::kAllReduce);
  }

  uint64_t sum() const { return sum_; }

 private:
  std::atomic<uint64_t>& Slot(const Site& site, Mode mode, uint32_t slot) {
    const Access access{mode, slots_, slot * sizeof(uint64_t), sizeof(uint64_t)};
    recorder_.Record({.site = site, .accesses = {&access, 1}, .step = step_});
    return shared_.slots[slot];
  }

  void Meet(const Site& site, CollectiveKind kind) {
    const Call call{.kind = kind,
                    .communicator = "world",
                    .ranks = kRanks,
                    .rank = rank_,
                    .count = 1,
                    .type = DataType::kU64,
                    .reduce = Operator::kAdd};
    recorder_.Record({.site = site, .action = Collective{{&call, 1}}, .step = step_});
    if (scenario_ == "diverges" && step_ == kFaultyStep) {
      std::puts("hung");
      std::fflush(stdout);
    }
    auto& arrivals = kind == CollectiveKind::kAllReduce ? shared_.all_reduce_arrivals
                                                        : shared_.all_gather_arrivals;
    const uint64_t all_arrived = (arrivals++ / kRanks + 1) * kRanks;
    while (arrivals < all_arrived) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  const uint32_t rank_;
  const std::string_view scenario_;
  SharedState& shared_;
  Recorder& recorder_;
  const BufferId slots_;
  uint64_t step_ = 0;
  uint64_t sum_ = 0;
};

int Run(std::string_view scenario, const char* shared_path) {
  alarm(kLifetimeSeconds);
  const char* const number = std::getenv("OMPI_COMM_WORLD_RANK");
  SharedState* const shared = Map(shared_path);
  if (number == nullptr || shared == nullptr) return 2;
  Recorder recorder({.producer = "rank"});
  Rank rank(std::atoi(number), scenario, *shared, recorder);
  for (uint64_t step = 0; step < kSteps; ++step) rank.Step(step);
  if (scenario == "racy-and-stays") pause();
  return scenario == "racy" || rank.sum() == kSteps * (kSteps - 1) / 2 ? 0 : 1;
}

}  // namespace
}  // namespace racecheck::capture

int main(int argc, char** argv) {
  return argc == 3 ? racecheck::capture::Run(argv[1], argv[2]) : 2;
}
