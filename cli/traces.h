// What the commands that read traces share.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"
#include "trace/input.h"
#include "trace/open/open.h"

namespace racecheck::cli {

using trace::Pointers;

// trace::OpenInputs, after requiring a path and making room for a job of thousands of files.
absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> OpenTraces(
    std::span<const std::string> paths);

bool ReadsAsTrace(const std::string& path);

// Shorter names first, so that processes are numbered by pid.
std::vector<std::filesystem::path> FilesIn(const std::filesystem::path& directory,
                                           std::error_code& error);
// That order.
void SortByNumber(std::vector<std::filesystem::path>& files);

}  // namespace racecheck::cli
