// cp.async.bulk, cp.reduce.async.bulk and st.bulk, on runs of bytes.
#include "ptx/execute/instructions/async/bulk.h"

#include <cstring>
#include <vector>

#include "ptx/execute/instructions/async/mbarrier.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/observer.h"
#include "ptx/execute/races/monitor.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using Mode = AccessKind::Mode;

constexpr uint32_t kBulkAlignment = 16;
constexpr uint64_t kBytesOfAStep = 128;
constexpr uint64_t kStepsOfAnUpdate = 3;

struct Copy {
  Pointer destination;
  Pointer source;
  Slot size;
  uint32_t reads = 0;  // In Program::access_kinds. The op's own kind is that of its writes.
  std::optional<Update> update;
  std::optional<Delivery> delivery;  // Unless the destination is global.
};

std::vector<std::byte> ZeroedBytes(const Access& access, uint64_t size) {
  if (size > kMostBulkBytes) {
    access.warp.Fail(Ending::kUnsupported, "a bulk operation is larger than shared memory",
                     access.op, access.lane);
  }
  return std::vector<std::byte>(size);
}

const Op* RunCopy(Warp& warp, const Op* op) {
  const Copy& copy = op->details<Copy>();
  if (copy.delivery && warp.has_read_shared) return warp.EndTurn(op);  // As a store does.
  ForEachLane(warp.active, [&](int lane) {
    const Access reading = {warp, op, lane, copy.source.space, copy.reads};
    const Access writing = {warp, op, lane, copy.destination.space, op->kind};
    const uint64_t from = AddressOfLane(warp, copy.source, lane);
    const uint64_t to = AddressOfLane(warp, copy.destination, lane);
    std::vector<std::byte> bytes = ZeroedBytes(reading, warp.At<uint32_t>(copy.size)[lane]);
    RequireAligned(reading, from | to | bytes.size(), kBulkAlignment);
    reading.Read(from, bytes);
    const Update* update = copy.update ? &*copy.update : nullptr;
    if (copy.delivery) return copy.delivery->Make(writing, update, to, bytes);
    Put(writing, update, to, bytes);
  });
  return op + 1;
}

// Its size is in slot 0.
const Op* Clear(Warp& warp, const Op* op) {
  if (warp.has_read_shared) return warp.EndTurn(op);
  ForEachLane(warp.active, [&](int lane) {
    const Access access = {warp, op, lane, Space::kShared, op->kind};
    const uint32_t address = SharedAddressOf(access, op->details<Pointer>());
    const std::vector<std::byte> zeros = ZeroedBytes(access, warp.At<uint64_t>(op->slots[0])[lane]);
    RequireAligned(access, address | zeros.size(), sizeof(uint64_t));
    Put(access, nullptr, address, zeros);
  });
  return op + 1;
}

}  // namespace

void RequireAligned(const Access& access, uint64_t value, uint32_t alignment) {
  if (value % alignment == 0) return;
  access.warp.Fail(Ending::kMisaligned,
                   "a bulk copy was not aligned to " + std::to_string(alignment) + " bytes",
                   access.op, access.lane);
}

void Put(const Access& access, const Update* update, uint64_t address,
         std::span<const std::byte> bytes) {
  Warp& warp = access.warp;
  warp.extra_steps += 2 + bytes.size() / kBytesOfAStep;
  if (update == nullptr) return access.Write(address, bytes);
  for (size_t at = 0; at + update->size <= bytes.size(); at += update->size) {
    uint64_t operand = 0;
    std::memcpy(&operand, &bytes[at], update->size);
    std::byte* const place = access.LocateAndWatch(address + at, update->size);
    update->ApplyAt(place, operand);
    const bool is_global = reinterpret_cast<uintptr_t>(place) == address + at;
    if (is_global) warp.observer.CountAddend(access.kind, address + at);
    warp.extra_steps += kStepsOfAnUpdate;
  }
}

Delivery::Delivery(Decoder& d, size_t mbarrier_index)
    : mbarrier(d.AddressOf(d.operand(mbarrier_index), Space::kShared)) {
  d.Require(d.Take("mbarrier::complete_tx::bytes"));
  if (d.Take("multicast::cluster")) blocks = d.In(mbarrier_index + 1, 16);
}

void Delivery::Make(const Access& access, const Update* update, uint32_t address,
                    std::span<const std::byte> bytes) const {
  const uint32_t barrier = SharedAddressOf(access, mbarrier);
  const auto deliver = [&](uint32_t to, uint32_t told) {
    const std::byte* const place = PlaceOfMbarrier(access, told);
    access.warp.monitor.BeginBulkLoad(place);
    Put(access, update, to, bytes);
    access.warp.monitor.EndBulkLoad(place);
    CompleteBytes(access, told, bytes.size());
  };
  if (!blocks) return deliver(address, barrier);
  ForEachLane(access.warp.At<uint32_t>(*blocks)[access.lane] & UINT16_MAX, [&](uint32_t rank) {
    const uint32_t block = (rank + 1) * kBlockSpan;
    deliver(block + address % kBlockSpan, block + barrier % kBlockSpan);
  });
}

void DecodeBulkCopy(Decoder& d) {
  const Space to = d.TakeSpace();
  const Space from = d.TakeSpace();
  d.Require(to == Space::kGlobal || to == Space::kShared);
  d.Require(from == Space::kShared || (from == Space::kGlobal && to == Space::kShared));
  Copy copy = {.destination = d.AddressOf(d.operand(0), to),
               .source = d.AddressOf(d.operand(1), from),
               .size = d.In(2, 32),
               .reads = d.IndexOf({Mode::kRead})};
  d.Require(copy.destination.space == to && copy.source.space == from);
  d.Take("L2::cache_hint");
  if (d.Take("reduce")) copy.update.emplace(d);
  d.Require(!d.instruction().HasAny(ptx::Modifier::kCas, ptx::Modifier::kExch));
  if (to == Space::kShared) copy.delivery.emplace(d, 3);
  d.Require(copy.delivery || d.Take("bulk_group"));
  d.program.needs_one_host_thread |= copy.update && to == Space::kGlobal;
  d.engine = copy.delivery ? Engine::kBulkLoads : Engine::kBulkStores;
  Op& op = d.Emit(RunCopy);
  op.kind = d.IndexOf(copy.update ? copy.update->kind : AccessKind{Mode::kWrite});
  op.more = d.Keep(copy);
}

void DecodeBulkStore(Decoder& d) {
  d.Take("weak");
  const Space space = d.TakeSpace();
  d.Require((space == Space::kShared || space == Space::kGeneric) && d.Immediate(2) == 0);
  const Pointer destination = d.AddressOf(d.operand(0), space);
  Op& op = d.Emit(Clear, {d.In(1, 64)});
  op.kind = d.IndexOf({Mode::kWrite});
  op.more = d.Keep(destination);
}

}  // namespace racecheck::execute
