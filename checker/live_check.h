// Checks a job while its traces are being written.
//
// It is the first reading of Check, kept open. Check starts again when hindsight upsets one of its
// assumptions, and so does this, for as long as the traces can be read from their start. Once they
// cannot, it goes on as it is, and its report says what that left unchecked.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "checker/options.h"
#include "checker/report/report.pb.h"
#include "trace/input.h"

namespace racecheck::checker {

class LiveCheck {
 public:
  explicit LiveCheck(const Options& options);
  ~LiveCheck();

  // A process joins the job. Its input must have a first field, and outlive this.
  void Add(const trace::Input& growing);
  // A declaration has been amended in a way that can change findings.
  void Invalidate();
  // After the next time that it has caught up, the inputs cannot be read from their start again.
  void ForgoHindsight();

  // Returns whether it has caught up with the inputs, or is not reading them for now.
  bool Advance(std::chrono::steady_clock::time_point deadline);

  bool HasReadWholeJob() const;

  // A report of the run so far, if it has a finding that the last one lacked. Findings in these
  // reports have neither context nor fixes.
  std::optional<report::Report> News();

  // Call it once, when the inputs have ended. While they can be read again, it gives a report only
  // if that is just what Check would give.
  std::optional<report::Report> Conclude();

 private:
  class Impl;
  const std::unique_ptr<Impl> impl_;
};

}  // namespace racecheck::checker
