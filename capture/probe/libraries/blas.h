// What the interposers of cuBLAS and rocBLAS share. Only GEMM is modelled. The kernels of any other
// routine are seen by the runtime's probe, as those of the program are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "capture/log/gemm.h"
#include "capture/probe/libraries/interposed.h"

namespace racecheck::libraries {

// A GEMM as it was called. A size of 0 bytes stands for a type that we do not know.
struct GemmCall {
  struct Scalar {
    const void* address;
    std::uint32_t bytes;
  };
  Handle handle;
  log::Gemm gemm;
  Scalar alpha, beta;
  log::GemmMatrix d;  // Where the result goes, if not to C.
};

// Logs the call if `status` is success, and returns that.
int LogGemm(Interposed& call, int status, GemmCall gemm);

// With a null address, the handle has no workspace of the program's any more.
void SetWorkspace(Handle handle, const void* address, std::size_t size);

// The routines for one type. `none` is the value of "not transposed".
#define RACECHECK_GEMMS(plain, batched, strided, bytes, none)                                     \
  RACECHECK_EXPORT int plain(Handle h, int op_a, int op_b, int m, int n, int k, void* alpha,      \
                             void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc) {  \
    Interposed call(#plain);                                                                      \
    return LogGemm(call,                                                                          \
                   call.Forward(h, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),     \
                   {h,                                                                            \
                    GemmOf(m, n, k, {a, bytes, lda, 0, op_a != (none)},                           \
                           {b, bytes, ldb, 0, op_b != (none)}, {c, bytes, ldc}),                  \
                    {alpha, bytes},                                                               \
                    {beta, bytes}});                                                              \
  }                                                                                               \
  RACECHECK_EXPORT int batched(Handle h, int op_a, int op_b, int m, int n, int k, void* alpha,    \
                               void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc,  \
                               int count) {                                                       \
    Interposed call(#batched);                                                                    \
    return LogGemm(                                                                               \
        call, call.Forward(h, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count),   \
        {h,                                                                                       \
         GemmOf(m, n, k, {a, bytes, lda, 0, op_a != (none)}, {b, bytes, ldb, 0, op_b != (none)},  \
                {c, bytes, ldc}, count, true),                                                    \
         {alpha, bytes},                                                                          \
         {beta, bytes}});                                                                         \
  }                                                                                               \
  RACECHECK_EXPORT int strided(Handle h, int op_a, int op_b, int m, int n, int k, void* alpha,    \
                               void* a, int lda, long step_a, void* b, int ldb, long step_b,      \
                               void* beta, void* c, int ldc, long step_c, int count) {            \
    Interposed call(#strided);                                                                    \
    return LogGemm(                                                                               \
        call,                                                                                     \
        call.Forward(h, op_a, op_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, \
                     step_c, count),                                                              \
        {h,                                                                                       \
         GemmOf(m, n, k, {a, bytes, lda, step_a, op_a != (none)},                                 \
                {b, bytes, ldb, step_b, op_b != (none)}, {c, bytes, ldc, step_c}, count),         \
         {alpha, bytes},                                                                          \
         {beta, bytes}});                                                                         \
  }

inline log::Gemm GemmOf(unsigned m, unsigned n, unsigned k, const log::GemmMatrix& a,
                        const log::GemmMatrix& b, const log::GemmMatrix& c, unsigned count = 1,
                        bool tables = false) {
  return {.m = m, .n = n, .k = k, .a = a, .b = b, .c = c, .batch = count, .tables = tables};
}

}  // namespace racecheck::libraries
