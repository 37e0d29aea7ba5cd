#include "racecheck/c/check.h"

#include <new>
#include <string>
#include <utility>
#include <vector>

#include "racecheck/check.h"

namespace racecheck {
namespace {

// The C view of a report, and the storage that it points into.
class OwnedReport : public racecheck_report {
 public:
  explicit OwnedReport(Report report) : racecheck_report{}, report_(std::move(report)) {
    ops_.reserve(report_.findings.size());
    for (const Finding& finding : report_.findings) {
      std::vector<racecheck_finding_op>& ops = ops_.emplace_back();
      for (const Finding::Op& op : finding.ops) {
        ops.push_back(
            {op.name.c_str(), op.role.c_str(), op.file.c_str(), op.line, op.process, op.index});
      }
      findings_.push_back({.kind = finding.kind.c_str(),
                           .is_warning = finding.severity == Severity::kWarning,
                           .message = finding.message.c_str(),
                           .ops = ops.data(),
                           .op_count = ops.size(),
                           .count = finding.count,
                           .buffer = finding.buffer.c_str(),
                           .fingerprint = finding.fingerprint.c_str()});
    }
    verdict = static_cast<racecheck_verdict>(report_.verdict);
    findings = findings_.data();
    finding_count = findings_.size();
    text = report_.text.c_str();
    json = report_.json.c_str();
  }
  OwnedReport(const OwnedReport&) = delete;
  OwnedReport& operator=(const OwnedReport&) = delete;

 private:
  const Report report_;
  std::vector<std::vector<racecheck_finding_op>> ops_;
  std::vector<racecheck_finding> findings_;
};

// Refusals that need no memory.
#define RACECHECK_REFUSAL(name, cause)                                                     \
  constexpr racecheck_finding name##Finding = {                                            \
      .kind = "invalid", .message = (cause), .count = 1, .buffer = "", .fingerprint = ""}; \
  constexpr racecheck_report name = {                                                      \
      .verdict = RACECHECK_INVALID,                                                        \
      .findings = &name##Finding,                                                          \
      .finding_count = 1,                                                                  \
      .text = "invalid: " cause "\n",                                                      \
      .json = "{\"verdict\": \"invalid\", \"findings\": [], \"not_checked\": [\"" cause "\"]}\n"}

RACECHECK_REFUSAL(kNoMemory, "out of memory");
RACECHECK_REFUSAL(kNullTrace, "a trace or its path is NULL");

Options Convert(const racecheck_check_options* given) {
  Options options;
  if (given == nullptr) return options;
  options.strict = given->strict;
  if (given->fail_on_warning) options.fail_on = Severity::kWarning;
  if (given->suppressions != nullptr) options.suppressions = {given->suppressions};
  if (given->baseline != nullptr) options.baselines = {given->baseline};
  return options;
}

template <class MakeTrace>
const racecheck_report* CheckForC(MakeTrace make_trace, const racecheck_check_options* options) {
  try {
    return new OwnedReport(Check(make_trace(), Convert(options)));
  } catch (const std::bad_alloc&) {
    return &kNoMemory;
  }
}

}  // namespace
}  // namespace racecheck

const racecheck_report* racecheck_check_files(const char* const* paths, size_t path_count,
                                              const racecheck_check_options* options) {
  using racecheck::Trace;
  for (size_t i = 0; i < path_count; ++i) {
    if (paths == nullptr || paths[i] == nullptr) return &racecheck::kNullTrace;
  }
  return racecheck::CheckForC(
      [&] {
        std::vector<Trace> processes;
        processes.reserve(path_count);
        for (size_t i = 0; i < path_count; ++i) processes.push_back(Trace::FromFile(paths[i]));
        return Trace::Job(processes);
      },
      options);
}

const racecheck_report* racecheck_check_bytes(const void* bytes, size_t size,
                                              const racecheck_check_options* options) {
  if (bytes == nullptr) return &racecheck::kNullTrace;
  return racecheck::CheckForC(
      [&] {
        return racecheck::Trace::FromBytes(std::string(static_cast<const char*>(bytes), size));
      },
      options);
}

void racecheck_report_free(const racecheck_report* report) {
  if (report == &racecheck::kNoMemory || report == &racecheck::kNullTrace) return;
  delete static_cast<const racecheck::OwnedReport*>(report);
}
