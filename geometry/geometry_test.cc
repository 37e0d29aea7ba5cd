// Small shapes are compared with their bytes, listed one by one. Huge ones have answers known by
// construction, and the work caps turn any cost per row into a wrong answer.
#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <random>
#include <span>
#include <vector>

#include "geometry/coalesce.h"
#include "geometry/coverage.h"
#include "geometry/describe.h"
#include "geometry/overlap.h"
#include "geometry/overlap_cache.h"
#include "geometry/plain.h"
#include "geometry/region.h"
#include "gtest/gtest.h"

namespace racecheck::geometry {

void PrintTo(const Region& region, std::ostream* out) {
  *out << static_cast<int64_t>(region.start) << " +" << static_cast<uint64_t>(region.run_bytes);
  for (const Axis& axis : region.axes) *out << " " << axis.count << "x" << axis.stride_bytes;
}

namespace {

using Outcome = ByteSearch::Outcome;
using Dimensions = std::vector<Dimension>;
using Regions = std::vector<Region>;
using testing::PrintToString;

constexpr int kSpace = 2048;
using Bytes = std::bitset<kSpace>;

Region Make(Address first, uint64_t size, const Dimensions& dimensions = {}) {
  return Region::Of(first, size, dimensions).value_or(Region{});
}

Bytes List(Address first, Address size, const Dimensions& dimensions) {
  Bytes bytes;
  for (Address j = 0; j < size; ++j) bytes.set(static_cast<size_t>(first + j));
  for (const auto& [count, stride] : dimensions) {
    Bytes rows;
    for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
      rows |= stride >= 0 ? bytes << (i * stride) : bytes >> (i * -stride);
    }
    bytes = rows;
  }
  return bytes;
}

Bytes List(std::span<const Region> regions) {
  Bytes bytes;
  for (const Region& region : regions) {
    Dimensions dimensions;
    for (const auto& [count, stride] : region.axes) {
      dimensions.push_back({count, static_cast<int64_t>(stride)});
    }
    bytes |= List(region.start, region.run_bytes, dimensions);
  }
  return bytes;
}

Bytes List(const Region& region) { return List({&region, 1}); }

int Lowest(const Bytes& bytes) {
  int byte = 0;
  while (!bytes[byte]) ++byte;
  return byte;
}

int Highest(const Bytes& bytes) {
  int byte = kSpace - 1;
  while (!bytes[byte]) --byte;
  return byte;
}

bool Holds(const Region& region, Address byte) {
  return FindSharedByte(region, Region::Range(byte, byte + 1)).outcome == Outcome::kFound;
}

// Every shape of up to two dimensions with tiny numbers.
template <typename Visit>
void ForEachTinyShape(Visit visit) {
  for (uint64_t size = 1; size <= 2; ++size) {
    for (uint64_t counts = 0; counts < 9; ++counts) {
      for (int64_t inner = 2; inner <= 6; ++inner) {
        for (int64_t outer = inner; outer <= 9; ++outer) {
          visit(size, Dimensions{{counts % 3 + 1, inner}, {counts / 3 + 1, outer}});
        }
      }
    }
  }
}

class GeometryTest : public testing::Test {
 protected:
  uint64_t Between(uint64_t low, uint64_t high) { return low + random_() % (high - low + 1); }
  // Each order of magnitude is as likely as another.
  uint64_t UpTo(uint64_t high) { return Between(1, std::max<uint64_t>(1, high >> Between(0, 12))); }

  // Strides are often multiples of `unit`, so that shapes share periods.
  Region RandomRegion(uint64_t unit) {
    while (true) {
      Dimensions dimensions(Between(0, 4));
      for (auto& [count, stride] : dimensions) {
        count = Between(2, Between(0, 1) == 0 ? 4 : 60);
        stride = static_cast<int64_t>(Between(0, 3) == 0 ? Between(1, 300) : unit << Between(0, 6));
      }
      Region region = Make(Between(0, Between(0, 1) == 0 ? 20 : 600), UpTo(200), dimensions);
      if (region.end() <= kSpace) return region;
    }
  }

