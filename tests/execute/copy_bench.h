// For tests of mbarriers and of the copies that signal them.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>
#include <string>

#include "ptx/execute/tensor_map.h"
#include "tests/execute/test_device.h"

namespace racecheck::execute {

class CopyBench : public testing::Test {
 protected:
  static constexpr uint32_t kTileWords = 512;

  CopyBench() { std::iota(in_.begin(), in_.end(), 1); }

  // Each block has a tile of zeros, and two mbarriers that expect `arrivals`. After the body, its
  // first thread copies the tile to the block's part of `tiles_`.
  static std::string Kernel(const std::string& body, uint32_t arrivals) {
    return R"(
      .const .align 64 .b8 constant_map[128];
      .entry k(.param .u64 in_, .param .u64 out_, .param .u64 tiles_, .param .align 64 .b8 map_[128]) {
        .shared .align 1024 .b8 tile[2048];
        .shared .align 128 .b8 draft[128];
        .shared .align 8 .b64 bar, other;
        .reg .b32 t, rank, a, b, c, i;
        .reg .b64 in, out, map, state, x, y;
        .reg .pred first, leads, p, q;
        mov.u32 t, %tid.x;
        mov.u32 rank, %cluster_ctarank;
        setp.eq.u32 first, t, 0;
        setp.eq.and.u32 leads, rank, 0, first;
        ld.param.u64 in, [in_];
        ld.param.u64 out, [out_];
        mov.b64 x, map_;
        cvta.param.u64 map, x;
        mov.u32 a, )" +
           std::to_string(arrivals) + R"(;
        @first mbarrier.init.shared.b64 [bar], a;
        @first mbarrier.init.shared::cta.b64 [other], a;
        barrier.cluster.arrive;
        barrier.cluster.wait;
      )" + body +
           R"(
        barrier.cluster.arrive;
        barrier.cluster.wait;
        @!first exit;
        ld.param.u64 y, [tiles_];
        mad.wide.u32 y, rank, 2048, y;
        cp.async.bulk.global.shared::cta.bulk_group [y], [tile], 2048;
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group.read 0;
      })";
  }

  static std::string Wait(const std::string& mbarrier = "bar", const std::string& parity = "0") {
    return "{ again: mbarrier.try_wait.parity.shared::cta.b64 p, [" + mbarrier + "], " + parity +
           "; @!p bra again; }";
  }
  static std::string Expect(uint32_t bytes) {
    return "mbarrier.arrive.expect_tx.shared.b64 _, [bar], " + std::to_string(bytes) + ";";
  }
  // It puts the input's first words in the tile.
  static std::string FillTile() {
    return Expect(2048) +
           "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [in], 2048, "
           "[bar];" +
           Wait();
  }

  const Outcome& Run(const std::string& body, uint32_t threads = 1, uint32_t arrivals = 1,
                     uint32_t blocks = 1) {
    program_ = device_.Decode(Kernel(body, arrivals));
    return outcome_ = device_.Run(program_, {.grid = {blocks, 1, 1},
                                             .block = {threads, 1, 1},
                                             .cluster = {blocks, 1, 1},
                                             .arguments = Arguments(in_, out_, tiles_, map_),
                                             .budget = 1 << 24});
  }

  std::span<uint32_t> TileOf(size_t rank, size_t words) const {
    return tiles_.subspan(rank * kTileWords, words);
  }

  // The indices of the array's words that the last launch touched in that mode.
  std::set<uint64_t> TouchedWords(std::span<uint32_t> array, AccessKind::Mode mode) const {
    std::set<uint64_t> words;
    for (const Touched& touched : outcome_.touched) {
      if (touched.kind.mode != mode) continue;
      for (const auto& [start, run_bytes, counts, strides] : touched.regions) {
        for (uint64_t i = 0; i < counts[0] * counts[1] * run_bytes; ++i) {
          const uint64_t row = i / run_bytes;
          const uint64_t offset = start + row % counts[0] * strides[0] +
                                  row / counts[0] * strides[1] + i % run_bytes - AddressOf(array);
          if (offset < array.size_bytes()) words.insert(offset / 4);
        }
      }
    }
    return words;
  }
  static uint64_t AddressOf(std::span<uint32_t> array) {
    return reinterpret_cast<uintptr_t>(array.data());
  }

  TestDevice device_;
  std::span<uint32_t> in_ = device_.Allocate<uint32_t>(4096);  // 1, 2, 3 and so on.
  std::span<uint32_t> out_ = device_.Allocate<uint32_t>(4096);
  std::span<uint32_t> tiles_ = device_.Allocate<uint32_t>(4 * size_t{kTileWords});
  TensorMap map_;
  std::shared_ptr<const Program> program_;
  Outcome outcome_;
};

}  // namespace racecheck::execute
