// The least interface to the checker that can be sealed: standard-library types only.
#pragma once

#include <string>

namespace racecheck::sealed {

// The verdict on a trace in any encoding, then the kind of each finding; or the error.
std::string Check(std::string trace);

}  // namespace racecheck::sealed
