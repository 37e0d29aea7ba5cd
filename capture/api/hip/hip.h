// The decoder of HIP, for libamdhip64.so.5, .6 and .7. A name with no handler is as
// entry_points.txt says.
#pragma once

#include <string>

#include "capture/api/entry.h"
#include "capture/api/hip/abi.h"
#include "capture/host/modules.h"

namespace racecheck::api::hip {

void DefineHandlers();

// The version of libamdhip64 that the current call's caller was built for: 5, 6 or 7.
int Major();

// Of the library that the current call came through. Null if it has no such export.
void* OwnExport(const std::string& name, bool per_thread);

// By the flags of hipGetProcAddress or hipGetDriverEntryPoint.
inline bool WantsPerThreadForm(std::uint64_t flags) {
  constexpr std::uint64_t kPerThread = 2;
  return flags == 0 ? CurrentEntryPoint().per_thread_stream : flags == kPerThread;
}

struct Variable {
  probe::Module* module = nullptr;
  std::string name;
  Size size = 0;
};

// What the program has registered and loaded, under the handles that it knows them by. Each gives
// null, or a size of 0, for what it does not know.
probe::Kernel* FindKernel(const void* function);
Variable FindVariable(const void* symbol);
probe::Module* FindModule(Handle handle);

}  // namespace racecheck::api::hip
