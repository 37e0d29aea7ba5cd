// Delivers the calls that the CUDA decoder handles, in the form for each default stream, and checks
// what they do and log. After all the tests, it counts those that were never delivered.
#include "capture/api/cuda/callback.h"

// After the driver's header, as the decoder includes that.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <set>
#include <string_view>

#include "tests/virtual/fixture.h"

// Calls the form of a driver's function that the test is for.
#define CU(name, ...) OK(Form<decltype(name)>(#name)(__VA_ARGS__))

namespace racecheck::virtual_gpu {
namespace {

using api::cuda::DriverEntries;
using api::cuda::DriverEntry;
using Ints = std::vector<int>;

constexpr char kPtx[] = R"(.version 8.0
.target sm_90
.address_size 64
.global .align 4 .b8 table[16];
.visible .entry fill(.param .u64 out) { ret; })";

class Deliveries : public testing::Environment {
 public:
  // The first call makes the decoder's table.
  void SetUp() override {
    racecheck_probe_log_path(testing::TempDir().c_str());
    cuInit(0);
    for (DriverEntry& entry : DriverEntries()) {
      on_success_[entry.id] = entry.handlers[api::cuda::kOnSuccess];
      entry.handlers[api::cuda::kOnSuccess] = [](api::cuda::DriverCall& call, void* parameters) {
        delivered_.insert(call.entry.id);
        if (on_success_[call.entry.id] != nullptr) on_success_[call.entry.id](call, parameters);
      };
    }
  }

  void TearDown() override {
    const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
    if (tests.test_to_run_count() + tests.disabled_test_count() != tests.total_test_count()) return;
    std::size_t handled = 0;
    std::string missed;
    for (const DriverEntry& entry : DriverEntries()) {
      if (entry.name == nullptr) continue;
      ++handled;
      if (!delivered_.contains(entry.id)) missed += std::string(" ") + entry.name;
    }
    std::printf("%zu of %zu calls succeeded. Not so:%s\n", delivered_.size(), handled,
                missed.c_str());
    EXPECT_GT(handled, 200U);
    EXPECT_GE(10 * delivered_.size(), 9 * handled);
  }

 private:
  static inline std::array<api::cuda::Handler, api::cuda::kMostIds> on_success_;
  static inline std::set<CUpti_CallbackId> delivered_;
};

const auto* const deliveries = testing::AddGlobalTestEnvironment(new Deliveries);

// The parameter says whether stream 0 is the thread's own.
class Driver : public VirtualCuda, public testing::WithParamInterface<bool> {
 protected:
  Driver() {
    CU(cuCtxGetCurrent, &context_);
    CU(cuModuleLoadData, &module_, kPtx);
    CU(cuModuleGetFunction, &kernel_, module_, "fill");
    CU(cuGraphCreate, &graph_, 0);
  }

  ~Driver() override { EXPECT_EQ(All<log::Unmodelled>().size(), 0U); }

  template <typename Function>
  static Function* Form(const std::string& name) {
    void* function = nullptr;
    for (const char* suffix : {"_ptsz", "_ptds"}) {
      if (GetParam() && function == nullptr)
        function = dlsym(RTLD_DEFAULT, (name + suffix).c_str());
    }
    if (function == nullptr) function = dlsym(RTLD_DEFAULT, name.c_str());
    return reinterpret_cast<Function*>(function);
  }

  static std::uint64_t StreamZero() {
    return GetParam() ? log::kPerThreadStream : log::kLegacyStream;
  }

  Ints Result(std::size_t count) { return Download(reinterpret_cast<int*>(y_), count); }
  void Clear() { OK(cudaMemset(reinterpret_cast<void*>(y_), 0, 32)); }

  // Each call must leave `expected` at the start of y, which is cleared before it.
  template <typename Record>
  void ExpectEach(const Ints& expected, const std::vector<std::function<void()>>& calls) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      Clear();
      calls[i]();
      EXPECT_EQ(Last<Record>().target.handle, StreamZero()) << i;
      EXPECT_EQ(Result(expected.size()), expected) << i;
    }
  }

  Ints Launched(CUgraphExec exec, std::size_t count) {
    Clear();
    CU(cuGraphLaunch, exec, nullptr);
    EXPECT_EQ(Last<log::GraphLaunch>().target.handle, StreamZero());
    return Result(count);
  }

  CUgraphExec Instantiated() {
    CUgraphExec exec = nullptr;
    CU(cuGraphInstantiateWithFlags, &exec, graph_, 0);
    return exec;
  }

  // Of the last three records of a node's work: its adding, its change, and its change in an exec.
  template <typename Record>
  void ExpectAddedAndSet(CUgraphExec exec) {
    const auto all = All<Record>();
    const auto last = all.end();
    EXPECT_EQ((std::vector<std::uint64_t>{last[-3].target.handle, last[-3].target.how,
                                          last[-2].target.how, last[-1].target.handle,
                                          last[-1].target.node}),
              (std::vector<std::uint64_t>{Word(graph_), log::Target::kAddNode,
                                          log::Target::kSetNode, Word(exec), Word(node_)}));
  }

  template <typename Copy>
  Copy SecondColumn() const {
    return {.srcXInBytes = 4,
            .srcMemoryType = CU_MEMORYTYPE_DEVICE,
            .srcDevice = x_,
            .srcPitch = 8,
            .dstMemoryType = CU_MEMORYTYPE_DEVICE,
            .dstDevice = y_,
            .dstPitch = 4,
            .WidthInBytes = 4,
            .Height = 2};
  }

  template <typename Copy>
  Copy SecondColumnAsVolume() const {
    auto copy = SecondColumn<Copy>();
    copy.Depth = 1;
    return copy;
  }

  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  CUfunction kernel_ = nullptr;
  CUgraph graph_ = nullptr;
  CUgraphNode node_ = nullptr;
  CUdeviceptr x_ = Word(Upload({1, 2, 3, 4}));
  CUdeviceptr y_ = Word(OnDevice(8));
  void* arguments_[1] = {&y_};
};

