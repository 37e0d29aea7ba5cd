#include "cli/live/watcher.h"

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "cli/traces.h"
#include "common/status.h"
#include "trace/open/open.h"

namespace racecheck::cli {
namespace {

// A program that ends sooner gets its report alone.
constexpr std::chrono::seconds kQuietTime(1);
constexpr size_t kMostAnnounced = 100;

void Say(const std::string& text) {
  std::fprintf(stderr, "racecheck: so far: %s\n", report::Printable(text).c_str());
}

// What tells it from other findings, however its count and its witness change.
std::string IdentityOf(const report::Finding& finding) {
  std::set<std::string> sites;
  for (const report::Op& op : finding.ops()) {
    std::string site = op.name();
    for (const report::Frame& frame : op.frames()) site += frame.SerializeAsString();
    sites.insert(std::move(site));
  }
  std::string identity = absl::StrCat(finding.severity(), finding.kind(), finding.inside_kernel());
  for (const std::string& site : sites) identity += site;
  return identity;
}

std::string InOneLine(const report::Finding& finding) {
  std::string line = absl::StrCat(finding.severity(), ": ", finding.message());
  const char* separator = ": ";
  for (const report::Op& op : finding.ops()) {
    absl::StrAppend(&line, std::exchange(separator, ", "), op.role(), " ", report::Mention(op));
  }
  return line;
}

}  // namespace

Flag StopAtErrorFlag() {
  return {.name = "stop-at-error",
          .help = "stop at the first finding that gives exit 1, and report"};
}

Watcher::Watcher(Checking& checking, const Arguments& arguments, uint64_t most_kept_bytes)
    : checking_(checking),
      stops_at_error_(arguments.Has("stop-at-error")),
      most_kept_bytes_(most_kept_bytes),
      quiet_until_(stops_at_error_ ? Clock::now() : Clock::now() + kQuietTime),
      check_(checking.Options()) {}

void Watcher::StartBudget() {
  if (budget_ == nullptr) budget_ = checking_.StartBudget();
}

absl::StatusOr<trace::GrowingTrace*> Watcher::Follow(const std::string& path) {
  ASSIGN_OR_RETURN(std::unique_ptr<trace::GrowingTrace> trace, trace::GrowingTrace::Follow(path));
  unread_.push_back(trace.get());
  return traces_.emplace_back(std::move(trace)).get();
}

void Watcher::StopKeeping(std::error_code error) {
  if (!std::exchange(keeps_all_, false)) return;
  keeping_error_ = error;
  check_.ForgoHindsight();
}

void Watcher::AddNewTraces() {
  std::erase_if(unread_, [&](const trace::GrowingTrace* trace) {
    const bool has_field = trace->HasFirstField();
    if (has_field) check_.Add(*trace);
    return has_field;
  });
}

bool Watcher::Advance(Clock::time_point deadline) {
  AddNewTraces();
  if (!check_.Advance(deadline)) return false;
  for (const auto& trace : traces_) trace->Forget();
  if (Clock::now() < quiet_until_) return true;
  if (const std::optional<report::Report> news = check_.News()) Announce(InContext(*news));
  if (MemoryBudget::is_short() && !std::exchange(has_given_up_, true)) {
    Say("the memory budget has been reached, so what follows is not checked");
  }
  if (!check_.failure().ok() && !std::exchange(has_given_up_, true)) {
    Say(absl::StrCat("no more findings can be told before the end: ", check_.failure().message()));
  }
  return true;
}

// A baseline can know a finding by the earlier op's stream, which only another reading shows.
report::Report Watcher::InContext(const report::Report& news) const {
  if (!news.has_baseline() || news.findings().empty() || !keeps_all_) return news;
  std::vector<std::string> paths;
  paths.reserve(traces_.size());
  for (const auto& trace : traces_) paths.push_back(trace->name());
  const auto inputs = OpenTraces(paths);
  checker::Options options = checking_.Options();
  options.propose_fixes = options.draw_scenes = false;
  return inputs.ok() ? checker::Check(trace::Pointers(*inputs), options).value_or(news) : news;
}

void Watcher::Announce(const report::Report& so_far) {
  checking_.KeepFindingsSoFar(so_far);
  wants_to_stop_ |= stops_at_error_ && so_far.verdict() == report::Name(report::Verdict::kFindings);
  for (const report::Finding& finding : so_far.findings()) {
    if (announced_.size() > kMostAnnounced) return;
    if (!announced_.insert(IdentityOf(finding)).second) continue;
    Say(announced_.size() > kMostAnnounced ? "more findings, which the report will list"
                                           : InOneLine(finding));
  }
}

std::optional<report::Report> Watcher::Conclude() {
  AddNewTraces();
  if (!keeps_all_) check_.Advance(Clock::time_point::max());
  std::optional<report::Report> report = check_.Conclude();
  if (!report || keeps_all_ || report->findings().empty()) return report;
  report->add_notes(absl::StrCat(
      "findings have no context and no fixes, because the trace ",
      keeping_error_ ? absl::StrCat("could not be kept (", keeping_error_.message(), ")")
                     : "grew past --max-kept"));
  return report;
}

}  // namespace racecheck::cli
