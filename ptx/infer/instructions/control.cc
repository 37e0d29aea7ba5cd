// Branches, exits, barriers and dependency waits. Walker takes the branches.
#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

void Exit(Execution& x) {
  Expr& path = x.threads.state.path;
  path = x.algebra.And(path, x.algebra.Not(x.threads.guard));
}

void Trap(Execution& x) {
  if (x.threads.guard->Has(kAlwaysUnknown)) return;
  if (x.IsRunByAll())
    x.GiveUp("every thread of its PTX traps, as in a stub for another architecture");
  Exit(x);
}

bool FailsAnAssertion(const ptx::Instruction& text) {
  return !text.operands.empty() && text.operands[0].name == "__assertfail";
}

void Barrier(Execution& x) {
  const Step& step = x.step;
  if (step.has_result) return x.AssignUnknown(x.OperandAt(0), kLoaded);
  Expr& waited = x.threads.state.waited;
  if (waited->is_constant() || waited->Has(kUnknown) || !step.Has(Modifier::kSync) ||
      step.Has(Modifier::kWarp) || step.operands.size() != 1 || !x.IsRunByAll()) {
    return;
  }
  // Past a barrier of the whole block, its first thread's wait serves all.
  Replacements first_thread;
  for (const Expr axis : x.device.symbols.thread()) {
    if (!axis->is_constant()) first_thread.push_back({axis, x.algebra.False()});
  }
  waited = x.algebra.Or(waited, x.algebra.Replaced(waited, first_thread));
}

void Wait(Execution& x) {
  x.device.touches.NoteWait(x.threads);
  x.threads.state.waited = x.algebra.Or(x.threads.state.waited, x.threads.guard);
}

void Trigger(Execution& x) { x.device.touches.NoteTrigger(x.threads); }

constexpr Meaning kTable[] = {
    {"bra brx", Always, DoesNothing, Role::kBranch},
    {"ret", Always, DoesNothing, Role::kReturn},
    {"exit", Always, Exit, Role::kExit},
    {"trap", Always, Trap, Role::kTrap},
    {"call", FailsAnAssertion, Trap, Role::kTrap},
    {"bar barrier", Always, Barrier, Role::kBarrier},
    {"griddepcontrol", With<Modifier::kWait>, Wait, Role::kOtherEffect},
    {"griddepcontrol", Always, Trigger, Role::kOtherEffect},
};

}  // namespace

Family Control() { return kTable; }

}  // namespace racecheck::footprint
