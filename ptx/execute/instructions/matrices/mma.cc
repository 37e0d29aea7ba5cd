// Decodes `mma`, whose layouts in registers are documented.
#include <utility>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/matrices/product.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

void DecodeMma(Decoder& d) {
  d.Require(d.Take("sync") && d.Take("aligned") && d.operand_count() == 4);
  const auto [m, n, k] = TakeShape(d);
  d.Require(d.TakeOneOf({"row", "col"}) == "row" && d.Take("col"));
  const std::string_view d_type = d.TakeType();
  const Element a_type = Element::Named(d, d.TakeType());
  const Element b_type = Element::Named(d, d.TakeType());
  Product product = Product::OfTypes(d, d_type, a_type, b_type, d.TakeType());
  const uint32_t tiles = k * a_type.bits / kTileRowBits;
  d.Require(m == 16 && n == 8 && k * a_type.bits % kTileRowBits == 0 && tiles <= 2);
  EmitWaitForWarp(d);
  product.d = Results(d, 0, RegistersOf(product.d_type));
  product.a = Sources(d, 1, 2 * tiles);
  product.b = Sources(d, 2, tiles);
  product.c = Sources(d, 3, RegistersOf(product.c_type));
  EmitProduct(d, std::move(product));
}

constexpr Row kRows[] = {{"mma", DecodeMma}};

}  // namespace

std::span<const Row> MmaInstructions() { return kRows; }

}  // namespace racecheck::execute
