// cuBLAS's routines. One function serves all the types of a routine, which its name tells apart.
#include "capture/probe/virtual/cuda/blas.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace racecheck::virtual_cuda {
namespace {

using log::Operand;
using log::Scalar;
using Handle = const void*;
using Data = const void*;
using Size = std::int64_t;

constexpr int kLeft = 0;

// From the letter after "cublas", or after "cublasI".
Element NamedType() {
  const char* letter = CurrentEntryPoint().name + std::strlen("cublas");
  switch (std::toupper(*letter == 'I' ? letter[1] : *letter)) {
    case 'H':
      return {2};
    case 'D':
      return {8};
    case 'C':
      return {4, 2};
    case 'Z':
      return {8, 2};
    default:
      return {4};
  }
}

// One call, as its operands are gathered.
class Routine {
 public:
  explicit Routine(Handle handle, Element type = NamedType())
      : blas_(FindBlas(handle)), type_(type) {}

  Scalar Factor(Data scalar) {
    return ScalarAt(scalar, type_, blas_.device_scalars != 0, operands_);
  }

  Operand& Add(const Operand& operand) { return operands_.emplace_back(operand); }

  Operand& Matrix(Data address, Size rows, Size columns, Size leading, bool transposed = false) {
    if (transposed) std::swap(rows, columns);
    Require(rows >= 0 && columns >= 0 && leading >= std::max<Size>(rows, 1));
    return Add({.address = Word(address),
                .rows = static_cast<std::uint64_t>(rows),
                .columns = static_cast<std::uint64_t>(columns),
                .leading = leading,
                .element_bytes = type_.bytes()});
  }

  // A negative step visits the same elements backwards.
  Operand& Vector(Data address, Size count, Size step) {
    return Matrix(address, 1, std::max<Size>(step == 0 ? std::min<Size>(count, 1) : count, 0),
                  std::max<Size>(std::abs(step), 1));
  }

  // A result that is scaled by `beta` first.
  static void Accumulate(Operand& operand, Scalar beta) {
    operand.mode = beta == Scalar::kNonZero ? Operand::kReadWrite : Operand::kWrite;
    if (beta == Scalar::kUnknown) operand.flags |= Operand::kMayRead;
  }

  // On the host, it is 0.
  void Result(void* result, std::uint32_t bytes) {
    Require(result != nullptr);
    if (blas_.device_scalars != 0) {
      Add({.address = Word(result), .element_bytes = bytes, .mode = Operand::kWrite});
      return;
    }
    RequireUncaptured(FindStream(blas_.stream, blas_.context).position);
    std::memset(result, 0, bytes);
    flags_ |= log::LibraryCall::kHostResult;
  }

  void MayUseAtomics() {
    if (blas_.atomics != 0) flags_ |= log::LibraryCall::kAtomics;
  }

  void Submit() {
    Stream& stream = FindStream(blas_.stream, blas_.context);
    SubmitRoutine(stream, {{}, blas_.handle, blas_.workspace, blas_.workspace_bytes, flags_},
                  std::move(operands_));
    if ((flags_ & log::LibraryCall::kHostResult) != 0) Await(stream.position.pending);
  }

