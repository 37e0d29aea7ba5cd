#include "cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "cli/status_line.h"
#include "common/status.h"
#include "trace/write/writer.h"

namespace racecheck::cli {

class Progress::Meter {
 public:
  // Each reading opens every input, so the first one's openings count the readings.
  void BeginReading() {
    const std::lock_guard lock(mutex_);
    total_ = std::max(total_, ops_);
    if (std::exchange(ops_, 0) > 0) ++reading_;
  }

  void Add(uint64_t ops) {
    const std::lock_guard lock(mutex_);
    ops_ += ops;
    if (!status_.IsDue()) return;
    std::string line = absl::StrCat("racecheck: read ", Count(ops_, "op"));
    if (total_ > 0) {
      line =
          absl::StrCat("racecheck: reading ", reading_, " of the trace, ",
                       std::min<uint64_t>(ops_ * 100 / total_, 100), "% of ", Count(total_, "op"));
    }
    status_.Show(line);
  }

 private:
  std::mutex mutex_;
  StatusLine status_;
  uint64_t ops_ = 0;
  uint64_t total_ = 0;
  int reading_ = 1;
};

namespace {

class WatchedSource final : public trace::FieldSource {
 public:
  WatchedSource(std::unique_ptr<FieldSource> source, Progress::Meter& meter)
      : source_(std::move(source)), meter_(meter) {}

  bool Next(trace::Field& field) override {
    constexpr uint64_t kOpsPerUpdate = 256;
    const bool more = source_->Next(field);
    if (more && field.number == trace::kOpField) ++uncounted_;
    if (!more || uncounted_ == kOpsPerUpdate) meter_.Add(std::exchange(uncounted_, 0));
    return more;
  }

  absl::Status status() const override { return source_->status(); }
  bool ended_early() const override { return source_->ended_early(); }
  std::string Describe(uint64_t place) const override { return source_->Describe(place); }

 private:
  std::unique_ptr<FieldSource> source_;
  Progress::Meter& meter_;
  uint64_t uncounted_ = 0;
};

class WatchedInput final : public trace::Input {
 public:
  WatchedInput(const Input& input, Progress::Meter& meter, size_t place)
      : input_(input), meter_(meter), place_(place) {}

  std::string name() const override { return input_.name(); }

  absl::StatusOr<std::unique_ptr<trace::FieldSource>> Open() const override {
    if (place_ == 0) meter_.BeginReading();
    ASSIGN_OR_RETURN(auto source, input_.Open());
    return std::make_unique<WatchedSource>(std::move(source), meter_);
  }

 private:
  const Input& input_;
  Progress::Meter& meter_;
  size_t place_;
};

}  // namespace

Progress::Progress(std::vector<const trace::Input*> inputs) : inputs_(std::move(inputs)) {
  if (isatty(STDERR_FILENO) == 0) return;
  meter_ = std::make_unique<Meter>();
  for (const trace::Input*& input : inputs_) {
    watched_.push_back(std::make_unique<WatchedInput>(*input, *meter_, watched_.size()));
    input = watched_.back().get();
  }
}

Progress::~Progress() = default;

}  // namespace racecheck::cli
