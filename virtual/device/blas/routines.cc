#include "virtual/device/blas/routines.h"

#include <cstring>
#include <list>
#include <new>
#include <utility>

#include "virtual/device/blas/evaluate.h"
#include "virtual/device/blas/footprints.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/touches.h"

namespace racecheck::virtual_gpu {
namespace {

using api::Formula;
using api::Matrix;
using log::Execution;
using log::Touch;

// Finds all that one run would touch, and then evaluates its formula or skips it.
class RoutineRun {
 public:
  explicit RoutineRun(const Formula& formula) : formula_(formula) {}

  void Run(const Receipt& receipt, bool is_opaque) {
    if (receipt.must_skip()) Refuse(Execution::kUnknownInput);
    if (formula_.why_not != nullptr) Refuse(Execution::kSkipped, formula_.why_not);
    writes_anywhere_ = is_opaque;
    Survey();
    const double steps = StepsOf(formula_);
    if (steps > static_cast<double>(StepsAllowedForOneLaunch())) Refuse(Execution::kTooCostly);
    Values values = receipt.NoValuesYet();
    if (outcome_ == Execution::kRan) Compute(steps, values);

    for (const Touch& touch : touches_) {
      if (touch.mode != Touch::kWrite) continue;
      if (outcome_ == Execution::kRan) MarkKnown(touch);
      if (outcome_ != Execution::kRan) MarkUnknown(touch);
    }
    if (writes_anywhere_) TheMemoryMap().MarkUnknown(geometry::kEverywhere);
    if (lacks_table_) behind_tables_.clear();
    const std::string_view bytes(reinterpret_cast<const char*>(behind_tables_.data()),
                                 behind_tables_.size() * sizeof(Touch));
    receipt.Log({.outcome = outcome_, .touches = static_cast<std::uint32_t>(behind_tables_.size())},
                {bytes, reason_}, &values);
  }

 private:
  // The first reason stands.
  void Refuse(Execution::Outcome outcome, std::string_view reason = {}) {
    if (outcome_ != Execution::kRan) return;
    outcome_ = outcome;
    reason_ = reason;
  }

  void Survey() {
    Formula& f = formula_;
    for (api::Factor* factor :
         {&f.alpha, &f.beta, &f.scale_a, &f.scale_b, &f.scale_c, &f.scale_d}) {
      Fetch(*factor);
    }
    const bool drops_product = f.alpha.is_zero() && f.kind != Formula::Kind::kScale;
    if (drops_product) f.a.rows = f.b.rows = 0;
    if (f.kind == Formula::Kind::kSolve ? drops_product : f.beta.is_zero()) f.c.rows = 0;
    for (Matrix* input : {&f.a, &f.b, &f.c, &f.bias}) Use(*input, Touch::kRead, f.batch);
    if (f.kind == Formula::Kind::kSwap) {
      Use(f.d, Touch::kRead, f.batch);
      Use(f.a, Touch::kWrite, f.batch);
    }
    if (!f.returns_to_host) Use(f.d, Touch::kWrite, f.batch);
    Use(f.largest, Touch::kWrite, 1);
  }

  // False if the bytes cannot be used.
  bool Use(const Touch& touch) {
    touches_.push_back(touch);
    if (!IsLive(touch)) {
      Refuse(Execution::kSkipped, "an operand lies outside the memory that is allocated");
      return false;
    }
    if (touch.mode == Touch::kWrite || IsKnown(touch)) return true;
    Refuse(Execution::kUnknownInput);
    return false;
  }

  // One that cannot be read counts as 1.
  void Fetch(api::Factor& factor) {
    if (factor.on_device == 0) return;
    if (!Use({.address = factor.on_device, .run_bytes = factor.type.bytes()})) {
      factor = {};
      return;
    }
    const auto open = HoldMemoryOpen(factor.on_device, factor.type.bytes());
    std::memcpy(factor.bits.data(), reinterpret_cast<const void*>(factor.on_device),
                factor.type.bytes());
  }

  void Use(Matrix& matrix, Touch::Mode mode, std::int64_t batch) {
    if (matrix.empty() || batch == 0) return;
    if (!matrix.is_table) {
      Use(FootprintOf(matrix, batch, mode));
      return;
    }
    const Touch table = FootprintOf({matrix.address, {api::Number::kU64}, batch}, 1, Touch::kRead);
    if (!Use(table)) {
      lacks_table_ = true;
      writes_anywhere_ |= mode == Touch::kWrite;
      return;
    }
    // It goes by a copy, since a result may overwrite the table after that has been checked.
    std::vector<Address>& starts = tables_.emplace_back(batch);
    const auto open = HoldMemoryOpen(table.address, table.run_bytes);
    std::memcpy(starts.data(), reinterpret_cast<const void*>(table.address), table.run_bytes);
    matrix.address = reinterpret_cast<Address>(starts.data());
    for (const Touch& touch : FootprintsAt(starts, matrix, mode)) {
      Use(touch);
      behind_tables_.push_back(touch);
    }
  }

  void Compute(double steps, Values& values) {
    std::vector<std::shared_ptr<void>> open;
    open.reserve(touches_.size() + 1);
    for (const Touch& touch : touches_) {
      open.push_back(HoldMemoryOpen(touch.address, HullOf(touch).size()));
    }
    if (formula_.returns_to_host) {
      open.push_back(HoldMemoryOpen(formula_.d.address, formula_.d.type.bytes()));
    }
    NoteSteps(static_cast<std::uint64_t>(steps));
    Hash(Touch::kRead, values);
    try {
      Evaluate(formula_, NoteProgress);
    } catch (const std::bad_alloc&) {
      Refuse(Execution::kSkipped, "the host has too little memory to compute it");
    }
    Hash(Touch::kWrite, values);
    if (!formula_.returns_to_host) return;
    const Touch result = {formula_.d.address, formula_.d.type.bytes()};
    values.AddCopy(result, HullOf(result), /*is_to_host=*/true);
  }

  void Hash(Touch::Mode mode, Values& values) const {
    for (const Touch& touch : touches_) {
      if (touch.mode == mode) values.Add(touch);
    }
  }

  Formula formula_;
  std::list<std::vector<Address>> tables_;
  std::vector<Touch> touches_;
  std::vector<Touch> behind_tables_;
  bool lacks_table_ = false;
  bool writes_anywhere_ = false;
  Execution::Outcome outcome_ = Execution::kRan;
  std::string_view reason_;
};

}  // namespace

Executor::Step StepOf(const api::LibraryWork& routine, const Receipt& receipt) {
  const bool is_opaque = (routine.record.flags & log::LibraryCall::kOpaque) != 0;
  return [formula = routine.formula, is_opaque, receipt](Executor::Urgency) {
    constexpr Formula kUnknown = {.why_not = "the virtual device does not know what it computes"};
    RoutineRun(formula ? *formula : kUnknown).Run(receipt, is_opaque);
    return Executor::Progress::kDone;
  };
}

}  // namespace racecheck::virtual_gpu
