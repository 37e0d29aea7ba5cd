// Loads and stores.
#include <cstring>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/instructions/watching.h"

namespace racecheck::execute {
namespace {

using Pattern = Places::Pattern;

// Device memory holds any type. Reading it in place is faster than a copy to the stack.
template <typename Value>
struct [[gnu::may_alias]] Aliasing {
  Value value;
};

template <typename Value>
Value LoadFrom(uint64_t address) {
  Value value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

template <typename Value>
void StoreTo(uint64_t address, Value value) {
  std::memcpy(reinterpret_cast<void*>(address), &value, sizeof value);
}

template <typename Value, int kCount>
const Op* Load(Warp& warp, const Op* op) {
  const auto& addresses = warp.places.addresses;
  const Pattern pattern = warp.places.pattern;
  std::array<std::array<LaneOf<Value>, kLanes>, kCount> values;
  const uint64_t first = addresses[0];
  if (pattern == Pattern::kContiguous) {
    const auto* run = reinterpret_cast<const Aliasing<Value>*>(first);
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) values[i][lane] = ToLane(run[lane * kCount + i].value);
    }
  } else if (pattern == Pattern::kUniform) {
    for (int i = 0; i < kCount; ++i)
      values[i].fill(ToLane(LoadFrom<Value>(first + i * sizeof(Value))));
  } else {
#pragma GCC unroll 8
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) {
        values[i][lane] = ToLane(LoadFrom<Value>(addresses[lane] + i * sizeof(Value)));
      }
    }
  }
  const Slot* slots = kCount <= 4 ? op->slots.data() : op->details<std::vector<Slot>>().data();
  for (int i = 0; i < kCount; ++i) Commit(warp, slots[i], values[i]);
  return op + 1;
}

template <typename Value, int kCount>
const Op* Store(Warp& warp, const Op* op) {
  const Slot* slots = kCount <= 4 ? op->slots.data() : op->details<std::vector<Slot>>().data();
  std::array<const LaneOf<Value>*, kCount> sources;
  for (int i = 0; i < kCount; ++i) sources[i] = warp.At<LaneOf<Value>>(slots[i]);
  if (warp.places.pattern == Pattern::kContiguous) {
    Value run[kLanes * kCount];
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 8
      for (int i = 0; i < kCount; ++i) run[lane * kCount + i] = sources[i][lane];
    }
    std::memcpy(reinterpret_cast<void*>(warp.places.addresses[0]), run, sizeof run);
    return op + 1;
  }
  ForEachLane(warp.active, [&](int lane) {
    const uint64_t address = warp.places.addresses[lane];
    for (int i = 0; i < kCount; ++i) StoreTo<Value>(address + i * sizeof(Value), sources[i][lane]);
  });
  return op + 1;
}

// What loads and stores have in common.
struct Transfer {
  Transfer(Decoder& d, AccessKind::Mode mode) : kind{mode}, space(d.TakeSpace()) {
    d.Take("weak");
    // With `cv` it reads anew each time, so kernels poll with that too.
    while (d.Take("volatile") || d.Take("cv")) {
      kind = {mode, AccessKind::Strength::kVolatile, Scope::kSystem};
    }
    if (d.TakeOrder(kind)) kind.strength = AccessKind::Strength::kOrdered;
    d.TakeScope(kind);
    if (mode == AccessKind::Mode::kRead) NotePurpose(d);
    d.Take("mmio");
    d.Take("nc");
    d.TakeOneOf({"ca", "cg", "cs", "lu", "wb", "wt"});
    while (!d.TakeStartingWith("L1::").empty() || !d.TakeStartingWith("L2::").empty()) continue;
    const std::string_view vector = d.TakeOneOf({"v2", "v4", "v8"});
    count = vector.empty() ? 1 : vector[1] - '0';
    const std::string_view name = d.TakeType();
    bits = ptx::TypeOf(name).bits;
    is_signed = ptx::TypeOf(name).is_signed();
    d.Require(bits >= 8 && bits <= 128 && (bits < 128 || count == 1));
  }

  uint32_t size() const { return count * bits / 8; }

  void NotePurpose(Decoder& d) {
    if (space == ptx::Space::kParam || space == ptx::Space::kLocal || space == ptx::Space::kConst) {
      return;
    }
    kind.is_data =
        kind.strength == AccessKind::Strength::kVolatile && d.purposes->IsData(d.index());
    d.program.has_volatile_data |= kind.is_data;
    // Any value will do as a guess, so that load is as good as a relaxed one.
    if (!kind.is_strong() && d.purposes->IsGuess(d.index())) {
      kind = {kind.mode, AccessKind::Strength::kOrdered, Scope::kSystem};
    }
  }

