// cp.async, by which each thread copies a few bytes from global to shared memory.
//
// The data of every asynchronous copy moves at once. Only the monitor waits for its group.
#include <cstring>

#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/async/bulk.h"
#include "ptx/execute/instructions/async/mbarrier.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/instructions/watching.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using Mode = AccessKind::Mode;

// Keeps the places of the destinations in slot 0, since those of the sources take their room.
const Op* KeepDestinations(Warp& warp, const Op* op) {
  std::array<uint64_t, kLanes> places = warp.places.addresses;
  if (warp.places.pattern == Places::Pattern::kContiguous) {
    for (uint64_t lane = 1; lane < kLanes; ++lane) places[lane] = places[0] + lane * op->size;
  }
  Commit(warp, op->slots[0], places);
  return op + 1;
}

// Serves the lanes whose sources, by slot 1, are short. They then go `immediate` ops on.
const Op* CopyParts(Warp& warp, const Op* op) {
  const uint32_t* sizes = warp.At<uint32_t>(op->slots[1]);
  Mask is_short = 0;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    is_short |= sizes[lane] != op->size ? kLaneBits<Mask>[lane] : 0;
  }
  is_short &= warp.active;
  ForEachLane(is_short, [&](int lane) {
    if (sizes[lane] > op->size) {
      warp.Fail(Ending::kUnsupported, "the source of a `cp.async` is larger than the copy", op,
                lane);
    }
    auto* const place = reinterpret_cast<std::byte*>(warp.At<uint64_t>(op->slots[0])[lane]);
    std::memset(place, 0, op->size);
    const Pointer& source = op->details<Pointer>();
    const Access access = {warp, op, lane, source.space, op->kind};
    access.Read(AddressOfLane(warp, source, lane), {place, sizes[lane]});
  });
  warp.extra_steps += std::popcount(is_short) / 2;
  return warp.Branch(is_short, op + op->immediate, op + 1);
}

template <uint32_t kSize>
const Op* CopyWhole(Warp& warp, const Op* op) {
  const uint64_t* destinations = warp.At<uint64_t>(op->slots[0]);
  ForEachLane(warp.active, [&](int lane) {
    // Two strays of a lane have one place.
    std::memmove(reinterpret_cast<void*>(destinations[lane]), warp.places.Of(lane, kSize), kSize);
  });
  warp.extra_steps += 8;
  return op + 1;
}

// Makes the destinations in slot 0 the warp's places again, but for strays.
const Op* RestoreDestinations(Warp& warp, const Op* op) {
  Places& places = warp.places;
  std::copy_n(warp.At<uint64_t>(op->slots[0]), kLanes, places.addresses.begin());
  places.pattern = Places::Pattern::kScattered;
  places.global_lanes = places.shared_lanes = 0;
  const std::span shared(warp.block.cluster.shared);
  ForEachLane(warp.active, [&](int lane) {
    const uint64_t offset = places.addresses[lane] - reinterpret_cast<uintptr_t>(shared.data());
    places.shared_lanes |= Mask{offset < shared.size_bytes()} << lane;
  });
  return op + 1;
}

const Op* CommitGroup(Warp& warp, const Op* op) {
  warp.monitor.Commit(warp, op->engine);
  return op + 1;
}

const Op* FinishBulkStores(Warp& warp, const Op* op) {
  warp.monitor.FinishBulkStores(warp, op->immediate);
  return op + 1;
}

const Op* AwaitGroups(Warp& warp, const Op* op) {
  warp.monitor.Await(warp, op->engine, op->immediate);
  return op + 1;
}

uint32_t SizeUnless(bool ignores, uint32_t size) { return ignores ? 0 : size; }

// The fourth operand is a count of bytes, or a predicate that stands for none.
Slot SourceSize(Decoder& d, uint32_t size) {
  const ptx::Operand& operand = d.operand(3);
  const bool is_predicate = operand.kind == ptx::Operand::Kind::kRegister &&
                            d.routine().registers.by_index[operand.index].lane_bits == 1;
  if (!is_predicate) return d.In(operand, 32);
  return d.Apply<SizeUnless>({d.Temporary(32), d.In(operand, 1), d.Constant(size, 32)}).slots[0];
}

void DecodeThreadCopy(Decoder& d) {
  d.Require(!d.TakeOneOf({"ca", "cg"}).empty());
  d.Require(d.TakeSpace() == Space::kShared && d.TakeSpace() == Space::kGlobal);
  d.TakeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  const size_t count = d.operand_count() - d.Take("L2::cache_hint");
  const int64_t size = d.Immediate(2);
  d.Require((count == 3 || count == 4) && (size == 4 || size == 8 || size == 16));
  const Pointer destination = d.AddressOf(d.operand(0), Space::kShared);
  const Pointer source = d.AddressOf(d.operand(1), Space::kGlobal);
  d.Require(destination.space == Space::kShared && source.space == Space::kGlobal);
  const Slot whole = d.Constant(size, 32);
  const Slot sizes = count == 4 ? SourceSize(d, size) : whole;
  const Slot destinations = d.Temporary(64);

  d.engine = Engine::kCopies;
  EmitLocate(d, destination, size, {Mode::kWrite});
  d.EmitFast<KeepDestinations>({destinations}).size = size;
  std::vector<Op>& ops = d.program.ops;
  const size_t parts = ops.size();
  if (sizes != whole) {
    Op& op = d.EmitFast<CopyParts>({destinations, sizes});
    op.size = size;
    op.kind = d.IndexOf({Mode::kRead});
    op.more = d.Keep(source);
  }
  EmitLocate(d, source, size, {Mode::kRead});
  d.Emit(size == 4 ? CopyWhole<4> : size == 8 ? CopyWhole<8> : CopyWhole<16>, {destinations});
  if (sizes != whole) ops[parts].immediate = ops.size() - parts;
  d.Emit(RestoreDestinations, {destinations});
  EmitWatch(d, Space::kShared, size, {Mode::kWrite});
}

void DecodeCopy(Decoder& d) {
  d.Require(d.Take("async"));
  const bool is_bulk = d.Take("bulk");
  const Engine engine = is_bulk ? Engine::kBulkStores : Engine::kCopies;
  if (d.Take("commit_group")) return EmitCommit(d, engine);
  if (d.Take("wait_group")) {
    if (is_bulk && !d.Take("read")) d.Emit(FinishBulkStores, {}, d.Immediate(0));
    return EmitAwait(d, engine, d.Immediate(0));
  }
  if (d.Take("wait_all")) {
    EmitCommit(d, engine);
    return EmitAwait(d, engine, 0);
  }
  if (!is_bulk) return d.Take("mbarrier") ? DecodeArrivalOfCopies(d) : DecodeThreadCopy(d);
  if (!d.Take("prefetch")) return d.Take("tensor") ? DecodeTensorCopy(d) : DecodeBulkCopy(d);
  while (!d.TakeStartingWith("").empty()) continue;  // It steers only a cache.
}

constexpr Row kRows[] = {{"cp", DecodeCopy}};

}  // namespace

void EmitCommit(Decoder& d, Engine engine) {
  d.engine = engine;
  d.Emit(CommitGroup);
}

void EmitAwait(Decoder& d, Engine engine, int64_t pending) {
  d.engine = engine;
  d.Emit(AwaitGroups, {}, pending);
}

std::span<const Row> CopyInstructions() { return kRows; }

}  // namespace racecheck::execute
