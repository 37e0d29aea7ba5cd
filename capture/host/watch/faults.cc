// Takes the faults on watched pages: logs each access, and then steps it or opens its page.
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "capture/host/delays.h"
#include "capture/host/process.h"
#include "capture/host/watch/accesses.h"
#include "capture/host/watch/in_flight.h"
#include "capture/host/watch/instruction.h"
#include "capture/host/watch/keys.h"
#include "capture/host/watch/pages.h"
#include "capture/host/watch/saved_state.h"
#include "capture/host/watch/signals.h"
#include "capture/host/watch/spins.h"
#include "capture/host/watch/stream_flags.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

constexpr greg_t kTrapFlag = 1 << 8;
constexpr greg_t kDirectionFlag = 1 << 10;

struct Fault {
  bool is_stepping() const { return (registers()[REG_EFL] & kTrapFlag) != 0; }
  greg_t* registers() const { return context.uc_mcontext.gregs; }
  std::uintptr_t pc() const { return registers()[REG_RIP]; }

  ucontext_t& context;
  std::uintptr_t address;
  int needs;  // PROT_READ, PROT_WRITE or PROT_EXEC.
  int key;    // Of its page.
};

// Without keys, the pages that this thread's step holds open.
struct StepHolds {
  std::array<std::uintptr_t, 4> pages;
  std::size_t count;
};
constinit thread_local StepHolds step_holds{};

Fault FaultOf(const siginfo_t& info, ucontext_t& context) {
  constexpr greg_t kWriteBit = 2;
  constexpr greg_t kFetchBit = 16;
  const greg_t error = context.uc_mcontext.gregs[REG_ERR];
  int needs = (error & kWriteBit) != 0 ? PROT_WRITE : PROT_READ;
  if ((error & kFetchBit) != 0) needs = PROT_EXEC;
  return {context, Word(info.si_addr), needs, HasKeys() ? static_cast<int>(info.si_pkey) : 0};
}

void DropStepHolds() {
  while (step_holds.count != 0)
    DropHold(AddressRange::PageAt(step_holds.pages[--step_holds.count]));
}

// Lets the instruction run, and has the processor trap after it.
void Step(const Fault& fault) {
  fault.registers()[REG_EFL] |= kTrapFlag;
  if (HasKeys()) return SetRights(Rights::kAllPages, fault.context);
  // A signal handler that jumps away leaves its thread's step unfinished.
  if (step_holds.count == step_holds.pages.size()) DropStepHolds();
  step_holds.pages[step_holds.count++] = fault.address;
  HoldOpen(AddressRange::PageAt(fault.address));
}

// Vendors' code and ours use watched memory freely, and without a record.
void AdmitHidden(const Fault& fault, const WatchedBlock& block, bool is_only_locked) {
  if (is_only_locked) return Step(fault);  // No Hidden is there to take the rights back.
  self.has_hidden_access = true;
  if (HasKeys()) return SetRights(Rights::kAllPages, fault.context);
  OpenPages(block, AddressRange::PageAt(fault.address), /*write=*/true, /*shared=*/true);
}

// Carries out a string instruction, which would otherwise trap after every element.
void RunString(const Fault& fault, const Instruction& instruction, const Stack& stack) {
  greg_t* registers = fault.registers();
  const bool copies = instruction.form == Instruction::kCopy;
  const std::size_t element = instruction.element_bytes;
  const std::size_t bytes = element * (instruction.repeats ? registers[REG_RCX] : 1);
  auto* to = reinterpret_cast<char*>(registers[REG_RDI]);
  const auto* from = reinterpret_cast<const char*>(registers[REG_RSI]);
  {
    const Locked locked;
    if (copies) LogAccess({.touched = AddressRange::Sized(Word(from), bytes)}, stack);
    LogAccess({.touched = AddressRange::Sized(Word(to), bytes), .write = true}, stack);
  }
  const OpenHostMemory open_to(to, HasKeys() ? 0 : bytes);
  const OpenHostMemory open_from(from, HasKeys() || !copies ? 0 : bytes);
  if (element == 1) {
    std::size_t count = bytes;
    if (copies) asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    if (!copies)
      asm volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(registers[REG_RAX]) : "memory");
  } else {
    const auto* value = reinterpret_cast<const char*>(&registers[REG_RAX]);
    for (std::size_t at = 0; at < bytes; at += element) {
      std::memmove(to + at, copies ? from + at : value, element);
    }
  }
  registers[REG_RDI] += static_cast<greg_t>(bytes);
  if (copies) registers[REG_RSI] += static_cast<greg_t>(bytes);
  if (instruction.repeats) registers[REG_RCX] = 0;
  registers[REG_RIP] += instruction.length;
}

// How many bytes a masked move touches, or 0 unless its elements are the first ones.
std::size_t MaskedBytes(const Fault& fault, const Instruction& instruction) {
  std::uint64_t mask = 0;
  std::memcpy(&mask,
              SavedState<Component::kMaskRegisters>(fault.context) +
                  instruction.mask_register * sizeof mask,
              sizeof mask);
  if (std::countr_one(mask) != std::popcount(mask)) return 0;
  return std::min<std::size_t>(std::popcount(mask) * std::size_t{instruction.element_bytes},
                               instruction.bytes);
}

