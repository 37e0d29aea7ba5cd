#include "capture/api/hip/hip.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string_view>

#include "capture/api/hip/work.h"

namespace racecheck::api::hip {
namespace {

constexpr std::string_view kSonamePrefix = "libamdhip64.so.";

void LogDevices() {
  int count = 0;
  Ask("hipGetDeviceCount", &count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    log::Device device{static_cast<std::uint32_t>(ordinal)};
    char name[256] = {};
    Ask("hipDeviceGetName", +name, int{sizeof name - 1}, ordinal);
    if (Ask("hipDeviceGetUuid", +device.uuid, ordinal) == kSuccess) Log(device, {name});
  }
}

// The queries come before the call itself, which thus has the last word on hipGetLastError.
void Prepare() {
  probe::Call& call = CurrentCall();
  if (call.Announce(backend::IsVirtual() ? log::Probe::kVirtual : log::Probe::kHip)) LogDevices();
  int device = 0;
  Ask("hipGetDevice", &device);
  call.SetDevice(device);
  LogManagedVariables();
}

int MajorIn(std::string_view path) {
  const std::size_t at = path.rfind(kSonamePrefix);
  return at == path.npos ? 0 : std::atoi(path.data() + at + kSonamePrefix.size());
}

// From the soname that the object at `address` has or needs; 0 if neither is HIP's.
int MajorAt(const void* address) {
  dl_find_object object;
  if (_dl_find_object(const_cast<void*>(address), &object) != 0) return 0;
  const link_map& map = *object.dlfo_link_map;
  const char* strings = nullptr;
  for (const ElfW(Dyn)* tag = map.l_ld; tag->d_tag != DT_NULL; ++tag) {
    if (tag->d_tag != DT_STRTAB) continue;
    // The loader relocates this only where it can write.
    const Address table = tag->d_un.d_ptr;
    strings = reinterpret_cast<const char*>(table < map.l_addr ? table + map.l_addr : table);
  }
  if (strings == nullptr) return 0;
  for (const ElfW(Dyn)* tag = map.l_ld; tag->d_tag != DT_NULL; ++tag) {
    if (tag->d_tag != DT_NEEDED && tag->d_tag != DT_SONAME) continue;
    if (const int major = MajorIn(strings + tag->d_un.d_val)) return major;
  }
  return 0;
}

// ROCTX starts no runtime, and its results are no codes.
int PushRange(const char* text) {
  const auto real = reinterpret_cast<decltype(&PushRange)>(backend::PlainTarget());
  probe::Call call("roctxRangePushA", log::Vendor::kHip);
  call.Log(log::Range{0, log::Range::kPush}, {text == nullptr ? "" : text});
  return real(text);
}

int PopRange() {
  const auto real = reinterpret_cast<decltype(&PopRange)>(backend::PlainTarget());
  probe::Call call("roctxRangePop", log::Vendor::kHip);
  call.Log(log::Range{0, log::Range::kPop});
  return real();
}

}  // namespace

int Major() {
  // All the stand-ins are preloaded, so the first gets the calls that were linked against any.
  constexpr int kFirst = 5;
  const EntryPoint& entry = CurrentEntryPoint();
  if (entry.major > kFirst) return entry.major;
  if (const int major = MajorAt(CurrentCaller())) return major;
  if (entry.major != 0) return entry.major;
  const int major = MajorAt(backend::Find(entry.exported->symbol, CurrentCaller()));
  return major != 0 ? major : 7;
}

void DefineHandlers() {
  ObserveCalls(Library::kHip, Prepare, LogManagedVariables);
  DefineCopies();
  DefineGraphs();
  DefineKernels();
  DefineMemory();
  DefineStreams();
  AddPlainHandler("roctxRangePushA", reinterpret_cast<void*>(PushRange));
  AddPlainHandler("roctxRangePop", reinterpret_cast<void*>(PopRange));
}

}  // namespace racecheck::api::hip