INSTANTIATE_TEST_SUITE_P(DefaultStream, Driver, testing::Bool());

TEST_P(Driver, LinearCopies) {
  const int host[] = {1, 2};
  std::size_t size = 8;
  std::size_t first = 0;
  std::size_t failed = 0;
  CUmemcpyAttributes in_order = {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  ExpectEach<log::Copy>(
      {1, 2, 0}, {[&] { CU(cuMemcpy, y_, x_, 8); }, [&] { CU(cuMemcpyAsync, y_, x_, 8, nullptr); },
                  [&] { CU(cuMemcpyHtoD_v2, y_, host, 8); },
                  [&] { CU(cuMemcpyHtoDAsync_v2, y_, host, 8, nullptr); },
                  [&] { CU(cuMemcpyDtoD_v2, y_, x_, 8); },
                  [&] { CU(cuMemcpyDtoDAsync_v2, y_, x_, 8, nullptr); },
                  [&] { CU(cuMemcpyPeer, y_, context_, x_, context_, 8); },
                  [&] { CU(cuMemcpyPeerAsync, y_, context_, x_, context_, 8, nullptr); }});
  Ints back(2);
  CU(cuMemcpyDtoH_v2, &back[0], x_ + 8, 4);
  EXPECT_EQ(Last<log::Copy>().flags, log::Copy::kBlocking);
  CU(cuMemcpyDtoHAsync_v2, &back[1], x_ + 12, 4, nullptr);
  EXPECT_EQ(Last<log::Copy>().flags, 0U);
  EXPECT_EQ(back, (Ints{3, 4}));
  CU(cuMemcpyBatchAsync, &y_, &x_, &size, 1, &in_order, &first, 1, &failed, stream_);
  in_order.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
  CU(cuMemcpyBatchAsync_v2, &y_, &x_, &size, 1, &in_order, &first, 1, stream_);
  EXPECT_EQ(Last<log::Copy>().flags,
            log::Copy::kBatched | log::Copy::kLastOfBatch | log::Copy::kSourceAnyTime);
}

// The lowering follows pointer tables through these bytes.
TEST_P(Driver, EveryUploadOfABatchIsLoggedWithItsBytes) {
  char* pinned = nullptr;
  CU(cuMemHostAlloc, reinterpret_cast<void**>(&pinned), 8, 0);
  std::string_view("abcdefgh").copy(pinned, 8);
  CUdeviceptr to[] = {x_, y_};
  CUdeviceptr from[] = {Word(pinned), Word(pinned + 4)};
  std::size_t sizes[] = {4, 4};
  std::size_t first = 0;
  CUmemcpyAttributes in_order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  CU(cuMemcpyBatchAsync_v2, to, from, sizes, 2, &in_order, &first, 1, stream_);
  EXPECT_EQ(Last<log::Copy>().tail, "efgh");
}

TEST_P(Driver, StridedCopies) {
  const auto plane = SecondColumn<CUDA_MEMCPY2D>();
  const auto volume = SecondColumnAsVolume<CUDA_MEMCPY3D>();
  auto peers = SecondColumnAsVolume<CUDA_MEMCPY3D_PEER>();
  peers.srcContext = peers.dstContext = context_;
  ExpectEach<log::Copy>(
      {2, 4, 0},
      {[&] { CU(cuMemcpy2D_v2, &plane); }, [&] { CU(cuMemcpy2DUnaligned_v2, &plane); },
       [&] { CU(cuMemcpy2DAsync_v2, &plane, nullptr); }, [&] { CU(cuMemcpy3D_v2, &volume); },
       [&] { CU(cuMemcpy3DAsync_v2, &volume, nullptr); }, [&] { CU(cuMemcpy3DPeer, &peers); },
       [&] { CU(cuMemcpy3DPeerAsync, &peers, nullptr); }});
  CUDA_MEMCPY3D_BATCH_OP column = {{CU_MEMCPY_OPERAND_TYPE_POINTER, {{x_, 8}}},
                                   {CU_MEMCPY_OPERAND_TYPE_POINTER, {{y_}}},
                                   {4, 2, 1},
                                   CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  CU(cuMemcpy3DBatchAsync, 1, &column, nullptr, 0, stream_);
  column.dst.op.ptr.ptr += 8;
  CU(cuMemcpy3DBatchAsync_v2, 1, &column, 0, stream_);
  EXPECT_EQ(Result(4), (Ints{1, 3, 1, 3}));
}

TEST_P(Driver, Memsets) {
  constexpr int kOnes = 0x01010101;
  ExpectEach<log::Fill>(
      {kOnes, kOnes, 0},
      {[&] { CU(cuMemsetD8_v2, y_, 1, 8); }, [&] { CU(cuMemsetD16_v2, y_, 0x0101, 4); },
       [&] { CU(cuMemsetD32_v2, y_, kOnes, 2); }, [&] { CU(cuMemsetD8Async, y_, 1, 8, nullptr); },
       [&] { CU(cuMemsetD16Async, y_, 0x0101, 4, nullptr); },
       [&] { CU(cuMemsetD32Async, y_, kOnes, 2, nullptr); }});
  ExpectEach<log::Fill>({kOnes, 0, kOnes, 0},
                        {[&] { CU(cuMemsetD2D8_v2, y_, 8, 1, 4, 2); },
                         [&] { CU(cuMemsetD2D16_v2, y_, 8, 0x0101, 2, 2); },
                         [&] { CU(cuMemsetD2D32_v2, y_, 8, kOnes, 1, 2); },
                         [&] { CU(cuMemsetD2D8Async, y_, 8, 1, 4, 2, nullptr); },
                         [&] { CU(cuMemsetD2D16Async, y_, 8, 0x0101, 2, 2, nullptr); },
                         [&] { CU(cuMemsetD2D32Async, y_, 8, kOnes, 1, 2, nullptr); }});
}

TEST_P(Driver, StreamValues) {
  CUstreamBatchMemOpParams batch[2] = {};
  batch[0].writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .address = y_, .value = 9};
  batch[1].waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32, .address = y_, .value = 9};
  ExpectEach<log::StreamValue>({9, 0}, {[&] { CU(cuStreamWriteValue32, nullptr, y_, 9, 0); },
                                        [&] { CU(cuStreamWriteValue32_v2, nullptr, y_, 9, 0); },
                                        [&] { CU(cuStreamWriteValue64, nullptr, y_, 9, 0); },
                                        [&] { CU(cuStreamWriteValue64_v2, nullptr, y_, 9, 0); },
                                        [&] { CU(cuStreamBatchMemOp, nullptr, 2, batch, 0); },
                                        [&] { CU(cuStreamBatchMemOp_v2, nullptr, 2, batch, 0); }});
  CU(cuStreamWaitValue32, nullptr, y_, 9, CU_STREAM_WAIT_VALUE_EQ);
  CU(cuStreamWaitValue32_v2, nullptr, y_, 1, CU_STREAM_WAIT_VALUE_AND);
  CU(cuStreamWaitValue64, nullptr, y_, 0, CU_STREAM_WAIT_VALUE_NOR);
  CU(cuStreamWaitValue64_v2, nullptr, y_, 8, CU_STREAM_WAIT_VALUE_GEQ | CU_STREAM_WAIT_VALUE_FLUSH);
  Ints waits;
  for (const auto& value : All<log::StreamValue>()) waits.push_back(10 * value.what + value.bytes);
  EXPECT_EQ(Ints(waits.end() - 4, waits.end()), (Ints{24, 34, 48, 18}));
}

