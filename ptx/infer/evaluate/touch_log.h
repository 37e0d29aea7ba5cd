// Gathers the outcome of an evaluation. What a trial run of a loop does is left out.
#pragma once

#include <cstdint>
#include <string>

#include "ptx/infer/evaluate/budget.h"
#include "ptx/infer/evaluate/evaluate.h"
#include "ptx/infer/evaluate/threads.h"

namespace racecheck::footprint {

class TouchLog {
 public:
  TouchLog(Algebra& algebra, Budget& budget) : algebra_(algebra), budget_(budget) {}

  // For those of the threads that meet `condition`. Only global memory is kept.
  void Add(const Threads& threads, Touch touch, Expr condition);
  // Makes the launch opaque, if any of the threads may exist.
  void GiveUp(const Threads& threads, const std::string& reason);
  void NoteWait(const Threads& threads);
  void NoteTrigger(const Threads& threads);
  void NoteMemoryRead() { result_.read_memory = true; }
  // The touches since size() was `first` are a loop's. `goes_on` is its test.
  void NoteLoop(size_t first, Expr goes_on);

  size_t size() const { return result_.touches.size(); }
  Evaluation Finish() &&;

 private:
  Algebra& algebra_;
  Budget& budget_;
  Evaluation result_;
  size_t first_after_poll_ = SIZE_MAX;  // A touch.
};

}  // namespace racecheck::footprint
