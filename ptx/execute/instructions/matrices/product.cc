#include "ptx/execute/instructions/matrices/product.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "common/dcheck.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

constexpr size_t kRows = 16;
constexpr size_t kColumns = 8;

// Two tiles, one above the other, by the quarter of a row and then by row. So the 16 words of a
// column lie together, and make one of the host's vectors.
using Columns = std::array<uint32_t, 4 * kRows>;

Columns ColumnsOf(const Warp& warp, Slot upper, Slot lower) {
  Columns rows;
  std::memcpy(&rows[0], warp.At<uint32_t>(upper), sizeof(Tile));
  std::memcpy(&rows[kLanes], warp.At<uint32_t>(lower), sizeof(Tile));
  Columns columns;
  for (size_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) columns[i * kRows + row] = rows[row * 4 + i];
  }
  return columns;
}

void CommitColumns(Warp& warp, Slot upper, Slot lower, const Columns& columns) {
  Columns rows;
  for (size_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) rows[row * 4 + i] = columns[i * kRows + row];
  }
  const auto tiles = std::bit_cast<std::array<Tile, 2>>(rows);
  Commit(warp, upper, tiles[0]);
  Commit(warp, lower, tiles[1]);
}

// Of a strip: the even columns and the odd ones, each in the order of Columns.
using Sums = std::array<std::array<float, 4 * kRows>, 2>;

// Integers start from 0. A float sums their products exactly, since those stay below 2^24.
void StartSums(const Warp& warp, Accumulator type, const Slot* c, Sums& sums) {
  if (type == Accumulator::kS32) {
    sums = {};
  } else if (type == Accumulator::kF32) {
    for (size_t odd = 0; odd < 2; ++odd) {
      const Columns words = ColumnsOf(warp, c[odd], c[2 + odd]);
      std::memcpy(&sums[odd], &words, sizeof words);
    }
  } else {
    const Columns pairs = ColumnsOf(warp, c[0], c[1]);
    for (size_t i = 0; i < pairs.size(); ++i) {
      sums[0][i] = FromF16(pairs[i]);
      sums[1][i] = FromF16(pairs[i] >> 16);
    }
  }
}

uint32_t SaturatedSum(uint32_t a, uint32_t b) {
  const uint32_t sum = a + b;
  return ((sum ^ a) & (sum ^ b)) >> 31 != 0 ? INT32_MAX + (a >> 31) : sum;
}

void CommitSums(Warp& warp, const Product& product, const Slot* c, const Slot* d,
                const Sums& sums) {
  std::array<Columns, 2> words;
  if (product.d_type == Accumulator::kF16) {
    for (size_t i = 0; i < 4 * kRows; ++i)
      words[0][i] = ToF16(sums[0][i]) | ToF16(sums[1][i]) << 16;
    return CommitColumns(warp, d[0], d[1], words[0]);
  }
  const bool saturates = product.saturates;
  for (size_t odd = 0; odd < 2; ++odd) {
    if (product.d_type == Accumulator::kF32) {
      for (size_t i = 0; i < 4 * kRows; ++i) words[odd][i] = ToLane(Canonical(sums[odd][i]));
      continue;
    }
    const Columns addends = ColumnsOf(warp, c[odd], c[2 + odd]);
    for (size_t i = 0; i < 4 * kRows; ++i) words[odd][i] = static_cast<int32_t>(sums[odd][i]);
    for (size_t i = 0; saturates && i < 4 * kRows; ++i) {
      words[odd][i] = SaturatedSum(words[odd][i], addends[i]);
    }
    for (size_t i = 0; !saturates && i < 4 * kRows; ++i) words[odd][i] += addends[i];
  }
  for (size_t odd = 0; odd < 2; ++odd) CommitColumns(warp, d[odd], d[2 + odd], words[odd]);
}

