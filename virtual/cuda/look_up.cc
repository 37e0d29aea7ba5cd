// Finding the driver's entry points by name, and refusing the private tables that a static runtime
// would go on to ask for.
#include <dlfcn.h>

#include <string>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

// The CUDA version from which a name means a variant whose arguments differ from the one before.
// For any other name, the newest variant serves all callers since CUDA 11.3, which began look-up.
constexpr std::pair<std::string_view, int> kVariants[] = {
    {"cuCtxCreate_v3", 11040},
    {"cuCtxCreate_v4", 12050},
    {"cuCtxGetDevice_v2", 13000},
    {"cuCtxSynchronize_v2", 13000},
    {"cuGetProcAddress_v2", 12000},
    {"cuGraphAddDependencies_v2", 12030},
    {"cuGraphAddKernelNode_v2", 12000},
    {"cuGraphAddNode_v2", 12030},
    {"cuGraphExecKernelNodeSetParams_v2", 12000},
    {"cuGraphKernelNodeGetParams_v2", 12000},
    {"cuGraphKernelNodeSetParams_v2", 12000},
    {"cuGraphRemoveDependencies_v2", 12030},
    {"cuMemcpy3DBatchAsync_v2", 13000},
    {"cuGraphExecUpdate_v2", 12000},
    {"cuMemAdvise_v2", 12020},
    {"cuMemPrefetchAsync_v2", 12020},
    {"cuMemcpyBatchAsync_v2", 13000},
    {"cuStreamGetCaptureInfo_v3", 12030},
    {"cuGraphGetEdges_v2", 12030},
    {"cuGraphNodeGetDependencies_v2", 12030},
    {"cuGraphNodeGetDependentNodes_v2", 12030},
    {"cuStreamGetCtx_v2", 12050},
    {"cuStreamUpdateCaptureDependencies_v2", 12030},
};

// The stand-in for the driver, which lies beside this library.
void* Driver() {
  Dl_info self = {};
  dladdr(reinterpret_cast<void*>(&Driver), &self);
  std::string path = self.dli_fname;
  path.replace(path.rfind('/') + 1, std::string::npos, "libcuda.so.1");
  void* driver = dlopen(path.c_str(), RTLD_NOW);
  return driver != nullptr ? driver : dlopen("libcuda.so.1", RTLD_NOW);
}

void* Resolve(const std::string& name, int version, bool per_thread_stream) {
  void* const driver = Driver();
  for (const char* suffix : {"_v4", "_v3", "_v2", ""}) {
    const std::string variant = name + suffix;
    bool too_new = false;
    for (const auto& [known, since] : kVariants) too_new |= known == variant && version < since;
    if (too_new || driver == nullptr) continue;
    for (const char* stream_suffix : {"_ptsz", "_ptds", ""}) {
      if (!per_thread_stream && *stream_suffix != '\0') continue;
      if (void* found = dlsym(driver, (variant + stream_suffix).c_str())) return found;
    }
  }
  return nullptr;
}

// The flags and results of the runtime and the driver are numbered alike.
void GetProcAddress(const char* name, void** function, int version, std::uint64_t flags,
                    cudaDriverEntryPointQueryResult* result) {
  Require(name != nullptr && function != nullptr && flags <= cudaEnablePerThreadDefaultStream);
  const bool per_thread_stream = flags == cudaEnableDefault ? CurrentEntryPoint().per_thread_stream
                                                            : flags != cudaEnableLegacyStream;
  // The loader's lock is held while libraries register their kernels, which takes ours.
  Unlocked([&] {
    *function = std::string_view(name).starts_with("cu") ? Resolve(name, version, per_thread_stream)
                                                         : nullptr;
  });
  if (result != nullptr) {
    *result =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
}

void GetProcAddress11(const char* name, void** function, int version, std::uint64_t flags) {
  GetProcAddress(name, function, version, flags, nullptr);
  Require(*function != nullptr, cudaErrorSymbolNotFound);
}

void GetDriverEntryPoint(const char* name, void** function, std::uint64_t flags,
                         cudaDriverEntryPointQueryResult* result) {
  GetProcAddress(name, function, CurrentEntryPoint().major * 1000, flags, result);
}

// The table that NVRTC and nvJitLink ask for. They compile without it, and touch no device.
constexpr std::string_view kCompilersTable =
    "\xda\x91\x51\xd3\x3a\xe6\xcc\x41\xa5\xc0\x4f\x26\xd5\x33\xe3\x28";

// Only NVIDIA's own code asks. Unless it is a compiler, it is a runtime that was linked statically,
// or a library that has one inside.
cudaError_t GetExportTable(const void** table, const cudaUUID_t* id) {
  if (table != nullptr) *table = nullptr;
  if (id != nullptr && probe::BytesOf(id->bytes) == kCompilersTable) return cudaErrorNotSupported;
  Dl_info caller = {};
  const bool named = dladdr(__builtin_return_address(0), &caller) != 0 && *caller.dli_fname != '\0';
  probe::CannotWork(
      log::Probe::kVirtual,
      std::string(named ? caller.dli_fname : "the program") +
          " has the CUDA runtime linked statically, which --virtual cannot replace. If "
          "you build it, delete it and build again under `racecheck build -- COMMAND`, or with "
          "`nvcc -cudart shared`");
  return cudaErrorNotSupported;
}

}  // namespace

void DefineLookUp() {
  Define("cuGetProcAddress_v2 cudaGetDriverEntryPointByVersion", GetProcAddress);
  Define("cuGetProcAddress", GetProcAddress11);
  Define("cudaGetDriverEntryPoint", GetDriverEntryPoint);
  DefinePlain("cuGetExportTable", GetExportTable);
}

}  // namespace racecheck::virtual_gpu
