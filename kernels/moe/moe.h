// A mixture of experts. Routing stays on the device, so which weights a launch reads depends on
// data, and it declares all the experts as an upper bound. A token's result depends on its own row
// alone, and its experts are added in ascending index.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/launch.h"

namespace racecheck::kernels {

// Keeps each row's k most probable experts, the lower index winning a tie, and scales their
// probabilities to sum to 1.
struct Route {
  Matrix scores;   // [tokens, experts].
  Matrix chosen;   // [tokens, k], kI32, ascending.
  Matrix weights;  // [tokens, k].

  Declaration Declare() const;
  void RunOnCpu() const;
};

// Multiplies by the matrix of each chosen expert, with a workgroup for each choice.
struct ExpertGemm {
  Matrix in;       // [tokens, width], shared by a token's experts; or [tokens * k, width].
  Matrix experts;  // [experts * outputs, width], any floating-point type.
  Matrix chosen;   // [tokens * k, 1], kI32.
  Matrix out;      // [tokens * k, outputs].

  Declaration Declare() const;
  int Workgroups() const { return static_cast<int>(out.rows); }
  std::vector<Step> DeclareWorkgroup(int choice) const;
  void RunStep(int choice, int step, LocalMemory& local) const;
};

// out = sum of weights * routed, + sigmoid(shared_gate) * shared.
struct CombineExperts {
  Matrix routed;       // [tokens * k, width].
  Matrix weights;      // [tokens, k].
  Matrix shared;       // [tokens, width].
  Matrix shared_gate;  // [tokens, 1].
  Matrix out;          // [tokens, width].

  Declaration Declare() const;
  void RunOnCpu() const;
};

}  // namespace racecheck::kernels
