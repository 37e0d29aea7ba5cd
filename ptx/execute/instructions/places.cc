#include "ptx/execute/instructions/places.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "ptx/execute/cluster.h"
#include "ptx/execute/instructions/watching.h"
#include "ptx/execute/observer.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using Mode = AccessKind::Mode;
using Pattern = Places::Pattern;

// Reading a closed window takes system calls.
constexpr uint64_t kStepsOfAPeek = 256;

// Some bytes that lie together in the host's memory. Null for a stray.
struct Piece {
  std::byte* place = nullptr;
  uint64_t size = 0;
  // Each is the access's lane, if its bytes are there and may race.
  Mask global_lanes = 0;
  Mask shared_lanes = 0;
};

const AccessKind& KindOf(const Access& access) {
  return access.warp.program.access_kinds[access.kind];
}

Piece NoteStray(const Access& access, Stray stray, uint64_t size) {
  stray.size = std::min<uint64_t>(size, UINT32_MAX);
  stray.writes = KindOf(access).mode != Mode::kRead;
  if (access.warp.observer.WantsStrayOf(access.op, access.warp.block.id)) {
    stray.by = access.warp.PositionOf(access.op, access.lane);
    access.warp.observer.AddStray(access.op, std::move(stray));
  }
  return {nullptr, size};
}

// Null for a stray.
const Window* WindowAt(const Access& access, uint64_t address) {
  Observer& observer = access.warp.observer;
  const Window& window = observer.WindowFor(access.kind, address);
  if (window.kind == access.kind && window.Holds(address, 1)) return &window;
  const Observer::Verdict verdict = observer.Admit(access.kind, address);
  if (verdict == Observer::Verdict::kUnknown) throw Stop{Ending::kUnknownInput};
  return verdict == Observer::Verdict::kFit ? &window : nullptr;
}

// The first piece of the bytes, which it records.
Piece FindGlobal(const Access& access, uint64_t address, uint64_t size) {
  const Window* window = WindowAt(access, address);
  if (window == nullptr) return NoteStray(access, {.address = address}, size);
  size = std::min(size, window->end - address);
  window->bitmap->Set(address, size);
  const Mask lanes = Mask{window->is_watched} << access.lane;
  if (!window->is_closed) return {reinterpret_cast<std::byte*>(address), size, lanes};
  size = std::min<uint64_t>(size, sizeof(uint64_t));
  const uint64_t word = access.warp.block.cluster.grid.device->Peek(address, size);
  access.warp.extra_steps += kStepsOfAPeek;
  return {static_cast<std::byte*>(std::memcpy(access.warp.observer.peeked.bytes, &word, size)),
          size, lanes};
}

Piece Find(const Access& access, uint64_t address, uint64_t size) {
  Warp& warp = access.warp;
  const auto [space, offset] =
      access.space == Space::kGeneric ? FromGeneric(address) : std::pair(access.space, address);
  warp.places.has_global |= space == Space::kGlobal;
  if (space == Space::kGlobal) return FindGlobal(access, offset, size);
  const auto within = [&, space = space](std::byte* start, uint64_t bytes, uint64_t at) {
    if (at < bytes && size <= bytes - at) return Piece{start + at, size};
    return NoteStray(access, {.space = space, .address = at, .space_bytes = bytes}, size);
  };
  Cluster& cluster = warp.block.cluster;
  if (space == Space::kLocal)
    return within(warp.LocalOf(access.lane), warp.program.local_bytes, offset);
  if (space == Space::kParam) {
    const std::string& parameters = cluster.grid.parameters;
    const uint64_t usable = KindOf(access).mode == Mode::kRead ? parameters.size() : 0;
    return within(reinterpret_cast<std::byte*>(const_cast<char*>(parameters.data())), usable,
                  offset);
  }
  warp.has_read_shared |= KindOf(access).mode == Mode::kRead;
  const uint64_t selector = offset / kBlockSpan;
  const bool is_other = selector != 0 && selector <= cluster.blocks.size();
  Block& block = is_other ? cluster.blocks[selector - 1] : warp.block;
  const uint64_t own = is_other ? offset % kBlockSpan : offset;
  Piece piece = within(block.SharedAt(kSharedBegin), cluster.grid.shared_bytes, own - kSharedBegin);
  piece.shared_lanes = Mask{piece.place != nullptr} << access.lane;
  return piece;
}

