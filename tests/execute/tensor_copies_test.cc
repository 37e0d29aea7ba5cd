#include <cmath>
#include <cstring>
#include <random>

#include "tests/execute/copy_bench.h"

namespace racecheck::execute {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Mode = AccessKind::Mode;
using Element = TensorMap::Element;
using Swizzle = TensorMap::Swizzle;
using Atom = TensorMap::Atom;

class TensorCopies : public CopyBench {
 protected:
  // A matrix of 3 rows of 6 words, which are 8 apart, and a box of 2 rows of 4.
  TensorCopies() {
    map_ = {.address = AddressOf(in_),
            .extents = {6, 3},
            .stride_bytes = {32},
            .box = {4, 2},
            .last_axis = 1,
            .element = Element::kU32};
  }

  static std::string RankOf(const std::string& corner) {
    return std::to_string(std::ranges::count(corner, ',') + 1) + "d";
  }
  static std::string Load(const std::string& corner, uint32_t bytes,
                          const std::string& to = "tile") {
    return Expect(bytes) + "cp.async.bulk.tensor." + RankOf(corner) +
           ".shared::cluster.global.tile.mbarrier::complete_tx::bytes [" + to + "], [map, {" +
           corner + "}], [bar];" + Wait();
  }
  static std::string Store(const std::string& corner, const std::string& operation = "") {
    return (operation.empty() ? "cp" : "cp.reduce") + (".async.bulk.tensor." + RankOf(corner)) +
           ".global.shared::cta" + operation + ".bulk_group [map, {" + corner + "}], [tile];";
  }
};

TEST_F(TensorCopies, LoadATile) {
  EXPECT_EQ(Run(Load("0, 1", 32)).reason, "");
  EXPECT_THAT(TileOf(0, 9), ElementsAre(9, 10, 11, 12, 17, 18, 19, 20, 0));
  EXPECT_THAT(TouchedWords(in_, Mode::kRead), ElementsAre(8, 9, 10, 11, 16, 17, 18, 19));
}

TEST_F(TensorCopies, FillWhatLiesOutsideWithZerosOrNans) {
  Run("st.shared.u32 [tile + 8], 77;" + Load("4, 2", 32));
  EXPECT_THAT(TileOf(0, 8), ElementsAre(21, 22, 0, 0, 0, 0, 0, 0));
  EXPECT_THAT(TouchedWords(in_, Mode::kRead), ElementsAre(20, 21));
  map_.box[0] = 8;
  Run(Load("-4, -1", 64));
  EXPECT_THAT(TileOf(0, 16), ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4));
  map_.element = Element::kF32;
  map_.fills_with_nan = 1;
  Run(Load("4, 2", 64));
  EXPECT_EQ(tiles_[1], 22U);
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(tiles_[2])));
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(tiles_[15])));
}

TEST_F(TensorCopies, SkipRowsByTheElementStride) {
  map_.extents[1] = 100;
  map_.box[1] = 7;
  map_.element_strides = {2, 3};
  Run(Load("0, 1", 48));
  EXPECT_THAT(TileOf(0, 13), ElementsAre(9, 10, 11, 12, 33, 34, 35, 36, 57, 58, 59, 60, 0));
}

TEST_F(TensorCopies, HaveOneToFiveAxes) {
  map_.last_axis = 0;
  Run(Load("4", 16));
  EXPECT_THAT(TileOf(0, 4), ElementsAre(5, 6, 0, 0));
  map_ = {AddressOf(in_), 0, {4, 4, 4, 4, 4}, {16, 64, 256, 1024}, {4, 2, 1, 2, 2}, {}, 4,
          Element::kU32};
  Run(Load("0, 1, 2, 3, 1", 128));
  std::vector<uint32_t> firsts(8);
  for (size_t row = 0; row < 8; ++row) firsts[row] = tiles_[4 * row];
  // Word 4 + 2 * 16 + 3 * 64 + 256 is the first, and the fourth axis ends after one step.
  EXPECT_THAT(firsts, ElementsAre(485, 489, 0, 0, 741, 745, 0, 0));
}

