// Launches, and what a program asks about a kernel before one.
#include <algorithm>
#include <span>
#include <utility>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr int kRegisters = 32;  // Few enough never to limit occupancy.
constexpr int kPortableCluster = 8;

int Limit(cudaDeviceAttr attribute) { return AttributeOf(CurrentDevice(), attribute); }

int AttributeOf(const Function& function, cudaFuncAttribute attribute) {
  const auto found = function.attributes.find({CurrentDevice().ordinal, attribute});
  if (found != function.attributes.end()) return found->second;
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return -1;
  return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize
             ? Limit(cudaDevAttrMaxSharedMemoryPerBlock)
             : 0;
}

int BlocksPerMultiprocessor(int threads, Size shared_bytes) {
  Require(threads > 0);
  if (threads > Limit(cudaDevAttrMaxThreadsPerBlock)) return 0;
  const Size by_memory = Limit(cudaDevAttrMaxSharedMemoryPerMultiprocessor) /
                         (shared_bytes + Limit(cudaDevAttrReservedSharedMemoryPerBlock));
  const int by_threads = Limit(cudaDevAttrMaxThreadsPerMultiProcessor) / ((threads + 31) / 32 * 32);
  return std::min(
      {Limit(cudaDevAttrMaxBlocksPerMultiprocessor), by_threads, static_cast<int>(by_memory)});
}

std::uint64_t Volume(const dim3& size) { return std::uint64_t{size.x} * size.y * size.z; }

std::uint64_t ResidentBlocks(const dim3& block, Size shared_bytes) {
  return std::uint64_t{1} * BlocksPerMultiprocessor(static_cast<int>(Volume(block)), shared_bytes) *
         Limit(cudaDevAttrMultiProcessorCount);
}

void RequireLaunchable(const dim3& grid, const dim3& block) {
  const auto fits = [](unsigned size, cudaDeviceAttr most) {
    return size != 0 && std::cmp_less_equal(size, Limit(most));
  };
  Require(fits(grid.x, cudaDevAttrMaxGridDimX) && fits(grid.y, cudaDevAttrMaxGridDimY) &&
              fits(grid.z, cudaDevAttrMaxGridDimZ) && fits(block.x, cudaDevAttrMaxBlockDimX) &&
              fits(block.y, cudaDevAttrMaxBlockDimY) && fits(block.z, cudaDevAttrMaxBlockDimZ) &&
              fits(static_cast<unsigned>(Volume(block)), cudaDevAttrMaxThreadsPerBlock),
          kInvalidConfiguration);
}

unsigned SharedBytes(Size bytes) {
  Require(bytes <= UINT32_MAX);
  return bytes;
}

void LaunchKernel(CUfunction function, dim3 grid, dim3 block, void** arguments, Size shared_bytes,
                  cudaStream_t stream) {
  RACECHECK_DRIVER(cuLaunchKernel)
  (function, grid.x, grid.y, grid.z, block.x, block.y, block.z, SharedBytes(shared_bytes), stream,
   arguments, nullptr);
}

void LaunchCooperativeKernel(CUfunction function, dim3 grid, dim3 block, void** arguments,
                             Size shared_bytes, cudaStream_t stream) {
  RACECHECK_DRIVER(cuLaunchCooperativeKernel)
  (function, grid.x, grid.y, grid.z, block.x, block.y, block.z, SharedBytes(shared_bytes), stream,
   arguments);
}

CUlaunchConfig ForDriver(const cudaLaunchConfig_t* configuration) {
  static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute));
  const auto& [grid, block, shared_bytes, stream, attributes, count] = Given(configuration);
  return {grid.x,
          grid.y,
          grid.z,
          block.x,
          block.y,
          block.z,
          SharedBytes(shared_bytes),
          stream,
          reinterpret_cast<CUlaunchAttribute*>(attributes),
          count};
}

