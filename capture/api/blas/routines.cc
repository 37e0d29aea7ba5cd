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
using Kind = Formula::Kind;

constexpr int kLeft = 0;
constexpr int kLower = 0;

// From the letter after "cublas", "cublasI" or "rocblas_".
Element NamedType() {
  const char* name = CurrentEntryPoint().key.c_str();
  const char* letter = name + std::strlen(*name == 'r' ? "rocblas_" : "cublas");
  switch (std::toupper(*letter == 'I' ? letter[1] : *letter)) {
    case 'H':
      return {Number::kF16};
    case 'D':
      return {Number::kF64};
    case 'C':
      return {Number::kF32, 2};
    case 'Z':
      return {Number::kF64, 2};
    default:
      return {Number::kF32};
  }
}

// As a cublasOperation_t.
int OperationOf(int operation) {
  constexpr int kRocblasNone = 111;
  if (IsHip()) operation -= kRocblasNone;
  Require(operation >= 0 && operation <= 2);
  return operation;
}

bool Transposes(int operation) { return OperationOf(operation) != 0; }

Matrix Triangle(Matrix matrix, int fill) {
  matrix.part = fill == kLower ? Matrix::Part::kLower : Matrix::Part::kUpper;
  return matrix;
}

// One call, as its operands and its formula are gathered.
class Routine : public Formula {
 public:
  Routine(Handle handle, Kind what, Element type = NamedType())
      : Formula{what}, work_(WorkOf(handle)), type_(type) {
    const int error = Ask(IsHip() ? "rocblas_get_stream" : "cublasGetStream_v2", handle, &stream_);
    Require(error == 0 || !backend::IsVirtual(), Status::kNotInitialized);
    Ask(IsHip() ? "rocblas_get_pointer_mode" : "cublasGetPointerMode_v2", handle, &device_scalars_);
  }

  Scalar SetAlpha(Data scalar) { return Set(alpha, scalar); }
  Scalar SetBeta(Data scalar) { return Set(beta, scalar); }

  Matrix Add(const Operand& operand, Element type) {
    work_.operands.push_back(operand);
    return MatrixOf(operand, type);
  }

  Operand& last() { return work_.operands.back(); }

  // The sizes are those after `operation`.
  Matrix AddMatrix(Data address, Count rows, Count columns, Count leading, int operation = 0) {
    if (operation != 0) std::swap(rows, columns);
    Require(rows >= 0 && columns >= 0 && leading >= std::max<Count>(rows, 1));
    const Operand operand = {.address = Word(address),
                             .rows = static_cast<std::uint64_t>(rows),
                             .columns = static_cast<std::uint64_t>(columns),
                             .leading = leading,
                             .element_bytes = type_.bytes()};
    return Turn(Add(operand, type_), operation);
  }

  // A negative step visits the same elements backwards.
  Matrix AddVector(Data address, Count count, Count step, Operand::Mode mode = Operand::kRead) {
    count = std::max<Count>(count, 0);
    AddMatrix(address, 1, step == 0 ? std::min<Count>(count, 1) : count,
              std::max<Count>(std::abs(step), 1));
    last().mode = mode;
    const Address first = step < 0 ? Address(count - 1) * -Address(step) : 0;
    return {Word(address) + first * type_.bytes(), type_, count, 1, step};
  }

  // The last operand is the result, and is scaled by beta first.
  void Accumulate(const Matrix& result) {
    c = d = result;
    last().mode = Classify(beta) == Scalar::kNonZero ? Operand::kReadWrite : Operand::kWrite;
    if (Classify(beta) == Scalar::kUnknown) last().flags |= Operand::kMayRead;
  }

  void Result(void* result, Element type) {
    Require(result != nullptr);
    d = {Word(result), type, 1};
    if (device_scalars_ != 0) {
      Add({.address = Word(result), .element_bytes = type.bytes(), .mode = Operand::kWrite}, type);
      return;
    }
    returns_to_host = true;
    work_.host_result = {static_cast<char*>(result), type.bytes()};
    work_.record.flags |= log::LibraryCall::kHostResult;
  }

  void MayUseAtomics() {
    int allowed = 0;
    Ask("cublasGetAtomicsMode", work_.record.handle, &allowed);
    if (allowed != 0) work_.record.flags |= log::LibraryCall::kAtomics;
  }

  void Submit() { SubmitRoutine(stream_, std::move(work_), *this); }

 private:
  Scalar Set(Factor& factor, Data scalar) {
    factor = FactorAt(scalar, type_, device_scalars_ != 0, work_.operands);
    return Classify(factor);
  }

