// What the stand-ins for cuBLAS and cuBLASLt share. A routine computes nothing: it checks its
// arguments and logs which bytes it would touch.
//
// The library's few constants are stated here, so that building needs the runtime's headers only.
#pragma once

#include <library_types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "capture/log/gemm.h"
#include "capture/probe/virtual/cuda/work.h"

namespace racecheck::virtual_cuda {

enum class BlasStatus : std::uint8_t { kNotInitialized = 1, kInvalidValue = 7 };

// An integer parameter, which is an int, or in an entry point that ends in _64, an int64_t. Either
// takes a whole register or stack slot, so one function serves both.
class BlasInt {
 public:
  operator std::int64_t() const {  // NOLINT(google-explicit-constructor)
    return CurrentEntryPoint().wide ? slot_ : static_cast<std::int32_t>(slot_);
  }

 private:
  std::int64_t slot_;
};

struct BlasHandle {
  std::uint64_t handle = 0;
  Context* context = nullptr;
  cudaStream_t stream = nullptr;
  std::uint64_t workspace = 0;
  std::uint64_t workspace_bytes = 0;
  int device_scalars = 0;  // The pointer mode.
  int atomics = 0;
  int math_mode = 0;
  int multiprocessors = 0;
  int emulation = 0;
};

inline BlasHandle& FindBlas(const void* handle) {
  return Find<BlasHandle>(handle, BlasStatus::kNotInitialized);
}

// A real or complex type.
struct Element {
  std::uint32_t part_bytes = 4;
  std::uint32_t parts = 1;

  std::uint32_t bytes() const { return part_bytes * parts; }
};

Element ElementOf(cudaDataType type);
// The type of alpha and beta, for a cublasComputeType_t and the type of the result.
Element ScalarOf(int compute_type, Element result);
// Reads a scalar on the host. One on the device joins `operands` instead.
log::Scalar ScalarAt(const void* scalar, Element type, bool on_device,
                     std::vector<log::Operand>& operands);
// Drops the operands that are empty, and logs nothing if none is left.
void SubmitRoutine(Stream& stream, log::LibraryCall record, std::vector<log::Operand> operands);

}  // namespace racecheck::virtual_cuda
