#include "checker/witness/witness.h"

#include <filesystem>
#include <span>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "cli/commands/commands.h"
#include "cli/traces.h"
#include "cli/verdict.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

bool IsOwnSchedule(const fs::path& file, std::span<const std::string> /*operands*/) {
  return RE2::FullMatch(file.filename().string(), R"(race\d+[ab]\.schedule)");
}

absl::Status Save(const fs::path& path, const std::string& text, const Arguments& arguments) {
  const auto output = Output::Open(Arguments{{{"output", {path}}}, arguments.operands});
  return output.ok() ? Conclude(**output, text, kExitClean).status() : output.status();
}

absl::StatusOr<int> Witness(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto inputs, OpenTraces(arguments.operands));
  ASSIGN_OR_RETURN(const auto out, Output::Open("-"));
  ASSIGN_OR_RETURN(report::Report report,
                   checker::Check(Pointers(inputs), {.propose_fixes = false}));
  ASSIGN_OR_RETURN(const auto swaps, checker::FindSwaps(Pointers(inputs), report));

  const fs::path folder = arguments.Get("output");
  std::string text;
  const auto say = [&](const auto&... words) {
    text += report::Printable(absl::StrCat(words...)) + "\n";
  };
  int races = 0;
  for (int i = 0; i < report.findings_size(); ++i) {
    if (swaps[i].empty()) continue;
    std::error_code error;
    if (!folder.empty()) fs::create_directories(folder, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + folder.string());
    const checker::Swap& swap = swaps[i].front();
    say(report.findings(i).message());
    ++races;
    for (const int first : {0, 1}) {
      const fs::path path =
          folder / absl::StrCat("race", races, first == 0 ? "a" : "b", ".schedule");
      RETURN_IF_ERROR(Save(path, swap.schedules[first], arguments));
      say("  ", path.string(), " runs ", report::Mention(swap.ops[first]), " before ",
          report::Mention(swap.ops[1 - first]));
    }
  }
  for (const std::string& reason : report.not_checked()) say("not checked: ", reason);
  if (const int others = report.findings_size() - races; others > 0) {
    say("note: ", Count(others, "finding"), " of other kinds, which no order of two ops can show");
  }
  say(races > 0 ? absl::StrCat("wrote 2 schedules for each of ", Count(races, "race"))
                : "no race between ops was found, so no schedule was written");
  return Conclude(*out, text,
                  races > 0 || report.not_checked().empty() ? kExitClean : kExitIncomplete);
}

}  // namespace

Command WitnessCommand() {
  return {
      .name = "witness",
      .operands = "TRACE...",
      .summary = "Write two schedules for each race, which run its ops in opposite orders.",
      .details =
          "Both obey all the trace's waits, and differ only in that one swap. They are named\n"
          "race1a.schedule, race1b.schedule, race2a.schedule and so on.\n"
          "Exits 0, or 3 if no race was found but not all could be checked.\n",
      .flags = {{.name = "output",
                 .value = "DIR",
                 .help = "write them there, not in this directory"}},
      .examples = {{"racecheck witness bad.pb", "then racecheck-infer --schedule=race1a.schedule"}},
      .folder_output = {"output", IsOwnSchedule},
      .run = Witness,
  };
}

}  // namespace racecheck::cli
