#include "tests/bench/workloads.h"

#include <array>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace racecheck::bench {
namespace {

using v1::Access;

constexpr uint64_t kOpsBetweenHostWaits = 1000;
constexpr uint64_t kBytes = 4096;

}  // namespace

void WriteStreams(TraceBuilder& trace, uint64_t ops, bool racy, uint64_t buffer_bytes) {
  constexpr size_t kStreams = 8;
  constexpr size_t kLayers = 40;
  constexpr size_t kKernels = 16;
  const uint32_t host = trace.Queue(-1);
  std::array<uint32_t, kStreams> streams{};
  std::array<uint64_t, kStreams> outputs{};
  for (size_t i = 0; i < kStreams; ++i) {
    streams[i] = trace.Queue(static_cast<int>(i));
    outputs[i] = trace.Buffer(buffer_bytes);
  }
  std::vector<uint64_t> weights(kLayers);
  for (uint64_t& buffer : weights) buffer = trace.Buffer(buffer_bytes);
  const uint64_t counter = trace.Buffer(8);
  std::vector<uint32_t> kernels(racy ? 1 : kKernels);
  for (size_t i = 0; i < kernels.size(); ++i) kernels[i] = trace.Site("kernel" + std::to_string(i));
  const uint32_t wait = trace.Site("wait");
  const uint32_t record = trace.Site("record");
  const uint32_t sync = trace.Site("sync");
  const uint32_t poll = trace.Site("poll");

  uint64_t next_sync = kOpsBetweenHostWaits;
  for (uint64_t launch = 0; trace.op_count() < ops; ++launch) {
    const size_t own = launch % kStreams;
    const size_t previous = (launch + kStreams - 1) % kStreams;
    if (launch > 0) trace.Op(wait, streams[own], host).set_wait(previous + 1);
    trace.Op(kernels[launch % kernels.size()], streams[own], host);
    trace.Touch(Access::READ, outputs[previous], 0, buffer_bytes);
    trace.Touch(Access::READ, weights[launch % kLayers], 0, buffer_bytes);
    trace.Touch(Access::WRITE, outputs[own], 0, buffer_bytes);
    if (racy) trace.Touch(Access::WRITE, counter, 0, 8);
    trace.Op(record, streams[own], host).set_record(own + 1);
    if (racy) {
      trace.Op(poll, host);
      trace.Touch(Access::READ, counter, 0, 8);
    }
    if (trace.op_count() >= next_sync) {
      trace.Op(sync, host).mutable_join()->mutable_queue()->Add(streams.begin(), streams.end());
      next_sync += kOpsBetweenHostWaits;
    }
  }
}

void WriteTiledGraph(TraceBuilder& trace, uint64_t ops, uint64_t width, uint64_t tile_rows) {
  constexpr uint64_t kTileBytes = 64;
  constexpr uint64_t kTilesPerRow = 400;
  constexpr uint64_t kPitch = kTilesPerRow * kTileBytes;
  const auto touch = [&](Access::Mode mode, uint64_t matrix, uint64_t tile) {
    const uint64_t offset =
        tile / kTilesPerRow * tile_rows * kPitch + tile % kTilesPerRow * kTileBytes;
    trace.Touch(mode, matrix, offset, kTileBytes, tile_rows, kPitch);
  };
  const uint32_t site = trace.Site("tile");
  std::mt19937_64 random(1);
  uint64_t matrix = 0;
  for (uint64_t first = 1; first <= ops; first += width) {
    const uint64_t input =
        std::exchange(matrix, trace.Buffer((width / kTilesPerRow + 1) * tile_rows * kPitch));
    for (uint64_t tile = 0; tile < width; ++tile) {
      v1::Op& op = trace.Op(site);
      op.set_id(first + tile);
      for (int i = 0; input != 0 && i < 2; ++i) {
        const uint64_t predecessor = random() % width;
        op.add_after(first - width + predecessor);
        touch(Access::READ, input, predecessor);
      }
      touch(Access::WRITE, matrix, tile);
    }
  }
}

void WriteRank(TraceBuilder& trace, uint64_t ops, uint32_t rank, uint32_t ranks) {
  constexpr int kKernelsPerCollective = 9;
  const uint32_t host = trace.Queue(-1);
  const uint32_t stream = trace.Queue(static_cast<int>(rank));
  const std::array<uint64_t, 2> hidden = {trace.Buffer(kBytes), trace.Buffer(kBytes)};
  const uint64_t weights = trace.Buffer(kBytes);
  const uint32_t kernel = trace.Site("kernel");
  const uint32_t all_reduce = trace.Site("all_reduce");
  const uint32_t sync = trace.Site("sync");
  while (trace.op_count() < ops) {
    for (int i = 0; i < kKernelsPerCollective; ++i) {
      trace.Op(kernel, stream, host);
      trace.Touch(Access::READ, hidden[i % 2], 0, kBytes);
      trace.Touch(Access::READ, weights, 0, kBytes);
      trace.Touch(Access::WRITE, hidden[1 - i % 2], 0, kBytes);
    }
    v1::Collective& call = *trace.Op(all_reduce, stream, host).mutable_collective()->add_call();
    call.set_kind(v1::Collective::ALL_REDUCE);
    call.set_communicator("world");
    call.set_ranks(ranks);
    call.set_rank(rank);
    call.set_count(kBytes / 4);
    trace.Touch(Access::READ_WRITE, hidden[1], 0, kBytes);
    if (trace.op_count() % kOpsBetweenHostWaits < kKernelsPerCollective + 1) {
      trace.Op(sync, host).mutable_join()->add_queue(stream);
    }
  }
}

}  // namespace racecheck::bench
