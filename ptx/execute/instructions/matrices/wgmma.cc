// The products of a warpgroup, which is four warps. Each computes its own 16 rows at once.
//
// To the monitor, they read shared memory until they are waited for. A use of the sums before that
// does not show.
#include <algorithm>
#include <utility>
#include <vector>

#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/matrices/descriptors.h"
#include "ptx/execute/instructions/matrices/product.h"
#include "ptx/execute/instructions/matrices/sparse.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

constexpr size_t kWarpsOfAGroup = 4;

// It runs once the multiplicands are read, and clears the sums unless the predicate in slot 0
// holds.
const Op* BeginProduct(Warp& warp, const Op* op) {
  ++warp.warpgroup_products;
  if ((warp.Predicate(op->slots[0]) & warp.active) != 0) return op + 1;
  for (const Slot sum : op->details<std::vector<Slot>>()) Broadcast(warp, sum, uint32_t{0});
  return op + 1;
}

// Once it has waited, one thread may hand the shared memory back for its whole warpgroup. So the
// other warps must have read it by then.
const Op* WaitForGroup(Warp& warp, const Op* op) {
  const std::deque<Warp>& warps = warp.block.warps;
  const size_t first = warp.index / kWarpsOfAGroup * kWarpsOfAGroup;
  for (size_t i = first; i < std::min(first + kWarpsOfAGroup, warps.size()); ++i) {
    const bool lags = warps[i].warpgroup_products < warp.warpgroup_products;
    if (lags && warps[i].live != 0) return warp.EndTurn(op);
  }
  return op + 1;
}

void DecodeProduct(Decoder& d) {
  const auto [m, n, k] = TakeShape(d);
  const bool is_sparse = d.Take("sp");
  const std::string_view d_type = d.TakeType();
  Element a_type = Element::Named(d, d.TakeType());
  Element b_type = Element::Named(d, d.TakeType());
  Product product = Product::OfTypes(d, d_type, std::move(a_type), std::move(b_type), d_type);
  const uint32_t bits = product.a_type.bits;
  const uint32_t b_tiles = is_sparse ? 4 : 2;
  d.Require(m == 64 && n % 8 == 0 && k * bits == b_tiles * kTileRowBits && bits != 4);

  // The operands after the multiplicands and the metadata depend on the types.
  const bool a_is_described = d.operand(1).kind != ptx::Operand::Kind::kVector;
  size_t next = is_sparse ? 5 : 3;
  const Slot adds = d.In(next++, 1);
  const auto next_is = [&](int64_t yes, int64_t no) {
    const int64_t value = d.Immediate(next++);
    d.Require(value == yes || value == no);
    return value == yes;
  };
  const bool negates_a = !product.a_type.is_integer() && next_is(-1, 1);
  const bool negates_b = !product.a_type.is_integer() && next_is(-1, 1);
  const bool transposes_a = bits == 16 && a_is_described && next_is(1, 0);
  const bool transposes_b = bits == 16 && next_is(1, 0);
  d.Require(d.operand_count() == next);

  product.negates = negates_a != negates_b;
  product.d = Results(d, 0, size_t{RegistersOf(product.d_type)} * n / 8);
  product.c = Sources(d, 0, product.d.size());
  d.Require(product.c == product.d);
  d.engine = Engine::kProducts;
  product.a = a_is_described
                  ? EmitLoadDescribed(d, {d.In(1, 64), /*is_a=*/true, 16, 2, transposes_a})
                  : Sources(d, 1, 4);
  product.b = EmitLoadDescribed(d, {d.In(2, 64), /*is_a=*/false, n, b_tiles, transposes_b});
  if (is_sparse) EmitExpansion(d, 3, product);
  d.Emit(BeginProduct, {adds}).more = d.Keep(product.d);
  EmitProduct(d, std::move(product));
}

void DecodeWgmma(Decoder& d) {
  const std::string_view action = d.TakeOneOf({"mma_async", "fence", "commit_group", "wait_group"});
  d.Require(d.Take("sync") && d.Take("aligned") && !action.empty());
  EmitWaitForWarp(d);
  if (action == "mma_async") return DecodeProduct(d);
  if (action == "commit_group") EmitCommit(d, Engine::kProducts);
  if (action != "wait_group") return d.Require(d.operand_count() == 0);
  d.Require(d.operand_count() == 1 && d.Immediate(0) >= 0);
  d.Emit(WaitForGroup);
  EmitAwait(d, Engine::kProducts, d.Immediate(0));
}

constexpr Row kRows[] = {{"wgmma", DecodeWgmma}};

}  // namespace

std::span<const Row> WgmmaInstructions() { return kRows; }

}  // namespace racecheck::execute
