#include "cli/footprint_view.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "capture/footprint/rules/inexact.h"
#include "checker/report/printable.h"
#include "common/cpp_name.h"

namespace racecheck::cli {
namespace {

using footprint::Access;
using footprint::Example;
using Accesses = std::vector<const Access*>;

constexpr size_t kAccessesShown = 8;
constexpr size_t kPointersShown = 16;  // Of one argument.
constexpr size_t kValuesShown = 40;

std::string Row(const std::string& label, const std::string& text) {
  return absl::StrFormat("  %-11s %s\n", report::Printable(label), report::Printable(text));
}

// The usual scope goes without saying.
const char* Describe(footprint::AtomicScope scope) {
  switch (scope) {
    case footprint::AtomicScope::kBlock:
      return "; atomic only within a block or cluster";
    case footprint::AtomicScope::kSystem:
      return "; atomic throughout the system";
    case footprint::AtomicScope::kDevice:
      break;
  }
  return "";
}

// The reach of a 32-bit index would be cut to any real allocation.
bool IsUnbounded(const Access& access, const std::optional<footprint::Allocation>& allocation) {
  constexpr uint64_t kIndexReach = uint64_t{1} << 32;
  if (access.exact() || !allocation) return false;
  return access.region.end() - access.region.start >= std::min(allocation->size, kIndexReach);
}

std::string Extent(const Access& access, uint64_t pointer, const Example& example) {
  if (IsUnbounded(access, example.AllocationAt(pointer))) return "anywhere";
  std::string text =
      absl::StrCat(access.exact() ? "" : "up to ", static_cast<uint64_t>(access.region.run_bytes));
  if (access.address() != pointer) {
    absl::StrAppend(&text, " at ", static_cast<int64_t>(access.address() - pointer));
  }
  for (const auto& [count, stride_bytes] : access.region.dimensions()) {
    absl::StrAppend(&text, " repeat ", count, " stride ", stride_bytes);
  }
  return text;
}

std::string Rows(const std::string& name, uint64_t pointer, const Accesses& accesses, bool waits,
                 const Example& example) {
  std::string text;
  for (size_t i = 0; i < std::min(accesses.size(), kAccessesShown); ++i) {
    const Access& access = *accesses[i];
    std::string remark = access.exact() ? "exact" : std::string(Describe(access.doubt));
    if (access.mode == footprint::Mode::kAtomic) remark += Describe(access.scope);
    if (waits && access.before_wait) {
      remark += "; before the dependency wait";
    } else if (waits && access.EarlyMode()) {
      remark += "; perhaps before the dependency wait";
    }
    const std::string what =
        absl::StrCat(NameInRules(access.mode), " ", Extent(access, pointer, example));
    text += Row(name, absl::StrFormat("%-20s # %s", what, remark));
  }
  if (accesses.size() > kAccessesShown) {
    text += Row(name, absl::StrCat("and ", accesses.size() - kAccessesShown, " more"));
  }
  return text;
}

std::string Values(const Example& example) {
  std::vector<std::string> values;
  for (const Example::Value& value : example.values()) {
    if (!value.text.empty()) values.push_back(value.name + "=" + value.text);
  }
  if (values.size() > kValuesShown) {
    values.resize(kValuesShown);
    values.emplace_back("...");
  }
  return values.empty() ? "" : Row("given", absl::StrJoin(values, " "));
}

}  // namespace

std::string DescribeFootprint(const Example& example, const footprint::Footprint& found) {
  std::map<uint64_t, Accesses> by_allocation;
  std::map<std::string, Accesses> by_variable;
  for (const Access& access : found.accesses) {
    if (access.variable.empty()) {
      const auto allocation = example.AllocationAt(access.address());
      by_allocation[allocation ? allocation->address : 0].push_back(&access);
    } else {
      by_variable[access.variable].push_back(&access);
    }
  }
  for (const Access& access : found.unplaced) by_variable[access.variable].push_back(&access);

  std::string text = Values(example);
  std::map<uint32_t, size_t> pointers_by_argument;
  for (const Example::Value& value : example.values()) {
    const auto allocation = example.AllocationAt(value.address);
    if (!allocation) continue;
    if (const size_t place = pointers_by_argument[value.member.argument]++;
        place >= kPointersShown) {
      if (place == kPointersShown) text += Row(value.name, "and the later members are not listed");
      continue;
    }
    const Accesses& accesses = by_allocation[allocation->address];
    text += Rows(value.name, value.address, accesses, found.waits, example);
    if (accesses.empty() && found.opaque.empty()) text += Row(value.name, "unused");
  }
  for (const auto& [name, accesses] : by_variable) {
    const uint64_t address = example.Variable(name).value_or(footprint::Allocation()).address;
    text += Rows(CppName(name).signature, address, accesses, found.waits, example);
  }
  text += Rows("address 0", 0, by_allocation[0], found.waits, example);
  if (!found.opaque.empty()) text += Row("opaque", found.opaque);
  return text;
}

}  // namespace racecheck::cli
