// What NCCL computes, with three ranks that one thread drives.
#if __has_include(<nccl.h>)

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gmock/gmock.h>
#include <nccl.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <span>

#include "tests/virtual/computing.h"

namespace racecheck::virtual_gpu {
namespace {

using log::Execution;
using testing::HasSubstr;
using Ints = std::vector<int>;

constexpr int kRanks = 3;
constexpr int kSeveralPipefuls = 700'001;

class Nccl : public Computing {
 protected:
  Nccl() {
    OK(ncclCommInitAll(ranks_, kRanks, nullptr));
    for (int rank = 0; rank < kRanks; ++rank) streams_[rank] = NewStream(rank);
  }

  static cudaStream_t NewStream(int device) {
    cudaStream_t stream = nullptr;
    OK(cudaSetDevice(device));
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
  }

  void Wait() {
    for (cudaStream_t stream : streams_) OK(cudaStreamSynchronize(stream));
  }

  void InAGroup(const std::function<int(int rank)>& call) {
    OK(ncclGroupStart());
    for (int rank = 0; rank < kRanks; ++rank) OK(call(rank));
    OK(ncclGroupEnd());
    Wait();
  }

  template <typename T>
  std::vector<T> AllReduce(const std::vector<T>& by_rank, ncclDataType_t type, ncclRedOp_t op) {
    T* x = Put(by_rank);
    InAGroup(
        [&](int r) { return ncclAllReduce(x + r, x + r, 1, type, op, ranks_[r], streams_[r]); });
    return Get(x, kRanks);
  }

  template <typename T>
  void ExpectReductions(ncclDataType_t type) {
    const float first = std::is_unsigned_v<T> ? 1 : -2;
    const float expected[] = {first + 8, first * 15, 5, first, (first + 8) / 3};
    for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg}) {
      for (const T result : AllReduce<T>({T(3.F), T(first), T(5.F)}, type, op)) {
        EXPECT_EQ(static_cast<float>(result), expected[op]) << type << " " << op;
      }
    }
  }

  ncclComm_t ranks_[kRanks] = {};
  cudaStream_t streams_[kRanks] = {};
};

TEST_F(Nccl, ReducesEachTypeInEachWay) {
  ExpectReductions<std::int8_t>(ncclInt8);
  ExpectReductions<std::uint8_t>(ncclUint8);
  ExpectReductions<std::int32_t>(ncclInt32);
  ExpectReductions<std::uint32_t>(ncclUint32);
  ExpectReductions<std::int64_t>(ncclInt64);
  ExpectReductions<std::uint64_t>(ncclUint64);
  ExpectReductions<__half>(ncclFloat16);
  ExpectReductions<nv_bfloat16>(ncclBfloat16);
  ExpectReductions<float>(ncclFloat32);
  ExpectReductions<double>(ncclFloat64);
  // 1 + 1 + 4.
  EXPECT_EQ(AllReduce<std::uint8_t>({0x38, 0x38, 0x48}, ncclFloat8e4m3, ncclSum)[0], 0x4c);
  EXPECT_EQ(AllReduce<std::uint8_t>({0x3c, 0x3c, 0x44}, ncclFloat8e5m2, ncclSum)[0], 0x46);
  EXPECT_EQ(AllReduce<std::uint64_t>({UINT64_MAX, 3, 1}, ncclUint64, ncclSum)[0], 3);
}

TEST_F(Nccl, SumsInTheOrderOfRanks) {
  EXPECT_EQ(AllReduce<float>({1e9, -1e9, 1}, ncclFloat, ncclSum), Floats(kRanks, 1));
}

