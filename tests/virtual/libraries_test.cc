// The stand-ins for the driver, cuBLAS and NCCL, and what passes between processes.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>
#include <google/protobuf/stubs/common.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

#include "absl/strings/escaping.h"
#include "tests/virtual/fixture.h"

namespace racecheck::virtual_gpu {
namespace {

using Ints = std::vector<int>;

// Runs a disabled test in a new process, and hands it a value.
template <typename Message>
pid_t Spawn(const char* test, const Message& message) {
  const absl::string_view bytes(reinterpret_cast<const char*>(&message), sizeof(message));
  setenv("MESSAGE", absl::BytesToHexString(bytes).c_str(), 1);
  unsetenv("XML_OUTPUT_FILE");
  std::string words[] = {"child", "--gtest_also_run_disabled_tests",
                         std::string("--gtest_filter=*.DISABLED_") + test};
  char* arguments[] = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t child = 0;
  posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, arguments, environ);
  return child;
}

template <typename Message>
Message Received() {
  Message message;
  const char* text = std::getenv("MESSAGE");
  const std::string bytes = absl::HexStringToBytes(text == nullptr ? "" : text);
  std::memcpy(&message, bytes.data(), std::min(bytes.size(), sizeof(message)));
  return message;
}

int StatusOf(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

std::vector<log::Operand> OperandsOf(const Logged<log::LibraryCall>& call) {
  std::string_view tail = call.tail;
  return log::Take<log::Operand>(tail);
}

// As rows, columns, leading dimension, batch, bytes of an element and mode.
Ints Shape(const log::Operand& o) {
  return {static_cast<int>(o.rows),  static_cast<int>(o.columns),       static_cast<int>(o.leading),
          static_cast<int>(o.batch), static_cast<int>(o.element_bytes), o.mode};
}

// This program exports all its symbols, so a stand-in that wanted either library would get these.
TEST_F(VirtualCuda, WorksBesideTheProgramsOwnProtobufAndAbseil) {
  const std::string version = google::protobuf::internal::VersionString(GOOGLE_PROTOBUF_VERSION);
  const std::string text = absl::BytesToHexString(version);
  char* memory = OnDevice<char>(text.size());
  OK(cudaMemcpy(memory, text.data(), text.size(), cudaMemcpyDefault));
  EXPECT_EQ(absl::HexStringToBytes(Last<log::Copy>().tail), version);
}

struct Handles {
  cudaIpcMemHandle_t memory;
  cudaIpcEventHandle_t event;
};

TEST_F(VirtualCuda, DISABLED_Importer) {
  int* memory = nullptr;
  OK(cudaIpcOpenMemHandle(reinterpret_cast<void**>(&memory), Received<Handles>().memory, 1));
  OK(cudaIpcOpenEventHandle(&event_, Received<Handles>().event));
  OK(cudaStreamWaitEvent(stream_, event_));
  OK(cudaMemcpyAsync(memory + 1, memory, 4, cudaMemcpyDefault, stream_));
  OK(cudaIpcCloseMemHandle(memory));
  EXPECT_EQ(Last<log::Share>().tail.substr(0, 32),
            std::string(Received<Handles>().event.reserved, 32));
}

TEST_F(VirtualCuda, AnotherProcessSharesExportedMemory) {
  int* memory = Upload({6, 0});
  Handles handles;
  void* own = nullptr;
  FAILS(cudaIpcGetEventHandle(&handles.event, event_), cudaErrorInvalidResourceHandle);
  OK(cudaEventCreateWithFlags(&event_, cudaEventInterprocess | cudaEventDisableTiming));
  OK(cudaIpcGetMemHandle(&handles.memory, memory));
  OK(cudaIpcGetEventHandle(&handles.event, event_));
  FAILS(cudaIpcOpenMemHandle(&own, handles.memory, 1), cudaErrorDeviceUninitialized);
  EXPECT_EQ(StatusOf(Spawn("Importer", handles)), 0);
  EXPECT_EQ(Download(memory, 2), (Ints{6, 6}));
}

TEST_F(VirtualCuda, TwoMappingsOfOneHandleAreOneMemory) {
  const CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                          {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  std::size_t size = 0;
  CUdeviceptr base = 0;
  CUmemGenericAllocationHandle made = 0;
  CUmemGenericAllocationHandle imported = 0;
  std::intptr_t file = 0;
  OK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  OK(cuMemAddressReserve(&base, 4 * size, 0, 0, 0));
  OK(cuMemCreate(&made, size, &properties, 0));
  OK(cuMemExportToShareableHandle(&file, made, properties.requestedHandleTypes, 0));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  OK(cuMemImportFromShareableHandle(&imported, reinterpret_cast<void*>(file),
                                    properties.requestedHandleTypes));
  OK(cuMemMap(base, size, 0, made, 0));
  OK(cuMemMap(base + size, size, 0, made, 0));
  OK(cuMemMap(base + 2 * size, size, 0, imported, 0));
  FAILS(cuMemMap(base, size, 0, made, 0), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemRelease(made));
  FAILS(cuMemsetD32(base, 9, 1), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemSetAccess(base, 3 * size, &access, 1));
  OK(cuMemsetD32(base, 9, 1));
  Ints across(2, -1);
  OK(cuMemcpyDtoH(across.data(), base + 2 * size - 4, 8));
  EXPECT_EQ(across, (Ints{0, 9}));
  FAILS(cuMemcpyDtoH(across.data(), base + 3 * size - 4, 8), CUDA_ERROR_INVALID_VALUE);
  FAILS(cuMemAddressFree(base, 4 * size), CUDA_ERROR_INVALID_VALUE);
  OK(cuMemUnmap(base, 3 * size));
  OK(cuMemAddressFree(base, 4 * size));
  EXPECT_EQ(All<log::Share>().at(0).tail, All<log::Share>().at(1).tail);
  OK(cudaGetLastError());  // The driver's errors are not the runtime's.
}

TEST_F(VirtualCuda, LookUpPicksTheVariantForAVersionAndAStream) {
  const auto found = [](const char* name, int version, int flags = cudaEnableDefault) {
    void* function = nullptr;
    OK(cudaGetDriverEntryPointByVersion(name, &function, version, flags));
    Dl_info symbol = {};
    return std::string(dladdr(function, &symbol) != 0 ? symbol.dli_sname : "nothing");
  };
  EXPECT_EQ(found("cuCtxSynchronize", 12000), "cuCtxSynchronize");
  EXPECT_EQ(found("cuCtxSynchronize", 13000), "cuCtxSynchronize_v2");
  EXPECT_EQ(found("cuMemsetD8", 12000, cudaEnablePerThreadDefaultStream), "cuMemsetD8_v2_ptds");
  EXPECT_EQ(found("cuNoSuchThing", 13000), "nothing");
}

TEST_F(VirtualCuda, ATensorMapIsLoggedWithItsBytes) {
  CUtensorMap map;
  const cuuint64_t extents[] = {64, 8};
  const cuuint64_t stride = 512;
  const cuuint32_t box[] = {16, 4};
  const cuuint32_t steps[] = {1, 1};
  int* memory = OnDevice(1024);
  OK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, memory, extents, &stride, box,
                            steps, {}, {}, {}, {}));
  const auto first = Last<log::TensorMap>();
  EXPECT_EQ(std::memcmp(first.bytes, &map, sizeof(map)), 0);
  EXPECT_EQ(first.stride_bytes[0] + first.stride_bytes[1], 2U + 512U);
  OK(cuTensorMapReplaceAddress(&map, memory + 4));
  EXPECT_NE(std::memcmp(first.bytes, &map, sizeof(map)), 0);
  EXPECT_EQ(std::memcmp(first.bytes, Last<log::TensorMap>().replaced, sizeof(map)), 0);
}

TEST_F(VirtualCuda, EveryFormOfGemmGivesItsOperands) {
  cublasHandle_t blas = nullptr;
  auto* x = OnDevice<float>(4096);
  auto* table = OnDevice<float*>(3);
  const float one = 1;
  const float zero = -0.0F;
  const std::uint16_t halves[] = {0x3c00, 0, 0x3c00};
  OK(cublasCreate(&blas));
  OK(cublasSetWorkspace(blas, x, 256));
  OK(cublasSetStream(blas, stream_));
  FAILS(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 4, 5, 6, &one, x, 3, x, 6, &zero, x, 4),
        CUBLAS_STATUS_INVALID_VALUE);
  OK(cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, 4, 5, 6, &one, x, 8, x, 6, &zero, x, 7));
  OK(cublasSgemm_64(blas, CUBLAS_OP_N, CUBLAS_OP_N, 4, 5, 6, &one, x, 4, x, 6, &one, x, 7));
  OK(cublasSgemmBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, 4, 5, 6, &one, table, 4, table, 6, &one,
                        table, 7, 3));
  OK(cublasGemmStridedBatchedEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, 4, 5, 6, halves, x, CUDA_R_16F, 4,
                                24, x, CUDA_R_16F, 6, 30, halves + 1, x, CUDA_R_16F, 7, 40, 2,
                                CUBLAS_COMPUTE_16F, CUBLAS_GEMM_DEFAULT));
  const auto calls = All<log::LibraryCall>();
  EXPECT_EQ(calls.at(0).target.handle, Word(stream_));
  EXPECT_EQ(calls.at(0).workspace, 0U);
  EXPECT_EQ(Shape(OperandsOf(calls.at(0)).at(0)), (Ints{6, 4, 8, 1, 4, log::Operand::kRead}));
  const Ints results[] = {{4, 5, 7, 1, 4, log::Operand::kWrite},
                          {4, 5, 7, 1, 4, log::Operand::kReadWrite},
                          {4, 5, 7, 3, 4, log::Operand::kReadWrite},
                          {4, 5, 7, 2, 2, log::Operand::kWrite}};
  for (int i = 0; i < 4; ++i) EXPECT_EQ(Shape(OperandsOf(calls.at(i)).back()), results[i]) << i;

  float sum = 1;
  OK(cublasSdot(blas, 5, x, -2, x, 1, &sum));
  EXPECT_EQ(Last<log::LibraryCall>().flags, log::LibraryCall::kHostResult);
  EXPECT_EQ(Shape(OperandsOf(Last<log::LibraryCall>()).at(0)),
            (Ints{1, 5, 2, 1, 4, log::Operand::kRead}));
  FAILS(cublasSrot(blas, 5, x, 1, x, 1, &one, &one), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Last<log::Unmodelled>().tail, "cublasSrot");
}

