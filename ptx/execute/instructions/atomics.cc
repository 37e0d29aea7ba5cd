#include "ptx/execute/instructions/atomics.h"

#include <algorithm>
#include <atomic>

#include "ptx/execute/floats.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/instructions/watching.h"
#include "ptx/execute/observer.h"

namespace racecheck::execute {
namespace {

using ptx::Modifier;
using Class = ptx::Type::Class;

template <typename Float>
Float Combine(Modifier operation, Float a, Float b) {
  if (operation == Modifier::kAdd) return Canonical(a + b);
  // NOLINTNEXTLINE(misc-redundant-expression)
  return b != b || (operation == Modifier::kMin ? a < b : a > b) ? Canonical(a) : b;
}

uint64_t CombineFloats(const Update& update, uint64_t a, uint64_t b) {
  const AccessKind& kind = update.kind;
  const Modifier operation = kind.operation;
  if (kind.element_bytes == 8)
    return ToLane(Combine(operation, FromLane<double>(a), FromLane<double>(b)));
  if (kind.element_bytes == 4) {
    const auto flushed = [&](float value) { return update.flushes ? Flushed(value) : value; };
    return ToLane(
        flushed(Combine(operation, flushed(FromLane<float>(a)), flushed(FromLane<float>(b)))));
  }
  const auto half = [&](uint32_t x, uint32_t y) {
    return kind.number == Class::kBfloat ? ToBf16(Combine(operation, FromBf16(x), FromBf16(y)))
                                         : ToF16(Combine(operation, FromF16(x), FromF16(y)));
  };
  return half(a, b) | half(a >> 16, b >> 16) << 16;
}

template <typename Word>
Word Combine(const Update& update, Word old, Word operand, Word replacement) {
  using Signed = std::make_signed_t<Word>;
  const AccessKind& kind = update.kind;
  if (kind.is_float()) return CombineFloats(update, old, operand);
  const bool is_less =
      kind.number == Class::kSigned ? Signed(old) < Signed(operand) : old < operand;
  switch (kind.operation) {
      // clang-format off
    case Modifier::kAdd: return old + operand;
    case Modifier::kMin: return is_less ? old : operand;
    case Modifier::kMax: return is_less ? operand : old;
    case Modifier::kAnd: return old & operand;
    case Modifier::kOr:  return old | operand;
    case Modifier::kXor: return old ^ operand;
    case Modifier::kInc: return old >= operand ? 0 : old + 1;
    case Modifier::kDec: return old == 0 || old > operand ? operand : old - 1;
    case Modifier::kCas: return old == operand ? replacement : old;
    default:             return operand;
      // clang-format on
  }
}

template <typename Word>
Word UpdateWord(const Update& update, std::byte* place, Word operand, Word replacement) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(place));
  Word old = word.load();
  while (!word.compare_exchange_weak(old, Combine(update, old, operand, replacement))) continue;
  return old;
}

struct Atomic {
  Update update;
  std::vector<Slot> results;  // One for each element of a vector, as are the operands.
  std::vector<Slot> operands;
  Slot replacement;
};

template <typename Lane>
const Op* RunAtomic(Warp& warp, const Op* op) {
  const auto& [decoded, results, operands, replacement] = op->details<Atomic>();
  const bool is_global = warp.places.has_global;
  Update update = decoded;
  update.flushes = is_global;
  for (Mask lanes = warp.active; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    std::byte* place = warp.places.Of(lane, op->size);
    if (is_global) warp.observer.CountAddend(op->kind, reinterpret_cast<uintptr_t>(place));
    std::array<Lane, 8> old;  // One element's result may be another's operand.
    for (size_t i = 0; i < operands.size(); ++i, place += update.size) {
      old[i] =
          update.ApplyAt(place, warp.At<Lane>(operands[i])[lane], warp.At<Lane>(replacement)[lane]);
    }
    for (size_t i = 0; i < operands.size(); ++i) warp.At<Lane>(results[i])[lane] = old[i];
  }
  return op + 1;
}

using Wide = __uint128_t;

// Clang would inline it into code that may not use the instruction, and call libatomic there.
#ifdef __x86_64__
[[gnu::target("cx16"), gnu::noinline]]
#endif
Wide CompareAndSwap(std::byte* place, Wide expected, Wide replacement) {
  return __sync_val_compare_and_swap(reinterpret_cast<Wide*>(place), expected, replacement);
}

// The slots are the result, what is compared and the replacement. An exchange has an `immediate`.
const Op* RunWideAtomic(Warp& warp, const Op* op) {
  ForEachLane(warp.active, [&](int lane) {
    const auto value_of = [&](Slot slot) {
      return Wide{warp.At<uint64_t>(UpperHalf(slot))[lane]} << 64 | warp.At<uint64_t>(slot)[lane];
    };
    std::byte* const place = warp.places.Of(lane, sizeof(Wide));
    if (warp.places.has_global) {
      warp.observer.CountAddend(op->kind, reinterpret_cast<uintptr_t>(place));
    }
    Wide old = value_of(op->slots[1]);
    Wide expected;
    do {
      expected = old;
      old = CompareAndSwap(place, expected, value_of(op->slots[2]));
    } while (op->immediate != 0 && old != expected);
    warp.At<uint64_t>(op->slots[0])[lane] = old;
    warp.At<uint64_t>(UpperHalf(op->slots[0]))[lane] = old >> 64;
  });
  return op + 1;
}