// Tells the monitor of a piece that has been read or written.
void WatchPiece(const Access& access, const Piece& piece) {
  if ((piece.global_lanes | piece.shared_lanes) == 0) return;
  std::array<uint64_t, kLanes> addresses;
  addresses.fill(reinterpret_cast<uintptr_t>(piece.place));
  const Touch touch = {access.op, access.kind, static_cast<uint32_t>(piece.size),
                       Mask{1} << access.lane, addresses};
  if (piece.global_lanes != 0) return access.warp.monitor.TouchGlobal(access.warp, touch);
  access.warp.monitor.TouchShared(access.warp, touch, KindOf(access).mode != Mode::kRead);
}

template <typename Visit>
void ReadPieces(const Access& access, uint64_t address, std::span<std::byte> bytes,
                const Visit& visit) {
  while (!bytes.empty()) {
    const Piece piece = Find(access, address, bytes.size());
    if (piece.place != nullptr) std::memcpy(bytes.data(), piece.place, piece.size);
    if (piece.place == nullptr) std::memset(bytes.data(), 0, piece.size);
    visit(piece);
    address += piece.size;
    bytes = bytes.subspan(piece.size);
  }
}

// An aligned access, as one piece that always has a place.
Piece FindWhole(const Access& access, uint64_t address, uint32_t size) {
  Warp& warp = access.warp;
  if (address % size != 0) {
    warp.Fail(Ending::kMisaligned, "an access of " + std::to_string(size) + " bytes was misaligned",
              access.op, access.lane);
  }
  const Piece piece = Find(access, address, size);
  const bool is_peeked = piece.place == warp.observer.peeked.bytes;
  if (piece.place != nullptr && piece.size == size && !is_peeked) return piece;
  std::byte* const scratch = warp.observer.scratch[access.lane].bytes;
  ReadPieces(access, address, {scratch, size}, [](const Piece&) {});
  return {scratch, size, is_peeked ? piece.global_lanes : 0};
}

bool HasWideAddresses(Space space) { return space == Space::kGlobal || space == Space::kGeneric; }

[[gnu::noinline]] const Op* LocateEach(Warp& warp, const Op* op, Space space) {
  Places& places = warp.places;
  places.pattern = Pattern::kScattered;
  places.has_global = false;
  places.global_lanes = places.shared_lanes = 0;
  places.addresses.fill(reinterpret_cast<uintptr_t>(warp.observer.peeked.bytes));
  ForEachLane(warp.active, [&](int lane) {
    const uint64_t address = AddressOfLane(warp, {space, op->slots[0], op->immediate}, lane);
    const Access access = {warp, op, lane, space, op->kind};
    const Piece piece = FindWhole(access, address, op->size);
    places.addresses[lane] = reinterpret_cast<uintptr_t>(piece.place);
    places.global_lanes |= piece.global_lanes;
    places.shared_lanes |= piece.shared_lanes;
  });
  const AccessKind& kind = warp.program.access_kinds[op->kind];
  if (kind.mode == Mode::kRead && !kind.is_strong()) WatchPlaces(warp, op);
  return op + 1;
}

template <Space kSpace>
const Op* LocateSlowly(Warp& warp, const Op* op) {
  return LocateEach(warp, op, kSpace);
}