 private:
  const BlasHandle& blas_;
  Element type_;
  std::uint32_t flags_ = 0;
  std::vector<Operand> operands_;
};

bool Transposes(int operation) {
  Require(operation >= 0 && operation <= 2);
  return operation != 0;
}

struct Side {
  Data address;
  Element type;
  Size leading;
  Size stride = 0;
};

struct Batch {
  Size count = 1;
  bool tables = false;
};

void Multiply(Handle handle, Element scalar, int op_a, int op_b, Size m, Size n, Size k, Data alpha,
              const Side& a, const Side& b, Data beta, const Side& c, Batch batch = {}) {
  Routine routine(handle, scalar);
  Require(m >= 0 && n >= 0 && k >= 0 && batch.count >= 0);
  Require(a.leading >= std::max<Size>(Transposes(op_a) ? k : m, 1) &&
          b.leading >= std::max<Size>(Transposes(op_b) ? n : k, 1) &&
          c.leading >= std::max<Size>(m, 1));
  const log::Gemm gemm{.m = static_cast<std::uint64_t>(m),
                       .n = static_cast<std::uint64_t>(n),
                       .k = static_cast<std::uint64_t>(k),
                       .a = {a.address, a.type.bytes(), a.leading, a.stride, Transposes(op_a)},
                       .b = {b.address, b.type.bytes(), b.leading, b.stride, Transposes(op_b)},
                       .c = {c.address, c.type.bytes(), c.leading, c.stride},
                       .alpha = routine.Factor(alpha),
                       .beta = routine.Factor(beta),
                       .batch = static_cast<std::uint64_t>(batch.count),
                       .tables = batch.tables};
  for (const Operand& operand : log::Operands(gemm)) routine.Add(operand);
  routine.Submit();
}

// A plain GEMM passes no `count`, so it is not looked at.
template <bool kTables>
void Gemm(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha, Data a,
          BlasInt lda, Data b, BlasInt ldb, Data beta, Data c, BlasInt ldc, BlasInt count) {
  const Element type = NamedType();
  Multiply(handle, type, op_a, op_b, m, n, k, alpha, {a, type, lda}, {b, type, ldb}, beta,
           {c, type, ldc}, kTables ? Batch{count, true} : Batch{});
}

void GemmStrided(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
                 Data a, BlasInt lda, Size stride_a, Data b, BlasInt ldb, Size stride_b, Data beta,
                 Data c, BlasInt ldc, Size stride_c, BlasInt count) {
  const Element type = NamedType();
  Multiply(handle, type, op_a, op_b, m, n, k, alpha, {a, type, lda, stride_a},
           {b, type, ldb, stride_b}, beta, {c, type, ldc, stride_c}, {count});
}

// cublasSgemmEx and cublasCgemmEx.
void GemmMixed(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
               Data a, cudaDataType type_a, BlasInt lda, Data b, cudaDataType type_b, BlasInt ldb,
               Data beta, Data c, cudaDataType type_c, BlasInt ldc) {
  Multiply(handle, NamedType(), op_a, op_b, m, n, k, alpha, {a, ElementOf(type_a), lda},
           {b, ElementOf(type_b), ldb}, beta, {c, ElementOf(type_c), ldc});
}

void GemmEx(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha, Data a,
            cudaDataType type_a, BlasInt lda, Data b, cudaDataType type_b, BlasInt ldb, Data beta,
            Data c, cudaDataType type_c, BlasInt ldc, int compute) {
  Multiply(handle, ScalarOf(compute, ElementOf(type_c)), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda}, {b, ElementOf(type_b), ldb}, beta,
           {c, ElementOf(type_c), ldc});
}

void GemmBatchedEx(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
                   Data a, cudaDataType type_a, BlasInt lda, Data b, cudaDataType type_b,
                   BlasInt ldb, Data beta, Data c, cudaDataType type_c, BlasInt ldc, BlasInt count,
                   int compute) {
  Multiply(handle, ScalarOf(compute, ElementOf(type_c)), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda}, {b, ElementOf(type_b), ldb}, beta,
           {c, ElementOf(type_c), ldc}, {count, true});
}

void GemmStridedEx(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
                   Data a, cudaDataType type_a, BlasInt lda, Size stride_a, Data b,
                   cudaDataType type_b, BlasInt ldb, Size stride_b, Data beta, Data c,
                   cudaDataType type_c, BlasInt ldc, Size stride_c, BlasInt count, int compute) {
  Multiply(handle, ScalarOf(compute, ElementOf(type_c)), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda, stride_a}, {b, ElementOf(type_b), ldb, stride_b}, beta,
           {c, ElementOf(type_c), ldc, stride_c}, {count});
}

