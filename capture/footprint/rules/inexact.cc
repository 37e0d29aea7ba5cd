#include "capture/footprint/rules/inexact.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "capture/footprint/rules/expression.h"
#include "capture/footprint/rules/kernel_pattern.h"
#include "common/cpp_name.h"

namespace racecheck::footprint {
namespace {

constexpr uint32_t kPointerBytes = sizeof(uint64_t);

// A rule cannot speak of what a table leads to.
bool IsThroughArgument(const Access& access, const Launch& launch, const Memory& memory) {
  if (!access.argument || *access.argument >= launch.arguments.size()) return false;
  const std::string_view bytes = launch.arguments[*access.argument];
  if (uint64_t{access.argument_offset} + kPointerBytes > bytes.size()) return false;
  uint64_t pointer = 0;
  std::memcpy(&pointer, bytes.data() + access.argument_offset, kPointerBytes);
  const std::optional<Allocation> allocation = memory.AllocationAt(pointer);
  return allocation && access.address() - allocation->address < allocation->size;
}

// One that matches no other instance of the template, whose arguments may differ.
std::string PatternFor(const CppName& name) {
  const std::string plain = WithoutBuildTags(name.instance);
  if (!KernelPattern::Parse(plain).ok()) return name.mangled;
  return plain.find(' ') == std::string::npos ? plain : absl::StrCat("\"", plain, "\"");
}

}  // namespace

const char* NameInRules(Mode mode) {
  constexpr const char* kNames[] = {"", "read", "write", "read-write", "atomic"};
  return kNames[static_cast<size_t>(mode)];
}

void InexactKernels::Count(const Launch& launch, const Memory& memory, const Footprint& footprint,
                           Source source) {
  if (footprint.opaque.empty() && std::ranges::all_of(footprint.accesses, &Access::exact) &&
      std::ranges::all_of(footprint.unplaced, &Access::exact)) {
    return;
  }
  auto entry = tallies_.find(launch.kernel);
  if (entry == tallies_.end()) entry = tallies_.emplace(launch.kernel, Tally()).first;
  Tally& tally = entry->second;
  ++tally.launches;
  if (tally.opaque.empty()) tally.opaque = footprint.opaque;
  for (const auto* accesses : {&footprint.accesses, &footprint.unplaced}) {
    for (const Access& access : *accesses) {
      if (access.exact()) continue;
      if (access.doubt != Doubt::kTooComplex) tally.doubts.insert(access.doubt);
      if (source == Source::kObserved || !IsThroughArgument(access, launch, memory)) continue;
      const bool is_member = launch.arguments[*access.argument].size() != kPointerBytes;
      tally.uses.emplace(*access.argument, access.argument_offset, is_member, access.mode);
    }
  }
}

std::vector<InexactKernels::Kernel> InexactKernels::List() const {
  std::vector<Kernel> kernels;
  for (const auto& [mangled, tally] : tallies_) {
    const CppName name(mangled);
    const std::string pattern = PatternFor(name);
    Kernel& kernel = kernels.emplace_back(WithoutBuildTags(name.instance), tally.launches);
    for (const Doubt doubt : tally.doubts) kernel.reasons.emplace_back(Describe(doubt));
    for (const auto& [argument, offset, is_member, mode] : tally.uses) {
      Field pointer = {.argument = argument, .offset = offset};
      if (is_member) pointer.size = kPointerBytes;
      kernel.rules.push_back(
          absl::StrCat(pattern, " ", pointer.Name(), " ", NameInRules(mode), " anywhere"));
    }
    if (tally.opaque.empty()) continue;
    kernel.reasons.push_back(tally.opaque);
    kernel.rules.push_back(absl::StrCat("# If it touches nothing else: ", pattern, " complete"));
  }
  std::ranges::stable_sort(kernels, std::greater(), &Kernel::launches);
  return kernels;
}

}  // namespace racecheck::footprint
