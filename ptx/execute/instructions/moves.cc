// Moves, packing and unpacking, and addresses from one space to another.
#include "common/dcheck.h"
#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using Kind = ptx::Operand::Kind;

template <typename Whole, typename Half>
Whole Join(Half low, Half high) {
  return static_cast<Whole>(low | Whole{high} << kBitsOf<Half>);
}

template <typename Whole>
uint32_t Part(Whole whole, uint32_t shift, uint32_t mask) {
  return static_cast<uint32_t>(whole >> shift % kBitsOf<Whole>) & mask;
}

uint64_t Sum(uint64_t a, uint64_t b) { return a + b; }

// Joins them into `whole`, which has `bits`.
void Pack(Decoder& d, Slot whole, uint32_t bits, std::span<const ptx::Operand> parts) {
  if (parts.size() == 1) return d.Move(whole, d.In(parts[0], bits), bits);
  d.Require(bits >= 16 && parts.size() % 2 == 0);
  const auto half = [&](size_t which) {
    const auto own = parts.subspan(which * parts.size() / 2, parts.size() / 2);
    if (own.size() == 1) return d.In(own[0], bits / 2);
    const Slot joined = d.Temporary(bits / 2);
    Pack(d, joined, bits / 2, own);
    return joined;
  };
  const Slot low = half(0);
  const Slot high = half(1);
  if (bits == 16) d.ApplyRare(Join<uint16_t, uint8_t>, {whole, low, high});
  if (bits == 32) d.Apply<Join<uint32_t, uint16_t>>({whole, low, high});
  if (bits == 64) d.Apply<Join<uint64_t, uint32_t>>({whole, low, high});
  if (bits == 128) d.Move(whole, low, 64);
  if (bits == 128) d.Move(UpperHalf(whole), high, 64);
}

void Unpack(Decoder& d, Slot whole, uint32_t bits, std::span<const ptx::Operand> parts) {
  if (parts.size() == 1) return d.Move(d.Out(parts[0], bits), whole, bits);
  d.Require(bits >= 8 * parts.size() && std::has_single_bit(parts.size()));
  if (bits == 128) {
    Unpack(d, whole, 64, parts.first(parts.size() / 2));
    return Unpack(d, UpperHalf(whole), 64, parts.last(parts.size() / 2));
  }
  const uint32_t part_bits = bits / parts.size();
  const Slot mask = d.Constant((uint64_t{1} << part_bits) - 1, 32);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Slot part = d.Out(parts[i], part_bits);
    if (d.routine().function.is_kernel && parts[i].kind == Kind::kRegister &&
        d.routine().registers.reads[parts[i].index] == 0) {
      continue;
    }
    const Slot shift = d.Constant(i * part_bits, 32);
    if (bits == 64) d.Apply<Part<uint64_t>>({part, whole, shift, mask});
    if (bits != 64) d.Apply<Part<uint32_t>>({part, whole, shift, mask});
  }
}

void DecodeMove(Decoder& d) {
  const uint32_t bits = BitsOfType(d.TakeType());
  d.Require(d.operand_count() == 2 && bits != 4 && bits <= 128);
  if (d.operand(0).kind == Kind::kVector)
    return Unpack(d, d.In(1, bits), bits, d.operand(0).elements);
  if (d.operand(1).kind == Kind::kVector)
    return Pack(d, d.Out(0, bits), bits, d.operand(1).elements);
  const Slot result = d.Out(0, bits);
  const size_t count = d.program.ops.size();
  const Slot source = d.In(1, bits);
  // An op that has just fetched the source, such as a special register, can put it in its place.
  if (d.program.ops.size() == count) return d.Move(result, source, bits);
  DCHECK(d.program.ops.back().slots[0] == source);
  d.program.ops.back().slots[0] = result;
}

void DecodeAddressConversion(Decoder& d) {
  const bool leaves_generic = d.Take("to");
  const uint64_t window = WindowOf(d.TakeSpace());
  d.Require(d.Take("u64"));
  const Slot result = d.Out(0, 64);
  const Slot source = d.In(1, 64);
  if (window == 0) return d.Move(result, source, 64);
  d.Apply<Sum>({result, source, d.Constant(leaves_generic ? -window : window, 64)});
}

void DecodeSpaceTest(Decoder& d) {
  const bool takes_any_block = d.instruction().Has(ptx::Modifier::kSharedCluster);
  const Space space = d.TakeSpace();
  d.Require(space != Space::kGeneric && space != Space::kConst);
  const auto is_in = +[](uint64_t address, uint32_t wanted, uint32_t limit) {
    const auto [found, offset] = FromGeneric(address);
    return found == static_cast<Space>(wanted) && (found != Space::kShared || offset <= limit);
  };
  const Slot limit = d.Constant(takes_any_block ? UINT32_MAX : kBlockSpan - 1, 32);
  d.ApplyRare(is_in,
              {d.Out(0, 1), d.In(1, 64), d.Constant(static_cast<uint32_t>(space), 32), limit});
}

const Op* MapToBlock(Warp& warp, const Op* op) {
  const auto map = [&](uint64_t address, uint32_t rank) {
    const uint64_t selector = rank == warp.block.rank ? 0 : (rank + 1) % 256;
    return (address & ~uint64_t{UINT32_MAX}) | selector * kBlockSpan | address % kBlockSpan;
  };
  ApplyToLanes<uint64_t>(warp, op, map, Source<uint64_t>(warp, op->slots[1]),
                         Source<uint32_t>(warp, op->slots[2]));
  return op + 1;
}

const Op* RankOfBlock(Warp& warp, const Op* op) {
  const auto rank = [&](uint32_t address) {
    return address < kBlockSpan ? warp.block.rank : address / kBlockSpan - 1;
  };
  ApplyToLanes<uint32_t>(warp, op, rank, Source<uint32_t>(warp, op->slots[1]));
  return op + 1;
}

void DecodeMapToBlock(Decoder& d) {
  d.Take("shared::cluster");
  const uint32_t bits = BitsOfType(d.TakeOneOf({"u32", "u64"}));
  d.Require(bits != 0);
  const Slot mapped = d.Emit(MapToBlock, {d.Temporary(64), d.In(1, 64), d.In(2, 32)}).slots[0];
  if (bits == 64) return d.Move(d.Out(0, 64), mapped, 64);
  d.Apply<Part<uint64_t>>({d.Out(0, 32), mapped, d.Constant(0, 32), d.Constant(UINT32_MAX, 32)});
}

void DecodeRankOfBlock(Decoder& d) {
  d.Take("shared::cluster");
  d.TakeOneOf({"u32", "u64"});
  d.Emit(RankOfBlock, {d.Out(0, 32), d.In(1, 32)});
}

constexpr Row kRows[] = {
    {"mov", DecodeMove},        {"cvta", DecodeAddressConversion}, {"isspacep", DecodeSpaceTest},
    {"mapa", DecodeMapToBlock}, {"getctarank", DecodeRankOfBlock},
};

}  // namespace

std::span<const Row> MoveInstructions() { return kRows; }

}  // namespace racecheck::execute