  // A stepped slice of some reshape of the tensor with these prime factors.
  Region RandomView(const std::vector<uint64_t>& factors, uint64_t element_bytes) {
    std::vector<uint64_t> extents(Between(1, 5), 1);
    for (const uint64_t factor : factors) extents[Between(0, extents.size() - 1)] *= factor;
    Address first = 0;
    uint64_t stride = element_bytes;
    Dimensions dimensions;
    for (const uint64_t extent : extents) {
      const uint64_t step = Between(0, 1) == 0 ? 1 : UpTo(Between(0, 1) == 0 ? 16 : extent);
      const uint64_t begin = UpTo(extent) - 1;
      const uint64_t most = (extent - begin + step - 1) / step;
      first += Address{begin} * stride;
      dimensions.push_back(
          {Between(0, 1) == 0 ? most : UpTo(most), static_cast<int64_t>(step * stride)});
      stride *= extent;
    }
    return Make(first, element_bytes, dimensions);
  }

  std::mt19937_64 random_{1};
};

testing::AssertionResult OverlapIsRight(const Region& a, const Region& b, const Bytes& shared) {
  const ByteSearch search = FindSharedByte(a, b);
  if (shared.none() ? search.outcome == Outcome::kNone
                    : search.outcome == Outcome::kFound && shared.test(search.byte)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << PrintToString(a) << " and " << PrintToString(b);
}

TEST_F(GeometryTest, NormalFormKeepsTheBytes) {
  for (int trial = 0; trial < 20000; ++trial) {
    Dimensions dimensions(Between(0, 4));
    for (auto& d : dimensions) d = {Between(0, 6), static_cast<int64_t>(Between(0, 48)) - 24};
    const uint64_t size = Between(0, 4);
    const std::optional<Region> region = Region::Of(1000, size, dimensions);
    ASSERT_EQ(region ? List(*region) : Bytes(), List(1000, size, dimensions));
    if (!region) continue;
    Address below = region->run_bytes;
    for (const Axis& axis : region->axes) {
      ASSERT_TRUE(axis.count > 1 && axis.stride_bytes > below) << PrintToString(*region);
      below = axis.stride_bytes;
    }
  }
  EXPECT_EQ(Make(0, 4, {{8, 128}, {32, 4}}), Region::Range(0, 1024));
  EXPECT_EQ(Make(0, 4, {{3, 64}, {8, 8}}), Make(184, 4, {{24, -8}}));
}

TEST_F(GeometryTest, OverlapOfEveryTinyPair) {
  Regions shapes;
  ForEachTinyShape([&](uint64_t size, const Dimensions& dimensions) {
    const Region shape = Make(0, size, dimensions);
    if (std::ranges::find(shapes, shape) == shapes.end()) shapes.push_back(shape);
  });
  for (const Region& a : shapes) {
    const Bytes bytes_of_a = List(a);
    for (Region b : shapes) {
      for (Bytes bytes_of_b = List(b); b.start <= a.end(); ++b.start, bytes_of_b <<= 1) {
        ASSERT_TRUE(OverlapIsRight(a, b, bytes_of_a & bytes_of_b));
      }
    }
  }
}

TEST_F(GeometryTest, OverlapOfRandomPairs) {
  for (int trial = 0; trial < 30000; ++trial) {
    const uint64_t unit = Between(2, 12);
    const Region a = RandomRegion(unit);
    const Region b = RandomRegion(unit);
    ASSERT_TRUE(OverlapIsRight(a, b, List(a) & List(b)));
  }
}

TEST_F(GeometryTest, CacheAnswersForThePairWhereverItLies) {
  OverlapCache cache;
  for (int i = 0; i < 2000; ++i) {
    Region a = RandomRegion(3);
    Region b = RandomRegion(5);
    const Bytes shared = List(a) & List(b);
    ASSERT_EQ(cache.FindSharedByte(a, b).outcome, shared.any() ? Outcome::kFound : Outcome::kNone);
    const uint64_t solved = cache.solved();
    a.start += 1000;
    b.start += 1000;
    const ByteSearch moved = cache.FindSharedByte(a, b);
    ASSERT_EQ(moved.outcome, shared.any() ? Outcome::kFound : Outcome::kNone);
    ASSERT_TRUE(shared.none() || shared.test(static_cast<size_t>(moved.byte - 1000)));
    ASSERT_EQ(cache.solved(), solved);
  }
  EXPECT_GT(cache.solved(), 100);
}

TEST_F(GeometryTest, WhatIsPlainlyContainedIsContained) {
  int contained = 0;
  for (int i = 0; i < 20'000; ++i) {
    const Region outer = RandomRegion(4);
    Dimensions dimensions;
    for (const auto& [count, stride] : outer.axes) {
      dimensions.push_back({count + 1 - Between(0, 2), static_cast<int64_t>(stride)});
    }
    const uint64_t shift =
        Between(0, 1) == 0 || outer.axes.empty() ? 0 : outer.axes[0].stride_bytes;
    const Region inner = Make(outer.start + shift + Between(0, 1),
                              Between(1, static_cast<uint64_t>(outer.run_bytes)), dimensions);
    if (!PlainlyContains(outer, inner)) continue;
    ++contained;
    ASSERT_TRUE((List(inner) & ~List(outer)).none()) << PrintToString(Regions{outer, inner});
  }
  EXPECT_GT(contained, 2000);
  EXPECT_TRUE(PlainlyContains(Make(0, 8, {{5, 16}, {4, 256}}), Make(0, 8, {{4, 16}, {4, 256}})));
}

TEST_F(GeometryTest, SubtractingLosesOnlyBytesOfTheCut) {
  int subtracted = 0;
  for (int i = 0; i < 5000; ++i) {
    Region region = RandomRegion(4);
    Region cut = region;
    cut.start = std::max<Address>(0, cut.start + Between(0, 20) - 10);
    cut.run_bytes = Between(1, static_cast<uint64_t>(region.run_bytes));
    if (i % 3 == 0) cut = Make(Between(0, 1000), UpTo(1000));
    if (i % 3 == 1) region = Make(Between(0, 1000), UpTo(1000));
    const auto left = PlainlySubtract(region, cut);
    if (!left || cut.end() > kSpace) continue;
    ++subtracted;
    const Bytes bytes = List(*left);
    ASSERT_EQ(bytes & ~List(cut), List(region) & ~List(cut));
    ASSERT_TRUE((bytes & ~List(region)).none());
    ASSERT_TRUE(region.axes == cut.axes || (bytes & List(cut)).none());
  }
  EXPECT_GT(subtracted, 1000);
}

TEST_F(GeometryTest, CoalescingKeepsTheBytes) {
  for (int i = 0; i < 5000; ++i) {
    Regions regions;
    for (uint64_t shapes = Between(1, 3); shapes > 0; --shapes) {
      Region copy = RandomRegion(4);
      const Address step = Between(0, 1) == 0 ? copy.run_bytes + Between(0, 1) : UpTo(300);
      for (uint64_t left = Between(1, 6); left > 0 && copy.end() <= kSpace; --left) {
        if (Between(0, 9) > 0) regions.push_back(copy);
        copy.start += step;
      }
    }
    const Regions joined = Coalesce(regions);
    ASSERT_EQ(List(joined), List(regions)) << PrintToString(regions);
    ASSERT_LE(joined.size(), regions.size());
  }
}

TEST_F(GeometryTest, RowsCoalesceIntoOneRegion) {
  Regions adjacent;
  Regions spaced;
  for (Address row = 99; row >= 0; --row) {
    adjacent.push_back(Make(row * 8, 8, {{4, 4096}}));
    spaced.push_back(Make(row * 16, 8));
  }
  EXPECT_EQ(Coalesce(adjacent), Regions{Make(0, 800, {{4, 4096}})});
  EXPECT_EQ(Coalesce(spaced), Regions{Make(0, 8, {{100, 16}})});
}

TEST_F(GeometryTest, CoalescingFullyKeepsEveryByte) {
  for (int trial = 0; trial < 1500; ++trial) {
    Regions regions(Between(1, 6));
    for (Region& region : regions) {
      Dimensions dimensions(Between(0, 2));
      for (auto& [count, stride] : dimensions) {
        count = Between(1, 4);
        stride = 4 * Between(-2, 5);
      }
      region = Make(100 + 2 * Between(0, 11), Between(1, 4), dimensions);
    }
    const Regions joined = CoalesceFully(regions);
    ASSERT_EQ(List(joined), List(regions)) << PrintToString(regions);
    ASSERT_LE(joined.size(), regions.size());
  }
}

TEST_F(GeometryTest, CoalescingFullyJoinsRegionsThatAreNoNeighbours) {
  const Dimensions rows = {{50, 512}};
  EXPECT_EQ(CoalesceFully({Make(0, 16, rows), Make(8, 4), Make(50 * 512, 16, rows)}),
            Regions{Make(0, 16, {{100, 512}})});
}

TEST_F(GeometryTest, PlainlyContainsSeesATileInATensor) {
  const Region tensor = Make(0, 64, {{8, 100}, {4, 1000}});
  EXPECT_TRUE(PlainlyContains(tensor, Make(1208, 4, {{4, 16}, {6, 100}, {2, 2000}})));
  EXPECT_FALSE(PlainlyContains(tensor, Make(1208, 4, {{5, 16}, {6, 100}, {2, 2000}})));
  EXPECT_FALSE(PlainlyContains(tensor, Make(208, 4, {{4, 16}, {7, 100}, {2, 2000}})));
}

TEST_F(GeometryTest, ClipKeepsExactlyTheBytesInRange) {
  for (int trial = 0; trial < 10000; ++trial) {
    const Region region = RandomRegion(Between(2, 12));
    const Address begin = Between(0, 700);
    const Address size = Between(0, 1000);
    ASSERT_EQ(List(Clip(region, begin, begin + size)), List(region) & List(begin, size, {}))
        << PrintToString(region);
  }
  const Region cube = Make(0, 4, {{1000, 8}, {1000, 10'000}, {1000, 20'000'000}});
  EXPECT_LE(Clip(cube, 12'346, 9'001'234'570).size(), 7);
  const Region tangle = Make(0, 1, {{1 << 20, 1'000'003}, {1 << 20, 1'000'033}});
  const Address middle = tangle.end() / 2;
  EXPECT_EQ(Clip(tangle, 0, middle), Regions{Region::Range(0, middle)});
}

TEST_F(GeometryTest, CoverageFindsTheLowestByte) {
  for (int trial = 0; trial < 5000; ++trial) {
    const uint64_t unit = Between(2, 8);
    Regions within = {RandomRegion(unit)};
    if (trial % 3 == 0) within.push_back(RandomRegion(unit));
    Bytes left = List(within.front()) & List(within.back());
    // Each cover is laid on the lowest byte left, so that the walk must go ever further.
    for (Regions covers; covers.size() < 12;) {
      const ByteSearch search = FindUncoveredByte(within, covers);
      ASSERT_EQ(search.outcome, left.any() ? Outcome::kFound : Outcome::kNone);
      if (left.none()) break;
      ASSERT_EQ(static_cast<int>(search.byte), Lowest(left))
          << PrintToString(within) << " under " << PrintToString(covers);
      Region cover = Between(0, 3) == 0 ? within.front() : RandomRegion(unit);
      if (!cover.axes.empty() && cover.axes.back().count > 2) --cover.axes.back().count;
      cover.start = std::min(search.byte, kSpace - (cover.end() - cover.start));
      left &= ~List(cover);
      covers.push_back(cover);
    }
  }
}

TEST_F(GeometryTest, DescriptionMatchesTheBytes) {
  for (int trial = 0; trial < 10000; ++trial) {
    const Region a = RandomRegion(8);
    const Region b = RandomRegion(8);
    const Bytes shared = List(a) & List(b);
    const std::optional<Overlap> overlap = DescribeOverlap(a, b, 3);
    ASSERT_EQ(overlap.has_value(), shared.any());
    if (!overlap) continue;
    ASSERT_EQ(static_cast<int>(overlap->first) + 3, Lowest(shared));
    ASSERT_EQ(static_cast<int>(overlap->last) + 3, Highest(shared));
    const bool solid = static_cast<int>(shared.count()) == Highest(shared) - Lowest(shared) + 1;
    ASSERT_EQ(overlap->extent, solid ? Overlap::Extent::kContiguous : Overlap::Extent::kScattered);
    if (const std::optional<Rectangle>& box = overlap->rectangle) {
      ASSERT_EQ(shared,
                List(3 + box->row_begin * box->pitch_bytes + box->column_begin_bytes,
                     box->column_end_bytes - box->column_begin_bytes,
                     {{box->row_end - box->row_begin, static_cast<int64_t>(box->pitch_bytes)}}));
    }
  }
}

TEST_F(GeometryTest, DescribesHugeTilesAndAdmitsToAWitness) {
  const Region tall = Make(5000 + 64, 64, {{1 << 30, 4096}});
  const Region wide = Make(5000 + 7 * 4096 + 96, 1024, {{1 << 29, 4096}});
  EXPECT_EQ(DescribeOverlap(tall, wide, 5000).value_or(Overlap{}).rectangle,
            (Rectangle{4096, 7, 7 + (1 << 29), 96, 128}));

  const Region tangle = Make(0, 1, {{1 << 20, 1'000'003}, {1 << 20, 1'000'033}});
  const Overlap overlap = DescribeOverlap(tangle, Region::Range(9, 1LL << 40), 0)
                              .value_or(Overlap{.extent = Overlap::Extent::kScattered});
  EXPECT_EQ(overlap.extent, Overlap::Extent::kWitness);
  EXPECT_TRUE(Holds(tangle, overlap.first));
}

TEST_F(GeometryTest, ViewsOfOneTensorAreDecided) {
  for (int trial = 0; trial < 20000; ++trial) {
    const uint64_t element_bytes = uint64_t{1} << Between(0, 3);
    std::vector<uint64_t> factors;
    const uint64_t most_bytes = uint64_t{1} << Between(20, 58);
    for (uint64_t bytes = element_bytes; bytes < most_bytes / 13; bytes *= factors.back()) {
      factors.push_back(std::vector<uint64_t>{2, 2, 2, 2, 3, 3, 5, 7, 11, 13}[Between(0, 9)]);
    }
    const Region a = RandomView(factors, element_bytes);
    const Region b = RandomView(factors, element_bytes);
    const ByteSearch search = FindSharedByte(a, b);
    EXPECT_NE(search.outcome, Outcome::kUndecided) << PrintToString(Regions{a, b});
    if (search.outcome == Outcome::kFound) {
      ASSERT_TRUE(Holds(a, search.byte) && Holds(b, search.byte)) << PrintToString(Regions{a, b});
    }
  }
}

// The hardest kind of views: sparse slices of two unrelated reshapes of over 100 terabytes.
TEST_F(GeometryTest, SparseViewsOfUnrelatedReshapesAreDecided) {
  const Region a = Make(3'342'293'412, 1, {{539'055, 206'687'903}});
  const Region b = Make(8'619'382'196'919, 1,
                        {{305, 1629},
                         {50, 496'860},
                         {499, 300'600'300},
                         {4, 171'943'371'600},
                         {4, 27'854'826'199'200}});
  EXPECT_NE(FindSharedByte(a, b).outcome, Outcome::kUndecided);
}

// Subset sum with random 50-bit numbers, which no pruning helps.
TEST_F(GeometryTest, FewRunsAreDecidedAndManyMayNotBe) {
  const auto knapsack = [&](size_t items) {
    Dimensions dimensions(items);
    for (auto& d : dimensions) d = {2, static_cast<int64_t>(Between(1ULL << 49, 1ULL << 50))};
    return Make(Between(0, 1000), 1, dimensions);
  };
  const Region a = knapsack(12);
  Region b = knapsack(12);
  EXPECT_EQ(FindSharedByte(a, b).outcome, Outcome::kNone);
  Address byte = a.start;
  for (size_t i = 0; i < 12; i += 2) byte += a.axes[i].stride_bytes;
  b.start = byte;
  for (size_t i = 1; i < 12; i += 2) b.start -= b.axes[i].stride_bytes;
  EXPECT_TRUE(FindSharedByte(a, b).byte == byte);
  EXPECT_TRUE(FindUncoveredByte(Regions{a, b}, {}).byte == byte);
  EXPECT_EQ(FindSharedByte(knapsack(24), knapsack(24)).outcome, Outcome::kUndecided);
}

TEST_F(GeometryTest, ValuesNearTheTopOfMemory) {
  constexpr Address kTop = Address{1} << 64;
  const Region evens = Make(0, 1, {{1ULL << 63, 2}});
  const Region odds = Make(kTop - 1, 1, {{1ULL << 63, -2}});
  EXPECT_EQ(FindSharedByte(evens, odds).outcome, Outcome::kNone);
  EXPECT_EQ(FindUncoveredByte(Regions{Region::Range(0, kTop)}, Regions{evens, odds}).outcome,
            Outcome::kNone);
  EXPECT_EQ(Make(0, 2, {{1ULL << 63, 2}}), Region::Range(0, kTop));
  EXPECT_TRUE(Make(kTop - 1, 1, {{2, INT64_MIN}}).start == kTop / 2 - 1);
  EXPECT_FALSE(Region::Of(0, 1, Dimensions{{UINT64_MAX, INT64_MIN}, {0, 1}}));

  // Two progressions with coprime strides meet once in their product, which is near 2^64.
  constexpr int64_t kP = 4'294'967'291;
  constexpr int64_t kQ = 4'294'967'279;
  const Address meeting = Address{kP} * (kQ - 5);
  const Region a = Make(0, 1, {{kQ, kP}});
  const ByteSearch search = FindSharedByte(a, Make(meeting % kQ, 1, {{kP, kQ}}));
  EXPECT_TRUE(search.outcome == Outcome::kFound && search.byte == meeting);
  const auto rows_before = static_cast<uint64_t>(meeting / kQ);
  EXPECT_EQ(FindSharedByte(a, Make(meeting % kQ, 1, {{rows_before, kQ}})).outcome, Outcome::kNone);
}

// `covers` cover `whole`, and no longer do once any one loses its last row.
void ExpectTightCover(const Region& whole, Regions covers) {
  EXPECT_EQ(FindUncoveredByte({&whole, 1}, covers).outcome, Outcome::kNone);
  Region& shortened = covers[covers.size() / 2];
  Axis& rows = shortened.axes.back();
  const Address lost = shortened.start + Address{--rows.count} * rows.stride_bytes;
  const ByteSearch search = FindUncoveredByte({&whole, 1}, covers);
  EXPECT_TRUE(search.outcome == Outcome::kFound && search.byte == lost) << PrintToString(whole);
}

TEST_F(GeometryTest, CoverageCostsNothingPerRow) {
  constexpr int64_t kRows = 50'000'000;
  for (const int64_t across : {2, 400, 100'000}) {
    const int64_t pitch = across * 16;
    Regions tiles;
    for (int64_t i = 0; i < 100'000; ++i) {
      tiles.push_back(Make(i / across * kRows * pitch + i % across * 16, 16, {{kRows, pitch}}));
    }
    std::ranges::shuffle(tiles, random_);
    ExpectTightCover(Region::Range(0, Address{100'000} * kRows * 16), tiles);
  }
  // Different periods: every second word, every fourth, and two of every eighth.
  ExpectTightCover(Region::Range(0, 32 * kRows),
                   {Make(0, 4, {{4 * kRows, 8}}), Make(4, 4, {{2 * kRows, 16}}),
                    Make(12, 4, {{kRows, 32}}), Make(28, 4, {{kRows, 32}})});
  // Both halves of each element of a padded matrix, which repeats at two scales.
  const Dimensions padded = {{kRows, 8}, {kRows, 8 * kRows + 100}};
  ExpectTightCover(Make(0, 8, padded), {Make(0, 4, padded), Make(4, 4, padded)});
  // Rows that interleave: all bytes but the second and the last but one.
  const Region interleaved = Make(0, 1, {{kRows, 2}, {kRows, 3}});
  EXPECT_TRUE(
      FindUncoveredByte(Regions{Region::Range(2, interleaved.end())}, Regions{interleaved}).byte ==
      interleaved.end() - 2);
  // A read whose pitch has nothing in common with that of the covers.
  const Regions halves = {Make(0, 1 << 29, {{1 << 30, 1 << 30}}),
                          Make(1 << 29, 1 << 29, {{1 << 30, 1 << 30}})};
  EXPECT_EQ(FindUncoveredByte(Regions{Make(0, 8, {{1 << 29, 1'000'000'007}})}, halves).outcome,
            Outcome::kNone);
}

}  // namespace
}  // namespace racecheck::geometry
