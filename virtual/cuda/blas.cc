// The handles of cuBLAS and cuBLASLt, their settings, and the helpers that copy. A routine has no
// model here: its decoder checks its arguments, and gives the device a formula.
#include "capture/api/blas/blas.h"

#include <library_types.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

using api::blas::BlasInt;

struct BlasHandle {
  Handle handle = 0;
  Handle stream = 0;
  int device_scalars = 0;  // The pointer mode.
  int atomics = 0;
  int math_mode = 0;
  int multiprocessors = 0;
  int emulation = 0;
};

struct Heuristic {  // cublasLtMatmulHeuristicResult_t.
  std::uint64_t algorithm[8] = {};
  Size workspace_bytes = 0;
  int status = 0;
  float waves = 1;
  int reserved[4] = {};
};

BlasHandle& FindBlas(Handle handle) {
  return Find<BlasHandle>(handle, api::blas::Status::kNotInitialized);
}

template <typename Value, Value BlasHandle::* kSetting>
void DefineSetting(const std::string& name) {
  Define("cublasSet" + name,
         [](Handle handle, Value value) { FindBlas(handle).*kSetting = value; });
  Define("cublasGet" + name,
         [](Handle handle, Value* value) { Given(value) = FindBlas(handle).*kSetting; });
}

Size Version() { return CurrentEntryPoint().major == 12 ? 120900 : 130000; }
Size RuntimeVersion() { return CurrentEntryPoint().major == 12 ? 12090 : 13000; }
void GetVersion(const void*, int* version) { Given(version) = static_cast<int>(Version()); }

void GetProperty(libraryPropertyType property, int* value) {
  Require(property >= MAJOR_VERSION && property <= PATCH_LEVEL);
  const Size parts[] = {Version() / 10000, Version() / 100 % 100, Version() % 100};
  Given(value) = static_cast<int>(parts[property]);
}

const char* StatusName(int status) {
  constexpr std::pair<int, const char*> kNames[] = {
      {0, "CUBLAS_STATUS_SUCCESS"},           {1, "CUBLAS_STATUS_NOT_INITIALIZED"},
      {3, "CUBLAS_STATUS_ALLOC_FAILED"},      {7, "CUBLAS_STATUS_INVALID_VALUE"},
      {8, "CUBLAS_STATUS_ARCH_MISMATCH"},     {11, "CUBLAS_STATUS_MAPPING_ERROR"},
      {13, "CUBLAS_STATUS_EXECUTION_FAILED"}, {14, "CUBLAS_STATUS_INTERNAL_ERROR"},
      {15, "CUBLAS_STATUS_NOT_SUPPORTED"},    {16, "CUBLAS_STATUS_LICENSE_ERROR"}};
  for (const auto& [known, name] : kNames) {
    if (known == status) return name;
  }
  return "<unknown>";
}

void CopyMatrix(std::int64_t rows, std::int64_t columns, std::int64_t element_bytes,
                const void* from, std::int64_t from_leading, void* to, std::int64_t to_leading,
                cudaStream_t stream) {
  Require(rows >= 0 && columns >= 0 && element_bytes > 0 && from_leading > 0 && to_leading > 0);
  const bool is_one_run = rows == from_leading && rows == to_leading;
  Copy(is_one_run ? Linear(to, from, rows * columns * element_bytes, cudaMemcpyDefault)
                  : Rows(to, to_leading * element_bytes, from, from_leading * element_bytes,
                         rows * element_bytes, columns, cudaMemcpyDefault),
       stream);
}

