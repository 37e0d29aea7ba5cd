// The routines of cuBLAS and rocBLAS. One handler serves all the types of a routine, which its name
// tells apart.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "capture/api/blas/operands.h"

namespace racecheck::api::blas {
namespace {

using log::Operand;
using log::Scalar;
using Data = const void*;
using Count = std::int64_t;

constexpr int kLeft = 0;

// From the letter after "cublas", "cublasI" or "rocblas_".
Element NamedType() {
  const char* name = CurrentEntryPoint().key.c_str();
  const char* letter = name + std::strlen(*name == 'r' ? "rocblas_" : "cublas");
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
  explicit Routine(Handle handle, Element type = NamedType()) : work_(WorkOf(handle)), type_(type) {
    const int error = Ask(IsHip() ? "rocblas_get_stream" : "cublasGetStream_v2", handle, &stream_);
    Require(error == 0 || !backend::IsVirtual(), Status::kNotInitialized);
    Ask(IsHip() ? "rocblas_get_pointer_mode" : "cublasGetPointerMode_v2", handle, &device_scalars_);
  }

  Scalar Factor(Data scalar) {
    return ScalarAt(scalar, type_, device_scalars_ != 0, work_.operands);
  }

  Operand& Add(const Operand& operand) { return work_.operands.emplace_back(operand); }

  Operand& Matrix(Data address, Count rows, Count columns, Count leading, bool transposed = false) {
    if (transposed) std::swap(rows, columns);
    Require(rows >= 0 && columns >= 0 && leading >= std::max<Count>(rows, 1));
    return Add({.address = Word(address),
                .rows = static_cast<std::uint64_t>(rows),
                .columns = static_cast<std::uint64_t>(columns),
                .leading = leading,
                .element_bytes = type_.bytes()});
  }

  // A negative step visits the same elements backwards.
  Operand& Vector(Data address, Count count, Count step) {
    return Matrix(address, 1, std::max<Count>(step == 0 ? std::min<Count>(count, 1) : count, 0),
                  std::max<Count>(std::abs(step), 1));
  }

  // A result that is scaled by `beta` first.
  static void Accumulate(Operand& operand, Scalar beta) {
    operand.mode = beta == Scalar::kNonZero ? Operand::kReadWrite : Operand::kWrite;
    if (beta == Scalar::kUnknown) operand.flags |= Operand::kMayRead;
  }

  void Result(void* result, std::uint32_t bytes) {
    Require(result != nullptr);
    if (device_scalars_ != 0) {
      Add({.address = Word(result), .element_bytes = bytes, .mode = Operand::kWrite});
      return;
    }
    work_.host_result = {static_cast<char*>(result), bytes};
    work_.record.flags |= log::LibraryCall::kHostResult;
  }

  void MayUseAtomics() {
    int allowed = 0;
    Ask("cublasGetAtomicsMode", work_.record.handle, &allowed);
    if (allowed != 0) work_.record.flags |= log::LibraryCall::kAtomics;
  }

  void Submit() { SubmitRoutine(stream_, std::move(work_)); }

 private:
  LibraryWork work_;
  Element type_;
  Handle stream_ = 0;
  int device_scalars_ = 0;  // The pointer mode.
};

bool Transposes(int operation) {
  constexpr int kRocblasNone = 111;
  if (IsHip()) operation -= kRocblasNone;
  Require(operation >= 0 && operation <= 2);
  return operation != 0;
}

struct Side {
  Data address = nullptr;
  Element type;
  Count leading = 0;
  Count stride = 0;
};

struct Batch {
  Count count = 1;
  bool tables = false;
};

// The result goes to `d` if there is one, and otherwise to `c`.
void Multiply(Handle handle, Element scalar, int op_a, int op_b, Count m, Count n, Count k,
              Data alpha, const Side& a, const Side& b, Data beta, const Side& c, Batch batch = {},
              const Side& d = {}) {
  Routine routine(handle, scalar);
  Require(m >= 0 && n >= 0 && k >= 0 && batch.count >= 0);
  Require(a.leading >= std::max<Count>(Transposes(op_a) ? k : m, 1) &&
          b.leading >= std::max<Count>(Transposes(op_b) ? n : k, 1) &&
          c.leading >= std::max<Count>(m, 1));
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
  auto [left, right, result] = log::Operands(gemm);
  routine.Add(left);
  routine.Add(right);
  if (d.address != nullptr && d.address != c.address) {
    Operand source = log::MatrixOperand(gemm, gemm.c, m, n);
    if (gemm.beta == Scalar::kUnknown) source.flags |= Operand::kApproximate;
    if (gemm.beta != Scalar::kZero) routine.Add(source);
    result = log::MatrixOperand(gemm, {d.address, d.type.bytes(), d.leading, d.stride}, m, n);
    result.mode = Operand::kWrite;
  }
  routine.Add(result);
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
                 Data a, BlasInt lda, Count stride_a, Data b, BlasInt ldb, Count stride_b,
                 Data beta, Data c, BlasInt ldc, Count stride_c, BlasInt count) {
  const Element type = NamedType();
  Multiply(handle, type, op_a, op_b, m, n, k, alpha, {a, type, lda, stride_a},
           {b, type, ldb, stride_b}, beta, {c, type, ldc, stride_c}, {count});
}

// cublasSgemmEx and cublasCgemmEx.
void GemmMixed(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
               Data a, int type_a, BlasInt lda, Data b, int type_b, BlasInt ldb, Data beta, Data c,
               int type_c, BlasInt ldc) {
  Multiply(handle, NamedType(), op_a, op_b, m, n, k, alpha, {a, ElementOf(type_a), lda},
           {b, ElementOf(type_b), ldb}, beta, {c, ElementOf(type_c), ldc});
}

void GemmEx(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha, Data a,
            int type_a, BlasInt lda, Data b, int type_b, BlasInt ldb, Data beta, Data c, int type_c,
            BlasInt ldc, int compute) {
  Multiply(handle, ScalarOf(compute, ElementOf(type_c)), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda}, {b, ElementOf(type_b), ldb}, beta,
           {c, ElementOf(type_c), ldc});
}

void GemmBatchedEx(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
                   Data a, int type_a, BlasInt lda, Data b, int type_b, BlasInt ldb, Data beta,
                   Data c, int type_c, BlasInt ldc, BlasInt count, int compute) {
  Multiply(handle, ScalarOf(compute, ElementOf(type_c)), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda}, {b, ElementOf(type_b), ldb}, beta,
           {c, ElementOf(type_c), ldc}, {count, true});
}

