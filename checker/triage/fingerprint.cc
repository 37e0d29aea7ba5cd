#include "checker/triage/fingerprint.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/enums.h"
#include "common/cpp_name.h"
#include "re2/re2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace racecheck::checker {
namespace {

// Enough to see past a wrapper or two, and few enough to survive a change to a distant caller.
constexpr int kFramesHashed = 4;

std::string WithoutAddresses(std::string text) {
  static const LazyRE2 kAddress = {"0x[0-9a-fA-F]{4,}"};
  RE2::GlobalReplace(&text, *kAddress, "0x");
  return text;
}

// The numbers in a line about layers, without its step. Its words may change between versions.
std::string LayersAndDevices(std::string detail) {
  static const LazyRE2 kOther = {R"((`[^`]*`|\bstep \d+|\D)+)"};
  RE2::GlobalReplace(&detail, *kOther, " ");
  return detail;
}

std::vector<std::vector<uint32_t>> SourceLines(const report::Finding* finding) {
  std::vector<std::vector<uint32_t>> lines;
  for (const report::Op& op : finding->ops()) {
    lines.emplace_back();
    for (const report::Frame& frame : op.frames()) lines.back().push_back(frame.line());
  }
  std::ranges::sort(lines);
  return lines;
}

}  // namespace

void AddFingerprints(std::span<report::Finding> findings) {
  std::map<std::string, std::vector<report::Finding*>> by_hash;
  for (report::Finding& finding : findings) {
    by_hash[HashOf(FindingText(finding, {}))].push_back(&finding);
  }
  for (auto& [hash, alike] : by_hash) {
    std::ranges::stable_sort(alike, {}, SourceLines);
    for (size_t i = 0; i < alike.size(); ++i) {
      alike[i]->set_fingerprint(WithNumber(hash, i));
    }
  }
}

std::string SiteText(const report::Op& op, const Spelling& spelling) {
  std::string text;
  const auto add = [&](const std::string& part) { absl::StrAppend(&text, part.size(), ":", part); };
  add(WithoutAddresses(spelling.name(op)));
  for (int i = 0; i < op.frames_size() && i < kFramesHashed; ++i) {
    const report::Frame& frame = op.frames(i);
    add(WithoutAddresses(PortableName(spelling.function(frame.function()))));
    add(spelling.file(BaseName(frame.file())));
  }
  return text;
}

std::string FindingText(const report::Finding& finding, const Spelling& spelling) {
  std::vector<std::string> sites;
  for (const report::Op& op : finding.ops()) sites.push_back(SiteText(op, spelling));
  if (finding.ops().empty()) {
    for (const std::string& detail : finding.details()) sites.push_back(LayersAndDevices(detail));
  }
  const auto is_unnamed = [](const report::Op& op) {
    return op.name().empty() && op.frames().empty();
  };
  if (std::ranges::any_of(finding.ops(), is_unnamed))
    sites.push_back(WithoutAddresses(finding.buffer().name()));
  // Accepting a race between two launches of a kernel does not accept one between its threads.
  if (finding.inside_kernel()) sites.emplace_back("inside");
  std::ranges::sort(sites);
  // How many ops are blocked depends on the number of ranks.
  if (report::KindOf(finding) == Kind::kDeadlock)
    sites.erase(std::unique(sites.begin(), sites.end()), sites.end());
  return absl::StrCat(finding.kind(), ";", absl::StrJoin(sites, ";"));
}

std::string HashOf(std::string_view text) {
  return absl::StrCat(absl::Hex(XXH3_64bits(text.data(), text.size()), absl::kZeroPad16));
}

std::string WithNumber(const std::string& hash, size_t index) {
  return index == 0 ? hash : absl::StrCat(hash, "-", index + 1);
}

std::string BaseName(const std::string& path) { return path.substr(path.find_last_of("/\\") + 1); }

}  // namespace racecheck::checker
