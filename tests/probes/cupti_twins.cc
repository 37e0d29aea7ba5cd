// What CUPTI would report of CUDA programs in twins. Usage: cupti_twins NAME [ok]. Each has one
// bug, which `ok` mends. The program has a protobuf and an Abseil of its own, and exports them.
#include <cublas_v2.h>
#include <dlfcn.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "google/protobuf/wrappers.pb.h"
#include "tests/probes/fake_driver.h"

namespace fake {
namespace {

// Writes one float for each thread.
constexpr char kPtx[] = R"(.version 8.0
.target sm_90
.address_size 64
.visible .entry fill(.param .u64 out) {
  .reg .b32 %r<2>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd1, [out];
  cvta.to.global.u64 %rd1, %rd1;
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd2, %r1, 4;
  add.s64 %rd3, %rd1, %rd2;
  st.global.u32 [%rd3], %r1;
  ret;
})";

constexpr std::size_t kSize = 16384;
bool ok = false;
CUdeviceptr scratch = 0x100000, x = 0x200000, y = 0x300000, z = 0x400000;
CUstream one = As<CUstream>(0x10), two = As<CUstream>(0x20);
CUevent event = As<CUevent>(0x30);
CUlibrary library = As<CUlibrary>(0x40);
CUkernel kernel = As<CUkernel>(0x50);
CUfunction function = As<CUfunction>(0x60);
CUgraph graph = As<CUgraph>(0x70);
CUgraphExec exec = As<CUgraphExec>(0x80);
CUgraphNode first = As<CUgraphNode>(0x90), second = As<CUgraphNode>(0xa0);
void* arguments[] = {&x};
char* pinned = nullptr;

char* MapPages() {
  return static_cast<char*>(
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void SetUp() {
  for (CUdeviceptr* block : {&scratch, &x, &y, &z}) DRIVER(cuMemAlloc_v2, {block, kSize});
  for (CUstream* stream : {&one, &two}) DRIVER(cuStreamCreate, {stream, CU_STREAM_NON_BLOCKING});
  DRIVER(cuEventCreate, {&event, 0});
  void* memory = MapPages();
  DRIVER(cuMemHostAlloc, {&memory, kSize, 0});
  pinned = static_cast<char*>(memory);
  DRIVER(cuLibraryLoadData, {&library, kPtx});
  DRIVER(cuLibraryGetKernel, {&kernel, library, "fill"});
  DRIVER(cuKernelGetFunction, {&function, kernel});
}

void Order(CUstream earlier, CUstream later) {
  DRIVER(cuEventRecord, {event, earlier});
  DRIVER(cuStreamWaitEvent, {later, event, 0});
}

void Fill(CUdeviceptr to, CUstream stream) { DRIVER(cuMemsetD8Async, {to, 0, kSize, stream}); }
void Read(CUdeviceptr from, std::size_t size = kSize) {
  DRIVER(cuMemcpyDtoDAsync_v2, {y, from, size, two});
}

void Consume() {
  if (ok) Order(one, two);
  Read(x);
}

void Launch(CUfunction handle, const char* name, unsigned threads) {
  kernel_name = name;
  DRIVER(cuLaunchKernel, {handle, 1, 1, 1, threads, 1, 1, 0, one, arguments, nullptr});
}

template <typename Body>
void InRuntime(CUpti_CallbackId id, const char* name, Body body) {
  Announce(CUPTI_CB_DOMAIN_RUNTIME_API, id, name, CUPTI_API_ENTER, nullptr, -1);
  body();
  Announce(CUPTI_CB_DOMAIN_RUNTIME_API, id, name, CUPTI_API_EXIT, nullptr, 0);
}

template <typename Descriptor>
void Resource(CUpti_CallbackId id, Descriptor descriptor) {
  const CUpti_ResourceData data = {nullptr, {}, &descriptor};
  Deliver(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

void RunGraph() {
  DRIVER(cuGraphInstantiateWithFlags, {&exec, graph, 0});
  DRIVER(cuGraphLaunch, {exec, one});
}

void AllReduce(std::size_t count_on_rank_1) {
  ncclComm_t ranks[2];
  ncclCommInitAll(ranks, 2, nullptr);
  ncclGroupStart();
  ncclAllReduce(As<void*>(x), As<void*>(x), 64, ncclFloat, ncclSum, ranks[0], one);
  ncclAllReduce(As<void*>(z), As<void*>(z), count_on_rank_1, ncclFloat, ncclSum, ranks[1], nullptr);
  ncclGroupEnd();
}

ncclComm_t OneRank() {
  ncclComm_t rank = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclCommInitRankConfig(&rank, 1, {}, 0, &config);
  return rank;
}

void SumIntoX(ncclComm_t rank, ncclRedOp_t op = ncclSum) {
  ncclAllReduce(As<void*>(z), As<void*>(x), 64, ncclFloat, op, rank, one);
}

void ReduceWithConfig(const void* config) {
  using Function =
      int(CUdeviceptr, CUdeviceptr, std::size_t, int, int, int, ncclComm_t, CUstream, const void*);
  auto* reduce = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, "ncclReduceConfig"));
  reduce(z, x, 64, ncclFloat, ncclSum, 0, OneRank(), one, config);
}

void MultiplyIntoX(CUstream stream) {
  const float alpha = 1, beta = 0;
  cublasSetStream(nullptr, stream);
  cublasSgemm(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &alpha, As<float*>(z), 8, As<float*>(z),
              8, &beta, As<float*>(x), 8);
}

void LaunchWith(CUlaunchAttribute attribute) {
  const CUlaunchConfig config = {1, 1, 1, 64, 1, 1, 0, one, &attribute, 1};
  kernel_name = "fill";
  DRIVER(cuLaunchKernelEx, {&config, As<CUfunction>(0x50), arguments, nullptr});
}

void LaunchProgrammatically(bool overlaps) {
  CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  attribute.value.programmaticStreamSerializationAllowed = overlaps ? 1 : 0;
  LaunchWith(attribute);
}

void MakeContext(unsigned flags) {
  context = As<CUcontext>(0xb0);
  DRIVER(cuCtxCreate_v2, {&context, flags, 0});
}

// The second memset follows the first only if that one blocks the host.
void FillTwice() {
  DRIVER(cuMemsetD8_v2, {x, 0, kSize});
  Fill(x, two);
}

// As a system call of the driver's would find, which takes no fault.
bool IsAccessible(const void* address) {
  char byte = 0;
  const iovec to = {&byte, 1}, from = {const_cast<void*>(address), 1};
  return syscall(SYS_process_vm_readv, getpid(), &to, 1L, &from, 1L, 0L) == 1;
}

struct Twin {
  std::string_view name;
  void (*run)();
};

const Twin kTwins[] = {
    {"event", [] { Fill(x, one), Consume(); }},
    {"per_thread_stream",
     [] {
       DRIVER(cuStreamCreate, {&(two = As<CUstream>(0x21)), 0});
       ok ? DRIVER(cuMemsetD32_v2, {x, 0, 4}) : DRIVER(cuMemsetD32_v2_ptds, {x, 0, 4});
       Read(x);
     }},
    {"query",
     [] {
       Fill(x, one);
       DRIVER(cuStreamQuery, {one}, ok ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY);
       Read(x);
     }},
    {"other_device",
     [] {
       Fill(x, one);
       DRIVER(cuCtxSynchronize_v2, {As<CUcontext>(ok ? 1 : 2)});
       Read(x);
     }},
    {"kernel", [] { Launch(function, "fill", ok ? 64 : 65), Read(x + 256, 4); }},
    {"kernel_by_name",
     [] { Launch(As<CUfunction>(0x61), "fill", ok ? 64 : 65), Read(x + 256, 4); }},
    {"programmatic_launch",
     [] {
       Launch(function, "fill", 64);
       LaunchProgrammatically(!ok);
     }},
    {"columns",
     [] {
       DRIVER(cuMemsetD2D16Async, {x, 256, 0, ok ? 64u : 65u, 64, one});
       const CUDA_MEMCPY2D copy = {.srcXInBytes = 128,
                                   .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .srcDevice = x,
                                   .srcPitch = 256,
                                   .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .dstDevice = y,
                                   .dstPitch = 128,
                                   .WidthInBytes = 128,
                                   .Height = 64};
       DRIVER(cuMemcpy2DAsync_v2, {&copy, two});
     }},
    {"pinned",
     [] {
       DRIVER(cuMemcpyDtoHAsync_v2, {pinned, x, kSize, one});
       if (ok) DRIVER(cuStreamSynchronize, {one});
       std::printf("%d\n", pinned[5000]);
     }},
    {"host_function",
     [] {
       CUhostFn enqueued = nullptr;
       void* data = nullptr;
       DRIVER(cuLaunchHostFunc, {one, [](void*) { pinned[0] = 1; }, nullptr}, CUDA_SUCCESS,
              [&](auto& p) { enqueued = p.fn, data = p.userData; });
       DRIVER(cuMemcpyHtoDAsync_v2, {x, pinned, kSize, ok ? one : two});
       std::thread(enqueued, data).join();
     }},
    {"runtimes_lock",
     [] {
       // cudart's own lock must not order the two threads.
       static std::mutex mutex;
       static std::atomic<bool> done{false};
       const auto lock = [] {
         InRuntime(CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, "cudaGetDevice",
                   [] { const std::lock_guard guard(mutex); });
       };
       std::thread loader(
           [&] { Fill(x, one), DRIVER(cuStreamSynchronize, {one}), lock(), done = true; });
       while (!done) std::this_thread::yield();
       if (ok) loader.join();
       lock();
       InRuntime(CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020, "cudaMemcpyAsync_v3020",
                 [] { Read(x); });
       if (!ok) loader.join();
     }},
    {"pool",
     [] {
       DRIVER(cuMemAllocAsync, {&(x = 0x500000), kSize, one});
       Order(one, two);
       Read(x);
       if (ok) Order(two, one);
       DRIVER(cuMemFreeAsync, {x, one});
     }},
    {"aliases",
     [] {
       CUmemGenericAllocationHandle handle = 7;
       const CUmemAllocationProp properties = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
       DRIVER(cuMemCreate, {&handle, kSize, &properties, 0});
       DRIVER(cuMemMap, {x = 0x500000, kSize, 0, handle, 0});
       DRIVER(cuMemMap, {0x600000, kSize, 0, handle, 0});
       Fill(0x600000, one), Consume();
     }},
    {"captured_node_changed",
     [] {
       DRIVER(cuStreamBeginCapture_v2, {one, CU_STREAM_CAPTURE_MODE_GLOBAL});
       DRIVER(cuMemsetD8Async, {ok ? x : z, 0, kSize, one}, CUDA_SUCCESS, [](auto&) {
         Resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUpti_GraphData{.node = first});
       });
       DRIVER(cuStreamEndCapture, {one, &graph});
       const CUDA_MEMSET_NODE_PARAMS fill = {ok ? z : x, 0, 0, 1, kSize, 1};
       DRIVER(cuGraphMemsetNodeSetParams, {first, &fill});
       RunGraph(), Read(x);
     }},
    {"graph",
     [] {
       CUgraphNodeParams node = {CU_GRAPH_NODE_TYPE_KERNEL};
       node.kernel = {nullptr, 1, 1, 1, 64, 1, 1, 0, arguments, nullptr, kernel};
       const CUDA_MEMSET_NODE_PARAMS fill = {x, 0, 0, 4, 16, 1};
       DRIVER(cuGraphCreate, {&graph, 0});
       DRIVER(cuGraphAddMemsetNode, {&first, graph, nullptr, 0, &fill});
       DRIVER(cuGraphAddNode_v2, {&second, graph, &first, nullptr, ok ? 1u : 0u, &node});
       RunGraph();
     }},
    {"nccl", [] { AllReduce(64), Consume(); }},
    {"nccl_counts", [] { AllReduce(ok ? 64 : 32); }},
    {"gemm",
     [] {
       // Two 8 by 8 matrices of halves, 256 bytes apart. The second ends at byte 384.
       const float alpha = 1, beta = 0;
       cublasSetStream(nullptr, one);
       if (cublasGemmStridedBatchedEx(nullptr, CUBLAS_OP_T, CUBLAS_OP_N, 8, 8, 4, &alpha,
                                      As<void*>(z), CUDA_R_16F, 4, 32, As<void*>(z), CUDA_R_16F, 4,
                                      32, &beta, As<void*>(x), CUDA_R_16F, 8, 128, 2,
                                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT) != 0) {
         std::abort();
       }
       Read(x + (ok ? 384 : 383), 1);
       cublasSetStream(nullptr, two);
       cublasSgemm(As<cublasHandle_t>(1), CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &alpha, As<float*>(z),
                   8, As<float*>(z), 8, &beta, As<float*>(y), 8);
     }},
    // cuda.h lets a programmatic launch overlap the stream's previous kernel, whoever launched it.
    {"programmatic_after_gemm",
     [] {
       MultiplyIntoX(one);
       LaunchProgrammatically(!ok);
     }},
    {"programmatic_after_nccl",
     [] {
       SumIntoX(OneRank());
       LaunchProgrammatically(!ok);
     }},
    // NCCL's guide, "Nonblocking Group Operation": only ncclInProgress calls for polling.
    {"nccl_enqueued",
     [] {
       SumIntoX(OneRank());
       Consume();
     }},
    {"nccl_in_progress",
     [] {
       // NCCL_COMM_BLOCKING can do this to any communicator, says NCCL's src/init.cc.
       ncclComm_t rank = nullptr;
       ncclResult_t state = ncclInProgress;
       ncclCommInitAll(&rank, 1, nullptr);
       nccl_result = ncclInProgress;
       ncclGroupStart();
       SumIntoX(rank);
       ncclGroupEnd();
       if (!ok) Order(one, two);
       ncclCommGetAsyncError(rank, &state);
       Consume();
     }},
    // nccl.h of 2.32: each collective has a twin with a trailing config, which may be null.
    {"nccl_config",
     [] {
       ReduceWithConfig(nullptr);
       Consume();
     }},
    // nccl.h: ncclScalarDevice is "dereferenced while the collective is running".
    {"nccl_scalar",
     [] {
       ncclComm_t rank = OneRank();
       ncclRedOp_t op = ncclSum;
       ncclRedOpCreatePreMulSum(&op, As<void*>(y), ncclFloat,
                                ok ? ncclScalarHostImmediate : ncclScalarDevice, rank);
       SumIntoX(rank, op);
       Fill(y, two);
     }},
    // NCCL's src/dev_runtime.cc maps the peers' memory when a window is registered.
    {"nccl_window",
     [] {
       ncclComm_t rank = OneRank();
       ncclWindow_t window = nullptr;
       ncclCommWindowRegister(rank, As<void*>(x), kSize, &window, NCCL_WIN_COLL_SYMMETRIC);
       SumIntoX(rank);
       Consume();
     }},
    // nccl.h: finalizing, which ncclCommDestroy does too, "flushes all issued communications".
    {"nccl_destroy",
     [] {
       ncclComm_t rank = OneRank();
       SumIntoX(rank);
       if (ok) ncclCommDestroy(rank);
       Read(x);
     }},
    // cuBLAS's manual, under cublasDestroy: it synchronises the device.
    {"blas_destroy",
     [] {
       MultiplyIntoX(one);
       if (ok) cublasDestroy(nullptr);
       Read(x);
     }},
    // cuBLAS's manual, "cuBLAS Context": with the driver's API, a handle belongs to the current
    // context.
    {"blas_in_own_context",
     [] {
       MakeContext(0);
       MultiplyIntoX(nullptr);
       DRIVER(cuMemcpyDtoDAsync_v2, {y, x, kSize, ok ? nullptr : two});
     }},
    // cudart calls this for cudaSetDeviceFlags. cuda.h lists CU_CTX_SYNC_MEMOPS for both calls.
    {"device_flags",
     [] {
       DRIVER(cuDevicePrimaryCtxSetFlags_v2, {0, ok ? CU_CTX_SYNC_MEMOPS : CU_CTX_SCHED_AUTO});
       FillTwice();
     }},
    {"context_flags",
     [] {
       MakeContext(ok ? CU_CTX_SYNC_MEMOPS : CU_CTX_SCHED_AUTO);
       FillTwice();
     }},
    {"failed_reset",
     [] {
       Fill(x, one);
       DRIVER(cuDevicePrimaryCtxReset_v2, {0}, ok ? CUDA_SUCCESS : CUDA_ERROR_NOT_PERMITTED);
       Read(x);
     }},
    // cuda.h: cuMemcpy infers the direction from its pointers, so its source may be the host's.
    {"table_by_any_copy",
     [] {
       const float alpha = 1, beta = 0;
       const CUdeviceptr table[] = {z, x};
       DRIVER(cuMemcpyAsync, {scratch, reinterpret_cast<CUdeviceptr>(table), sizeof table, one});
       cublasSetStream(nullptr, one);
       cublasSgemmBatched(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &alpha, As<float**>(scratch),
                          8, As<float**>(scratch), 8, &beta, As<float**>(scratch + 8), 8, 1);
       Read(x + (ok ? 256 : 255), 1);
     }},
    // cuda.h, under cuMemPoolCreate: a pool may lie on the host.
    {"host_pool",
     [] {
       const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}};
       auto* pool = As<CUmemoryPool>(0xc0);
       char* block = MapPages();
       auto address = reinterpret_cast<CUdeviceptr>(block);
       DRIVER(cuMemPoolCreate, {&pool, &properties});
       DRIVER(cuMemAllocFromPoolAsync, {&address, kSize, pool, one});
       DRIVER(cuStreamSynchronize, {one});
       DRIVER(cuMemcpyAsync, {address, x, kSize, one});
       if (ok) DRIVER(cuStreamSynchronize, {one});
       std::printf("%d\n", block[0]);
     }},
    // cuda.h, under cuCtxDestroy: it frees the resources of that context, and so of no other.
    {"pinned_after_other_context",
     [] {
       CUcontext primary = context;
       MakeContext(0);
       DRIVER(cuCtxDestroy_v2, {std::exchange(context, primary)});
       DRIVER(cuMemcpyDtoHAsync_v2, {pinned, x, kSize, one});
       if (ok) DRIVER(cuStreamSynchronize, {one});
       std::printf("%d\n", pinned[0]);
     }},

