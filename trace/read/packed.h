// Plain ops, which are most ops of most traces, as a few words each.
//
// Decoding into words takes a third of the work of filling an Op. And where two cores share no
// cache, each line that passes between them costs about as much as decoding an op.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "trace/op.h"

namespace racecheck::trace::packed {

// An op is three words: site and queue, issuer and id, target and shape. Then come its accesses,
// and its `after`, layer and step, a word each. An access is three words too: buffer and shape,
// offset, and size. Then come its tag and its dimensions.
//
// A plain op's position is one past that of the op before. Any other op is two words: kWhole, and
// a pointer.
inline constexpr uint64_t kWhole = UINT64_MAX;

inline constexpr size_t kMaxAccesses = 16;
inline constexpr size_t kMaxAfter = 16;
inline constexpr size_t kMaxDimensions = 4;
inline constexpr size_t kMaxWords = 5 + kMaxAfter + kMaxAccesses * (4 + 2 * kMaxDimensions);

// The lowest byte of a shape is an action or a mode, the next two are counts, and these follow.
inline constexpr uint32_t kHasLayer = 1 << 24;
inline constexpr uint32_t kHasStep = 1 << 25;
inline constexpr uint32_t kHasTag = 1 << 24;
inline constexpr uint32_t kIsApproximate = 1 << 25;
inline constexpr int kAccessesShift = 8;
inline constexpr int kAfterShift = 16;
inline constexpr int kDimensionsShift = 8;

inline uint64_t Pair(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

inline void PackWhole(const Op* op, uint64_t* words) {
  words[0] = kWhole;
  words[1] = std::bit_cast<uint64_t>(op);
}

// Unpacks a run of ops in order.
class Cursor {
 public:
  Cursor() = default;
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  // The run continues the ops that it has given.
  void Start(const uint64_t* words) { at_ = words; }
  void CatchUpWith(const Cursor& other) {
    at_ = other.at_;
    given_ = other.given_;
    position_ = other.position_;
  }
  // How many ops it has given, over all runs.
  uint64_t given() const { return given_; }

  // There must be one. It is valid until the next call.
  [[gnu::always_inline]] const Op& Next() {
    const uint64_t* at = at_;
    ++given_;
    if (at[0] == kWhole) [[unlikely]] {
      const Op& whole = *std::bit_cast<const Op*>(at[1]);
      at_ += 2;
      position_ = whole.position + 1;
      return whole;
    }
    op_.position = position_++;
    op_.site = SiteIndex{Low(at[0])};
    op_.queue = QueueIndex{High(at[0])};
    op_.issuer = QueueIndex{Low(at[1])};
    op_.id = OpIndex{High(at[1])};
    op_.target = Low(at[2]);
    const uint32_t shape = High(at[2]);
    op_.action = static_cast<Action>(Byte(shape, 0));
    op_.accesses = {accesses_.data(), Byte(shape, kAccessesShift)};
    op_.after = {after_.data(), Byte(shape, kAfterShift)};
    op_.layer.reset();
    op_.step.reset();
    at_ = shape >> kAccessesShift == 0 ? at + 3 : UnpackRest(at + 3, shape);
    return op_;
  }

 private:
  static uint32_t Low(uint64_t word) { return static_cast<uint32_t>(word); }
  static uint32_t High(uint64_t word) { return static_cast<uint32_t>(word >> 32); }
  static uint8_t Byte(uint32_t shape, int shift) { return static_cast<uint8_t>(shape >> shift); }

  const uint64_t* UnpackRest(const uint64_t* at, uint32_t shape);

  const uint64_t* at_ = nullptr;
  uint64_t given_ = 0;
  uint64_t position_ = 0;
  Op op_;
  std::array<Access, kMaxAccesses> accesses_;
  std::array<OpIndex, kMaxAfter> after_{};
  std::array<Dimension, kMaxAccesses * kMaxDimensions> dimensions_;
};

}  // namespace racecheck::trace::packed