// `a` has 64 values for each tile and position in a word, in the order of Columns, and `b` has 32,
// in the order of lanes.
void Accumulate(const float* a, const float* b, size_t tiles, size_t per_word, Sums& all) {
  // This many columns fit in the host's registers.
  for (size_t first = 0; first < kColumns; first += 4) {
    float sums[4][kRows];
#pragma GCC unroll 4
    for (size_t n = 0; n < 4; ++n) {
      std::memcpy(sums[n], &all[n % 2][(first + n) / 2 * kRows], sizeof sums[n]);
    }
    for (size_t word = 0; word < 4 * tiles; ++word) {
      const float* column = a + word / 4 * per_word * 4 * kRows + word % 4 * kRows;
      const float* row = b + word / 4 * per_word * kLanes + word % 4 + 4 * first;
      for (size_t i = 0; i < per_word; ++i, column += 4 * kRows, row += kLanes) {
#pragma GCC unroll 2
        for (size_t m = 0; m < kRows; ++m) {
#pragma GCC unroll 4
          for (size_t n = 0; n < 4; ++n) sums[n][m] = std::fma(column[m], row[4 * n], sums[n][m]);
        }
      }
    }
#pragma GCC unroll 4
    for (size_t n = 0; n < 4; ++n) {
      std::memcpy(&all[n % 2][(first + n) / 2 * kRows], sums[n], sizeof sums[n]);
    }
  }
}

// That of the `member`th of the `members` lanes that give them in each group of four.
float FactorOf(const Warp& warp, const Scales& scales, const Scales::Operand& operand, size_t group,
               size_t member, size_t members, size_t block) {
  const size_t lane = 4 * group + (*warp.At<uint32_t>(operand.lanes) * members + member) % 4;
  const size_t byte = (*warp.At<uint32_t>(operand.first_byte) + block) % 4;
  const uint32_t code = warp.At<uint32_t>(operand.factors)[lane] >> 8 * byte & 0xff;
  if (!scales.are_powers_of_two) return static_cast<float>(ValueOf(code & 0x7f, kE4m3));
  return code == 0xff ? NAN : std::ldexp(1.0f, static_cast<int>(code) - 127);
}

// `a` and `b` are as for Accumulate.
[[gnu::noinline]] void Scale(const Warp& warp, const Scales& scales, size_t tiles, size_t per_word,
                             float* a, float* b) {
  const size_t words = 4 * tiles / scales.blocks;
  for (size_t block = 0; block < scales.blocks; ++block) {
    std::array<float, kRows> of_rows;
    std::array<float, kColumns> of_columns;
    for (size_t m = 0; m < kRows; ++m)
      of_rows[m] = FactorOf(warp, scales, scales.a, m % 8, m / 8, 2, block);
    for (size_t n = 0; n < kColumns; ++n)
      of_columns[n] = FactorOf(warp, scales, scales.b, n, 0, 1, block);
    for (size_t word = block * words; word < (block + 1) * words; ++word) {
      for (size_t i = word / 4 * per_word; i < (word / 4 + 1) * per_word; ++i) {
        for (size_t m = 0; m < kRows; ++m) a[(4 * i + word % 4) * kRows + m] *= of_rows[m];
        for (size_t n = 0; n < kColumns; ++n) b[i * kLanes + 4 * n + word % 4] *= of_columns[n];
      }
    }
  }
}

const Op* Multiply(Warp& warp, const Op* op) {
  const auto& product = op->details<Product>();
  const size_t tiles = product.a.size() / 2;
  const size_t per_word = product.a_type.per_word();
  const size_t depth = 4 * tiles * per_word;
  alignas(64) float a[Product::kMostK * kRows];
  alignas(64) float b[Product::kMostK * kColumns];
  for (size_t tile = 0; tile < tiles; ++tile) {
    alignas(64) const Columns words = ColumnsOf(warp, product.a[2 * tile], product.a[2 * tile + 1]);
    for (size_t i = 0; i < per_word; ++i) {
      product.a_type.Widen<4 * kRows>(words.data(), i, &a[(tile * per_word + i) * 4 * kRows]);
    }
  }
  if (product.negates) std::for_each_n(a, depth * kRows, [](float& value) { value = -value; });
  for (size_t strip = 0; strip < op->size; ++strip) {
    for (size_t tile = 0; tile < tiles; ++tile) {
      const uint32_t* words = warp.At<uint32_t>(product.b[strip * tiles + tile]);
      for (size_t i = 0; i < per_word; ++i) {
        product.b_type.Widen<kLanes>(words, i, &b[(tile * per_word + i) * kLanes]);
      }
    }
    if (product.scales) Scale(warp, *product.scales, tiles, per_word, a, b);
    const Slot* c = &product.c[strip * RegistersOf(product.c_type)];
    alignas(64) Sums sums;
    StartSums(warp, product.c_type, c, sums);
    Accumulate(a, b, tiles, per_word, sums);
    // The bits stood for 1 and -1, so each that differed took 2 off the sum.
    for (size_t odd = 0; product.counts_differences && odd < 2; ++odd) {
      for (float& sum : sums[odd]) sum = (static_cast<float>(depth) - sum) / 2;
    }
    CommitSums(warp, product, c, &product.d[strip * RegistersOf(product.d_type)], sums);
  }
  warp.extra_steps += op->immediate;
  return op + 1;
}

