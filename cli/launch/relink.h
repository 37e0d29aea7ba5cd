// Makes a user's build link the shared CUDA runtime where it asks for the static one.
//
// Build systems name the runtime in many ways, and call compilers by their full paths, but all end
// in the linker. GCC and Clang look for that in COMPILER_PATH first. So a folder there holds links
// to this program under the linkers' names, which changes that one argument and runs the real one.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace racecheck::cli {

// Returns the command's exit code, as a shell gives it.
absl::StatusOr<int> BuildWithSharedRuntime(const std::vector<std::string>& command);

// Whether this program was started under a linker's name.
bool IsLinker(const std::string& program);

// Becomes the linker that `program` stands for. It returns only if it cannot.
absl::Status RunLinker(const std::string& program, std::span<const std::string> arguments);

}  // namespace racecheck::cli
