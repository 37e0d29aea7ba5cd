// Launches, and what a program asks about a kernel before one.
#include <algorithm>
#include <utility>

#include "capture/probe/virtual/cuda/work.h"

namespace racecheck::virtual_cuda {
namespace {

constexpr int kRegisters = 32;  // Few enough never to limit occupancy.
constexpr int kPortableCluster = 8;

int Limit(cudaDeviceAttr attribute) { return AttributeOf(*CurrentContext().device, attribute); }

int AttributeOf(const Function& function, cudaFuncAttribute attribute) {
  const auto found = function.attributes.find({CurrentContext().device->ordinal, attribute});
  if (found != function.attributes.end()) return found->second;
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return -1;
  return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize
             ? Limit(cudaDevAttrMaxSharedMemoryPerBlock)
             : 0;
}

int BlocksPerMultiprocessor(int threads, std::size_t shared_bytes) {
  Require(threads > 0);
  if (threads > Limit(cudaDevAttrMaxThreadsPerBlock)) return 0;
  const std::size_t by_memory = Limit(cudaDevAttrMaxSharedMemoryPerMultiprocessor) /
                                (shared_bytes + Limit(cudaDevAttrReservedSharedMemoryPerBlock));
  const int by_threads = Limit(cudaDevAttrMaxThreadsPerMultiProcessor) / ((threads + 31) / 32 * 32);
  return std::min(
      {Limit(cudaDevAttrMaxBlocksPerMultiprocessor), by_threads, static_cast<int>(by_memory)});
}

std::uint64_t Volume(const dim3& size) { return std::uint64_t{size.x} * size.y * size.z; }

std::uint64_t ResidentBlocks(const cudaLaunchConfig_t& configuration) {
  const auto threads = static_cast<int>(Volume(configuration.blockDim));
  return std::uint64_t{1} * BlocksPerMultiprocessor(threads, configuration.dynamicSmemBytes) *
         Limit(cudaDevAttrMultiProcessorCount);
}

void RequireLaunchable(const dim3& grid, const dim3& block) {
  const auto fits = [](unsigned size, cudaDeviceAttr most) {
    return size != 0 && std::cmp_less_equal(size, Limit(most));
  };
  // The driver has no code of its own for this.
  const bool runtime = CurrentEntryPoint().library == EntryPoint::Library::kRuntime;
  Require(fits(grid.x, cudaDevAttrMaxGridDimX) && fits(grid.y, cudaDevAttrMaxGridDimY) &&
              fits(grid.z, cudaDevAttrMaxGridDimZ) && fits(block.x, cudaDevAttrMaxBlockDimX) &&
              fits(block.y, cudaDevAttrMaxBlockDimY) && fits(block.z, cudaDevAttrMaxBlockDimZ) &&
              fits(static_cast<unsigned>(Volume(block)), cudaDevAttrMaxThreadsPerBlock),
          runtime ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue);
}

void LaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                  std::size_t shared_bytes, cudaStream_t stream) {
  Launch({grid, block, shared_bytes, stream}, function, arguments, nullptr);
}

void LaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  Launch({grid, block, shared_bytes, stream}, function, arguments, nullptr,
         log::Launch::kCooperative);
}

void LaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* function,
                     void** arguments) {
  Launch(Given(configuration), function, arguments, nullptr);
}

// A stack, since the arguments of one launch may themselves launch kernels.
unsigned PushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                               cudaStream_t stream) {
  Locked([&] { CurrentThread().configurations.push_back({grid, block, shared_bytes, stream}); });
  return 0;
}

cudaError_t PopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                 cudaStream_t* stream) {
  cudaError_t error = cudaSuccess;
  Locked([&] {
    Thread& thread = CurrentThread();
    if (thread.configurations.empty()) {
      thread.last_error = error = cudaErrorMissingConfiguration;
      return;
    }
    const CallConfiguration& top = thread.configurations.back();
    *grid = top.grid;
    *block = top.block;
    *shared_bytes = top.shared_bytes;
    *stream = top.stream;
    thread.configurations.pop_back();
  });
  return error;
}

void KernelSetAttributeForDevice(const void* function, cudaFuncAttribute attribute, int value,
                                 int device) {
  Require(attribute >= cudaFuncAttributeMaxDynamicSharedMemorySize &&
          attribute < cudaFuncAttributeMax);
  Require(attribute != cudaFuncAttributeMaxDynamicSharedMemorySize ||
          (value >= 0 && value <= Limit(cudaDevAttrMaxSharedMemoryPerBlockOptin)));
  FindFunction(function).attributes[{FindDevice(device).ordinal, attribute}] = value;
}

void FuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  KernelSetAttributeForDevice(function, attribute, value, CurrentContext().device->ordinal);
}

void SetAttributeOfKernel(cudaFuncAttribute attribute, int value, const void* kernel, int device) {
  KernelSetAttributeForDevice(kernel, attribute, value, device);
}