TEST_F(TensorCopies, SwizzleAsTheTablesOfPtxShow) {
  struct Pattern {
    Swizzle swizzle;
    Atom atom;
    uint32_t row_words;
    std::vector<std::string> lines;  // Which 16 bytes of each 128 go where.
  };
  const Pattern patterns[] = {
      {Swizzle::k32Bytes, Atom::k16Bytes, 8, {"01234567", "10325476"}},
      {Swizzle::k64Bytes, Atom::k16Bytes, 16, {"01234567", "10325476", "23016745", "32107654"}},
      {Swizzle::k128Bytes,
       Atom::k16Bytes,
       32,
       {"01234567", "10325476", "23016745", "32107654", "45670123", "54761032", "67452301",
        "76543210"}},
      {Swizzle::k128Bytes, Atom::k32Bytes, 32, {"01234567", "23016745", "45670123", "67452301"}},
      {Swizzle::k128Bytes, Atom::k64Bytes, 32, {"01234567", "45670123"}}};
  for (const auto& [swizzle, atom, row_words, lines] : patterns) {
    const uint32_t rows = 384 / row_words;
    map_ = {AddressOf(in_),
            0,
            {row_words, rows},
            {uint64_t{4} * row_words},
            {row_words, rows},
            {},
            1,
            Element::kU32,
            0,
            swizzle,
            atom};
    // The pattern goes by the address, so a tile may start within it.
    Run(Load("0, 0", 1536, "tile + 128"));
    for (uint32_t word = 0; word < 384; ++word) {
      const uint32_t piece = lines[(word / 32 + 1) % lines.size()][word / 4 % 8] - '0';
      ASSERT_EQ(tiles_[32 + word], word / 32 * 32 + piece * 4 + word % 4 + 1) << outcome_.reason;
    }
    map_.address = AddressOf(out_);
    Run(FillTile() + Store("0, 0"));
    for (uint32_t word = 0; word < 384; ++word) {
      const uint32_t piece = lines[word / 32 % lines.size()][word / 4 % 8] - '0';
      ASSERT_EQ(out_[word / 32 * 32 + piece * 4 + word % 4], word + 1);
    }
  }
}

TEST_F(TensorCopies, RoundTf32ToTheNearestEven) {
  map_.element = Element::kTf32;
  std::ranges::copy(std::array{0x3f80'1000U, 0x3f80'3000U, 0x3f80'1001U, 0x7f80'0001U},
                    in_.begin());
  Run(Load("0, 0", 32));
  EXPECT_THAT(TileOf(0, 4), ElementsAre(0x3f80'0000, 0x3f80'4000, 0x3f80'2000, 0x7f80'0001));
}

TEST_F(TensorCopies, ReachEachBlockOfAMask) {
  Run("@leads cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [tile], [map, {0, 0}], [bar], 3, x;" +
          Expect(32) + Wait(),
      1, 1, 2);
  for (const int rank : {0, 1}) EXPECT_THAT(TileOf(rank, 5), ElementsAre(1, 2, 3, 4, 9));
}

TEST_F(TensorCopies, ClipAStore) {
  map_.address = AddressOf(out_);
  Run(FillTile() + Store("4, 1"));
  EXPECT_THAT(out_.subspan(12, 12), ElementsAre(1, 2, 0, 0, 0, 0, 0, 0, 5, 6, 0, 0));
  EXPECT_THAT(TouchedWords(out_, Mode::kWrite), ElementsAre(12, 13, 20, 21));
  EXPECT_FALSE(program_->needs_one_host_thread);
}

