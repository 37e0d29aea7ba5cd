#include "capture/lower/sites/names.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/cpp_name.h"
#include "re2/re2.h"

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

// A site has no column, so it is nothing if a line of Python has several, or is part of a call.
// It may follow a header that makes no tensor, such as "else:".
std::string_view OnlyStatementIn(std::string_view line) {
  line = Trimmed(line);
  const std::string_view word = line.substr(0, line.find_first_of(" :"));
  bool is_in_header = word == "with" || word == "else" || word == "try" || word == "finally";
  size_t begin = 0;
  size_t end = 0;
  int depth = 0;
  for (; end < line.size() && line[end] != '#'; ++end) {
    const char c = line[end];
    if (c == '"' || c == '\'') end = std::min(line.find(c, end + 1), line.size() - 1);
    if (c == '(' || c == '[' || c == '{') ++depth;
    if (c == ')' || c == ']' || c == '}') --depth;
    if (depth < 0 || c == ';') return {};
    if (c == ':' && depth == 0 && std::exchange(is_in_header, false)) begin = end + 1;
  }
  const std::string_view statement = Trimmed(line.substr(begin, end - begin));
  return depth == 0 && statement.ends_with(',') ? "" : statement;
}

bool OnlyMakesThings(const SourceFrame& frame, const std::string& name) {
  static const LazyRE2 kGeneric = {
      R"((?i)(\w+::)*(m?alloc(at(e|or))?|create|make|new|get|init|cuda|hip|gpu|device|host|)"
      R"(pinned|raw|mem(ory)?|buffer|stream|pool|impl|checked|_)+)"};
  static const LazyRE2 kAllocator = {"(?i)alloc"};
  return RE2::FullMatch(name, *kGeneric) ||
         (!frame.library.empty() && RE2::PartialMatch(name, *kAllocator));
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

std::string AssignedIn(std::string_view line) {
  const std::string_view statement = OnlyStatementIn(line.substr(0, line.find('\n')));
  const size_t equals = statement.find('=');
  const std::string_view target = statement.substr(0, equals);
  const std::string_view name = Trimmed(target.substr(0, target.find(": ")));
  const bool assigns = equals != kNowhere && !statement.substr(equals).starts_with("==");
  const bool is_name =
      name.size() <= kMaxVariableLength && name.find_first_of(" (,#+-*/%@&|^<>!") == kNowhere;
  return std::string(assigns && is_name ? name : "");
}

std::string MakerAmong(std::span<const SourceFrame> frames) {
  std::string innermost;
  for (const SourceFrame& frame : frames) {
    if (frame.function.find("+0x") != kNowhere) continue;
    std::string name = WithoutTemplateArguments(WithoutSignature(WithoutBuildTags(frame.function)));
    if (!OnlyMakesThings(frame, name)) return name;
    if (innermost.empty()) innermost = std::move(name);
  }
  return innermost;
}

}  // namespace racecheck::lower
