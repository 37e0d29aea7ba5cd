// Finds the real functions behind interposed ones, and keeps dlsym from going round the
// interposers.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "capture/probe/common/mapped.h"
#include "capture/probe/common/probe.h"
#include "capture/probe/common/process.h"

namespace racecheck::probe {
namespace {

const link_map* ObjectAt(const void* address) {
  dl_find_object object;
  const bool found = _dl_find_object(const_cast<void*>(address), &object) == 0;
  return found ? object.dlfo_link_map : nullptr;
}

bool IsInAProbe(const void* address) {
  const link_map* object = ObjectAt(address);
  return object != nullptr && std::strstr(object->l_name, "libracecheck_") != nullptr;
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
  void* found = SearchAll(name, object);
  const Locked locked;
  known.At(key) = Word(found);
  return found;
}

#if defined(__x86_64__)

namespace {

using Dlsym = void*(void* handle, const char* name);

Dlsym* RealDlsym() {
  static constinit std::atomic<void*> real{nullptr};
  if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (real == nullptr) real = dlvsym(dlopen("libc.so.6", RTLD_LAZY), "dlsym", "GLIBC_2.2.5");
  return reinterpret_cast<Dlsym*>(real.load());
}

// Triton and Python's ctypes ask a library itself for its functions, which LD_PRELOAD does not
// reach.
void* PreferInterposer(void* handle, const char* name) {
  void* interposer = RealDlsym()(RTLD_DEFAULT, name);
  void* found = RealDlsym()(handle, name);
  return found != nullptr && IsInAProbe(interposer) ? interposer : found;
}

}  // namespace

extern "C" __attribute__((used)) Dlsym* racecheck_choose_dlsym(void* handle, const char* name) {
  constexpr std::array<std::string_view, 5> kPrefixes = {"hip", "nccl", "cublas", "rocblas_",
                                                         "roctx"};
  const bool may_be_interposed = handle != RTLD_DEFAULT && handle != RTLD_NEXT &&
                                 self.hidden == 0 && std::ranges::any_of(kPrefixes, [&](auto text) {
                                   return std::string_view(name).starts_with(text);
                                 });
  return may_be_interposed ? PreferInterposer : RealDlsym();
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