TEST_F(VirtualCuda, ALtMatmulReadsItsBias) {
  cublasLtHandle_t blas = nullptr;
  cublasLtMatmulDesc_t matmul = nullptr;
  cublasLtMatrixLayoutOpaque_t square;
  auto* x = OnDevice<float>(64);
  const float factors[] = {1, 0};
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
  OK(cublasLtCreate(&blas));
  OK(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                    sizeof(epilogue)));
  OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                    static_cast<void*>(&x), sizeof(void*)));
  OK(cublasLtMatrixLayoutInit(&square, CUDA_R_16BF, 3, 3, 8));
  OK(cublasLtMatmul(blas, matmul, factors, x, &square, x, &square, factors + 1, x, &square, x,
                    &square, nullptr, nullptr, 0, stream_));
  const auto operands = OperandsOf(Last<log::LibraryCall>());
  ASSERT_EQ(operands.size(), 4U);
  EXPECT_EQ(Shape(operands[2]), (Ints{3, 3, 8, 1, 2, log::Operand::kWrite}));
  EXPECT_EQ(Shape(operands[3]), (Ints{3, 1, 3, 1, 2, log::Operand::kRead}));
}

// cuBLAS's manual says this of both cublasDestroy and cublasLtDestroy.
TEST_F(VirtualCuda, DestroyingAHandleSynchronizesTheDevice) {
  cublasHandle_t blas = nullptr;
  cublasLtHandle_t lt = nullptr;
  OK(cublasCreate(&blas));
  OK(cublasLtCreate(&lt));
  OK(cublasDestroy(blas));
  OK(cublasLtDestroy(lt));
  EXPECT_EQ(All<log::Synchronize>().size(), 2);
  EXPECT_EQ(Last<log::Synchronize>().what, log::Synchronize::kDevice);
}

