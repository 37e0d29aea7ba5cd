// Finds the real functions behind interposed ones, and keeps dlsym from going round the
// interposers.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "capture/host/entry_points.h"
#include "capture/host/interposers.h"
#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

const link_map* ObjectAt(const void* address) {
  dl_find_object object;
  const bool found = _dl_find_object(const_cast<void*>(address), &object) == 0;
  return found ? object.dlfo_link_map : nullptr;
}

bool IsInAProbe(const void* address) {
  const link_map* object = ObjectAt(address);
  return object != nullptr && IsProbePath(object->l_name);
}

// Searches that object and those that it needs. The handle is kept, so that the answer lasts.
void* Search(const char* path, const char* name) {
  void* handle = path[0] == '\0' ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* found = dlsym(handle, name);
  if (found != nullptr && !IsInAProbe(found)) return found;
  dlclose(handle);
  return nullptr;
}

void* SearchAll(const char* name, const link_map* caller) {
  const Hidden hidden;
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  // A process can hold two copies of a library, as Python's wheels bring about.
  if (caller != nullptr) paths.emplace(paths.begin(), caller->l_name);
  void* found = nullptr;
  for (const std::string& path : paths) {
    if (found == nullptr) found = Search(path.c_str(), name);
  }
  dlerror();  // The program must not find our failure there.
  return found;
}

}  // namespace

void* NextDefinition(const char* name, const void* caller) {
  static constinit MappedTable known;
  const link_map* object = ObjectAt(caller);
  const std::uint64_t key = Mix(Word(name), Word(object));
  {
    const Locked locked;
    if (const std::uint64_t found = known.Get(key)) return reinterpret_cast<void*>(found);
  }
  ReportUnseenEntryPoints();  // The caller may be new.
  void* found = SearchAll(name, object);
  const Locked locked;
  known.At(key) = Word(found);
  return found;
}

// The real function that this thread's call was bound to, from the stub to its interposer.
extern "C" {
__attribute__((used)) constinit thread_local void* racecheck_bound_to = nullptr;
}

const void* CallerOf(const void* return_address) {
  const void* real = std::exchange(racecheck_bound_to, nullptr);
  return real != nullptr ? real : return_address;
}

#if defined(__x86_64__)

struct Binding {
  bool operator==(const Binding&) const = default;

  void* interposer;
  void* real;
};

// Each binding has a stub of the same size, which leaves the arguments as they are.
extern "C" {
__attribute__((used)) constinit Binding racecheck_bindings[4096] = {};
extern Binding racecheck_stubs[];
}

asm(R"(
  .pushsection .text
  .balign 16
  .hidden racecheck_stubs
  .globl racecheck_stubs
racecheck_stubs:
  .set .Loffset, 0
  .rept 4096
  endbr64
  lea racecheck_bindings + .Loffset(%rip), %r11
  jmp .Lenter_interposer
  .balign 16
  .set .Loffset, .Loffset + 16
  .endr
.Lenter_interposer:
  mov racecheck_bound_to@gottpoff(%rip), %r10
  pushq 8(%r11)
  popq %fs:(%r10)
  jmp *(%r11)
  .popsection
)");

void* BindInterposer(void* interposer, void* real) {
  const Locked locked;
  const Binding wanted = {interposer, real};
  Binding* binding = std::ranges::find_if(racecheck_bindings, [&](const Binding& other) {
    return other == wanted || other.real == nullptr;
  });
  if (binding == std::end(racecheck_bindings)) {
    Append(log::Unmodelled{}, {"looking up so many of the vendors' functions"});
    return real;
  }
  *binding = wanted;
  return &racecheck_stubs[binding - racecheck_bindings];
}

namespace {

using Dlsym = void*(void* handle, const char* name);

Dlsym* RealDlsym() {
  static constinit std::atomic<void*> real{nullptr};
  if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (real == nullptr) real = dlvsym(dlopen("libc.so.6", RTLD_LAZY), "dlsym", "GLIBC_2.2.5");
  return reinterpret_cast<Dlsym*>(real.load());
}

// A program may ask for a function to learn whether its library has it. The interposer must not
// answer for one that does not. Asking libc fails, and leaves the reason for dlerror.
void* FindNothing(void* /*handle*/, const char* name) {
  return RealDlsym()(dlopen("libc.so.6", RTLD_LAZY), name);
}

// Triton and Python's ctypes ask a library itself for its functions, which LD_PRELOAD does not
// reach.
void* FindBoundInterposer(void* handle, const char* name) {
  void* interposer = RealDlsym()(RTLD_DEFAULT, name);
  void* found = RealDlsym()(handle, name);
  return found == nullptr || found == interposer ? found : BindInterposer(interposer, found);
}

}  // namespace

extern "C" __attribute__((used)) Dlsym* racecheck_choose_dlsym(void* handle, const char* name) {
  // Sanitizers use RTLD_NEXT before libc's string functions work.
  if (handle == RTLD_NEXT || self.hidden != 0 || !IsVendorName(name)) return RealDlsym();
  NoteLookUp(name);
  if (!IsInterposed(name)) return RealDlsym();
  if (SearchAll(name, nullptr) == nullptr) return FindNothing;
  return handle == RTLD_DEFAULT ? RealDlsym() : FindBoundInterposer;
}

// It ends in a jump, since the real one tells by its return address who is asking.
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  .irp register, rdi, rsi, rax
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  call racecheck_choose_dlsym
  .irp register, rsi, rsi, rdi
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");

#endif

}  // namespace racecheck::probe