  LibraryWork work_;
  Element type_;
  Handle stream_ = 0;
  int device_scalars_ = 0;  // The pointer mode.
};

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
  Routine routine(handle, Kind::kMultiply, scalar);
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
                       .alpha = routine.SetAlpha(alpha),
                       .beta = routine.SetBeta(beta),
                       .batch = static_cast<std::uint64_t>(batch.count),
                       .tables = batch.tables};
  auto [left, right, result] = log::Operands(gemm);
  routine.batch = batch.count;
  routine.a = Turn(routine.Add(left, a.type), OperationOf(op_a));
  routine.b = Turn(routine.Add(right, b.type), OperationOf(op_b));
  routine.c = MatrixOf(result, c.type);
  Element result_type = c.type;
  if (d.address != nullptr && d.address != c.address) {
    Operand source = log::MatrixOperand(gemm, gemm.c, m, n);
    if (gemm.beta == Scalar::kUnknown) source.flags |= Operand::kApproximate;
    if (gemm.beta != Scalar::kZero) routine.Add(source, c.type);
    result = log::MatrixOperand(gemm, {d.address, d.type.bytes(), d.leading, d.stride}, m, n);
    result.mode = Operand::kWrite;
    result_type = d.type;
  }
  routine.d = routine.Add(result, result_type);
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
  Routine routine(handle, Kind::kAdd);
  if (routine.SetAlpha(alpha) != Scalar::kZero) {
    routine.a = routine.AddMatrix(a, m, n, lda, OperationOf(op_a));
  }
  if (routine.SetBeta(beta) != Scalar::kZero) {
    routine.c = routine.AddMatrix(b, m, n, ldb, OperationOf(op_b));
  }
  routine.d = routine.AddMatrix(c, m, n, ldc);
  routine.last().mode = Operand::kWrite;
  routine.Submit();
}

template <bool kTables>
void Trsm(Handle handle, int side, int fill, int op, int unit, BlasInt m, BlasInt n, Data alpha,
          Data a, BlasInt lda, Data b, BlasInt ldb, BlasInt count) {
  Routine routine(handle, Kind::kSolve);
  routine.SetAlpha(alpha);
  routine.has_unit_diagonal = unit != 0;
  if (kTables) routine.batch = count;
  Require(routine.batch >= 0);
  const auto add = [&](Data address, Count rows, Count columns, Count leading) {
    Matrix matrix = routine.AddMatrix(address, rows, columns, leading);
    matrix.is_table = kTables;
    routine.last().batch = routine.batch;
    routine.last().flags = kTables ? Operand::kTable : 0;
    return matrix;
  };
  const Count order = side == kLeft ? m : n;
  const Matrix triangle = Turn(Triangle(add(a, order, order, lda), fill), OperationOf(op));
  routine.last().flags |= Operand::kApproximate;
  const Matrix sides = add(b, m, n, ldb);
  routine.last().mode = Operand::kReadWrite;
  // Solving from the right is solving the transposes from the left.
  routine.a = side == kLeft ? triangle : triangle.Transposed();
  routine.c = routine.d = side == kLeft ? sides : sides.Transposed();
  routine.Submit();
}

void Syrk(Handle handle, int fill, int op, BlasInt n, BlasInt k, Data alpha, Data a, BlasInt lda,
          Data beta, Data c, BlasInt ldc) {
  Routine routine(handle, Kind::kMultiply);
  if (routine.SetAlpha(alpha) != Scalar::kZero) {
    routine.a = routine.AddMatrix(a, n, k, lda, Transposes(op) ? 1 : 0);
    routine.b = routine.a.Transposed();
  }
  routine.SetBeta(beta);
  routine.Accumulate(Triangle(routine.AddMatrix(c, n, n, ldc), fill));
  routine.last().flags |= Operand::kApproximate;
  routine.Submit();
}

void TimesVector(Routine& routine, Data x, Count x_step, Data beta, Data y, Count y_step) {
  Require(x_step != 0 && y_step != 0);
  routine.SetBeta(beta);
  routine.b = routine.AddVector(x, routine.a.columns, x_step);
  routine.Accumulate(routine.AddVector(y, routine.a.empty() ? 0 : routine.a.rows, y_step));
  routine.Submit();
}

void Gemv(Handle handle, int op, BlasInt m, BlasInt n, Data alpha, Data a, BlasInt lda, Data x,
          BlasInt x_step, Data beta, Data y, BlasInt y_step) {
  Routine routine(handle, Kind::kMultiply);
  routine.SetAlpha(alpha);
  routine.a = Turn(routine.AddMatrix(a, m, n, lda), OperationOf(op));
  TimesVector(routine, x, x_step, beta, y, y_step);
}

template <bool kIsHermitian>
void Symv(Handle handle, int fill, BlasInt n, Data alpha, Data a, BlasInt lda, Data x,
          BlasInt x_step, Data beta, Data y, BlasInt y_step) {
  Routine routine(handle, Kind::kMultiply);
  routine.MayUseAtomics();
  routine.SetAlpha(alpha);
  routine.a = Triangle(routine.AddMatrix(a, n, n, lda), fill);
  routine.last().flags = Operand::kApproximate;
  routine.is_hermitian = kIsHermitian;
  TimesVector(routine, x, x_step, beta, y, y_step);
}