TEST_F(Nccl, EachRankHasItsOwnFactor) {
  float* x = Put(Floats{1, 10, 100});
  float* on_device = Put(Floats{0});
  ncclRedOp_t ops[kRanks];
  for (int r = 0; r < kRanks; ++r) {
    float factor = r + 2;
    OK(ncclRedOpCreatePreMulSum(&ops[r], r == 1 ? on_device : &factor, ncclFloat,
                                r == 1 ? ncclScalarDevice : ncclScalarHostImmediate, ranks_[r]));
  }
  const float late = 7;
  OK(cudaMemcpy(on_device, &late, sizeof late, cudaMemcpyDefault));
  InAGroup([&](int r) {
    return ncclReduce(x + r, x + r, 1, ncclFloat, ops[r], 2, ranks_[r], streams_[r]);
  });
  EXPECT_EQ(Get(x, kRanks), (Floats{1, 10, 472}));
}

TEST_F(Nccl, EachCollectiveMovesItsShares) {
  int* x = Put(Ints{1, 2, 3, 10, 20, 30, 100, 200, 300});
  const auto result_of = [&](auto collective, auto... rest) {
    int* y = Put(Ints(9, -1));
    InAGroup([&](int r) {
      return collective(x + 3 * r, y + 3 * r, 1, ncclInt, rest..., ranks_[r], streams_[r]);
    });
    return Get(y, 9);
  };
  EXPECT_EQ(result_of(ncclAllGather), (Ints{1, 10, 100, 1, 10, 100, 1, 10, 100}));
  EXPECT_EQ(result_of(ncclReduceScatter, ncclSum), (Ints{111, -1, -1, 222, -1, -1, 333, -1, -1}));
  EXPECT_EQ(result_of(ncclBroadcast, 1), (Ints{10, -1, -1, 10, -1, -1, 10, -1, -1}));
#if NCCL_VERSION_CODE >= 22800
  EXPECT_EQ(result_of(ncclAlltoAll), (Ints{1, 10, 100, 2, 20, 200, 3, 30, 300}));
  EXPECT_EQ(result_of(ncclScatter, 2), (Ints{100, -1, -1, 200, -1, -1, 300, -1, -1}));
  EXPECT_EQ(result_of(ncclGather, 1), (Ints{-1, -1, -1, 1, 10, 100, -1, -1, -1}));
#endif
}

TEST_F(Nccl, ALongSumInPlaceNeedsNoGroup) {
  Ints sum(kSeveralPipefuls);
  int* x[kRanks];
  for (int r = 0; r < kRanks; ++r) {
    const Ints values = Random<int>(sum.size(), -999, 999);
    std::ranges::transform(sum, values, sum.begin(), std::plus());
    x[r] = Put(values);
    OK(ncclAllReduce(x[r], x[r], sum.size(), ncclInt, ncclSum, ranks_[r], streams_[r]));
  }
  Wait();
  for (int* result : x) EXPECT_TRUE(Get(result, sum.size()) == sum);
  EXPECT_EQ(Outcomes(), Ints(kRanks, Execution::kRan));
}

TEST_F(Nccl, AGroupsCallsMakeProgressTogetherAndStartAtItsEnd) {
  const Ints values = Random<int>(kSeveralPipefuls + kRanks, -999, 999);
  int* source = Put(values);
  int* x = OnDevice(values.size());
  int* y[kRanks];
  OK(ncclGroupStart());
  for (int r = 0; r < kRanks; ++r) {
    y[r] = OnDevice(kSeveralPipefuls);
    OK(ncclSend(x + r, kSeveralPipefuls, ncclInt, (r + 1) % kRanks, ranks_[r], streams_[r]));
    OK(ncclRecv(y[r], kSeveralPipefuls, ncclInt, (r + 2) % kRanks, ranks_[r], streams_[r]));
  }
  OK(cudaMemcpy(x, source, values.size() * sizeof(int), cudaMemcpyDefault));
  OK(ncclGroupEnd());
  Wait();
  for (int r = 0; r < kRanks; ++r) {
    EXPECT_TRUE(std::ranges::equal(Get(y[r], kSeveralPipefuls),
                                   std::span(values).subspan((r + 2) % kRanks, kSeveralPipefuls)));
  }
  EXPECT_EQ(Outcomes(), Ints(2 * kRanks, Execution::kRan));
}