void DecodeWideAtomic(Decoder& d, ptx::Space space) {
  AccessKind kind = Update(d, "b64").kind;
  kind.element_bytes = sizeof(Wide);
  kind.returns = true;
  const bool exchanges = kind.operation == Modifier::kExch;
  d.Require(exchanges || kind.operation == Modifier::kCas);
  const Slot result = d.Out(0, 128);
  const Slot compared = d.In(2, 128);
  const Slot replacement = exchanges ? compared : d.In(3, 128);
  const Pointer pointer = d.AddressOf(d.operand(1), space);
  EmitLocate(d, pointer, sizeof(Wide), kind);
  d.Emit(RunWideAtomic, {result, compared, replacement}, exchanges).kind = d.IndexOf(kind);
  EmitWatch(d, pointer.space, sizeof(Wide), kind);
}

void DecodeAtomic(Decoder& d) {
  const bool has_result = d.instruction().opcode == "atom";
  const ptx::Space space = d.TakeSpace();
  const std::string_view vector = d.TakeOneOf({"v2", "v4", "v8"});
  const size_t count = vector.empty() ? 1 : vector[1] - '0';
  d.Take("L2::cache_hint");
  if (has_result && count == 1 && d.Take("b128")) return DecodeWideAtomic(d, space);
  Atomic atomic = {Update(d)};
  AccessKind& kind = atomic.update.kind;
  const uint32_t bits = 8 * atomic.update.size;
  for (const ptx::Operand* operand : d.Elements(has_result + 1, count)) {
    atomic.operands.push_back(d.In(*operand, bits));
  }
  atomic.replacement = kind.operation == Modifier::kCas ? d.In(3, bits) : d.Constant(0, bits);
  if (has_result) {
    for (const ptx::Operand* result : d.Elements(0, count))
      atomic.results.push_back(d.Out(*result, bits));
    ForEachRegister(d.operand(0), [&](uint32_t index) {
      kind.returns |= d.routine().registers.reads[index] != 0;
    });
  } else {
    atomic.results.assign(count, d.Temporary(bits));
  }
  const Pointer pointer = d.AddressOf(d.operand(has_result), space);
  EmitLocate(d, pointer, count * bits / 8, kind);
  Op& op = d.Emit(bits == 64 ? RunAtomic<uint64_t> : RunAtomic<uint32_t>);
  op.size = count * bits / 8;
  op.kind = d.IndexOf(kind);
  op.more = d.Keep(atomic);
  const bool loads_word = kind.returns && count == 1 && bits >= 32;
  EmitWatch(d, pointer.space, count * bits / 8, kind,
            loads_word ? std::optional(atomic.results[0]) : std::nullopt);
}

void DecodeReduction(Decoder& d) {
  if (d.Take("async")) return DecodeAsyncWrite(d, DecodeAtomic);
  DecodeAtomic(d);
}

constexpr Row kRows[] = {{"atom", DecodeAtomic}, {"red", DecodeReduction}};

}  // namespace

Update::Update(Decoder& d, std::string_view type_name) : kind{AccessKind::Mode::kAtomic} {
  using enum Modifier;
  d.TakeOrder(kind);
  if (kind.acquires || kind.releases) kind.strength = AccessKind::Strength::kOrdered;
  d.TakeScope(kind);
  d.Require(
      !d.TakeOneOf({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}).empty());
  for (const Modifier operation : {kAdd, kMin, kMax, kAnd, kOr, kXor, kInc, kDec, kExch, kCas}) {
    if (d.instruction().Has(operation)) kind.operation = operation;
  }
  const ptx::Type type = ptx::TypeOf(type_name.empty() ? d.TakeType() : type_name);
  size = type.bits / 8;
  kind.number = type.of;
  kind.element_bytes = type.is_pair ? size / 2 : size;
  const bool is_arithmetic =
      kind.operation == kAdd || kind.operation == kMin || kind.operation == kMax;
  d.Require(size >= 2 && size <= 8 && (kind.is_float() ? is_arithmetic : type.is_integer()));
  d.Require(!type.is_pair || size == 4);
  if (kind.element_bytes == 2) d.Take("noftz");
}

uint64_t Update::ApplyAt(std::byte* place, uint64_t operand, uint64_t replacement) const {
  if (size == 2) return UpdateWord<uint16_t>(*this, place, operand, replacement);
  if (size == 4) return UpdateWord<uint32_t>(*this, place, operand, replacement);
  return UpdateWord<uint64_t>(*this, place, operand, replacement);
}

std::span<const Row> AtomicInstructions() { return kRows; }

}  // namespace racecheck::execute
