// What a fuzz target defines, and what it may use.
#pragma once

#include <string>
#include <string_view>

namespace racecheck::fuzz {

// Must neither crash nor hang. Returns whether the input was accepted: the replay fails if no seed
// is, since the target would then reach little.
bool Fuzz(std::string_view input);

// Crashes, so that the fuzzer keeps the input.
void Require(bool holds, std::string_view what);

// For code that reads files: writes one in this process's own folder, and returns its path.
std::string WriteScratchFile(const std::string& name, std::string_view bytes);
const std::string& ScratchFolder();

}  // namespace racecheck::fuzz
