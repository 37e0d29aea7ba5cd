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
  kTentative,   // That of a mutex: incidental if it is ever paired, and otherwise none.
  kIncidental,  // It holds in this run, as with a semaphore.
  kPromised,    // It holds in every run, as with a barrier.
};

// Whether a hook on this thread has anything to do.
bool OrderMatters();
bool HasWork();

// Before the real release, and after the real acquire.
void Release(std::uint64_t object, Order order = Order::kIncidental);
void Acquire(std::uint64_t object, Order order = Order::kIncidental);

// The same for an object that other processes can use, and that has the same number in them all. A
// process with no GPU work leaves no log for these: its acquires wait for its first piece of work.
void ReleaseShared(std::uint64_t object, Order order = Order::kIncidental);
void AcquireShared(std::uint64_t object, Order order = Order::kIncidental);

// Whether Acquire could have anything to do.
bool WasReleased(std::uint64_t object);

// The mutex is used with a condition variable.
void PairMutex(std::uint64_t object, bool shared);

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
