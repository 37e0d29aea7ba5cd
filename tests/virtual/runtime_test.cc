// The stand-in for libcudart.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <functional>
#include <thread>

#include "tests/virtual/fixture.h"

extern "C" cudaError_t cudaMemset_ptds(void*, int, std::size_t);

namespace racecheck::virtual_gpu {
namespace {

using Ints = std::vector<int>;

constexpr char kPtx[] = R"(.version 8.0
.target sm_90
.address_size 64
.global .align 4 .b8 table[16];
.visible .entry fill(.param .u64 out, .param .u32 n) { ret; })";

cudaKernel_t Fill() {
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  cudaLibraryLoadData(&library, kPtx, nullptr, nullptr, 0, nullptr, nullptr, 0);
  cudaLibraryGetKernel(&kernel, library, "fill");
  return kernel;
}

std::size_t ResidentMebibytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages / 256;
}

TEST_F(VirtualCuda, PropertiesLieWhereTheHeaderHasThem) {
  cudaDeviceProp first;
  cudaDeviceProp second;
  OK(cudaGetDeviceProperties(&first, 0));
  OK(cudaGetDeviceProperties(&second, 1));
  EXPECT_EQ((Ints{first.major, first.warpSize, first.multiProcessorCount, first.concurrentKernels,
                  first.maxThreadsPerMultiProcessor, first.maxBlocksPerMultiProcessor,
                  first.clusterLaunch, first.unifiedFunctionPointers}),
            (Ints{9, 32, 132, 1, 2048, 32, 1, 0}));
  EXPECT_EQ(first.sharedMemPerBlockOptin, 227U << 10);
  EXPECT_NE(std::memcmp(&first.uuid, &second.uuid, sizeof(first.uuid)), 0);
  FAILS(cudaGetDeviceProperties(&first, 2), cudaErrorInvalidDevice);
}

TEST_F(VirtualCuda, TheLastErrorBelongsToItsThreadAndIsLogged) {
  FAILS(cudaSetDevice(7), cudaErrorInvalidDevice);
  OK(cudaDeviceSynchronize());
  std::thread([] { OK(cudaGetLastError()); }).join();
  FAILS(cudaPeekAtLastError(), cudaErrorInvalidDevice);
  FAILS(cudaGetLastError(), cudaErrorInvalidDevice);
  OK(cudaGetLastError());
  EXPECT_EQ(Last<log::FailedCall>().tail, "cudaErrorInvalidDevice");
}

TEST_F(VirtualCuda, AnUnmodelledCallFailsAndIsNamed) {
  cudaArray_t array = nullptr;
  const cudaChannelFormatDesc format =
      cudaCreateChannelDesc(8, 0, 0, 0, cudaChannelFormatKindSigned);
  FAILS(cudaMallocArray(&array, &format, 16), cudaErrorNotSupported);
  EXPECT_EQ(Last<log::Unmodelled>().tail, "cudaMallocArray");
}

TEST_F(VirtualCuda, SeventyGigabytesCostNothingUntilTouched) {
  constexpr std::size_t kSize = std::size_t{70} << 30;
  const std::size_t before = ResidentMebibytes();
  char* memory = OnDevice<char>(kSize);
  OK(cudaMemset(memory + kSize - 4, 1, 4));
  EXPECT_EQ(Download(reinterpret_cast<int*>(memory + kSize - 8), 2), (Ints{0, 0x01010101}));
  OK(cudaMemset(memory + 1, 0, kSize - 2));
  EXPECT_EQ(Download(reinterpret_cast<int*>(memory + kSize - 8), 2), (Ints{0, 0x01000000}));
  OK(cudaMemcpy(memory, memory + kSize / 2, 64 << 20, cudaMemcpyDeviceToDevice));
  EXPECT_LT(ResidentMebibytes(), before + 16);

  void* more = nullptr;
  FAILS(cudaMalloc(&more, kSize), cudaErrorMemoryAllocation);
  OK(cudaFree(memory));
  OK(cudaMalloc(&more, kSize));
  EXPECT_NE(more, memory);
  OK(cudaFree(more));
}

