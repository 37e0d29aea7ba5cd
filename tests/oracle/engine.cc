#include "tests/oracle/engine.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checker/check.h"
#include "checker/rules/analysis.h"
#include "tests/oracle/random.h"
#include "tests/oracle/shrink.h"
#include "trace/open/open.h"

namespace racecheck::oracle {
namespace {

struct Inputs {
  Inputs(const Job& job, Layout layout) {
    for (const v1::Trace& file : job) {
      owned.push_back(trace::MemoryInput(absl::StrCat("file", all.size()), ToBinary(file, layout)));
      all.push_back(owned.back().get());
    }
  }

  std::vector<std::unique_ptr<trace::Input>> owned;
  std::vector<const trace::Input*> all;
};

Finding Summarise(const report::Finding& reported) {
  Finding finding{.kind = reported.kind(), .severity = reported.severity()};
  if (finding.kind == "deadlock") return finding;
  for (const report::Op& op : reported.ops()) {
    std::string& site = finding.sites.emplace_back(op.name());
    for (const report::Frame& frame : op.frames()) {
      absl::StrAppend(&site, "@", frame.function(), ":", frame.file(), ":", frame.line());
    }
  }
  std::ranges::sort(finding.sites);
  return finding;
}

std::string Describe(const char* judge, const Judgement& judgement) {
  std::string text = absl::StrCat("# ", judge, ": ", judgement.verdict, "\n");
  for (const auto& [kind, sites, severity] : judgement.findings) {
    absl::StrAppend(&text, "#   ", severity, " ", kind, " ", absl::StrJoin(sites, " "), "\n");
  }
  return text;
}

}  // namespace

Settings::Settings(const Flags& flags, uint64_t seed) : flags(flags) {
  options.strict = flags.strict;
  options.fail_on_warning = flags.fail_on_warning;
  options.propose_fixes = false;
  Random random(~seed);
  layout = random.OneOf({Layout::kDeclarationsFirst, Layout::kDeclarationsLate});
  if (random.Percent(10)) return;
  checker::Tuning& tuning = options.tuning;
  tuning.max_slots = random.OneOf({0U, 1U, 3U, tuning.max_slots, tuning.max_slots});
  tuning.max_landmarks = random.OneOf({0U, 1U, 3U, tuning.max_landmarks});
  tuning.landmark_fan_in = random.OneOf({2U, 4U, tuning.landmark_fan_in});
  tuning.landmark_depth = random.OneOf({1U, 3U, tuning.landmark_depth});
  tuning.max_neighbours = random.OneOf({0U, 2U, tuning.max_neighbours});
  tuning.retire_after_entries = random.OneOf<size_t>({0, 1, 8, tuning.retire_after_entries});
  tuning.ops_per_turn = random.OneOf({1U, 1U, 5U, tuning.ops_per_turn});
  tuning.fold_graphs = random.Percent(80);
  if (random.Percent(20)) tuning.read_ahead_after_ops = random.OneOf({0, 5});
  tuning.prefetch_after_entries = 0;
  tuning.join_after_writes = random.OneOf<size_t>({0, 0, 2, tuning.join_after_writes});
  tuning.max_node_entries = random.OneOf({2U, 3U, tuning.max_node_entries});
  tuning.min_gap_lookups = random.OneOf({0U, tuning.min_gap_lookups});
}

std::string Settings::Describe() const {
  const checker::Tuning& t = options.tuning;
  return absl::StrFormat(
      "# flags:%s%s\n# max_slots=%d max_landmarks=%d landmark_fan_in=%d landmark_depth=%d "
      "max_neighbours=%d retire_after_entries=%d ops_per_turn=%d fold_graphs=%d "
      "read_ahead_after_ops=%d join_after_writes=%d max_node_entries=%d min_gap_lookups=%d\n",
      flags.strict ? " --strict" : "", flags.fail_on_warning ? " --fail-on=warning" : "",
      t.max_slots, t.max_landmarks, t.landmark_fan_in, t.landmark_depth, t.max_neighbours,
      t.retire_after_entries, t.ops_per_turn, t.fold_graphs, t.read_ahead_after_ops,
      t.join_after_writes, t.max_node_entries, t.min_gap_lookups);
}

uint64_t AbridgedLaunches(const Job& job, const Settings& settings) {
  const Inputs inputs(job, settings.layout);
  checker::Catalog catalog;
  checker::Job read{inputs.all, settings.options, catalog};
  return checker::Analyze(read).value().reading.abridged_launches;
}

Judgement RunEngine(const Job& job, const Settings& settings) {
  const absl::StatusOr<report::Report> report =
      checker::Check(Inputs(job, settings.layout).all, settings.options);
  if (!report.ok()) return {.verdict = report.status().ToString()};
  Judgement judgement{.verdict = report->verdict()};
  for (const report::Finding& reported : report->findings()) {
    const Finding finding = Summarise(reported);
    if (finding.kind != "deadlock" || !judgement.findings.contains(finding)) {
      judgement.findings.insert(finding);
    }
  }
  return judgement;
}

std::string ShrinkAndDescribe(const Job& job, const Settings& settings) {
  const auto expected = [&](const Job& files) { return Judge(files, settings.flags).value(); };
  const Job shrunk =
      Shrink(job, [&](const Job& files) { return RunEngine(files, settings) != expected(files); });
  std::string text = settings.Describe() + Describe("oracle", expected(shrunk)) +
                     Describe("engine", RunEngine(shrunk, settings));
  for (const v1::Trace& file : shrunk) text += "# file\n" + ToText(file, settings.layout);
  return text;
}

}  // namespace racecheck::oracle
