// The table of instructions. Each file of this folder holds one family, and lists its opcodes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

using DecodeInstruction = void (*)(Decoder& d);

struct Row {
  std::string_view opcode;
  DecodeInstruction decode;
};

std::span<const Row> AtomicInstructions();
std::span<const Row> BarrierInstructions();
std::span<const Row> BitInstructions();
std::span<const Row> CallInstructions();
std::span<const Row> CollectiveInstructions();
std::span<const Row> ComparisonInstructions();
std::span<const Row> ControlInstructions();
std::span<const Row> ConversionInstructions();
std::span<const Row> CopyInstructions();
std::span<const Row> FloatInstructions();
std::span<const Row> IntegerInstructions();
std::span<const Row> MatrixMoveInstructions();
std::span<const Row> MbarrierInstructions();
std::span<const Row> MemoryInstructions();
std::span<const Row> MmaInstructions();
std::span<const Row> MoveInstructions();
std::span<const Row> TensorMapInstructions();
std::span<const Row> VideoInstructions();
std::span<const Row> WgmmaInstructions();
std::span<const Row> WmmaInstructions();

inline constexpr std::span<const Row> (*kFamilies[])() = {
    MoveInstructions,       MemoryInstructions,     IntegerInstructions,    BitInstructions,
    FloatInstructions,      ComparisonInstructions, ConversionInstructions, ControlInstructions,
    CollectiveInstructions, BarrierInstructions,    AtomicInstructions,     CallInstructions,
    MatrixMoveInstructions, MmaInstructions,        WmmaInstructions,       WgmmaInstructions,
    CopyInstructions,       MbarrierInstructions,   TensorMapInstructions,  VideoInstructions,
};

// What one family needs of another.

// Emits an op that takes the lanes whose guard is false `immediate` ops on.
void EmitSkip(Decoder& d);
// Nothing if the name is no special register's.
std::optional<Register> ReadSpecialRegister(Decoder& d, std::string_view name);
// `name` is "and", "or" or "xor".
void EmitLogic(Decoder& d, std::string_view name, Slot result, Slot a, Slot b, uint32_t bits);
// For an opcode that integers have too, such as `add`.
void DecodeFloatArithmetic(Decoder& d);
// Those of types with 16 bits, alone or in pairs.
void DecodeHalfArithmetic(Decoder& d, std::string_view type);
// st.async and red.async: the plain instruction, and then a signal to an mbarrier.
void DecodeAsyncWrite(Decoder& d, DecodeInstruction decode_plain);
// These end the group of an engine's work, and wait for all but the last `pending` groups.
void EmitCommit(Decoder& d, Engine engine);
void EmitAwait(Decoder& d, Engine engine, int64_t pending);
// st.bulk.
void DecodeBulkStore(Decoder& d);
// A function that no unit defines, such as vprintf. It gets the places of the arguments and results
// in the caller's frame.
void DecodeBuiltIn(Decoder& d, std::string_view name, std::span<const Frame::Bytes> results,
                   std::span<const Frame::Bytes> arguments);

// Each emits an op that waits for other lanes: those of a mask, or all that are alive, which an
// `.aligned` instruction needs to be active.
void EmitWaitForLanes(Decoder& d, Slot members);
void EmitWaitForWarp(Decoder& d);

// Calls visit(T{}), where T is the integer of 16, 32 or 64 bits that `type` names.
template <typename Visit>
void WithUnsigned(Decoder& d, std::string_view type, const Visit& visit) {
  const ptx::Type named = ptx::TypeOf(type);
  d.Require(named.is_integer());
  if (named.bits == 16) return visit(uint16_t{});
  if (named.bits == 32) return visit(uint32_t{});
  d.Require(named.bits == 64);
  visit(uint64_t{});
}

// That one ignores the sign, and this one does not.
template <typename Visit>
void WithInteger(Decoder& d, std::string_view type, const Visit& visit) {
  WithUnsigned(d, type, [&]<typename T>(T) {
    if (type.starts_with('s')) return visit(std::make_signed_t<T>{});
    visit(T{});
  });
}

}  // namespace racecheck::execute
