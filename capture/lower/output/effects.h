// From what a log says of work's values to the Effect of trace.proto.
#pragma once

#include "capture/lower/output/op.h"
#include "capture/recorder/payload.h"

namespace racecheck::lower {

void EncodeEffect(const Effect& effect, capture::Payload& out);

}  // namespace racecheck::lower
