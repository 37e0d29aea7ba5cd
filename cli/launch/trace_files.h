// The files that the lowering writes a run's traces into.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "capture/lower/lower.h"
#include "cli/live/watcher.h"

namespace racecheck::cli {

// Whether it is named as these files are in the end.
bool IsCapturedTrace(const std::filesystem::path& file);

class TraceFiles {
 public:
  // A watcher follows them. Once they hold what it keeps, or the disk is full, the rest goes to it
  // alone.
  explicit TraceFiles(std::filesystem::path folder, Watcher* watcher = nullptr)
      : folder_(std::move(folder)), watcher_(watcher) {}
  TraceFiles(const TraceFiles&) = delete;
  TraceFiles& operator=(const TraceFiles&) = delete;
  ~TraceFiles();

  lower::SinkFor Sinks();

  // Names them after their processes, which go by this order of the logs, or else by their numbers.
  std::vector<std::string> Close(std::span<const uint32_t> order = {});

 private:
  struct File {
    int descriptor = -1;
    uint64_t bytes = 0;
    trace::GrowingTrace* followed = nullptr;
  };

  std::filesystem::path PathOf(const char* prefix, size_t number) const;
  std::error_code Write(File& file, std::string_view bytes);

  const std::filesystem::path folder_;
  Watcher* const watcher_;
  std::map<uint32_t, File> files_;  // By log.
  uint64_t bytes_ = 0;
};

}  // namespace racecheck::cli
