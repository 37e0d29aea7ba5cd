// cuBLASLt's matrix multiplication, with the descriptors and the one algorithm that it needs.
#include <algorithm>
#include <cstring>
#include <utility>

#include "capture/probe/virtual/cuda/blas.h"

namespace racecheck::virtual_cuda {
namespace {

using log::Operand;

// The values of cublasLtMatmulDescAttributes_t that bear on memory.
enum Matmul : std::uint8_t {
  kComputeType = 0,
  kScaleType = 1,
  kPointerMode = 2,
  kTransposeA = 3,
  kTransposeB = 4,
  kEpilogue = 7,
  kBias = 8,
  kBiasStride = 10,
  kScaleA = 17,  // Then B, C and D.
  kMaximumOfD = 21,
  kBiasType = 26,
  kScaleModeA = 31,  // Then B, C and D.
  kOutputScale = 36,
};

// cublasLtMatrixLayoutAttribute_t.
enum Layout : std::uint8_t {
  kType,
  kOrder,
  kRows,
  kColumns,
  kLeading,
  kBatch,
  kBatchStride,
  kPlaneOffset,
  kTables
};

// Bits of cublasLtEpilogue_t. The others write gradients or an auxiliary matrix.
constexpr std::int64_t kAddsBias = 4;
constexpr std::int64_t kPlainEpilogues = 1 | 2 | kAddsBias | 32;

// Any kind of descriptor. One that the program allocated is known by its address.
struct Descriptor {
  std::uint64_t handle = 0;
  std::map<int, std::int64_t> attributes;

