#include "ptx/infer/instructions/instruction.h"

#include <string_view>
#include <unordered_map>

namespace racecheck::footprint {
namespace {

using Kind = ptx::Operand::Kind;

struct Family {
  Op op;
  std::string_view opcodes;  // Each followed by a space.
};

// Whatever is not here, such as a texture fetch, makes a launch that reaches it opaque.
constexpr Family kFamilies[] = {
    {Op::kMov, "mov "},
    {Op::kAdd, "add "},
    {Op::kSub, "sub "},
    {Op::kMul, "mul mul24 "},
    {Op::kMad, "mad mad24 fma "},
    {Op::kDiv, "div "},
    {Op::kRem, "rem "},
    {Op::kNeg, "neg "},
    {Op::kAbs, "abs "},
    {Op::kMin, "min "},
    {Op::kMax, "max "},
    {Op::kSqrt, "sqrt "},
    {Op::kRcp, "rcp "},
    {Op::kAnd, "and "},
    {Op::kOr, "or "},
    {Op::kXor, "xor "},
    {Op::kNot, "not "},
    {Op::kCnot, "cnot "},
    {Op::kLop3, "lop3 "},
    {Op::kShl, "shl "},
    {Op::kShr, "shr "},
    {Op::kShf, "shf "},
    {Op::kBfe, "bfe "},
    {Op::kBfi, "bfi "},
    {Op::kPrmt, "prmt "},
    {Op::kPopc, "popc "},
    {Op::kClz, "clz "},
    {Op::kBrev, "brev "},
    {Op::kBfind, "bfind "},
    {Op::kSetp, "setp "},
    {Op::kSet, "set "},
    {Op::kSelp, "selp "},
    {Op::kSlct, "slct "},
    {Op::kCvt, "cvt "},
    {Op::kCvta, "cvta mapa "},
    {Op::kIsspacep, "isspacep "},
    {Op::kShfl, "shfl "},
    {Op::kVote, "vote "},
    {Op::kCalculate,
     "addc subc madc sad fns szext bmsk dp4a dp2a testp copysign rsqrt sin cos lg2 ex2 tanh "
     "activemask match redux elect getctarank createpolicy istypep txq suq mma wgmma ldmatrix "
     "movmatrix mbarrier tcgen05 clusterlaunchcontrol stacksave vadd vsub vabsdiff vmin vmax vshl "
     "vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 "
     "vmin4 vmax4 vset4 "},
    {Op::kIgnore,
     "membar fence prefetch prefetchu applypriority nanosleep pmevent brkpt setmaxnreg stmatrix "
     "stackrestore "},
    {Op::kLoad, "ld ldu "},
    {Op::kStore, "st "},
    {Op::kAtomic, "atom red "},
    {Op::kCopy, "cp "},
    {Op::kMatrix, "wmma "},
    {Op::kDiscard, "discard "},
    {Op::kBarrier, "bar barrier "},
    {Op::kWait, "griddepcontrol "},
    {Op::kCall, "call "},
    {Op::kBranch, "bra brx "},
    {Op::kReturn, "ret "},
    {Op::kExit, "exit "},
    {Op::kTrap, "trap "},
};

Op OpOf(std::string_view opcode) {
  static const auto kOps = [] {
    std::unordered_map<std::string_view, Op> ops;
    for (auto [op, rest] : kFamilies) {
      for (size_t end; (end = rest.find(' ')) != std::string_view::npos;
           rest.remove_prefix(end + 1)) {
        ops[rest.substr(0, end)] = op;
      }
    }
    return ops;
  }();
  const auto found = kOps.find(opcode);
  return found == kOps.end() ? Op::kUnknown : found->second;
}

Type TypeOf(std::string_view name) {
  const uint32_t bits = ptx::BitsOf(name);
  if (bits == 0) return {};
  if (bits == 1) return {Type::Class::kPredicate, bits};
  if (name == "f32" || name == "f64") return {Type::Class::kFloat, bits};
  if (name.find_first_of("fx") != std::string_view::npos) return {Type::Class::kOtherFloat, bits};
  return {name[0] == 's' ? Type::Class::kSigned : Type::Class::kUnsigned, bits};
}

StateSpace SpaceOf(std::string_view name) {
  name = name.substr(0, name.find(':'));
  if (name == "global" || name == "const") return StateSpace::kGlobal;
  if (name == "shared") return StateSpace::kShared;
  if (name == "local") return StateSpace::kLocal;
  return name == "param" ? StateSpace::kParameter : StateSpace::kGeneric;
}

// Tells apart instructions that share an opcode.
Op Refine(const Step& step) {
  const auto& operands = step.instruction->operands;
  switch (step.op) {
    case Op::kCopy: {
      const bool only_waits = step.Has("commit_group") || step.Has("wait_group") ||
                              step.Has("wait_all") || step.Has("arrive") || step.Has("prefetch");
      return only_waits ? Op::kIgnore : Op::kCopy;
    }
    case Op::kMatrix:
      return step.Has("mma") ? Op::kCalculate : Op::kMatrix;
    case Op::kWait:
      return step.Has("wait") ? Op::kWait : Op::kTrigger;
    case Op::kCall: {
      const bool asserts = !operands.empty() && operands[0].name == "__assertfail";
      return asserts ? Op::kTrap : Op::kCall;
    }
    case Op::kStore:
      return step.Has("bulk") ? Op::kIgnore : Op::kStore;  // It clears shared memory.
    default:
      return step.op;
  }
}

}  // namespace

Step Decode(const ptx::Instruction& instruction) {
  Step step = {.instruction = &instruction, .op = OpOf(instruction.opcode())};
  for (const std::string_view modifier : instruction.modifiers()) {
    if (const Type type = TypeOf(modifier); type.bits != 0) {
      if (step.type.bits == 0) step.type = type;
      step.source_type = type;
    } else if (modifier == "v2" || modifier == "v4" || modifier == "v8") {
      step.lanes = modifier[1] - '0';
    } else if (step.space == StateSpace::kGeneric) {
      step.space = SpaceOf(modifier);
    }
  }
  step.op = Refine(step);
  if (!instruction.operands.empty()) {
    const Kind first = instruction.operands[0].kind;
    if (step.op == Op::kCall) {
      step.has_result = first == Kind::kList;
    } else if (step.op == Op::kBarrier) {
      step.has_result = step.Has("red");
    } else if (step.op != Op::kBranch && step.op != Op::kIgnore) {
      step.has_result = first != Kind::kAddress;
    }
  }
  return step;
}

bool HidesSharedStores(const Step& step) {
  const ptx::Instruction& instruction = *step.instruction;
  if (step.op == Op::kCall) return !Prints(step);
  if (step.op == Op::kMatrix) return step.Has("store") && step.space != StateSpace::kGlobal;
  if (instruction.mnemonic.find("cluster") != std::string_view::npos || step.Has("bulk"))
    return true;
  const std::string_view opcode = instruction.opcode();
  return step.op == Op::kUnknown || opcode == "stmatrix" || opcode == "mapa" ||
         opcode == "mbarrier" || opcode == "tcgen05";
}

bool Prints(const Step& step) {
  const auto& operands = step.instruction->operands;
  return step.op == Op::kCall && operands.size() > 1 && operands[1].name == "vprintf";
}

bool HasEffect(const Step& step) {
  if (step.op == Op::kLoad) {
    return step.space == StateSpace::kGeneric || step.space == StateSpace::kGlobal;
  }
  if (step.op == Op::kStore || step.op == Op::kAtomic || step.op == Op::kMatrix) {
    return step.space != StateSpace::kShared || step.follows_shared;
  }
  return step.op > Op::kIgnore;
}

void AddRegisters(const ptx::Operand& operand, std::vector<uint32_t>& registers) {
  if (operand.kind == Kind::kRegister) registers.push_back(operand.index);
  for (const ptx::Operand& element : operand.elements) AddRegisters(element, registers);
}

void AddResults(const Step& step, std::vector<uint32_t>& registers) {
  if (step.has_result) AddRegisters(step.instruction->operands[0], registers);
}

void AddInputs(const Step& step, std::vector<uint32_t>& registers) {
  const ptx::Instruction& instruction = *step.instruction;
  if (instruction.guard >= 0) registers.push_back(instruction.guard);
  const bool moves_data = step.op >= Op::kLoad && step.op <= Op::kMatrix && step.op != Op::kCopy;
  if (step.op == Op::kCalculate || step.op == Op::kBarrier || step.op == Op::kUnknown ||
      step.op == Op::kTrap ||
      (moves_data && step.space == StateSpace::kShared && !step.follows_shared)) {
    return;
  }
  for (size_t i = step.has_result; i < instruction.operands.size(); ++i) {
    const ptx::Operand& operand = instruction.operands[i];
    const bool is_address = operand.kind == Kind::kAddress;
    if (step.op == Op::kCopy && is_address && !step.follows_shared &&
        (i == 0) == (step.space == StateSpace::kShared)) {
      continue;  // The end that is in shared memory.
    }
    const bool keeps_no_value = step.space == StateSpace::kGlobal ||
                                (step.space == StateSpace::kShared && !step.type.is_integer());
    if (step.op == Op::kStore && !is_address && keeps_no_value) continue;
    if (step.op == Op::kAtomic && !is_address && !step.type.is_integer()) continue;
    if (step.op == Op::kMatrix && operand.kind == Kind::kVector) continue;
    AddRegisters(operand, registers);
  }
}

}  // namespace racecheck::footprint
