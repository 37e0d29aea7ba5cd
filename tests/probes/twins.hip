// HIP programs in twins. Usage: twins NAME [ok]. Each has one bug, which `ok` mends, and checks
// that its copies moved the right bytes. Built with the real headers and linked as any program is.
#include <dlfcn.h>
#include <fcntl.h>
#include <hip/hip_ext.h>
#include <hip/hip_runtime.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#pragma clang diagnostic ignored "-Wdeprecated-declarations"

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(9)
#define CHECK(call) EXPECT((call) == hipSuccess)

__device__ char table[4096];
__managed__ int counter = 5;

extern "C" __global__ void Scale(float* values, float factor) { values[threadIdx.x] *= factor; }

namespace {

constexpr size_t kSize = 16384;
bool ok = false;
hipStream_t one, two;
hipEvent_t event;
char *x, *y, *pinned;

// With none left, the watch works as it does on a processor that has none.
__attribute__((constructor(101))) void TakeAllKeys() {
  while (std::getenv("TAKE_ALL_KEYS") != nullptr && pkey_alloc(0, 0) > 0) {
  }
}

void SetUp() {
  CHECK(hipStreamCreateWithFlags(&one, hipStreamNonBlocking));
  CHECK(hipStreamCreateWithFlags(&two, hipStreamNonBlocking));
  CHECK(hipEventCreate(&event));
  CHECK(hipMalloc(&x, kSize));
  CHECK(hipMalloc(&y, kSize));
  CHECK(hipHostMalloc(&pinned, kSize));
}

void Order(hipStream_t first, hipStream_t second) {
  CHECK(hipEventRecord(event, first));
  CHECK(hipStreamWaitEvent(second, event, 0));
}

void Fill(void* to, int value, hipStream_t stream) {
  CHECK(hipMemsetAsync(to, value, kSize, stream));
}

void Copy(void* to, const void* from, hipStream_t stream) {
  CHECK(hipMemcpyAsync(to, from, kSize, hipMemcpyDefault, stream));
}

char LastOf(const char* memory) {
  char value = 0;
  CHECK(hipDeviceSynchronize());
  CHECK(hipMemcpy(&value, memory + kSize - 1, 1, hipMemcpyDeviceToHost));
  return value;
}

// Reads `memory` on the second stream, which in the mended twin follows the first.
void Consume(const void* memory) {
  if (ok) Order(one, two);
  Copy(y, memory, two);
}

// As Python's ctypes and Triton call a library.
template <typename... Arguments>
hipError_t CallIn(const char* library, const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen(library, RTLD_LAZY), name);
  return reinterpret_cast<hipError_t (*)(Arguments...)>(function)(arguments...);
}

// For what version 5.2 lacks.
template <typename... Arguments>
hipError_t CallByName(const char* name, Arguments... arguments) {
  return CallIn(("libamdhip64.so." + std::to_string(HIP_VERSION_MAJOR)).c_str(), name,
                arguments...);
}

hipGraphExec_t Instantiate(hipGraph_t graph) {
  hipGraphExec_t exec;
  CHECK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  return exec;
}

hipMemsetParams FillOf(void* to, unsigned value) { return {to, 1, 1, 0, value, kSize}; }

void InterProcess() {
  int channel[2];
  EXPECT(pipe(channel) == 0);
  hipIpcMemHandle_t handle;
  if (fork() == 0) {
    EXPECT(read(channel[0], &handle, sizeof handle) == sizeof handle);
    SetUp();
    CHECK(hipIpcOpenMemHandle(reinterpret_cast<void**>(&x), handle, hipIpcMemLazyEnablePeerAccess));
    Copy(y, x, two);
    EXPECT(LastOf(y) == 5);
    CHECK(hipIpcCloseMemHandle(x));
    std::exit(0);
  }
  SetUp();
  CHECK(hipIpcGetMemHandle(&handle, x));
  Fill(x, 5, one);
  if (ok) CHECK(hipStreamSynchronize(one));
  EXPECT(write(channel[1], &handle, sizeof handle) == sizeof handle);
  int status = 1;
  EXPECT(wait(&status) > 0 && status == 0);
  CHECK(hipDeviceSynchronize());
}

