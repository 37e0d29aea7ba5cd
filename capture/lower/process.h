// Lowers the log of one process, a record at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/job.h"
#include "capture/lower/lower.h"
#include "capture/lower/survey.h"

namespace racecheck::lower {

class Process {
 public:
  static std::unique_ptr<Process> Make(Job& job, const Survey& survey, const Options& options);
  virtual ~Process() = default;

  virtual void Apply(const log::Record& record) = 0;

  // `thread` has waited for the end of `child`.
  virtual void Reap(uint32_t thread, Process& child) = 0;

  // Writes the trace, and adds to `notes`.
  virtual std::error_code Finish(uint32_t number, uint32_t count, std::vector<std::string> gaps,
                                 trace::Sink sink, std::vector<std::string>& notes) = 0;
};

}  // namespace racecheck::lower
