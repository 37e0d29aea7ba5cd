// Without these, GoogleTest prints a value as its bytes.
#include <ostream>

#include "checker/report/enums.h"
#include "racecheck/check.h"
#include "racecheck/task_graph.h"

namespace racecheck {

std::ostream& operator<<(std::ostream& out, Verdict verdict) {
  return out << report::Name(static_cast<report::Verdict>(verdict));  // Both are the exit code.
}

std::ostream& operator<<(std::ostream& out, Reach reach) {
  return out << (reach == Reach::kYes ? "yes" : reach == Reach::kNo ? "no" : "invalid");
}

std::ostream& operator<<(std::ostream& out, const Finding& finding) {
  return out << (finding.severity == Severity::kWarning ? "warning: " : "error: ")
             << finding.message;
}

std::ostream& operator<<(std::ostream& out, const Report& report) {
  return out << "the verdict `" << report.verdict << "`";
}

std::ostream& operator<<(std::ostream& out, const Trace& /*trace*/) { return out << "a trace"; }

std::ostream& operator<<(std::ostream& out, const TaskGraph& /*graph*/) {
  return out << "a task graph";
}

}  // namespace racecheck