TEST_P(Driver, AllocationsAndFrees) {
  CUdeviceptr plain = 0, pitched = 0, managed = 0, mapped = 0;
  void* pinned[2] = {};
  std::size_t pitch = 0;
  static char own[2][64];
  CU(cuMemAlloc_v2, &plain, 8);
  CU(cuMemAllocPitch_v2, &pitched, &pitch, 8, 3, 4);
  CU(cuMemAllocManaged, &managed, 16, CU_MEM_ATTACH_GLOBAL);
  CU(cuMemAllocHost_v2, &pinned[0], 24);
  CU(cuMemHostAlloc, &pinned[1], 32, 0);
  CU(cuMemHostRegister, own[0], 64, 0);
  CU(cuMemHostRegister_v2, own[1], 64, 0);
  CU(cuMemHostGetDevicePointer_v2, &mapped, pinned[0], 0);
  Ints logged;
  for (const auto& block : All<log::Allocate>())
    logged.push_back(10 * block.size + static_cast<int>(block.memory));
  EXPECT_EQ(Ints(logged.end() - 7, logged.end()), (Ints{80, 3 * 5120, 162, 241, 321, 641, 641}));

  const CUmemLocation host = {CU_MEM_LOCATION_TYPE_HOST};
  std::size_t size = 16, first = 0;
  CU(cuMemPrefetchAsync, managed, 16, 0, nullptr);
  CU(cuMemPrefetchAsync_v2, managed, 16, host, 0, nullptr);
  CU(cuMemPrefetchBatchAsync, &managed, &size, 1, const_cast<CUmemLocation*>(&host), &first, 1, 0,
     nullptr);
  CU(cuStreamAttachMemAsync, nullptr, managed, 0, CU_MEM_ATTACH_GLOBAL);
  EXPECT_EQ(All<log::Empty>().size(), 4U);
  EXPECT_EQ(Last<log::Empty>().target.handle, StreamZero());

  CU(cuMemFree_v2, plain);
  CU(cuMemFreeHost, pinned[0]);
  CU(cuMemHostUnregister, own[0]);
  CU(cuMemHostUnregister, own[1]);
  EXPECT_EQ(All<log::Free>().size(), 4U);
}

