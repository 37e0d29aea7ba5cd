// Gives the bytes of a finding as slices of its tensor.
#pragma once

#include <optional>
#include <string>

#include "checker/report/report.pb.h"

namespace racecheck::report {

// "[32:33, :]", or "some of [0:4, 64, :]" for the least box that holds them. Nothing unless the
// buffer has a shape, and the bytes lie in it.
std::optional<std::string> SlicesOf(const Finding& finding);

}  // namespace racecheck::report
