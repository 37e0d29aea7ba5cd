#include "ptx/execute/races/load_users.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>

#include "ptx/execute/registers.h"

namespace racecheck::execute {
namespace {

// A value that goes further than this is taken to be used by all.
constexpr size_t kMostRegisters = 48;
constexpr uint32_t kMostStepsBack = 16;

bool OnlyComputes(const ptx::Instruction& instruction) {
  constexpr std::string_view kOpcodes[] = {
      "abs", "add",   "and",  "bfe",  "bfi", "cvt", "div",  "ex2", "fma",  "lg2",
      "mad", "max",   "min",  "mov",  "mul", "neg", "not",  "or",  "prmt", "rcp",
      "rem", "rsqrt", "selp", "setp", "shl", "shr", "sqrt", "sub", "xor"};
  // A carry is a result that no operand names.
  return std::ranges::count(kOpcodes, instruction.opcode) != 0 &&
         ResultOf(instruction) != nullptr &&
         instruction.mnemonic.find(".cc") == std::string_view::npos;
}

// The monitor notes which warps make these.
bool IsNoted(const ptx::Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const bool is_poll =
      opcode == "ld" && instruction.HasAny(ptx::Modifier::kVolatile, ptx::Modifier::kAcquire);
  return instruction.space == ptx::Space::kGlobal &&
         (opcode == "st" || opcode == "atom" || opcode == "red" || is_poll);
}

class Flow {
 public:
  explicit Flow(const ptx::Function& kernel)
      : all_(kernel.instructions), readers_(kernel.registers.size()) {
    for (uint32_t at = 0; at < all_.size(); ++at) {
      const ptx::Instruction& instruction = all_[at];
      if (instruction.guard >= 0) readers_[instruction.guard].push_back(at);
      for (const ptx::Operand& operand : instruction.operands) {
        AddTargets(operand);
        if (&operand == ResultOf(instruction)) continue;
        ForEachRegister(operand, [&](uint32_t index) { readers_[index].push_back(at); });
      }
    }
  }

  // Empty if any warp may use it.
  std::vector<uint32_t> UsersOf(const ptx::Operand& loaded) const {
    std::vector<uint32_t> reached;  // The registers that depend on it.
    const auto reach = [&](uint32_t index) {
      if (std::ranges::count(reached, index) == 0) reached.push_back(index);
    };
    ForEachRegister(loaded, reach);
    std::vector<uint32_t> users;
    for (size_t next = 0; next < reached.size(); ++next) {
      if (reached.size() > kMostRegisters) return {};
      for (const uint32_t at : readers_[reached[next]]) {
        if (OnlyComputes(all_[at])) {
          ForEachRegister(*ResultOf(all_[at]), reach);
          continue;
        }
        const bool is_guard = all_[at].guard == static_cast<int32_t>(reached[next]);
        const std::optional<uint32_t> user = IsNoted(all_[at]) && !is_guard ? at : NotedBefore(at);
        if (!user || users.size() > kMostRegisters) return {};
        users.push_back(*user);
      }
    }
    return users;
  }

 private:
  void AddTargets(const ptx::Operand& operand) {
    if (operand.kind == ptx::Operand::Kind::kLabel) targets_.insert(operand.index);
    for (const ptx::Operand& element : operand.elements) AddTargets(element);
  }

  // An access that every warp has made which comes to this instruction.
  std::optional<uint32_t> NotedBefore(uint32_t at) const {
    const uint32_t first = at - std::min(at, kMostStepsBack);
    while (at > first && !targets_.contains(at)) {
      --at;
      if (all_[at].guard < 0 && IsNoted(all_[at])) return at;
    }
    return std::nullopt;
  }

  const std::vector<ptx::Instruction>& all_;
  std::vector<std::vector<uint32_t>> readers_;  // By register.
  std::set<uint32_t> targets_;                  // Of branches.
};

}  // namespace

std::map<uint32_t, std::vector<uint32_t>> FindUsersOfLoads(const ptx::Function& kernel) {
  const Flow flow(kernel);
  std::map<uint32_t, std::vector<uint32_t>> found;
  for (uint32_t at = 0; at < kernel.instructions.size(); ++at) {
    const ptx::Instruction& load = kernel.instructions[at];
    if (load.opcode != "ld" || load.space != ptx::Space::kGlobal || ResultOf(load) == nullptr)
      continue;
    std::vector<uint32_t> users = flow.UsersOf(*ResultOf(load));
    if (!users.empty()) found.emplace(at, std::move(users));
  }
  return found;
}

}  // namespace racecheck::execute