TEST_F(TensorCopies, ReduceByTheTypeOfTheMap) {
  map_.address = AddressOf(out_);
  map_.element = Element::kF32;
  in_[0] = std::bit_cast<uint32_t>(1.5F);
  out_[20] = std::bit_cast<uint32_t>(2.0F);
  Run(FillTile() + Store("4, 2", ".add"));
  EXPECT_EQ(std::bit_cast<float>(out_[20]), 3.5F);
  EXPECT_THAT(TouchedWords(out_, Mode::kAtomic), ElementsAre(20, 21));
  EXPECT_TRUE(program_->needs_one_host_thread);
  map_.element = Element::kS32;
  out_[0] = -1;
  out_[1] = 9;
  Run(FillTile() + Store("0, 0", ".min"));
  EXPECT_THAT(out_.first(2), ElementsAre(UINT32_MAX, 2));
  EXPECT_THAT(Run(Store("0, 0", ".inc")).reason, HasSubstr("this reduction"));
}

TEST_F(TensorCopies, ReadAMapInGlobalOrConstantMemory) {
  std::memcpy(out_.data(), &map_, sizeof map_);
  map_ = {};
  Run("mov.b64 map, out;" + Load("0, 1", 32));
  EXPECT_EQ(std::exchange(tiles_[0], 0), 9U);
  EXPECT_EQ(TouchedWords(out_, Mode::kRead).size(), 32U);
  EXPECT_THAT(Run("cvta.const.u64 map, constant_map;" + Load("0", 32)).reason,
              HasSubstr("not valid"));
  EXPECT_THAT(outcome_.strays, IsEmpty());
}

