// What cuBLAS and cuBLASLt compute, against loops written from their manual.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gmock/gmock.h>

#include <cmath>
#include <complex>
#include <cstring>

#include "tests/virtual/computing.h"

namespace racecheck::virtual_gpu {
namespace {

using log::Execution;
using testing::HasSubstr;
using Complex = std::complex<float>;

constexpr cublasOperation_t kN = CUBLAS_OP_N;
constexpr cublasOperation_t kT = CUBLAS_OP_T;
constexpr cublasOperation_t kC = CUBLAS_OP_C;
constexpr float kOne = 1;
constexpr float kZero = 0;

template <typename T>
T At(const T* matrix, int leading, cublasOperation_t op, int row, int column) {
  if (op == kN) return matrix[row + column * leading];
  if constexpr (std::is_same_v<T, Complex>) {
    if (op == kC) return std::conj(matrix[column + row * leading]);
  }
  return matrix[column + row * leading];
}

template <typename T>
void Gemm(cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k, T alpha, const T* a,
          int lda, const T* b, int ldb, T beta, T* c, int ldc) {
  for (int row = 0; row < m; ++row) {
    for (int column = 0; column < n; ++column) {
      T sum = 0;
      for (int i = 0; i < k; ++i) sum += At(a, lda, op_a, row, i) * At(b, ldb, op_b, i, column);
      c[row + column * ldc] = alpha * sum + beta * c[row + column * ldc];
    }
  }
}

template <typename To, typename From>
std::vector<To> As(const std::vector<From>& values) {
  std::vector<To> converted;
  converted.reserve(values.size());
  for (const From& value : values) converted.push_back(static_cast<To>(static_cast<float>(value)));
  return converted;
}

cuComplex* Cu(Complex* values) { return reinterpret_cast<cuComplex*>(values); }

class Blas : public Computing {
 protected:
  Blas() { OK(cublasCreate(&blas_)); }

  std::vector<Complex> RandomComplex(std::size_t count) {
    const Floats parts = Random(2 * count);
    std::vector<Complex> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = {parts[2 * i], parts[2 * i + 1]};
    return values;
  }

  // Multiplies in these types, and compares with floats.
  template <typename In, typename Out, typename Scalar>
  void ExpectProduct(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
    const Floats a = Random(7 * 5);
    const Floats b = Random(7 * 3);
    Floats c = Random(5 * 3);
    Out* result = Put(As<Out>(c));
    const std::vector<Scalar> factors = As<Scalar>(Floats{2, -1});
    OK(cublasGemmEx(blas_, kT, kN, 5, 3, 7, &factors[0], Put(As<In>(a)), in, 7, Put(As<In>(b)), in,
                    7, &factors[1], result, out, 5, compute, CUBLAS_GEMM_DEFAULT));
    Gemm(kT, kN, 5, 3, 7, 2.F, a.data(), 7, b.data(), 7, -1.F, c.data(), 5);
    EXPECT_EQ(As<float>(Get(result, c.size())), c) << in << " to " << out;
  }

