// cp.async.bulk.tensor and cp.reduce.async.bulk.tensor, which move tiles through a tensor map.
#include <algorithm>
#include <utility>
#include <vector>

#include "ptx/execute/instructions/async/bulk.h"
#include "ptx/execute/instructions/async/mbarrier.h"
#include "ptx/execute/instructions/async/tile.h"

namespace racecheck::execute {
namespace {

using ptx::Modifier;
using ptx::Space;
using Element = TensorMap::Element;
using Mode = AccessKind::Mode;

// The map gives the type of a reduction, so one is made ready for each that it may give.
struct Reduction {
  Element element;
  Update update;
  uint32_t kind;
};

struct TensorCopy {
  Pointer map;
  std::vector<Slot> corner;
  Pointer shared;
  uint32_t reads = 0;  // In Program::access_kinds. The op's own kind is that of plain writes.
  std::optional<Delivery> delivery;  // For a load.
  std::vector<Reduction> reductions;
};

void Load(const Access& reading, const TensorCopy& copy, const Tile& tile) {
  std::vector<std::byte> bytes(tile.size());
  tile.Fill(bytes);
  tile.ForEachRun(bytes, [&](uint64_t address, std::span<std::byte> run) {
    reading.Read(address, run);
    tile.Round(run);
  });
  const Access writing = {reading.warp, reading.op, reading.lane, Space::kShared, reading.op->kind};
  const uint32_t address = SharedAddressOf(writing, copy.shared);
  tile.Swizzle(bytes, address);
  copy.delivery->Make(writing, nullptr, address, bytes);
}

void Store(Access writing, const TensorCopy& copy, const Tile& tile, Element element) {
  const Update* update = nullptr;
  if (!copy.reductions.empty()) {
    const auto reduction = std::ranges::find(copy.reductions, element, &Reduction::element);
    if (reduction == copy.reductions.end()) {
      writing.warp.Fail(Ending::kUnsupported,
                        "racecheck does not interpret this reduction of a tensor of this type",
                        writing.op, writing.lane);
    }
    update = &reduction->update;
    writing.kind = reduction->kind;
  }
  std::vector<std::byte> bytes(tile.size());
  const Access reading = {writing.warp, writing.op, writing.lane, Space::kShared, copy.reads};
  const uint32_t shared = SharedAddressOf(reading, copy.shared);
  reading.Read(shared, bytes);
  writing.warp.extra_steps += bytes.size() / 256;
  tile.Swizzle(bytes, shared);
  tile.ForEachRun(bytes, [&](uint64_t address, std::span<std::byte> run) {
    Put(writing, update, address, run);
  });
}

void CopyForLane(Warp& warp, const Op* op, int lane) {
  const TensorCopy& copy = op->details<TensorCopy>();
  TensorMap map;
  const Access fetching = {warp, op, lane, copy.map.space, copy.reads};
  fetching.Read(AddressOfLane(warp, copy.map, lane), std::as_writable_bytes(std::span(&map, 1)));
  std::array<int32_t, TensorMap::kMostAxes> corner = {};
  for (size_t axis = 0; axis < copy.corner.size(); ++axis) {
    corner[axis] = static_cast<int32_t>(warp.At<uint32_t>(copy.corner[axis])[lane]);
  }
  const Access access = {warp, op, lane, Space::kGlobal, copy.delivery ? copy.reads : op->kind};
  const Tile tile(access, map, std::span(corner).first(copy.corner.size()));
  if (copy.delivery) return Load(access, copy, tile);
  if (std::ranges::min(corner) < 0) {
    warp.Fail(Ending::kUnsupported, "a tile was stored at a negative coordinate", op, lane);
  }
  Store(access, copy, tile, map.element);
}

const Op* RunTensorCopy(Warp& warp, const Op* op) {
  // A load gives way as a store to shared memory does.
  if (op->details<TensorCopy>().delivery && warp.has_read_shared) return warp.EndTurn(op);
  ForEachLane(warp.active, [&](int lane) { CopyForLane(warp, op, lane); });
  warp.extra_steps += 16 * static_cast<uint64_t>(std::popcount(warp.active));
  return op + 1;
}

std::vector<Element> ElementsFor(Modifier operation) {
  using enum Element;
  if (operation == Modifier::kAdd) return {kU32, kS32, kU64, kF32, kF16, kBf16};
  if (operation == Modifier::kInc || operation == Modifier::kDec) return {kU32};
  if (operation == Modifier::kMin || operation == Modifier::kMax) {
    return {kU32, kS32, kU64, kS64, kF16, kBf16};
  }
  return {kU32, kS32, kU64, kS64};
}

std::vector<Reduction> TakeReductions(Decoder& d) {
  d.Require(!d.instruction().HasAny(Modifier::kCas, Modifier::kExch));
  Update update(d, "u32");
  std::vector<Reduction> reductions;
  for (const Element element : ElementsFor(update.kind.operation)) {
    const ptx::Type type = TypeOfElement(element);
    update.kind.number = type.of;
    update.size = update.kind.element_bytes = type.bits / 8;
    reductions.push_back({element, update, d.IndexOf(update.kind)});
  }
  d.program.needs_one_host_thread = true;
  return reductions;
}

// The operand is  [map, {x, y}].
std::vector<Slot> TakeCorner(Decoder& d, const ptx::Operand& tensor) {
  const std::string_view rank = d.TakeOneOf({"1d", "2d", "3d", "4d", "5d"});
  d.Require(!rank.empty() && tensor.elements.size() == 2);
  const ptx::Operand& given = tensor.elements[1];
  std::vector<Slot> corner;
  if (given.kind != ptx::Operand::Kind::kVector) corner.push_back(d.In(given, 32));
  for (const ptx::Operand& coordinate : given.elements) corner.push_back(d.In(coordinate, 32));
  d.Require(std::ssize(corner) == rank[0] - '0');
  return corner;
}

}  // namespace

void DecodeTensorCopy(Decoder& d) {
  const Space to = d.TakeSpace();
  const Space from = d.TakeSpace();
  const bool loads = to == Space::kShared && from == Space::kGlobal;
  d.Require(loads || (to == Space::kGlobal && from == Space::kShared));
  TensorCopy copy = {.map = d.AddressOf(d.operand(loads), Space::kGeneric),
                     .corner = TakeCorner(d, d.operand(loads)),
                     .shared = d.AddressOf(d.operand(!loads), Space::kShared),
                     .reads = d.IndexOf({Mode::kRead})};
  d.Take("tile");
  d.Take("L2::cache_hint");
  d.Take("cta_group::1");
  if (loads) copy.delivery.emplace(d, 2);
  d.Require(loads || d.Take("bulk_group"));
  if (!loads && d.Take("reduce")) copy.reductions = TakeReductions(d);
  d.engine = loads ? Engine::kBulkLoads : Engine::kBulkStores;
  Op& op = d.Emit(RunTensorCopy);
  op.kind = d.IndexOf({Mode::kWrite});
  op.more = d.Keep(std::move(copy));
}

}  // namespace racecheck::execute
