#include "cli/launch/trace_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "re2/re2.h"
#include "trace/write/sink.h"

namespace racecheck::cli {
namespace {

constexpr char kLogPrefix[] = "log-";
constexpr char kProcessPrefix[] = "process-";

}  // namespace

bool IsCapturedTrace(const std::filesystem::path& file) {
  return RE2::FullMatch(file.filename().string(), absl::StrCat(kProcessPrefix, R"(\d+\.pb)"));
}

TraceFiles::~TraceFiles() {
  for (const auto& [log, file] : files_) close(file.descriptor);
}

std::filesystem::path TraceFiles::PathOf(const char* prefix, size_t number) const {
  return folder_ / absl::StrCat(prefix, number, ".pb");
}

lower::SinkFor TraceFiles::Sinks() {
  return [this](uint32_t log) -> trace::Sink {
    const std::string path = PathOf(kLogPrefix, log);
    File& file = files_[log];
    file.descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file.descriptor >= 0 && watcher_ != nullptr) {
      file.followed = watcher_->Follow(path).value_or(nullptr);
    }
    if (file.descriptor < 0 || (watcher_ != nullptr && file.followed == nullptr)) {
      return [error = std::error_code(errno, std::generic_category())](auto) { return error; };
    }
    return [this, &file](std::string_view bytes) { return Write(file, bytes); };
  };
}

std::error_code TraceFiles::Write(File& file, std::string_view bytes) {
  if (watcher_ == nullptr) return trace::DescriptorSink(file.descriptor)(bytes);
  if (bytes_ + bytes.size() > watcher_->most_kept_bytes()) watcher_->StopKeeping({});
  if (watcher_->keeps_all()) {
    const std::error_code error = trace::DescriptorSink(file.descriptor)(bytes);
    if (error) watcher_->StopKeeping(error);
  }
  if (watcher_->keeps_all()) {
    file.bytes += bytes.size();
    bytes_ += bytes.size();
  } else {
    file.followed->Continue(file.bytes, bytes);
  }
  return {};
}

std::vector<std::string> TraceFiles::Close(std::span<const uint32_t> order) {
  std::vector<uint32_t> logs;
  logs.reserve(files_.size());
  for (const auto& [log, file] : files_) logs.push_back(log);
  std::ranges::stable_sort(logs, {}, [&](uint32_t log) { return std::ranges::find(order, log); });
  std::vector<std::string> traces;
  for (const uint32_t log : logs) {
    traces.push_back(PathOf(kProcessPrefix, traces.size()));
    std::rename(PathOf(kLogPrefix, log).c_str(), traces.back().c_str());
  }
  return traces;
}

}  // namespace racecheck::cli
