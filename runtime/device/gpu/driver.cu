// The plug-in, for both nvcc and hipcc: every kernel, and Driver on the vendor's runtime.
#include <cstdio>
#include <cstdlib>

#include "kernels/gpu/kernels.cuh"
#include "runtime/device/gpu/driver.h"

#ifdef __HIPCC__
#define VENDOR(name) hip##name
#define VENDOR_PREFIX "hip"
#define BY_VALUE const
#else
#define VENDOR(name) cuda##name
#define VENDOR_PREFIX "cuda"
// Spares each thread a copy of an argument whose arrays it indexes.
#define BY_VALUE const __grid_constant__
#endif

#define CHECKED(name, ...) Check(VENDOR_PREFIX #name, VENDOR(name)(__VA_ARGS__))

namespace racecheck::kernels::gpu {

// Two blocks fit on a compute unit: one of the compute stream, and one of the side stream.
template <typename Arguments>
__global__ void __launch_bounds__(kThreads, 2) Kernel(BY_VALUE Arguments arguments) {
  Run(arguments);
}

}  // namespace racecheck::kernels::gpu

namespace racecheck::runtime::gpu {
namespace {

using Error = VENDOR(Error_t);

#ifdef __HIPCC__
constexpr auto kUnitCount = hipDeviceAttributeMultiprocessorCount;
constexpr const char* kQueuesVariable = "GPU_MAX_HW_QUEUES";

Error AllocateCoherent(void** memory, size_t size) {
  return hipExtMallocWithFlags(memory, size, hipDeviceMallocFinegrained);
}
Error AllocatePinned(void** memory, size_t size) {
  return hipHostMalloc(memory, size, hipHostMallocPortable | hipHostMallocCoherent);
}
Error FreePinned(void* memory) { return hipHostFree(memory); }
#else
constexpr auto kUnitCount = cudaDevAttrMultiProcessorCount;
constexpr const char* kQueuesVariable = "CUDA_DEVICE_MAX_CONNECTIONS";

Error AllocateCoherent(void** memory, size_t size) { return cudaMalloc(memory, size); }
Error AllocatePinned(void** memory, size_t size) {
  return cudaHostAlloc(memory, size, cudaHostAllocPortable | cudaHostAllocMapped);
}
Error FreePinned(void* memory) { return cudaFreeHost(memory); }
#endif

struct Entry {
  void* function;
  bool waits;
};

template <typename... Kernels>
const Entry* EntriesOf(kernels::gpu::KernelList<Kernels...>) {
  static const Entry entries[] = {
      {reinterpret_cast<void*>(kernels::gpu::Kernel<Kernels>), kernels::gpu::Waits<Kernels>}...};
  return entries;
}

const Entry& EntryOf(int kernel) { return EntriesOf(kernels::gpu::AllKernels{})[kernel]; }

// `arguments` has room for the pointer to the one argument, and outlives the result.
VENDOR(KernelNodeParams) ParametersOf(const kernels::gpu::Call& call, void** arguments) {
  *arguments = const_cast<char*>(call.arguments);
  VENDOR(KernelNodeParams) parameters = {};
  parameters.func = EntryOf(call.kernel).function;
  parameters.gridDim = dim3(call.grid.x, call.grid.y, call.grid.z);
  parameters.blockDim = dim3(call.threads);
  parameters.kernelParams = arguments;
  return parameters;
}

auto Own(Stream* stream) { return reinterpret_cast<VENDOR(Stream_t)>(stream); }
auto Own(Event* event) { return reinterpret_cast<VENDOR(Event_t)>(event); }
auto Own(Graph* graph) { return reinterpret_cast<VENDOR(Graph_t)>(graph); }
auto Own(Node* node) { return reinterpret_cast<VENDOR(GraphNode_t)>(node); }
auto Own(Executable* executable) { return reinterpret_cast<VENDOR(GraphExec_t)>(executable); }

class VendorDriver : public Driver {
 public:
  const char* failure() const override { return failure_[0] != '\0' ? failure_ : nullptr; }
  void ClearFailure() override { failure_[0] = '\0'; }

  int CountGpus(int streams) override {
    constexpr int kFewestQueues = 8;
    constexpr int kMostQueues = 32;
    char queues[16];
    std::snprintf(queues, sizeof queues, "%d",
                  streams < kFewestQueues ? kFewestQueues
                  : streams < kMostQueues ? streams
                                          : kMostQueues);
    setenv(kQueuesVariable, queues, /*overwrite=*/0);
    int count = 0;
    return CHECKED(GetDeviceCount, &count) ? count : 0;
  }

  void Use(int gpu) override {
    if (gpu != gpu_ && CHECKED(SetDevice, gpu)) gpu_ = gpu;
  }

  GpuFacts Prepare() override {
    GpuFacts facts;
    facts.matrix_instructions = kernels::gpu::kHasMatrixInstructions;
    CHECKED(DeviceGetAttribute, &facts.compute_units, kUnitCount, gpu_);
    facts.blocks_per_unit = 2;
    for (int kernel = 0; kernel < kernels::gpu::AllKernels::kSize; ++kernel) {
      const Entry& entry = EntryOf(kernel);
      VENDOR(FuncAttributes) attributes;
      CHECKED(FuncGetAttributes, &attributes, entry.function);
      if (!entry.waits) continue;
      int blocks = 0;
      CHECKED(OccupancyMaxActiveBlocksPerMultiprocessor, &blocks,
              static_cast<const void*>(entry.function), kernels::gpu::kThreads, size_t{0});
      if (blocks < facts.blocks_per_unit) facts.blocks_per_unit = blocks;
    }
    size_t free = 0;
    size_t total = 0;
    CHECKED(MemGetInfo, &free, &total);
    facts.free_bytes = static_cast<int64_t>(free);
    return facts;
  }

