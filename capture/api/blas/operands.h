// What the handlers of routines share: types, scalars, and the handles' workspaces.
//
// The libraries' few constants are stated here, so that building needs none of their headers.
#pragma once

#include <cstdint>
#include <vector>

#include "capture/api/blas/blas.h"
#include "capture/api/blas/formula.h"
#include "capture/log/gemm.h"

namespace racecheck::api::blas {

// Of a cudaDataType or a rocblas_datatype, whose numbers are apart.
Element ElementOf(int type);
// The type of alpha and beta, for a cublasComputeType_t and the type of the result.
Element ScalarOf(int compute_type, Element result);
// Reads a scalar on the host. One on the device joins `operands` instead.
Factor FactorAt(const void* scalar, Element type, bool on_device,
                std::vector<log::Operand>& operands);
log::Scalar Classify(const Factor& factor);

Matrix MatrixOf(const log::Operand& operand, Element type);
// Applies a cublasOperation_t.
Matrix Turn(Matrix matrix, std::int64_t operation);

// A routine of this handle, with no operands yet.
LibraryWork WorkOf(Handle handle);
// Drops the operands that are empty, and logs nothing if no result is left.
void SubmitRoutine(Handle stream, LibraryWork work, const Formula& formula);

void DefineMatmul();
void DefineRoutines();

}  // namespace racecheck::api::blas
