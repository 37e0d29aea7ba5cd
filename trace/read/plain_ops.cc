#include "trace/read/plain_ops.h"

#include <array>
#include <cstddef>

#include "trace/read/packed.h"
#include "trace/read/wire.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

// Within these, and in a buffer that starts low, no access reaches 2^64.
constexpr int kMaxOffsetBits = 61;
constexpr int kMaxCountBits = 24;
constexpr int kMaxStrideBits = 36;

// Numbers that a message gives one by one. It counts those that it has no room for.
template <size_t kRoom>
struct Numbers {  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing them is most of the
                  // cost.
  void Read(Wire& wire) {
    wire.ForEachVarint([&](uint64_t value) {
      if (size < kRoom) values[size] = value;
      ++size;
    });
  }
  bool fit() const { return size <= kRoom; }

  size_t size = 0;
  std::array<uint64_t, kRoom> values;
};

// Takes the fields after an access's first four, and adds to its `shape`. Null if it is not plain.
[[gnu::noinline]] uint64_t* PackRestOfAccess(Wire wire, uint32_t& shape, uint64_t* at) {
  using M = v1::Access;
  uint64_t tag = 0;
  bool approximate = false;
  Numbers<packed::kMaxDimensions> counts;
  Numbers<packed::kMaxDimensions> zigzags;
  while (wire.Next()) {
    switch (wire.tag()) {
        // clang-format off
      case Varint(M::kCountFieldNumber):
      case Bytes(M::kCountFieldNumber):        counts.Read(wire); break;
      case Varint(M::kStrideFieldNumber):
      case Bytes(M::kStrideFieldNumber):       zigzags.Read(wire); break;
      case Varint(M::kApproximateFieldNumber): approximate = wire.Bool(); break;
      case Varint(M::kTagFieldNumber):         tag = wire.Uint64(); break;
      case Fixed(M::kDigestFieldNumber):       wire.Fixed64(); break;
      case Bytes(M::kRoleFieldNumber):         wire.Bytes(); break;
      case Varint(M::kRequestFieldNumber):
      case Varint(M::kPositionFieldNumber):    wire.Uint64(); break;
      // clang-format on
      default:
        if (wire.number() <= M::kTagFieldNumber) return nullptr;
        wire.Skip();
    }
    if (!counts.fit() || !zigzags.fit()) return nullptr;
  }
  if (counts.size != zigzags.size) return nullptr;
  shape |= static_cast<uint32_t>(counts.size) << packed::kDimensionsShift |
           (approximate ? packed::kIsApproximate : 0) | (tag != 0 ? packed::kHasTag : 0);
  if (tag != 0) *at++ = tag;
  for (size_t i = 0; i < counts.size; ++i) {
    const bool is_negative = (zigzags.values[i] & 1) != 0;
    const uint64_t stride = zigzags.values[i] >> 1;
    if (is_negative || stride >> kMaxStrideBits != 0 || counts.values[i] >> kMaxCountBits != 0) {
      return nullptr;
    }
    *at++ = counts.values[i];
    *at++ = stride;
  }
  return at;
}

uint64_t* PackAccess(Wire wire, const Names& names, uint64_t* at) {
  using M = v1::Access;
  const uint64_t mode = wire.NextIs(Varint(M::kModeFieldNumber)) ? wire.Uint64() : 0;
  const uint64_t buffer_id = wire.NextIs(Varint(M::kBufferFieldNumber)) ? wire.Uint64() : 0;
  const uint64_t offset = wire.NextIs(Varint(M::kOffsetFieldNumber)) ? wire.Uint64() : 0;
  const uint64_t size = wire.NextIs(Varint(M::kSizeFieldNumber)) ? wire.Uint64() : 0;
  if (mode < M::READ || mode > M::READ_WRITE || (offset | size) >> kMaxOffsetBits != 0) {
    return nullptr;
  }
  BufferIndex buffer = kNoBuffer;
  if (buffer_id != 0) {
    buffer = names.buffers.Find(buffer_id);
    if (buffer == kNoBuffer || names.BaseOf(buffer) >> kMaxOffsetBits != 0) return nullptr;
  }
  if (wire.NextIs(Fixed(M::kDigestFieldNumber))) wire.Fixed64();
  if (wire.NextIs(Bytes(M::kRoleFieldNumber))) wire.Bytes();
  if (wire.NextIs(Varint(M::kRequestFieldNumber))) wire.Uint64();
  if (wire.NextIs(Varint(M::kPositionFieldNumber))) wire.Uint64();
  auto shape = static_cast<uint32_t>(mode);
  uint64_t* const end = wire.at_end() ? at + 3 : PackRestOfAccess(wire, shape, at + 3);
  at[0] = packed::Pair(Raw(buffer), shape);
  at[1] = offset;
  at[2] = size;
  return end;
}