// The decoder keeps what a descriptor is set to.
void DefineDescriptors() {
  for (const std::string kind :
       {"cublasLtMatmulDesc", "cublasLtMatrixLayout", "cublasLtMatmulPreference"}) {
    Define(kind + "Create", [](Handle* descriptor) { Given(descriptor) = NewHandle(); });
    Define(kind + "Init_internal", [](const void* descriptor) { Require(descriptor != nullptr); });
    Define(kind + "Destroy", [] {});
    Define(kind + "SetAttribute", [](void*, int, const void* value, Size size) {
      Require(value != nullptr && size != 0);
    });
    Define(kind + "GetAttribute",
           [](const void* descriptor, int attribute, char* value, Size size, Size* written) {
             if (size == 0) Unmodelled("to ask for an attribute's size");
             const std::int64_t bits = api::blas::AttributeOf(descriptor, attribute);
             size = std::min(size, sizeof bits);
             std::memcpy(&Given(value), &bits, size);
             if (written != nullptr) *written = size;
           });
  }
  Define("cublasLtMatmulAlgoGetHeuristic", [](Handle handle, void*, void*, void*, void*, void*,
                                              void*, int wanted, Heuristic* results, int* count) {
    FindBlas(handle);
    Require(wanted > 0);
    Given(results) = {};
    Given(count) = 1;
  });
  Define("cublasLtMatmul", [](Handle handle) { FindBlas(handle); });
}

}  // namespace

void DefineBlas() {
  DefineDescriptors();
  Define("cublasCreate_v2 cublasLtCreate", [](Handle* handle) {
    Require(handle != nullptr && !Devices().empty(), api::blas::Status::kNotInitialized);
    *handle = Create<BlasHandle>().handle;
  });
  Define("cublasDestroy_v2 cublasLtDestroy", [](Handle handle) {
    All<BlasHandle>().erase(Handle{FindBlas(handle).handle});
    Synchronize(CurrentContext());
  });
  Define("cublasSetWorkspace_v2", [](Handle handle, Address workspace) {
    FindBlas(handle);
    Require(workspace % 256 == 0);
  });
  DefineSetting<Handle, &BlasHandle::stream>("Stream_v2");
  DefineSetting<int, &BlasHandle::device_scalars>("PointerMode_v2");
  DefineSetting<int, &BlasHandle::atomics>("AtomicsMode");
  DefineSetting<int, &BlasHandle::math_mode>("MathMode");
  DefineSetting<int, &BlasHandle::multiprocessors>("SmCountTarget");
  DefineSetting<int, &BlasHandle::emulation>("EmulationStrategy");
  Define("cublasGetVersion_v2", GetVersion);
  Define("cublasGetProperty cublasLtGetProperty", GetProperty);
  DefinePlain("cublasLtGetVersion", Version);
  DefinePlain("cublasGetCudartVersion cublasLtGetCudartVersion", RuntimeVersion);
  DefinePlain(
      "cublasGetStatusName cublasGetStatusString cublasLtGetStatusName cublasLtGetStatusString",
      StatusName);
  Define("cublasSetMatrix cublasGetMatrix cublasSetMatrixAsync cublasGetMatrixAsync",
         [](BlasInt rows, BlasInt columns, BlasInt bytes, const void* from, BlasInt from_leading,
            void* to, BlasInt to_leading, cudaStream_t stream) {
           CopyMatrix(rows, columns, bytes, from, from_leading, to, to_leading, stream);
         });
  Define("cublasSetVector cublasGetVector cublasSetVectorAsync cublasGetVectorAsync",
         [](BlasInt count, BlasInt bytes, const void* from, BlasInt from_step, void* to,
            BlasInt to_step, cudaStream_t stream) {
           CopyMatrix(1, count, bytes, from, from_step, to, to_step, stream);
         });
  // The stand-ins have no log or cache of their own to set up.
  Define(
      "cublasLoggerConfigure cublasSetLoggerCallback cublasLtLoggerForceDisable "
      "cublasLtLoggerOpenFile "
      "cublasLtLoggerSetCallback cublasLtLoggerSetFile cublasLtLoggerSetLevel "
      "cublasLtLoggerSetMask "
      "cublasLtHeuristicsCacheSetCapacity",
      [] {});
}

}  // namespace racecheck::virtual_gpu
