#include "checker/report/stacks.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"
#include "common/cpp_name.h"
#include "re2/re2.h"

namespace racecheck::report {
namespace {

// Of a short stack, unless the two sides part further out.
constexpr size_t kOwnFramesShown = 4;

using Calls = std::vector<const Frame*>;

// A script's site lists the user's frames, and then those of the packages that they called.
Calls InnermostFirst(const Op& op) {
  Calls calls;
  for (const Frame& frame : op.frames()) calls.push_back(&frame);
  const auto is_own = [](const Frame* frame) { return LibraryOf(*frame).empty(); };
  const auto packages = std::find_if(calls.rbegin(), calls.rend(), is_own).base();
  if (packages == calls.begin() || !packages[-1]->file().ends_with(".py")) return calls;
  const bool starts_in_kernel = !op.name().empty() && calls.front()->function() == op.name();
  std::rotate(calls.begin() + (starts_in_kernel ? 1 : 0), packages, calls.end());
  return calls;
}

bool IsSameFunction(const Frame* a, const Frame* b) {
  return a->function() == b->function() && a->file() == b->file() && a->library() == b->library();
}

bool IsSameCall(const Frame* a, const Frame* b) {
  return IsSameFunction(a, b) && a->line() == b->line();
}

// The innermost function that both are in, by way of the same callers. Either may have been cut
// short.
std::optional<std::pair<size_t, size_t>> Parting(const Calls& a, const Calls& b) {
  for (auto i = a.begin(); i != a.end(); ++i) {
    for (auto j = b.begin(); j != b.end(); ++j) {
      if (!IsSameFunction(*i, *j) || (*i)->function().empty()) continue;
      const auto [x, y] = std::mismatch(i + 1, a.end(), j + 1, b.end(), IsSameCall);
      if (x == a.end() || y == b.end()) return std::pair(i - a.begin(), j - b.begin());
    }
  }
  return std::nullopt;
}

// An engine that is installed as a package has no frame of the user's. Its own then stand in.
std::vector<std::string> LibrariesOf(const Calls& calls) {
  std::vector<std::string> libraries;
  std::map<std::string, size_t> counts;
  for (const Frame* frame : calls) ++counts[libraries.emplace_back(LibraryOf(*frame))];
  if (calls.empty() || counts.contains("")) return libraries;
  const auto most = std::ranges::max_element(counts, {}, [](const auto& c) { return c.second; });
  std::ranges::replace(libraries, most->first, "");
  return libraries;
}

std::string LineOf(const char* lead, const Frame& frame, const std::string& library,
                   size_t folded) {
  std::vector<std::string> notes;
  if (!frame.file().empty()) notes.push_back(ShortPlaceOf(frame));
  if (frame.has_library()) notes.push_back(frame.library());
  if (folded > 0) {
    notes.push_back(absl::StrCat("and ", Count(folded, "frame"), " below it",
                                 frame.has_library() || library.empty() ? "" : " in " + library));
  }
  if (frame.function().empty()) return absl::StrCat(lead, absl::StrJoin(notes, ", "));
  return absl::StrCat(lead, FunctionOf(frame),
                      notes.empty() ? "" : absl::StrCat(" (", absl::StrJoin(notes, ", "), ")"));
}

}  // namespace

std::string LibraryOf(const Frame& frame) {
  static const LazyRE2 kGenerated = {R"(^<.*>$|/(?:torchinductor_[^/]*|inductor_cache)/)"};
  static const LazyRE2 kPackage = {
      R"((?:^|/)(?:(?:site|dist)-packages|third_party|_deps)/([^/.]+))"};
  static const LazyRE2 kSystem = {
      R"(^/(?:usr/(?:include|lib\w*|local/cuda)|opt/rocm)|/lib/python3)"};
  static const LazyRE2 kNamespace = {R"(^(std|__gnu_cxx|absl|boost|testing|c10|at|torch)::)"};
  if (frame.has_library()) return frame.library();
  std::string name;
  if (frame.file().empty()) {
    RE2::PartialMatch(frame.function(), *kNamespace, &name);
  } else if (RE2::PartialMatch(frame.file(), *kGenerated)) {
    name = "generated code";
  } else if (!RE2::PartialMatch(frame.file(), *kPackage, &name) &&
             RE2::PartialMatch(frame.file(), *kSystem)) {
    name = "the system's files";
  }
  return name;
}

const Frame* ChiefOf(const Frames& frames) {
  const auto has_file = [](const Frame& frame) { return !frame.file().empty(); };
  const auto first = std::ranges::find_if(frames, has_file);
  if (first != frames.end()) return &*first;
  return frames.empty() ? nullptr : &frames[0];
}

std::string ShortPlaceOf(const Frame& frame) {
  static const LazyRE2 kInstallation = {R"(^.*/(?:site|dist)-packages/)"};
  std::string place = frame.file();
  RE2::Replace(&place, *kInstallation, "");
  if (!place.empty() && frame.line() != 0) absl::StrAppend(&place, ":", frame.line());
  return place;
}

std::string FunctionOf(const Frame& frame) {
  const std::string function = WithoutBuildTags(frame.function());
  return function.ends_with(')') || function.ends_with(") const") ? WithoutSignature(function)
                                                                  : function;
}

std::string Mention(const Frame& frame) {
  std::string place = ShortPlaceOf(frame);
  if (frame.function().empty()) return place;
  return absl::StrCat(Quoted(FunctionOf(frame)), place.empty() ? "" : " (" + place + ")");
}

std::vector<std::string> StackLines(const Op& op, const Op& other, Stacks stacks) {
  std::vector<std::string> lines;
  if (stacks == Stacks::kNone || op.frames_size() < 2) return lines;
  const Calls calls = InnermostFirst(op);
  const std::vector<std::string> libraries = LibrariesOf(calls);
  const size_t chief = std::ranges::find(calls, ChiefOf(op.frames())) - calls.begin();
  const size_t parting = Parting(calls, InnermostFirst(other)).value_or(std::pair(0, 0)).first;
  size_t own = 0;
  size_t folded = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    const std::string& library = libraries[i];
    if (stacks == Stacks::kShort) {
      const bool parts_here = i == parting || i + 1 == parting;
      const bool is_inside =
          !library.empty() && i + 1 < calls.size() && libraries[i + 1] == library;
      if (own >= kOwnFramesShown && i > parting) break;
      own += library.empty() ? 1 : 0;
      if (i != 0 && i != chief && !parts_here && (is_inside || own > kOwnFramesShown)) {
        ++folded;
        continue;
      }
    }
    // The op's own line has its chief frame.
    if (i == 0 && i == chief) continue;
    lines.push_back(LineOf(i == 0 ? "in " : "from ", *calls[i], library, std::exchange(folded, 0)));
  }
  return lines;
}

std::optional<std::string> WhereCallsPart(const Op& first, const Op& second) {
  const Calls a = InnermostFirst(first);
  const Calls b = InnermostFirst(second);
  const auto parting = Parting(a, b);
  if (!parting || parting->first + parting->second == 0) return std::nullopt;
  const auto call = [](const Op& op, const Calls& calls, size_t i) {
    const std::string place = ShortPlaceOf(*calls[i]);
    return absl::StrCat(
        i == 0 ? Quoted(op.name()) : "its call of " + Quoted(FunctionOf(*calls[i - 1])),
        place.empty() ? "" : " (" + place + ")");
  };
  return absl::StrCat("in ", Quoted(FunctionOf(*a[parting->first])), ", between ",
                      call(first, a, parting->first), " and ", call(second, b, parting->second));
}

}  // namespace racecheck::report
