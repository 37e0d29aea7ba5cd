// Runs a kernel once for all its threads, on expressions instead of numbers.
//
// The arguments are constants, so the branches that they decide fall away. Both sides of any other
// branch are run and their results merged. A loop is run once with a counter as a further variable,
// or unrolled where its registers do not move in equal steps. The outcome is a list of touches: an
// address and the condition under which it is used.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/algebra/solver.h"
#include "ptx/infer/algebra/trip_count.h"
#include "ptx/infer/evaluate/cells.h"
#include "ptx/infer/evaluate/shared_memory.h"
#include "ptx/infer/footprint.h"
#include "ptx/infer/library.h"

namespace racecheck::footprint {

struct Touch {
  Mode mode = Mode::kRead;
  Expr address = nullptr;
  Expr condition = nullptr;
  uint32_t bytes = 0;
  Doubt doubt = Doubt::kNone;
  Atomic atomic;
  AtomicScope scope = AtomicScope::kDevice;
  bool before_wait = true;
  Hoisted hoisted = Hoisted::kNothing;
  Expr counter = nullptr;  // Of the innermost loop around it.
  double points = 0;       // The threads times the iterations that the variables range over.
};

struct Evaluation {
  std::vector<Touch> touches;
  uint32_t newest_coordinate = 0;  // The id after which variables are not those of a thread.
  bool waits = false;
  bool triggers_before_wait = false;
  bool read_memory = false;  // So the result holds for this launch only.
  std::string opaque;
};

// Which aligned words of each argument are pointers.
using PointerWords = std::vector<std::vector<bool>>;

class Evaluator {
 public:
  // Without `unrolls` it is faster, and less exact.
  Evaluator(Algebra& algebra, Library& library, const Launch& launch, const Memory& memory,
            bool unrolls)
      : algebra_(algebra),
        solver_(algebra, memory),
        shared_(algebra, solver_),
        library_(library),
        launch_(launch),
        memory_(memory),
        unrolls_(unrolls) {}

  // Nothing if it takes more than `budget` of the algebra's steps.
  std::optional<Evaluation> Run(Library::Code kernel, const PointerWords& pointers,
                                uint64_t budget);

 private:
  // What threads carry into a block.
  struct State {
    Expr path = nullptr;  // Which threads, of those in the scope.
    Expr waited = nullptr;
    std::vector<Expr> registers;  // Those of Block::live. Null if never assigned.
    Cells cells;
  };
  using Arrivals = std::map<uint32_t, State>;  // By block.

  struct Frame {
    Library::Code code;
    std::vector<Expr> registers;
    std::vector<Expr> variables;  // Their addresses.
    int depth = 0;
  };

  // The loops that are being run with a counter.
  struct Scope {
    Expr condition = nullptr;
    Expr counter = nullptr;
    double points = 0;
    bool is_trial = false;  // It is run only to see how its registers move.
  };

  struct Carried;
  struct Trial;

  // evaluator.cc: blocks, branches and calls.
  std::optional<State> RunFunction(State state);
  Arrivals RunBlocks(uint32_t loop, uint32_t first, State state);
  Arrivals RunBlock(uint32_t index, State state);
  void Leave(const Block& block, Arrivals& arrivals);
  void Send(uint32_t block, Expr path, Arrivals& arrivals);
  void Arrive(uint32_t block, State state, Arrivals& arrivals);
  void Execute(const Step& step);
  void Call(const Step& step);
  void Synchronize(const Step& step);
  Expr Active();  // The threads and iterations that run the current instruction.
  bool MayHold(Expr condition);
  bool Stopped() const;
  void GiveUp(const std::string& reason);

  // runtime_calls.cc
  bool CallRuntime(const Step& step, std::string_view name);
  Expr PointerArgument(const Step& step, size_t position);
  void ReadPrintedStrings(const Step& step);

