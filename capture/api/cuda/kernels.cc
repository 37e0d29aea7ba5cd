// Modules, kernels, launches, variables and tensor maps.
//
// A kernel is known by the calls that loaded its image and looked it up. Should cudart make those
// unseen, a launch still names its kernel, and we search the images and cubins that were loaded.
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "capture/api/cuda/handlers.h"
#include "capture/host/adapter.h"

namespace racecheck::api::cuda {
namespace {

std::mutex mutex;
bool sees_runtimes_loads = false;

struct Loaded {
  std::map<const void*, probe::Module*> modules;  // By CUmodule and CUlibrary.
  std::vector<probe::Module*> images;             // In the order of loading.
  std::vector<probe::Module*> cubins;
  std::unordered_map<const void*, probe::Kernel*> kernels;  // By CUfunction and CUkernel.
  std::set<std::pair<std::uint64_t, Address>> variables;    // With their modules.
};

// A library's constructors may register kernels before ours have run.
Loaded& Known() {
  static auto& loaded = *new Loaded;
  return loaded;
}

template <typename Map>
typename Map::mapped_type Get(const Map& map, const void* key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : found->second;
}

void Loaded(const DriverCall& call, const void* handle, probe::Module* module) {
  const std::lock_guard lock(mutex);
  Known().modules[handle] = module;
  if (module != nullptr) Known().images.push_back(module);
  if (call.in_runtime) sees_runtimes_loads = true;
}

void LoadedImage(const DriverCall& call, const void* handle, const void* image) {
  if (call.new_module != nullptr) return Loaded(call, handle, call.new_module);
  Loaded(call, handle, probe::AddModule(image, ArchitectureOf(call.device())));
}

void LoadedFile(const DriverCall& call, const void* handle, const char* path) {
  if (call.new_module != nullptr) return Loaded(call, handle, call.new_module);
  Loaded(call, handle, probe::AddModuleFile(path, ArchitectureOf(call.device())));
}

void Unloading(const void* handle) {
  const std::lock_guard lock(mutex);
  const auto node = Known().modules.extract(handle);
  if (node.empty() || node.mapped() == nullptr) return;
  std::erase(Known().images, node.mapped());
  probe::RemoveModule(node.mapped());
}

void Named(const void* handle, const void* module, const char* name) {
  const std::lock_guard lock(mutex);
  probe::Module* known = Get(Known().modules, module);
  if (known == nullptr) {
    Known().kernels.erase(handle);
  } else {
    Known().kernels[handle] = probe::KernelOf(known, name);
  }
}

probe::Module* ModuleWith(const char* kernel) {
  for (const auto* candidates : {&Known().images, &Known().cubins}) {
    for (probe::Module* module : std::views::reverse(*candidates)) {
      if (probe::HasKernel(module, kernel)) return module;
    }
  }
  return nullptr;
}

void Overheard(DriverCall& call, const void* handle, const CUdeviceptr* address, const Size* size,
               const char* name, bool managed) {
  std::unique_lock lock(mutex);
  probe::Module* module = Get(Known().modules, handle);
  lock.unlock();
  std::optional<std::uint64_t> bytes;
  if (module != nullptr && size == nullptr) bytes = probe::VariableBytes(module, name);
  if (size != nullptr) bytes = *size;
  if (address == nullptr || !bytes) return;
  LogVariable(call, {module == nullptr ? 0 : probe::IdOf(module), *address, *bytes, managed}, name);
}

void DefineModules() {
  RACECHECK_ON(cuModuleLoad,
               [](DriverCall& call, auto& p) { LoadedFile(call, *p.module, p.fname); });
  const auto loaded = [](DriverCall& call, auto& p) { LoadedImage(call, *p.module, p.image); };
  RACECHECK_ON(cuModuleLoadData, loaded);
  RACECHECK_ON(cuModuleLoadDataEx, loaded);
  RACECHECK_ON(cuModuleLoadFatBinary,
               [](DriverCall& call, auto& p) { LoadedImage(call, *p.module, p.fatCubin); });
  RACECHECK_ON(cuLibraryLoadData,
               [](DriverCall& call, auto& p) { LoadedImage(call, *p.library, p.code); });
  RACECHECK_ON(cuLibraryLoadFromFile,
               [](DriverCall& call, auto& p) { LoadedFile(call, *p.library, p.fileName); });
  RACECHECK_BEFORE(cuModuleUnload, [](DriverCall&, auto& p) { Unloading(p.hmod); });
  RACECHECK_BEFORE(cuLibraryUnload, [](DriverCall&, auto& p) { Unloading(p.library); });
  RACECHECK_ON(cuLibraryGetModule, [](DriverCall&, auto& p) {
    const std::lock_guard lock(mutex);
    Known().modules[*p.pMod] = Get(Known().modules, p.library);
  });

  RACECHECK_ON(cuModuleGetFunction, [](DriverCall&, auto& p) { Named(*p.hfunc, p.hmod, p.name); });
  RACECHECK_ON(cuLibraryGetKernel,
               [](DriverCall&, auto& p) { Named(*p.pKernel, p.library, p.name); });
  RACECHECK_ON(cuKernelGetFunction, [](DriverCall&, auto& p) {
    const std::lock_guard lock(mutex);
    Known().kernels[*p.pFunc] = Get(Known().kernels, p.kernel);
  });
  RACECHECK_ON(cuModuleGetGlobal_v2, [](DriverCall& call, auto& p) {
    Overheard(call, p.hmod, p.dptr, p.bytes, p.name, false);
  });
  RACECHECK_ON(cuLibraryGetGlobal, [](DriverCall& call, auto& p) {
    Overheard(call, p.library, p.dptr, p.bytes, p.name, false);
  });
  RACECHECK_ON(cuLibraryGetManaged, [](DriverCall& call, auto& p) {
    Overheard(call, p.library, p.dptr, p.bytes, p.name, true);
  });
}

// CUPTI gives the name only for launches, and elsewhere the field may hold anything.
void AskLaunch(DriverCall& call, CUstream stream, KernelWork launch) {
  const std::string_view name = call.kernel_name != nullptr ? call.kernel_name : "";
  if (name.find("ncclDevKernel") == name.npos && name.find("ncclKernel") == name.npos) {
    launch.record.operation = probe::ClaimOperation();
    return call.Ask(call.On(stream), launch);
  }
  call.Ask(call.On(stream), LibraryWork{{.flags = log::LibraryCall::kOpaque}});
  call.requests.back().unmodelled = "of an NCCL that is linked statically";
}

void DefineLaunches() {
  RACECHECK_STREAM_WORK(cuLaunchKernel, [](DriverCall& call, auto& p) {
    AskLaunch(call, p.hStream, LaunchOf(p, p.f, call.kernel_name, p.kernelParams, p.extra));
  });
  RACECHECK_STREAM_WORK(cuLaunchCooperativeKernel, [](DriverCall& call, auto& p) {
    KernelWork launch = LaunchOf(p, p.f, call.kernel_name, p.kernelParams, nullptr);
    launch.record.flags = log::Launch::kCooperative;
    AskLaunch(call, p.hStream, launch);
  });
  RACECHECK_STREAM_WORK(cuLaunchKernelEx, [](DriverCall& call, auto& p) {
    const CUlaunchConfig& config = Given(p.config);
    Require(config.attrs != nullptr || config.numAttrs == 0);
    KernelWork launch = LaunchOf(config, p.f, call.kernel_name, p.kernelParams, p.extra);
    for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
      CheckAttribute(call, attribute.id);
      ApplyAttribute(attribute.id, attribute.value, launch.record);
    }
    AskLaunch(call, config.hStream, launch);
  });
}

// A box is given only where it is all that a copy touches.
template <typename Parameters>
void LogTensorMap(DriverCall& call, const Parameters& p, const cuuint32_t* box) {
  // By CUtensorMapDataType. The last three are packed, and are counted in bytes.
  constexpr unsigned kElementBits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6};
  if (p.tensorDataType >= std::size(kElementBits) ||
      p.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) {
    return call.Unmodelled("with this type of element, or an interleaved layout");
  }
  const unsigned bits = kElementBits[p.tensorDataType];
  log::TensorMap record{.address = Word(p.globalAddress), .rank = p.tensorRank};
  std::memcpy(record.bytes, p.tensorMap, sizeof record.bytes);
  std::copy_n(p.globalDim, p.tensorRank, record.extent);
  record.stride_bytes[0] = (bits + 7) / 8;
  std::copy_n(p.globalStrides, p.tensorRank - 1, record.stride_bytes + 1);
  if (box != nullptr && *std::max_element(p.elementStrides, p.elementStrides + p.tensorRank) <= 1) {
    std::copy_n(box, p.tensorRank, record.box);
  }
  if (bits < 8) {
    record.extent[0] = (record.extent[0] * bits + 7) / 8;
    record.box[0] = (record.box[0] * bits + 7) / 8;
  }
  call.Log(record);
}