TEST_F(VirtualCuda, MisusedMemoryIsRefused) {
  int* memory = OnDevice(4);
  int host[8] = {};
  FAILS(cudaMemcpy(host, memory, sizeof(host), cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  FAILS(cudaMemcpy(host, memory, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  FAILS(cudaMemcpy2D(memory, 4, host, 8, 8, 2, cudaMemcpyDefault), cudaErrorInvalidPitchValue);
  FAILS(cudaMemset(host, 0, 4), cudaErrorInvalidValue);
  FAILS(cudaFree(memory + 1), cudaErrorInvalidValue);
  FAILS(cudaFreeHost(memory), cudaErrorInvalidValue);
  OK(cudaFree(memory));
  FAILS(cudaFree(memory), cudaErrorInvalidValue);
  FAILS(cudaMemcpy(host, memory, 4, cudaMemcpyDefault), cudaErrorInvalidValue);
  FAILS(cudaMemcpyToSymbol(host, host, 4), cudaErrorInvalidSymbol);
  OK(cudaHostRegister(host, sizeof(host), 0));
  FAILS(cudaHostRegister(host + 1, 4, 0), cudaErrorHostMemoryAlreadyRegistered);
  OK(cudaHostUnregister(host));
  FAILS(cudaHostUnregister(host), cudaErrorHostMemoryNotRegistered);
  EXPECT_TRUE(All<log::Copy>().empty());
}

TEST_F(VirtualCuda, AUseAfterAnAsyncFreeReachesTheLog) {
  void* memory = nullptr;
  OK(cudaMallocAsync(&memory, 16, stream_));
  OK(cudaFreeAsync(memory, stream_));
  FAILS(cudaFreeAsync(memory, stream_), cudaErrorInvalidValue);
  OK(cudaMemsetAsync(memory, 0, 16, side_));
  EXPECT_EQ(Last<log::Fill>().to.address, Word(memory));
}

TEST_F(VirtualCuda, CopiesAndMemsetsKeepTheirShape) {
  int* from = Upload({1, 2, 3, 4, 5, 6, 7, 8});
  int* to = OnDevice(8);
  OK(cudaMemcpy2DAsync(to, 4, from + 1, 16, 4, 2, cudaMemcpyDefault, stream_));
  OK(cudaMemset2D(to + 2, 8, 0xff, 4, 2));
  const cudaMemcpy3DParms box = {.srcPos = {4, 1, 0},
                                 .srcPtr = {from, 8, 8, 2},
                                 .dstPtr = {to + 6, 4, 4, 1},
                                 .extent = {4, 1, 2},
                                 .kind = cudaMemcpyDeviceToDevice};
  OK(cudaMemcpy3D(&box));
  EXPECT_EQ(Download(to, 8), (Ints{2, 6, -1, 0, -1, 0, 4, 8}));

  const auto copies = All<log::Copy>();
  EXPECT_EQ(copies.at(0).tail.size(), 32U);
  EXPECT_EQ(copies.at(1).target.handle, Word(stream_));
  EXPECT_EQ(copies.at(1).flags, 0U);
  EXPECT_EQ(copies.at(2).from.slice_bytes, 16U);
  EXPECT_EQ(copies.at(2).flags, log::Copy::kBlocking);
}

TEST_F(VirtualCuda, StreamZeroFollowsTheEntryPoint) {
  int* memory = OnDevice(1);
  OK(cudaMemset(memory, 0, 4));
  EXPECT_EQ(Last<log::Fill>().target.handle, log::kLegacyStream);
  OK(cudaMemset_ptds(memory, 0, 4));
  EXPECT_EQ(Last<log::Fill>().target.handle, log::kPerThreadStream);
  OK(cudaStreamDestroy(side_));
  FAILS(cudaMemsetAsync(memory, 0, 4, side_), cudaErrorInvalidResourceHandle);
}

TEST_F(VirtualCuda, OnlyTheFirstQueryOfUnawaitedWorkIsNotReady) {
  int* memory = OnDevice(1);
  OK(cudaEventQuery(event_));
  OK(cudaStreamQuery(stream_));
  OK(cudaMemsetAsync(memory, 0, 4, stream_));
  OK(cudaEventRecord(event_, stream_));
  FAILS(cudaEventQuery(event_), cudaErrorNotReady);
  EXPECT_EQ(All<log::Synchronize>().size(), 2U);
  OK(cudaGetLastError());
  OK(cudaEventQuery(event_));
  OK(cudaStreamQuery(stream_));
  OK(cudaMemsetAsync(memory, 0, 4, stream_));
  OK(cudaDeviceSynchronize());
  OK(cudaStreamQuery(stream_));
}

TEST_F(VirtualCuda, AnEventThatAGraphRecordsIsNotReadyAtFirstEither) {
  int* memory = OnDevice(1);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
  OK(cudaMemsetAsync(memory, 0, 4, stream_));
  OK(cudaEventRecordWithFlags(event_, stream_, cudaEventRecordExternal));
  OK(cudaStreamEndCapture(stream_, &graph));
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaDeviceSynchronize());
  OK(cudaGraphLaunch(exec, stream_));
  FAILS(cudaEventQuery(event_), cudaErrorNotReady);
  OK(cudaEventQuery(event_));
}

TEST_F(VirtualCuda, AFailedQueryIsLoggedOnce) {
  cudaIpcMemHandle_t handle = {};
  int on_host = 0;
  FAILS(cudaIpcGetMemHandle(&handle, &on_host), cudaErrorInvalidValue);
  EXPECT_EQ(All<log::FailedCall>().size(), 1U);
}

TEST_F(VirtualCuda, AHostFunctionThatBlocksHoldsUpOnlyWhatFollowsIt) {
  static std::atomic<bool> open = false;
  static std::atomic<int> refusal = 0;
  int* memory = OnDevice(2);
  const auto block = [](void*) {
    refusal = cudaDeviceSynchronize();
    open.wait(false);
  };
  OK(cudaLaunchHostFunc(stream_, block, nullptr));
  int source = 5;
  OK(cudaMemcpyAsync(memory, &source, 4, cudaMemcpyDefault, stream_));
  source = 0;
  OK(cudaEventRecord(event_, stream_));
  int seen = -1;
  OK(cudaMemcpyAsync(&seen, memory, 4, cudaMemcpyDefault, side_));
  EXPECT_EQ(seen, 0);
  OK(cudaStreamWaitEvent(side_, event_));
  OK(cudaMemcpyAsync(memory + 1, memory, 4, cudaMemcpyDefault, side_));
  for (int i = 0; i < 3; ++i) FAILS(cudaStreamQuery(side_), cudaErrorNotReady);
  open = true;
  open.notify_all();
  EXPECT_EQ(Download(memory, 2), (Ints{5, 5}));
  FAILS(refusal, cudaErrorNotPermitted);
}

TEST_F(VirtualCuda, ALaunchIsCheckedAndLoggedWithItsArguments) {
  cudaKernel_t fill = Fill();
  int* memory = OnDevice(1);
  int count = 7;
  void* arguments[] = {static_cast<void*>(&memory), &count};
  FAILS(cudaLaunchKernel(fill, 1, 2048, arguments, 0, stream_), cudaErrorInvalidConfiguration);
  FAILS(cudaLaunchKernel(fill, 0, 1, arguments, 0, stream_), cudaErrorInvalidConfiguration);
  FAILS(cudaLaunchKernel(&count, 1, 1, arguments, 0, stream_), cudaErrorInvalidDeviceFunction);
  FAILS(cudaLaunchKernel(fill, 1, 1, arguments, 64 << 10, stream_), cudaErrorInvalidValue);
  FAILS(cudaLaunchCooperativeKernel(fill, 265, 1024, arguments, 0, stream_),
        cudaErrorCooperativeLaunchTooLarge);
  OK(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration = {{3, 2}, 32, 64 << 10, stream_, &early, 1};
  OK(cudaLaunchKernelExC(&configuration, fill, arguments));
  OK(cudaSetDevice(1));
  FAILS(cudaLaunchKernel(fill, 1, 1, arguments, 0, stream_), cudaErrorInvalidResourceHandle);

  ASSERT_EQ(All<log::Launch>().size(), 1U);
  const auto launch = Last<log::Launch>();
  EXPECT_EQ(launch.grid[1], 2U);
  EXPECT_EQ(launch.flags, log::Launch::kProgrammatic);
  EXPECT_EQ(launch.tail.substr(16), std::string("\7\0\0\0", 4));
}

TEST_F(VirtualCuda, CapturedWorkRunsAtEachLaunchAndNotBefore) {
  int* memory = Upload({0, 0});
  int source = 1;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  OK(cudaMemcpyAsync(memory, &source, 4, cudaMemcpyDefault, stream_));
  OK(cudaEventRecord(event_, stream_));
  OK(cudaStreamWaitEvent(side_, event_));
  OK(cudaMemcpyAsync(memory + 1, memory, 4, cudaMemcpyDefault, side_));
  OK(cudaLaunchHostFunc(side_, [](void* count) { ++*static_cast<int*>(count); }, &source));
  OK(cudaEventRecord(event_, side_));
  OK(cudaStreamWaitEvent(stream_, event_));
  OK(cudaStreamEndCapture(stream_, &graph));
  std::size_t edges = 0;
  OK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
  EXPECT_EQ(edges, 2U);
  const std::string path = testing::TempDir() + "graph.dot";
  OK(cudaGraphDebugDotPrint(graph, path.c_str(), 0));
  std::ifstream dot(path);
  EXPECT_EQ(std::count(std::istreambuf_iterator<char>(dot), {}, '>'), 2);
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphDestroy(graph));
  EXPECT_EQ(Download(memory, 2), (Ints{0, 0}));
  OK(cudaGraphLaunch(exec, stream_));
  OK(cudaGraphLaunch(exec, side_));
  EXPECT_EQ(Download(memory, 2), (Ints{2, 2}));
}

TEST_F(VirtualCuda, WhatACaptureForbidsInvalidatesIt) {
  int* memory = OnDevice(1);
  void* more = nullptr;
  cudaEvent_t outside = nullptr;
  OK(cudaEventCreate(&outside));
  OK(cudaEventRecord(outside, side_));
  const std::pair<std::function<cudaError_t()>, cudaError_t> mistakes[] = {
      {[&] { return cudaStreamSynchronize(stream_); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaDeviceSynchronize(); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaMalloc(&more, 4); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaMemset(memory, 0, 4); }, cudaErrorStreamCaptureImplicit},
      {[&] { return cudaEventQuery(event_); }, cudaErrorCapturedEvent},
      {[&] { return cudaStreamWaitEvent(stream_, outside); }, cudaErrorStreamCaptureIsolation},
  };
  cudaGraph_t graph = nullptr;
  for (const auto& [mistake, error] : mistakes) {
    OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event_, stream_));
    FAILS(mistake(), error);
    FAILS(cudaMemsetAsync(memory, 0, 4, stream_), cudaErrorStreamCaptureInvalidated);
    FAILS(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureInvalidated);
  }
  FAILS(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal),
        cudaErrorStreamCaptureUnsupported);
  OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
  OK(cudaMalloc(&more, 4));
  OK(cudaEventRecord(event_, stream_));
  OK(cudaStreamWaitEvent(side_, event_));
  OK(cudaMemsetAsync(memory, 0, 4, side_));
  FAILS(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(Last<log::Capture>().graph, 0U);
  OK(cudaStreamSynchronize(side_));
}

TEST_F(VirtualCuda, AnExecChangesOnlyThroughItsOwnCalls) {
  int* memory = Upload({0, 0});
  cudaGraph_t graph = nullptr;
  cudaGraph_t clone = nullptr;
  cudaGraphExec_t exec = nullptr;
  cudaGraphNode_t copy = nullptr;
  cudaGraphNode_t fill = nullptr;
  cudaGraphExecUpdateResultInfo update;
  const auto launched = [&] {
    OK(cudaGraphLaunch(exec, stream_));
    return Download(memory, 2);
  };
  const auto value = [&](unsigned bits) { return cudaMemsetParams{memory, 0, bits, 4, 1, 1}; };
  const cudaMemsetParams values[] = {value(1), value(2), value(3)};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, memory + 1, memory, 4, cudaMemcpyDefault));
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &values[0]));
  OK(cudaGraphAddDependencies(graph, &fill, &copy, nullptr, 1));
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphMemsetNodeSetParams(fill, &values[1]));
  EXPECT_EQ(launched(), (Ints{1, 1}));
  OK(cudaGraphClone(&clone, graph));
  OK(cudaGraphExecUpdate(exec, clone, &update));
  EXPECT_EQ(launched(), (Ints{2, 2}));
  OK(cudaGraphExecMemsetNodeSetParams(exec, fill, &values[2]));
  OK(cudaGraphNodeSetEnabled(exec, copy, 0));
  EXPECT_EQ(launched(), (Ints{3, 2}));

  OK(cudaGraphAddDependencies(graph, &copy, &fill, nullptr, 1));
  FAILS(cudaGraphExecUpdate(exec, graph, &update), cudaErrorGraphExecUpdateFailure);
  FAILS(update.result, cudaGraphExecUpdateErrorTopologyChanged);
  FAILS(cudaGraphInstantiate(&exec, graph), cudaErrorInvalidValue);
}