  // loops.cc
  Arrivals RunLoop(uint32_t header, State state);
  Trial Try(uint32_t header, const State& entry);
  void FindRules(Trial& trial);
  Expr GuessLoosely(const Carried& carried, Expr counter);
  Arrivals Summarize(uint32_t header, State entry, const Trial& trial);
  Expr Reaches(const Trips& trips, Expr counter, Traits doubt);
  Arrivals AfterLastIteration(Arrivals exits, Expr goes_on, Expr counter, Expr last);
  static std::vector<Expr*> ValuesOf(State& state);

  // operands.cc
  bool IsPredicate(uint32_t index) const;
  const ptx::Operand& OperandAt(const Step& step, size_t position);
  Expr Bits(const ptx::Operand& operand, Type type);  // Congruent to its value.
  Expr Bits(const Step& step, size_t position) {
    return Bits(OperandAt(step, position), step.type);
  }
  Expr Value(const Step& step, size_t position, Type type);
  Expr Condition(const ptx::Operand& operand);
  Expr Symbol(std::string_view name);
  Expr SpecialRegister(std::string_view name);
  Expr Lane();
  Expr AddressOfVariable(uint32_t index);
  Expr OffsetOfShared(const ptx::Variable& variable);
  Expr AddressOf(const ptx::Operand& operand);
  void Assign(const ptx::Operand& target, Expr value);
  void AssignCondition(const ptx::Operand& target, Expr condition);
  void AssignUnknown(const ptx::Operand& target, Traits traits);
  void SetRegister(const ptx::Operand& target, Expr value);
  Expr UnknownOf(uint32_t bits, Traits traits);

  // arithmetic.cc. A null result is unknown.
  void Calculate(const Step& step);
  Expr Integer(const Step& step);
  Expr Product(const Step& step);
  Expr Division(const Step& step);
  Expr Shift(const Step& step);
  Expr BitField(const Step& step);
  Expr Permutation(const Step& step);
  Expr Float(const Step& step);
  Expr Conversion(const Step& step);
  Expr Logic(const Step& step);
  Expr Comparison(const Step& step);
  Expr Shuffle(const Step& step);
  bool Move(const Step& step);
  Traits TraitsOfInputs(const Step& step);

  // memory.cc
  void Load(const Step& step);
  void Store(const Step& step);
  void Update(const Step& step);
  Expr ReadPrivate(Expr address, uint32_t bytes);
  void WritePrivate(Expr address, Cell cell);
  void Record(Touch touch, Expr condition);
  void RecordLanes(const Step& step, const ptx::Operand& values, Touch touch);
  Expr SharedOffset(StateSpace space, Expr address);
  void WriteShared(const Step& step, Expr address, Cell cell);

  // bulk.cc
  void Copy(const Step& step);
  void CopyTensor(const Step& step, const ptx::Operand& tensor, Touch touch);
  std::optional<TensorMap> TensorMapAt(Expr descriptor);
  void Matrix(const Step& step);

  Algebra& algebra_;
  Solver solver_;
  SharedMemory shared_;
  Library& library_;
  const Launch& launch_;
  const Memory& memory_;
  bool unrolls_;
  uint64_t deadline_ = 0;
  bool failed_ = false;

  std::array<Expr, 3> thread_ = {};
  std::array<Expr, 3> block_ = {};
  Expr on_chip_ = nullptr;
  Cells arguments_;
  std::map<std::string_view, Expr> globals_;
  std::map<const ptx::Variable*, Int> shared_offsets_;
  std::map<std::tuple<const Program*, int, uint32_t>, Expr> locals_;  // Also by depth of call.

  Frame* frame_ = nullptr;
  Scope scope_;
  State state_;           // Its registers are in the frame.
  Expr guard_ = nullptr;  // Of the current instruction.
  uint64_t indexed_stores_ = 0;
  std::optional<size_t> first_after_poll_;  // A touch.
  Evaluation result_;
};

// The operator and type of an atomic instruction, with the values of trace.proto.
Atomic AtomicOf(const Step& step);
AtomicScope ScopeOf(const Step& step);

}  // namespace racecheck::footprint
