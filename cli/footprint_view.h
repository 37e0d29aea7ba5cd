// Writes what a made-up launch touches, in the words of a rules file.
#pragma once

#include <string>

#include "capture/footprint/example/example.h"
#include "ptx/infer/footprint.h"

namespace racecheck::cli {

// Indented lines: the values, each pointer with its accesses, and why any is not exact.
std::string DescribeFootprint(const footprint::Example& example, const footprint::Footprint& found);

}  // namespace racecheck::cli