void Geam(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, Data alpha, Data a, BlasInt lda,
          Data beta, Data b, BlasInt ldb, Data c, BlasInt ldc) {
  Routine routine(handle);
  if (routine.Factor(alpha) != Scalar::kZero) routine.Matrix(a, m, n, lda, Transposes(op_a));
  if (routine.Factor(beta) != Scalar::kZero) routine.Matrix(b, m, n, ldb, Transposes(op_b));
  routine.Matrix(c, m, n, ldc).mode = Operand::kWrite;
  routine.Submit();
}

template <bool kTables>
void Trsm(Handle handle, int side, int, int, int, BlasInt m, BlasInt n, Data alpha, Data a,
          BlasInt lda, Data b, BlasInt ldb, BlasInt count) {
  Routine routine(handle);
  routine.Factor(alpha);
  const Size order = side == kLeft ? m : n;
  const auto batch = [&](Operand& operand) -> Operand& {
    if (!kTables) return operand;
    Require(count >= 0);
    operand.batch = count;
    operand.flags = Operand::kTable;
    return operand;
  };
  batch(routine.Matrix(a, order, order, lda)).flags |= Operand::kApproximate;
  batch(routine.Matrix(b, m, n, ldb)).mode = Operand::kReadWrite;
  routine.Submit();
}

void Syrk(Handle handle, int, int op, BlasInt n, BlasInt k, Data alpha, Data a, BlasInt lda,
          Data beta, Data c, BlasInt ldc) {
  Routine routine(handle);
  if (routine.Factor(alpha) != Scalar::kZero) routine.Matrix(a, n, k, lda, Transposes(op));
  const Scalar kept = routine.Factor(beta);
  Operand& triangle = routine.Matrix(c, n, n, ldc);
  triangle.flags = Operand::kApproximate;
  Routine::Accumulate(triangle, kept);
  routine.Submit();
}

void TimesVector(Routine& routine, Size rows, Size columns, Data x, Size x_step, Data beta, Data y,
                 Size y_step) {
  Require(x_step != 0 && y_step != 0);
  const Scalar kept = routine.Factor(beta);
  routine.Vector(x, columns, x_step);
  Routine::Accumulate(routine.Vector(y, columns == 0 ? 0 : rows, y_step), kept);
  routine.Submit();
}

void Gemv(Handle handle, int op, BlasInt m, BlasInt n, Data alpha, Data a, BlasInt lda, Data x,
          BlasInt x_step, Data beta, Data y, BlasInt y_step) {
  Routine routine(handle);
  routine.Factor(alpha);
  routine.Matrix(a, m, n, lda);
  TimesVector(routine, Transposes(op) ? n : m, Transposes(op) ? m : n, x, x_step, beta, y, y_step);
}

void Symv(Handle handle, int, BlasInt n, Data alpha, Data a, BlasInt lda, Data x, BlasInt x_step,
          Data beta, Data y, BlasInt y_step) {
  Routine routine(handle);
  routine.MayUseAtomics();
  routine.Factor(alpha);
  routine.Matrix(a, n, n, lda).flags = Operand::kApproximate;
  TimesVector(routine, n, n, x, x_step, beta, y, y_step);
}

void Ger(Handle handle, BlasInt m, BlasInt n, Data alpha, Data x, BlasInt x_step, Data y,
         BlasInt y_step, Data a, BlasInt lda) {
  Routine routine(handle);
  if (routine.Factor(alpha) == Scalar::kZero) return;
  routine.Vector(x, m, x_step);
  routine.Vector(y, n, y_step);
  routine.Matrix(a, m, n, lda).mode = Operand::kReadWrite;
  routine.Submit();
}

void Axpy(Handle handle, BlasInt n, Data alpha, Data x, BlasInt x_step, Data y, BlasInt y_step) {
  Routine routine(handle);
  routine.Factor(alpha);
  routine.Vector(x, n, x_step);
  routine.Vector(y, n, y_step).mode = Operand::kReadWrite;
  routine.Submit();
}

