#include "kernels/gpu/emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "kernels/gpu/kernels.cuh"

namespace racecheck::kernels::gpu {
namespace {

constexpr size_t kStackBytes = 32 << 10;
constexpr uint64_t kPauseNanoseconds = 10'000'000;

enum class State : uint8_t { kReady, kPaused, kAtShuffle, kAtMatrix, kAtBarrier, kFinished };

// A context is only how a fibre first gets on its stack: swapping one makes a system call.
struct Fibre : ThreadContext {
  jmp_buf resume;
  State state;
  // What it hands to its warp, and gets back.
  uint32_t bits;
  int mask;
  const Fragments* fragments;
  float* sums;
  alignas(64) std::array<std::byte, kStackBytes> stack;
};

thread_local jmp_buf scheduler;
thread_local std::vector<std::unique_ptr<Fibre>> idle_fibres;

void Require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "GPU emulation: %s\n", fault);
  std::abort();
}

Fibre& Self() { return *static_cast<Fibre*>(running); }

void Yield(State state) {
  Self().state = state;
  if (_setjmp(Self().resume) == 0) _longjmp(scheduler, 1);
}

void Resume(Fibre& fibre) {
  running = &fibre;
  if (_setjmp(scheduler) == 0) _longjmp(fibre.resume, 1);
}

template <typename... Kernels>
void RunKernel(const Call& call, KernelList<Kernels...> /*list*/) {
  static constexpr std::array<void (*)(const char*), sizeof...(Kernels)> kEntries = {
      [](const char* arguments) { Run(*reinterpret_cast<const Kernels*>(arguments)); }...};
  kEntries[call.kernel](call.arguments);
}

[[noreturn]] void Serve() {
  while (true) {
    Yield(State::kFinished);
    RunKernel(*Self().call, AllKernels{});
  }
}

std::unique_ptr<Fibre> TakeFibre() {
  if (!idle_fibres.empty()) {
    std::unique_ptr<Fibre> fibre = std::move(idle_fibres.back());
    idle_fibres.pop_back();
    return fibre;
  }
  auto fibre = std::make_unique_for_overwrite<Fibre>();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibre->stack.data(), .ss_size = kStackBytes};
  makecontext(&context, Serve, 0);
  running = fibre.get();
  if (_setjmp(scheduler) == 0) setcontext(&context);
  return fibre;
}

using Lanes = std::span<const std::unique_ptr<Fibre>>;

bool AllAre(Lanes lanes, State state) {
  return std::ranges::all_of(lanes, [state](const auto& lane) { return lane->state == state; });
}

void ExchangeBits(Lanes warp) {
  std::array<uint32_t, kLanes> offered;
  for (int lane = 0; lane < kLanes; ++lane) offered[lane] = warp[lane]->bits;
  for (int lane = 0; lane < kLanes; ++lane) warp[lane]->bits = offered[lane ^ warp[lane]->mask];
}

// Puts the matrices together as lanes.cuh says that they are dealt out, and multiplies them.
void MultiplyMatrices(Lanes warp) {
  float a[16][16];
  float b[8][16];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto unpack = [lane](uint32_t pair, float* row) {
      row[lane % 4 * 2] = Bf16ToFloat(pair);
      row[lane % 4 * 2 + 1] = Bf16ToFloat(pair >> 16);
    };
    const Fragments& own = *warp[lane]->fragments;
    for (int i = 0; i < 4; ++i) unpack(own.a[i], &a[lane / 4 + i % 2 * 8][i / 2 * 8]);
    for (int i = 0; i < 2; ++i) unpack(own.b[i], &b[lane / 4][i * 8]);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      warp[lane]->sums[i] += Dot(a[lane / 4 + i / 2 * 8], b[lane % 4 * 2 + i % 2], 16);
    }
  }
}