struct Twin {
  std::string_view name;
  void (*run)();
};

const Twin kTwins[] = {
    {"event",
     [] {
       Fill(x, 1, one), Consume(x);
       EXPECT(LastOf(y) == 1);
     }},
    {"null_stream",
     [] {
       if (ok) CHECK(hipStreamCreate(&two));
       CHECK(hipMemset(x, 1, kSize));
       Copy(y, x, two);
     }},
    {"per_thread_stream",
     [] {
       CHECK(hipStreamCreate(&two));
       CHECK(CallByName(ok ? "hipMemsetAsync" : "hipMemsetAsync_spt", x, 1, kSize, nullptr));
       Copy(y, x, two);
     }},
    {"proc_address",
     [] {
       hipError_t (*fill)(void*, int, size_t, hipStream_t) = nullptr;
       CHECK(CallByName("hipGetProcAddress", "hipMemsetAsync", &fill, 600, 0L, nullptr));
       CHECK(fill(x, 1, kSize, one));
       Consume(x);
     }},
    {"query",
     [] {
       Fill(x, 1, one);
       while (hipStreamQuery(one) == hipErrorNotReady && ok) {
       }
       Copy(y, x, two);
     }},
    {"kernel",
     [] {
       Scale<<<1, 64, 0, one>>>(reinterpret_cast<float*>(x), 2);
       CHECK(hipGetLastError());
       Consume(x);
     }},
    {"any_order_launch",
     [] {
       Scale<<<1, 64, 0, one>>>(reinterpret_cast<float*>(x), 2);
       hipExtLaunchKernelGGL(Scale, 1, 64, 0, one, nullptr, event, ok ? 0 : hipExtAnyOrderLaunch,
                             reinterpret_cast<float*>(x), 2.0f);
       CHECK(hipEventSynchronize(event));
     }},
    {"module_launch",
     [] {
       hipModule_t module;
       hipFunction_t function;
       CHECK(hipModuleLoad(&module, std::getenv("CODE_OBJECT")));
       EXPECT(hipModuleGetFunction(&function, module, "Absent") == hipErrorNotFound);
       CHECK(hipModuleGetFunction(&function, module, "Scale"));
       struct {
         char* values;
         float factor;
       } packed = {x, 2};
       size_t size = sizeof packed;
       void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &packed, HIP_LAUNCH_PARAM_BUFFER_SIZE,
                        &size, HIP_LAUNCH_PARAM_END};
       CHECK(hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, one, nullptr, extra));
       Consume(x);
     }},
    {"columns",
     [] {
       CHECK(hipMemset2DAsync(x, 256, 1, ok ? 128 : 129, 64, one));
       CHECK(hipMemcpy2DAsync(x + 128, 256, y, 128, 128, 64, hipMemcpyDeviceToDevice, two));
     }},
    {"volumes",
     [] {
       CHECK(hipMemset3DAsync({x, 64, 64, 16}, 3, {64, 16, ok ? 8u : 9u}, one));
       hipMemcpy3DParms copy = {
           nullptr,         {},          {y, 64, 64, 16},        nullptr, {0, 0, 8},
           {x, 64, 64, 16}, {64, 16, 8}, hipMemcpyDeviceToDevice};
       CHECK(hipMemcpy3DAsync(&copy, two));
     }},
    {"driver_copy",
     [] {
       Fill(x, 4, one);
       if (ok) Order(one, two);
       HIP_MEMCPY3D copy = {};
       copy.srcMemoryType = hipMemoryTypeDevice, copy.srcDevice = x;
       copy.dstMemoryType = hipMemoryTypeHost, copy.dstHost = pinned, copy.dstY = 1;
       copy.srcPitch = copy.dstPitch = copy.WidthInBytes = 64;
       copy.srcHeight = copy.dstHeight = 2, copy.Height = copy.Depth = 1;
       CHECK(hipDrvMemcpy3DAsync(&copy, two));
       CHECK(hipStreamSynchronize(two));
       EXPECT(pinned[63] == 0 && pinned[64] == 4);
     }},
    {"symbol",
     [] {
       CHECK(hipMemcpyToSymbolAsync(HIP_SYMBOL(table), x, 64, 64, hipMemcpyDeviceToDevice, one));
       CHECK(hipMemcpyFromSymbolAsync(y, HIP_SYMBOL(table), 64, ok ? 0 : 1, hipMemcpyDeviceToDevice,
                                      two));
     }},
    {"peer",
     [] {
       CHECK(hipSetDevice(1));
       CHECK(hipMalloc(&y, kSize));
       CHECK(hipStreamCreate(&two));
       CHECK(hipDeviceEnablePeerAccess(0, 0));
       Fill(x, 6, one);
       if (ok) Order(one, two);
       CHECK(hipMemcpyPeerAsync(y, 1, x, 0, kSize, two));
       EXPECT(LastOf(y) == 6);
     }},
    {"pool",
     [] {
       hipMemPool_t pool;
       CHECK(hipDeviceGetDefaultMemPool(&pool, 0));
       CHECK(hipMallocFromPoolAsync(reinterpret_cast<void**>(&x), kSize, pool, one));
       Order(one, two);
       Fill(x, 1, two);
       if (ok) Order(two, one);
       CHECK(hipFreeAsync(x, one));
     }},
    {"aliases",
     [] {
       hipMemAllocationProp properties = {};
       properties.type = hipMemAllocationTypePinned;
       properties.location = {hipMemLocationTypeDevice, 0};
       hipMemGenericAllocationHandle_t handle;
       CHECK(hipMemCreate(&handle, kSize, &properties, 0));
       CHECK(hipMemAddressReserve(reinterpret_cast<void**>(&x), 2 * kSize, 0, nullptr, 0));
       for (char* alias : {x, x + kSize}) CHECK(hipMemMap(alias, kSize, 0, handle, 0));
       Fill(x, 7, one), Consume(x + kSize);
       EXPECT(LastOf(y) == 7);
     }},
    {"pinned",
     [] {
       Fill(x, 2, one), Copy(pinned, x, one);
       if (ok) CHECK(hipStreamSynchronize(one));
       EXPECT(pinned[5000] == 2);
     }},
    {"managed",
     [] {
       CHECK(hipMallocManaged(&x, kSize));
       CHECK(hipMemPrefetchAsync(x, kSize, 0, one));
       Copy(y, x, one);
       if (ok) CHECK(hipDeviceSynchronize());
       x[1] = 1;
     }},
    {"managed_variable",
     [] {
       EXPECT(counter == 5);
       CHECK(hipMemsetAsync(&counter, 0, sizeof counter, one));
       if (ok) CHECK(hipStreamSynchronize(one));
       EXPECT(counter == 0 || !ok);
     }},
    {"registered",
     [] {
       char* memory = new char[kSize]();
       CHECK(hipHostRegister(memory, kSize, 0));
       Copy(x, memory, one);
       if (ok) CHECK(hipStreamSynchronize(one));
       *static_cast<volatile char*>(memory + kSize / 2) = 1;
     }},
    {"thread",
     [] {
       static std::atomic<bool> done{false};
       std::thread loader([] {
         Fill(x, 1, one);
         CHECK(hipStreamSynchronize(one));
         done = true;
       });
       while (!done) std::this_thread::yield();
       if (ok) loader.join();
       Copy(y, x, two);
       if (!ok) loader.join();
     }},
    {"callback",
     [] {
       static std::atomic<bool> may_end{false};
       const auto produce = [](hipStream_t, hipError_t, void*) {
         while (!may_end) usleep(100);
         std::memset(pinned, 8, kSize);
       };
       CHECK(hipStreamAddCallback(one, produce, nullptr, 0));
       Consume(pinned);
       may_end = true;
       EXPECT(LastOf(y) == 8 || !ok);
     }},
    {"forks",
     [] {
       const auto call_back = [] {
         CHECK(hipStreamAddCallback(one, [](hipStream_t, hipError_t, void*) {}, nullptr, 0));
         CHECK(hipStreamSynchronize(one));
       };
       call_back();
       if (fork() == 0) {
         SetUp();
         call_back();
         std::exit(0);
       }
       int status = 1;
       EXPECT(wait(&status) > 0 && status == 0);
     }},
    {"callback_signals",
     [] {
       static std::mutex mutex;
       static std::condition_variable changed;
       static bool done = false;
       const hipHostFn_t signal = [](void*) {
         const std::lock_guard lock(mutex);
         done = true;
         changed.notify_one();
       };
       Copy(pinned, x, one);
       CHECK(CallByName("hipLaunchHostFunc", ok ? one : two, signal, nullptr));
       std::unique_lock lock(mutex);
       changed.wait(lock, [] { return done; });
       EXPECT(pinned[0] == 0);
     }},
    {"capture",
     [] {
       hipGraph_t graph;
       CHECK(hipStreamBeginCapture(one, hipStreamCaptureModeGlobal));
       Order(one, two);
       Fill(x, 3, one), Consume(x);
       Order(two, one);
       CHECK(hipStreamEndCapture(one, &graph));
       EXPECT(LastOf(y) == 0);
       CHECK(hipGraphLaunch(Instantiate(graph), one));
       EXPECT(LastOf(y) == 3);
     }},
    {"captured_node_changed",
     [] {
       hipGraph_t graph;
       hipGraphNode_t node;
       size_t count = 1;
       CHECK(hipStreamBeginCapture(one, hipStreamCaptureModeGlobal));
       Fill(ok ? x : pinned, 1, one);
       CHECK(hipStreamEndCapture(one, &graph));
       hipGraphExec_t exec = Instantiate(graph);
       CHECK(hipGraphGetNodes(graph, &node, &count));
       const hipMemsetParams fill = FillOf(ok ? pinned : x, 1);
       CHECK(hipGraphExecMemsetNodeSetParams(exec, node, &fill));
       CHECK(hipGraphLaunch(exec, one));
       Copy(y, x, two);
     }},
    {"graph",
     [] {
       hipGraph_t inner, outer, clone;
       hipGraphNode_t fill, copy, child, host;
       const hipMemsetParams filling = FillOf(x, 2);
       const hipHostNodeParams reading = {
           [](void* memory) { EXPECT(*static_cast<char*>(memory) == 2); }, pinned};
       CHECK(hipGraphCreate(&inner, 0));
       CHECK(hipGraphCreate(&outer, 0));
       CHECK(hipGraphAddMemsetNode(&fill, inner, nullptr, 0, &filling));
       CHECK(hipGraphAddChildGraphNode(&child, outer, nullptr, 0, inner));
       CHECK(hipGraphAddMemcpyNode1D(&copy, outer, nullptr, 0, pinned, x, kSize, hipMemcpyDefault));
       CHECK(hipGraphAddHostNode(&host, outer, &copy, 1, &reading));
       if (ok) CHECK(hipGraphAddDependencies(outer, &child, &copy, 1));
       hipHostNodeParams read_back;
       CHECK(hipGraphHostNodeGetParams(host, &read_back));
       EXPECT(read_back.fn == reading.fn && read_back.userData == pinned);
       CHECK(hipGraphClone(&clone, outer));
       CHECK(hipGraphLaunch(Instantiate(clone), one));
     }},
    {"graph_update",
     [] {
       hipGraph_t graph;
       hipGraphNode_t node;
       hipGraphExecUpdateResult result;
       float factor = 2;
       char* values = ok ? x : pinned;
       void* arguments[] = {&values, &factor};
       const hipKernelNodeParams kernel = {64, nullptr,   reinterpret_cast<void*>(Scale),
                                           1,  arguments, 0};
       CHECK(hipGraphCreate(&graph, 0));
       CHECK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
       hipGraphExec_t exec = Instantiate(graph);
       values = ok ? pinned : x;
       CHECK(hipGraphKernelNodeSetParams(node, &kernel));
       CHECK(hipGraphExecUpdate(exec, graph, &node, &result));
       CHECK(hipGraphLaunch(exec, one));
       Copy(y, x, two);
     }},
    // clr's hip_context.cpp: the first always fails, and the second does nothing.
    {"context_calls",
     [] {
       Fill(x, 1, one);
       EXPECT(hipCtxSynchronize() == hipErrorNotSupported);
       CHECK(hipDevicePrimaryCtxReset(0));
       Consume(x);
       EXPECT(LastOf(y) == 1);
     }},
    // Before version 7, hip_runtime_api.h gives these two calls HIP_MEMSET_NODE_PARAMS.
    {"driver_memset_node",
     [] {
       struct {
         void* to;
         size_t pitch;
         unsigned value, element_bytes;
         size_t width, height;
       } fill = {pinned, 0, 4, 1, kSize, 1};
       hipGraph_t graph;
       hipGraphNode_t node;
       CHECK(hipGraphCreate(&graph, 0));
       CHECK(CallByName("hipDrvGraphAddMemsetNode", &node, graph, nullptr, size_t{0}, &fill,
                        nullptr));
       hipGraphExec_t exec = Instantiate(graph);
       fill.to = x;
       CHECK(CallByName("hipDrvGraphExecMemsetNodeSetParams", exec, node, &fill, nullptr));
       CHECK(hipGraphLaunch(exec, one));
       Consume(x);
       EXPECT(LastOf(y) == 4);
     }},
    {"driver_memset_node_of_version_7",
     [] {
       const hipMemsetParams fill = FillOf(x, 5);
       hipGraph_t graph;
       hipGraphNode_t node;
       CHECK(hipGraphCreate(&graph, 0));
       CHECK(CallIn("libamdhip64.so.7", "hipDrvGraphAddMemsetNode", &node, graph, nullptr,
                    size_t{0}, &fill, nullptr));
       CHECK(hipGraphLaunch(Instantiate(graph), one));
       Consume(x);
       EXPECT(LastOf(y) == 5);
     }},
    {"host_pool",
     [] {
       hipMemPoolProps properties = {hipMemAllocationTypePinned};
       const int host = 2;  // hipMemLocationTypeHost, which version 5.2 lacks.
       std::memcpy(&properties.location.type, &host, sizeof host);
       hipMemPool_t pool;
       CHECK(hipMemPoolCreate(&pool, &properties));
       CHECK(hipMallocFromPoolAsync(reinterpret_cast<void**>(&pinned), kSize, pool, one));
       CHECK(hipStreamSynchronize(one));
       Fill(pinned, 3, one);
       if (ok) CHECK(hipStreamSynchronize(one));
       EXPECT(pinned[0] == 3);
     }},
    // clr's hip_platform.cpp gives a managed variable a temporary block when it is registered.
    {"managed_variable_moved",
     [] {
       static char initial[kSize], *variable;
       (void)CallByName("__hipRegisterManagedVar", nullptr, &variable, initial, "moved", kSize, 8u);
       CHECK(hipDeviceSynchronize());
       variable = initial;
       Fill(variable, 1, one);
       Consume(variable);
     }},
    {"rocblas_destroy",
     [] {
       // rocBLAS's handle.cpp gives the handle's memory to hipFree.
       Fill(x, 1, one);
       char* memory;
       CHECK(hipMalloc(&memory, kSize));
       if (ok) {
         CHECK(CallIn(std::getenv("FAKE_ROCM"), "rocblas_destroy_handle", memory));
       }
       Copy(y, x, two);
     }},
    {"rocblas",
     [] {
       // D is 8 by 8 halves, with 16 to a column, so it ends at byte 240. With beta 0, C is not
       // read.
       const float alpha = 1, beta = 0;
       const int none = 111, half = 150, single = 151;
       EXPECT(CallIn(std::getenv("FAKE_ROCM"), "rocblas_gemm_ex", one, none, none, 8, 8, 8, &alpha,
                     pinned, half, 8, pinned, half, 8, &beta, y, half, 8, x, half, 16, single, 0, 0,
                     0) == 0);
       CHECK(hipMemcpyAsync(y, x + (ok ? 240 : 239), 1, hipMemcpyDefault, two));
     }},
    {"rccl",
     [] {
       const char* library = std::getenv("FAKE_ROCM");
       const int single = 7, sum = 0;
       void* rank = nullptr;
       EXPECT(CallIn(library, "ncclCommInitAll", &rank, 1, nullptr) == 0);
       EXPECT(CallIn(library, "ncclAllReduce", pinned, x, size_t{64}, single, sum, rank, one) == 0);
       Consume(x);
     }},
    {"logs_first",
     [] {
       // The copy's source is the log itself, so it shows what was logged before it ran.
       using PathOfLog = const char*(const char*);
       const auto path =
           reinterpret_cast<PathOfLog*>(dlsym(RTLD_DEFAULT, "racecheck_probe_log_path"));
       const int file = open(path(nullptr), O_RDONLY);
       const size_t size = lseek(file, 0, SEEK_END);
       std::string seen(size, '\0');
       const void* log = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
       CHECK(hipMemcpy(seen.data(), log, size, hipMemcpyHostToHost));
       EXPECT(seen.find("hipMemcpy") != seen.npos);
     }},
    {"unmodelled",
     [] {
       hipArray* array;
       const hipChannelFormatDesc format =
           hipCreateChannelDesc(8, 0, 0, 0, hipChannelFormatKindSigned);
       EXPECT(format.x == 8);
       if (!ok) EXPECT(hipMallocArray(&array, &format, 16) == hipErrorNotSupported);
     }},
    {"answers",
     [] {
       hipDeviceProp_t device;
       int value = 0;
       CHECK(hipGetDeviceProperties(&device, 1));
       EXPECT(device.warpSize == 64 && device.major == 9 && device.maxThreadsDim[2] == 1024);
       EXPECT(std::string_view(device.gcnArchName).starts_with("gfx90a") && device.pciBusID == 2);
       CHECK(hipDeviceGetAttribute(&value, hipDeviceAttributeMultiprocessorCount, 0));
       EXPECT(value == device.multiProcessorCount && value > 1);
       hipPointerAttribute_t pointer;
       CHECK(hipPointerGetAttributes(&pointer, x + 1));
       EXPECT(std::memcmp(&pointer, &(value = hipMemoryTypeDevice), sizeof value) == 0);
       CHECK(hipMalloc(&x, size_t{70} << 30));
       CHECK(hipMemset(x, 0, size_t{70} << 30));
       EXPECT(hipMalloc(&x, device.totalGlobalMem) == hipErrorOutOfMemory);
       EXPECT(hipMemset(y, 0, kSize + 1) == hipErrorInvalidValue);
       Scale<<<1, 2048>>>(nullptr, 1);
       EXPECT(hipGetLastError() == hipErrorInvalidConfiguration && hipGetLastError() == hipSuccess);
       EXPECT(hipSetDevice(2) == hipErrorInvalidDevice);
       hipGraph_t graph;
       CHECK(hipStreamBeginCapture(one, hipStreamCaptureModeGlobal));
       Order(one, two), Fill(y, 1, two);
       EXPECT(hipStreamEndCapture(one, &graph) == hipErrorStreamCaptureUnjoined);
       Fill(y, 2, two);
       EXPECT(LastOf(y) == 2);
       // clr's hip_stream.cpp lets a capture wait for an event from outside it.
       hipEvent_t outside;
       CHECK(hipEventCreate(&outside));
       CHECK(hipEventRecord(outside, two));
       CHECK(hipStreamBeginCapture(one, hipStreamCaptureModeGlobal));
       CHECK(hipStreamWaitEvent(one, outside, 0));
       CHECK(hipStreamEndCapture(one, &graph));
     }},
};

}  // namespace

int main(int argc, char** argv) {
  EXPECT(argc > 1);
  ok = argc > 2;
  if (argv[1] == std::string_view("processes")) return InterProcess(), 0;
  for (const auto& [name, run] : kTwins) {
    if (name != argv[1]) continue;
    SetUp();
    run();
    CHECK(hipDeviceSynchronize());
    return 0;
  }
  return 9;
}