void DefineTensorMaps() {
  RACECHECK_ON(cuTensorMapEncodeTiled,
               [](DriverCall& call, auto& p) { LogTensorMap(call, p, p.boxDim); });
  const auto unboxed = [](DriverCall& call, auto& p) { LogTensorMap(call, p, nullptr); };
  RACECHECK_ON(cuTensorMapEncodeIm2col, unboxed);
  RACECHECK_ON(cuTensorMapEncodeIm2colWide, unboxed);
  RACECHECK_BEFORE(cuTensorMapReplaceAddress, [](DriverCall& call, auto& p) {
    if (p.tensorMap != nullptr)
      call.saved_words.assign(std::begin(p.tensorMap->opaque), std::end(p.tensorMap->opaque));
  });
  RACECHECK_ON(cuTensorMapReplaceAddress, [](DriverCall& call, auto& p) {
    log::TensorMap record{.address = Word(p.globalAddress)};
    std::memcpy(record.bytes, p.tensorMap, sizeof record.bytes);
    std::memcpy(record.replaced, call.saved_words.data(), sizeof record.replaced);
    call.Log(record);
  });
}

}  // namespace

probe::Kernel* KernelOf(const void* function, const char* name) {
  const std::lock_guard lock(mutex);
  probe::Kernel* kernel = Get(Known().kernels, function);
  // A handle can have been given out again without our seeing it.
  if (name != nullptr && (kernel == nullptr || std::strcmp(probe::NameOf(kernel), name) != 0)) {
    kernel = Known().kernels[function] = probe::KernelOf(ModuleWith(name), name);
  }
  return kernel;
}