TEST_F(VirtualCuda, AKernelNodeKeepsItsOwnArguments) {
  int* memory = nullptr;
  int count = 7;
  void* arguments[] = {static_cast<void*>(&memory), &count};
  cudaKernelNodeParams parameters = {Fill(), 1, 1, 0, arguments};
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
  count = 8;
  OK(cudaGraphKernelNodeGetParams(node, &parameters));
  EXPECT_EQ(*static_cast<int*>(parameters.kernelParams[1]), 7);
  OK(cudaGraphKernelNodeSetParams(node, &parameters));
  EXPECT_EQ(Last<log::Launch>().tail, All<log::Launch>().at(0).tail);
}

TEST_F(VirtualCuda, AGraphsAllocationMustBeFreedBetweenLaunches) {
  void* memory = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  OK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&memory, 4, stream_));
  OK(cudaStreamEndCapture(stream_, &graph));
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphLaunch(exec, stream_));
  FAILS(cudaGraphLaunch(exec, stream_), cudaErrorInvalidValue);
  OK(cudaFreeAsync(memory, stream_));
  OK(cudaGraphLaunch(exec, stream_));
}

TEST_F(VirtualCuda, AUserObjectLivesAsLongAsAnExecOfItsGraph) {
  int destroyed = 0;
  cudaUserObject_t object = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  OK(cudaUserObjectCreate(
      &object, &destroyed, [](void* count) { ++*static_cast<int*>(count); }, 1,
      cudaUserObjectNoDestructorSync));
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphDestroy(graph));
  EXPECT_EQ(destroyed, 0);
  OK(cudaGraphExecDestroy(exec));
  EXPECT_EQ(destroyed, 1);
}

TEST_F(VirtualCuda, AResetEndsOnlyTheCurrentDevicesObjects) {
  int* kept = Upload({4});
  OK(cudaSetDevice(1));
  int* lost = OnDevice(1);
  OK(cudaDeviceReset());
  FAILS(cudaFree(lost), cudaErrorInvalidValue);
  EXPECT_EQ(Download(kept, 1), Ints{4});
  OK(cudaStreamSynchronize(stream_));
}

TEST_F(VirtualCuda, AChildThatWasForkedLateHasNoDevice) {
  const pid_t child = fork();
  if (child == 0) _exit(cudaDeviceSynchronize());
  int status = 0;
  waitpid(child, &status, 0);
  FAILS(WEXITSTATUS(status), cudaErrorInitializationError);
}

}  // namespace
}  // namespace racecheck::virtual_gpu