// The addresses of an op's lanes. An inactive lane has that of the first active one.
template <typename Address>
struct Addresses {
  Addresses(const Warp& warp, const Op* op) : size(op->size) {
    const Address* bases = warp.At<Address>(op->slots[0]);
    const auto offset = static_cast<Address>(op->immediate);
    const Address active = warp.active;
    first = bases[std::countr_zero(warp.active)] + offset;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const Address own = bases[lane] + offset;
      all[lane] = (active & kLaneBits<Address>[lane]) != 0 ? own : first;
    }
  }

  // Of addresses that follow each other at that distance.
  bool Step(int shift) const {
    Address differences = 0;
    for (Address lane = 0; lane < kLanes; ++lane)
      differences |= all[lane] ^ (first + (lane << shift));
    return differences == 0;
  }

  bool Match(const Shape& shape) const {
    uint64_t differences = shape.size ^ size;
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      differences |= (all[lane] - first) ^ shape.offsets[lane];
    return differences == 0;
  }

  void Describe(Shape& shape) const {
    for (uint32_t lane = 0; lane < kLanes; ++lane) shape.offsets[lane] = all[lane] - first;
    shape.size = size;
    shape.is_analysed = false;
  }

  // Whether each is aligned and has its bytes in [begin, begin + bytes).
  bool Fit(Address begin, Address bytes) const {
    // An offset in range, and the room after it, both have their highest bit clear.
    constexpr Address kHighest = ~(~Address{0} >> 1);
    Address faults = 0;
    for (const Address address : all) {
      const Address offset = address - begin;
      faults |= ((offset | (bytes - size - offset)) & kHighest) | (address & (size - 1));
    }
    return faults == 0;
  }

  const Address size;
  Address first;
  std::array<Address, kLanes> all;
};

void Record(Bitmap& bitmap, const std::array<uint64_t, kLanes>& addresses, uint32_t size) {
  // Neighbours mostly share a word, which is then written once.
  uint64_t address = addresses[0];
  uint64_t bits = 0;
  for (const uint64_t next : addresses) {
    if ((next ^ address) >= 64) {
      bitmap.WordOf(address) |= std::exchange(bits, 0);
      address = next;
    }
    bits |= Bitmap::BitsOf(next, size);
  }
  bitmap.WordOf(address) |= bits;
}

const Op* LeaveGlobal(Warp& warp, const Op* op, const Window& window) {
  if (!window.is_watched) return op + 1;
  warp.places.global_lanes = warp.active;
  warp.places.shared_lanes = 0;
  if (warp.program.access_kinds[op->kind].mode == Mode::kRead) WatchPlaces(warp, op);
  return op + 1;
}

template <Space kSpace>
const Op* LocateGlobal(Warp& warp, const Op* op) {
  const Addresses<uint64_t> addresses(warp, op);
  const uint64_t first = addresses.first;
  const Window& window = warp.observer.WindowFor(op->kind, first);
  if (window.kind != op->kind || (first & (op->size - 1)) != 0) return LocateEach(warp, op, kSpace);
  Places& places = warp.places;
  places.addresses = addresses.all;
  places.pattern = Pattern::kScattered;
  Shape& shape = warp.observer.ShapeFor(static_cast<uint32_t>(op->slots[1]), warp.active);
  // A shape that comes only once is not worth analysing.
  if (!addresses.Match(shape)) {
    addresses.Describe(shape);
  } else if (!shape.is_analysed) {
    shape.Analyse();
  }
  if (shape.is_analysed && shape.is_usable && shape.span <= Shape::kMostCompactBytes) {
    const uint64_t lowest = first + shape.lowest;
    if (!window.Holds(lowest, shape.span)) return LocateEach(warp, op, kSpace);
    window.bitmap->Set(lowest, shape);
    places.pattern = shape.pattern;
    return LeaveGlobal(warp, op, window);
  }
  if (!addresses.Fit(window.begin, window.end - window.begin)) return LocateEach(warp, op, kSpace);
  Record(*window.bitmap, places.addresses, op->size);
  return LeaveGlobal(warp, op, window);
}

// What a permutation of two vectors picks from.
constexpr uint64_t kPermutedBytes = 128;
constexpr uint64_t kBytesAhead = 2048;

template <typename Value>
void Gather(uint64_t lowest, const Shape& shape, std::array<uint32_t, kLanes>& values) {
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const uint64_t address = lowest + 2 * shape.pairs[lane * sizeof(Value) / 2];
    Value value;
    std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
    values[lane] = value;
  }
}

