// report.proto spells kinds, severities and verdicts as words. This is where they meet the enums.
#pragma once

#include <cstdint>
#include <string>

#include "checker/report/report.pb.h"
#include "checker/rules/kinds.h"

namespace racecheck::report {

using checker::Kind;
using checker::Severity;

// The values are the command's exit codes.
enum class Verdict : uint8_t { kClean, kFindings, kInvalid, kIncomplete };

inline const char* Name(Severity severity) {
  return severity == Severity::kError ? "error" : "warning";
}

inline const char* Name(Verdict verdict) {
  constexpr const char* kNames[] = {"clean", "findings", "invalid", "incomplete"};
  return kNames[static_cast<int>(verdict)];
}

inline Severity SeverityNamed(const std::string& name) {
  return name == Name(Severity::kWarning) ? Severity::kWarning : Severity::kError;
}

inline Kind KindOf(const Finding& finding) { return checker::KindNamed(finding.kind()).value(); }
inline Severity SeverityOf(const Finding& finding) { return SeverityNamed(finding.severity()); }
inline bool IsError(const Finding& finding) { return SeverityOf(finding) == Severity::kError; }

inline Verdict VerdictOf(const Report& report) {
  for (const Verdict verdict : {Verdict::kClean, Verdict::kFindings, Verdict::kIncomplete}) {
    if (report.verdict() == Name(verdict)) return verdict;
  }
  return Verdict::kInvalid;
}

}  // namespace racecheck::report
