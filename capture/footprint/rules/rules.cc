#include "capture/footprint/rules/rules.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "capture/footprint/rules/rule.h"
#include "common/status.h"

namespace racecheck::footprint {
namespace {

// A pointer that some rule describes.
struct Described {
  Field field;
  std::optional<Allocation> allocation;

  // What a table leads to has the table's origin, but a rule cannot speak of it.
  bool Owns(const Access& access) const {
    if (access.argument != field.argument || access.argument_offset != field.offset) return false;
    return !allocation || access.address() - allocation->address < allocation->size;
  }
};

// A rule gives bytes and a mode. The rest still comes from the code, where it could be read.
void Inherit(const Described& pointer, const Footprint& inferred, Access& access) {
  bool any = false;
  bool before_wait = false;
  std::optional<AtomicScope> narrowest;
  for (const Access& other : inferred.accesses) {
    if (!pointer.Owns(other)) continue;
    any = true;
    before_wait = before_wait || other.before_wait;
    access.hoisted = std::max(access.hoisted, other.hoisted);
    if (access.mode == Mode::kAtomic && other.mode == access.mode) {
      access.atomic = other.atomic;
      narrowest = std::min(narrowest.value_or(other.scope), other.scope);
    }
  }
  access.scope = narrowest.value_or(AtomicScope::kDevice);
  access.before_wait = before_wait || !any;
}

}  // namespace

absl::Status Rules::Add(const std::string& source, std::string_view line) {
  absl::StatusOr<Rule> rule = Rule::Parse(line);
  RETURN_IF_ERROR(FailureAt(source, rule.status()));
  rules_.push_back({source, std::make_shared<Rule>(*std::move(rule))});
  matching_.clear();
  return absl::OkStatus();
}

const std::vector<size_t>& Rules::Matching(std::string_view kernel) {
  const auto [known, is_new] = matching_.try_emplace(std::string(kernel));
  if (is_new) {
    const CppName name(kernel);
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (!rules_[i].rule->kernel.Matches(name)) continue;
      rules_[i].used = true;
      known->second.push_back(i);
    }
  }
  return known->second;
}

void Rules::Apply(const Launch& launch, const Memory& memory, Footprint& footprint) {
  if (rules_.empty()) return;
  std::vector<Described> pointers;
  std::vector<Access> stated;
  bool complete = false;
  for (const size_t index : Matching(launch.kernel)) {
    const Rule& rule = *rules_[index].rule;
    if (rule.form == Rule::Form::kComplete) {
      complete = true;
      continue;
    }
    const absl::StatusOr<std::optional<Access>> access = rule.Evaluate(launch, memory);
    if (!access.ok()) {
      footprint.opaque = absl::StrCat("the rule at ", rules_[index].source,
                                      " does not fit it: ", access.status().message());
      return;
    }
    pointers.push_back({rule.pointer, memory.AllocationAt(*rule.Address(launch))});
    if (!*access) continue;
    Access& added = stated.emplace_back(**access);
    Inherit(pointers.back(), footprint, added);
    if (added.mode == Mode::kReadWrite && added.exact()) {
      Access written = added;
      written.mode = Mode::kWrite;
      added.mode = Mode::kRead;
      stated.push_back(std::move(written));
    }
  }
  std::erase_if(footprint.accesses, [&](const Access& access) {
    return !access.exact() &&
           std::ranges::any_of(pointers, [&](const Described& p) { return p.Owns(access); });
  });
  footprint.accesses.insert(footprint.accesses.end(), stated.begin(), stated.end());
  if (complete) footprint.opaque.clear();
}

std::vector<std::string> Rules::Unused() const {
  std::vector<std::string> sources;
  for (const Listed& listed : rules_) {
    if (!listed.used) sources.push_back(listed.source);
  }
  return sources;
}

}  // namespace racecheck::footprint