#if defined(__x86_64__) && !defined(RACECHECK_PORTABLE_ONLY)
// It reads the whole span, rounded up to kPermutedBytes.
template <typename Value>
[[gnu::target("avx512f,avx512bw")]] void Permute(uint64_t lowest, const Shape& shape,
                                                 std::array<uint32_t, kLanes>& values) {
  constexpr size_t kVectors = sizeof(Value) / 2;
  __m512i picked[kVectors] = {};
  for (uint64_t offset = 0; offset < shape.span; offset += kPermutedBytes) {
    const auto* const part = reinterpret_cast<const __m512i*>(lowest + offset);
    const __m512i first = _mm512_set1_epi16(static_cast<int16_t>(offset / 2));
    for (size_t i = 0; i < kVectors; ++i) {
      const __m512i pairs = _mm512_load_si512(&shape.pairs[i * kLanes]);
      const __m512i found =
          _mm512_permutex2var_epi16(_mm512_loadu_si512(part), pairs, _mm512_loadu_si512(part + 1));
      picked[i] = _mm512_mask_mov_epi16(picked[i], _mm512_cmpge_epu16_mask(pairs, first), found);
    }
  }
  __m512i low = picked[0];
  __m512i high = picked[kVectors - 1];
  if constexpr (kVectors == 1) {
    low = _mm512_maskz_cvtepu16_epi32(UINT16_MAX,
                                      _mm512_maskz_extracti64x4_epi64(UINT8_MAX, high, 0));
    high = _mm512_maskz_cvtepu16_epi32(UINT16_MAX,
                                       _mm512_maskz_extracti64x4_epi64(UINT8_MAX, high, 1));
  }
  _mm512_storeu_si512(values.data(), low);
  _mm512_storeu_si512(&values[kLanes / 2], high);
}
#endif

// Most loads have the shape that they had last time, and are of memory that the kernel only reads.
template <auto kGather>
const Op* TakeShortcut(Warp& warp, const Op* op) {
  const Op* const locate = op + 1;
  const uint64_t* const bases = warp.At<uint64_t>(locate->slots[0]);
  const uint64_t first = bases[std::countr_zero(warp.active)] + locate->immediate;
  const Window& window = warp.observer.WindowFor(locate->kind, first);
  const Shape& shape = warp.observer.ShapeFor(static_cast<uint32_t>(locate->slots[1]), warp.active);
  const uint64_t lowest = first + shape.lowest;
  if (window.is_watched || window.kind != locate->kind || (first & (locate->size - 1)) != 0 ||
      !shape.is_analysed || !shape.is_usable || shape.span > Shape::kMostCompactBytes ||
      !window.Holds(lowest, (shape.span + kPermutedBytes - 1) & -kPermutedBytes) ||
      !Addresses<uint64_t>(warp, locate).Match(shape)) {
    return locate;
  }
  // The host's own prefetcher loses track of a walk through memory that is this slow.
  for (uint64_t offset = 0; offset < shape.span; offset += sizeof(CacheLine)) {
    __builtin_prefetch(reinterpret_cast<const void*>(lowest + offset + kBytesAhead));
  }
  std::array<uint32_t, kLanes> values;
  kGather(lowest, shape, values);
  Commit(warp, op->slots[0], values);
  window.bitmap->Set(lowest, shape);
  return op + 3;
}

template <typename Value>
Handler ShortcutFor(Simd simd) {
#if defined(__x86_64__) && !defined(RACECHECK_PORTABLE_ONLY)
  if (simd == Simd::kAvx512) return WithAvx512<TakeShortcut<Permute<Value>>>;
#endif
  return Vectorised<TakeShortcut<Gather<Value>>>(simd);
}