// In the order of CUfunction_attribute, whose later values are those of cudaFuncAttribute.
void GetAttribute(int* value, int attribute, const void* name) {
  const Function& function = FindFunction(name);
  const auto architecture = static_cast<int>(Architecture());
  const int fixed[] = {
      Limit(cudaDevAttrMaxThreadsPerBlock), 0, 0, 0, kRegisters, architecture, architecture, 0};
  Require(attribute >= 0 && attribute < cudaFuncAttributeMax);
  Given(value) = std::cmp_less(attribute, std::size(fixed))
                     ? fixed[attribute]
                     : AttributeOf(function, static_cast<cudaFuncAttribute>(attribute));
}

void FuncGetAttributes(cudaFuncAttributes* attributes, const void* name) {
  const Function& function = FindFunction(name);
  Given(attributes) = {
      .maxThreadsPerBlock = Limit(cudaDevAttrMaxThreadsPerBlock),
      .numRegs = kRegisters,
      .ptxVersion = static_cast<int>(Architecture()),
      .binaryVersion = static_cast<int>(Architecture()),
      .maxDynamicSharedSizeBytes =
          AttributeOf(function, cudaFuncAttributeMaxDynamicSharedMemorySize),
      .preferredShmemCarveout =
          AttributeOf(function, cudaFuncAttributePreferredSharedMemoryCarveout),
  };
}

void SetPreference(const void* function) { FindFunction(function); }

void FuncGetName(const char** name, const void* function) {
  Given(name) = probe::NameOf(FindFunction(function).kernel);
}

std::span<const image::Parameter> ParametersOf(const void* function) {
  const auto parameters = probe::ParametersOf(FindFunction(function).kernel);
  if (!parameters) Unmodelled("of a kernel whose image cannot be read");
  return *parameters;
}

void GetParamCount(const void* function, std::size_t* count) {
  Given(count) = ParametersOf(function).size();
}

void FuncGetParamInfo(const void* function, std::size_t index, std::size_t* offset,
                      std::size_t* size) {
  const std::span<const image::Parameter> parameters = ParametersOf(function);
  Require(index < parameters.size());
  Given(offset) = parameters[index].offset;
  if (size != nullptr) *size = parameters[index].size;
}

void OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                               std::size_t shared_bytes) {
  const int most = AttributeOf(FindFunction(function), cudaFuncAttributeMaxDynamicSharedMemorySize);
  Given(blocks) =
      std::cmp_greater(shared_bytes, most) ? 0 : BlocksPerMultiprocessor(threads, shared_bytes);
}

void OccupancyAvailableDynamicSMemPerBlock(std::size_t* shared_bytes, const void* function,
                                           int blocks, int threads) {
  Require(blocks > 0 && blocks <= BlocksPerMultiprocessor(threads, 0));
  Given(shared_bytes) =
      std::min(AttributeOf(FindFunction(function), cudaFuncAttributeMaxDynamicSharedMemorySize),
               Limit(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / blocks -
                   Limit(cudaDevAttrReservedSharedMemoryPerBlock));
}

void OccupancyMaxPotentialClusterSize(int* size, const void* function, const cudaLaunchConfig_t*) {
  const bool larger =
      AttributeOf(FindFunction(function), cudaFuncAttributeNonPortableClusterSizeAllowed) != 0;
  Given(size) = larger ? 2 * kPortableCluster : kPortableCluster;
}

std::span<const cudaLaunchAttribute> AttributesOf(const cudaLaunchConfig_t& configuration) {
  Require(configuration.numAttrs == 0 || configuration.attrs != nullptr);
  return {configuration.attrs, configuration.numAttrs};
}

void OccupancyMaxActiveClusters(int* clusters, const void* function,
                                const cudaLaunchConfig_t* configuration) {
  FindFunction(function);
  std::uint64_t blocks = 1;
  for (const cudaLaunchAttribute& attribute : AttributesOf(Given(configuration))) {
    const auto& [x, y, z] = attribute.val.clusterDim;
    if (attribute.id == cudaLaunchAttributeClusterDimension) blocks = Volume({x, y, z});
  }
  Require(blocks != 0, cudaErrorInvalidClusterSize);
  Given(clusters) = static_cast<int>(ResidentBlocks(*configuration) / blocks);
}

}  // namespace

KernelWork KernelOf(const cudaKernelNodeParams& parameters) {
  const Function& function = FindFunction(parameters.func);
  const dim3& grid = parameters.gridDim;
  const dim3& block = parameters.blockDim;
  RequireLaunchable(grid, block);
  Require(std::cmp_less_equal(parameters.sharedMemBytes,
                              AttributeOf(function, cudaFuncAttributeMaxDynamicSharedMemorySize)));
  Require(parameters.kernelParams == nullptr || parameters.extra == nullptr);
  if (parameters.kernelParams == nullptr && parameters.extra == nullptr) {
    const auto expected = probe::ParametersOf(function.kernel);
    Require(!expected || expected->empty());
  }
  return {.record = {.grid = {grid.x, grid.y, grid.z},
                     .block = {block.x, block.y, block.z},
                     .shared_bytes = parameters.sharedMemBytes},
          .name = parameters.func,
          .kernel = function.kernel,
          .arguments = parameters.kernelParams,
          .extra = parameters.extra};
}