TEST_P(Driver, AFreeThatFailsIsUndoneAndLeavesTheMemoryWatched) {
  void* pinned = nullptr;
  CU(cuMemAllocHost_v2, &pinned, 4096);
  FAILS(cuMemFree_v2(Word(pinned)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(Last<log::FailedCall>().after_entry, 1U);
  EXPECT_TRUE(probe::HasWatchedBytes(pinned, 1));
}

TEST_P(Driver, Pools) {
  CUmemLocation host = {CU_MEM_LOCATION_TYPE_HOST};
  const CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                     {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
  CUmemoryPool pools[5] = {};
  CU(cuMemGetDefaultMemPool, &pools[0], &host, CU_MEM_ALLOCATION_TYPE_PINNED);
  CU(cuMemGetMemPool, &pools[1], &host, CU_MEM_ALLOCATION_TYPE_MANAGED);
  CU(cuDeviceGetDefaultMemPool, &pools[2], 0);
  CU(cuDeviceGetMemPool, &pools[3], 1);
  CU(cuMemPoolCreate, &pools[4], &properties);
  CUdeviceptr memory = 0;
  Ints logged;
  for (CUmemoryPool pool : pools) {
    CU(cuMemAllocFromPoolAsync, &memory, 8, pool, stream_);
    const auto record = Last<log::AllocateAsync>();
    logged.push_back(10 * static_cast<int>(record.memory) + record.header.device);
  }
  EXPECT_EQ(logged, (Ints{10, 20, 0, 1, 1}));

  int descriptor = -1;
  CUmemPoolPtrExportData ticket;
  CU(cuMemPoolExportToShareableHandle, &descriptor, pools[4], properties.handleTypes, 0);
  CU(cuMemPoolImportFromShareableHandle, &pools[0], reinterpret_cast<void*>(descriptor),
     properties.handleTypes, 0);
  CU(cuMemPoolExportPointer, &ticket, memory);
  CU(cuMemPoolImportPointer, &memory, pools[0], &ticket);
  EXPECT_EQ(All<log::Share>().at(0).tail, All<log::Share>().at(1).tail);
  CU(cuMemAllocAsync, &memory, 8, nullptr);
  CU(cuMemFreeAsync, memory, nullptr);
  EXPECT_EQ(Last<log::FreeAsync>().address, Last<log::AllocateAsync>().address);
  EXPECT_EQ(Last<log::FreeAsync>().target.handle, StreamZero());
}

TEST_P(Driver, VirtualMemory) {
  constexpr std::size_t kSize = 2 << 20;
  const CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                          {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
  CUmemGenericAllocationHandle made = 0, imported = 0;
  CUdeviceptr base = 0;
  int descriptor = -1;
  CU(cuMemCreate, &made, kSize, &properties, 0);
  EXPECT_EQ(Last<log::Map>().device, 1);
  CU(cuMemExportToShareableHandle, &descriptor, made, properties.requestedHandleTypes, 0);
  CU(cuMemImportFromShareableHandle, &imported, reinterpret_cast<void*>(descriptor),
     properties.requestedHandleTypes);
  EXPECT_EQ(Last<log::Share>().handle, imported);
  CU(cuMemAddressReserve, &base, kSize, 0, 0, 0);
  CU(cuMemMap, base, kSize, 0, imported, 0);
  CU(cuMemUnmap, base, kSize);
  EXPECT_EQ(Last<log::Map>().what, log::Map::kUnmap);
}

TEST_P(Driver, HandlesOfAnotherProcess) {
  CUipcMemHandle memory;
  CUipcEventHandle shared;
  CU(cuEventCreate, &event_, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  CU(cuIpcGetEventHandle, &shared, event_);
  CU(cuIpcGetMemHandle, &memory, x_ + 4);
  EXPECT_EQ(Last<log::Share>().handle, x_);
  // A process may not open its own handles. A child has our descriptors, so can pass for their
  // maker.
  const pid_t exporter = fork();
  while (exporter == 0) pause();
  std::memcpy(memory.reserved + 4, &exporter, sizeof exporter);
  std::memcpy(shared.reserved + 4, &exporter, sizeof exporter);
  CUdeviceptr first = 0, second = 0;
  CU(cuIpcOpenEventHandle, &event_, shared);
  CU(cuIpcOpenMemHandle, &first, memory, 1);
  CU(cuIpcOpenMemHandle_v2, &second, memory, 1);
  kill(exporter, SIGKILL);
  waitpid(exporter, nullptr, 0);
  EXPECT_EQ(first, second);
  EXPECT_EQ(All<log::Share>().size(), 4U);
  CU(cuIpcCloseMemHandle, first);
  EXPECT_EQ(All<log::Free>().size(), 0U);
  EXPECT_EQ(Download(reinterpret_cast<int*>(second), 2), (Ints{1, 2}));
  CU(cuIpcCloseMemHandle, second);
  EXPECT_EQ(Last<log::Free>().address, first);
}

TEST_P(Driver, StreamsAndEvents) {
  CUstream made[2] = {};
  CUevent later = nullptr;
  float milliseconds = 0;
  CU(cuStreamCreate, &made[0], CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(Last<log::Stream>().non_blocking, 1U);
  CU(cuStreamCreateWithPriority, &made[1], 0, -1);
  CU(cuEventCreate, &later, 0);
  CU(cuEventRecord, event_, nullptr);
  CU(cuEventRecordWithFlags, later, nullptr, 0);
  CU(cuStreamWaitEvent, nullptr, later, 0);
  EXPECT_EQ(Last<log::EventRecord>().target.handle, StreamZero());
  EXPECT_EQ(Last<log::EventWait>().event, Word(later));
  CU(cuStreamSynchronize, nullptr);
  CU(cuStreamQuery, nullptr);
  CU(cuEventSynchronize, later);
  CU(cuEventQuery, event_);
  CU(cuEventElapsedTime, &milliseconds, event_, later);
  CU(cuEventElapsedTime_v2, &milliseconds, later, later);
  CU(cuCtxSynchronize);
  CU(cuCtxSynchronize_v2, context_);
  std::vector<std::uint64_t> waits;
  for (const auto& wait : All<log::Synchronize>()) waits.push_back(wait.handle);
  EXPECT_EQ(waits, (std::vector<std::uint64_t>{StreamZero(), StreamZero(), Word(later),
                                               Word(event_), Word(event_), Word(later), Word(later),
                                               Word(later), 0, 0}));
  CU(cuStreamDestroy, made[0]);
  CU(cuStreamDestroy_v2, made[1]);
  CU(cuEventDestroy, later);
  CU(cuEventDestroy_v2, event_);
  EXPECT_EQ(Last<log::Stream>().what, log::Stream::kDestroy);
  EXPECT_EQ(Last<log::Event>().what, log::Event::kDestroy);
}

TEST_P(Driver, HostFunctions) {
  CUstream given = nullptr;
  int runs = 0;
  CU(cuLaunchHostFunc, nullptr, [](void* count) { ++*static_cast<int*>(count); }, &runs);
  EXPECT_EQ(Last<log::HostFunction>().target.handle, StreamZero());
  CU(
      cuStreamAddCallback, stream_,
      [](CUstream stream, CUresult, void* out) { *static_cast<CUstream*>(out) = stream; },
      static_cast<void*>(&given), 0);
  CU(cuCtxSynchronize);
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(given, stream_);
  EXPECT_EQ(All<log::HostFunctionRun>().size(), 4U);
}

TEST_P(Driver, DevicesAndContexts) {
  char name[64];
  CUuuid uuid;
  int major = 0;
  CU(cuDeviceGetName, name, sizeof name, 1);
  CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 1);
  CU(cuDeviceGetUuid, &uuid, 1);
  CU(cuDeviceGetUuid_v2, &uuid, 1);
  CUcontext made[4] = {};
  CU(cuDevicePrimaryCtxRetain, &made[3], 1);
  CU(cuCtxCreate_v2, &made[0], 0, 1);
  CU(cuCtxCreate_v3, &made[1], nullptr, 0, 0, 1);
  CU(cuCtxCreate_v4, &made[2], nullptr, 0, 1);
  CU(cuEventCreate, &event_, 0);
  CU(cuCtxRecordEvent, made[2], event_);
  CU(cuCtxWaitEvent, made[3], event_);
  CU(cuCtxSetFlags, CU_CTX_SYNC_MEMOPS);
  CU(cuPointerSetAttribute, &major, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, x_);
  CU(cuCtxDestroy, made[2]);
  CU(cuCtxDestroy_v2, made[1]);
  CU(cuCtxDestroy_v2, made[0]);
  CU(cuDevicePrimaryCtxSetFlags, 1, CU_CTX_SYNC_MEMOPS);
  CU(cuDevicePrimaryCtxSetFlags_v2, 1, 0);
  CU(cuDevicePrimaryCtxReset, 1);
  CU(cuDevicePrimaryCtxReset_v2, 1);
  // What each does, and then whether its context is one that was made.
  Ints logged;
  for (const auto& record : All<log::Context>()) {
    EXPECT_EQ(record.header.device, 1);
    logged.push_back(10 * record.what + (record.header.context != 0));
  }
  EXPECT_EQ(logged, (Ints{11, 20, 31, 31, 1, 1, 1, 30, 40, 0, 0}));
  OK(reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "cuProfilerStart"))());
  OK(reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "cuProfilerStop"))());
  EXPECT_EQ(All<log::Profiler>().size(), 2U);
}

TEST_P(Driver, EveryWayToLoadAKernelGivesItsArguments) {
  const std::string path = testing::TempDir() + "fill.ptx";
  std::ofstream(path) << kPtx;
  CUmodule modules[4] = {};
  CUlibrary libraries[2] = {};
  CUkernel kernel = nullptr;
  CU(cuModuleLoad, &modules[0], path.c_str());
  CU(cuModuleLoadDataEx, &modules[1], kPtx, 0, nullptr, nullptr);
  CU(cuModuleLoadFatBinary, &modules[2], kPtx);
  CU(cuLibraryLoadData, &libraries[0], kPtx, nullptr, nullptr, 0, nullptr, nullptr, 0);
  CU(cuLibraryLoadFromFile, &libraries[1], path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  CU(cuLibraryGetModule, &modules[3], libraries[0]);
  for (CUmodule module : modules) {
    CU(cuModuleGetFunction, &kernel_, module, "fill");
    CU(cuLaunchKernel, kernel_, 2, 1, 1, 32, 1, 1, 0, nullptr, arguments_, nullptr);
  }
  CU(cuLibraryGetKernel, &kernel, libraries[1], "fill");
  CU(cuKernelGetFunction, &kernel_, kernel);
  const CUlaunchConfig config = {2, 1, 1, 32, 1, 1};
  CU(cuLaunchKernelEx, &config, kernel_, arguments_, nullptr);
  CU(cuLaunchCooperativeKernel, kernel_, 2, 1, 1, 32, 1, 1, 0, nullptr, arguments_);
  EXPECT_EQ(Last<log::Launch>().flags, log::Launch::kCooperative);
  EXPECT_EQ(All<log::Launch>().size(), 6U);
  for (const auto& launch : All<log::Launch>()) {
    EXPECT_EQ(launch.tail.substr(4), probe::BytesOf(std::span(&y_, 1)));
    EXPECT_EQ(launch.target.handle, StreamZero());
  }
  CUdeviceptr table = 0;
  CU(cuLibraryGetGlobal, &table, nullptr, libraries[0], "table");
  CU(cuModuleGetGlobal_v2, &table, nullptr, module_, "table");
  EXPECT_EQ(Last<log::Variable>().address, table);
  EXPECT_EQ(All<log::Variable>().size(), 6U);
  CU(cuModuleUnload, modules[0]);
  CU(cuLibraryUnload, libraries[1]);
}

TEST_P(Driver, TensorMaps) {
  CUtensorMap map;
  const cuuint64_t extents[] = {64, 8, 2}, strides[] = {512, 4096};
  const cuuint32_t box[] = {16, 4, 1}, steps[] = {1, 1, 1};
  const int corner = 0;
  void* memory = OnDevice(4096);
  CU(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 2, memory, extents,
     strides, box, steps, {}, {}, {}, {});
  EXPECT_EQ(Last<log::TensorMap>().extent[0], 32U);
  EXPECT_EQ(Last<log::TensorMap>().box[0], 8U);
  CU(cuTensorMapEncodeIm2col, &map, {}, 3, memory, extents, strides, &corner, &corner, 8, 8, steps,
     {}, {}, {}, {});
  CU(cuTensorMapEncodeIm2colWide, &map, {}, 3, memory, extents, strides, 0, 0, 8, 8, steps, {}, {},
     {}, {}, {});
  EXPECT_EQ(Last<log::TensorMap>().stride_bytes[2], 4096U);
  EXPECT_EQ(Last<log::TensorMap>().box[0], 0U);
  CU(cuTensorMapReplaceAddress, &map, reinterpret_cast<void*>(y_));
  EXPECT_EQ(Last<log::TensorMap>().address, y_);
}

TEST_P(Driver, CopyAndMemsetNodes) {
  auto copy = SecondColumnAsVolume<CUDA_MEMCPY3D>();
  CU(cuGraphAddMemcpyNode, &node_, graph_, nullptr, 0, &copy, context_);
  CUgraphExec exec = Instantiated();
  copy.srcXInBytes = 0;
  CU(cuGraphMemcpyNodeSetParams, node_, &copy);
  CU(cuGraphExecMemcpyNodeSetParams, exec, node_, &copy, context_);
  ExpectAddedAndSet<log::Copy>(exec);
  EXPECT_EQ(Launched(exec, 2), (Ints{1, 3}));

  CUDA_MEMSET_NODE_PARAMS fill = {y_, 0, 5, 4, 1, 1};
  CUgraphNode earlier = node_;
  CU(cuGraphAddMemsetNode, &node_, graph_, &earlier, 1, &fill, context_);
  EXPECT_EQ(Last<log::GraphEdge>().from, Word(earlier));
  exec = Instantiated();
  fill.value = 6;
  CU(cuGraphMemsetNodeSetParams, node_, &fill);
  CU(cuGraphExecMemsetNodeSetParams, exec, node_, &fill, context_);
  ExpectAddedAndSet<log::Fill>(exec);
  EXPECT_EQ(Launched(exec, 2), (Ints{6, 3}));
  CU(cuGraphNodeSetEnabled, exec, node_, 0);
  EXPECT_EQ(Last<log::Graph>().what, log::Graph::kDisableNode);
  EXPECT_EQ(Launched(exec, 2), (Ints{1, 3}));
}

TEST_P(Driver, KernelNodes) {
  const CUDA_KERNEL_NODE_PARAMS_v1 first = {kernel_, 2, 1, 1, 32, 1, 1, 0, arguments_};
  CU(cuGraphAddKernelNode, &node_, graph_, nullptr, 0, &first);
  CUgraphExec exec = Instantiated();
  CU(cuGraphKernelNodeSetParams, node_, &first);
  CU(cuGraphExecKernelNodeSetParams, exec, node_, &first);
  ExpectAddedAndSet<log::Launch>(exec);

  const CUDA_KERNEL_NODE_PARAMS second = {
      nullptr, 4, 1, 1, 32, 1, 1, 0, arguments_, nullptr, reinterpret_cast<CUkernel>(kernel_)};
  CU(cuGraphAddKernelNode_v2, &node_, graph_, nullptr, 0, &second);
  exec = Instantiated();
  CU(cuGraphKernelNodeSetParams_v2, node_, &second);
  CU(cuGraphExecKernelNodeSetParams_v2, exec, node_, &second);
  ExpectAddedAndSet<log::Launch>(exec);
  EXPECT_EQ(Last<log::Launch>().tail, All<log::Launch>().at(0).tail);
  const CUkernelNodeAttrValue cluster = {.clusterDim = {2, 1, 1}};
  CU(cuGraphKernelNodeSetAttribute, node_, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &cluster);
  EXPECT_EQ(Last<log::Launch>().cluster[0], 2U);
}

TEST_P(Driver, HostNodesKeepTheProgramsFunction) {
  int runs = 0;
  const CUDA_HOST_NODE_PARAMS host = {[](void* count) { ++*static_cast<int*>(count); }, &runs};
  CU(cuGraphAddHostNode, &node_, graph_, nullptr, 0, &host);
  CUgraphExec exec = Instantiated();
  CU(cuGraphHostNodeSetParams, node_, &host);
  CU(cuGraphExecHostNodeSetParams, exec, node_, &host);
  ExpectAddedAndSet<log::HostFunction>(exec);
  CUDA_HOST_NODE_PARAMS read_back = {};
  CU(cuGraphHostNodeGetParams, node_, &read_back);
  EXPECT_EQ(read_back.fn, host.fn);
  Launched(exec, 1);
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(Last<log::HostFunctionRun>().id, Last<log::HostFunction>().id);
}

TEST_P(Driver, EventNodes) {
  CU(cuGraphAddEventRecordNode, &node_, graph_, nullptr, 0, event_);
  CUgraphExec exec = Instantiated();
  CU(cuGraphEventRecordNodeSetEvent, node_, event_);
  CU(cuGraphExecEventRecordNodeSetEvent, exec, node_, event_);
  ExpectAddedAndSet<log::EventRecord>(exec);
  CU(cuGraphAddEventWaitNode, &node_, graph_, nullptr, 0, event_);
  exec = Instantiated();
  CU(cuGraphEventWaitNodeSetEvent, node_, event_);
  CU(cuGraphExecEventWaitNodeSetEvent, exec, node_, event_);
  ExpectAddedAndSet<log::EventWait>(exec);
}

TEST_P(Driver, NodesOfAnyType) {
  CUgraphNodeParams any = {CU_GRAPH_NODE_TYPE_MEMSET};
  any.memset = {y_, 0, 5, 4, 1, 1};
  CU(cuGraphAddNode, &node_, graph_, nullptr, 0, &any);
  CUgraphExec exec = Instantiated();
  CU(cuGraphNodeSetParams, node_, &any);
  CU(cuGraphExecNodeSetParams, exec, node_, &any);
  ExpectAddedAndSet<log::Fill>(exec);

  CUgraphNode choice = nullptr;
  const CUgraphEdgeData early = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0,
                                 CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  any = {CU_GRAPH_NODE_TYPE_CONDITIONAL};
  any.conditional = {0, CU_GRAPH_COND_TYPE_IF, 2};
  CU(cuGraphConditionalHandleCreate, &any.conditional.handle, graph_, context_, 0, 0);
  CU(cuGraphAddNode_v2, &choice, graph_, &node_, &early, 1, &any);
  EXPECT_EQ(Last<log::Conditional>().tail,
            probe::BytesOf(std::span(any.conditional.phGraph_out, 2)));
  EXPECT_EQ(Last<log::GraphEdge>().kind, log::GraphEdge::kProgrammatic);

  CUDA_MEM_ALLOC_NODE_PARAMS allocation = {
      {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 1}}, nullptr, 0, 64};
  CU(cuGraphAddMemAllocNode, &node_, graph_, nullptr, 0, &allocation);
  EXPECT_EQ(Last<log::AllocateAsync>().header.device, 1);
  CU(cuGraphAddMemFreeNode, &choice, graph_, &node_, 1, allocation.dptr);
  EXPECT_EQ(Last<log::FreeAsync>().address, Last<log::AllocateAsync>().address);
}

TEST_P(Driver, EdgesClonesAndChildren) {
  CUgraphNode other = nullptr, found = nullptr;
  CUgraph clone = nullptr, parent = nullptr, child = nullptr;
  CU(cuGraphAddEmptyNode, &node_, graph_, nullptr, 0);
  CU(cuGraphAddEmptyNode, &other, graph_, nullptr, 0);
  CU(cuGraphAddDependencies, graph_, &node_, &other, 1);
  CU(cuGraphRemoveDependencies, graph_, &node_, &other, 1);
  CU(cuGraphAddDependencies_v2, graph_, &other, &node_, nullptr, 1);
  CU(cuGraphRemoveDependencies_v2, graph_, &other, &node_, nullptr, 1);
  Ints edges;
  for (const auto& edge : All<log::GraphEdge>())
    edges.push_back(10 * (edge.from == Word(node_)) + edge.removed);
  EXPECT_EQ(edges, (Ints{10, 11, 0, 1}));
  CU(cuGraphDestroyNode, other);
  CU(cuGraphClone, &clone, graph_);
  const std::uint64_t announced = Last<log::Graph>().node;
  CU(cuGraphNodeFindInClone, &found, node_, clone);
  EXPECT_EQ(announced, Word(found));

  CUgraphExec exec = nullptr;
  CU(cuGraphCreate, &parent, 0);
  CU(cuGraphAddChildGraphNode, &other, parent, nullptr, 0, clone);
  CU(cuGraphChildGraphNodeGetGraph, other, &child);
  EXPECT_EQ(Last<log::Graph>().graph, Word(child));
  EXPECT_EQ(Last<log::Graph>().other, Word(found));
  CU(cuGraphInstantiate, &exec, parent, nullptr, nullptr, 0);
  CU(cuGraphExecChildGraphNodeSetParams, exec, other, graph_);
  EXPECT_EQ(Last<log::GraphLaunch>().graph, Word(graph_));
  CU(cuGraphDestroy, parent);
  EXPECT_EQ(Last<log::Graph>().what, log::Graph::kDestroy);
}

TEST_P(Driver, Execs) {
  CUgraphExec exec = nullptr;
  CUgraphExecUpdateResult result = CU_GRAPH_EXEC_UPDATE_ERROR;
  CUgraphExecUpdateResultInfo info;
  CUDA_GRAPH_INSTANTIATE_PARAMS how = {CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH};
  CU(cuGraphInstantiate_v2, &exec, graph_, nullptr, nullptr, 0);
  CU(cuGraphInstantiateWithParams, &exec, graph_, &how);
  EXPECT_EQ(Last<log::Graph>().flags, log::Graph::kAutoFree);
  CU(cuGraphExecUpdate, exec, graph_, &node_, &result);
  CU(cuGraphExecUpdate_v2, exec, graph_, &info);
  CU(cuGraphExecDestroy, exec);
  Ints logged;
  for (const auto& record : All<log::Graph>()) logged.push_back(record.what);
  using log::Graph;
  EXPECT_EQ(logged, (Ints{Graph::kCreate, Graph::kInstantiate, Graph::kInstantiate, Graph::kUpdate,
                          Graph::kUpdate, Graph::kDestroyExec}));
}

TEST_P(Driver, Captures) {
  CUgraph made = nullptr;
  CU(cuStreamBeginCapture, stream_);
  CU(cuStreamEndCapture, stream_, &made);
  EXPECT_EQ(All<log::Capture>().at(0).graph, Word(made));
  CU(cuStreamBeginCapture_v2, stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
  CU(cuMemsetD8Async, y_, 1, 1, stream_);
  node_ = reinterpret_cast<CUgraphNode>(Last<log::Fill>().target.node);
  CU(cuStreamEndCapture, stream_, &made);
  CU(cuStreamBeginCaptureToGraph, stream_, made, &node_, nullptr, 1,
     CU_STREAM_CAPTURE_MODE_RELAXED);
  CU(cuStreamUpdateCaptureDependencies, stream_, nullptr, 0, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  EXPECT_EQ(Last<log::Capture>().what, log::Capture::kSetDependencies);
  CU(cuStreamUpdateCaptureDependencies_v2, stream_, &node_, nullptr, 1, 0);
  EXPECT_EQ(Last<log::Capture>().tail, probe::BytesOf(std::span(&node_, 1)));
  CU(cuStreamEndCapture, stream_, &made);
}

}  // namespace
}  // namespace racecheck::virtual_gpu
