// A stream that waits for a value really waits, and holds up nothing else.
#include <cuda.h>
#include <unistd.h>

#include <thread>

#include "tests/virtual/fixture.h"

namespace racecheck::virtual_gpu {
namespace {

using Ints = std::vector<int>;

class StreamValues : public VirtualCuda {
 protected:
  StreamValues() {
    OK(cudaStreamCreateWithFlags(&waiter_, cudaStreamNonBlocking));
    OK(cudaMallocHost(reinterpret_cast<void**>(&flag_), sizeof *flag_));
    *flag_ = 0;
  }

  // After the wait, it copies the first word of `memory_` to the second.
  void WaitAndCopy(unsigned value, unsigned condition = CU_STREAM_WAIT_VALUE_GEQ) {
    OK(cuStreamWaitValue32(waiter_, Word(flag_), value, condition));
    OK(cudaMemcpyAsync(memory_ + 1, memory_, sizeof(int), cudaMemcpyDefault, waiter_));
  }

  bool IsBlocked() {
    cudaStreamQuery(waiter_);
    return cudaStreamQuery(waiter_) == cudaErrorNotReady;
  }

  cudaStream_t waiter_ = nullptr;
  unsigned* flag_ = nullptr;
  int* memory_ = Upload({1, 0});
};

TEST_F(StreamValues, AnotherStreamsWriteEndsTheWait) {
  WaitAndCopy(2);
  OK(cuMemsetD32Async(Word(memory_), 7, 1, stream_));
  OK(cuStreamWriteValue32(stream_, Word(flag_), 1, 0));
  OK(cudaStreamSynchronize(stream_));
  EXPECT_TRUE(IsBlocked());
  EXPECT_EQ(Download(memory_, 2), (Ints{7, 0}));
  OK(cuStreamWriteValue32(stream_, Word(flag_), 2, 0));
  OK(cudaStreamSynchronize(waiter_));
  EXPECT_EQ(Download(memory_, 2), (Ints{7, 7}));
}

TEST_F(StreamValues, TheHostsWriteEndsItWithNoFurtherCall) {
  WaitAndCopy(1);
  OK(cuStreamWriteValue32(waiter_, Word(flag_), 5, 0));
  OK(cuMemsetD32(Word(memory_), 7, 1));
  __atomic_store_n(flag_, 1, __ATOMIC_RELEASE);
  while (__atomic_load_n(flag_, __ATOMIC_ACQUIRE) != 5) usleep(100);
  EXPECT_EQ(Download(memory_, 2), (Ints{7, 7}));
}

TEST_F(StreamValues, AnotherThreadMayCallWhileOneWaits) {
  WaitAndCopy(1);
  std::thread writer([&] {
    usleep(20'000);
    OK(cuMemsetD32(Word(memory_), 7, 1));
    OK(cuStreamWriteValue32(stream_, Word(flag_), 1, 0));
  });
  OK(cudaStreamSynchronize(waiter_));
  writer.join();
  EXPECT_EQ(Download(memory_, 2), (Ints{7, 7}));
}

// cuda.h, under CUstreamWaitValue_flags.
TEST_F(StreamValues, EachConditionIsAsTheHeaderSays) {
  struct Case {
    unsigned condition, value, blocks, passes;
  };
  for (const auto [condition, value, blocks, passes] :
       {Case{CU_STREAM_WAIT_VALUE_GEQ, 0xfffffffe, 0xfffffffd, 1},
        Case{CU_STREAM_WAIT_VALUE_EQ, 4, 5, 4}, Case{CU_STREAM_WAIT_VALUE_AND, 6, 9, 2},
        Case{CU_STREAM_WAIT_VALUE_NOR, ~4U, 4, 3}}) {
    OK(cuStreamWriteValue32(stream_, Word(flag_), blocks, 0));
    WaitAndCopy(value, condition);
    EXPECT_TRUE(IsBlocked()) << condition;
    OK(cuStreamWriteValue32(stream_, Word(flag_), passes, 0));
    for (int tries = 0; tries < 500 && IsBlocked(); ++tries) usleep(1000);
    EXPECT_FALSE(IsBlocked()) << condition;
  }
}

TEST_F(StreamValues, OneBranchOfAGraphMayWaitForAnother) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  OK(cudaStreamBeginCapture(waiter_, cudaStreamCaptureModeRelaxed));
  OK(cudaEventRecord(event_, waiter_));
  WaitAndCopy(1);
  OK(cudaStreamWaitEvent(side_, event_));
  for (unsigned value = 5; value <= 7; ++value)
    OK(cuMemsetD32Async(Word(memory_), value, 1, side_));
  OK(cuStreamWriteValue32(side_, Word(flag_), 1, 0));
  OK(cudaEventRecord(event_, side_));
  OK(cudaStreamWaitEvent(waiter_, event_));
  OK(cudaStreamEndCapture(waiter_, &graph));
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphLaunch(exec, stream_));
  EXPECT_EQ(Download(memory_, 2), (Ints{7, 7}));
}

// A kernel might have been the one to write it, and none runs.
TEST_F(StreamValues, AValueThatNeverComesDoesNotHangTheProgram) {
  WaitAndCopy(1);
  OK(cudaStreamSynchronize(waiter_));
  EXPECT_EQ(Download(memory_, 2), (Ints{1, 1}));
}

}  // namespace
}  // namespace racecheck::virtual_gpu