void ApplyAttribute(KernelWork& work, int id, const cudaLaunchAttributeValue& value) {
  log::Launch& record = work.record;
  const auto set = [&](log::Launch::Flag flag, int on) {
    record.flags = on != 0 ? record.flags | flag : record.flags & ~flag;
  };
  switch (id) {
    case cudaLaunchAttributeCooperative:
      return set(log::Launch::kCooperative, value.cooperative);
    case cudaLaunchAttributeProgrammaticStreamSerialization:
      return set(log::Launch::kProgrammatic, value.programmaticStreamSerializationAllowed);
    case cudaLaunchAttributeDeviceUpdatableKernelNode:
      return set(log::Launch::kDeviceUpdatable, value.deviceUpdatableKernelNode.deviceUpdatable);
    case cudaLaunchAttributeProgrammaticEvent:
      record.programmatic_event = FindEvent(value.programmaticEvent.event).handle;
      return;
    case cudaLaunchAttributeLaunchCompletionEvent:
      record.launch_completion_event = FindEvent(value.launchCompletionEvent.event).handle;
      return;
    case cudaLaunchAttributeClusterDimension: {
      const unsigned cluster[] = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
      for (int axis = 0; axis < 3; ++axis) {
        Require(cluster[axis] == 0 || record.grid[axis] % cluster[axis] == 0,
                cudaErrorInvalidClusterSize);
        record.cluster[axis] = cluster[axis];
      }
      return;
    }
    default: {  // The others that CUDA 13.0 has are hints for speed. A newer one may not be.
      constexpr int kLastKnown = 16;
      if (id > kLastKnown) CurrentCall().Unmodelled("with the attribute " + std::to_string(id));
    }
  }
}

void Launch(const cudaLaunchConfig_t& configuration, const void* function, void** arguments,
            void** extra, unsigned flags) {
  Require(configuration.dynamicSmemBytes <= UINT32_MAX);
  KernelWork work =
      KernelOf({At(Word(function)), configuration.gridDim, configuration.blockDim,
                static_cast<unsigned>(configuration.dynamicSmemBytes), arguments, extra});
  work.record.flags = flags;
  for (const cudaLaunchAttribute& attribute : AttributesOf(configuration)) {
    ApplyAttribute(work, attribute.id, attribute.val);
  }
  const log::Launch record = work.record;
  Require((record.flags & log::Launch::kCooperative) == 0 ||
              Volume(configuration.gridDim) <= ResidentBlocks(configuration),
          cudaErrorCooperativeLaunchTooLarge);
  Stream& stream = FindStream(configuration.stream);
  Require(stream.context->device == CurrentContext().device, cudaErrorInvalidResourceHandle);
  Submit(stream, std::move(work));
  for (const auto& [event, port] :
       {std::pair(record.programmatic_event, cudaGraphKernelNodePortProgrammatic),
        std::pair(record.launch_completion_event, cudaGraphKernelNodePortLaunchCompletion)}) {
    if (event != 0) Record(All<Event>().at(event), stream, static_cast<unsigned char>(port));
  }
}

void DefineKernels() {
  DefinePlain("__cudaPushCallConfiguration", PushCallConfiguration);
  DefinePlain("__cudaPopCallConfiguration", PopCallConfiguration);
  RACECHECK_RUNTIME(LaunchKernel, "__cudaLaunchKernel");
  RACECHECK_RUNTIME(LaunchCooperativeKernel);
  RACECHECK_RUNTIME(LaunchKernelExC);
  RACECHECK_RUNTIME(FuncSetAttribute, "cuFuncSetAttribute");
  RACECHECK_RUNTIME(FuncGetAttributes);
  RACECHECK_RUNTIME(FuncGetName, "cuFuncGetName cuKernelGetName");
  RACECHECK_RUNTIME(FuncGetParamInfo, "cuFuncGetParamInfo cuKernelGetParamInfo");
  Define<&GetParamCount>("cudaFuncGetParamCount");
  Define<&KernelSetAttributeForDevice>("cudaKernelSetAttributeForDevice");
  Define<&SetAttributeOfKernel>("cuKernelSetAttribute");
  Define<&GetAttribute>("cuFuncGetAttribute cuKernelGetAttribute");
  Define<&SetPreference>(
      "cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig cuFuncSetCacheConfig "
      "cuFuncSetSharedMemConfig cuKernelSetCacheConfig cuFuncLoad");
  RACECHECK_RUNTIME(OccupancyMaxActiveBlocksPerMultiprocessor,
                    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags "
                    "cuOccupancyMaxActiveBlocksPerMultiprocessor "
                    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags");
  RACECHECK_RUNTIME(OccupancyAvailableDynamicSMemPerBlock,
                    "cuOccupancyAvailableDynamicSMemPerBlock");
  RACECHECK_RUNTIME(OccupancyMaxPotentialClusterSize, "cuOccupancyMaxPotentialClusterSize");
  RACECHECK_RUNTIME(OccupancyMaxActiveClusters);
}

}  // namespace racecheck::virtual_cuda