void LaunchKernelExC(const cudaLaunchConfig_t* configuration, CUfunction function,
                     void** arguments) {
  const CUlaunchConfig for_driver = ForDriver(configuration);
  RACECHECK_DRIVER(cuLaunchKernelEx)(&for_driver, function, arguments, nullptr);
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
  KernelSetAttributeForDevice(function, attribute, value, CurrentDevice().ordinal);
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

void GetParamCount(const void* function, Size* count) {
  Given(count) = ParametersOf(function).size();
}

void FuncGetParamInfo(const void* function, Size index, Size* offset, Size* size) {
  const std::span<const image::Parameter> parameters = ParametersOf(function);
  Require(index < parameters.size());
  Given(offset) = parameters[index].offset;
  if (size != nullptr) *size = parameters[index].size;
}

void OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                               Size shared_bytes) {
  const int most = AttributeOf(FindFunction(function), cudaFuncAttributeMaxDynamicSharedMemorySize);
  Given(blocks) =
      std::cmp_greater(shared_bytes, most) ? 0 : BlocksPerMultiprocessor(threads, shared_bytes);
}

void OccupancyAvailableDynamicSMemPerBlock(Size* shared_bytes, const void* function, int blocks,
                                           int threads) {
  Require(blocks > 0 && blocks <= BlocksPerMultiprocessor(threads, 0));
  Given(shared_bytes) =
      std::min(AttributeOf(FindFunction(function), cudaFuncAttributeMaxDynamicSharedMemorySize),
               Limit(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / blocks -
                   Limit(cudaDevAttrReservedSharedMemoryPerBlock));
}

void OccupancyMaxPotentialClusterSize(int* size, const void* function) {
  const bool larger =
      AttributeOf(FindFunction(function), cudaFuncAttributeNonPortableClusterSizeAllowed) != 0;
  Given(size) = larger ? 2 * kPortableCluster : kPortableCluster;
}

void CountActiveClusters(int* clusters, const void* function, const CUlaunchConfig* given) {
  const CUlaunchConfig& config = Given(given);
  FindFunction(function);
  Require(config.numAttrs == 0 || config.attrs != nullptr);
  std::uint64_t blocks = 1;
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    const auto& [x, y, z] = attribute.value.clusterDim;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) blocks = Volume({x, y, z});
  }
  Require(blocks != 0, cudaErrorInvalidClusterSize);
  const dim3 block = {config.blockDimX, config.blockDimY, config.blockDimZ};
  Given(clusters) = static_cast<int>(ResidentBlocks(block, config.sharedMemBytes) / blocks);
}

// The largest block that keeps the most threads resident.
void ChooseBlockSize(int* grid, int* block, const void* function,
                     CUoccupancyB2DSize shared_bytes_of, Size shared_bytes, int limit) {
  constexpr int kWarp = 32;
  Require(grid != nullptr && block != nullptr && limit >= 0);
  const int most = Limit(cudaDevAttrMaxThreadsPerBlock);
  int best_blocks = 0;
  *block = 0;
  for (int threads = limit == 0 ? most : std::min(limit, most); threads > 0;
       threads = (threads - 1) / kWarp * kWarp) {
    if (shared_bytes_of != nullptr) Unlocked([&] { shared_bytes = shared_bytes_of(threads); });
    int blocks = 0;
    OccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, shared_bytes);
    if (blocks * threads <= best_blocks * *block) continue;
    *block = threads;
    best_blocks = blocks;
  }
  *grid = best_blocks * Limit(cudaDevAttrMultiProcessorCount);
}

}  // namespace

