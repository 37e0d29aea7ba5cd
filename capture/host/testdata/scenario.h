// What programs do around the common probe. The argument picks one; common_test.py reads its log.
#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <span>
#include <string_view>
#include <thread>

#include "capture/host/probe.h"

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)

namespace racecheck::probe {

struct Scenario {
  std::string_view name;
  void (*run)();
};

std::span<const Scenario> WatchScenarios();
std::span<const Scenario> OrderScenarios();

inline constexpr std::size_t kPage = 4096;

__attribute__((noinline)) inline void Work(const char* name) { Call(name).Log(log::Empty{}); }

inline char* Map(std::size_t size, int protection = PROT_READ | PROT_WRITE) {
  return static_cast<char*>(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

inline char* Watch(char* memory, std::size_t size, Pages pages) {
  Call("allocate").Log(log::Allocate{Word(memory), size});
  WatchHost(memory, size, pages);
  return memory;
}

inline char* Pinned(std::size_t size) { return Watch(Map(size), size, Pages::kOwned); }
inline char Load(const char* address) { return *static_cast<const volatile char*>(address); }
inline void Store(char* address) { *static_cast<volatile char*>(address) = 1; }

// Forces a schedule by means that the probe cannot see.
inline std::atomic<int> turn{0};
inline void Await(int wanted) {
  while (turn < wanted) sched_yield();
}

// Runs `first` and then `second`, on two threads.
template <typename First, typename Second>
void InTurn(First first, Second second) {
  std::thread thread([&] {
    first();
    turn = 1;
  });
  Await(1);
  second();
  thread.join();
}

}  // namespace racecheck::probe
