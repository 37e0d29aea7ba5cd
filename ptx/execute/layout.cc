#include "ptx/execute/layout.h"

#include <algorithm>
#include <optional>
#include <string>

#include "ptx/execute/cluster.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using Kind = ptx::Operand::Kind;

constexpr size_t kMostFunctions = 4096;
constexpr size_t kMostCallDepth = 256;
constexpr uint64_t kStackBytes = 16 << 10;  // For each thread, if calls recurse or it allocates.
constexpr uint64_t kMostBytes = 512 << 10;  // Of each space. It is CUDA's limit on local memory.
constexpr uint64_t kReservedSharedBytes = 288;  // What cooperative groups count on.

// Hands out offsets in one space.
class Offsets {
 public:
  explicit Offsets(uint64_t first = 0) : next_(first) {}

  uint64_t Add(uint64_t size, uint64_t alignment) {
    alignment = std::min(alignment, kMostBytes);
    const uint64_t offset = (next_ + alignment - 1) / alignment * alignment;
    next_ = std::min(offset + std::min(size, kMostBytes), 2 * kMostBytes);
    return offset;
  }
  uint64_t end() const { return next_; }

 private:
  uint64_t next_;
};

template <typename Visit>
void ForEachSymbol(const ptx::Operand& operand, const Visit& visit) {
  if (operand.kind == Kind::kSymbol) visit(operand.name);
  for (const ptx::Operand& element : operand.elements) ForEachSymbol(element, visit);
}

class Planner {
 public:
  Planner(const Code& code, Program& program) : code_(code), program_(program) {}

  Result<Layout> Plan(std::string_view kernel) && {
    const std::optional<size_t> unit = code_.UnitOf(kernel, 0);
    if (!unit) return Error{"the PTX has no kernel " + std::string(kernel)};
    Visit(*unit, kernel, 0);
    if (error_) return *error_;
    if (!layout_.routines.back().function.is_kernel)
      return Error{std::string(kernel) + " is no kernel"};
    uint64_t local_bytes = recurses_ || allocates_ ? kStackBytes : 0;
    for (Routine& routine : layout_.routines) {
      Place(routine);
      local_bytes += routine.frame->size;
    }
    PlaceDynamicShared();
    if (std::max({local_bytes, shared_.end(), parameters_.end()}) > kMostBytes) {
      return Error{"the variables of " + std::string(kernel) + " are too large for a GPU"};
    }
    program_.local_bytes = local_bytes;
    program_.parameter_bytes = parameters_.end();
    program_.static_shared_bytes = shared_.end() - kSharedBegin;
    return std::move(layout_);
  }

 private:
  void Visit(size_t unit, std::string_view name, size_t depth) {
    const auto [is_done, is_new] = visited_.try_emplace({unit, name}, false);
    recurses_ |= !is_new && !is_done->second;
    if (!is_new || error_) return;
    Result<ptx::Function> function = code_.units()[unit].Parse(name);
    if (!function.ok()) error_ = function.error();
    if (visited_.size() > kMostFunctions || depth > kMostCallDepth) {
      error_ = Error{"the kernel calls too many functions"};
    }
    if (error_) return;
    for (const ptx::Instruction& instruction : function->instructions) {
      if (instruction.opcode == "call") VisitCallees(unit, instruction, depth + 1);
      allocates_ |= instruction.opcode == "alloca";
    }
    is_done->second = true;
    layout_.routines.push_back({std::move(*function), unit});
  }

  void VisitCallees(size_t unit, const ptx::Instruction& call, size_t depth) {
    const auto is_target = [](const ptx::Operand& operand) { return operand.kind != Kind::kList; };
    const auto target = std::ranges::find_if(call.operands, is_target);
    if (target == call.operands.end()) return;
    if (target->kind == Kind::kSymbol) {
      if (const auto found = code_.UnitOf(target->name, unit)) Visit(*found, target->name, depth);
      return;
    }
    recurses_ = true;
    if (std::exchange(has_all_functions_, true)) return;
    for (size_t other = 0; other < code_.units().size(); ++other) {
      for (const auto name : code_.units()[other].device_functions()) Visit(other, name, depth);
    }
  }