void Ger(Handle handle, BlasInt m, BlasInt n, Data alpha, Data x, BlasInt x_step, Data y,
         BlasInt y_step, Data a, BlasInt lda) {
  Routine routine(handle, Kind::kMultiply);
  if (routine.SetAlpha(alpha) == Scalar::kZero) return routine.Submit();
  routine.a = routine.AddVector(x, m, x_step);
  routine.b = routine.AddVector(y, n, y_step).Transposed();
  routine.Accumulate(routine.AddMatrix(a, m, n, lda));
  routine.Submit();
}

void Axpy(Handle handle, BlasInt n, Data alpha, Data x, BlasInt x_step, Data y, BlasInt y_step) {
  Routine routine(handle, Kind::kAdd);
  routine.SetAlpha(alpha);
  routine.a = routine.AddVector(x, n, x_step);
  routine.Accumulate(routine.AddVector(y, n, y_step));
  routine.Submit();
}

void Scal(Handle handle, BlasInt n, Data alpha, Data x, BlasInt step) {
  Routine routine(handle, Kind::kScale);
  routine.SetAlpha(alpha);
  routine.a = routine.d = routine.AddVector(x, step > 0 ? Count{n} : 0, step, Operand::kReadWrite);
  routine.Submit();
}

template <Kind kKind>
void Move(Handle handle, BlasInt n, Data x, BlasInt x_step, Data y, BlasInt y_step) {
  constexpr bool kSwaps = kKind == Kind::kSwap;
  Routine routine(handle, kKind);
  routine.a = routine.AddVector(x, n, x_step, kSwaps ? Operand::kReadWrite : Operand::kRead);
  routine.d = routine.AddVector(y, n, y_step, kSwaps ? Operand::kReadWrite : Operand::kWrite);
  routine.Submit();
}

template <bool kConjugates>
void Dot(Handle handle, BlasInt n, Data x, BlasInt x_step, Data y, BlasInt y_step, void* result) {
  Routine routine(handle, Kind::kDot);
  routine.a = routine.AddVector(x, n, x_step);
  routine.a.is_conjugated = kConjugates;
  routine.b = routine.AddVector(y, n, y_step);
  routine.Result(result, NamedType());
  routine.Submit();
}

void DotEx(Handle handle, BlasInt n, Data x, int x_type, BlasInt x_step, Data y, int y_type,
           BlasInt y_step, void* result, int result_type) {
  Require(x_type == y_type);
  Routine routine(handle, Kind::kDot, ElementOf(x_type));
  routine.a = routine.AddVector(x, n, x_step);
  routine.b = routine.AddVector(y, n, y_step);
  routine.Result(result, ElementOf(result_type));
  routine.Submit();
}

template <Kind kKind>
void Reduce(Handle handle, BlasInt n, Data x, BlasInt step, void* result) {
  constexpr bool kGivesIndex = kKind == Kind::kIndexOfLargest || kKind == Kind::kIndexOfSmallest;
  Routine routine(handle, kKind);
  routine.a = routine.AddVector(x, step > 0 ? Count{n} : 0, step);
  const Element index = {CurrentEntryPoint().wide ? Number::kI64 : Number::kI32};
  routine.Result(result, kGivesIndex ? index : NamedType());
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
  DefineTyped<&Symv<false>>("SDCZ", "symv_v2");
  DefineTyped<&Symv<true>>("CZ", "hemv_v2");
  DefineTyped<&Ger>("SD", "ger_v2");
  DefineTyped<&Axpy>("SDCZ", "axpy_v2");
  DefineTyped<&Scal>("SDCZ", "scal_v2");
  DefineTyped<&Move<Kind::kCopy>>("SDCZ", "copy_v2");
  DefineTyped<&Move<Kind::kSwap>>("SDCZ", "swap_v2");
  DefineTyped<&Dot<false>>("SD", "dot_v2");
  DefineTyped<&Dot<false>>("CZ", "dotu_v2");
  DefineTyped<&Dot<true>>("CZ", "dotc_v2");
  DefineHandler("cublasDotEx", DotEx);
  DefineTyped<&Reduce<Kind::kNorm>>("SD", "nrm2_v2");
  DefineTyped<&Reduce<Kind::kSumOfMagnitudes>>("SD", "asum_v2");
  DefineTyped<&Reduce<Kind::kIndexOfLargest>>("sdcz", "amax_v2", "cublasI");
  DefineTyped<&Reduce<Kind::kIndexOfSmallest>>("sdcz", "amin_v2", "cublasI");
}

}  // namespace racecheck::api::blas
