#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/traces.h"
#include "common/status.h"
#include "trace/inspect/summary.h"

namespace racecheck::cli {
namespace {

using trace::Action;
using trace::Mode;
using Count = std::pair<std::string, uint64_t>;

constexpr size_t kBusiestShown = 10;

std::string Row(const std::string& label, const std::string& value) {
  return value.empty() ? "" : absl::StrFormat("  %-10s%s\n", label, report::Printable(value));
}

// Leaves out the zeros.
std::string List(std::initializer_list<Count> counts) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts) {
    if (count != 0) parts.push_back(absl::StrCat(name, " ", WithCommas(count)));
  }
  return absl::StrJoin(parts, ", ");
}

std::string Busiest(const std::string& title, const std::map<std::string, uint64_t>& ops_by_name) {
  std::vector<Count> counts(ops_by_name.begin(), ops_by_name.end());
  std::erase_if(counts, [](const Count& count) { return count.second == 0; });
  if (counts.empty()) return "";
  std::ranges::stable_sort(counts, std::greater(), &Count::second);
  std::string text = absl::StrCat("  ", title, "\n");
  for (size_t i = 0; i < std::min(counts.size(), kBusiestShown); ++i) {
    const auto& [name, count] = counts[i];
    absl::StrAppendFormat(&text, "  %15s  %s\n", WithCommas(count),
                          name.empty() ? "(unnamed)" : report::Printable(name));
  }
  if (counts.size() > kBusiestShown) {
    absl::StrAppendFormat(&text, "  %15s  and %s more\n", "",
                          WithCommas(counts.size() - kBusiestShown));
  }
  return text;
}

std::string Describe(const std::string& name, const trace::Summary& summary) {
  const trace::Header& header = summary.header;
  const trace::OpCounts& run = summary.run;
  const auto ops = [&](Action action) { return run.by_action[static_cast<size_t>(action)]; };
  const auto accesses = [&](Mode mode) { return run.accesses_by_mode[static_cast<size_t>(mode)]; };

  std::string text = report::Printable(name) + "\n";
  text += Row("producer", header.producer);
  text += Row("job", header.job);
  if (header.process_count > 1 || header.process > 0) {
    const std::string of =
        header.process_count > 0 ? absl::StrCat(" of ", header.process_count) : "";
    text += Row("process", absl::StrCat(header.process, of));
  }
  text += Row("file",
              absl::StrCat(summary.cut ? "cut short" : "whole", header.rooted ? ", rooted" : ""));
  std::string op_count = WithCommas(summary.listed_ops);
  if (run.ops != summary.listed_ops) {
    absl::StrAppend(&op_count, ", and ", WithCommas(run.ops - summary.listed_ops),
                    " run by graphs");
  }
  text += Row("ops", op_count);
  text += Row("actions", List({{"task", ops(Action::kNone)},
                               {"record", ops(Action::kRecord)},
                               {"wait", ops(Action::kWait)},
                               {"join", ops(Action::kJoin)},
                               {"signal", ops(Action::kSignal)},
                               {"await", ops(Action::kAwait)},
                               {"collective", ops(Action::kCollective)},
                               {"launch", ops(Action::kLaunch)},
                               {"alloc", ops(Action::kAlloc)},
                               {"free", ops(Action::kFree)}}));
  text += Row("accesses", List({{"read", accesses(Mode::kRead)},
                                {"write", accesses(Mode::kWrite)},
                                {"read-write", accesses(Mode::kReadWrite)},
                                {"atomic", accesses(Mode::kAtomic)}}));
  text += Row("doubt", List({{"approximate accesses", run.approximate_accesses},
                             {"opaque ops", run.opaque},
                             {"gaps", summary.gaps}}));
  text += Row("names", List({{"devices", summary.devices.size()},
                             {"queues", summary.queues},
                             {"buffers", summary.buffers},
                             {"sites", summary.sites},
                             {"launched graphs", summary.launched_graphs},
                             {"layer plans", summary.layer_plans}}));
  text += Busiest("ops by queue", summary.listed_ops_by_queue_name);
  text += Busiest("ops by site", summary.listed_ops_by_site_name);
  return text;
}

absl::StatusOr<int> Stats(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(arguments.operands));
  ASSIGN_OR_RETURN(const auto output, Output::Open(arguments));
  std::vector<std::string> blocks;
  uint64_t ops = 0;
  for (const auto& input : inputs) {
    ASSIGN_OR_RETURN(const trace::Summary summary, trace::Summarize(*input));
    blocks.push_back(Describe(input->name(), summary));
    ops += summary.run.ops;
  }
  if (inputs.size() > 1) {
    blocks.push_back(absl::StrCat(WithCommas(ops), " ops in ", inputs.size(), " files\n"));
  }
  output->Write(absl::StrJoin(blocks, "\n"));
  RETURN_IF_ERROR(output->Commit());
  return kExitClean;
}

}  // namespace

Command StatsCommand() {
  return {
      .name = "stats",
      .operands = "TRACE...",
      .summary = "Validate a trace and count what it holds.",
      .details =
          "Actions and accesses count a graph's ops at each launch; the lists by queue and site\n"
          "count only the ops outside graphs. Nothing is checked for races.\n",
      .flags = {OutputFlag()},
      .examples = {{"racecheck stats run.trace", "see what was recorded"},
                   {"racecheck stats traces/", "summarise each file of a job"}},
      .run = Stats,
  };
}

}  // namespace racecheck::cli