template <Mode kMode>
const Op* LocateShared(Warp& warp, const Op* op) {
  // Kernels lack barriers that GPUs forgive, since their warps keep roughly in step. So before a
  // warp overwrites shared memory, the others get to read what it has.
  if (kMode != Mode::kRead && warp.has_read_shared) return warp.EndTurn(op);
  const Addresses<uint32_t> addresses(warp, op);
  if (!addresses.Fit(kSharedBegin, warp.block.cluster.grid.shared_bytes)) {
    return LocateEach(warp, op, Space::kShared);
  }
  warp.has_read_shared = kMode == Mode::kRead;
  const auto zero = reinterpret_cast<uintptr_t>(warp.block.SharedAt(kSharedBegin)) - kSharedBegin;
  Places& places = warp.places;
  for (uint32_t lane = 0; lane < kLanes; ++lane)
    places.addresses[lane] = zero + addresses.all[lane];
  const bool is_contiguous = addresses.Step(std::countr_zero(op->size));
  places.pattern = is_contiguous ? Pattern::kContiguous : Pattern::kScattered;
  if (kMode == Mode::kRead) {
    warp.monitor.TouchShared(warp,
                             {op, op->kind, op->size, warp.active, places.addresses, is_contiguous},
                             /*writes=*/false);
  } else {
    places.global_lanes = 0;
    places.shared_lanes = warp.active;
  }
  return op + 1;
}

const Op* HoldStore(Warp& warp, const Op* op) {
  return warp.block.cluster.HoldsStore() ? warp.EndTurn(op) : op + 1;
}

const Op* LocateLocal(Warp& warp, const Op* op) {
  const Addresses<uint32_t> addresses(warp, op);
  const uint32_t bytes = warp.program.local_bytes;
  if (!addresses.Fit(0, bytes)) return LocateEach(warp, op, Space::kLocal);
  const auto zero = reinterpret_cast<uintptr_t>(warp.LocalOf(0));
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    warp.places.addresses[lane] = zero + (lane * bytes + addresses.all[lane]);
  }
  warp.places.pattern = Pattern::kScattered;
  return op + 1;
}

// Its offset is known to be good.
const Op* LocateParameter(Warp& warp, const Op* op) {
  const char* parameters = warp.block.cluster.grid.parameters.data();
  warp.places.addresses[0] = reinterpret_cast<uintptr_t>(parameters + op->immediate);
  warp.places.pattern = Pattern::kUniform;
  return op + 1;
}

const Op* NotePoll(Warp& warp, const Op* op) {
  // Others get to add to a counter first, which shows if they could have ended a wait for it.
  if (warp.monitor.HasCounterMoved(
          warp, AddressOfLane(warp, op->details<Pointer>(), std::countr_zero(warp.active)))) {
    if (warp.places.has_global) warp.block.cluster.Hold();
    return warp.EndTurn(op - 1);
  }
  const auto mix = [](uint64_t& sum, uint64_t word) {
    sum = std::rotl(sum * 0x9e37'79b9'7f4a'7c15, 29) + word;
  };
  uint64_t addresses = 0;
  uint64_t values = 0;
  ForEachLane(warp.active, [&](int lane) {
    std::array<uint64_t, 4> words = {};
    std::memcpy(words.data(), warp.places.Of(lane, op->size), op->size);
    mix(addresses, AddressOfLane(warp, op->details<Pointer>(), lane));
    for (const uint64_t word : words) mix(values, word);
  });
  const bool is_stale = warp.NotePoll(op, addresses, values);
  if (!warp.places.has_global) {
    if (is_stale) warp.block.cluster.NoteFailedWait(warp, op);
    return op + 1;
  }
  if (!is_stale) {
    warp.block.cluster.NoteNews();
    return op + 1;
  }
  const int lane = std::countr_zero(warp.active);
  Cluster::Poll poll = {&warp, op, lane, AddressOfLane(warp, op->details<Pointer>(), lane)};
  std::memcpy(&poll.value, warp.places.Of(lane, op->size),
              std::min<size_t>(op->size, sizeof poll.value));
  warp.block.cluster.NoteStalePoll(poll);
  return op + 1;
}

Op& EmitLocateOp(Decoder& d, const Pointer& pointer, uint32_t size, const AccessKind& kind) {
  const bool is_plain = !kind.is_strong();
  switch (pointer.space) {
    case Space::kGlobal:
      return is_plain ? d.EmitFast<LocateGlobal<Space::kGlobal>>()
                      : d.Emit(LocateSlowly<Space::kGlobal>);
    case Space::kShared:
      if (kind.mode == Mode::kWrite) return d.EmitFast<LocateShared<Mode::kWrite>>();
      return is_plain ? d.EmitFast<LocateShared<Mode::kRead>>()
                      : d.Emit(LocateSlowly<Space::kShared>);
    case Space::kLocal:
      return is_plain ? d.EmitFast<LocateLocal>() : d.Emit(LocateSlowly<Space::kLocal>);
    case Space::kParam: {
      const bool is_good = is_plain && kind.mode == Mode::kRead &&
                           pointer.base == d.Constant(0, 32) && pointer.offset >= 0 &&
                           pointer.offset <= int64_t{d.program.parameter_bytes} - size;
      return d.Emit(is_good ? LocateParameter : LocateSlowly<Space::kParam>);
    }
    default:
      return is_plain ? d.EmitFast<LocateGlobal<Space::kGeneric>>()
                      : d.Emit(LocateSlowly<Space::kGeneric>);
  }
}

}  // namespace

