// What libracecheck_probe.so does for the libraries that interpose a vendor's.
#pragma once

#include <string_view>

#pragma GCC visibility push(default)

namespace racecheck::probe {

// A process can hold several copies of a library, and all share one interposer of each name. This
// gives a function that runs `interposer` on behalf of the copy that defines `real`.
void* BindInterposer(void* interposer, void* real);
// Each interposer calls this once, first. It gives the `caller` to pass to NextDefinition: an
// address in the copy that the call was bound to, or else `return_address`.
const void* CallerOf(const void* return_address);

// A vendor's library, which may be newer than its probe.
struct VendorLibrary {
  const char* anchor;  // One of its exports, by which it is told from other objects.
  // Whether calls of this export must be seen. Those that a probe exports too are seen anyway.
  bool (*matters)(std::string_view name);
};
// From now on it is a gap if the program can call an export of the library that matters and would
// not be seen: if a loaded object imports it, or dlsym is asked for it.
void AddVendorLibrary(const VendorLibrary& library);
// Looks for those in the objects that are loaded now. It is quick if none is new. Call it at the
// process's end; dlsym and NextDefinition call it on the way there.
void ReportUnseenEntryPoints();

// The numbers that the log's headers give CUDA's contexts, for the probes that do not see them
// made. A context that was not numbered is a primary one, and has 0.
void SetContextNumber(const void* context, int number);
int ContextNumber(const void* context);

}  // namespace racecheck::probe

#pragma GCC visibility pop
