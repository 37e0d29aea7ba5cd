// Decodes `mma`, whose layouts in registers are documented.
#include <utility>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/matrices/doubles.h"
#include "ptx/execute/instructions/matrices/product.h"
#include "ptx/execute/instructions/matrices/quad_pairs.h"
#include "ptx/execute/instructions/matrices/sparse.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

Element TakeElement(Decoder& d, std::string_view kind) {
  if (kind.empty()) return Element::Named(d, d.TakeType());
  return kind.ends_with("f8f6f4") ? Element::InByte(d, d.TakeType())
                                  : Element::InNibble(d, d.TakeType());
}

// From the four operands that start at `first`.
Scales TakeScales(Decoder& d, std::string_view kind, size_t first) {
  const std::string_view size = d.TakeOneOf({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
  const std::string_view type = d.TakeOneOf({"ue8m0", "ue4m3"});
  const uint32_t usual = kind == "kind::mxf8f6f4" ? 1 : 2;
  const uint32_t blocks = size.empty() ? usual : size[size.size() - 2] - '0';
  d.Require(d.Take("block_scale") && !type.empty());
  if (kind == "kind::mxf4nvf4") {
    d.Require(!size.empty() && (blocks == 4 || (blocks == 2 && type == "ue8m0")));
  } else {
    d.Require(blocks == usual && type == "ue8m0");
  }
  const auto operand = [&](size_t index) {
    const std::vector<Slot> selectors = Sources(d, index + 1, 2, 16);
    return Scales::Operand{d.In(index, 32), selectors[0], selectors[1]};
  };
  return {blocks, type == "ue8m0", operand(first), operand(first + 2)};
}

void DecodeMma(Decoder& d) {
  const ptx::MatrixShape shape = TakeShape(d);
  const std::string_view a_layout = d.TakeOneOf({"row", "col"});
  const std::string_view b_layout = d.TakeOneOf({"row", "col"});
  const bool is_row_by_column = a_layout == "row" && b_layout == "col";
  d.Require(d.Take("sync") && d.Take("aligned") && !b_layout.empty());
  EmitWaitForWarp(d);
  const std::string_view d_type = d.TakeType();
  if (d_type == "f64") {
    d.Require(is_row_by_column && d.Take("f64") && d.Take("f64") && d.Take("f64"));
    return EmitProductOfDoubles(d, shape);
  }
  const std::string_view kind =
      d.TakeOneOf({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  Element a_type = TakeElement(d, kind);
  Element b_type = TakeElement(d, kind);
  Product product = Product::OfTypes(d, d_type, std::move(a_type), std::move(b_type), d.TakeType());
  const auto [m, n, k] = shape;
  if (m == 8 && n == 8 && k == 4 && product.a_type.coding == Element::Coding::kF16) {
    return EmitProductsOfQuadPairs(d, a_layout == "row", b_layout == "row", product.d_type,
                                   product.c_type);
  }

  const bool is_sparse = !d.TakeOneOf({"sp", "sp::ordered_metadata"}).empty();
  const bool is_scaled = kind.starts_with("kind::mx");
  const size_t a_row_bits = k * product.a_type.bits / (is_sparse ? 2 : 1);
  const size_t a_tiles = a_row_bits / kTileRowBits;
  d.Require(is_row_by_column && n == 8 && k % 2 == 0 && a_row_bits % kTileRowBits == 0);
  d.Require(m == 16 || (m == 8 && a_tiles == 1 && product.a_type.is_integer() && !is_sparse));
  d.Require(a_tiles == 2 || (a_tiles == 1 && kind.empty()));
  d.Require(d.operand_count() == 4U + (is_sparse ? 2 : 0) + (is_scaled ? 4 : 0));
  product.d = Results(d, 0, RegistersOf(product.d_type) * m / 16);
  product.a = Sources(d, 1, a_tiles * m / 8);
  product.b = Sources(d, 2, is_sparse ? 2 * a_tiles : a_tiles);
  product.c = Sources(d, 3, RegistersOf(product.c_type) * m / 16);
  if (is_sparse) EmitExpansion(d, 4, product);
  d.Require(!is_scaled || (product.c_type == Accumulator::kF32 && d_type == "f32"));
  if (is_scaled) product.scales = TakeScales(d, kind, d.operand_count() - 4);
  if (m == 8) return EmitHalfProduct(d, std::move(product));
  EmitProduct(d, std::move(product));
}

constexpr Row kRows[] = {{"mma", DecodeMma}};

}  // namespace

std::span<const Row> MmaInstructions() { return kRows; }

}  // namespace racecheck::execute