void Scal(Handle handle, BlasInt n, Data alpha, Data x, BlasInt step) {
  Routine routine(handle);
  routine.Factor(alpha);
  routine.Vector(x, step > 0 ? Size{n} : 0, step).mode = Operand::kReadWrite;
  routine.Submit();
}

template <Operand::Mode kFirst, Operand::Mode kSecond>
void Move(Handle handle, BlasInt n, Data x, BlasInt x_step, Data y, BlasInt y_step) {
  Routine routine(handle);
  routine.Vector(x, n, x_step).mode = kFirst;
  routine.Vector(y, n, y_step).mode = kSecond;
  routine.Submit();
}

void Dot(Handle handle, BlasInt n, Data x, BlasInt x_step, Data y, BlasInt y_step, void* result) {
  Routine routine(handle);
  routine.Vector(x, n, x_step);
  routine.Vector(y, n, y_step);
  routine.Result(result, NamedType().bytes());
  routine.Submit();
}

template <bool kGivesIndex>
void Reduce(Handle handle, BlasInt n, Data x, BlasInt step, void* result) {
  Routine routine(handle);
  routine.Vector(x, step > 0 ? Size{n} : 0, step);
  const std::uint32_t index_bytes = CurrentEntryPoint().wide ? 8 : 4;
  routine.Result(result, kGivesIndex ? index_bytes : NamedType().bytes());
  routine.Submit();
}

// Defines "cublas", then each of `letters`, then `rest`.
template <auto kFunction>
void DefineTyped(std::string_view letters, const char* rest, const char* prefix = "cublas") {
  for (const char letter : letters) Define<kFunction>(prefix + std::string(1, letter) + rest);
}

}  // namespace

void DefineBlas() {
  DefineTyped<&Gemm<false>>("SDCZ", "gemm_v2");
  Define<&Gemm<false>>("cublasHgemm cublasCgemm3m cublasZgemm3m");
  DefineTyped<&Gemm<true>>("HSDCZ", "gemmBatched");
  DefineTyped<&GemmStrided>("HSDCZ", "gemmStridedBatched");
  DefineTyped<&GemmMixed>("SC", "gemmEx");
  Define<&GemmEx>("cublasGemmEx");
  Define<&GemmBatchedEx>("cublasGemmBatchedEx");
  Define<&GemmStridedEx>("cublasGemmStridedBatchedEx");
  DefineTyped<&Geam>("SDCZ", "geam");
  DefineTyped<&Trsm<false>>("SDCZ", "trsm_v2");
  DefineTyped<&Trsm<true>>("SDCZ", "trsmBatched");
  DefineTyped<&Syrk>("SDCZ", "syrk_v2");
  DefineTyped<&Gemv>("SDCZ", "gemv_v2");
  DefineTyped<&Symv>("SDCZ", "symv_v2");
  DefineTyped<&Symv>("CZ", "hemv_v2");
  DefineTyped<&Ger>("SD", "ger_v2");
  DefineTyped<&Axpy>("SDCZ", "axpy_v2");
  DefineTyped<&Scal>("SDCZ", "scal_v2");
  DefineTyped<&Move<Operand::kRead, Operand::kWrite>>("SDCZ", "copy_v2");
  DefineTyped<&Move<Operand::kReadWrite, Operand::kReadWrite>>("SDCZ", "swap_v2");
  DefineTyped<&Dot>("SD", "dot_v2");
  DefineTyped<&Dot>("CZ", "dotu_v2");
  DefineTyped<&Dot>("CZ", "dotc_v2");
  DefineTyped<&Reduce<false>>("SD", "nrm2_v2");
  DefineTyped<&Reduce<false>>("SD", "asum_v2");
  DefineTyped<&Reduce<true>>("sdcz", "amax_v2", "cublasI");
  DefineTyped<&Reduce<true>>("sdcz", "amin_v2", "cublasI");
}

}  // namespace racecheck::virtual_cuda
