#include "capture/api/blas/operands.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "capture/api/log_work.h"
#include "capture/host/interposers.h"

namespace racecheck::api::blas {
namespace {

struct Workspace {
  Address address = 0;
  Size bytes = 0;
};

std::mutex mutex;

std::map<Handle, Workspace>& Workspaces() {
  static auto& workspaces = *new std::map<Handle, Workspace>;
  return workspaces;
}

void SetWorkspace(Handle handle, Address address, Size bytes) {
  const probe::Hidden hidden;
  const std::lock_guard lock(mutex);
  Workspaces().erase(handle);
  if (address != 0 && bytes != 0) Workspaces()[handle] = {address, bytes};
}

// A handle belongs to the calling thread's context.
void UseCurrentContext() {
  int device = 0;
  const void* context = nullptr;
  Ask(IsHip() ? "hipGetDevice" : "cuCtxGetDevice", &device);
  if (!IsHip()) Ask("cuCtxGetCurrent", &context);
  CurrentCall().SetDevice(device, probe::ContextNumber(context));
}

// It synchronises the device, says cuBLAS's manual.
void DestroyHandle(Handle handle) {
  SetWorkspace(handle, 0, 0);
  UseCurrentContext();
  Log(log::Synchronize{.what = log::Synchronize::kDevice, .entering = 1});
  Forward();
  Log(log::Synchronize{.what = log::Synchronize::kDevice});
}

// What it asks of HIP stays in sight, since freeing the handle's memory waits for the device.
int DestroyRocblasHandle(Handle handle) {
  const auto real = reinterpret_cast<int (*)(Handle)>(backend::PlainTarget());
  SetWorkspace(handle, 0, 0);
  return real(handle);
}

}  // namespace

Element ElementOf(int type) {
  using enum Number;
  constexpr int kFirstOfRocblas = 150;
  constexpr int kCudaE4m3 = 28;
  constexpr int kCudaE5m2 = 29;
  constexpr Element kNone = {.parts = 0};
  constexpr Element kOfCuda[] = {{kF32},    {kF64},    {kF16},  {kI8},     {kF32, 2}, {kF64, 2},
                                 {kF16, 2}, {kI8, 2},  {kU8},   {kU8, 2},  {kI32},    {kI32, 2},
                                 {kU32},    {kU32, 2}, {kBf16}, {kBf16, 2}};
  constexpr Element kOfRocblas[] = {{kF16},    {kF32},    {kF64},    {kF16, 2}, {kF32, 2},
                                    {kF64, 2}, kNone,     kNone,     kNone,     kNone,
                                    {kI8},     {kU8},     {kI32},    {kU32},    {kI8, 2},
                                    {kU8, 2},  {kI32, 2}, {kU32, 2}, {kBf16},   {kBf16, 2}};
  if (type == kCudaE4m3 || type == kCudaE5m2) return {type == kCudaE4m3 ? kE4m3 : kE5m2};
  Element element = kNone;
  if (static_cast<Size>(type) < std::size(kOfCuda)) element = kOfCuda[type];
  if (static_cast<Size>(type - kFirstOfRocblas) < std::size(kOfRocblas)) {
    element = kOfRocblas[type - kFirstOfRocblas];
  }
  if (element.bytes() == 0) Unmodelled("with the data type " + std::to_string(type));
  return element;
}

Element ScalarOf(int compute_type, Element result) {
  constexpr int k16F = 64;  // Each is followed by its pedantic twin.
  constexpr int k64F = 70;
  constexpr int k32I = 72;
  constexpr int k64FEmulated = 79;
  // Before CUDA 11 a compute type was a data type, and cuBLAS still takes one.
  if (compute_type < k16F) return ElementOf(compute_type);
  if ((compute_type & ~1) == k16F) return {Number::kF16, result.parts};
  if ((compute_type & ~1) == k32I) return {Number::kI32, result.parts};
  const bool wide = (compute_type & ~1) == k64F || compute_type == k64FEmulated;
  return {wide ? Number::kF64 : Number::kF32, result.parts};
}

Factor FactorAt(const void* scalar, Element type, bool on_device,
                std::vector<log::Operand>& operands) {
  Require(scalar != nullptr);
  Factor factor = {type, on_device ? Word(scalar) : 0, {}};
  if (on_device) {
    operands.push_back({.address = Word(scalar), .element_bytes = type.bytes()});
  } else {
    std::memcpy(factor.bits.data(), scalar, type.bytes());
  }
  return factor;
}

log::Scalar Classify(const Factor& factor) {
  if (factor.on_device != 0) return log::Scalar::kUnknown;
  return factor.is_zero() ? log::Scalar::kZero : log::Scalar::kNonZero;
}

Matrix MatrixOf(const log::Operand& operand, Element type) {
  return {.address = operand.address,
          .type = type,
          .rows = static_cast<std::int64_t>(operand.rows),
          .columns = static_cast<std::int64_t>(operand.columns),
          .column_step = operand.leading,
          .batch_step = operand.batch > 1 ? operand.batch_stride : 0,
          .is_table = (operand.flags & log::Operand::kTable) != 0};
}

Matrix Turn(Matrix matrix, std::int64_t operation) {
  constexpr int kConjugateTranspose = 2;
  matrix.is_conjugated = operation == kConjugateTranspose;
  return operation == 0 ? matrix : matrix.Transposed();
}

// A real library goes first, so that the pointers that are then read are good ones.
LibraryWork WorkOf(Handle handle) {
  ForwardIfReal();
  const std::lock_guard lock(mutex);
  const auto found = Workspaces().find(handle);
  const Workspace workspace = found == Workspaces().end() ? Workspace() : found->second;
  return {{{}, handle, workspace.address, workspace.bytes}};
}

void SubmitRoutine(Handle stream, LibraryWork work, const Formula& formula) {
  std::erase_if(work.operands, [](const log::Operand& operand) {
    return operand.rows == 0 || operand.columns == 0 || operand.batch == 0;
  });
  const bool writes = std::ranges::any_of(work.operands, [](const log::Operand& operand) {
    return operand.mode != log::Operand::kRead;
  });
  if (!writes && work.host_result.empty()) return;
  if (backend::IsVirtual()) work.formula = std::make_shared<Formula>(formula);
  Request request{On(stream), std::move(work)};
  Carry(request);
  UseCurrentContext();
  LogRequest(CurrentCall(), request);
}

void DefineHandlers() {
  DefineRoutines();
  DefineMatmul();
  DefineHandler("cublasSetWorkspace_v2 rocblas_set_workspace",
                [](Handle handle, Address at, Size bytes) {
                  Forward();
                  SetWorkspace(handle, at, bytes);
                });
  // It discards the workspace.
  DefineHandler("cublasSetStream_v2", [](Handle handle) {
    SetWorkspace(handle, 0, 0);
    Forward();
  });
  DefineHandler("cublasDestroy_v2 cublasLtDestroy", DestroyHandle);
  AddPlainHandler("rocblas_destroy_handle", reinterpret_cast<void*>(DestroyRocblasHandle));
}

}  // namespace racecheck::api::blas
