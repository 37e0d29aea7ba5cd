// The decoders' view of the vendors' own libraries, which LD_PRELOAD has put us in front of.
#include <dlfcn.h>
#include <link.h>

#include <string>
#include <string_view>

#include "capture/api/blas/blas.h"
#include "capture/api/hip/hip.h"
#include "capture/api/nccl/nccl.h"
#include "capture/host/interposers.h"

namespace racecheck::api::backend {
namespace {

// Its compiler touches no device, so a new call of that is no gap.
bool MustBeSeenOfHip(std::string_view name) {
  return name.find("hip") != name.npos && !name.starts_with("hiprtc");
}

__attribute__((constructor)) void AtLoad() {
  probe::AddVendorLibrary({"hipMalloc", MustBeSeenOfHip});
  probe::AddVendorLibrary({"ncclAllReduce", nccl::MustBeSeen});
}

__attribute__((destructor)) void AtExit() { probe::ReportUnseenEntryPoints(); }

// The program has no such library, and has found our export by looking for it.
std::uint64_t MissingFunction() {
  const bool returns_name = CurrentEntryPoint().key.find("Name") != std::string::npos;
  return returns_name ? Word("") : std::uint64_t{kNotSupported};
}

}  // namespace

bool IsVirtual() { return false; }

void DefineEntryPoints() {
  blas::DefineHandlers();
  hip::DefineHandlers();
  nccl::DefineHandlers();
}

const void* Bind(const EntryPoint&) { return nullptr; }
void* Find(const char* name, const void* caller) { return probe::NextDefinition(name, caller); }

void* PlainTarget() {
  void* function = Find(CurrentEntryPoint().exported->symbol, CurrentCaller());
  return function != nullptr ? function : reinterpret_cast<void*>(MissingFunction);
}

log::Vendor VendorOf(const void* function) {
  const EntryPoint& entry = CurrentEntryPoint();
  bool is_amds = entry.library == Library::kHip || entry.key.starts_with("rocblas");
  // RCCL's functions have the names of NCCL's.
  dl_find_object object;
  if (entry.library == Library::kNccl &&
      _dl_find_object(const_cast<void*>(function), &object) == 0) {
    const std::string_view path = object.dlfo_link_map->l_name;
    is_amds = path.find("librccl") != path.npos || path.find("librocblas") != path.npos;
  }
  return is_amds ? log::Vendor::kHip : log::Vendor::kCuda;
}

int Run(const std::function<int()>& call) { return call(); }
int Perform(Request&) { return Forward(); }

#pragma GCC visibility push(default)

extern "C" void* racecheck_libraries_enter(Export* exported, const void* caller) {
  return Enter(*exported, caller);
}

// A profiler that ends CUPTI, as PyTorch's can, ends our callbacks too, and nothing else would
// tell.
extern "C" int cuptiFinalize() {
  void* real = Find(__func__, probe::CallerOf(__builtin_return_address(0)));
  probe::Call call(__func__);
  call.Unmodelled("and every CUDA call after it");
  return real == nullptr ? 1 : reinterpret_cast<int (*)()>(real)();
}

#pragma GCC visibility pop

}  // namespace racecheck::api::backend
