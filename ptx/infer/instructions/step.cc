#include "ptx/infer/instructions/step.h"

#include <string>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_split.h"
#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

void GivesUnknownValue(Execution& x) {
  if (x.step.has_result) x.AssignUnknown(x.OperandAt(0), kLoaded);
}

void IsNotUnderstood(Execution& x) {
  x.GiveUp("it uses the instruction " + std::string(x.step.opcode) + ", which is not understood");
  GivesUnknownValue(x);
}

// The instructions that touch no global memory, and that nothing is gained by following.
constexpr Meaning kUnfollowed[] = {
    {"addc subc madc sad fns szext bmsk dp4a dp2a testp copysign rsqrt sin cos lg2 ex2 tanh "
     "activemask match redux elect getctarank createpolicy istypep txq suq mma wgmma ldmatrix "
     "movmatrix stacksave vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 "
     "vabsdiff2 vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4",
     Always, GivesUnknownValue, Role::kUnknownValue},
    {"wmma", With<Modifier::kMma>, GivesUnknownValue, Role::kUnknownValue},
    {"mbarrier tcgen05 clusterlaunchcontrol", Always, GivesUnknownValue, Role::kUnknownValue,
     kHidesSharedStores},
    {"membar fence prefetch prefetchu applypriority nanosleep pmevent brkpt setmaxnreg "
     "stackrestore",
     Always, DoesNothing, Role::kIgnored},
    {"stmatrix", Always, DoesNothing, Role::kIgnored, kHidesSharedStores},
};

Meaning MeaningOf(const ptx::Instruction& instruction) {
  static const auto kByOpcode = [] {
    std::unordered_map<std::string_view, std::vector<const Meaning*>> by_opcode;
    for (const Family family : {Family(kUnfollowed), Integers(), Floats(), Comparisons(), Moves(),
                                LoadsAndStores(), BulkCopies(), Control(), Calls()}) {
      for (const Meaning& meaning : family) {
        for (const absl::string_view word : absl::StrSplit(meaning.opcodes, ' ')) {
          by_opcode[{word.data(), word.size()}].push_back(&meaning);
        }
      }
    }
    return by_opcode;
  }();
  if (const auto found = kByOpcode.find(instruction.opcode); found != kByOpcode.end()) {
    for (const Meaning* meaning : found->second) {
      if (meaning->applies(instruction)) return *meaning;
    }
    if (found->second.back()->role == Role::kFormula) return {.run = Gives<NotFollowed>};
  }
  return {{}, Always, IsNotUnderstood, Role::kUnknown, kHidesSharedStores};
}

bool HasResult(const Step& step) {
  if (step.operands.empty() || step.role == Role::kBranch || step.role == Role::kIgnored) {
    return false;
  }
  if (step.role == Role::kCall) return step.operands[0].kind == OperandKind::kList;
  if (step.role == Role::kBarrier) return step.Has(Modifier::kRed);
  return step.operands[0].kind != OperandKind::kAddress;
}

}  // namespace

Step StepOf(ptx::Instruction instruction) {
  const Meaning meaning = MeaningOf(instruction);
  Step step = {std::move(instruction), meaning.role, meaning.run};
  if (step.space == Space::kConst) step.space = Space::kGlobal;
  step.has_result = HasResult(step);
  step.hides_shared_stores =
      meaning.hides_shared_stores ||
      step.HasAny(Modifier::kCluster, Modifier::kSharedCluster, Modifier::kBulk);
  return step;
}

bool HasEffect(const Step& step) {
  if (step.role == Role::kLoad) {
    return step.space == Space::kGeneric || step.space == Space::kGlobal;
  }
  if (step.role == Role::kStore || step.role == Role::kAtomic || step.role == Role::kMatrix) {
    return step.space != Space::kShared || step.follows_shared;
  }
  return step.role > Role::kIgnored;
}

void AddRegisters(const ptx::Operand& operand, std::vector<uint32_t>& registers) {
  if (operand.kind == OperandKind::kRegister) registers.push_back(operand.index);
  for (const ptx::Operand& element : operand.elements) AddRegisters(element, registers);
}

void AddResults(const Step& step, std::vector<uint32_t>& registers) {
  if (step.has_result) AddRegisters(step.operands[0], registers);
}

void AddInputs(const Step& step, std::vector<uint32_t>& registers) {
  if (step.guard >= 0) registers.push_back(step.guard);
  const bool moves_data =
      step.role >= Role::kLoad && step.role <= Role::kMatrix && step.role != Role::kCopy;
  if (step.role == Role::kUnknownValue || step.role == Role::kBarrier ||
      step.role == Role::kUnknown || step.role == Role::kTrap ||
      (moves_data && step.space == Space::kShared && !step.follows_shared)) {
    return;
  }
  for (size_t i = step.has_result; i < step.operands.size(); ++i) {
    const ptx::Operand& operand = step.operands[i];
    const bool is_address = operand.kind == OperandKind::kAddress;
    if (step.role == Role::kCopy && is_address && !step.follows_shared &&
        (i == 0) == (step.space == Space::kShared)) {
      continue;  // The end that is in shared memory.
    }
    const bool keeps_no_value =
        step.space == Space::kGlobal || (step.space == Space::kShared && !step.type.is_integer());
    if (step.role == Role::kStore && !is_address && keeps_no_value) continue;
    if (step.role == Role::kAtomic && !is_address && !step.type.is_integer()) continue;
    if (step.role == Role::kMatrix && operand.kind == OperandKind::kVector) continue;
    AddRegisters(operand, registers);
  }
}

}  // namespace racecheck::footprint
