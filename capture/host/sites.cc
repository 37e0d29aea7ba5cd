#include "capture/host/sites.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <climits>
#include <cstring>
#include <string_view>

#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

constexpr std::uint64_t kEndOfStack = 1;
constexpr std::size_t kMostPrefixes = 1 << 19;

// From a prefix's hash to the address of the next return address, or kEndOfStack.
constinit MappedTable next_slot;
constinit MappedTable site_ids;
constinit MappedTable logged_objects;

bool Recall(std::uintptr_t pc, std::uintptr_t sp, Stack& stack) {
  const Locked locked;
  stack.size = 0;
  for (std::uint64_t prefix = sp;;) {
    stack.frames[stack.size++] = pc;
    if (stack.size == Stack::kMostFrames) return true;
    prefix = Mix(prefix, pc);
    const std::uint64_t slot = next_slot.Get(prefix);
    if (slot <= kEndOfStack) return slot == kEndOfStack;
    pc = *reinterpret_cast<const std::uintptr_t*>(slot);
  }
}

struct Unwinding {
  std::uintptr_t first_pc;
  Stack& stack;
  std::uintptr_t slots[Stack::kMostFrames];  // Where each frame's address lay; 0 if elsewhere.
};

_Unwind_Reason_Code AddFrame(_Unwind_Context* context, void* argument) {
  auto& [first_pc, stack, slots] = *static_cast<Unwinding*>(argument);
  int interrupted = 0;
  const std::uintptr_t pc = _Unwind_GetIPInfo(context, &interrupted);
  if (pc == 0) return _URC_END_OF_STACK;
  if (stack.size == 0 && pc != first_pc) return _URC_NO_REASON;
  // Where x86's `call` leaves it. On other machines the test fails, and each stack is unwound.
  const auto* slot = reinterpret_cast<const std::uintptr_t*>(_Unwind_GetCFA(context)) - 1;
  slots[stack.size] = interrupted == 0 && *slot == pc ? Word(slot) : 0;
  stack.frames[stack.size++] = pc;
  return stack.size == Stack::kMostFrames ? _URC_END_OF_STACK : _URC_NO_REASON;
}

void Remember(std::uintptr_t sp, const Unwinding& unwinding) {
  const Locked locked;
  if (next_slot.size() > kMostPrefixes) next_slot.Clear();
  const Stack& stack = unwinding.stack;
  std::uint64_t prefix = sp;
  for (std::size_t i = 0; i < stack.size; ++i) {
    prefix = Mix(prefix, stack.frames[i]);
    next_slot.At(prefix) = i + 1 < stack.size ? unwinding.slots[i + 1] : kEndOfStack;
  }
}

// A library can be opened by a relative path, and the program's own has no name.
void WriteObject(const dl_find_object& object) {
  static char path[PATH_MAX];
  const char* name = object.dlfo_link_map->l_name;
  std::string_view start;
  if (name[0] == '\0') {
    start = {path, static_cast<std::size_t>(
                       std::max<ssize_t>(readlink("/proc/self/exe", path, sizeof path), 0))};
  } else if (name[0] != '/' && getcwd(path, sizeof path - 1) != nullptr) {
    stpcpy(path + std::strlen(path), "/");
    start = path;
  }
  Write(log::Object{Word(object.dlfo_map_start), Word(object.dlfo_map_end),
                    object.dlfo_link_map->l_addr},
        {start, name});
}

void TakeNativeStack(std::uintptr_t pc, std::uintptr_t sp, Stack& stack) {
  if (Recall(pc, sp, stack)) return;
  stack.size = 0;
  Unwinding unwinding{pc, stack, {}};
  ++self.hidden;
  _Unwind_Backtrace(AddFrame, &unwinding);
  --self.hidden;
  if (stack.size == 0) stack.frames[stack.size++] = pc;
  Remember(sp, unwinding);
}

}  // namespace

void TakeStack(std::uintptr_t pc, std::uintptr_t sp, Stack& stack) {
  stack.frames[0] = pc;
  stack.size = 1;
  if (!AddScriptFrames(stack)) TakeNativeStack(pc, sp, stack);
  AddOperationAndTest(stack);
}

void LogObjectAt(std::uint64_t address) {
  dl_find_object object;
  if (_dl_find_object(reinterpret_cast<void*>(address), &object) != 0) return;
  const Locked locked;
  // After dlclose, another object can take the same address.
  const std::uint64_t identity = Mix(Word(object.dlfo_map_end), Word(object.dlfo_eh_frame));
  std::uint64_t& logged = logged_objects.At(Mix(1, Word(object.dlfo_map_start)));
  if (logged == identity) return;
  logged = identity;
  WriteObject(object);
}

std::uint32_t SiteOf(const char* entry_point, const Stack& stack) {
  std::uint64_t hash = Word(entry_point);
  for (const std::uint64_t frame : stack.view()) hash = Mix(hash, frame);
  const Locked locked;
  std::uint64_t& id = site_ids.At(hash);
  if (id == 0) {
    id = site_ids.size();
    for (const std::uint64_t frame : stack.view()) LogObjectAt(frame);
    Write(log::Site{static_cast<std::uint32_t>(id), static_cast<std::uint32_t>(stack.size)},
          {BytesOf(stack.view()), entry_point});
  }
  return id;
}

void ResetSites() { next_slot = site_ids = logged_objects = {}; }

}  // namespace racecheck::probe
