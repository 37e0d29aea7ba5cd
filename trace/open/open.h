// Makes inputs of files, pipes and bytes. The encoding (binary or text; plain, zstd or gzip) is
// told by content, never by name. No trace is loaded whole.
//
// The errors of Input::Open and of a FieldSource do not name the input; the Reader's do.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trace/input.h"

namespace racecheck::trace {

// One input for each file, in order. "-" is standard input. A directory stands for its files, in
// sorted order and without the hidden ones; it must hold traces and nothing else. Each input keeps
// a descriptor open, and a file that is still being written ends where it ends now.
//
// Files of the tools that trace/import knows are converted at once, and held in memory. PyPTO's
// files, or a directory that has them among others, make one input.
absl::StatusOr<std::vector<std::unique_ptr<Input>>> OpenInputs(std::span<const std::string> paths);

std::unique_ptr<Input> MemoryInput(std::string name, std::string bytes);

std::vector<const Input*> Pointers(std::span<const std::unique_ptr<Input>> inputs);

}  // namespace racecheck::trace