TEST_F(Nccl, CallsMatchInTheOrderThatTheyWereMadeIn) {
  int* x = Put(Ints{1, 2, 0, 0, 0});
  cudaStream_t side = NewStream(0);
  // The first send is held up behind a receive that comes last.
  OK(ncclRecv(x + 4, 1, ncclInt, 2, ranks_[0], streams_[0]));
  OK(ncclSend(x, 1, ncclInt, 1, ranks_[0], streams_[0]));
  OK(ncclSend(x + 1, 1, ncclInt, 1, ranks_[0], side));
  for (int i = 2; i < 4; ++i) OK(ncclRecv(x + i, 1, ncclInt, 0, ranks_[1], streams_[1]));
  OK(ncclSend(x + 1, 1, ncclInt, 0, ranks_[2], streams_[2]));
  Wait();
  EXPECT_EQ(Get(x, 5), (Ints{1, 2, 1, 2, 2}));
}

TEST_F(Nccl, AGraphRunsItsGroupAtEachLaunch) {
  int* x[kRanks];
  int* y[kRanks];
  cudaGraphExec_t execs[kRanks];
  for (int r = 0; r < kRanks; ++r) {
    x[r] = Put(Ints(kSeveralPipefuls, r + 1));
    y[r] = OnDevice(kSeveralPipefuls);
    cudaStream_t side = NewStream(r);
    cudaEvent_t event = nullptr;
    cudaGraph_t graph = nullptr;
    OK(cudaEventCreate(&event));
    OK(cudaStreamBeginCapture(streams_[r], cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event, streams_[r]));
    OK(cudaStreamWaitEvent(side, event));
    OK(ncclGroupStart());
    OK(ncclRecv(y[r], kSeveralPipefuls, ncclInt, (r + 2) % kRanks, ranks_[r], streams_[r]));
    OK(ncclSend(x[r], kSeveralPipefuls, ncclInt, (r + 1) % kRanks, ranks_[r], side));
    OK(ncclGroupEnd());
    OK(cudaMemcpyAsync(x[r], y[r], kSeveralPipefuls * sizeof(int), cudaMemcpyDefault, streams_[r]));
    OK(cudaEventRecord(event, side));
    OK(cudaStreamWaitEvent(streams_[r], event));
    OK(cudaStreamEndCapture(streams_[r], &graph));
    OK(cudaGraphInstantiate(&execs[r], graph));
  }
  for (int r = 0; r < kRanks; ++r) {
    for (int launch = 0; launch < 2; ++launch) OK(cudaGraphLaunch(execs[r], streams_[r]));
  }
  Wait();
  for (int r = 0; r < kRanks; ++r) {
    EXPECT_TRUE(Get(x[r], kSeveralPipefuls) == Ints(kSeveralPipefuls, (r + 1) % kRanks + 1));
  }
  EXPECT_EQ(Outcomes(), Ints(kRanks * 2 * 3, Execution::kRan));  // Two calls and the launch.
}

TEST_F(Nccl, ASplitHasItsOwnRanksAndLeavesNoFile) {
  ncclUniqueId id;
  ncclComm_t parts[kRanks];
  OK(ncclGetUniqueId(&id));
  InAGroup([&](int r) {
    OK(cudaSetDevice(r));
    return ncclCommInitRank(&ranks_[r], kRanks, id, r);
  });
  InAGroup([&](int r) { return ncclCommSplit(ranks_[r], r % 2, -r, &parts[r], nullptr); });
  int* x = Put(Ints{1, 2, 3});
  InAGroup([&](int r) { return ncclBcast(x + r, 1, ncclInt, 0, parts[r], streams_[r]); });
  EXPECT_EQ(Get(x, kRanks), (Ints{3, 2, 3}));
  for (const auto& file : std::filesystem::directory_iterator(P_tmpdir)) {
    EXPECT_THAT(file.path().string(), testing::Not(HasSubstr(id.internal)));
  }
}

