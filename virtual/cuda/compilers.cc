// Has NVRTC and nvJitLink keep the PTX in the cubins that they make, by adding `-lineinfo` to their
// options. The real libraries do all the work, so the cubin is as good on a GPU as any other, and
// has its PTX even if a later process takes it from a cache. This is a preloaded library of its
// own.
#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "capture/host/interposers.h"
#include "capture/host/probe.h"

namespace racecheck::virtual_gpu {
namespace {

// Both take a handle, a count and the options.
using TakesOptions = int(void* handle, int count, const char* const* options);

constexpr int kNvrtcInternalError = 11;
constexpr int kNvJitLinkInternalError = 6;

// Debug information keeps the PTX too, and ptxas warns if it is asked for both.
bool KeepsPtx(std::string_view option) {
  constexpr std::string_view kOptions[] = {"-lineinfo", "--generate-line-info", "-G", "-g",
                                           "--device-debug"};
  return std::ranges::count(kOptions, option) != 0;
}

// As in -arch=sm_90. For compute_90 the output is PTX, which stays as the program asked for it.
bool NamesMachineCode(std::string_view option) {
  return option.substr(option.find_last_of("= ") + 1).starts_with("sm_");
}

int CallWithLineInfo(const char* name, const void* return_address, int if_missing, void* handle,
                     int count, const char* const* options) {
  const auto real =
      reinterpret_cast<TakesOptions*>(probe::NextDefinition(name, probe::CallerOf(return_address)));
  if (real == nullptr) return if_missing;
  const std::span given(options, options == nullptr ? 0 : std::max(count, 0));
  if (std::ranges::count(given, nullptr) != 0 || std::ranges::any_of(given, KeepsPtx) ||
      std::ranges::none_of(given, NamesMachineCode)) {
    return real(handle, count, options);
  }
  std::vector<const char*> extended(given.begin(), given.end());
  extended.push_back("-lineinfo");
  return real(handle, count + 1, extended.data());
}

}  // namespace

#define RACECHECK_WITH_LINE_INFO(name, if_missing)                                         \
  extern "C" __attribute__((visibility("default"))) int name(void* handle, int count,      \
                                                             const char* const* options) { \
    return CallWithLineInfo(#name, __builtin_return_address(0), if_missing, handle, count, \
                            options);                                                      \
  }

// nvJitLink's header calls a name that has the toolkit's version in it.
#define RACECHECK_LINKER(version) \
  RACECHECK_WITH_LINE_INFO(__nvJitLinkCreate_##version, kNvJitLinkInternalError)
#define RACECHECK_LINKERS(major) \
  RACECHECK_LINKER(major##_0)    \
  RACECHECK_LINKER(major##_1)    \
  RACECHECK_LINKER(major##_2)    \
  RACECHECK_LINKER(major##_3)    \
  RACECHECK_LINKER(major##_4)    \
  RACECHECK_LINKER(major##_5)    \
  RACECHECK_LINKER(major##_6)    \
  RACECHECK_LINKER(major##_7) RACECHECK_LINKER(major##_8) RACECHECK_LINKER(major##_9)

RACECHECK_WITH_LINE_INFO(nvrtcCompileProgram, kNvrtcInternalError)
RACECHECK_WITH_LINE_INFO(nvJitLinkCreate, kNvJitLinkInternalError)
RACECHECK_LINKERS(12)
RACECHECK_LINKERS(13)

}  // namespace racecheck::virtual_gpu