  cublasHandle_t blas_ = nullptr;
};

TEST_F(Blas, GemmCrossesTilesAndLeavesPaddingAlone) {
  constexpr int kLeading = 301;
  const Floats a = Random(kLeading * kLeading);
  const Floats b = Random(kLeading * kLeading);
  const float factors[] = {2, -3};
  for (const auto& [m, n, k] : {std::array{1, 1, 1}, {259, 5, 300}, {33, 261, 7}, {4, 3, 0}}) {
    for (const cublasOperation_t op_a : {kN, kT}) {
      for (const cublasOperation_t op_b : {kN, kT}) {
        Floats c = Random(kLeading * n);
        float* result = Put(c);
        OK(cublasSgemm_64(blas_, op_a, op_b, m, n, k, factors, Put(a), kLeading, Put(b), kLeading,
                          factors + 1, result, kLeading));
        Gemm(op_a, op_b, m, n, k, 2.F, a.data(), kLeading, b.data(), kLeading, -3.F, c.data(),
             kLeading);
        EXPECT_TRUE(Get(result, c.size()) == c) << m << " " << op_a << op_b;
      }
    }
  }
}

TEST_F(Blas, GemmSumsRunsOf256TermsInRisingOrder) {
  constexpr int kTerms = 600;
  Floats a = Random(kTerms, 1, 999);
  const Floats b = Random(kTerms, -999, 999);
  for (float& value : a) value = 1 / value;
  float runs[3] = {};
  for (int i = 0; i < kTerms; ++i) runs[i / 256] += a[i] * b[i];
  auto* result = OnDevice<float>(1);
  OK(cublasSgemm(blas_, kN, kN, 1, 1, kTerms, &kOne, Put(a), 1, Put(b), kTerms, &kZero, result, 1));
  EXPECT_EQ(Get(result, 1)[0], runs[0] + runs[1] + runs[2]);
}

TEST_F(Blas, GemmTakesEachType) {
  ExpectProduct<__half, __half, __half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
  ExpectProduct<__half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  ExpectProduct<nv_bfloat16, nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  ExpectProduct<double, double, double>(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
  ExpectProduct<std::int8_t, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
}

TEST_F(Blas, ComplexGemmConjugates) {
  const auto a = RandomComplex(81);
  const auto b = RandomComplex(81);
  Complex factors[] = {{1, 2}, {0, -1}};
  for (const auto& [op_a, op_b] : {std::pair{kC, kT}, {kN, kC}}) {
    auto c = RandomComplex(81);
    Complex* result = Put(c);
    OK(cublasCgemm(blas_, op_a, op_b, 9, 5, 6, Cu(factors), Cu(Put(a)), 9, Cu(Put(b)), 9,
                   Cu(factors + 1), Cu(result), 9));
    Gemm(op_a, op_b, 9, 5, 6, factors[0], a.data(), 9, b.data(), 9, factors[1], c.data(), 9);
    EXPECT_EQ(Get(result, 81), c);
  }
}

TEST_F(Blas, AFactorOfZeroOnTheDeviceLeavesItsMatrixUnread) {
  const float* factors = Put(Floats{3, 0});
  float* x = Put(Floats{2});
  float* c = Put(Floats{NAN});
  OK(cublasSetPointerMode(blas_, CUBLAS_POINTER_MODE_DEVICE));
  OK(cublasSgemm(blas_, kN, kN, 1, 1, 1, factors, x, 1, x, 1, factors + 1, c, 1));
  EXPECT_EQ(Get(c, 1), Floats{12});
  OK(cublasSgemm(blas_, kN, kN, 1, 1, 1, factors + 1, Put(Floats{NAN}), 1, x, 1, factors, c, 1));
  EXPECT_EQ(Get(c, 1), Floats{36});
}

TEST_F(Blas, BatchesGoByStridesOrByTables) {
  const Floats a = Random(30);
  const Floats b = Random(6);
  Floats c(15);
  for (int i = 0; i < 3; ++i)
    Gemm(kN, kN, 2, 2, 3, 1.F, &a[10 * i], 2, b.data(), 3, 0.F, &c[5 * i], 2);
  float* left = Put(a);
  float* right = Put(b);
  float* strided = Put(Floats(15));
  float* listed = Put(Floats(15));
  OK(cublasSgemmStridedBatched(blas_, kN, kN, 2, 2, 3, &kOne, left, 2, 10, right, 3, 0, &kZero,
                               strided, 2, 5, 3));
  float** table = Put<float*>(
      {left + 20, left, left + 10, right, right, right, listed + 10, listed, listed + 5});
  OK(cublasSgemmBatched(blas_, kN, kN, 2, 2, 3, &kOne, table, 2, table + 3, 3, &kZero, table + 6, 2,
                        3));
  EXPECT_EQ(Get(strided, 15), c);
  EXPECT_EQ(Get(listed, 15), c);

  const auto run = Last<Execution>();
  std::string_view tail = run.tail;
  std::vector<std::vector<std::uint64_t>> touches;
  for (const log::Touch& t : log::Take<log::Touch>(tail, run.touches)) {
    touches.push_back({t.address, t.run_bytes, t.counts[0], t.strides[0], t.mode});
  }
  EXPECT_EQ(touches, (decltype(touches){{Word(left), 24, 3, 40, log::Touch::kRead},
                                        {Word(right), 24, 1, 0, log::Touch::kRead},
                                        {Word(listed), 16, 3, 20, log::Touch::kWrite}}));
}

TEST_F(Blas, AnOperandOutsideItsAllocationIsNotTouched) {
  float* x = Put(Floats(4, 1));
  float* small = Put(Floats(3, 7));
  OK(cublasSgemm(blas_, kN, kN, 2, 2, 2, &kOne, x, 2, x, 2, &kZero, small, 2));
  EXPECT_THAT(Last<Execution>().tail, HasSubstr("outside"));
  EXPECT_EQ(Get(small, 3), Floats(3, 7));
  for (const std::uint64_t wild : {std::uint64_t{0}, UINT64_MAX}) {
    float** table = Put<float*>({x, reinterpret_cast<float*>(wild)});
    OK(cublasSgemmBatched(blas_, kN, kN, 2, 2, 2, &kOne, table, 2, table, 2, &kZero, table + 1, 2,
                          1));
  }
  OK(cublasSscal_64(blas_, INT64_MAX, &kOne, x, INT64_MAX));
  EXPECT_EQ(Outcomes(), std::vector<int>(4, Execution::kSkipped));
}

TEST_F(Blas, WhatFollowsFromACostlyCallIsUnknownUntilItIsOverwritten) {
  constexpr int kSize = 8192;
  auto* big = OnDevice<float>(kSize * kSize);
  auto* c = OnDevice<float>(kSize * kSize);
  float* x = Put(Floats{2, 0});
  OK(cublasSgemm(blas_, kN, kN, kSize - 1, kSize, kSize, &kOne, big, kSize, big, kSize, &kZero, c,
                 kSize));
  OK(cublasScopy(blas_, 1, c + kSize - 1, 1, x + 1, 1));  // The padding is still known.
  OK(cublasScopy(blas_, 1, c, 1, x + 1, 1));
  OK(cublasSscal(blas_, 1, &kOne, x + 1, 1));
  OK(cublasSgemm(blas_, kN, kN, 1, 1, 1, &kOne, x, 1, x, 1, &kZero, x + 1, 1));
  OK(cublasSscal(blas_, 1, &kOne, x + 1, 1));
  EXPECT_EQ(Outcomes(),
            (std::vector<int>{Execution::kTooCostly, Execution::kRan, Execution::kUnknownInput,
                              Execution::kUnknownInput, Execution::kRan, Execution::kRan}));
  EXPECT_EQ(Get(x, 2), (Floats{2, 4}));
}

TEST_F(Blas, AResultSurvivesBeingExported) {
  auto* result = OnDevice<float>(1);
  cudaIpcMemHandle_t handle;
  OK(cublasScopy(blas_, 1, Put(Floats{5}), 1, result, 1));
  OK(cudaIpcGetMemHandle(&handle, result));
  EXPECT_EQ(Get(result, 1), Floats{5});
}

TEST_F(Blas, VectorsTakeStepsEitherWay) {
  const float two = 2;
  float* x = Put(Floats{1, 9, 2, 9, 3});
  float* y = Put(Floats{10, 20, 30});
  OK(cublasSaxpy(blas_, 3, &two, x, -2, y, 1));
  EXPECT_EQ(Get(y, 3), (Floats{16, 24, 32}));
  OK(cublasSscal(blas_, 2, &two, y, 2));
  EXPECT_EQ(Get(y, 3), (Floats{32, 24, 64}));
  OK(cublasSswap(blas_, 2, x + 1, 2, y, -1));
  EXPECT_EQ(Get(x, 5), (Floats{1, 24, 2, 32, 3}));
  EXPECT_EQ(Get(y, 3), (Floats{9, 9, 64}));
  OK(cublasScopy(blas_, 3, x, 0, y, 1));
  EXPECT_EQ(Get(y, 3), Floats(3, 1));
}

TEST_F(Blas, ReductionsReturnToTheHostOrTheDevice) {
  Floats values(600, 0);
  values[0] = 3;
  values[300] = -12;
  values[599] = 4;
  float* x = Put(values);
  Floats results(3);
  int largest = 0;
  std::int64_t smallest = -1;
  OK(cublasSdot(blas_, 600, x, 1, x, -1, &results[0]));
  OK(cublasSnrm2(blas_, 600, x, 1, &results[1]));
  OK(cublasSasum(blas_, 600, x, 1, &results[2]));
  OK(cublasIsamax(blas_, 600, x, 1, &largest));
  OK(cublasIsamin_64(blas_, 600, x, 1, &smallest));
  EXPECT_EQ(results, (Floats{24, 13, 19}));
  EXPECT_EQ(largest, 301);
  EXPECT_EQ(smallest, 2);

  Complex* z = Put<Complex>({{1, 2}, {3, -1}, {}, {}});
  OK(cublasSetPointerMode(blas_, CUBLAS_POINTER_MODE_DEVICE));
  OK(cublasCdotu(blas_, 1, Cu(z), 1, Cu(z + 1), 1, Cu(z + 2)));
  OK(cublasCdotc(blas_, 1, Cu(z), 1, Cu(z + 1), 1, Cu(z + 3)));
  EXPECT_EQ(Get(z + 2, 2), (std::vector<Complex>{{5, 5}, {1, -7}}));
}

TEST_F(Blas, GemvGerAndGeam) {
  const Floats a = Random(20);
  const Floats x = Random(10);
  const float two = 2;
  for (const cublasOperation_t op : {kN, kT}) {
    Floats y = Random(4);
    float* result = Put(y);
    OK(cublasSgemv(blas_, op, 3, 4, &two, Put(a), 5, Put(x), 2, &kOne, result, 1));
    Gemm(op, kT, op == kN ? 3 : 4, 1, op == kN ? 4 : 3, two, a.data(), 5, x.data(), 2, 1.F,
         y.data(), 4);
    EXPECT_EQ(Get(result, 4), y);
  }
  Floats c = a;
  float* result = Put(c);
  OK(cublasSger(blas_, 3, 4, &two, Put(x), 1, Put(x), 2, result, 5));
  Gemm(kN, kN, 3, 4, 1, two, x.data(), 3, x.data(), 2, 1.F, c.data(), 5);
  EXPECT_EQ(Get(result, 20), c);
  OK(cublasSgeam(blas_, kT, kN, 3, 4, &two, Put(a), 5, &two, result, 5, result, 5));
  for (int i = 0; i < 12; ++i)
    c[i % 3 + i / 3 * 5] = 2 * (a[i / 3 + i % 3 * 5] + c[i % 3 + i / 3 * 5]);
  EXPECT_EQ(Get(result, 20), c);
}

TEST_F(Blas, SyrkAndHemvUseOneTriangle) {
  constexpr int kSize = 260;
  const Floats a = Random(kSize * 3);
  const auto h = RandomComplex(kSize * kSize);
  const auto x = RandomComplex(kSize);
  Complex factors[] = {1, 0};
  for (const cublasFillMode_t fill : {CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER}) {
    Floats c(kSize * kSize, 99);
    float* result = Put(c);
    OK(cublasSsyrk(blas_, fill, kN, kSize, 3, &kOne, Put(a), kSize, &kZero, result, kSize));
    Gemm(kN, kT, kSize, kSize, 3, 1.F, a.data(), kSize, a.data(), kSize, 0.F, c.data(), kSize);
    auto whole = h;
    for (int i = 0; i < kSize * kSize; ++i) {
      const int row = i % kSize;
      const int column = i / kSize;
      if (row == column) whole[i].imag(0);
      if (row == column || (row > column) == (fill == CUBLAS_FILL_MODE_LOWER)) continue;
      c[i] = 99;
      whole[i] = At(h.data(), kSize, kC, row, column);
    }
    EXPECT_TRUE(Get(result, c.size()) == c);
    std::vector<Complex> y(kSize);
    Complex* product = Put(y);
    OK(cublasChemv(blas_, fill, kSize, Cu(factors), Cu(Put(h)), kSize, Cu(Put(x)), 1,
                   Cu(factors + 1), Cu(product), 1));
    Gemm<Complex>(kN, kN, kSize, 1, kSize, 1, whole.data(), kSize, x.data(), kSize, 0, y.data(),
                  kSize);
    EXPECT_TRUE(Get(product, kSize) == y);
  }
}

TEST_F(Blas, TrsmUndoesAProductWithATriangle) {
  const float two = 2;
  for (int variant = 0; variant < 16; ++variant) {
    const auto side = static_cast<cublasSideMode_t>(variant & 1);
    const auto fill = static_cast<cublasFillMode_t>(variant >> 1 & 1);
    const auto op = static_cast<cublasOperation_t>(variant >> 2 & 1);
    const auto diagonal = static_cast<cublasDiagType_t>(variant >> 3);
    const Floats a = Random(16, 1, 4);
    Floats triangle = a;
    for (int i = 0; i < 16; ++i) {
      if (fill == CUBLAS_FILL_MODE_LOWER ? i % 4 < i / 4 : i % 4 > i / 4) triangle[i] = 0;
      if (diagonal == CUBLAS_DIAG_UNIT && i % 4 == i / 4) triangle[i] = 1;
    }
    const Floats x = Random(12);
    Floats b(12);
    if (side == CUBLAS_SIDE_LEFT) {
      Gemm(op, kN, 4, 3, 4, 0.5F, triangle.data(), 4, x.data(), 4, 0.F, b.data(), 4);
    } else {
      Gemm(kN, op, 4, 3, 3, 0.5F, x.data(), 4, triangle.data(), 4, 0.F, b.data(), 4);
    }
    float* result = Put(b);
    float* listed = Put(b);
    float** table = Put<float*>({Put(a), listed});
    OK(cublasStrsm(blas_, side, fill, op, diagonal, 4, 3, &two, Put(a), 4, result, 4));
    OK(cublasStrsmBatched(blas_, side, fill, op, diagonal, 4, 3, &two, table, 4, table + 1, 4, 1));
    EXPECT_EQ(Get(result, 12), x) << variant;
    EXPECT_EQ(Get(listed, 12), x) << variant;
  }
}

class BlasLt : public Computing {
 protected:
  BlasLt() {
    OK(cublasLtCreate(&blas_));
    OK(cublasLtMatmulDescCreate(&matmul_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  }

  template <typename T>
  void Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    OK(cublasLtMatmulDescSetAttribute(matmul_, attribute, static_cast<void*>(&value), sizeof(T)));
  }

  static cublasLtMatrixLayout_t Layout(cudaDataType type, int rows, int columns,
                                       cublasLtOrder_t order = CUBLASLT_ORDER_COL) {
    cublasLtMatrixLayout_t layout = nullptr;
    OK(cublasLtMatrixLayoutCreate(&layout, type, rows, columns,
                                  order == CUBLASLT_ORDER_COL ? rows : columns));
    OK(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, &order,
                                        sizeof order));
    return layout;
  }

  cublasLtHandle_t blas_ = nullptr;
  cublasLtMatmulDesc_t matmul_ = nullptr;
};

TEST_F(BlasLt, AddsABiasAndActivates) {
  const Floats a = Random(12, -1, 1);
  const Floats b = Random(8, -1, 1);
  const Floats c = Random(6, -1, 1);
  const Floats bias = {0.5, -1, 2};
  Floats sums = c;
  Gemm(kT, kT, 3, 2, 4, 1.F, a.data(), 4, b.data(), 2, 1.F, sums.data(), 3);
  Set(CUBLASLT_MATMUL_DESC_TRANSB, kT);
  Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, Put(bias));
  auto* d = OnDevice<float>(6);
  for (const auto epilogue :
       {CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU_BIAS}) {
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    OK(cublasLtMatmul(blas_, matmul_, &kOne, Put(a), Layout(CUDA_R_32F, 3, 4, CUBLASLT_ORDER_ROW),
                      Put(b), Layout(CUDA_R_32F, 2, 4), &kOne, Put(c), Layout(CUDA_R_32F, 3, 2), d,
                      Layout(CUDA_R_32F, 3, 2), nullptr, nullptr, 0, nullptr));
    for (int i = 0; i < 6; ++i) {
      double x = sums[i] + bias[i % 3];
      if (epilogue == CUBLASLT_EPILOGUE_RELU_BIAS) x = std::max(x, 0.0);
      if (epilogue == CUBLASLT_EPILOGUE_GELU_BIAS)
        x *= (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2;
      EXPECT_NEAR(Get(d, 6)[i], x, 1e-6) << epilogue;
    }
  }
}

TEST_F(BlasLt, ScalesNarrowFloatsAndSaturates) {
  using Bytes = std::vector<std::uint8_t>;
  const Bytes a = {0x38, 0xfe};  // 1 and -448 in E4M3.
  const Bytes b = {0x42};        // 3 in E5M2.
  float* scales = Put(Floats{2, 4, 0.5, 0});
  Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales);
  Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales + 1);
  Set(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, scales + 2);
  Set(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, scales + 3);
  auto* d = OnDevice<std::uint8_t>(2);
  OK(cublasLtMatmul(blas_, matmul_, &kOne, Put(a), Layout(CUDA_R_8F_E4M3, 2, 1), Put(b),
                    Layout(CUDA_R_8F_E5M2, 1, 1), &kZero, nullptr, Layout(CUDA_R_16BF, 2, 1), d,
                    Layout(CUDA_R_8F_E4M3, 2, 1), nullptr, nullptr, 0, nullptr));
  EXPECT_EQ(Get(d, 2), (Bytes{0x54, 0xfe}));  // 12 and -448.
  EXPECT_EQ(Get(scales + 3, 1), Floats{448 * 24});
}

TEST_F(BlasLt, NamesWhatItDoesNotCompute) {
  float* x = Put(Floats{2});
  cublasLtMatrixLayout_t one = Layout(CUDA_R_32F, 1, 1);
  Set(CUBLASLT_MATMUL_DESC_TRANSC, kT);
  OK(cublasLtMatmul(blas_, matmul_, &kOne, x, one, x, one, &kOne, x, one, x, one, nullptr, nullptr,
                    0, nullptr));
  EXPECT_EQ(LastOutcome(), Execution::kSkipped);
  EXPECT_THAT(Last<Execution>().tail, HasSubstr("transposed C"));
  EXPECT_EQ(Get(x, 1), Floats{2});
}

}  // namespace
}  // namespace racecheck::virtual_gpu
