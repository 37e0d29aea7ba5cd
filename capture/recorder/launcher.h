// What the environment says about the job that this process belongs to.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "capture/recorder/recorder.h"

namespace racecheck::capture {

// A variable's value, or "" if it is not set.
using Environment = std::function<std::string_view(const char* name)>;

std::string_view ProcessEnvironment(const char* name);

// Process 0 of an unknown count, if no launcher started this process.
JobPlace PlaceFromLauncher(const Environment& environment);

// Replaces %p, %r and %%. Nothing if a % starts anything else.
std::optional<std::string> ExpandPath(std::string_view pattern, int64_t pid, uint32_t rank);

}  // namespace racecheck::capture