TEST_F(TensorCopies, UseAMapThatTheKernelBuilds) {
  std::string build =
      "tensormap.replace.tile.global_address.shared::cta.b1024.b64 [draft], in;"
      "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [draft], 0, 64;";
  const std::pair<std::string, std::string> fields[] = {{"rank", "1"},
                                                        {"box_dim", "0, 16"},
                                                        {"box_dim", "1, 12"},
                                                        {"global_dim", "0, 16"},
                                                        {"global_dim", "1, 3"},
                                                        {"element_stride", "0, 1"},
                                                        {"element_stride", "1, 2"},
                                                        {"elemtype", "10"},
                                                        {"interleave_layout", "0"},
                                                        {"swizzle_mode", "1"},
                                                        {"swizzle_atomicity", "0"},
                                                        {"fill_mode", "1"}};
  for (const auto& [field, value] : fields) {
    build += "tensormap.replace.tile." + field;
    build += ".shared::cta.b1024.b32 [draft], " + value + ";";
  }
  Run(build + R"(
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [out], [draft], 0x80;
    tensormap.replace.tile.global_dim.global.b1024.b32 [out], 1, 9;
    fence.proxy.tensormap::generic.acquire.gpu [out], 0x80;
    cvta.global.u64 map, out;)" +
      Load("0, 0", 192));
  // Rows 0, 2, 4, 6 and 8 of 16 words each, of which the last is swizzled, and a row of NaNs.
  EXPECT_THAT(TileOf(0, 9), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 33)) << outcome_.reason;
  EXPECT_THAT(tiles_.subspan(32, 8), ElementsAre(133, 134, 135, 136, 129, 130, 131, 132));
  EXPECT_THAT(tiles_.subspan(40, 8), Each(0x7ff7'7ff7));
  EXPECT_EQ(TouchedWords(out_, Mode::kWrite).size(), 32U);
}

TEST_F(TensorCopies, RefuseStridesWhoseUnitDependsOnTheAssembler) {
  const auto program = device_.Decode(R"(.version 8.4 .target sm_90a .address_size 64
    .entry k(.param .u64 map) {
      .reg .b64 x;
      ld.param.u64 x, [map];
      tensormap.replace.tile.global_stride.global.b1024.b64 [x], 0, 64;
    })");
  EXPECT_THAT(device_.Run(program, {.arguments = Arguments(out_)}).reason, HasSubstr("PTX 8.5"));
}

TEST_F(TensorCopies, NameWhatTheyRefuse) {
  const auto reason_with = [&](auto TensorMap::* field, auto value) {
    const auto before = std::exchange(map_.*field, value);
    Run(Load("0, 0", 32));
    map_.*field = before;
    return outcome_.reason;
  };
  EXPECT_THAT(reason_with(&TensorMap::is_im2col, 1), HasSubstr("im2col"));
  EXPECT_THAT(reason_with(&TensorMap::interleave, 1), HasSubstr("interleaved"));
  EXPECT_THAT(reason_with(&TensorMap::element, Element::kPacked4), HasSubstr("packed"));
  EXPECT_THAT(reason_with(&TensorMap::swizzle, Swizzle::k64Bytes), HasSubstr("width"));
  EXPECT_THAT(reason_with(&TensorMap::last_axis, 2), HasSubstr("rank"));
  EXPECT_EQ(Run(Load("1, 0", 32)).ending, Ending::kMisaligned);
  EXPECT_THAT(Run(Store("0, -1")).reason, HasSubstr("negative"));
  EXPECT_THAT(Run("cp.async.bulk.tensor.3d.global.shared::cta.im2col_no_offs.bulk_group"
                  "[map, {0, 0, 0}], [tile];")
                  .reason,
              HasSubstr("im2col_no_offs"));
}

TEST_F(TensorCopies, SurviveAnyBytesInAMap) {
  std::mt19937 random(1);
  map_.address = AddressOf(out_);
  const TensorMap valid = map_;
  std::set<Ending> endings;
  for (const std::string& copy : {Store("0, 1"), Store("4, 0", ".add"), Load("-4, 1", 32)}) {
    const auto program = device_.Decode(Kernel(copy, 1));
    for (int i = 0; i < 500; ++i) {
      auto bytes = std::bit_cast<std::array<uint8_t, sizeof(TensorMap)>>(valid);
      for (int j = 0; j < 3; ++j) bytes[random() % bytes.size()] = random() >> random() % 32;
      const Outcome outcome = device_.Run(
          program, {.arguments = Arguments(in_, out_, tiles_, std::bit_cast<TensorMap>(bytes)),
                    .budget = 10000});
      endings.insert(outcome.ending);
    }
  }
  EXPECT_THAT(endings, Contains(Ending::kFinished));
  EXPECT_THAT(endings, Contains(Ending::kUnsupported));
}

TEST_F(TensorCopies, MayWriteOnlyThroughTheMapOfAStore) {
  using Argument = WrittenPointers::Argument;
  const auto written = [&](const std::string& body) {
    return device_.Decode(Kernel(body, 1))->written;
  };
  const Argument tiles = {2, 0};
  EXPECT_THAT(written(Load("0, 0", 32)).arguments, ElementsAre(tiles));
  EXPECT_THAT(written(Store("0, 0")).arguments, ElementsAre(tiles, Argument{3, 0}));
  EXPECT_FALSE(written(Store("0, 0")).anything);
  EXPECT_TRUE(written("mov.b64 map, in;" + Store("0, 0")).anything);
  EXPECT_THAT(written("tensormap.replace.tile.rank.global.b1024.b32 [out], 1;").arguments,
              ElementsAre(Argument{1, 0}, tiles));
  EXPECT_FALSE(written("ld.u64 state, [in]; cp.async.mbarrier.arrive.b64 [state];").anything);
}

TEST_F(TensorCopies, MayBeSteeredByAnAtomic) {
  const std::string ticket = "atom.global.add.u32 i, [out], 1;";
  EXPECT_TRUE(device_.Decode(Kernel(ticket + Load("0, i", 32), 1))->atomics_steer_accesses);
  EXPECT_FALSE(device_.Decode(Kernel(ticket + Load("0, 0", 32), 1))->atomics_steer_accesses);
}

}  // namespace
}  // namespace racecheck::execute