// cuda.h lists CU_CTX_SYNC_MEMOPS for the driver's two calls, and cuda_runtime_api.h gives
// cudaInitDevice the flags of cudaSetDeviceFlags.
TEST_F(VirtualCuda, EveryWayToAskForSynchronousMemoryOperationsIsLogged) {
  CUcontext context = nullptr;
  OK(cudaInitDevice(1, cudaDeviceSyncMemops, cudaInitDeviceFlagsAreValid));
  OK(cuDevicePrimaryCtxSetFlags(1, 0));
  OK(cuCtxCreate(&context, nullptr, CU_CTX_SYNC_MEMOPS, 0));
  std::vector<Ints> logged;
  for (const auto& record : All<log::Context>()) {
    logged.push_back({record.header.device, record.header.context != 0,
                      record.what == log::Context::kSyncMemops});
  }
  EXPECT_EQ(logged, (std::vector<Ints>{{1, 0, 1}, {1, 0, 0}, {0, 1, 1}}));
  OK(cuCtxDestroy(context));
}

TEST_F(VirtualCuda, TheDriversQueriesAreAnsweredWithoutAGap) {
  constexpr char kPtx[] =
      ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }";
  CUlibrary library = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  OK(cuLibraryLoadData(&library, kPtx, nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cuLibraryGetModule(&module, library));
  OK(cuModuleGetFunction(&function, module, "idle"));
  int grid = 0;
  int block = 0;
  OK(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, nullptr, 0, 0));
  EXPECT_EQ((Ints{grid, block}), (Ints{2 * 132, 1024}));
  // Only blocks of up to 256 threads get their shared memory, and four of those fit.
  const auto shared_bytes = [](int threads) -> std::size_t { return 192 * threads; };
  OK(cuOccupancyMaxPotentialBlockSizeWithFlags(&grid, &block, function, shared_bytes, 0, 256, 0));
  EXPECT_LE(block, 256);
  EXPECT_GE(grid * block, 132 * 4 * 256);
  const CUlaunchConfig launch = {8, 1, 1, 1024, 1, 1};
  OK(cuOccupancyMaxActiveClusters(&grid, function, &launch));
  EXPECT_EQ(grid, 2 * 132);
  CUfunctionLoadingState state = CU_FUNCTION_LOADING_STATE_UNLOADED;
  OK(cuFuncIsLoaded(&state, function));
  EXPECT_EQ(state, CU_FUNCTION_LOADING_STATE_LOADED);
  char luid[8];
  unsigned mask = 0;
  FAILS(cuDeviceGetLuid(luid, &mask, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_TRUE(All<log::Unmodelled>().empty());
}

// cuda_runtime_api.h, under cudaMemRangeGetAttribute: an answer holds only if it does for every
// page.
TEST_F(VirtualCuda, ManagedMemoryRemembersItsAdvice) {
  constexpr std::size_t kPage = 4096;
  char* memory = nullptr;
  OK(cudaMallocManaged(&memory, 2 * kPage));
  const auto ask = [&](cudaMemRangeAttribute attribute, std::size_t size, std::size_t count = 1) {
    Ints values(count);
    OK(cudaMemRangeGetAttribute(values.data(), count * sizeof(int), attribute, memory, size));
    return values;
  };
  const cudaMemLocation second = {cudaMemLocationTypeDevice, 1};
  OK(cudaMemAdvise(memory, 1, cudaMemAdviseSetReadMostly, second));
  OK(cudaMemAdvise(memory, 2 * kPage, cudaMemAdviseSetAccessedBy, second));
  OK(cudaMemPrefetchAsync(memory, 2 * kPage, second, 0, stream_));
  OK(cudaMemPrefetchAsync(memory + kPage, kPage, {cudaMemLocationTypeHost}, 0, stream_));
  EXPECT_EQ(ask(cudaMemRangeAttributeReadMostly, kPage), Ints{1});
  EXPECT_EQ(ask(cudaMemRangeAttributeReadMostly, kPage + 1), Ints{0});
  EXPECT_EQ(ask(cudaMemRangeAttributeLastPrefetchLocation, kPage), Ints{1});
  EXPECT_EQ(ask(cudaMemRangeAttributeLastPrefetchLocation, 2 * kPage), Ints{cudaInvalidDeviceId});
  EXPECT_EQ(ask(cudaMemRangeAttributeAccessedBy, 2 * kPage, 2), (Ints{1, cudaInvalidDeviceId}));
}

// cuda_runtime_api.h, under cudaMemPoolCreate: a pool may lie on the host, or be of managed memory.
TEST_F(VirtualCuda, APoolsMemoryIsLoggedAsWhatItIs) {
  const cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                       .location = {cudaMemLocationTypeHostNuma, 0}};
  cudaMemLocation device = {cudaMemLocationTypeDevice, 0};
  cudaMemPool_t pool = nullptr;
  void* memory = nullptr;
  cudaPointerAttributes attributes = {};
  OK(cudaMemPoolCreate(&pool, &properties));
  OK(cudaMallocFromPoolAsync(&memory, 64, pool, stream_));
  EXPECT_EQ(Last<log::AllocateAsync>().memory, log::Memory::kPinned);
  OK(cudaPointerGetAttributes(&attributes, memory));
  EXPECT_EQ(attributes.type, cudaMemoryTypeHost);
  OK(cudaFreeAsync(memory, stream_));
  OK(cudaMemGetDefaultMemPool(&pool, &device, cudaMemAllocationTypeManaged));
  OK(cudaMallocFromPoolAsync(&memory, 64, pool, stream_));
  EXPECT_EQ(Last<log::AllocateAsync>().memory, log::Memory::kManaged);
  OK(cudaMallocAsync(&memory, 64, stream_));
  EXPECT_EQ(Last<log::AllocateAsync>().memory, log::Memory::kDevice);
}

