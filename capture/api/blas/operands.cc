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
  constexpr int kFirstOfRocblas = 150;
  constexpr int kE4M3 = 28;
  constexpr int kE5M2 = 29;
  constexpr Element kNone = {0};
  constexpr Element kOfCuda[] = {{4}, {8},    {2}, {1},    {4, 2}, {8, 2}, {2, 2}, {1, 2},
                                 {1}, {1, 2}, {4}, {4, 2}, {4},    {4, 2}, {2},    {2, 2}};
  constexpr Element kOfRocblas[] = {{2},    {4},    {8},    {2, 2}, {4, 2}, {8, 2}, kNone,
                                    kNone,  kNone,  kNone,  {1},    {1},    {4},    {4},
                                    {1, 2}, {1, 2}, {4, 2}, {4, 2}, {2},    {2, 2}};
  Element element = type == kE4M3 || type == kE5M2 ? Element{1} : kNone;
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
  constexpr int k64FEmulated = 79;
  // Before CUDA 11 a compute type was a data type, and cuBLAS still takes one.
  if (compute_type < k16F) return ElementOf(compute_type);
  const bool wide = (compute_type & ~1) == k64F || compute_type == k64FEmulated;
  return {(compute_type & ~1) == k16F ? 2U : (wide ? 8U : 4U), result.parts};
}

log::Scalar ScalarAt(const void* scalar, Element type, bool on_device,
                     std::vector<log::Operand>& operands) {
  Require(scalar != nullptr);
  if (on_device) {
    operands.push_back({.address = Word(scalar), .element_bytes = type.bytes()});
    return log::Scalar::kUnknown;
  }
  for (Size part = 0; part < type.parts; ++part) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(scalar) + part * type.part_bytes, type.part_bytes);
    const std::uint64_t sign = std::uint64_t{1} << (8 * type.part_bytes - 1);
    if ((bits & ~sign) != 0) return log::Scalar::kNonZero;
  }
  return log::Scalar::kZero;
}

// A real library goes first, so that the pointers that are then read are good ones.
LibraryWork WorkOf(Handle handle) {
  ForwardIfReal();
  const std::lock_guard lock(mutex);
  const auto found = Workspaces().find(handle);
  const Workspace workspace = found == Workspaces().end() ? Workspace() : found->second;
  return {{{}, handle, workspace.address, workspace.bytes}};
}

void SubmitRoutine(Handle stream, LibraryWork work) {
  std::erase_if(work.operands, [](const log::Operand& operand) {
    return operand.rows == 0 || operand.columns == 0 || operand.batch == 0;
  });
  const bool writes = std::ranges::any_of(work.operands, [](const log::Operand& operand) {
    return operand.mode != log::Operand::kRead;
  });
  if (!writes && work.host_result.empty()) return;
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
