// Recognises other tools' files by their content, and turns them into traces. Unlike a trace, such
// a file is held in memory whole. An error reads "file: line 12: cause".
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trace/open/storage.h"

namespace racecheck::pypto {
struct Launch;
}

namespace racecheck::trace {

class Source;

enum class Format : uint8_t {
  kMsccl,
  kMscclpp,
  kDeps,
  kPyptoTopology,
  kPyptoAccessFile,
  kPyptoLog,
};

struct ForeignFile {
  Format format = Format::kMsccl;
  std::shared_ptr<const Source> source;
  std::string folder;     // If it was found by FindPyptoFiles.
  absl::Status decoding;  // An error if `source` is only the part before an invalid character.
};

// Nothing if the bytes, once decompressed, are in none of the formats.
absl::StatusOr<std::optional<ForeignFile>> Recognize(const std::string& name, Storage& storage);

// PyPTO's files in a folder and those below it, among whatever else is there.
absl::StatusOr<std::vector<ForeignFile>> FindPyptoFiles(const std::string& folder);

struct Imported {
  std::string name;
  std::string trace;
};

// The processes of one job, which share nothing. PyPTO's files make one together, and every other
// file its own.
absl::StatusOr<std::vector<Imported>> Import(std::span<const ForeignFile> files);

absl::StatusOr<pypto::Launch> ReadPyptoLaunch(std::span<const std::string> paths);

}  // namespace racecheck::trace
