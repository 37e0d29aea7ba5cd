#include "capture/lower/sites/names.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <initializer_list>
#include <optional>
#include <set>

#include "capture/log/records.h"

namespace racecheck::lower {
namespace {

constexpr size_t kMaxVariableLength = 48;
constexpr size_t kMaxKernelLength = 100;
constexpr auto kNowhere = std::string_view::npos;

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

// The text up to the first comma or closing bracket that is outside all brackets.
std::string_view FirstArgument(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && (text[i] == ',' || text[i] == ')')) return Trimmed(text.substr(0, i));
    if (text[i] == '(' || text[i] == '[') ++depth;
    if (text[i] == ')' || text[i] == ']') --depth;
  }
  return {};
}

// `call` starts within the function's name.
std::string_view VariableOf(std::string_view call) {
  const size_t open = call.find_first_of("(),;");
  if (open == kNowhere || call[open] != '(') return {};
  std::string_view name = FirstArgument(call.substr(open + 1));
  if (const size_t taken = name.rfind('&'); taken != kNowhere) {
    name = name.substr(taken + 1);
  } else if (!call.starts_with("HostRegister")) {
    return {};  // A pointer that was passed in names no particular object.
  }
  while (name.starts_with('(')) name.remove_prefix(1);
  name = Trimmed(name.substr(0, std::min(name.find(')'), name.find(".data("))));
  const bool is_name = name.size() <= kMaxVariableLength && name.find('(') == kNowhere;
  return is_name ? name : "";
}

std::optional<uint32_t> NumberAfter(std::string_view text,
                                    std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    for (size_t at = text.find(word); at != kNowhere; at = text.find(word, at + 1)) {
      const size_t digits = text.find_first_not_of(" _.:#=[/-", at + word.size());
      uint32_t number = 0;
      if (digits != kNowhere &&
          std::from_chars(text.data() + digits, text.data() + text.size(), number).ec ==
              std::errc()) {
        return number;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::string Abridged(std::string_view kernel) {
  constexpr std::string_view kRest = "...>";
  const size_t open = kernel.find('<');
  if (kernel.size() <= kMaxKernelLength || open == kNowhere) return std::string(kernel);
  return std::string(kernel.substr(0, std::max(open + 1, kMaxKernelLength - kRest.size())))
      .append(kRest);
}

std::string VariableIn(std::string_view statement) {
  // A site has no column, so a line that makes two things does not say which is meant.
  std::set<std::string_view> names;
  for (const char* word : {"Malloc", "Alloc", "StreamCreate", "HostRegister", "OpenMemHandle"}) {
    for (size_t at = statement.find(word); at != kNowhere; at = statement.find(word, at + 1)) {
      const std::string_view name = VariableOf(statement.substr(at));
      if (!name.empty()) names.insert(name);
    }
  }
  return std::string(names.size() == 1 ? *names.begin() : "");
}

void Ranges::Apply(const log::Record& record) {
  const auto range = record.As<log::Range>();
  const bool nests = range.what == log::Range::kPush || range.what == log::Range::kPop;
  std::vector<Open>& open = nests ? pushed_[record.header.thread] : started_;
  if (range.what == log::Range::kPop || range.what == log::Range::kEnd) {
    const auto last =
        std::find_if(open.rbegin(), open.rend(), [&](const Open& o) { return o.id == range.id; });
    if (last != open.rend()) open.erase(std::next(last).base());
    return;
  }
  std::string text(record.tail);
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  Labels labels = {NumberAfter(text, {"step", "iteration"}),
                   NumberAfter(text, {"layers", "layer", "blk"})};
  if (text == "step" || text == "iteration") labels.step = next_step_[record.header.thread]++;
  open.push_back({range.id, labels});
}

Labels Ranges::LabelsOf(uint32_t thread) const {
  Labels labels;
  const auto apply = [&](const std::vector<Open>& ranges) {
    for (const Open& open : ranges) {
      if (open.labels.step) labels.step = open.labels.step;
      if (open.labels.layer) labels.layer = open.labels.layer;
    }
  };
  apply(started_);
  if (const auto own = pushed_.find(thread); own != pushed_.end()) apply(own->second);
  return labels;
}

}  // namespace racecheck::lower