uint64_t AddressOfLane(const Warp& warp, const Pointer& pointer, int lane) {
  if (HasWideAddresses(pointer.space))
    return warp.At<uint64_t>(pointer.base)[lane] + pointer.offset;
  return warp.At<uint32_t>(pointer.base)[lane] + static_cast<uint32_t>(pointer.offset);
}

std::byte* Access::Locate(uint64_t address, uint32_t size) const {
  return FindWhole(*this, address, size).place;
}

std::byte* Access::LocateAndWatch(uint64_t address, uint32_t size) const {
  const Piece piece = FindWhole(*this, address, size);
  WatchPiece(*this, piece);
  return piece.place;
}

void Access::Read(uint64_t address, std::span<std::byte> bytes) const {
  ReadPieces(*this, address, bytes, [&](const Piece& piece) { WatchPiece(*this, piece); });
}

void Access::Write(uint64_t address, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const Piece piece = Find(*this, address, bytes.size());
    if (piece.place != nullptr) std::memcpy(piece.place, bytes.data(), piece.size);
    WatchPiece(*this, piece);
    address += piece.size;
    bytes = bytes.subspan(piece.size);
  }
}

void EmitShortcut(Decoder& d, Slot result, uint32_t size) {
  d.Emit(size == 2 ? ShortcutFor<uint16_t>(d.simd()) : ShortcutFor<uint32_t>(d.simd()), {result});
}

void EmitLocate(Decoder& d, const Pointer& pointer, uint32_t size, const AccessKind& kind) {
  d.Require(std::has_single_bit(size) && size <= 32);
  if (kind.mode == Mode::kWrite && HasWideAddresses(pointer.space)) d.Emit(HoldStore);
  Op& op = EmitLocateOp(d, pointer, size, kind);
  op.slots[0] = pointer.base;
  op.immediate = pointer.offset;
  op.size = size;
  op.kind = d.IndexOf(kind);
  if (HasWideAddresses(pointer.space)) op.slots[1] = Slot{d.global_accesses++};
  if (!kind.is_strong()) return;
  if (HasWideAddresses(pointer.space)) {
    d.program.needs_one_host_thread = true;
    d.program.has_flags |= kind.may_be_flag();
    d.program.has_strong_transfers |= kind.mode != Mode::kAtomic;
  }
  d.program.has_fences |= kind.acquires || kind.releases;
  if (kind.mode == Mode::kRead || kind.returns) {
    Op& poll = d.Emit(NotePoll);
    poll.size = size;
    poll.more = d.Keep(pointer);
  }
  EmitBeginStrong(d, pointer, size, kind);
}

}  // namespace racecheck::execute
