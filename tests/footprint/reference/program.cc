#include "tests/footprint/reference/program.h"

#include <algorithm>
#include <bit>

namespace racecheck::reference {
namespace {

using Kind = ptx::Operand::Kind;

// clang-format off
const std::map<std::string_view, Op> kOps = {
    {"add", Op::kAdd}, {"sub", Op::kSub}, {"mul", Op::kMul}, {"mad", Op::kMad}, {"fma", Op::kMad},
    {"div", Op::kDiv}, {"rem", Op::kRem}, {"min", Op::kMin}, {"max", Op::kMax}, {"abs", Op::kAbs},
    {"neg", Op::kNeg}, {"and", Op::kAnd}, {"or", Op::kOr}, {"xor", Op::kXor}, {"not", Op::kNot},
    {"cnot", Op::kCnot}, {"shl", Op::kShl}, {"shr", Op::kShr}, {"shf", Op::kShf},
    {"lop3", Op::kLop3}, {"prmt", Op::kPrmt}, {"bfe", Op::kBfe}, {"bfi", Op::kBfi},
    {"bfind", Op::kBfind}, {"brev", Op::kBrev}, {"popc", Op::kPopc}, {"clz", Op::kClz},
    {"szext", Op::kSzext}, {"bmsk", Op::kBmsk}, {"dp4a", Op::kDp4a}, {"selp", Op::kSelp},
    {"rcp", Op::kRcp}, {"sqrt", Op::kSqrt}, {"cvt", Op::kCvt}, {"cvta", Op::kCvta},
    {"isspacep", Op::kIsspacep}, {"mul24", Op::kMul24}, {"mad24", Op::kMad24}, {"mov", Op::kMov},
    {"setp", Op::kSetp}, {"set", Op::kSet}, {"addc", Op::kCarry}, {"subc", Op::kCarry},
    {"madc", Op::kCarry},
    {"sin", Op::kData}, {"cos", Op::kData}, {"ex2", Op::kData}, {"lg2", Op::kData},
    {"tanh", Op::kData}, {"rsqrt", Op::kData}, {"copysign", Op::kData}, {"testp", Op::kData},
    {"mma", Op::kData}, {"ldmatrix", Op::kData}, {"movmatrix", Op::kData},
    {"createpolicy", Op::kData}, {"mbarrier", Op::kTrue},
    {"membar", Op::kNothing}, {"fence", Op::kNothing}, {"prefetch", Op::kNothing},
    {"nanosleep", Op::kNothing}, {"stmatrix", Op::kNothing},
    {"ld", Op::kLoad}, {"ldu", Op::kLoad}, {"st", Op::kStore}, {"atom", Op::kAtomic},
    {"red", Op::kAtomic}, {"wmma", Op::kMatrix}, {"cp", Op::kCopy},
    {"bra", Op::kBranch}, {"brx", Op::kIndexedBranch}, {"call", Op::kCall}, {"ret", Op::kReturn},
    {"exit", Op::kExit}, {"trap", Op::kTrap}, {"griddepcontrol", Op::kGridWait},
    {"bar", Op::kBarrier}, {"barrier", Op::kBarrier}, {"shfl", Op::kWarp}, {"vote", Op::kWarp},
    {"activemask", Op::kWarp}, {"elect", Op::kWarp},
};

const std::map<std::string_view, Flag> kFlags = {
    {"hi", kHi}, {"wide", kWide}, {"sat", kSat}, {"shared", kShared}, {"shared::cta", kShared},
    {"shared::cluster", kShared}, {"to", kTo}, {"l", kLeft}, {"clamp", kClamp},
    {"shiftamt", kShiftAmount}, {"rni", kNearest}, {"rmi", kDown}, {"rpi", kUp}, {"rzi", kToZero},
    {"and", kWithAnd}, {"or", kWithOr}, {"xor", kWithXor},
};

const std::map<std::string_view, uint8_t> kOutcomes = {
    {"lt", 1}, {"lo", 1}, {"eq", 2}, {"le", 3}, {"ls", 3}, {"gt", 4}, {"hi", 4}, {"ne", 5},
    {"ge", 6}, {"hs", 6}, {"num", 7}, {"nan", 8}, {"ltu", 9}, {"equ", 10}, {"leu", 11},
    {"gtu", 12}, {"neu", 13}, {"geu", 14},
};

// In the order of Thread::ids.
constexpr std::string_view kThreadIds[] = {
    "%tid.x", "%tid.y", "%tid.z", "%laneid", "%warpid", "%lanemask_lt"};
// clang-format on

uint64_t Append(uint64_t& end, const ptx::Variable& variable) {
  const uint64_t start = (end + variable.alignment - 1) / variable.alignment * variable.alignment;
  end = start + variable.size;
  return start;
}

Type NamedType(std::string_view name) {
  const uint32_t bits = ptx::TypeOf(name).bits;
  if (name == "f32" || name == "f64") return {'f', bits};
  const bool plain = name.find_first_not_of("0123456789", 1) == std::string_view::npos;
  return {name == "pred" || (plain && name[0] != 'f') ? name[0] : 'h', bits};
}

Op OpOf(const ptx::Instruction& text, const Step& step) {
  const auto named = kOps.find(text.opcode);
  const Op op = named == kOps.end() ? Op::kUnknown : named->second;
  const bool on_halves = step.type.kind == 'h' || step.source_type.kind == 'h';
  if (on_halves && op <= Op::kSet && op != Op::kMov) return Op::kData;
  if (Names(text, "cc")) return Op::kCarry;
  if (op == Op::kGridWait && !Names(text, "wait")) return Op::kNothing;
  if (op == Op::kBarrier && Names(text, "warp")) return Op::kWarp;
  if (op == Op::kMatrix && Names(text, "mma")) return Op::kData;
  if (op == Op::kCopy) {
    const bool moves = text.operands.size() >= 2 && text.operands[1].kind == Kind::kAddress;
    if (!moves) return Op::kNothing;
    if (Names(text, "bulk")) return Names(text, "tensor") ? Op::kTensorCopy : Op::kBulkCopy;
  }
  return op;
}

bool HasResult(const ptx::Instruction& text, Op op) {
  if (text.operands.empty() || text.operands[0].kind == Kind::kAddress) return false;
  if (text.opcode == "bar" || text.opcode == "barrier") return Names(text, "red");
  return op != Op::kNothing && op != Op::kBranch && op != Op::kIndexedBranch && op != Op::kCall;
}

}  // namespace

std::vector<std::string_view> ModifiersOf(const ptx::Instruction& text) {
  std::vector<std::string_view> parts;
  for (size_t dot = text.mnemonic.find('.'); dot != std::string_view::npos;) {
    const size_t next = text.mnemonic.find('.', dot + 1);
    const std::string_view part = text.mnemonic.substr(0, next).substr(dot + 1);
    parts.push_back(part.substr(0, part.find_first_of(" \t\r\n")));
    dot = next;
  }
  return parts;
}

bool Names(const ptx::Instruction& text, std::string_view modifier) {
  return text.mnemonic.find(modifier) != std::string_view::npos &&
         std::ranges::count(ModifiersOf(text), modifier) != 0;
}

Program::Program(std::span<const ptx::Module> modules, const footprint::Launch& launch,
                 const footprint::Memory& memory)
    : modules_(modules), launch_(launch), memory_(memory) {
  if (Load(launch.kernel) == nullptr) throw Stop{absl::NotFoundError("there is no such kernel")};
}

const Routine* Program::Load(std::string_view name) {
  for (const Routine& routine : routines_) {
    if (routine.function.name == name) return &routine;
  }
  const auto module = std::ranges::find_if(modules_, [&](auto& m) { return m.Defines(name); });
  if (module == modules_.end()) return nullptr;
  Result<ptx::Function> function = module->Parse(name);
  if (!function.ok()) throw Stop{absl::InvalidArgumentError(function.error().message)};
  Routine& routine = routines_.emplace_back(Routine{std::move(*function)});
  const uint32_t arguments = routine.function.is_kernel ? routine.function.parameter_count : 0;
  for (const ptx::Variable& variable : routine.function.variables) {
    const size_t index = routine.addresses.size();
    if (index < arguments) {
      if (index >= launch_.arguments.size() || launch_.arguments[index].size() != variable.size) {
        throw Stop{absl::InvalidArgumentError("the arguments do not fit the kernel")};
      }
      uint64_t end = arguments_.size();
      arguments_.resize(Append(end, variable));
      routine.addresses.push_back({.value = kArgumentWindow + arguments_.size()});
      arguments_ += launch_.arguments[index];
    } else if (variable.space <= ptx::Space::kLocal) {
      routine.addresses.push_back({Source::Kind::kFrame, 0, Append(routine.frame_bytes, variable)});
    } else {
      routine.addresses.push_back({.value = AddressOf(variable)});
    }
  }
  for (const ptx::Instruction& instruction : routine.function.instructions) {
    routine.steps.push_back(Decode(routine, instruction));
  }
  return &routine;
}

uint64_t Program::AddressOf(const ptx::Variable& variable) {
  const auto [place, is_new] = placed_.try_emplace(&variable);
  if (!is_new) return place->second;
  if (variable.space == ptx::Space::kShared) {
    place->second = variable.size == 0 ? kDynamicSharedOffset : Append(shared_bytes_, variable);
  } else {
    const auto known = memory_.Variable(variable.name);
    place->second = known ? known->address : kUnplacedWindow + Append(unplaced_bytes_, variable);
  }
  return place->second;
}

Source Program::Symbol(std::string_view name) {
  if (const auto* id = std::ranges::find(kThreadIds, name); id != std::end(kThreadIds)) {
    return {Source::Kind::kThread, static_cast<uint32_t>(id - kThreadIds)};
  }
  const uint32_t axis = name.back() - 'x';
  if (name.starts_with("%ctaid.")) return {Source::Kind::kBlock, axis};
  if (name.starts_with("%nctaid.")) return {.value = launch_.grid.at(axis)};
  if (name.starts_with("%ntid.")) return {.value = launch_.block.at(axis)};
  if (name == "WARP_SZ") return {.value = 32};
  if (name == "%dynamic_smem_size") return {.value = launch_.dynamic_shared_bytes};
  for (const ptx::Module& module : modules_) {
    if (const ptx::Variable* variable = module.FindVariable(name))
      return {.value = AddressOf(*variable)};
  }
  return {};  // A clock, or a function's address.
}

void Program::Flatten(const Routine& routine, const ptx::Operand& operand, Step& step) {
  const size_t first = step.sources.size();
  switch (operand.kind) {
    case Kind::kRegister:
      step.sources.push_back(
          {operand.negated ? Source::Kind::kNegatedPredicate : Source::Kind::kRegister,
           operand.index});
      return;
    case Kind::kLabel:
      step.sources.push_back({.value = operand.index});
      return;
    case Kind::kFloat:
      if (operand.index == 64 && step.source_type.bits == 32) {
        const auto narrow = static_cast<float>(std::bit_cast<double>(operand.value));
        step.sources.push_back({.value = std::bit_cast<uint32_t>(narrow)});
        return;
      }
      [[fallthrough]];
    case Kind::kInteger:
      step.sources.emplace_back();
      break;
    case Kind::kVariable:
      step.sources.push_back(routine.addresses[operand.index]);
      break;
    case Kind::kSymbol:
      step.sources.push_back(Symbol(operand.name));
      break;
    case Kind::kAddress:
    case Kind::kVector:
    case Kind::kList:
      for (const ptx::Operand& element : operand.elements) Flatten(routine, element, step);
      if (operand.kind != Kind::kAddress) return;
  }
  step.sources[first].value += operand.value;
}

Step Program::Decode(const Routine& routine, const ptx::Instruction& instruction) {
  Step step{.text = &instruction};
  for (const std::string_view modifier : ModifiersOf(instruction)) {
    if (ptx::TypeOf(modifier).bits != 0) {
      step.source_type = NamedType(modifier);
      if (step.type.bits == 0) step.type = step.source_type;
    }
    if (kFlags.contains(modifier)) step.flags |= 1U << kFlags.at(modifier);
    if (kOutcomes.contains(modifier)) step.outcomes = kOutcomes.at(modifier);
  }
  step.op = OpOf(instruction, step);

  std::span<const ptx::Operand> operands = instruction.operands;
  if (HasResult(instruction, step.op)) {
    const auto spare = static_cast<uint32_t>(routine.function.registers.size());
    for (const ptx::Operand& result :
         operands[0].kind == Kind::kVector ? std::span(operands[0].elements) : operands.first(1)) {
      step.results.push_back(result.kind == Kind::kRegister ? result.index : spare);
    }
    operands = operands.subspan(1);
  }
  // A call's sources are the addresses of its results and then of its arguments.
  for (const ptx::Operand& operand : operands) {
    if (step.op != Op::kCall || operand.kind == Kind::kList) {
      Flatten(routine, operand, step);
    } else if (operand.kind == Kind::kSymbol && step.callee == nullptr) {
      step.callee = Load(operand.name);
      if (operand.name == "vprintf") step.op = Op::kNothing;
      if (operand.name == "__assertfail") step.op = Op::kTrap;
    }
  }
  if (step.op == Op::kCall && step.callee == nullptr) step.op = Op::kUnknown;
  return step;
}

}  // namespace racecheck::reference