#if __has_include(<nccl.h>)

// NCCL's src/init.cc lets NCCL_COMM_BLOCKING override a config, and src/enqueue.cc launches the
// call of a single rank at once.
TEST_F(VirtualCuda, ANonBlockingCommunicatorOfSeveralRanksSaysInProgress) {
  ncclComm_t ranks[2];
  ncclComm_t alone = nullptr;
  int* memory = OnDevice(4);
  const auto sum = [&](ncclComm_t rank) {
    return ncclAllReduce(memory, memory, 4, ncclInt, ncclSum, rank, stream_);
  };
  setenv("NCCL_COMM_BLOCKING", "0", 1);
  OK(ncclCommInitAll(ranks, 2, nullptr));
  OK(ncclCommInitAll(&alone, 1, nullptr));
  unsetenv("NCCL_COMM_BLOCKING");
  OK(sum(alone));
  EXPECT_EQ(Last<log::Collective>().in_progress, 0);
  FAILS(sum(ranks[0]), ncclInProgress);
  EXPECT_EQ(Last<log::Collective>().in_progress, 1);
  OK(ncclGroupStart());
  OK(sum(ranks[0]));
  FAILS(ncclGroupEnd(), ncclInProgress);
  EXPECT_EQ(Last<log::Group>().in_progress, 1);
  EXPECT_TRUE(All<log::FailedCall>().empty());
}

