// The order that OpenMP promises. Its runtimes use atomics and raw futexes, which no other hook
// sees. GCC's is interposed, and LLVM's and Intel's report through the tools interface, OMPT.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "capture/host/log_file.h"
#include "capture/host/order/host_order.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

// The objects of a parallel region, as offsets from its own. Barriers use two in turn, or a slow
// thread would acquire what a fast one did after leaving.
enum Offset : std::uint8_t { kFork, kJoin, kEvenBarrier, kOddBarrier };

// This thread's part in the innermost parallel region.
struct Member {
  std::uint64_t Barrier() const { return region + kEvenBarrier + barriers % 2; }

  std::uint64_t region;
  std::uint64_t barriers;
  const void* body;  // Tells which runtime: the return address of a tail call does not.
};
constinit thread_local Member* member = nullptr;

// From the copy of the runtime that the code at `caller` was linked with.
template <typename Function>
Function* Real(const char* name, const void* caller) {
  void* real = NextDefinition(name, member == nullptr ? caller : member->body);
  if (real == nullptr) {
    std::fprintf(stderr, "racecheck: the program calls %s, but has no OpenMP runtime\n", name);
    std::abort();
  }
  return reinterpret_cast<Function*>(real);
}

using Body = void (*)(void*);

struct Region {
  Body body;
  void* data;
};

void RunMember(void* pointer) {
  const Region& region = *static_cast<Region*>(pointer);
  Member own{Word(&region), 0, reinterpret_cast<void*>(region.body)};
  Member* outer = member;
  member = &own;
  Acquire(own.region + kFork, Order::kPromised);
  region.body(region.data);
  Release(own.region + kJoin, Order::kPromised);
  member = outer;
}

// Every GOMP_parallel* takes a body, its data and at most six integers.
using Parallel = void(Body, void*, long, long, long, long, long, long);

template <typename... Integers>
void RunRegion(const char* name, Body body, void* data, Integers... integers) {
  Region region{body, data};
  Release(Word(&region) + kFork, Order::kPromised);
  Real<Parallel>(name, reinterpret_cast<void*>(body))(RunMember, &region, integers...);
  Acquire(Word(&region) + kJoin, Order::kPromised);
}

// Those that can be cancelled return a bool, and passing one on does the others no harm.
bool RunBarrier(const char* name, const void* caller) {
  if (member == nullptr) return Real<bool()>(name, caller)();
  const std::uint64_t barrier = member->Barrier();
  ++member->barriers;
  Release(barrier, Order::kPromised);
  const bool cancelled = Real<bool()>(name, caller)();
  Acquire(barrier, Order::kPromised);
  return cancelled;
}

// From omp-tools.h, which GCC does not have.
namespace ompt {

enum Event : std::uint8_t {
  kParallelBegin = 3,
  kParallelEnd = 4,
  kImplicitTask = 7,
  kSyncRegion = 23,
};
enum Endpoint : int { kBegin = 1, kEnd = 2 };
enum SyncKind : int { kTaskWait = 5, kTaskGroup = 6, kReduction = 7 };
using Data = std::uint64_t;  // The tool's own word for a region or a task.
using Function = void (*)();
struct Tool {
  int (*initialize)(Function (*look_up)(const char*), int device, Data* data);
  void (*finalize)(Data* data);
  Data data;
};

// A region is named by its master's depth, so that a loop of regions uses the same objects.
constinit thread_local std::uint64_t depth = 0;
constexpr int kOffsetBits = 2;

void ParallelBegin(Data*, const void*, Data* region, unsigned, int, const void*) {
  *region = std::uint64_t{1} << 62 | (std::uint64_t{ThisThreadId()} << 16 | ++depth) << kOffsetBits;
  Release(*region + kFork, Order::kPromised);
}

void ParallelEnd(Data* region, Data*, int, const void*) {
  --depth;
  Acquire(*region + kJoin, Order::kPromised);
}

// A task's word is the object of its next barrier.
void ImplicitTask(Endpoint endpoint, Data* region, Data* task, unsigned, unsigned, int) {
  if (endpoint != kBegin || region == nullptr || *region == 0) return;
  Acquire(*region + kFork, Order::kPromised);
  *task = *region + kEvenBarrier;
}

// A worker leaves a region's last barrier only when the next region starts, and then without one.
void SyncRegion(SyncKind kind, Endpoint endpoint, Data* region, Data* task, const void*) {
  if (kind == kTaskWait || kind == kTaskGroup || kind == kReduction) return;
  if (region == nullptr || task == nullptr || *task == 0) return;
  if (endpoint == kBegin) {
    Release(*task, Order::kPromised);
    Release(*region + kJoin, Order::kPromised);
  } else {
    Acquire(*task, Order::kPromised);
    *task ^= kEvenBarrier ^ kOddBarrier;
  }
}

int Initialize(Function (*look_up)(const char*), int, Data*) {
  const auto set = reinterpret_cast<int (*)(int, Function)>(look_up("ompt_set_callback"));
  set(kParallelBegin, reinterpret_cast<Function>(ParallelBegin));
  set(kParallelEnd, reinterpret_cast<Function>(ParallelEnd));
  set(kImplicitTask, reinterpret_cast<Function>(ImplicitTask));
  set(kSyncRegion, reinterpret_cast<Function>(SyncRegion));
  return 1;
}

}  // namespace ompt
}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ompt::Tool* ompt_start_tool(unsigned, const char*) {
  static ompt::Tool tool{ompt::Initialize, [](ompt::Data*) {}, 0};
  Start();
  return LogIsWanted() ? &tool : nullptr;
}

#define RACECHECK_PARALLEL(name)                                                     \
  void name(Body body, void* data, long a, long b, long c, long d, long e, long f) { \
    RunRegion(#name, body, data, a, b, c, d, e, f);                                  \
  }
RACECHECK_PARALLEL(GOMP_parallel)
RACECHECK_PARALLEL(GOMP_parallel_sections)
RACECHECK_PARALLEL(GOMP_parallel_loop_static)
RACECHECK_PARALLEL(GOMP_parallel_loop_dynamic)
RACECHECK_PARALLEL(GOMP_parallel_loop_guided)
RACECHECK_PARALLEL(GOMP_parallel_loop_runtime)
RACECHECK_PARALLEL(GOMP_parallel_loop_nonmonotonic_dynamic)
RACECHECK_PARALLEL(GOMP_parallel_loop_nonmonotonic_guided)
RACECHECK_PARALLEL(GOMP_parallel_loop_nonmonotonic_runtime)
RACECHECK_PARALLEL(GOMP_parallel_loop_maybe_nonmonotonic_runtime)

#define RACECHECK_BARRIER(name) \
  bool name() { return RunBarrier(#name, __builtin_return_address(0)); }
RACECHECK_BARRIER(GOMP_barrier)
RACECHECK_BARRIER(GOMP_barrier_cancel)
RACECHECK_BARRIER(GOMP_loop_end)
RACECHECK_BARRIER(GOMP_loop_end_cancel)
RACECHECK_BARRIER(GOMP_sections_end)
RACECHECK_BARRIER(GOMP_sections_end_cancel)

}  // extern "C"
#pragma GCC visibility pop

}  // namespace racecheck::probe
