#include "racecheck/check.h"

#include <memory>
#include <new>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/recorder/recorder.h"
#include "checker/check.h"
#include "checker/diff/diff.h"
#include "checker/report/enums.h"
#include "checker/report/json.h"
#include "checker/report/printable.h"
#include "checker/report/text.h"
#include "checker/triage/triage.h"
#include "common/status.h"
#include "trace/open/open.h"

namespace racecheck {

struct Trace::Impl {
  struct Bytes {
    std::string name;
    std::string bytes;
  };

  absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> Open() const {
    if (!error.empty()) return absl::InvalidArgumentError(error);
    std::vector<std::unique_ptr<trace::Input>> inputs;
    if (!paths.empty()) {
      ASSIGN_OR_RETURN(inputs, trace::OpenInputs(paths));
    }
    for (const Bytes& part : in_memory) inputs.push_back(trace::MemoryInput(part.name, part.bytes));
    return inputs;
  }

  std::vector<std::string> paths;
  std::vector<Bytes> in_memory;
  std::string error;
};

namespace {

Finding Convert(const report::Finding& found, const report::Report& report) {
  Finding finding{.kind = found.kind(),
                  .severity = report::IsError(found) ? Severity::kError : Severity::kWarning,
                  .message = found.message(),
                  .count = found.count(),
                  .buffer = found.buffer().name(),
                  .fingerprint = found.fingerprint(),
                  .cause = found.divergence().cause()};
  for (const report::Op& op : found.ops()) {
    const report::Frame& frame =
        op.frames().empty() ? report::Frame::default_instance() : op.frames(0);
    finding.ops.push_back(
        {op.name(), op.role(), frame.file(), frame.line(), op.process(), op.index()});
  }
  for (const uint32_t fix : found.fixes()) finding.fixes.push_back(report.fixes(fix).message());
  return finding;
}

Report Convert(const report::Report& checked) {
  Report report{.not_checked = {checked.not_checked().begin(), checked.not_checked().end()},
                .text = report::ToText(checked),
                .json = report::ToJson(checked)};
  const std::set<std::string> names(checked.site_names().names().begin(),
                                    checked.site_names().names().end());
  report.op_names.assign(names.begin(), names.end());
  for (const report::Finding& found : checked.findings()) {
    report.findings.push_back(Convert(found, checked));
  }
  report.verdict = static_cast<Verdict>(report::VerdictOf(checked));  // Both are the exit code.
  if (report.verdict == Verdict::kIncomplete) {
    report.findings.push_back(
        {.kind = "incomplete", .message = absl::StrJoin(report.not_checked, "; "), .count = 1});
  }
  return report;
}

Report Refusal(const absl::Status& status) {
  const std::string cause = report::Printable(std::string(status.message()));
  report::Report view;
  view.set_verdict(report::Name(report::Verdict::kInvalid));
  view.add_not_checked(cause);
  return {.verdict = Verdict::kInvalid,
          .findings = {{.kind = "invalid", .message = cause, .count = 1}},
          .not_checked = {cause},
          .text = absl::StrCat("invalid: ", cause, "\n"),
          .json = report::ToJson(view)};
}

template <class MakeReport>
Report ReportOrRefusal(const MakeReport& make) {
  try {
    const absl::StatusOr<report::Report> made = make();
    return made.ok() ? Convert(*made) : Refusal(made.status());
  } catch (const std::bad_alloc&) {
    return Refusal(absl::ResourceExhaustedError("out of memory"));
  }
}

}  // namespace

Trace::Trace(Impl impl) : impl_(std::make_shared<const Impl>(std::move(impl))) {}

Trace Trace::Invalid(std::string cause) { return Trace(Impl{.error = std::move(cause)}); }

Trace Trace::FromFile(std::string path) { return Trace(Impl{.paths = {std::move(path)}}); }

Trace Trace::FromBytes(std::string bytes, std::string name) {
  Impl impl;
  impl.in_memory.push_back({std::move(name), std::move(bytes)});
  return Trace(std::move(impl));
}

Trace Trace::Record(const std::function<void(capture::Recorder&)>& scope) {
  if (!scope) return Invalid("Trace::Record was given no function");
  std::string bytes;
  capture::Recorder recorder({.memory = &bytes});
  scope(recorder);
  // After a failure it writes no footer, so the trace reads as incomplete.
  recorder.Finish();
  return FromBytes(std::move(bytes), "the recording");
}

Trace Trace::Job(const std::vector<Trace>& processes) {
  if (processes.empty()) return Invalid("no trace was given");
  Impl job;
  for (const Trace& process : processes) {
    const Impl& part = *process.impl_;
    if (!part.error.empty()) return process;
    job.paths.insert(job.paths.end(), part.paths.begin(), part.paths.end());
    job.in_memory.insert(job.in_memory.end(), part.in_memory.begin(), part.in_memory.end());
  }
  return Trace(std::move(job));
}

Report Check(const Trace& trace, const Options& options) {
  return ReportOrRefusal([&]() -> absl::StatusOr<report::Report> {
    ASSIGN_OR_RETURN(const auto inputs, trace.impl_->Open());
    checker::Triage triage;
    for (const std::string& path : options.suppressions) {
      RETURN_IF_ERROR(triage.ReadSuppressions(path));
    }
    for (const std::string& path : options.baselines) RETURN_IF_ERROR(triage.ReadBaseline(path));
    return checker::Check(trace::Pointers(inputs),
                          {.strict = options.strict,
                           .fail_on_warning = options.fail_on == Severity::kWarning,
                           .triage = &triage});
  });
}

Report Diff(const std::vector<Trace>& runs, const DiffOptions& options) {
  return ReportOrRefusal([&]() -> absl::StatusOr<report::Report> {
    std::vector<std::vector<std::unique_ptr<trace::Input>>> open(runs.size());
    std::vector<checker::NamedRun> named;
    for (size_t i = 0; i < runs.size(); ++i) {
      ASSIGN_OR_RETURN(open[i], runs[i].impl_->Open());
      const std::string name =
          i < 26 ? std::string(1, static_cast<char>('A' + i)) : absl::StrCat("run ", i + 1);
      named.push_back({name, trace::Pointers(open[i])});
    }
    return checker::Diff(named, {.strict = options.strict, .requests = options.requests});
  });
}

}  // namespace racecheck