bool IsInLibc(std::uintptr_t pc) {
  dl_find_object libc;
  return _dl_find_object(reinterpret_cast<void*>(gnu_get_libc_version), &libc) == 0 &&
         Word(libc.dlfo_map_start) <= pc && pc < Word(libc.dlfo_map_end);
}

HostAccess AccessOf(const Fault& fault, const WatchedBlock& block, const Instruction& instruction) {
  std::size_t exact = instruction.form == Instruction::kExact ? instruction.bytes : 0;
  if (instruction.form == Instruction::kMasked) exact = MaskedBytes(fault, instruction);
  // libc's string functions load whole vectors, and ignore what lies past the string's end.
  if (fault.needs == PROT_READ && exact > sizeof(std::uint64_t) && IsInLibc(fault.pc())) exact = 0;
  // An access that starts in an open page faults at the next one's first byte.
  if (fault.address % kPageBytes == 0 && block.bytes.begin < fault.address && exact > 1) exact = 0;
  HostAccess access = {
      .touched = AddressRange::Sized(fault.address, std::max<std::size_t>(exact, 1)),
      .write = fault.needs == PROT_WRITE,
      .atomic = instruction.atomic};
  if (exact == 0) {
    access.perhaps = AddressRange::Sized(fault.address, instruction.bytes);
  }
  return access;
}

void Open(const Fault& fault, const WatchedBlock& block, HostAccess access, const Stack& stack) {
  const bool shared = ShouldSharePages(IsOtherThreadsKey(fault.key));
  AddressRange pages = PagesToRead(fault.address);
  if (access.write || HasStreamFlag(pages)) pages = AddressRange::PageAt(fault.address);
  access.perhaps = OpenPages(block, pages, access.write, shared);
  access.touched = access.touched.Within(access.perhaps);
  // The rest of the page is open to plain writes too.
  if (std::exchange(access.atomic, log::HostAccess::kPlain) != log::HostAccess::kPlain)
    access.touched = {};
  SetRights(Rights::kOwnPages, fault.context);
  LogAccess(access, stack);
}

void Admit(const Fault& fault, const WatchedBlock& block, const Instruction& instruction,
           const Stack& stack) {
  HostAccess access = AccessOf(fault, block, instruction);
  const bool may_spin = !access.write && !BlocksIn(access.touched).empty();
  if (may_spin && IsSpinning(access.touched, fault.context, stack)) return Step(fault);
  const bool is_one_run = instruction.bytes != 0;
  if (!is_one_run ||
      !(HasStreamFlag(AddressRange::PageAt(fault.address)) || ShouldStep(fault.address))) {
    ForgetSpin();
    return Open(fault, block, access, stack);
  }
  Step(fault);
  if (BeginFlagAccess(access, fault.pc())) LogAccess(access, stack);
}

}  // namespace

bool HandleFault(siginfo_t& info, ucontext_t& context) {
  // The kernel gives the key that the page has now, and another thread may just have opened it.
  if (HasKeys() && info.si_code == SEGV_PKUERR && info.si_pkey == kPublicKey) return true;
  if (HasKeys() ? info.si_code != SEGV_PKUERR || !IsWatchKey(static_cast<int>(info.si_pkey))
                : info.si_code != SEGV_ACCERR) {
    return false;
  }
  SetRights(Rights::kAllPages);
  FollowSystemCalls();
  const Fault fault = FaultOf(info, context);
  const AddressRange page = AddressRange::PageAt(fault.address);
  const bool is_hidden = self.hidden != 0;
  const bool is_only_locked = self.hidden == self.locks;
  // The stack of a real crash may be in no state to be walked. A step has been logged already.
  const bool logs =
      !is_hidden && fault.needs != PROT_EXEC && !fault.is_stepping() && HasWatchedPages(page);
  Stack stack;
  Instruction instruction;
  if (logs) {
    TakeStack(fault.pc(), fault.registers()[REG_RSP], stack);
    instruction = Decode(reinterpret_cast<const std::uint8_t*>(fault.pc()));
  }
  const bool reads = fault.needs == PROT_READ || instruction.atomic != log::HostAccess::kPlain;
  if (logs && reads) AwaitHeldWork();
  const bool is_string =
      instruction.form == Instruction::kCopy || instruction.form == Instruction::kFill;
  if (is_string && (fault.registers()[REG_EFL] & kDirectionFlag) == 0) {
    RunString(fault, instruction, stack);
    return true;
  }

  const Locked locked;
  if (BlocksIn(page).empty()) {
    // Another thread may have ended its watch since the fault. If not, it will fault again.
    if (HasKeys()) Step(fault);
    return HasKeys() || std::exchange(self.removals_seen, BlocksRemoved()) != BlocksRemoved();
  }
  const WatchedBlock block = BlocksIn(page).front();
  if ((block.protection & fault.needs) == 0) {
    info.si_code = SEGV_ACCERR;
    return false;
  }
  if (is_hidden) {
    AdmitHidden(fault, block, is_only_locked);
  } else if (!logs) {
    Step(fault);  // The second page of one access, or code.
  } else {
    Admit(fault, block, instruction, stack);
  }
  return true;
}

bool HandleStep(const siginfo_t& info, ucontext_t& context) {
  if (info.si_code != TRAP_TRACE) return false;
  SetRights(Rights::kAllPages);
  FinishSpinStep();
  EndFlagAccess();
  DropStepHolds();
  SetRights(Rights::kOwnPages, context);
  context.uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
  return true;
}

}  // namespace racecheck::probe
