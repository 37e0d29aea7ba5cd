// Writes traces where --output says, each whole or not at all. A name that ends in .txtpb gets
// text, one that ends in .zst compressed binary, and any other binary. A cut trace stays cut.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "cli/command.h"
#include "trace/input.h"

namespace racecheck::cli {

absl::Status SaveTrace(const trace::Input& input, const std::string& path);

// Fails as SaveTrace would for the path alone, and writes nothing.
absl::Status CanSaveTrace(const std::string& path);

// Into a directory, under the inputs' own file names. It is made if need be, and must hold nothing
// else, since that would become part of the job.
absl::Status SaveJob(std::span<const trace::Input* const> inputs, const std::string& directory);

// Whether SaveJob would write this trace for a file that the operands name or hold.
bool IsSavedInput(const std::filesystem::path& file, std::span<const std::string> operands);

// Refuses an --output that is missing, or that would replace one of the files that were read.
absl::Status CheckDestination(const Arguments& arguments,
                              std::span<const trace::Input* const> inputs);

// Saves to --output: as a job if the operands were one, and otherwise as a file.
absl::Status SaveAsGiven(const Arguments& arguments, std::span<const trace::Input* const> inputs);

}  // namespace racecheck::cli
