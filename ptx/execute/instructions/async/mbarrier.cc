// Barriers in shared memory, which count arrivals and the bytes of copies.
#include "ptx/execute/instructions/async/mbarrier.h"

#include <algorithm>
#include <cstring>

#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

using ptx::Space;

constexpr int64_t kMostCounted = (1 << 20) - 1;
constexpr uint64_t kStepsOfASignal = 4;
constexpr AccessKind kKind = {AccessKind::Mode::kAtomic};

// Its eight bytes. The state that an arrival returns is a copy of them.
struct Mbarrier {
  uint64_t pending : 20;
  uint64_t expected : 20;
  int64_t bytes : 21;  // Still to come. They may come before they are expected.
  uint64_t parity : 1;
  uint64_t is_initialised : 2;
};

Mbarrier FromState(uint64_t state) { return std::bit_cast<Mbarrier>(state); }

void Require(const Access& access, bool holds, const char* otherwise) {
  if (!holds) access.warp.Fail(Ending::kUnsupported, otherwise, access.op, access.lane);
}

Mbarrier LoadFrom(const Access& access, const std::byte* place) {
  Mbarrier mbarrier;
  std::memcpy(&mbarrier, place, sizeof mbarrier);
  Require(access, mbarrier.is_initialised == 1, "a thread used an mbarrier that was not set up");
  return mbarrier;
}

struct Change {
  int64_t arrivals = 0;
  int64_t drops = 0;
  int64_t bytes = 0;
};

// Returns the state before.
uint64_t Apply(const Access& access, uint32_t address, const Change& change) {
  std::byte* const place = PlaceOfMbarrier(access, address);
  const Mbarrier before = LoadFrom(access, place);
  const int64_t pending = static_cast<int64_t>(before.pending) - change.arrivals;
  const int64_t expected = static_cast<int64_t>(before.expected) - change.drops;
  const int64_t bytes = before.bytes + change.bytes;
  Require(access, pending >= 0 && expected >= 0, "an mbarrier got more arrivals than it expected");
  Require(access, std::abs(bytes) <= kMostCounted, "an mbarrier's count of bytes overflowed");
  const bool completes = pending == 0 && bytes == 0;
  Mbarrier after = before;
  after.pending = completes ? expected : pending;
  after.expected = expected;
  after.bytes = bytes;
  after.parity ^= completes;
  std::memcpy(place, &after, sizeof after);
  if (completes) access.warp.monitor.MbarrierAt(place).Complete();
  access.warp.block.cluster.NoteArrival();
  return std::bit_cast<uint64_t>(before);
}

// In each of these ops, slot 0 is the result and slot 1 the source after the address.

const Op* Initialise(Warp& warp, const Op* op) {
  ForEachLane(warp.active, [&](int lane) {
    const Access access = {warp, op, lane, Space::kShared, op->kind};
    const uint32_t count = warp.At<uint32_t>(op->slots[1])[lane];
    Require(access, count != 0 && count <= kMostCounted, "an mbarrier's count is out of range");
    const Mbarrier mbarrier = {.pending = count, .expected = count, .is_initialised = 1};
    std::byte* const place =
        PlaceOfMbarrier(access, SharedAddressOf(access, op->details<Pointer>()));
    std::memcpy(place, &mbarrier, sizeof mbarrier);
    warp.monitor.SetUpMbarrier(warp, op, lane, place);
  });
  return op + 1;
}

// The change is `fixed`, and `each` for each one that the source counts.
struct Signal {
  Pointer mbarrier;
  Change fixed;
  Change each;
};

const Op* RunSignal(Warp& warp, const Op* op) {
  const Signal& signal = op->details<Signal>();
  uint64_t last = UINT64_MAX;
  ForEachLane(warp.active, [&](int lane) {
    const Access access = {warp, op, lane, Space::kShared, op->kind};
    const uint32_t address = SharedAddressOf(access, signal.mbarrier);
    if (std::exchange(last, address) != address) {
      const std::byte* const place = PlaceOfMbarrier(access, address);
      warp.monitor.UseMbarrier(warp, op, lane, place);
      if (op->engine == Engine::kCopies) warp.monitor.ArriveWithCopies(warp, place);
      warp.monitor.Arrive(warp, warp.monitor.MbarrierAt(place).arrived);
    }
    const int64_t count = warp.At<uint32_t>(op->slots[1])[lane];
    const Change change = {signal.fixed.arrivals + count * signal.each.arrivals,
                           signal.fixed.drops + count * signal.each.drops,
                           count * signal.each.bytes};
    const bool changes = change.arrivals != 0 || signal.each.bytes != 0;
    if (changes) warp.At<uint64_t>(op->slots[0])[lane] = Apply(access, address, change);
  });
  warp.extra_steps += kStepsOfASignal * std::popcount(warp.active);
  return op + 1;
}