void GemmStridedEx(Handle handle, int op_a, int op_b, BlasInt m, BlasInt n, BlasInt k, Data alpha,
                   Data a, int type_a, BlasInt lda, Count stride_a, Data b, int type_b, BlasInt ldb,
                   Count stride_b, Data beta, Data c, int type_c, BlasInt ldc, Count stride_c,
                   BlasInt count, int compute) {
  Multiply(handle, ScalarOf(compute, ElementOf(type_c)), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda, stride_a}, {b, ElementOf(type_b), ldb, stride_b}, beta,
           {c, ElementOf(type_c), ldc, stride_c}, {count});
}

// rocBLAS's forms have a matrix for the result. The batched one has `count` where the plain one has
// its compute type, and that after it.
template <bool kTables>
void RocblasGemmEx(Handle handle, int op_a, int op_b, int m, int n, int k, Data alpha, Data a,
                   int type_a, int lda, Data b, int type_b, int ldb, Data beta, Data c, int type_c,
                   int ldc, Data d, int type_d, int ldd, int count, int compute) {
  Multiply(handle, ElementOf(kTables ? compute : count), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda}, {b, ElementOf(type_b), ldb}, beta,
           {c, ElementOf(type_c), ldc}, {kTables ? count : 1, kTables},
           {d, ElementOf(type_d), ldd});
}

void RocblasGemmStridedEx(Handle handle, int op_a, int op_b, int m, int n, int k, Data alpha,
                          Data a, int type_a, int lda, Count stride_a, Data b, int type_b, int ldb,
                          Count stride_b, Data beta, Data c, int type_c, int ldc, Count stride_c,
                          Data d, int type_d, int ldd, Count stride_d, int count, int compute) {
  Multiply(handle, ElementOf(compute), op_a, op_b, m, n, k, alpha,
           {a, ElementOf(type_a), lda, stride_a}, {b, ElementOf(type_b), ldb, stride_b}, beta,
           {c, ElementOf(type_c), ldc, stride_c}, {count}, {d, ElementOf(type_d), ldd, stride_d});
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
  const Count order = side == kLeft ? m : n;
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

void TimesVector(Routine& routine, Count rows, Count columns, Data x, Count x_step, Data beta,
                 Data y, Count y_step) {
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
  if (routine.Factor(alpha) == Scalar::kZero) return routine.Submit();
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
  routine.Vector(x, step > 0 ? Count{n} : 0, step).mode = Operand::kReadWrite;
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
  routine.Vector(x, step > 0 ? Count{n} : 0, step);
  const std::uint32_t index_bytes = CurrentEntryPoint().wide ? 8 : 4;
  routine.Result(result, kGivesIndex ? index_bytes : NamedType().bytes());
  routine.Submit();
}

// Defines `prefix`, then each of `letters`, then `rest`.
template <auto kFunction>
void DefineTyped(std::string_view letters, const char* rest, const char* prefix = "cublas") {
  for (const char letter : letters)
    DefineHandler(prefix + std::string(1, letter) + rest, kFunction);
}

}  // namespace

void DefineRoutines() {
  DefineTyped<&Gemm<false>>("SDCZ", "gemm_v2");
  DefineHandler("cublasHgemm cublasCgemm3m cublasZgemm3m", Gemm<false>);
  DefineTyped<&Gemm<true>>("HSDCZ", "gemmBatched");
  DefineTyped<&GemmStrided>("HSDCZ", "gemmStridedBatched");
  DefineTyped<&GemmMixed>("SC", "gemmEx");
  DefineHandler("cublasGemmEx", GemmEx);
  DefineHandler("cublasGemmBatchedEx", GemmBatchedEx);
  DefineHandler("cublasGemmStridedBatchedEx", GemmStridedEx);
  DefineTyped<&Gemm<false>>("hsdcz", "gemm", "rocblas_");
  DefineTyped<&Gemm<true>>("hsdcz", "gemm_batched", "rocblas_");
  DefineTyped<&GemmStrided>("hsdcz", "gemm_strided_batched", "rocblas_");
  DefineHandler("rocblas_gemm_ex", RocblasGemmEx<false>);
  DefineHandler("rocblas_gemm_batched_ex", RocblasGemmEx<true>);
  DefineHandler("rocblas_gemm_strided_batched_ex", RocblasGemmStridedEx);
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

}  // namespace racecheck::api::blas
