// How a framework's adapter gives a virtual device the results of kernels that have no PTX: it
// computes their whole op on the CPU, when the device reaches the end of that op.
//
// The adapter is compiled on the user's machine, so only plain values cross.
#pragma once

#include <cstdint>
#include <span>

#include "capture/log/framework_records.h"

namespace racecheck::api {

struct Substitute {
  struct Failure {
    const char* reason = nullptr;    // A clause, which lasts until the next call. Null: none.
    bool is_programs_fault = false;  // A GPU's kernel would have failed an assertion.
  };

  // The views that one run uses. They last until the next call.
  struct Selection {
    std::span<const log::TensorUse> tensors;
    std::span<const log::TensorAxis> axes;
    Failure failure;  // With one, the views are those that it had come to.
  };

  // The ops whose launches it stands for: its own, and those inside it that could not be computed.
  std::span<const std::uint32_t> operations;
  std::span<const log::TensorUse> tensors;
  std::span<const log::TensorAxis> axes;
  double multiply_adds = 0;  // Beyond what the tensors' sizes suggest.
  // Any thread may call these two, and a graph calls them at each launch. The first is only for an
  // op that can say which parts of `tensors` their present values pick. It writes nothing.
  Selection (*select)(void* state) = nullptr;
  Failure (*compute)(void* state) = nullptr;
  void (*release)(void* state) = nullptr;
  void* state = nullptr;
  const char* why_not = nullptr;  // If it is set, the four above are not.
};

}  // namespace racecheck::api

// The virtual CUDA device exports these. On a GPU they are null.
extern "C" {
// Whether launches of this op are waiting for a substitute. The calling thread then owes one.
__attribute__((weak, visibility("default"))) bool racecheck_virtual_awaits(std::uint32_t operation);
__attribute__((weak, visibility("default"))) void racecheck_virtual_substitute(
    const racecheck::api::Substitute* substitute);
}
