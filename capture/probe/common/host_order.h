// Logs how host threads order each other, leaving out what would change no verdict.
//
// A program can take a lock millions of times between two GPU calls. So each thread and each object
// has a vector clock that counts only logged work, and a release or an acquire is logged only if it
// would advance the clock on its other side. Leaving one out therefore loses no order between
// pieces of work. A hook costs two loads until the process has both a second thread and some work.
#pragma once

#include <cstdint>

namespace racecheck::probe {

enum class Order : std::uint8_t {
  kIncidental,  // It holds in this run, as with a mutex.
  kPromised,    // It holds in every run, as with a barrier.
};

// Whether a hook on this thread has anything to do.
bool OrderMatters();

// Before the real release, and after the real acquire.
void Release(std::uint64_t object, Order order = Order::kIncidental);
void Acquire(std::uint64_t object, Order order = Order::kIncidental);

// The same for an object that other processes can use, and that has the same number in them all. A
// process with no GPU work leaves no log for these: its acquires wait for its first piece of work.
void ReleaseShared(std::uint64_t object);
void AcquireShared(std::uint64_t object);
inline constexpr std::uint64_t kAllSockets = 0;
inline constexpr std::uint64_t kAllSharedLocks = 1;

// A std::promise is being fulfilled. Reading a future that is ready calls no function, so every
// thread is taken to have read it, before its next piece of work.
void ReleaseToAll();

// This thread is about to log a call or an access.
void NoteWork();

// What a new thread starts with.
struct Inheritance {
  std::uint32_t id = 0;
  std::uint32_t clock = 0;
};
Inheritance LogCreate();
void Inherit(const Inheritance& inheritance);
void LogJoin(std::uint32_t thread);

}  // namespace racecheck::probe