void NameKernel(const void* function, probe::Kernel* kernel) {
  const std::lock_guard lock(mutex);
  Known().kernels[function] = kernel;
}

void LogVariable(probe::Call& call, const log::Variable& variable, std::string_view name) {
  const std::lock_guard lock(mutex);
  if (!call.outermost() || !Known().variables.emplace(variable.module, variable.address).second)
    return;
  const log::Memory memory = variable.managed != 0 ? log::Memory::kManaged : log::Memory::kDevice;
  Remember({variable.address, variable.size, memory, kNoOwner, OwnPages()});
  call.Log(variable, {name});
}

void ApplyAttribute(CUlaunchAttributeID id, const CUlaunchAttributeValue& value,
                    log::Launch& launch) {
  const auto set = [&](log::Launch::Flag flag, int on) {
    launch.flags = on != 0 ? launch.flags | flag : launch.flags & ~flag;
  };
  switch (id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
      return set(log::Launch::kCooperative, value.cooperative);
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      return set(log::Launch::kProgrammatic, value.programmaticStreamSerializationAllowed);
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
      return set(log::Launch::kDeviceUpdatable, value.deviceUpdatableKernelNode.deviceUpdatable);
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      launch.cluster[0] = value.clusterDim.x;
      launch.cluster[1] = value.clusterDim.y;
      launch.cluster[2] = value.clusterDim.z;
      return;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
      launch.programmatic_event = Word(value.programmaticEvent.event);
      return;
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
      launch.launch_completion_event = Word(value.launchCompletionEvent.event);
      return;
    default:
      return;
  }
}

// Those of CUDA 13.0 that ApplyAttribute leaves out are hints for speed. A newer one may not be.
void CheckAttribute(DriverCall& call, CUlaunchAttributeID id) {
  if (id > CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING) {
    call.Unmodelled("with the attribute " + std::to_string(id));
  }
}

void NoteCubin(std::string_view cubin) {
  const probe::Hidden hidden;
  const std::lock_guard lock(mutex);
  if (!sees_runtimes_loads) Known().cubins.push_back(probe::AddModuleBytes(cubin));
}

void DefineKernels() {
  DefineModules();
  DefineLaunches();
  DefineTensorMaps();
}

}  // namespace racecheck::api::cuda
