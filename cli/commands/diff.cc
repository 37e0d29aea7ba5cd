#include "checker/diff/diff.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/commands/commands.h"
#include "cli/destinations.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

absl::StatusOr<checker::DiffOptions> DiffOptionsFrom(const Arguments& arguments) {
  checker::DiffOptions options{.strict = arguments.Has("strict")};
  for (const std::string& given : arguments.GetAll("request")) {
    const std::pair<std::string, std::string> ids = absl::StrSplit(given, absl::MaxSplits(':', 1));
    auto& [first, second] = options.requests.emplace_back();
    if (!absl::SimpleAtoi(ids.first, &first) || !absl::SimpleAtoi(ids.second, &second)) {
      return InvalidInput("--request takes two ids and a colon, such as 1:3, not \"", given, "\"");
    }
  }
  return options;
}

absl::StatusOr<int> Diff(const Arguments& arguments) {
  const std::vector<std::string>& paths = arguments.operands;
  if (paths.size() < 2) return InvalidInput("diff needs at least two runs: racecheck diff A B");
  if (std::ranges::count(paths, "-") > 1) {
    return InvalidInput("only one run can come from standard input");
  }
  ASSIGN_OR_RETURN(const checker::DiffOptions options, DiffOptionsFrom(arguments));
  std::deque<std::vector<std::unique_ptr<trace::Input>>> open;
  std::vector<checker::NamedRun> runs;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(auto inputs, OpenTraces({&path, 1}));
    runs.push_back({path, Pointers(open.emplace_back(std::move(inputs)))});
  }
  ASSIGN_OR_RETURN(const auto destinations, OpenDestinations(arguments));
  ASSIGN_OR_RETURN(const report::Report report, checker::Diff(runs, options));
  return Deliver(report, destinations, arguments, paths);
}

}  // namespace

Command DiffCommand() {
  return {
      .name = "diff",
      .operands = "A B [C...]",
      .summary = "Name the op at which two runs part, and the cause.",
      .details =
          "Each operand is one run: a trace, or a job's directory. Later runs are compared with "
          "A,\n"
          "op by op, by step, layer, site and request. Values are compared by their digests.\n"
          "Exits 0 if they are the same, 1 if they differ, 2 on bad usage or input, and 3 if it\n"
          "could not tell.\n",
      .flags = WithReportFlags(
          {{.name = "request",
            .value = "ID:ID",
            .help = "pair this request of A with that one of the others; may be repeated"},
           StrictFlag()}),
      .examples = {{"racecheck diff good.pb bad.pb", "find where two answers come from"},
                   {"racecheck diff --request=1:3 alone.pb batch.pb", "follow one request"}},
      .run = Diff,
  };
}

}  // namespace racecheck::cli
