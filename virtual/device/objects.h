// The objects of a virtual GPU, by handle, and what its stand-in must tell it.
//
// This folder is the one model of a device, under CUDA's stand-ins and HIP's. It keeps real memory,
// carries out work, and logs nothing itself. What a
// call orders is the lowering's business: this state exists to answer the program, and to refuse
// what a GPU refuses, by throwing Failure. Many functions take what the vendors' own take, so a
// stand-in only gives them their names. All need the stand-in's lock unless they say otherwise, and
// nothing is ever destroyed at exit, since programs make calls from their own destructors.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "capture/api/failure.h"
#include "capture/api/work.h"
#include "capture/log/execution_records.h"
#include "capture/log/replay.h"

namespace racecheck::virtual_gpu {

using api::Address;
using api::Fail;
using api::Given;
using api::Handle;
using api::Require;
using api::Size;
using api::Unmodelled;
using enum api::Error;

// Where the vendors' devices differ.
struct Platform {
  std::vector<int> visible_devices;  // Each one's number among all of the machine's.
  Size device_bytes = 0;
  Size pitch_bytes = 0;
  Size granule_bytes = 0;  // Of virtual memory.
  int least_priority = 0;
  int greatest_priority = 0;
  Handle first_handle = 0;
  bool forgets_captured_events = false;  // When their capture ends. Otherwise their use then fails.
  bool isolates_captures = true;         // A capture may not wait for an event from outside it.
};

// The stand-in defines these three.
const Platform& ThePlatform();
// Runs `wait` without the lock. Any object may be gone afterwards.
void Unlocked(const std::function<void()>& wait);
// Copies what a launch borrows from its caller.
void OwnArguments(api::KernelWork& launch);

// And these, which need no lock.
// Keeps these bytes open while the result lives, though the host's use of them may be watched.
std::shared_ptr<void> HoldMemoryOpen(Address address, Size size);
// Reads up to eight bytes, and leaves their page as closed to the program as it was.
std::uint64_t PeekAtWord(Address address, Size size);
// Whether the program has started a thread.
bool HasOtherThreads();
// Whether the calling thread is inside a framework's op.
bool IsInOperation();
void LogExecution(const log::Execution& record, std::initializer_list<std::string_view> tail);
// When a virtual device of any process of the job last computed, by the steady clock.
std::atomic<std::uint64_t>& LastProgressNs();
// Whether some thread holds the lock.
bool IsInCall();
// These four are as the probe has them.
log::Replay* SharedReplay();
log::Party NextParty();
std::atomic<int>& HeldWork();
std::atomic<bool>& IsHeldWorkWanted();

// A number that no other object has or had, and that is no address.
inline Handle NewHandle() {
  static Handle last = ThePlatform().first_handle;
  return last += 16;
}

// The live objects of one type.
template <typename Object>
std::map<Handle, Object>& All() {
  static auto& objects = *new std::map<Handle, Object>;
  return objects;
}

template <typename Object>
Object& Create() {
  const Handle handle = NewHandle();
  Object& object = All<Object>()[handle];
  object.handle = handle;
  return object;
}

template <typename Object>
Object* FindIfAny(Handle handle) {
  const auto found = All<Object>().find(handle);
  return found == All<Object>().end() ? nullptr : &found->second;
}

template <typename Object, typename Code = api::Error>
Object& Find(Handle handle, Code otherwise = kInvalidValue) {
  Object* found = FindIfAny<Object>(handle);
  Require(found != nullptr, otherwise);
  return *found;
}

// A stream's or a node's, by the vendor's number. They are only given back.
using Attributes = std::map<int, std::array<std::uint64_t, 8>>;

}  // namespace racecheck::virtual_gpu
