#include "cli/launch/settings.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "checker/report/words.h"
#include "common/status.h"
#include "re2/re2.h"

namespace racecheck::cli {
namespace {

constexpr size_t kMaxRuns = 10'000;
// On a virtual device, besides one gentle run for each choice.
constexpr uint32_t kSeededRuns = 3;

struct Choice {
  Setting setting;
  std::vector<std::string> words;  // For its name.
};

// Gives every choice each of the values in turn. `apply` returns the words for one.
absl::Status Multiply(std::vector<Choice>& choices, const std::vector<std::string>& values,
                      const std::function<std::string(const std::string&, Setting&)>& apply) {
  if (choices.size() * values.size() > kMaxRuns) {
    return InvalidInput("--vary asks for over ", Count(kMaxRuns, "run"));
  }
  for (const Choice& choice : std::exchange(choices, {})) {
    const size_t first = choices.size();
    for (const std::string& value : values) {
      const size_t base = choices.size() == first ? choice.setting.base * values.size() : first;
      Choice& next = choices.emplace_back(choice);
      next.setting.base = base;
      next.words.push_back(apply(value, next.setting));
    }
  }
  return absl::OkStatus();
}

absl::Status VaryDevices(const std::string& list, std::vector<Choice>& choices) {
  const std::vector<std::string> counts = absl::StrSplit(list, ',');
  for (const std::string& count : counts) RETURN_IF_ERROR(ParseDevices(count).status());
  return Multiply(choices, counts, [](const std::string& count, Setting& setting) {
    setting.conditions.devices = *ParseDevices(count);
    return Count(setting.conditions.devices, "device");
  });
}

void Fill(const std::string& placeholder, const std::string& value, Setting& setting) {
  if (value.empty()) std::erase(setting.command, placeholder);
  for (std::string& word : setting.command) absl::StrReplaceAll({{placeholder, value}}, &word);
}

absl::Status Vary(const std::string& vary, std::vector<Choice>& choices) {
  const size_t equals = vary.find('=');
  const std::string name = vary.substr(0, equals);
  const std::vector<std::string> values = absl::StrSplit(vary.substr(equals + 1), ',');
  const bool has_braces = name.starts_with('{') && name.ends_with('}');
  const std::string placeholder = has_braces ? name : "{" + name + "}";
  const bool fills = std::ranges::any_of(choices[0].setting.command, [&](const std::string& word) {
    return word.find(placeholder) != std::string::npos;
  });
  std::string variable;
  const bool sets = !fills && (RE2::FullMatch(name, "([A-Z_][A-Z0-9_]*)", &variable) ||
                               RE2::FullMatch(name, "env:(.+)", &variable));
  if (has_braces && !fills)
    return InvalidInput("--vary names ", name, ", which is not in the command");
  if (equals == std::string::npos || equals == 0) {
    return InvalidInput("--vary takes a name and its values, such as --vary=--batch=1,2, not \"",
                        vary, "\"");
  }
  if (!fills && !sets && std::ranges::count(values, "") > 0) {
    return InvalidInput("--vary=", vary,
                        ": only a {placeholder} or a VARIABLE can have an empty value");
  }
  const auto has_placeholder = [](const std::string& word) {
    return RE2::FullMatch(word, R"(.*\{\w+\})");
  };
  const auto other = std::ranges::find_if(choices[0].setting.command, has_placeholder);
  if (!fills && !sets && !name.starts_with('-') && other != choices[0].setting.command.end()) {
    return InvalidInput("--vary names ", placeholder, ", but the command has ", *other);
  }
  if (sets) unsetenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): there is one thread.
  return Multiply(choices, values, [&](const std::string& value, Setting& setting) {
    std::string assignment = absl::StrCat(sets ? variable : name, "=", value);
    if (fills) Fill(placeholder, value, setting);
    if (sets && !value.empty()) setting.conditions.variables[variable] = value;
    if (!fills && !sets) setting.command.push_back(assignment);
    return value.empty() ? "no " + (sets ? variable : name) : assignment;
  });
}

absl::StatusOr<std::vector<Choice>> ListChoices(const Arguments& arguments) {
  std::vector<Choice> choices = {{{.command = arguments.operands}}};
  ASSIGN_OR_RETURN(choices[0].setting.conditions.seed, SeedFrom(arguments));
  if (arguments.Has("devices")) RETURN_IF_ERROR(VaryDevices(arguments.Get("devices"), choices));
  std::set<std::string> names;
  for (const std::string& vary : arguments.GetAll("vary")) {
    const std::string name = vary.substr(0, vary.find('='));
    if (!names.insert(name).second) return InvalidInput("--vary names ", name, " twice");
    RETURN_IF_ERROR(Vary(vary, choices));
  }
  if (choices.size() == 1) choices[0].words.clear();
  return choices;
}

}  // namespace

std::vector<Flag> SettingFlags() {
  return {{.name = "devices", .value = "N,...", .help = "run with each number of virtual devices"},
          {.name = "vary",
           .value = "NAME=V1,V2,...",
           .help = "give a {placeholder}, a VARIABLE or a flag each value; may be repeated"},
          {.name = "runs",
           .value = "N",
           .help = "how often to run each choice; with --virtual, each time under another seed"}};
}

absl::StatusOr<std::vector<Setting>> ListSettings(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<Choice> choices, ListChoices(arguments));
  const bool is_virtual = arguments.Has("virtual");
  uint32_t each = choices.size() > 1 || is_virtual ? 1 : 2;
  if (arguments.Has("runs") && (!absl::SimpleAtoi(arguments.Get("runs"), &each) ||
                                each * choices.size() < 2 || each * choices.size() > kMaxRuns)) {
    return InvalidInput("--runs=", arguments.Get("runs"), " must make from 2 to ",
                        Count(kMaxRuns, "run"), " in all");
  }
  std::vector<Setting> settings;
  const auto add = [&](size_t number, uint32_t repeat) {
    Choice choice = choices[number];
    const size_t base = repeat == 0 ? choice.setting.base : number;
    choice.setting.base = is_virtual ? each * base : 0;
    choice.setting.is_repeat = repeat != 0 && choice.setting.base == each * number;
    uint32_t& seed = choice.setting.conditions.seed;
    if (is_virtual) seed += repeat;
    if (seed != 0) choice.words.push_back(absl::StrCat("seed ", seed));
    std::string& name = choice.setting.name = absl::StrCat("run ", settings.size() + 1);
    if (!choice.words.empty()) absl::StrAppend(&name, " (", absl::StrJoin(choice.words, ", "), ")");
    settings.push_back(std::move(choice.setting));
  };
  for (size_t number = 0; number < choices.size(); ++number) {
    for (uint32_t i = 0; i < each; ++i) add(number, i);
  }
  // The last choice has the most devices as a rule, and so the most schedules.
  for (uint32_t i = 0; is_virtual && !arguments.Has("runs") && i < kSeededRuns; ++i) {
    add(choices.size() - 1 - i % choices.size(), i + 1);
  }
  return settings;
}

}  // namespace racecheck::cli