void CheckLaunch(const api::KernelWork& launch) {
  const log::Launch& record = launch.record;
  const Function& function = FindFunction(launch.function);
  const dim3 grid = {record.grid[0], record.grid[1], record.grid[2]};
  const dim3 block = {record.block[0], record.block[1], record.block[2]};
  RequireLaunchable(grid, block);
  Require(std::cmp_less_equal(record.shared_bytes,
                              AttributeOf(function, cudaFuncAttributeMaxDynamicSharedMemorySize)));
  Require(launch.arguments == nullptr || launch.extra == nullptr);
  if (launch.arguments == nullptr && launch.extra == nullptr) {
    const auto expected = probe::ParametersOf(function.kernel);
    Require(!expected || expected->empty());
  }
  for (int axis = 0; axis < 3; ++axis) {
    Require(record.cluster[axis] == 0 || record.grid[axis] % record.cluster[axis] == 0,
            cudaErrorInvalidClusterSize);
  }
  Require((record.flags & log::Launch::kCooperative) == 0 ||
              Volume(grid) <= ResidentBlocks(block, record.shared_bytes),
          cudaErrorCooperativeLaunchTooLarge);
}

void PrepareToRun(api::KernelWork& launch) {
  const auto& [x, y, z] = launch.record.block;
  launch.code = CodeOf(FindFunction(launch.function));
  launch.multiprocessors = Limit(cudaDevAttrMultiProcessorCount);
  launch.resident_blocks = ResidentBlocks({x, y, z}, launch.record.shared_bytes);
  launch.device = CurrentDevice().physical;
}

void DefineKernels() {
  DefinePlain("__cudaPushCallConfiguration", PushCallConfiguration);
  DefinePlain("__cudaPopCallConfiguration", PopCallConfiguration);
  Define("cudaLaunchKernel __cudaLaunchKernel", LaunchKernel);
  Define("cudaLaunchCooperativeKernel", LaunchCooperativeKernel);
  Define("cudaLaunchKernelExC", LaunchKernelExC);
  Define("cuFuncSetAttribute cudaFuncSetAttribute", FuncSetAttribute);
  Define("cudaFuncGetAttributes", FuncGetAttributes);
  Define("cuFuncGetName cuKernelGetName cudaFuncGetName", FuncGetName);
  Define("cuFuncGetParamInfo cuKernelGetParamInfo cudaFuncGetParamInfo", FuncGetParamInfo);
  Define("cudaFuncGetParamCount", GetParamCount);
  Define("cudaKernelSetAttributeForDevice", KernelSetAttributeForDevice);
  Define("cuKernelSetAttribute", SetAttributeOfKernel);
  Define("cuFuncGetAttribute cuKernelGetAttribute", GetAttribute);
  Define(
      "cuFuncSetCacheConfig cuFuncSetSharedMemConfig cuKernelSetCacheConfig cuFuncLoad "
      "cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig",
      SetPreference);
  Define(
      "cuOccupancyMaxActiveBlocksPerMultiprocessor "
      "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags "
      "cudaOccupancyMaxActiveBlocksPerMultiprocessor "
      "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
      OccupancyMaxActiveBlocksPerMultiprocessor);
  Define("cuOccupancyAvailableDynamicSMemPerBlock cudaOccupancyAvailableDynamicSMemPerBlock",
         OccupancyAvailableDynamicSMemPerBlock);
  Define("cuOccupancyMaxPotentialClusterSize cudaOccupancyMaxPotentialClusterSize",
         OccupancyMaxPotentialClusterSize);
  Define("cuOccupancyMaxActiveClusters", CountActiveClusters);
  Define("cudaOccupancyMaxActiveClusters",
         [](int* clusters, const void* function, const cudaLaunchConfig_t* configuration) {
           const CUlaunchConfig for_driver = ForDriver(configuration);
           CountActiveClusters(clusters, function, &for_driver);
         });
  // The flags concern a cache that the device does not have.
  Define("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags",
         ChooseBlockSize);
  Define("cuFuncIsLoaded", [](CUfunctionLoadingState* state, const void* function) {
    FindFunction(function);
    Given(state) = CU_FUNCTION_LOADING_STATE_LOADED;
  });
}

}  // namespace racecheck::virtual_gpu