// The source is the parity of the phase that should be over.
const Op* Test(Warp& warp, const Op* op) {
  Mask is_over = 0;
  uint64_t address = UINT64_MAX;  // Lanes mostly wait for the same one.
  uint32_t parity = 0;
  uint64_t seen = 0;
  const std::byte* unpassed = nullptr;
  ForEachLane(warp.active, [&](int lane) {
    const Access access = {warp, op, lane, Space::kShared, op->kind};
    const uint32_t own = SharedAddressOf(access, op->details<Pointer>());
    if (std::exchange(address, own) != own) {
      unpassed = PlaceOfMbarrier(access, own);
      parity = LoadFrom(access, unpassed).parity;
      warp.monitor.UseMbarrier(warp, op, lane, unpassed);
      seen = seen * 31 + own + parity;
    }
    is_over |= ((warp.At<uint32_t>(op->slots[1])[lane] ^ parity) & 1) << lane;
    if ((is_over >> lane & 1) == 0 || unpassed == nullptr) return;
    warp.monitor.Pass(warp, warp.monitor.MbarrierAt(std::exchange(unpassed, nullptr)).passed);
  });
  Commit(warp, op->slots[0], is_over);
  warp.NotePoll(op, address, seen << kLanes | is_over);
  if (is_over != warp.active) warp.block.cluster.NoteFailedWait(warp, op);
  warp.extra_steps += std::popcount(warp.active) / 2;
  return op + 1;
}

uint32_t ParityOf(uint64_t state) { return FromState(state).parity; }
uint32_t PendingCountOf(uint64_t state) { return FromState(state).pending; }

Pointer TakeAddress(Decoder& d, size_t index) {
  const Space space = d.TakeSpace();
  d.Require(space == Space::kShared || space == Space::kGeneric);
  return d.AddressOf(d.operand(index), space);
}

template <typename Details>
void Emit(Decoder& d, Handler handler, Slot result, Slot source, const Details& details) {
  Op& op = d.Emit(handler, {result, source});
  op.kind = d.IndexOf(kKind);
  op.more = d.Keep(details);
}

void DecodeArrival(Decoder& d, bool drops) {
  const Change arrival = {.arrivals = 1, .drops = drops};
  const bool expects = d.Take("expect_tx");
  const bool needs_count = expects || d.Take("noComplete");
  const Slot count = needs_count || d.operand_count() > 2 ? d.In(2, 32) : d.Constant(1, 32);
  const Pointer mbarrier = TakeAddress(d, 1);
  Emit(d, RunSignal, d.Out(0, 64), count,
       expects ? Signal{mbarrier, arrival, {.bytes = 1}} : Signal{mbarrier, {}, arrival});
}

// A `try_wait` never suspends its thread, as if its time limit were zero.
void DecodeTest(Decoder& d) {
  const Slot parity = d.Take("parity")
                          ? d.In(2, 32)
                          : d.ApplyRare(ParityOf, {d.Temporary(32), d.In(2, 64)}).slots[0];
  Emit(d, Test, d.Out(0, 1), parity, TakeAddress(d, 1));
}

void DecodeMbarrier(Decoder& d) {
  d.Require(d.Take("b64"));
  d.TakeOneOf({"relaxed", "acquire", "release"});
  d.TakeOneOf({"cta", "cluster"});
  if (d.Take("arrive")) return DecodeArrival(d, /*drops=*/false);
  if (d.Take("arrive_drop")) return DecodeArrival(d, /*drops=*/true);
  if (d.Take("test_wait") || d.Take("try_wait")) return DecodeTest(d);
  if (d.Take("pending_count")) return static_cast<void>(d.MapRare(PendingCountOf));
  const Pointer mbarrier = TakeAddress(d, 0);
  // Its state stays, for warps that on a GPU would have left their waits by now.
  if (d.Take("inval")) return;
  if (d.Take("init")) return Emit(d, Initialise, {}, d.In(1, 32), mbarrier);
  const bool expects = d.Take("expect_tx");
  d.Require(expects || d.Take("complete_tx"));
  Emit(d, RunSignal, d.Temporary(64), d.In(1, 32),
       Signal{mbarrier, {}, {.bytes = expects ? 1 : -1}});
}

constexpr Row kRows[] = {{"mbarrier", DecodeMbarrier}};

}  // namespace

std::byte* PlaceOfMbarrier(const Access& access, uint32_t address) {
  const Access shared = {access.warp, access.op, access.lane, Space::kShared, access.kind};
  return shared.Locate(address, sizeof(Mbarrier));
}

uint32_t SharedAddressOf(const Access& access, const Pointer& pointer) {
  const uint64_t address = AddressOfLane(access.warp, pointer, access.lane);
  if (pointer.space == Space::kShared) return address;
  const auto [space, offset] = FromGeneric(address);
  Require(access, pointer.space == Space::kGeneric && space == Space::kShared,
          "a thread gave an address outside shared memory where one inside is needed");
  return offset;
}

void CompleteBytes(const Access& access, uint32_t mbarrier, uint32_t bytes) {
  if (bytes != 0) Apply(access, mbarrier, {.bytes = -int64_t{bytes}});
}

void DecodeArrivalOfCopies(Decoder& d) {
  d.Require(d.Take("arrive") && d.Take("b64"));
  const Pointer mbarrier = TakeAddress(d, 0);
  // Without `noinc` it adds one to the pending count, which its copies, being over, take away
  // again.
  const Slot count = d.Constant(d.Take("noinc"), 32);
  d.engine = Engine::kCopies;
  Emit(d, RunSignal, d.Temporary(64), count, Signal{mbarrier, {}, {.arrivals = 1}});
}

void DecodeAsyncWrite(Decoder& d, DecodeInstruction decode_plain) {
  const bool signals = d.Take("mbarrier::complete_tx::bytes");
  decode_plain(d);
  if (!signals) return;
  const ptx::Instruction& write = d.instruction();
  Emit(d, RunSignal, d.Temporary(64), d.Constant(write.lanes * write.type.bits / 8, 32),
       Signal{d.AddressOf(d.operand(2), write.space), {}, {.bytes = -1}});
}

std::span<const Row> MbarrierInstructions() { return kRows; }

}  // namespace racecheck::execute
