// The request that asks a device for one phase of a Gated DeltaNet layer on up to 16 consecutive
// tokens. The host encodes it and the kernel decodes it with this one header, so the two cannot
// disagree on a field, a limit or a place in scratch memory.
//
//   word 0      bytes: phase, S / 32, value heads, key heads
//   words 1, 2  CONV only: channels / 32; taps
//   words 3-5   bank, input, output
//   words 6-8   bank, conv weight, gate block
//   words 9-11  bank, conv window, recurrent state. With one row and kSeparateState, the one that
//               the phase does not read holds the destination.
//   words 12-15 the bits of 1 / sqrt(S); bytes per page; flags and rows; output pages
//
// With two rows or more, the extension's word r is where row r leaves its state.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/matrix.h"

namespace racecheck::kernels::gdn {

inline constexpr int64_t kMaxRows = 16;
inline constexpr int64_t kTileSide = 32;
inline constexpr int64_t kPageFloats = kTileSide * kTileSide;
inline constexpr int64_t kPageBytes = 4 * kPageFloats;
inline constexpr int64_t kMaxHeads = 255;
inline constexpr int64_t kMaxTaps = 8;
inline constexpr int64_t kLargestCarriedState = 128;

enum class Phase : uint8_t { kInvalid, kConv, kDelta };

// A tiled device holds its operands in 32 x 32 pages, so it takes only sizes that fill them.
enum class Addressing : uint8_t { kTiled, kLinear };

// CONV moves single rows rather than whole tiles.
inline constexpr uint32_t kStripMode = 1U << 5;
// Each row's state goes to its own destination. Otherwise the last row's replaces the input.
inline constexpr uint32_t kSeparateState = 1U << 7;
// An injected fault: every row of DELTA takes the first row's q, k and v.
inline constexpr uint32_t kReuseFirstRow = 1U << 26;

struct Bank {
  uint16_t x = 0;
  uint16_t y = 0;

