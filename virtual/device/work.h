// Takes a decoder's request to a stream, into a capture or into a graph. See objects.h.
#pragma once

#include "virtual/device/devices.h"

namespace racecheck::virtual_gpu {

// It fails if the work names memory or objects that are not there. It fills in the request: the
// node that a capture makes, an allocation's address, and what is known of a copy's source. A
// default stream is that of `context`, or else of the current one.
void Perform(api::Request& request, Context* context = nullptr);

}  // namespace racecheck::virtual_gpu