Accumulator AccumulatorNamed(Decoder& d, std::string_view type, const Element& element) {
  if (element.is_integer()) {
    d.Require(type == "s32");
    return Accumulator::kS32;
  }
  const bool is_wide =
      element.coding == Element::Coding::kBf16 || element.coding == Element::Coding::kTf32;
  d.Require(type == "f32" || (type == "f16" && !is_wide));
  return type == "f32" ? Accumulator::kF32 : Accumulator::kF16;
}

// Puts `run` fillers after each `run` of the slots.
std::vector<Slot> Interleaved(const std::vector<Slot>& slots, size_t run, Slot filler) {
  std::vector<Slot> all;
  for (size_t i = 0; i < slots.size(); ++i) {
    all.push_back(slots[i]);
    if ((i + 1) % run == 0) all.insert(all.end(), run, filler);
  }
  return all;
}

}  // namespace

Product Product::OfTypes(Decoder& d, std::string_view d_type, Element a_type, Element b_type,
                         std::string_view c_type) {
  d.Require(a_type.bits == b_type.bits);
  d.Require(a_type.coding == b_type.coding || (a_type.is_integer() && b_type.is_integer()));
  Product product = {.c_type = AccumulatorNamed(d, c_type, a_type),
                     .d_type = AccumulatorNamed(d, d_type, a_type)};
  if (a_type.bits == 1) {
    const std::string_view logic = d.TakeOneOf({"and", "xor"});
    d.Require(!logic.empty() && d.Take("popc"));
    product.counts_differences = logic == "xor";
    if (product.counts_differences) a_type = b_type = {Element::Coding::kListed, 1, {1, -1}};
  } else if (a_type.is_integer()) {
    product.saturates = d.Take("satfinite");
  }
  product.a_type = std::move(a_type);
  product.b_type = std::move(b_type);
  return product;
}

void EmitProduct(Decoder& d, Product product) {
  const size_t tiles = product.a.size() / 2;
  const size_t depth = 4 * tiles * product.a_type.per_word();
  const size_t strips = product.b.size() / tiles;
  DCHECK(tiles <= Product::kMostTiles && depth <= Product::kMostK);
  DCHECK(product.c.size() == strips * RegistersOf(product.c_type));
  DCHECK(product.d.size() == strips * RegistersOf(product.d_type));
  DCHECK(!product.scales || strips == 1);
  const bool is_listed = product.a_type.coding == Element::Coding::kListed;
  const size_t steps = 10 + depth * (is_listed ? 4 : 1) * 3 / 4 + (product.scales ? 100 : 0);
  Op& op = d.EmitFast<Multiply>({}, strips * steps);
  op.size = strips;
  op.more = d.Keep(std::move(product));
}

void EmitHalfProduct(Decoder& d, Product product) {
  const Slot zero = d.Constant(0, 32);
  product.a = Interleaved(product.a, 1, zero);
  product.c = Interleaved(product.c, RegistersOf(product.c_type) / 2, zero);
  product.d = Interleaved(product.d, RegistersOf(product.d_type) / 2, d.Temporary(32));
  EmitProduct(d, std::move(product));
}

}  // namespace racecheck::execute
