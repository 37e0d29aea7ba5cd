// D = A * B + C, for an A of 16 rows. Nearly every instruction of the tensor cores comes to this.
//
// Floats are summed in f32: from C, one fused multiply-add for each k in rising order. An f16
// result is rounded once, at the end. A GPU's order and rounding differ, and are not documented.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ptx/execute/decoder.h"
#include "ptx/execute/instructions/matrices/elements.h"

namespace racecheck::execute {

enum class Accumulator : uint8_t { kF16, kF32, kS32 };

// For 16 rows and 8 columns.
inline uint32_t RegistersOf(Accumulator type) { return type == Accumulator::kF16 ? 2 : 4; }

// A and B are cut into `blocks` along K. Each row of A and column of B has a factor for each block.
struct Scales {
  struct Operand {
    Slot factors;  // A byte each.
    Slot first_byte;
    Slot lanes;  // Which of each four hold them.
  };

  uint32_t blocks = 1;
  bool are_powers_of_two = true;  // They are ue8m0, and otherwise ue4m3.
  Operand a;
  Operand b;
};

struct Product {
  static constexpr uint32_t kMostTiles = 4;
  static constexpr uint32_t kMostK = 256;

  // It also takes the modifiers of integers, and refuses types that do not go together.
  static Product OfTypes(Decoder& d, std::string_view d_type, Element a_type, Element b_type,
                         std::string_view c_type);

  Element a_type;
  Element b_type;
  Accumulator c_type = Accumulator::kF32;
  Accumulator d_type = Accumulator::kF32;
  bool saturates = false;
  bool counts_differences = false;  // Of single bits, in place of multiplying.
  bool negates = false;             // The product.
  std::optional<Scales> scales;

  // For each tile along K: that of the upper 8 rows, and that of the lower.
  std::vector<Slot> a;
  // These hold one strip of 8 columns after another, each as in mma.m16n8. A strip of D is written
  // before the next of B and C is read.
  std::vector<Slot> b;
  std::vector<Slot> c;
  std::vector<Slot> d;
};

void EmitProduct(Decoder& d, Product product);
// For one whose A, C and D have only the upper 8 rows.
void EmitHalfProduct(Decoder& d, Product product);

}  // namespace racecheck::execute