    // These have no twin.
    {"pages_that_the_driver_needs",
     [] {
       char* managed = MapPages();
       auto address = reinterpret_cast<CUdeviceptr>(managed);
       DRIVER(cuMemAllocManaged, {&address, kSize, CU_MEM_ATTACH_GLOBAL});
       std::printf("managed %d\n", IsAccessible(managed));
       char* block = MapPages();
       DRIVER(cuMemHostRegister_v2, {block, 64, 0});
       DRIVER(cuMemHostRegister_v2, {block + 64, 64, 0}, CUDA_SUCCESS,
              [](auto& p) { std::printf("registered %d\n", IsAccessible(p.p)); });
     }},
    // cuda.h: CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE is "valid for graph nodes".
    {"updatable_node",
     [] {
       CUkernelNodeAttrValue value = {};
       value.deviceUpdatableKernelNode.deviceUpdatable = 1;
       DRIVER(cuGraphKernelNodeSetAttribute,
              {first, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value});
     }},
    {"newer_attribute", [] { LaunchWith({static_cast<CUlaunchAttributeID>(31)}); }},
    {"newer_call", [] { Call(CUPTI_DRIVER_TRACE_CBID_SIZE + 9, "cuDeviceDrain", 0); }},
    {"newer_look_up",
     [] {
       void* found = &ok;
       DRIVER(cuGetProcAddress_v2, {"cuStreamDrain", &found});
     }},
    // nccl.h of 2.32: ncclCollConfig_t has 72 bytes, and ends in launchCompletionEvent.
    {"nccl_config_with_event",
     [] {
       const std::uint64_t config[9] = {
           sizeof config, 0, 0, 0, 0, 0, 0, 0, reinterpret_cast<std::uint64_t>(event)};
       ReduceWithConfig(config);
     }},
    {"unmodelled", [] { DRIVER(cuMemBatchDecompressAsync, {}); }},
    {"static_nccl", [] { Launch(As<CUfunction>(0x61), "_Z21ncclDevKernel_Genericv", 1); }},
    {"no_driver_call",
     [] { InRuntime(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, "cudaLaunchKernel", [] {}); }},
    {"finalized", [] { cuptiFinalize(); }},
    {"fatal_error",
     [] {
       CUpti_StateData state = {};
       state.notification.message = "out of memory";
       Deliver(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &state);
     }},
};

bool OwnLibrariesWork() {
  google::protobuf::StringValue value;
  value.set_value(absl::StrCat("a", 1));
  return value.ShortDebugString() == R"(value: "a1")";
}

}  // namespace
}  // namespace fake

int main(int argc, char** argv) {
  fake::ok = argc > 2;
  if (argc < 2 || !fake::OwnLibrariesWork()) return 9;
  // Under --virtual, "cuda" or "hip" picks a stand-in.
  if (void* fill = dlsym(RTLD_DEFAULT, absl::StrCat(argv[1], "Memset").c_str())) {
    void* allocate = dlsym(RTLD_DEFAULT, absl::StrCat(argv[1], "Malloc").c_str());
    void* memory = nullptr;
    return reinterpret_cast<int (*)(void**, std::size_t)>(allocate)(&memory, 64) +
           reinterpret_cast<int (*)(void*, int, std::size_t)>(fill)(memory, 0, 64);
  }
  for (const auto& [name, run] : fake::kTwins) {
    if (name != argv[1]) continue;
    fake::Inject();
    fake::SetUp();
    run();
    return fake::OwnLibrariesWork() ? 0 : 9;
  }
  return 9;
}
