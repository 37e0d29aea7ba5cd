// Call stacks, taken cheaply, and the Site and Object records that describe them.
//
// Unwinding costs about a microsecond a frame, so each stack is unwound once. For each of its
// prefixes we keep where on the stack the next return address lay. From the same stack pointer, the
// same prefix has the same layout, so a later walk is one load and one look-up for each frame.
// All of it may be called from a signal handler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace racecheck::probe {

struct Stack {
  // A driver puts a dozen frames of its own above the program's.
  static constexpr std::size_t kMostFrames = 40;
  std::span<const std::uint64_t> view() const { return {frames, size}; }

  std::uint64_t frames[kMostFrames];
  std::size_t size = 0;
};

// The stack from the active frame that is at `pc`, with the stack pointer `sp`, outwards.
void TakeStack(std::uintptr_t pc, std::uintptr_t sp, Stack& stack);

// The parts of it that adapter.cc adds. The first is false if the thread is in no script.
bool AddScriptFrames(Stack& stack);
void AddOperationAndTest(Stack& stack);

// Logs the Object that holds `address`, unless it has been.
void LogObjectAt(std::uint64_t address);

// Logs the site and its objects, if it is new.
std::uint32_t SiteOf(const char* entry_point, const Stack& stack);

}  // namespace racecheck::probe
