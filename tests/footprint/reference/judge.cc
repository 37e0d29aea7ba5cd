#include <algorithm>

#include "absl/strings/str_format.h"
#include "tests/footprint/reference/reference.h"

namespace racecheck::reference {
namespace {

using footprint::Access;
using footprint::Footprint;

constexpr const char* kUseNames[] = {"read", "write", "atomic"};
constexpr double kMaxRunsToList = 1 << 20;

// The indices are tried from the widest stride down, each within what the rest can still reach.
bool Reaches(std::span<const geometry::Dimension> dimensions, uint64_t size, int64_t offset) {
  if (dimensions.empty()) return offset >= 0 && static_cast<uint64_t>(offset) < size;
  const auto [count, stride] = dimensions.front();
  auto reach = static_cast<int64_t>(size);
  for (const geometry::Dimension& d : dimensions.subspan(1)) {
    reach += static_cast<int64_t>(d.count - 1) * d.stride_bytes;
  }
  for (int64_t i = std::min(offset / stride, static_cast<int64_t>(count) - 1);
       i >= 0 && offset - i * stride < reach; --i) {
    if (Reaches(dimensions.subspan(1), size, offset - i * stride)) return true;
  }
  return false;
}

void Remove(const Access& access, ByteSet& bytes) {
  const std::vector<geometry::Dimension> dimensions = access.region.dimensions();
  double runs = 1;
  for (const geometry::Dimension& d : dimensions) runs *= static_cast<double>(d.count);
  if (runs <= kMaxRunsToList) {
    ForEachRun(access, [&](uint64_t address, uint64_t size) { bytes.Remove(address, size); });
    return;
  }
  for (auto at = bytes.Lowest(); at; at = bytes.Lowest(*at + 1, UINT64_MAX - *at - 1)) {
    const auto offset = static_cast<int64_t>(*at - access.address());
    if (Reaches(dimensions, access.region.run_bytes, offset)) bytes.Remove(*at, 1);
  }
}

std::string Show(const Access& access) {
  constexpr const char* kModes[] = {"?", "read", "write", "read-write", "atomic"};
  std::string text =
      absl::StrFormat("%s %#x+%d", kModes[static_cast<int>(access.mode)], access.address(),
                      static_cast<uint64_t>(access.region.run_bytes));
  for (const auto& [count, stride] : access.region.dimensions()) {
    absl::StrAppendFormat(&text, " x%d@%d", count, stride);
  }
  if (!access.before_wait) text += " after the wait";
  if (!access.exact()) text += " (" + std::string(footprint::Describe(access.doubt)) + ")";
  return text;
}

std::string Missed(const Footprint& footprint, Use use, ByteSet bytes, bool only_before_wait) {
  for (const Access& access : footprint.accesses) {
    if (Covers(access.mode, use) && (access.before_wait || !only_before_wait))
      Remove(access, bytes);
  }
  const std::optional<uint64_t> first = bytes.Lowest();
  if (!first) return "";
  return absl::StrFormat("misses %d bytes of %s%s, the first at %#x", bytes.Count(), kUseNames[use],
                         only_before_wait ? " before the wait" : "", *first);
}

std::string Untouched(const Access& access, const ByteSet& bytes) {
  std::string fault;
  ForEachRun(access, [&](uint64_t address, uint64_t size) {
    if (!fault.empty() || bytes.Count(address, size) == size) return;
    while (bytes.Contains(address)) ++address;
    fault = absl::StrFormat("calls `%s` exact, but %#x is not touched so", Show(access), address);
  });
  return fault;
}

}  // namespace

bool Covers(footprint::Mode mode, Use use) {
  constexpr footprint::Mode kModes[] = {footprint::Mode::kRead, footprint::Mode::kWrite,
                                        footprint::Mode::kAtomic};
  return mode == footprint::Mode::kReadWrite || mode == kModes[use];
}

std::string Disagreement(const Footprint& footprint, const Touched& touched) {
  for (const Use use : kUses) {
    std::string fault;
    if (footprint.opaque.empty()) {
      fault = Missed(footprint, use, touched.all[use], false);
      if (fault.empty()) fault = Missed(footprint, use, touched.before_wait[use], true);
    }
    for (const Access& access : footprint.accesses) {
      if (fault.empty() && access.exact() && Covers(access.mode, use)) {
        fault = Untouched(access, touched.all[use]);
      }
    }
    if (!fault.empty()) return fault;
  }
  return "";
}

std::string Show(const Footprint& footprint) {
  constexpr size_t kShown = 20;
  std::string text = footprint.opaque.empty() ? "" : "  opaque: " + footprint.opaque + "\n";
  for (size_t i = 0; i < std::min(kShown, footprint.accesses.size()); ++i) {
    text += "  " + Show(footprint.accesses[i]) + "\n";
  }
  return footprint.accesses.size() > kShown ? text + "  ...\n" : text;
}

}  // namespace racecheck::reference