  std::int64_t operator[](int attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? 0 : found->second;
  }
};

struct Heuristic {  // cublasLtMatmulHeuristicResult_t.
  std::uint64_t algorithm[8] = {};
  std::size_t workspace_bytes = 0;
  int status = 0;
  float waves = 1;
  int reserved[4] = {};
};

void InitPreference(void* descriptor) {
  All<Descriptor>()[Word(&Given(static_cast<char*>(descriptor)))] = {};
}

void InitMatmul(void* descriptor, std::size_t, int compute_type, cudaDataType scale_type) {
  InitPreference(descriptor);
  Find<Descriptor>(descriptor).attributes = {
      {kComputeType, compute_type}, {kScaleType, scale_type}, {kEpilogue, 1}, {kBiasType, -1}};
}

void InitLayout(void* descriptor, std::size_t, cudaDataType type, std::int64_t rows,
                std::int64_t columns, std::int64_t leading) {
  InitPreference(descriptor);
  Find<Descriptor>(descriptor).attributes = {
      {kType, type}, {kRows, rows}, {kColumns, columns}, {kLeading, leading}, {kBatch, 1}};
}

void CreatePreference(void** descriptor) { Given(descriptor) = At(Create<Descriptor>().handle); }

void CreateMatmul(void** descriptor, int compute_type, cudaDataType scale_type) {
  CreatePreference(descriptor);
  InitMatmul(*descriptor, 0, compute_type, scale_type);
}

void CreateLayout(void** descriptor, cudaDataType type, std::int64_t rows, std::int64_t columns,
                  std::int64_t leading) {
  CreatePreference(descriptor);
  InitLayout(*descriptor, 0, type, rows, columns, leading);
}

void Destroy(const void* descriptor) { All<Descriptor>().erase(Word(descriptor)); }

void SetAttribute(const void* descriptor, int attribute, const void* value, std::size_t size) {
  Require(value != nullptr && size != 0 && size <= sizeof(std::int64_t));
  std::int64_t bits = 0;
  std::memcpy(&bits, value, size);
  Find<Descriptor>(descriptor).attributes[attribute] =
      size == sizeof(std::int32_t) ? static_cast<std::int32_t>(bits) : bits;
}

void GetAttribute(const void* descriptor, int attribute, void* value, std::size_t size,
                  std::size_t* written) {
  if (size == 0) Unmodelled("to ask for an attribute's size");
  const std::int64_t bits = Find<Descriptor>(descriptor)[attribute];
  size = std::min(size, sizeof(bits));
  std::memcpy(&Given(static_cast<char*>(value)), &bits, size);
  if (written != nullptr) *written = size;
}

void GetHeuristic(const void* handle, const void* matmul, const void*, const void*, const void*,
                  const void*, const void*, int wanted, Heuristic* results, int* count) {
  FindBlas(handle);
  Find<Descriptor>(matmul);
  Require(wanted > 0);
  Given(results) = {};
  Given(count) = 1;
}

Element TypeIn(const Descriptor& descriptor, int attribute) {
  return ElementOf(static_cast<cudaDataType>(descriptor[attribute]));
}

Operand OperandOf(const void* address, const Descriptor& layout) {
  if (layout[kOrder] > 1 || layout[kPlaneOffset] != 0) Unmodelled("with a tiled or planar layout");
  const bool row_major = layout[kOrder] == 1;
  const Operand operand{
      .address = Word(address),
      .rows = static_cast<std::uint64_t>(layout[row_major ? kColumns : kRows]),
      .columns = static_cast<std::uint64_t>(layout[row_major ? kRows : kColumns]),
      .leading = layout[kLeading],
      .batch = static_cast<std::uint64_t>(layout[kBatch]),
      .batch_stride = layout[kBatchStride],
      .element_bytes = TypeIn(layout, kType).bytes(),
      .flags = static_cast<std::uint16_t>(layout[kTables] != 0 ? Operand::kTable : 0)};
  Require(layout[kBatch] >= 0 && std::cmp_greater_equal(operand.leading, operand.rows));
  return operand;
}

// What the descriptor points to. False if it points to more than is listed.
bool AddExtras(const Descriptor& matmul, const Descriptor& d, std::vector<Operand>& operands) {
  const auto address = [&](int attribute) { return static_cast<std::uint64_t>(matmul[attribute]); };
  bool complete = (matmul[kEpilogue] & ~kPlainEpilogues) == 0 && matmul[kOutputScale] == 0;
  if ((matmul[kEpilogue] & kAddsBias) != 0) {
    // An 8-bit result has a wider bias: 16 bits, or for integers the scale's type.
    Element type = TypeIn(d, kType);
    if (type.bytes() == 1) type = d[kType] == CUDA_R_8I ? TypeIn(matmul, kScaleType) : Element{2};
    if (matmul[kBiasType] >= 0) type = TypeIn(matmul, kBiasType);
    operands.push_back({.address = address(kBias),
                        .rows = static_cast<std::uint64_t>(d[kRows]),
                        .leading = d[kRows],
                        .batch = static_cast<std::uint64_t>(d[kBatch]),
                        .batch_stride = matmul[kBiasStride],
                        .element_bytes = type.bytes()});
  }
  for (int matrix = 0; matrix < 4; ++matrix) {
    if (address(kScaleA + matrix) == 0) continue;
    complete &= matmul[kScaleModeA + matrix] == 0;  // One scalar, not one for each block.
    operands.push_back({.address = address(kScaleA + matrix), .element_bytes = sizeof(float)});
  }
  if (address(kMaximumOfD) != 0) {
    operands.push_back(
        {.address = address(kMaximumOfD), .element_bytes = sizeof(float), .mode = Operand::kWrite});
  }
  return complete;
}

void Multiply(const void* handle, const void* descriptor, const void* alpha, const void* a,
              const void* a_layout, const void* b, const void* b_layout, const void* beta,
              const void* c, const void* c_layout, const void* d, const void* d_layout, const void*,
              const void* workspace, std::size_t workspace_bytes, cudaStream_t stream) {
  FindBlas(handle);
  const auto& matmul = Find<Descriptor>(descriptor);
  const auto& left = Find<Descriptor>(a_layout);
  const auto& right = Find<Descriptor>(b_layout);
  const auto& result = Find<Descriptor>(d_layout);
  const bool left_turned = matmul[kTransposeA] != 0;
  const bool right_turned = matmul[kTransposeB] != 0;
  Require(left[left_turned ? kColumns : kRows] == result[kRows] &&
          right[right_turned ? kRows : kColumns] == result[kColumns] &&
          left[left_turned ? kRows : kColumns] == right[right_turned ? kColumns : kRows]);
  if (matmul[kPointerMode] > 1) Unmodelled("with a vector for alpha");

  std::vector<Operand> operands = {OperandOf(a, left), OperandOf(b, right), OperandOf(d, result)};
  operands.back().mode = Operand::kWrite;
  const Element scale = TypeIn(matmul, kScaleType);
  ScalarAt(alpha, scale, matmul[kPointerMode] == 1, operands);
  const log::Scalar kept = ScalarAt(beta, scale, matmul[kPointerMode] == 1, operands);
  if (kept != log::Scalar::kZero && c != nullptr) {
    operands.push_back(OperandOf(c, Find<Descriptor>(c_layout)));
    if (kept == log::Scalar::kUnknown) operands.back().flags |= Operand::kApproximate;
  }
  // It has no workspace of its own for streams to share, so the handle is left out.
  log::LibraryCall record{.workspace = workspace_bytes == 0 ? 0 : Word(workspace),
                          .workspace_bytes = workspace == nullptr ? 0 : workspace_bytes};
  if (!AddExtras(matmul, result, operands)) record.flags = log::LibraryCall::kOpaque;
  SubmitRoutine(FindStream(stream), record, std::move(operands));
}

}  // namespace

void DefineBlasLt() {
  Define<&CreateMatmul>("cublasLtMatmulDescCreate");
  Define<&CreateLayout>("cublasLtMatrixLayoutCreate");
  Define<&CreatePreference>("cublasLtMatmulPreferenceCreate");
  Define<&InitMatmul>("cublasLtMatmulDescInit_internal");
  Define<&InitLayout>("cublasLtMatrixLayoutInit_internal");
  Define<&InitPreference>("cublasLtMatmulPreferenceInit_internal");
  for (const char* kind :
       {"cublasLtMatmulDesc", "cublasLtMatrixLayout", "cublasLtMatmulPreference"}) {
    Define<&Destroy>(kind + std::string("Destroy"));
    Define<&SetAttribute>(kind + std::string("SetAttribute"));
    Define<&GetAttribute>(kind + std::string("GetAttribute"));
  }
  Define<&GetHeuristic>("cublasLtMatmulAlgoGetHeuristic");
  Define<&Multiply>("cublasLtMatmul");
}

}  // namespace racecheck::virtual_cuda