  bool operator==(const Bank&) const = default;
  uint32_t Packed() const { return x + (uint32_t{y} << 16); }
};

struct BankAddress {
  Bank bank;
  uint32_t address = 0;  // 0 is unset.
};

struct Request {
  Phase phase = Phase::kInvalid;
  int64_t state_size = 0;  // S. The longer side, if a head's state is not square.
  int64_t value_heads = 0;
  int64_t key_heads = 0;
  int64_t channels = 0;
  int64_t taps = 0;
  DType type = DType::kF32;  // Of the activations and the state.
  BankAddress input;
  BankAddress output;
  BankAddress parameters;  // The conv weight, or the gate block.
  BankAddress state;       // The conv window, or the recurrent state.
  uint32_t flags = 0;
  int64_t first_row = 0;  // In the tile.
  int64_t rows = 0;       // 0 reads as 1.
};

using Words = std::array<uint32_t, 16>;

struct Encoded {
  Words words{};
  Words extension{};
};

// A row of the gate block holds each head's decay, then each head's beta.
constexpr int64_t GateStrideBytes(int64_t value_heads) { return (8 * value_heads + 63) / 64 * 64; }

// The gates of all of a DELTA request's rows share one page.
constexpr int64_t MaxDeltaRows(int64_t state_size, int64_t value_heads) {
  if (state_size > kLargestCarriedState) return 1;
  return std::min(kMaxRows, kPageBytes / GateStrideBytes(value_heads));
}

// Why the request cannot run; empty if it can.
inline std::string_view Refusal(const Request& request, Addressing addressing) {
  const bool conv = request.phase == Phase::kConv;
  const auto within = [](int64_t value, int64_t least, int64_t most) {
    return least <= value && value <= most;
  };
  if (!conv && request.phase != Phase::kDelta) return "the phase is unknown";
  if (!within(request.rows, 0, kMaxRows)) return "a request takes at most 16 rows";
  if (!within(request.first_row, 0, kTileSide - std::max<int64_t>(request.rows, 1))) {
    return "the rows leave their tile";
  }
  if (!within(request.value_heads, 1, kMaxHeads) || !within(request.key_heads, 1, kMaxHeads)) {
    return "there must be 1 to 255 heads";
  }
  if (request.value_heads % request.key_heads != 0) return "key heads must divide value heads";
  if (request.type != DType::kF32) return "operands must be fp32";
  if (request.input.bank != request.output.bank) return "input and output must share a bank";
  if (conv && !within(request.taps, 2, kMaxTaps)) return "the convolution must have 2 to 8 taps";
  const int64_t unit = addressing == Addressing::kTiled ? kTileSide : 1;
  if (!within(request.state_size, 1, 256)) return "a head's size must be at most 256";
  if (request.state_size % unit != 0) return "a head's size must be a multiple of 32";
  if (conv && (request.channels < 1 || request.channels % unit != 0)) {
    return "the channels must be a positive multiple of 32";
  }
  if (request.rows < 2) return "";
  if (conv) return (request.flags & kStripMode) != 0 ? "" : "several CONV rows need strip mode";
  if (request.rows > MaxDeltaRows(request.state_size, request.value_heads)) {
    return "the rows' gates or the carried state do not fit on chip";
  }
  return "";
}

// Why these cannot be the destinations of the request's rows; empty if they can.
inline std::string_view ExtensionRefusal(const Request& request,
                                         std::span<const BankAddress> destinations) {
  if (request.rows < 2) return "one row takes no extension";
  if (std::ssize(destinations) != request.rows) return "each row needs a destination";
  for (const BankAddress& destination : destinations) {
    if (destination.address == 0) return "a destination is unset";
    if (destination.bank != request.state.bank) return "a destination is outside the state's bank";
  }
  return "";
}

constexpr int64_t TilesOf(int64_t size) { return (size + kTileSide - 1) / kTileSide; }

inline int64_t OutputPages(const Request& request) {
  const int64_t side = TilesOf(request.state_size);
  return std::max<int64_t>(request.rows, 1) * (request.phase == Phase::kConv
                                                   ? TilesOf(request.channels) * request.taps
                                                   : request.value_heads * (side * side + side));
}

// Takes only what was not refused. Destinations go with kSeparateState, one for each row.
inline Encoded Encode(const Request& request, std::span<const BankAddress> destinations = {}) {
  const auto word = [](int64_t value) { return static_cast<uint32_t>(value); };
  const bool conv = request.phase == Phase::kConv;
  Encoded encoded;
  Words& words = encoded.words;
  words[0] = static_cast<uint32_t>(request.phase) | word(TilesOf(request.state_size)) << 8 |
             word(request.value_heads) << 16 | word(request.key_heads) << 24;
  words[1] = conv ? word(TilesOf(request.channels)) : 0;
  words[2] = conv ? word(request.taps) : 0;
  words[3] = request.input.bank.Packed();
  words[4] = request.input.address;
  words[5] = request.output.address;
  words[6] = request.parameters.bank.Packed();
  words[conv ? 7 : 8] = request.parameters.address;
  words[9] = request.state.bank.Packed();
  words[conv ? 10 : 11] = request.state.address;
  words[12] = std::bit_cast<uint32_t>(1 / std::sqrt(static_cast<float>(request.state_size)));
  words[13] = kPageBytes;
  words[14] = request.flags | word(request.first_row) << 16 |
              (request.rows < 2 ? 0 : word(request.rows) << 21);
  words[15] = word(OutputPages(request));
  for (size_t row = 0; row < destinations.size(); ++row) {
    (request.rows < 2 ? words[conv ? 11 : 10] : encoded.extension[row]) = destinations[row].address;
  }
  return encoded;
}

// What a kernel reads back.
class Decoded {
 public:
  explicit Decoded(const Encoded& encoded) : encoded_(encoded) {}

  Phase phase() const { return static_cast<Phase>(Field(0, 0, 8)); }
  int64_t state_tiles() const { return Field(0, 8, 8); }
  int64_t value_heads() const { return Field(0, 16, 8); }
  int64_t key_heads() const { return Field(0, 24, 8); }
  int64_t first_row() const { return Field(14, 16, 5); }
  int64_t rows() const { return std::max<int64_t>(Field(14, 21, 5), 1); }
  bool Has(uint32_t flag) const { return (encoded_.words[14] & flag) != 0; }
  uint32_t state() const { return encoded_.words[phase() == Phase::kConv ? 10 : 11]; }
  uint32_t destination(int64_t row) const {
    if (!Has(kSeparateState)) return state();
    return rows() > 1 ? encoded_.extension[row] : encoded_.words[phase() == Phase::kConv ? 11 : 10];
  }

 private:
  int64_t Field(int word, int first_bit, int bits) const {
    return (encoded_.words[word] >> first_bit) & ((1U << bits) - 1);
  }

  const Encoded& encoded_;
};

// DELTA's on-chip memory, in pages. The three buffers follow each other in this order.
struct Scratch {
  int64_t staging;  // One row's q, k and v, then a page of gates.
  int64_t carried;  // The state, on its way from row to row.
  int64_t scalars;

  int64_t carried_at() const { return staging; }
  int64_t scalars_at() const { return staging + carried; }
  int64_t pages() const { return scalars_at() + scalars; }
};

constexpr Scratch PlaceScratch(int64_t state_tiles) {
  return {.staging = 3 * state_tiles + 1,
          .carried = (state_tiles * state_tiles + 3) / 4 * 4,
          .scalars = (4 * state_tiles + 7) / 8 * 8};
}

}  // namespace racecheck::kernels::gdn
