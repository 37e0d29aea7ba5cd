// What the commands that read traces share.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trace/input.h"

namespace racecheck::cli {

// trace::OpenInputs, after requiring a path and making room for a job of thousands of files.
absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> OpenTraces(
    std::span<const std::string> paths);

// Escapes control characters, so that a name from a trace stays on one line and stays text.
std::string Printable(std::string_view text);

}  // namespace racecheck::cli