// Runs a warp until each lane has finished, or waits for the block or for a flag.
void AdvanceWarp(Lanes warp) {
  for (bool exchanged = false;; exchanged = true) {
    for (const auto& lane : warp) {
      if (exchanged || lane->state == State::kReady || lane->state == State::kPaused) Resume(*lane);
    }
    if (AllAre(warp, State::kAtShuffle)) {
      ExchangeBits(warp);
    } else if (AllAre(warp, State::kAtMatrix)) {
      MultiplyMatrices(warp);
    } else {
      return;
    }
  }
}

void RequireVector(const void* address) {
  Require(reinterpret_cast<uintptr_t>(address) % kVectorSize == 0, "a vector is misaligned");
}

}  // namespace

void SyncBlock() { Yield(State::kAtBarrier); }

void Pause() {
  Self().nanoseconds += kPauseNanoseconds;
  Yield(State::kPaused);
}

uint32_t ShuffleBits(uint32_t bits, int mask) {
  Self().bits = bits;
  Self().mask = mask;
  Yield(State::kAtShuffle);
  return Self().bits;
}

void MultiplyFragments(const Fragments& fragments, float (&sums)[4]) {
  Self().fragments = &fragments;
  Self().sums = sums;
  Yield(State::kAtMatrix);
}

Vector LoadVector(const void* from) {
  RequireVector(from);
  return *static_cast<const Vector*>(from);
}

void StoreVector(void* to, const Vector& vector) {
  RequireVector(to);
  *static_cast<Vector*>(to) = vector;
}

class EmulatedLaunch::Block {
 public:
  Block(const Call& call, Extent index, StartOrder order) : order_(order) {
    shared_.fill(std::byte{0xFF});
    for (int thread = 0; thread < call.threads; ++thread) {
      Fibre& fibre = *threads_.emplace_back(TakeFibre());
      static_cast<ThreadContext&>(fibre) = {&call, index, thread, shared_.data(), 0};
      fibre.state = State::kReady;
    }
  }

  ~Block() { std::ranges::move(threads_, std::back_inserter(idle_fibres)); }

  // True once it has finished.
  bool Advance() {
    const size_t warps = threads_.size() / kLanes;
    while (true) {
      for (size_t i = 0; i < warps; ++i) {
        const size_t warp = order_ == StartOrder::kAscending ? i : warps - 1 - i;
        AdvanceWarp(Lanes(threads_).subspan(warp * kLanes, kLanes));
      }
      if (!AllAre(threads_, State::kAtBarrier)) break;
      for (const auto& thread : threads_) thread->state = State::kReady;
    }
    if (AllAre(threads_, State::kFinished)) return true;
    Require(std::ranges::any_of(threads_,
                                [](const auto& thread) { return thread->state == State::kPaused; }),
            "only some of the threads reached a shuffle or a barrier");
    return false;
  }

 private:
  StartOrder order_;
  std::vector<std::unique_ptr<Fibre>> threads_;
  alignas(kVectorSize) std::array<std::byte, kSharedBytes> shared_;
};

EmulatedLaunch::EmulatedLaunch(const Call& call, int& free_slots, StartOrder order)
    : call_(call), free_slots_(free_slots), order_(order) {}

EmulatedLaunch::~EmulatedLaunch() { Require(waiting_.empty(), "a launch was dropped unfinished"); }

bool EmulatedLaunch::Advance() {
  for (std::unique_ptr<Block>& block : waiting_) {
    if (block->Advance()) block.reset();
  }
  free_slots_ += static_cast<int>(std::erase(waiting_, nullptr));
  const Extent& grid = call_.grid;
  const int64_t blocks = int64_t{grid.x} * grid.y * grid.z;
  for (; started_ < blocks && free_slots_ > 0; ++started_) {
    const auto number =
        static_cast<uint32_t>(order_ == StartOrder::kAscending ? started_ : blocks - 1 - started_);
    auto block = std::make_unique<Block>(
        call_, Extent{number % grid.x, number / grid.x % grid.y, number / grid.x / grid.y}, order_);
    if (block->Advance()) continue;
    waiting_.push_back(std::move(block));
    --free_slots_;
  }
  return started_ == blocks && waiting_.empty();
}

}  // namespace racecheck::kernels::gpu
