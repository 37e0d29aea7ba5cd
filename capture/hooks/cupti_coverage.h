// Makes a gap of the entry points that CUPTI does not report, since the driver or cudart is newer.
#pragma once

#include "capture/api/cuda/callback.h"

namespace racecheck::hooks {

void DefineCoverage(decltype(&cuptiGetCallbackName) get_name);

}  // namespace racecheck::hooks
