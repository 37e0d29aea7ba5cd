#include "ptx/execute/races/purposes.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "ptx/execute/registers.h"

namespace racecheck::execute {
namespace {

using ptx::Instruction;
using ptx::Operand;
using ptx::Space;

// A value that goes further than this is taken to be used in every way.
constexpr size_t kMostRegisters = 48;
constexpr size_t kMostRegistersOfData = 1024;
constexpr uint32_t kMostSteps = 16;

// The monitor notes which warps make these.
bool IsNoted(const Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const bool is_poll =
      opcode == "ld" && instruction.HasAny(ptx::Modifier::kVolatile, ptx::Modifier::kAcquire);
  return instruction.space == Space::kGlobal &&
         (opcode == "st" || opcode == "atom" || opcode == "red" || is_poll);
}

bool Names(const Operand& operand, uint32_t index) {
  bool names = false;
  ForEachRegister(operand, [&](uint32_t each) { names |= each == index; });
  return names;
}

bool AreSame(const Operand& a, const Operand& b) {
  return a.kind == b.kind && a.index == b.index && a.value == b.value && a.name == b.name &&
         std::ranges::equal(a.elements, b.elements, AreSame);
}

bool MayMeet(Space a, Space b) { return a == b || a == Space::kGeneric || b == Space::kGeneric; }

constexpr uint32_t kAnyVariable = UINT32_MAX;

// By variable, whether its address is taken. If not, only accesses that name it can reach it.
std::vector<bool> FindTakenAddresses(const ptx::Function& function) {
  std::vector<bool> is_taken(function.variables.size());
  for (const Instruction& instruction : function.instructions) {
    for (const Operand& operand : instruction.operands) {
      if (operand.kind == Operand::Kind::kVariable) is_taken[operand.index] = true;
    }
  }
  return is_taken;
}

// That which the address names, if nothing else can reach it.
uint32_t VariableOf(const Operand& address, const std::vector<bool>& is_taken) {
  if (address.elements.empty()) return kAnyVariable;
  const Operand& base = address.elements.front();
  return base.kind == Operand::Kind::kVariable && !is_taken[base.index] ? base.index : kAnyVariable;
}

// Whether it tells which of two registers is the larger.
bool Ranks(const Instruction& instruction) {
  using enum ptx::Modifier;
  const auto is_register = [](const Operand& operand) {
    return operand.kind == Operand::Kind::kRegister;
  };
  return instruction.opcode == "setp" && instruction.operands.size() == 3 &&
         std::ranges::all_of(instruction.operands, is_register) &&
         instruction.HasAny(kLt, kLe, kGt, kGe, kLtu, kLeu, kGtu, kGeu);
}

}  // namespace

Purposes::Purposes(const ptx::Function& function)
    : function_(function),
      all_(function.instructions),
      readers_(function.registers.size()),
      writers_(function.registers.size()),
      is_target_(all_.size() + 1) {
  for (uint32_t at = 0; at < all_.size(); ++at) {
    const Instruction& instruction = all_[at];
    ForEachSource(instruction, [&](uint32_t index) { readers_[index].push_back(at); });
    ForEachResult(instruction, [&](uint32_t index) { writers_[index].push_back(at); });
    ForEachTarget(instruction, [&](uint32_t target) { is_target_[target] = true; });
    if (instruction.Has(ptx::Modifier::kCas) && instruction.operands.size() > 2)
      swaps_.push_back(at);
  }
}

template <typename Visit>
bool Purposes::ForEachUse(uint32_t load, size_t most, const Visit& visit) const {
  std::set<uint32_t> reached;
  std::vector<uint32_t> open;
  const auto reach = [&](uint32_t at) {
    ForEachResult(all_[at], [&](uint32_t index) {
      if (reached.insert(index).second) open.push_back(index);
    });
  };
  for (reach(load); !open.empty() && reached.size() <= most;) {
    const uint32_t index = open.back();
    open.pop_back();
    for (const uint32_t at : readers_[index]) {
      if (OnlyComputes(all_[at])) {
        reach(at);
      } else if (!visit(at, index, reach)) {
        return false;
      }
    }
  }
  return open.empty();
}

std::vector<uint32_t> Purposes::Successors(uint32_t at) const {
  std::vector<uint32_t> next;
  ForEachTarget(all_[at], [&](uint32_t target) { next.push_back(target); });
  const bool leaves = !next.empty() || all_[at].opcode == "ret" || all_[at].opcode == "exit";
  if (!leaves || all_[at].guard >= 0) next.push_back(at + 1);
  std::erase(next, all_.size());
  return next;
}

std::vector<bool> Purposes::LifeOf(uint32_t load, uint32_t value) const {
  std::multimap<uint32_t, uint32_t> predecessors;
  for (std::vector<uint32_t> open = {load}; !open.empty();) {
    const uint32_t at = open.back();
    open.pop_back();
    for (const uint32_t next : Successors(at)) {
      const Operand* result = ResultOf(all_[next]);
      const bool ends = next == load || (result && Names(*result, value) && all_[next].guard < 0);
      if (!ends && !predecessors.contains(next)) open.push_back(next);
      predecessors.emplace(next, at);
    }
  }
  std::vector<bool> life(all_.size());
  for (std::vector<uint32_t> open = readers_[value]; !open.empty();) {
    const uint32_t at = open.back();
    open.pop_back();
    const auto [first, last] = predecessors.equal_range(at);
    if (first == last || life[at]) continue;
    life[at] = true;
    for (const auto& [next, earlier] : std::ranges::subrange(first, last)) {
      if (earlier != load) open.push_back(earlier);
    }
  }
  return life;
}

uint32_t Purposes::Distance(uint32_t load, uint32_t at) const {
  return (at + all_.size() - load) % all_.size();
}

// Adds the instruction, and those that take its result on to verdicts.
bool Purposes::AddComparisons(uint32_t load, uint32_t at, Steps& steps) const {
  const Operand* result = ResultOf(all_[at]);
  if (!OnlyComputes(all_[at]) || all_[at].guard >= 0 || result->kind != Operand::Kind::kRegister) {
    return false;
  }
  if (!steps.try_emplace(Distance(load, at), Comparing{at}).second) return true;
  // A result that goes on to another basic block may meet a later value of the load there.
  uint32_t end = at + 1;
  while (end < std::min<size_t>(all_.size(), at + kMostSteps) && !is_target_[end]) ++end;
  Steps longer = steps;
  const auto goes_on = [&](uint32_t reader) {
    const bool is_near = at < reader && reader < end && (load < at || reader < load);
    return is_near && AddComparisons(load, reader, longer);
  };
  if (steps.size() < kMostSteps && std::ranges::all_of(readers_[result->index], goes_on)) {
    steps = std::move(longer);
    return true;
  }
  steps[Distance(load, at)].verdict = result->index;
  return function_.registers[result->index].is_predicate();
}

// The instruction's other operands must be as they are at the load, or be worked out anew.
bool Purposes::AddSources(uint32_t load, uint32_t at, uint32_t value, const std::vector<bool>& life,
                          Steps& steps) const {
  bool are_known = true;
  ForEachSource(all_[at], [&](uint32_t index) {
    for (const uint32_t writer : writers_[index]) {
      if (!life[writer] || !are_known) continue;
      const bool comes_first = Distance(load, writer) < Distance(load, at);
      if (index != value && comes_first && steps.contains(Distance(load, writer))) continue;
      const Instruction& source = all_[writer];
      const bool is_repeatable =
          source.guard < 0 && VariationOf(source, function_) != Variation::kAny;
      are_known = comes_first && is_repeatable && writers_[index].size() == 1 &&
                  steps.size() < 2 * kMostSteps;
      steps.try_emplace(Distance(load, writer), Comparing{writer});
      are_known = are_known && AddSources(load, writer, value, life, steps);
    }
  });
  return are_known;
}

std::vector<Comparing> Purposes::ComparisonsOf(uint32_t load) const {
  const Operand* result = ResultOf(all_[load]);
  if (result == nullptr || result->kind != Operand::Kind::kRegister) return {};
  const uint32_t value = result->index;
  // Most loads have another use, which shows without a search of the function's paths.
  Steps trial;
  const auto compares = [&](uint32_t at) { return AddComparisons(load, at, trial); };
  if (writers_[value].size() == 1 && !std::ranges::all_of(readers_[value], compares)) return {};
  const std::vector<bool> life = LifeOf(load, value);
  Steps steps;
  for (const uint32_t reader : readers_[value]) {
    if (life[reader] && !AddComparisons(load, reader, steps)) return {};
  }
  for (const auto& [distance, step] : Steps(steps)) {
    if (!AddSources(load, step.instruction, value, life, steps)) return {};
  }
  const auto in_order = std::views::values(steps);
  return {in_order.begin(), in_order.end()};
}

bool Purposes::OnlyChooses(uint32_t at) const {
  const Instruction& user = all_[at];
  const std::vector<uint32_t>& writers = writers_[user.guard];
  if (writers.size() != 1 || !Ranks(all_[writers.front()])) return false;
  if (user.opcode != "bra") return user.opcode == "st";
  const std::vector<uint32_t> next = Successors(at);
  if (next.size() != 2 || next.front() <= at || next.front() - at > kMostSteps) return false;
  // An integer that decides a load may be a flag for what that reads.
  const bool may_load = all_[writers.front()].type.is_f32_or_f64();
  return std::ranges::all_of(all_.subspan(at + 1, next.front() - at - 1), [&](const auto& skipped) {
    return OnlyComputes(skipped) || skipped.opcode == "st" || (may_load && skipped.opcode == "ld");
  });
}

bool Purposes::IsData(uint32_t load) const {
  bool is_stored = false;
  const std::vector<bool> is_taken = FindTakenAddresses(function_);
  std::set<std::pair<Space, uint32_t>> places;  // Through which the value may come back.
  const auto only_moves_it = [&](uint32_t at, uint32_t index, const auto& reach) {
    const Instruction& user = all_[at];
    if (std::cmp_equal(user.guard, index)) return OnlyChooses(at);
    if (user.opcode == "shfl") {
      reach(at);
      return true;
    }
    if (user.opcode != "st" || user.space == Space::kParam || Names(user.operands[0], index)) {
      return false;
    }
    is_stored = true;
    const uint32_t variable = VariableOf(user.operands[0], is_taken);
    if (user.space == Space::kGlobal || !places.emplace(user.space, variable).second) return true;
    for (uint32_t at_load = 0; at_load < all_.size(); ++at_load) {
      const Instruction& other = all_[at_load];
      if (other.opcode != "ld" || other.space == Space::kParam || other.operands.size() < 2)
        continue;
      if (MayMeet(other.space, user.space) && VariableOf(other.operands[1], is_taken) == variable) {
        reach(at_load);
      }
    }
    // Its caller may read it there.
    return function_.is_kernel;
  };
  return ForEachUse(load, kMostRegistersOfData, only_moves_it) && is_stored;
}

bool Purposes::IsGuess(uint32_t load) const {
  if (swaps_.empty() || all_[load].operands.size() < 2) return false;
  const bool is_swapped = std::ranges::any_of(swaps_, [&](uint32_t swap) {
    return AreSame(all_[swap].operands[1], all_[load].operands[1]);
  });
  bool is_guess = false;
  ForEachUse(load, kMostRegisters, [&](uint32_t at, uint32_t index, const auto&) {
    const bool is_compared =
        std::ranges::binary_search(swaps_, at) && Names(all_[at].operands[2], index);
    is_guess = is_compared || (is_swapped && std::cmp_equal(all_[at].guard, index));
    return !is_guess;
  });
  return is_guess;
}

// An access that every warp has made which comes to this instruction.
std::optional<uint32_t> Purposes::NotedBefore(uint32_t at) const {
  const uint32_t first = at - std::min(at, kMostSteps);
  while (at > first && !is_target_[at]) {
    --at;
    if (all_[at].guard < 0 && IsNoted(all_[at])) return at;
  }
  return std::nullopt;
}

std::map<uint32_t, std::vector<uint32_t>> Purposes::UsersOfLoads() const {
  std::map<uint32_t, std::vector<uint32_t>> found;
  for (uint32_t load = 0; load < all_.size(); ++load) {
    if (all_[load].opcode != "ld" || all_[load].space != Space::kGlobal) continue;
    std::vector<uint32_t> users;
    const auto add = [&](uint32_t at, uint32_t index, const auto&) {
      const bool is_guard = std::cmp_equal(all_[at].guard, index);
      const std::optional<uint32_t> user = IsNoted(all_[at]) && !is_guard ? at : NotedBefore(at);
      if (user) users.push_back(*user);
      return user && users.size() <= kMostRegisters;
    };
    if (ForEachUse(load, kMostRegisters, add) && !users.empty()) found[load] = std::move(users);
  }
  return found;
}

}  // namespace racecheck::execute
