#include "capture/host/watch/spins.h"

#include <cstdint>
#include <cstring>
#include <utility>

#include "capture/host/mapped.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/watch/accesses.h"
#include "capture/host/watch/stream_flags.h"

namespace racecheck::probe {
namespace {

constexpr std::uint32_t kRepeatsOfASpin = 2;

struct LastRead {
  AddressRange word;
  std::uint64_t state;  // A hash.
  std::uint64_t value;
  std::uint32_t work;  // The thread's count, once the read was logged.
  std::uint32_t repeats;
  bool is_stepping;
  bool has_paused;  // Since then.
  Stack stack;
};
constinit thread_local LastRead last{};

std::uint64_t MixWords(std::uint64_t hash, std::uintptr_t begin, std::uintptr_t end) {
  for (std::uintptr_t at = begin; at < end; at += sizeof hash) {
    hash = Mix(hash, *reinterpret_cast<const std::uint64_t*>(at));
  }
  return hash;
}

// Unoptimised code keeps its counters in its frame, or in the red zone below it.
// A call to pause leaves junk in the red zone, and in the registers that a callee need not keep.
std::uint64_t StateOf(const ucontext_t& context, bool has_paused) {
  constexpr std::uintptr_t kRedZoneBytes = 128;
  constexpr std::uintptr_t kMostFrameBytes = 4096;
  const greg_t* registers = context.uc_mcontext.gregs;
  std::uint64_t hash = has_paused ? 0 : MixWords(0, Word(registers), Word(registers + REG_RIP));
  for (const int kept : {REG_RIP, REG_RSP, REG_RBP, REG_RBX, REG_R12, REG_R13, REG_R14, REG_R15}) {
    hash = Mix(hash, registers[kept]);
  }
  const std::uintptr_t sp = registers[REG_RSP];
  const std::uintptr_t fp = registers[REG_RBP];
  const bool has_frame = fp >= sp && fp - sp <= kMostFrameBytes && fp % sizeof hash == 0;
  return MixWords(hash, has_paused ? sp : sp - kRedZoneBytes, has_frame ? fp : sp);
}

}  // namespace

bool IsSpinning(AddressRange word, const ucontext_t& context, const Stack& stack) {
  if (word.size() > sizeof last.value) return false;
  const std::uint64_t state = StateOf(context, last.has_paused);
  const bool repeats = word == last.word && state == last.state && self.work == last.work;
  last = {word, state, last.value, self.work, repeats ? last.repeats + 1 : 0, true, false, stack};
  return last.repeats >= kRepeatsOfASpin;
}

void FinishSpinStep() {
  if (!std::exchange(last.is_stepping, false)) return;
  const Locked locked;
  std::uint64_t value = 0;
  std::memcpy(&value, reinterpret_cast<const void*>(last.word.begin), last.word.size());
  if (last.repeats < kRepeatsOfASpin) FinishRead(last.word);
  if (std::exchange(last.value, value) != value && last.repeats >= kRepeatsOfASpin) {
    LogAccess(
        {.touched = last.word, .flag = TakeStreamFlag(last.word), .reads = log::HostAccess::kSpin},
        last.stack);
  }
  last.work = self.work;
}

void NoteSpinPause() { last.has_paused = true; }

void ForgetSpin() { last = {}; }

}  // namespace racecheck::probe