// An id of 0 names nothing. False if another is not live.
bool Resolve(const IdTable<QueueIndex>& table, uint64_t id, QueueIndex& index) {
  index = table.Find(id);
  return index != kNoQueue || id == 0;
}

}  // namespace

[[gnu::flatten]] uint64_t* PlainOps::Pack(std::string_view payload, uint64_t* words) const {
  using M = v1::Op;
  Wire wire(payload);
  const uint64_t id = wire.NextIs(Varint(M::kIdFieldNumber)) ? wire.Uint64() : 0;
  const uint32_t queue_id = wire.NextIs(Varint(M::kQueueFieldNumber)) ? wire.Uint32() : 0;
  const uint32_t issuer_id = wire.NextIs(Varint(M::kIssuerFieldNumber)) ? wire.Uint32() : 0;
  uint32_t site_id = wire.NextIs(Varint(M::kSiteFieldNumber)) ? wire.Uint32() : 0;

  uint64_t* at = words + 3;
  uint32_t accesses = 0;
  Numbers<packed::kMaxAfter> after;
  Action action = Action::kNone;
  uint64_t event_id = 0;
  uint32_t labels = 0;
  uint32_t layer = 0;
  uint64_t step = 0;
  while (wire.Next()) {
    switch (wire.tag()) {
      case Bytes(M::kAccessFieldNumber):
        if (++accesses > packed::kMaxAccesses) return nullptr;
        at = PackAccess(wire.Message(), names, at);
        if (at == nullptr) return nullptr;
        break;
      case Varint(M::kRecordFieldNumber):
      case Varint(M::kWaitFieldNumber):
        action = wire.number() == M::kWaitFieldNumber ? Action::kWait : Action::kRecord;
        event_id = wire.Uint64();
        break;
      case Varint(M::kLayerFieldNumber):
        labels |= packed::kHasLayer;
        layer = wire.Uint32();
        break;
      case Varint(M::kStepFieldNumber):
        labels |= packed::kHasStep;
        step = wire.Uint64();
        break;
        // clang-format off
      case Varint(M::kAfterFieldNumber):
      case Bytes(M::kAfterFieldNumber):  after.Read(wire); break;
      case Varint(M::kSiteFieldNumber):  site_id = wire.Uint32(); break;
      case Bytes(M::kEffectFieldNumber):
      case Bytes(M::kConfigFieldNumber): wire.Bytes(); break;
      default: return nullptr;
        // clang-format on
    }
  }

  QueueIndex queue = kNoQueue;
  QueueIndex issuer = kNoQueue;
  const SiteIndex site = names.FindSite(site_id);
  if (site == kNoSite || !after.fit() || !Resolve(names.queues, queue_id, queue) ||
      !Resolve(names.queues, issuer_id, issuer) ||
      (rooted != nullptr && !rooted->IsUsual(queue, issuer)) ||
      (id != 0 && op_ids.Find(id) != kNoOp)) {
    return nullptr;
  }
  for (size_t i = 0; i < after.size; ++i) {
    const OpIndex predecessor = op_ids.Find(after.values[i]);
    if (predecessor == kNoOp) return nullptr;
    *at++ = Raw(predecessor);
  }
  if ((labels & packed::kHasLayer) != 0) *at++ = layer;
  if ((labels & packed::kHasStep) != 0) *at++ = step;

  words[0] = packed::Pair(Raw(site), Raw(queue));
  words[1] = packed::Pair(Raw(issuer), Raw(id != 0 ? op_ids.Name(id) : kNoOp));
  words[2] = packed::Pair(Raw(action != Action::kNone ? names.events.Name(event_id) : kNoEvent),
                          static_cast<uint32_t>(action) | accesses << packed::kAccessesShift |
                              static_cast<uint32_t>(after.size) << packed::kAfterShift | labels);
  return at;
}

}  // namespace racecheck::trace