// nccl.h: ncclScalarDevice is "dereferenced while the collective is running".
TEST_F(VirtualCuda, AReductionsFactorOnTheDeviceIsLogged) {
  ncclComm_t rank = nullptr;
  ncclRedOp_t op = ncclSum;
  int* memory = OnDevice(4);
  OK(ncclCommInitAll(&rank, 1, nullptr));
  OK(ncclRedOpCreatePreMulSum(&op, memory + 3, ncclInt, ncclScalarDevice, rank));
  OK(ncclAllReduce(memory, memory, 3, ncclInt, op, rank, stream_));
  EXPECT_EQ(Last<log::Collective>().scalar, Word(memory + 3));
}

// Joins as one of two ranks, and returns its rank in a split that reverses them.
int Reversed(ncclUniqueId id, int rank) {
  ncclComm_t both = nullptr;
  ncclComm_t split = nullptr;
  int reversed = -1;
  cudaSetDevice(rank);
  ncclCommInitRank(&both, 2, id, rank);
  ncclCommSplit(both, 5, -rank, &split, nullptr);
  ncclCommUserRank(split, &reversed);
  return reversed;
}

TEST_F(VirtualCuda, DISABLED_SecondRank) { EXPECT_EQ(Reversed(Received<ncclUniqueId>(), 1), 0); }