  AccessKind kind;
  ptx::Space space;
  uint32_t count;
  uint32_t bits;
  bool is_signed;
};

template <bool kLoads, typename Value>
void EmitTransfer(Decoder& d, std::vector<Slot> slots) {
  const auto emit = [&]<int kCount>() {
    if constexpr (kLoads) {
      std::ranges::copy(slots, d.EmitFast<Load<Value, kCount>>().slots.begin());
    } else {
      std::ranges::copy(slots, d.EmitFast<Store<Value, kCount>>().slots.begin());
    }
  };
  if (slots.size() == 1) return emit.template operator()<1>();
  if (slots.size() == 2) return emit.template operator()<2>();
  if (slots.size() == 4) return emit.template operator()<4>();
  if constexpr (sizeof(Value) == 4) {
    d.Emit(kLoads ? Load<Value, 8> : Store<Value, 8>).more = d.Keep(std::move(slots));
  } else {
    d.Refuse();
  }
}

template <bool kLoads>
void EmitTransfer(Decoder& d, const Transfer& transfer, const std::vector<Slot>& slots) {
  const uint32_t bits = transfer.bits;
  if (bits >= 64) return EmitTransfer<kLoads, uint64_t>(d, slots);
  if (bits == 32) return EmitTransfer<kLoads, uint32_t>(d, slots);
  if constexpr (kLoads) {
    if (transfer.is_signed && bits == 16) return EmitTransfer<true, int16_t>(d, slots);
    if (transfer.is_signed) return EmitTransfer<true, int8_t>(d, slots);
  }
  if (bits == 16) return EmitTransfer<kLoads, uint16_t>(d, slots);
  EmitTransfer<kLoads, uint8_t>(d, slots);
}

template <bool kLoads>
void DecodeTransfer(Decoder& d) {
  const Transfer transfer(d, kLoads ? AccessKind::Mode::kRead : AccessKind::Mode::kWrite);
  const uint32_t bits = transfer.bits;
  std::vector<Slot> slots;
  for (const ptx::Operand* element : d.Elements(kLoads ? 0 : 1, transfer.count)) {
    slots.push_back(kLoads ? d.Out(*element, bits, transfer.is_signed) : d.In(*element, bits));
  }
  if (bits == 128) slots.push_back(UpperHalf(slots[0]));
  const Pointer pointer = d.AddressOf(d.operand(kLoads ? 1 : 0), transfer.space);
  const bool loads_word = kLoads && slots.size() == 1 && (bits >= 32 || !transfer.is_signed);
  if (loads_word && (bits == 16 || bits == 32) && pointer.space == ptx::Space::kGlobal &&
      !transfer.kind.is_strong()) {
    EmitShortcut(d, slots[0], transfer.size());
  }
  EmitLocate(d, pointer, transfer.size(), transfer.kind);
  EmitTransfer<kLoads>(d, transfer, slots);
  EmitWatch(d, pointer.space, transfer.size(), transfer.kind,
            loads_word ? std::optional(slots[0]) : std::nullopt);
}

void DecodeStore(Decoder& d) {
  if (d.Take("async")) return DecodeAsyncWrite(d, DecodeTransfer<false>);
  if (d.Take("bulk")) return DecodeBulkStore(d);
  DecodeTransfer<false>(d);
}

// It counts as a write of values that are not determined, so the old ones will do.
void DecodeDiscard(Decoder& d) {
  constexpr uint32_t kLineBytes = 128;
  constexpr uint32_t kPartBytes = 32;
  d.Require(d.Take("L2") && d.Immediate(1) == kLineBytes);
  Pointer part = d.AddressOf(d.operand(0), d.TakeSpace());
  for (uint32_t done = 0; done < kLineBytes; done += kPartBytes) {
    EmitLocate(d, part, kPartBytes, {AccessKind::Mode::kWrite});
    EmitWatch(d, part.space, kPartBytes, {AccessKind::Mode::kWrite});
    part.offset = static_cast<int64_t>(part.offset + uint64_t{kPartBytes});
  }
}

constexpr Row kRows[] = {
    {"discard", DecodeDiscard},
    {"ld", DecodeTransfer<true>},
    {"ldu", DecodeTransfer<true>},
    {"st", DecodeStore},
};

}  // namespace

std::span<const Row> MemoryInstructions() { return kRows; }

}  // namespace racecheck::execute
