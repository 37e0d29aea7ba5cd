// The release that both programs report, and from which the package takes its name.
#pragma once

namespace racecheck {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace racecheck