TEST_F(VirtualCuda, RanksInTwoProcessesAgreeOnASplit) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  const pid_t child = Spawn("SecondRank", id);
  EXPECT_EQ(Reversed(id, 0), 1);
  EXPECT_EQ(StatusOf(child), 0);
}

TEST_F(VirtualCuda, ACollectiveGoesToItsCommunicatorsDevice) {
  ncclComm_t ranks[2];
  int* memory = OnDevice(4);
  OK(ncclCommInitAll(ranks, 2, nullptr));
  FAILS(ncclGroupEnd(), ncclInvalidUsage);
  FAILS(ncclSend(memory, 4, ncclInt, 2, ranks[0], stream_), ncclInvalidArgument);
  FAILS(ncclRecv(memory, 4, ncclInt, 0, ranks[1], stream_), ncclUnhandledCudaError);
  OK(ncclReduce(memory, memory + 1, 3, ncclHalf, ncclMax, 1, ranks[1], nullptr));
  const auto call = Last<log::Collective>();
  EXPECT_EQ((std::vector<std::uint64_t>{call.header.device, call.target.handle, call.receive,
                                        call.count, call.peer, call.data_type, call.reduce}),
            (std::vector<std::uint64_t>{1, log::kLegacyStream, Word(memory + 1), 3, 1, ncclHalf,
                                        ncclMax}));
  EXPECT_EQ(All<log::Communicator>().at(0).tail, All<log::Communicator>().at(1).tail);
}

TEST_F(VirtualCuda, ACollectiveOnTheDefaultStreamIsInItsCommunicatorsContext) {
  CUcontext context = nullptr;
  ncclUniqueId id;
  ncclComm_t alone = nullptr;
  OK(cuCtxCreate(&context, nullptr, 0, 0));
  int* memory = OnDevice(1);
  OK(cudaMemsetAsync(memory, 0, 4));
  OK(ncclGetUniqueId(&id));
  OK(ncclCommInitRank(&alone, 1, id, 0));
  OK(ncclAllReduce(memory, memory, 1, ncclInt, ncclSum, alone, nullptr));
  EXPECT_NE(Last<log::Fill>().header.context, 0);
  EXPECT_EQ(Last<log::Collective>().header.context, Last<log::Fill>().header.context);
  OK(cuCtxDestroy(context));
}

#endif

}  // namespace
}  // namespace racecheck::virtual_gpu
