// Writes traces where --output says, each whole or not at all. A name that ends in .txtpb gets
// text, one that ends in .zst compressed binary, and any other binary. A cut trace stays cut.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "trace/input.h"

namespace racecheck::cli {

absl::Status SaveTrace(const trace::Input& input, const std::string& path);

// Into a directory, under the inputs' own file names. It is made if need be, and must hold nothing
// else, since that would become part of the job.
absl::Status SaveJob(std::span<const trace::Input* const> inputs, const std::string& directory);

}  // namespace racecheck::cli
