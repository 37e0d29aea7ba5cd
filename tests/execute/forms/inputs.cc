#include <algorithm>
#include <random>

#include "tests/execute/forms/forms.h"
#include "tests/execute/forms/numbers.h"

namespace racecheck::execute::forms {
namespace {

constexpr uint32_t kEdges = 22;

std::array<uint64_t, kEdges> EdgesOf(const Format& format) {
  const uint64_t sign = format.sign();
  const uint64_t one = format.one();
  const uint64_t normal = format.least_normal();
  const uint64_t infinity = format.largest + 1;
  return {0,
          sign,
          1,
          sign | 1,
          normal - 1,
          sign | (normal - 1),
          normal,
          one,
          sign | one,
          one + 1,
          one - 1,
          format.Round(0.5),
          format.Round(-1.5),
          format.Round(2.5),
          format.Round(0x1p31),
          format.Round(-0x1p63),
          format.largest,
          sign | format.largest,
          infinity,
          sign | infinity,
          format.nan(),
          sign | (infinity + 1)};
}

std::array<uint64_t, kEdges> EdgesOf(uint32_t bits) {
  const uint64_t highest = uint64_t{1} << (bits - 1);
  return {0,
          1,
          2,
          7,
          15,
          16,
          31,
          32,
          33,
          63,
          64,
          128,
          255,
          256,
          0x800000,
          0x1000001,
          highest - 1,
          highest,
          highest + 1,
          ~uint64_t{0},
          ~uint64_t{1},
          ~uint64_t{128}};
}

// It makes the values of one source.
class Column {
 public:
  Column(std::string_view type, std::mt19937_64& random)
      : format_(Format::Of(type)),
        halves_(type),
        is_count_(type == "count"),
        edges_(format_ ? EdgesOf(*format_) : EdgesOf(halves_.bits)),
        random_(random) {}

  // The upper half of a pair goes through the edges in another order.
  uint64_t Edge(uint32_t index) const { return Join(edges_[index], edges_[(index + 5) % kEdges]); }

  uint64_t Random() {
    if (random_() % 8 == 0) return Edge(random_() % kEdges);
    const uint64_t lower = RandomHalf();
    return Join(lower, RandomHalf());
  }

  uint64_t Near(uint64_t other) {
    const uint64_t flip = format_ && random_() % 2 == 0 ? format_->sign() : 0;
    return Join((other ^ flip) + random_() % 3 - 1, halves_.Get(other, halves_.count - 1));
  }

 private:
  uint64_t Join(uint64_t lower, uint64_t upper) const {
    const uint64_t used = is_count_ ? 0xff
                          : format_ ? format_->sign() | format_->nan()
                                    : ~uint64_t{0};
    return halves_.Get(lower & used, 0) |
           (halves_.count == 2 ? halves_.Get(upper & used, 0) << halves_.bits : 0);
  }

  // Few bits make ties and exact results.
  uint64_t RandomBits(uint32_t count) {
    const uint64_t bits = random_();
    return random_() % 2 == 0 ? bits : bits << random_() % count;
  }

  uint64_t RandomHalf() {
    if (is_count_) return random_() % 70;
    if (!format_) {
      const uint64_t bits = halves_.Get(RandomBits(halves_.bits), 0);
      const uint64_t small = bits >> random_() % halves_.bits;
      return std::array{bits, small, -small, bits % 70}[random_() % 4];
    }
    const int bias = format_->bias();
    const std::array<std::pair<int, int>, 5> binades = {{{bias - 4, 8},
                                                         {bias - 26, 44},
                                                         {bias, 66},
                                                         {std::max(bias - 150, 0), 26},
                                                         {0, 2 * bias + 2}}};
    const auto [first, count] = binades[random_() % binades.size()];
    const uint64_t exponent = first + random_() % count;
    const uint64_t fraction = RandomBits(format_->fraction_bits) & (format_->least_normal() - 1);
    return (exponent << format_->fraction_bits | fraction) ^ (random_() & format_->sign());
  }

  const std::optional<Format> format_;
  const Halves halves_;
  const bool is_count_;
  const std::array<uint64_t, kEdges> edges_;
  std::mt19937_64& random_;
};

// Warps in which all lanes agree, or all but one, or which have a few values.
void MakeLanesAlike(std::vector<Inputs>& cases) {
  for (uint32_t i = 0; i < kCases / 2; ++i) {
    const uint32_t warp = i / kWarpThreads;
    const uint32_t lane = i % kWarpThreads;
    const uint32_t choice = warp % 3 == 0 ? 0 : warp % 3 == 1 ? lane == warp : lane % 3;
    cases[i][0] = cases[kCases - 1 - warp - choice][0];
  }
}

}  // namespace

std::vector<Inputs> InputsOf(const Form& form, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::string_view> types;
  for (const std::string& source : form.sources) {
    if (!InputTypeOf(source).empty()) types.push_back(InputTypeOf(source));
  }
  std::vector<Inputs> cases(kCases);
  const uint32_t edge_cases = types.size() == 1 ? kEdges : kEdges * kEdges;
  for (size_t input = 0; input < types.size(); ++input) {
    Column column(types[input], random);
    for (uint32_t i = 0; i < kCases; ++i) {
      if (i < edge_cases && input < 2) {
        cases[i][input] = column.Edge(input == 0 ? i % kEdges : i / kEdges);
      } else if (input != 0 && types[input] == types[0] && random() % 8 == 0) {
        cases[i][input] = column.Near(cases[i][0]);
      } else {
        cases[i][input] = column.Random();
      }
    }
  }
  if (form.uses_carry()) {
    for (Inputs& inputs : cases) inputs[3] = random() % 2;
  }
  if (form.Has("sync") && form.opcode() != "shfl") MakeLanesAlike(cases);
  return cases;
}

}  // namespace racecheck::execute::forms