TEST_F(Nccl, CallsThatDoNotMatchMoveNothingAndSpoilNoOthers) {
  int* x = Put(Ints{1, 2, 3, 4, 5, 6});
  InAGroup([&](int r) {
    return ncclAllReduce(x + 2 * r, x + 2 * r, 1 + r / 2, ncclInt, ncclSum, ranks_[r], streams_[r]);
  });
  EXPECT_EQ(Outcomes(), Ints(kRanks, Execution::kSkipped));
  int* y = Put(Ints{7, 8, 0, 0});
  OK(ncclSend(y, 2, ncclInt, 1, ranks_[0], streams_[0]));
  OK(ncclRecv(y + 2, 1, ncclInt, 0, ranks_[1], streams_[1]));
  EXPECT_THAT(Last<Execution>().tail, HasSubstr("do not match"));
  OK(ncclSend(y + 1, 1, ncclInt, 1, ranks_[0], streams_[0]));
  OK(ncclRecv(y + 3, 1, ncclInt, 0, ranks_[1], streams_[1]));
  EXPECT_EQ(Get(x, 6), (Ints{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(Get(y, 4), (Ints{7, 8, 0, 8}));
}

TEST_F(Nccl, AShortBufferOrUnknownBytesMakeEveryRankSkip) {
  int* x[] = {Put(Ints{1, 1}), Put(Ints{2, 2}), Put(Ints{3})};
  const auto sum = [&](int count) {
    InAGroup([&](int r) {
      return ncclAllReduce(x[r], x[r], count, ncclInt, ncclSum, ranks_[r], streams_[r]);
    });
  };
  sum(2);
  EXPECT_THAT(Last<Execution>().tail, HasSubstr("outside"));
  for (int r = 0; r < 2; ++r) OK(cudaMemset(x[r], 0, sizeof(int)));
  sum(1);
  OK(ncclSend(x[2], 1, ncclInt, 0, ranks_[2], streams_[2]));
  OK(ncclRecv(x[0], 1, ncclInt, 2, ranks_[0], streams_[0]));
  Ints expected(kRanks, Execution::kSkipped);
  expected.resize(2 * kRanks + 2, Execution::kUnknownInput);
  EXPECT_EQ(Outcomes(), expected);
  EXPECT_EQ(Get(x[0], 2), (Ints{0, 1}));
}

TEST_F(Nccl, AfterAMissingCallLaterOnesSkipAtOnce) {
  int* x = Put(Ints{1, 2, 3});
  OK(ncclAllReduce(x, x, 1, ncclInt, ncclSum, ranks_[0], streams_[0]));
  EXPECT_EQ(Outcomes(), Ints{});
  Wait();
  EXPECT_THAT(Last<Execution>().tail, HasSubstr("in vain"));
  OK(ncclAllReduce(x + 1, x + 1, 1, ncclInt, ncclSum, ranks_[1], streams_[1]));
  EXPECT_EQ(Outcomes(), Ints(2, Execution::kSkipped));
  EXPECT_EQ(Get(x, kRanks), (Ints{1, 2, 3}));
}

TEST_F(Nccl, ARankThatHasLeftIsNotWaitedFor) {
  int* x = Put(Ints{1, 0, 0});
  OK(ncclSend(x, 1, ncclInt, 0, ranks_[1], streams_[1]));
  OK(ncclRecv(x + 1, 1, ncclInt, 2, ranks_[0], streams_[0]));
  OK(ncclCommDestroy(ranks_[1]));
  OK(ncclSend(x, 1, ncclInt, 0, ranks_[2], streams_[2]));
  for (int i = 0; i < 2; ++i) OK(ncclRecv(x + 2, 1, ncclInt, 1, ranks_[0], streams_[0]));
  Wait();
  EXPECT_THAT(Last<Execution>().tail, HasSubstr("left its communicator"));
  EXPECT_EQ(Get(x, 3), (Ints{1, 1, 1}));
}

}  // namespace
}  // namespace racecheck::virtual_gpu

#endif
