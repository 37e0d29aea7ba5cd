// cuBLASLt's matrix multiplication, and the descriptors that say what it touches.
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "capture/api/blas/blas.h"
#include "capture/api/blas/operands.h"

namespace racecheck::api::blas {
namespace {

using log::Operand;

// The values of cublasLtMatmulDescAttributes_t that bear on memory or values.
enum Matmul : std::uint8_t {
  kComputeType = 0,
  kScaleType = 1,
  kPointerMode = 2,
  kTransposeA = 3,
  kTransposeB = 4,
  kTransposeC = 5,
  kFillMode = 6,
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
constexpr std::int64_t kRelu = 2;
constexpr std::int64_t kAddsBias = 4;
constexpr std::int64_t kGelu = 32;
constexpr std::int64_t kPlainEpilogues = 1 | kRelu | kAddsBias | kGelu;

constexpr int kFull = 2;  // Of cublasFillMode_t.

// The attributes of a descriptor of any kind, as they were overheard.
struct Descriptor {
  std::int64_t operator[](int attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? 0 : found->second;
  }

  std::map<int, std::int64_t> attributes;
};

std::mutex mutex;

std::map<const void*, Descriptor>& Descriptors() {
  static auto& descriptors = *new std::map<const void*, Descriptor>;
  return descriptors;
}

Descriptor Find(const void* descriptor) {
  const std::lock_guard lock(mutex);
  const auto found = Descriptors().find(descriptor);
  Require(found != Descriptors().end());
  return found->second;
}

// One that the program allocated is known by its address.
void Start(const void* descriptor, Descriptor values) {
  const std::lock_guard lock(mutex);
  Descriptors()[descriptor] = std::move(values);
}

void InitMatmul(const void* descriptor, Size, int compute_type, int scale_type) {
  Forward();
  Start(descriptor, {{{kComputeType, compute_type},
                      {kScaleType, scale_type},
                      {kFillMode, kFull},
                      {kEpilogue, 1},
                      {kBiasType, -1}}});
}

void InitLayout(const void* descriptor, Size, int type, std::int64_t rows, std::int64_t columns,
                std::int64_t leading) {
  Forward();
  Start(descriptor,
        {{{kType, type}, {kRows, rows}, {kColumns, columns}, {kLeading, leading}, {kBatch, 1}}});
}

void SetAttribute(const void* descriptor, int attribute, const void* value, Size size) {
  Forward();
  Require(size <= sizeof(std::int64_t));
  std::int64_t bits = 0;
  std::memcpy(&bits, value, size);
  const std::lock_guard lock(mutex);
  Descriptors()[descriptor].attributes[attribute] =
      size == sizeof(std::int32_t) ? static_cast<std::int32_t>(bits) : bits;
}

void Destroy(const void* descriptor) {
  {
    const std::lock_guard lock(mutex);
    Descriptors().erase(descriptor);
  }
  Forward();
}

Element TypeIn(const Descriptor& descriptor, int attribute) {
  return ElementOf(static_cast<int>(descriptor[attribute]));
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
  Require(layout[kBatch] >= 0 && layout[kRows] >= 0 && layout[kColumns] >= 0 &&
          std::cmp_greater_equal(operand.leading, operand.rows));
  return operand;
}

Matrix MatrixIn(const Operand& operand, const Descriptor& layout) {
  const Matrix stored = MatrixOf(operand, TypeIn(layout, kType));
  return layout[kOrder] == 1 ? stored.Transposed() : stored;
}

// It is the result's, except beside 8-bit types.
Element TypeOfBias(const Descriptor& matmul, const Formula& formula) {
  if (matmul[kBiasType] >= 0) return TypeIn(matmul, kBiasType);
  const Element result = formula.d.type;
  if (result.part == Number::kI8) return TypeIn(matmul, kScaleType);
  const bool has_narrow_inputs = formula.a.type.bytes() == 1 && !IsInteger(formula.a.type.part);
  if (result.bytes() != 1 && (!has_narrow_inputs || result.bytes() == 2)) return result;
  return {formula.c.type.part == Number::kF16 ? Number::kF16 : Number::kBf16};
}

// What the descriptor points to. False if it points to more than is listed.
bool AddExtras(const Descriptor& matmul, Formula& formula, std::vector<Operand>& operands) {
  const auto address = [&](int attribute) { return static_cast<std::uint64_t>(matmul[attribute]); };
  const char* unlisted = nullptr;
  if ((matmul[kEpilogue] & ~kPlainEpilogues) != 0) {
    unlisted = "the virtual device computes no epilogue with gradients or an auxiliary matrix";
  }
  if ((matmul[kEpilogue] & kRelu) != 0) formula.activation = Formula::Activation::kRelu;
  if ((matmul[kEpilogue] & kGelu) != 0) formula.activation = Formula::Activation::kGelu;
  if ((matmul[kEpilogue] & kAddsBias) != 0) {
    const Element type = TypeOfBias(matmul, formula);
    operands.push_back({.address = address(kBias),
                        .rows = static_cast<std::uint64_t>(formula.d.rows),
                        .leading = formula.d.rows,
                        .batch = static_cast<std::uint64_t>(formula.batch),
                        .batch_stride = matmul[kBiasStride],
                        .element_bytes = type.bytes()});
    formula.bias = MatrixOf(operands.back(), type);
  }
  bool has_block_scales = matmul[kOutputScale] != 0;
  Factor* scales[] = {&formula.scale_a, &formula.scale_b, &formula.scale_c, &formula.scale_d};
  for (int matrix = 0; matrix < 4; ++matrix) {
    if (address(kScaleA + matrix) == 0) continue;
    has_block_scales |= matmul[kScaleModeA + matrix] != 0;
    const auto* scale = reinterpret_cast<const void*>(address(kScaleA + matrix));
    *scales[matrix] = FactorAt(scale, {Number::kF32}, /*on_device=*/true, operands);
  }
  if (has_block_scales) unlisted = "the virtual device computes no scales of blocks or rows";
  if (address(kMaximumOfD) != 0) {
    operands.push_back(
        {.address = address(kMaximumOfD), .element_bytes = sizeof(float), .mode = Operand::kWrite});
    formula.largest = MatrixOf(operands.back(), {Number::kF32});
  }
  if (unlisted != nullptr) formula.why_not = unlisted;
  return unlisted == nullptr;
}

void Multiply(Handle, const void* descriptor, const void* alpha, const void* a,
              const void* a_layout, const void* b, const void* b_layout, const void* beta,
              const void* c, const void* c_layout, const void* d, const void* d_layout, const void*,
              const void* workspace, std::size_t workspace_bytes, Handle stream) {
  Forward();
  const Descriptor matmul = Find(descriptor);
  const Descriptor left = Find(a_layout);
  const Descriptor right = Find(b_layout);
  const Descriptor result = Find(d_layout);
  const bool left_turned = matmul[kTransposeA] != 0;
  const bool right_turned = matmul[kTransposeB] != 0;
  Require(left[left_turned ? kColumns : kRows] == result[kRows] &&
          right[right_turned ? kRows : kColumns] == result[kColumns] &&
          left[left_turned ? kRows : kColumns] == right[right_turned ? kColumns : kRows]);
  if (matmul[kPointerMode] > 1) Unmodelled("with a vector for alpha");

  Formula formula = {.batch = result[kBatch]};
  std::vector<Operand> operands;
  const auto add = [&](const void* address, const Descriptor& layout) {
    if (layout[kBatch] != formula.batch && (layout[kBatch] != 1 || layout[kTables] != 0)) {
      formula.why_not = "its matrices have batches of different sizes";
    }
    return MatrixIn(operands.emplace_back(OperandOf(address, layout)), layout);
  };
  formula.a = Turn(add(a, left), matmul[kTransposeA]);
  formula.b = Turn(add(b, right), matmul[kTransposeB]);
  formula.d = add(d, result);
  operands.back().mode = Operand::kWrite;
  const Element scale = TypeIn(matmul, kScaleType);
  formula.alpha = FactorAt(alpha, scale, matmul[kPointerMode] == 1, operands);
  formula.beta = FactorAt(beta, scale, matmul[kPointerMode] == 1, operands);
  const log::Scalar kept = Classify(formula.beta);
  if (kept != log::Scalar::kZero && c != nullptr) {
    formula.c = add(c, Find(c_layout));
    if (kept == log::Scalar::kUnknown) operands.back().flags |= Operand::kApproximate;
    Require(formula.c.rows == formula.d.rows && formula.c.columns == formula.d.columns);
  } else if (c_layout != nullptr) {
    formula.c.type = ElementOf(static_cast<int>(AttributeOf(c_layout, kType)));  // For the bias.
  }
  if (matmul[kTransposeC] != 0 || matmul[kFillMode] != kFull) {
    formula.why_not =
        "the virtual device computes no cublasLtMatmul with a fill mode or a transposed C";
  }
  // It has no workspace of its own for streams to share, so the handle is left out.
  log::LibraryCall record{.workspace = workspace_bytes == 0 ? 0 : Word(workspace),
                          .workspace_bytes = workspace == nullptr ? 0 : workspace_bytes};
  if (!AddExtras(matmul, formula, operands)) record.flags = log::LibraryCall::kOpaque;
  SubmitRoutine(stream, {record, std::move(operands)}, formula);
}

}  // namespace

std::int64_t AttributeOf(const void* descriptor, int attribute) {
  const std::lock_guard lock(mutex);
  return Descriptors()[descriptor][attribute];
}

void DefineMatmul() {
  DefineHandler("cublasLtMatmulDescCreate",
                [](void** descriptor, int compute_type, int scale_type) {
                  Forward();
                  InitMatmul(*descriptor, 0, compute_type, scale_type);
                });
  DefineHandler("cublasLtMatrixLayoutCreate", [](void** descriptor, int type, std::int64_t rows,
                                                 std::int64_t columns, std::int64_t leading) {
    Forward();
    InitLayout(*descriptor, 0, type, rows, columns, leading);
  });
  DefineHandler("cublasLtMatmulDescInit_internal", InitMatmul);
  DefineHandler("cublasLtMatrixLayoutInit_internal", InitLayout);
  DefineHandler(
      "cublasLtMatmulDescSetAttribute cublasLtMatrixLayoutSetAttribute "
      "cublasLtMatmulPreferenceSetAttribute",
      SetAttribute);
  DefineHandler(
      "cublasLtMatmulDescDestroy cublasLtMatrixLayoutDestroy cublasLtMatmulPreferenceDestroy",
      Destroy);
  DefineHandler("cublasLtMatmul", Multiply);
}

}  // namespace racecheck::api::blas
