// A file of a model's folder, which may be one that a clone has not fetched yet.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/mapped_file.h"

namespace racecheck::runtime {

bool FileExists(const std::string& path);

absl::StatusOr<MappedFile> MapModelFile(const std::string& path);

// As UTF-8.
absl::StatusOr<std::string> ReadModelText(const std::string& path);

}  // namespace racecheck::runtime