  bool Reach(int peer) override {
    int can = 0;
    if (!CHECKED(DeviceCanAccessPeer, &can, gpu_, peer) || can == 0) return false;
    const Error error = VENDOR(DeviceEnablePeerAccess)(peer, 0);
    if (error != VENDOR(Success)) (void)VENDOR(GetLastError)();
    return error == VENDOR(Success) || error == VENDOR(ErrorPeerAccessAlreadyEnabled);
  }

  char* Allocate(Memory kind, int64_t size_bytes) override {
    void* memory = nullptr;
    const Error error = kind == Memory::kPinned     ? AllocatePinned(&memory, size_bytes)
                        : kind == Memory::kCoherent ? AllocateCoherent(&memory, size_bytes)
                                                    : VENDOR(Malloc)(&memory, size_bytes);
    return Check("allocating", error) ? static_cast<char*>(memory) : nullptr;
  }

  void Free(Memory kind, char* memory) override {
    Check("freeing", kind == Memory::kPinned ? FreePinned(memory) : VENDOR(Free)(memory));
  }

  Stream* NewStream() override {
    VENDOR(Stream_t) stream = nullptr;
    CHECKED(StreamCreateWithFlags, &stream, VENDOR(StreamNonBlocking));
    return reinterpret_cast<Stream*>(stream);
  }

  void Destroy(Stream* stream) override { CHECKED(StreamDestroy, Own(stream)); }

  void Launch(Stream* stream, const Call& call) override {
    void* argument;
    const auto parameters = ParametersOf(call, &argument);
    CHECKED(LaunchKernel, static_cast<const void*>(parameters.func), parameters.gridDim,
            parameters.blockDim, &argument, 0, Own(stream));
  }

  void Move(Stream* stream, const Transfer& transfer) override {
    const auto& [from, to, from_gpu, to_gpu, rows, row_bytes] = transfer;
    const bool peers =
        from_gpu != to_gpu && from_gpu != Transfer::kHost && to_gpu != Transfer::kHost;
    if (from.data == nullptr && rows == 1) {
      CHECKED(MemsetAsync, to.data, 0, row_bytes, Own(stream));
    } else if (from.data == nullptr) {
      CHECKED(Memset2DAsync, to.data, to.stride_bytes, 0, row_bytes, rows, Own(stream));
    } else if (rows > 1) {
      CHECKED(Memcpy2DAsync, to.data, to.stride_bytes, from.data, from.stride_bytes, row_bytes,
              rows, VENDOR(MemcpyDefault), Own(stream));
    } else if (peers) {
      CHECKED(MemcpyPeerAsync, to.data, to_gpu, from.data, from_gpu, row_bytes, Own(stream));
    } else {
      CHECKED(MemcpyAsync, to.data, from.data, row_bytes, VENDOR(MemcpyDefault), Own(stream));
    }
  }

  void Synchronize(Stream* stream) override { CHECKED(StreamSynchronize, Own(stream)); }

  Event* NewEvent() override {
    VENDOR(Event_t) event = nullptr;
    CHECKED(EventCreateWithFlags, &event, VENDOR(EventDisableTiming));
    return reinterpret_cast<Event*>(event);
  }

  void Destroy(Event* event) override { CHECKED(EventDestroy, Own(event)); }
  void Record(Stream* stream, Event* event) override {
    CHECKED(EventRecord, Own(event), Own(stream));
  }
  void Wait(Stream* stream, Event* event) override {
    CHECKED(StreamWaitEvent, Own(stream), Own(event), 0);
  }

  Graph* NewGraph() override {
    VENDOR(Graph_t) graph = nullptr;
    CHECKED(GraphCreate, &graph, 0);
    return reinterpret_cast<Graph*>(graph);
  }

  Node* AddNode(Graph* graph, const Call& call, Node* const* after, int count) override {
    void* argument;
    const auto parameters = ParametersOf(call, &argument);
    VENDOR(GraphNode_t) node = nullptr;
    CHECKED(GraphAddKernelNode, &node, Own(graph),
            count > 0 ? reinterpret_cast<const VENDOR(GraphNode_t)*>(after) : nullptr, count,
            &parameters);
    return reinterpret_cast<Node*>(node);
  }

  Executable* Instantiate(Graph* graph) override {
    VENDOR(GraphExec_t) executable = nullptr;
    CHECKED(GraphInstantiateWithFlags, &executable, Own(graph), 0);
    return reinterpret_cast<Executable*>(executable);
  }

  void Update(Executable* executable, Node* node, const Call& call) override {
    void* argument;
    const auto parameters = ParametersOf(call, &argument);
    CHECKED(GraphExecKernelNodeSetParams, Own(executable), Own(node), &parameters);
  }

  void Launch(Stream* stream, Executable* executable) override {
    CHECKED(GraphLaunch, Own(executable), Own(stream));
  }

  void Destroy(Graph* graph, Executable* executable) override {
    if (executable != nullptr) CHECKED(GraphExecDestroy, Own(executable));
    CHECKED(GraphDestroy, Own(graph));
  }

 private:
  bool Check(const char* call, Error error) {
    if (error == VENDOR(Success)) return true;
    if (failure() == nullptr) {
      std::snprintf(failure_, sizeof failure_, "%s: %s", call, VENDOR(GetErrorString)(error));
    }
    return false;
  }

  int gpu_ = -1;
  char failure_[256] = "";
};

}  // namespace
}  // namespace racecheck::runtime::gpu

__attribute__((visibility("default"))) racecheck::runtime::gpu::Driver* RacecheckNewDriver(
    int version) {
  namespace gpu = racecheck::runtime::gpu;
  return version == gpu::kDriverVersion ? new gpu::VendorDriver : nullptr;
}
