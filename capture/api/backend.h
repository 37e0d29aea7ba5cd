// The runtime under the decoders. capture/hooks defines these for a vendor's own libraries, and
// virtual/stand_in for a virtual device.
#pragma once

#include <functional>

#include "capture/api/work.h"

namespace racecheck::api {

struct EntryPoint;

namespace backend {

bool IsVirtual();

// Defines the handlers of the libraries that are exported. It is called once, before all below.
void DefineEntryPoints();
// What to keep in EntryPoint::binding.
const void* Bind(const EntryPoint& entry);

// The runtime's function of this name, as the code at `caller` would get it. Null if it has none. A
// virtual one's returns nothing, and fails by throwing.
void* Find(const char* name, const void* caller);
// What a plain call of the current entry point should jump to. Never null.
void* PlainTarget();
log::Vendor VendorOf(const void* function);

// Runs a handler's `call` as the runtime needs, and returns the code for the program.
int Run(const std::function<int()>& call);

// Carries out a request, and returns the call's code. A real runtime is forwarded the whole call. A
// virtual one fills in what only it knows, such as the node that a capture has made. Its work
// starts when Run returns, so the log has it before anyone can see its effect.
int Perform(Request& request);

}  // namespace backend
}  // namespace racecheck::api