  void PlaceShared(const ptx::Variable& variable, uint64_t& offset) {
    if (variable.size != 0) offset = shared_.Add(variable.size, variable.alignment);
    if (variable.size == 0) dynamic_.emplace_back(&variable, &offset);
  }

  // All arrays of unstated length start at one address, after the rest.
  void PlaceDynamicShared() {
    uint64_t alignment = 16;
    for (const auto& [variable, offset] : dynamic_) {
      alignment = std::max(alignment, variable->alignment);
    }
    const uint64_t start = dynamic_.empty() ? shared_.end() : shared_.Add(0, alignment);
    for (const auto& [variable, offset] : dynamic_) *offset = start;
  }

  void PlaceVariables(Routine& routine) {
    const ptx::Function& function = routine.function;
    Frame& frame = *routine.frame;
    Offsets local;
    routine.offsets.resize(function.variables.size());
    for (size_t i = 0; i < function.variables.size(); ++i) {
      const ptx::Variable& variable = function.variables[i];
      uint64_t& offset = routine.offsets[i];
      const bool is_in_signature = i < function.result_count + function.parameter_count;
      const bool is_argument = function.is_kernel && is_in_signature;
      if (variable.space == Space::kShared) PlaceShared(variable, offset);
      if (variable.space == Space::kLocal || variable.space == Space::kParam) {
        offset = (is_argument ? parameters_ : local).Add(variable.size, variable.alignment);
      }
      const Frame::Bytes bytes(offset, variable.space == Space::kParam ? variable.size : 0);
      if (is_argument) program_.parameters.push_back(bytes);
      if (is_in_signature)
        (i < function.result_count ? frame.results : frame.parameters).push_back(bytes);
    }
    frame.size = local.Add(0, Frame::kAlignment);
    const auto place_if_shared = [&](std::string_view name) {
      if (name == Layout::kReservedShared && !layout_.shared_offsets.contains({0, name})) {
        layout_.shared_offsets[{0, name}] = shared_.Add(kReservedSharedBytes, 16);
      }
      const ptx::Variable* variable = code_.units()[routine.unit].FindVariable(name);
      if (variable == nullptr || variable->space != Space::kShared) return;
      const auto [entry, is_new] = layout_.shared_offsets.try_emplace({routine.unit, name});
      if (is_new) PlaceShared(*variable, entry->second);
    };
    for (const ptx::Instruction& instruction : function.instructions) {
      for (const ptx::Operand& operand : instruction.operands)
        ForEachSymbol(operand, place_if_shared);
    }
  }

  void Place(Routine& routine) {
    PlaceVariables(routine);
    Frame& frame = *routine.frame;
    routine.registers = AssignRegisters(routine.function, layout_.registers);
    routine.carry = layout_.registers.Add(1).slot;
    frame.address = Code::AddressOfFunction(routine.function.name);
    const Register allocated = layout_.registers.Add(32);
    frame.allocated = allocated.slot;
    if (routine.function.is_kernel) return;
    const Register base = layout_.registers.Add(64);
    frame.base = base.slot;
    if (!recurses_) return;
    frame.saved = routine.registers.distinct;
    frame.saved.push_back(base);
    frame.saved.push_back(allocated);
  }

  const Code& code_;
  Program& program_;
  Layout layout_;
  std::optional<Error> error_;
  std::map<std::pair<size_t, std::string_view>, bool> visited_;  // Whether its visit is over.
  bool recurses_ = false;
  bool allocates_ = false;
  bool has_all_functions_ = false;
  Offsets shared_{kSharedBegin};
  Offsets parameters_;
  std::vector<std::pair<const ptx::Variable*, uint64_t*>> dynamic_;
};

}  // namespace

Result<Layout> Layout::Of(const Code& code, std::string_view kernel, Program& program) {
  return Planner(code, program).Plan(kernel);
}

const Routine* Layout::Find(const Code& code, std::string_view name, size_t from_unit) const {
  const std::optional<size_t> unit = code.UnitOf(name, from_unit);
  if (!unit) return nullptr;
  const auto found = std::ranges::find_if(routines, [&](const Routine& routine) {
    return routine.unit == unit && routine.function.name == name;
  });
  return found == routines.end() ? nullptr : &*found;
}

}  // namespace racecheck::execute
