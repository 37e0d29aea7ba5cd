// The custom ops of inference engines that have neither PTX nor a CPU kernel, written from their
// documented meaning. Arguments are found by name, since engines add to them between releases.
#pragma once

#include <string_view>

#include "python/adapter/native/plan.h"

namespace racecheck::pytorch {

// Null for an op that is not known. `name` is as in "_C::rms_norm".
Planner PlannerOf(std::string_view name);

}  // namespace racecheck::pytorch
