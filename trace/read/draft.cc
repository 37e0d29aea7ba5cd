#include "trace/read/draft.h"

#include <algorithm>
#include <protozero/varint.hpp>

#include "trace/limits.h"
#include "trace/read/invalid.h"
#include "trace/read/wire.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

template <typename T>
T& AppendWithinLimit(std::vector<T>& list, const char* plural) {
  static constexpr T kBlank;
  if (list.size() == kMaxListLength) Reject("its ", plural, " are past the limit of ", list.size());
  return list.emplace_back(kBlank);
}

void DecodeAtomic(Wire wire, Atomic& atomic) {
  using M = v1::Atomic;
  while (wire.Next()) {
    switch (wire.tag()) {
        // clang-format off
      case Varint(M::kOpFieldNumber):      atomic.op = wire.Enum(); break;
      case Varint(M::kTypeFieldNumber):    atomic.type = wire.Enum(); break;
      case Varint(M::kReturnsFieldNumber): atomic.returns = wire.Bool(); break;
      case Varint(M::kAddendsFieldNumber): atomic.addends = wire.Uint32(); break;
      case Varint(M::kDeviceFieldNumber):  atomic.device = wire.Uint32(); break;
      default: wire.SkipUnknown(M::kDeviceFieldNumber);
        // clang-format on
    }
  }
  if (atomic.device >= kMaxAtomicDevices) {
    Reject("an atomic's device is past the limit of ", kMaxAtomicDevices - 1);
  }
}

// The offset of the access's highest byte, or 0 if it has none.
uint64_t LastByte(const Access& access, std::span<const Dimension> dimensions, bool is_address) {
  if (access.size == 0) return 0;
  uint64_t last = 0;
  uint64_t back = 0;  // How far negative strides reach below `offset`.
  bool too_high = __builtin_add_overflow(access.offset, access.size - 1, &last);
  bool too_low = false;
  for (const auto& [count, stride] : dimensions) {
    if (count == 0) return 0;
    const uint64_t step = stride < 0 ? -static_cast<uint64_t>(stride) : stride;
    uint64_t& total = stride < 0 ? back : last;
    uint64_t reach = 0;
    (stride < 0 ? too_low : too_high) |= __builtin_mul_overflow(count - 1, step, &reach) ||
                                         __builtin_add_overflow(total, reach, &total);
  }
  if (too_high) Reject("an access reaches a byte at or past 2^64");
  if (too_low) Reject("an access's negative strides reach back 2^64 bytes or more");
  if (is_address && back > access.offset) Reject("an access reaches below address 0");
  return last;
}

void DecodeAccess(Wire wire, AccessList& list) {
  using M = v1::Access;
  Access& access = AppendWithinLimit(list.accesses, "accesses");
  AccessList::Detail& detail = list.details.emplace_back();
  Labels unwanted;
  Labels& labels = list.has_labels ? list.labels.emplace_back(kNoLabels) : unwanted;
  const auto role = [&] { return list.has_labels ? wire.String() : wire.Bytes(); };
  const size_t first = list.dimensions.size();
  size_t counts = 0;
  size_t strides = 0;
  const auto dimension = [&](size_t number) -> Dimension& {
    if (number == kMaxDimensions) Reject("an access is past the limit of ", number, " dimensions");
    if (first + number == list.dimensions.size()) list.dimensions.emplace_back();
    return list.dimensions[first + number];
  };
  // Writers put these first and in order, and a test for each costs less than the switch.
  int32_t mode = wire.NextIs(Varint(M::kModeFieldNumber)) ? wire.Enum() : 0;
  if (wire.NextIs(Varint(M::kBufferFieldNumber))) detail.buffer_id = wire.Uint64();
  if (wire.NextIs(Varint(M::kOffsetFieldNumber))) access.offset = wire.Uint64();
  if (wire.NextIs(Varint(M::kSizeFieldNumber))) access.size = wire.Uint64();
  if (wire.NextIs(Fixed(M::kDigestFieldNumber))) labels.digest = wire.Fixed64();
  if (wire.NextIs(Bytes(M::kRoleFieldNumber))) labels.role = role();
  if (wire.NextIs(Varint(M::kRequestFieldNumber))) labels.request = wire.Uint64();
  if (wire.NextIs(Varint(M::kPositionFieldNumber))) labels.position = wire.Uint64();
  while (wire.Next()) {
    switch (wire.tag()) {
        // clang-format off
      case Varint(M::kModeFieldNumber):        mode = wire.Enum(); break;
      case Varint(M::kBufferFieldNumber):      detail.buffer_id = wire.Uint64(); break;
      case Varint(M::kOffsetFieldNumber):      access.offset = wire.Uint64(); break;
      case Varint(M::kSizeFieldNumber):        access.size = wire.Uint64(); break;
      case Varint(M::kApproximateFieldNumber): access.approximate = wire.Bool(); break;
      case Bytes(M::kAtomicFieldNumber):       DecodeAtomic(wire.Message(), access.atomic); break;
      case Varint(M::kTagFieldNumber):         access.tag = wire.Uint64(); break;
      case Fixed(M::kDigestFieldNumber):       labels.digest = wire.Fixed64(); break;
      case Bytes(M::kRoleFieldNumber):         labels.role = role(); break;
      case Varint(M::kRequestFieldNumber):     labels.request = wire.Uint64(); break;
      case Varint(M::kPositionFieldNumber):    labels.position = wire.Uint64(); break;
      // clang-format on
      case Varint(M::kCountFieldNumber):
      case Bytes(M::kCountFieldNumber):
        wire.ForEachVarint([&](uint64_t count) { dimension(counts++).count = count; });
        break;
      case Varint(M::kStrideFieldNumber):
      case Bytes(M::kStrideFieldNumber):
        wire.ForEachVarint([&](uint64_t zigzag) {
          dimension(strides++).stride_bytes = protozero::decode_zigzag64(zigzag);
        });
        break;
      default:  // The fields past `tag` do not bear on a verdict.
        wire.SkipUnknown(M::kTagFieldNumber);
    }
  }
  if (mode == M::MODE_UNSPECIFIED) Reject("an access has no mode");
  if (mode < M::READ || mode > M::ATOMIC) Reject("an access has the unknown mode ", mode);
  if (counts != strides) {
    Reject("an access's `count` and `stride` differ in length (", counts, " and ", strides, ")");
  }
  access.mode = static_cast<Mode>(mode);
  detail.first_dimension = first;
  detail.dimension_count = counts;
  detail.last_byte =
      LastByte(access, std::span(list.dimensions).subspan(first), detail.buffer_id == 0);
}

void Clear(AccessList& list) {
  list.accesses.clear();
  list.details.clear();
  list.dimensions.clear();
  list.labels.clear();
}

// Waits until the list is whole, since a vector that grows moves.
void PointAtParts(AccessList& list) {
  for (size_t i = 0; i < list.labels.size(); ++i) list.accesses[i].labels = &list.labels[i];
  if (list.dimensions.empty()) return;
  for (size_t i = 0; i < list.accesses.size(); ++i) {
    list.accesses[i].dimensions =
        std::span(list.dimensions)
            .subspan(list.details[i].first_dimension, list.details[i].dimension_count);
  }
}

void CheckCall(const Call& call) {
  using M = v1::Collective;
  if (call.kind == M::KIND_UNSPECIFIED) Reject("a collective has no kind");
  if (!M::Kind_IsValid(call.kind)) Reject("a collective has the unknown kind ", call.kind);
  if (call.ranks > kMaxRanks) Reject(call.ranks, " ranks are past the limit of ", kMaxRanks);
  if (call.rank >= call.ranks) {
    Reject("rank ", call.rank, " is out of range for ", call.ranks, " ranks");
  }
  const bool uses_peer = call.kind >= M::BROADCAST && call.kind <= M::RECV;
  if (uses_peer && call.peer >= call.ranks) {
    Reject("peer ", call.peer, " is out of range for ", call.ranks, " ranks");
  }
}

void DecodeCall(Wire wire, Call& call) {
  using M = v1::Collective;
  while (wire.Next()) {
    switch (wire.tag()) {
        // clang-format off
      case Varint(M::kKindFieldNumber):        call.kind = wire.Enum(); break;
      case Bytes(M::kCommunicatorFieldNumber): call.communicator = wire.String(); break;
      case Varint(M::kRanksFieldNumber):       call.ranks = wire.Uint32(); break;
      case Varint(M::kRankFieldNumber):        call.rank = wire.Uint32(); break;
      case Varint(M::kPeerFieldNumber):        call.peer = wire.Uint32(); break;
      case Varint(M::kCountFieldNumber):       call.count = wire.Uint64(); break;
      case Varint(M::kTypeFieldNumber):        call.type = wire.Enum(); break;
      case Varint(M::kReduceFieldNumber):      call.reduce = wire.Enum(); break;
      default: wire.SkipUnknown(M::kReduceFieldNumber);
        // clang-format on
    }
  }
  CheckCall(call);
}

void DecodeCalls(Wire wire, std::vector<Call>& calls) {
  constexpr uint32_t kCall = v1::CollectiveGroup::kCallFieldNumber;
  while (wire.Next()) {
    if (wire.tag() == Bytes(kCall)) {
      DecodeCall(wire.Message(), AppendWithinLimit(calls, "collective calls"));
    } else {
      wire.SkipUnknown(kCall);
    }
  }
}

template <typename Id>
void DecodeIds(Wire& wire, std::vector<Id>& ids) {
  wire.ForEachVarint([&](uint64_t id) { ids.push_back(static_cast<Id>(id)); });
}

void DecodeJoin(Wire wire, std::vector<uint32_t>& queues) {
  constexpr uint32_t kQueue = v1::Join::kQueueFieldNumber;
  while (wire.Next()) {
    if (wire.tag() == Bytes(kQueue) || wire.tag() == Varint(kQueue)) {
      DecodeIds(wire, queues);
    } else {
      wire.SkipUnknown(kQueue);
    }
  }
}

void DecodeAwait(Wire wire, Op& op) {
  using M = v1::Await;
  while (wire.Next()) {
    switch (wire.tag()) {
        // clang-format off
      case Bytes(M::kKeyFieldNumber):      op.key = wire.String(); break;
      case Varint(M::kCountFieldNumber):   op.await_count = std::max(wire.Uint32(), 1U); break;
      case Varint(M::kWaitersFieldNumber): op.await_waiters = wire.Uint32(); break;
      default: wire.SkipUnknown(M::kWaitersFieldNumber);
        // clang-format on
    }
  }
}

void DecodePatch(Wire wire, Draft& draft) {
  using M = v1::Patch;
  Draft::PatchIds& patch = AppendWithinLimit(draft.patch_ids, "patches");
  patch.first_access = draft.patch_accesses.accesses.size();
  while (wire.Next()) {
    if (wire.tag() == Varint(M::kOpFieldNumber)) {
      patch.op = wire.Uint64();
    } else if (wire.tag() == Bytes(M::kAccessFieldNumber)) {
      DecodeAccess(wire.Message(), draft.patch_accesses);
      ++patch.access_count;
    } else {
      wire.SkipUnknown(M::kAccessFieldNumber);
    }
  }
}

void DecodeRelease(Wire wire, Draft& draft) {
  using M = v1::Release;
  ReleasedIds& ids = draft.released;
  if (!draft.releases) ids.Clear();
  draft.releases = true;
  while (wire.Next()) {
    const bool is_list = wire.tag() == Varint(wire.number()) || wire.tag() == Bytes(wire.number());
    switch (is_list ? wire.number() : 0) {
        // clang-format off
      case M::kQueueFieldNumber:  DecodeIds(wire, ids.queues); break;
      case M::kEventFieldNumber:  DecodeIds(wire, ids.events); break;
      case M::kBufferFieldNumber: DecodeIds(wire, ids.buffers); break;
      case M::kGraphFieldNumber:  DecodeIds(wire, ids.graphs); break;
      case M::kOpFieldNumber:     DecodeIds(wire, ids.ops); break;
      default: wire.SkipUnknown(M::kOpFieldNumber);
        // clang-format on
    }
  }
}

// As in any oneof, the last member wins, and a message that is given twice is merged.
void SetAction(Draft& draft, Action action) {
  if (draft.op.action != Action::kNone && draft.op.action != action) {
    draft.joined_ids.clear();
    draft.calls.clear();
    draft.op.key = {};
    draft.op.await_count = 1;
    draft.op.await_waiters = 0;
  }
  draft.op.action = action;
}

void SetTarget(Draft& draft, Action action, Wire& wire) {
  SetAction(draft, action);
  draft.target_id = wire.Uint64();
}

void DecodeField(Wire& wire, Draft& draft) {
  using M = v1::Op;
  Op& op = draft.op;
  switch (wire.tag()) {
      // clang-format off
    case Varint(M::kIdFieldNumber):         draft.id = wire.Uint64(); break;
    case Varint(M::kQueueFieldNumber):      draft.queue_id = wire.Uint32(); break;
    case Varint(M::kIssuerFieldNumber):     draft.issuer_id = wire.Uint32(); break;
    case Varint(M::kAfterFieldNumber):
    case Bytes(M::kAfterFieldNumber):       DecodeIds(wire, draft.after_ids); break;
    case Varint(M::kSiteFieldNumber):       draft.site_id = wire.Uint32(); break;
    case Bytes(M::kAccessFieldNumber):      DecodeAccess(wire.Message(), draft.accesses); break;
    case Varint(M::kRecordFieldNumber):     SetTarget(draft, Action::kRecord, wire); break;
    case Varint(M::kWaitFieldNumber):       SetTarget(draft, Action::kWait, wire); break;
    case Varint(M::kLaunchFieldNumber):     SetTarget(draft, Action::kLaunch, wire); break;
    case Varint(M::kAllocFieldNumber):      SetTarget(draft, Action::kAlloc, wire); break;
    case Varint(M::kFreeFieldNumber):       SetTarget(draft, Action::kFree, wire); break;
    case Varint(M::kLayerFieldNumber):      op.layer = wire.Uint32(); break;
    case Varint(M::kStepFieldNumber):       op.step = wire.Uint64(); break;
    case Varint(M::kOpaqueFieldNumber):     op.opaque = wire.Bool(); break;
    case Varint(M::kIncidentalFieldNumber): op.incidental = wire.Bool(); break;
    case Varint(M::kObservedFieldNumber):   op.observed = wire.Bool(); break;
    case Varint(M::kRoundFieldNumber):      op.round = wire.Uint64(); break;
    case Varint(M::kPartOfFieldNumber):     op.part_of = wire.Uint64(); break;
    case Bytes(M::kPartFieldNumber):        op.part = wire.String(); break;
    case Bytes(M::kPatchFieldNumber):       DecodePatch(wire.Message(), draft); break;
    case Bytes(M::kReleaseFieldNumber):     DecodeRelease(wire.Message(), draft); break;
    // clang-format on
    case Bytes(M::kConfigFieldNumber):
      if (draft.accesses.has_labels) {
        op.config = wire.String();
      } else {
        wire.Bytes();
      }
      break;
    case Bytes(M::kEffectFieldNumber):
      if (const std::string_view effect = wire.Bytes(); draft.accesses.has_labels) {
        op.effect = effect;
      }
      break;
    case Bytes(M::kNameFieldNumber):
      draft.site_id.reset();
      draft.name = wire.Bytes();
      break;
    case Bytes(M::kJoinFieldNumber):
      SetAction(draft, Action::kJoin);
      DecodeJoin(wire.Message(), draft.joined_ids);
      break;
    case Bytes(M::kSignalFieldNumber):
      SetAction(draft, Action::kSignal);
      op.key = wire.String();
      break;
    case Bytes(M::kAwaitFieldNumber):
      SetAction(draft, Action::kAwait);
      DecodeAwait(wire.Message(), op);
      break;
    case Bytes(M::kCollectiveFieldNumber):
      SetAction(draft, Action::kCollective);
      DecodeCalls(wire.Message(), draft.calls);
      break;
    default:
      wire.SkipUnknown(M::kEffectFieldNumber);
  }
}

}  // namespace

void ReleasedIds::Clear() {
  for (std::vector<uint64_t>* ids : {&queues, &events, &buffers, &graphs, &ops}) ids->clear();
}

void ReleasedIds::Append(const ReleasedIds& other) {
  for (const auto list : {&ReleasedIds::queues, &ReleasedIds::events, &ReleasedIds::buffers,
                          &ReleasedIds::graphs, &ReleasedIds::ops}) {
    (this->*list).insert((this->*list).end(), (other.*list).begin(), (other.*list).end());
  }
}

[[gnu::flatten]] void Draft::Decode(std::string_view payload) {
  op = blank;
  id = 0;
  queue_id = 0;
  issuer_id = 0;
  site_id.reset();
  name = {};
  releases = false;
  after_ids.clear();
  joined_ids.clear();
  calls.clear();
  Clear(accesses);
  if (!patch_ids.empty()) {
    patch_ids.clear();
    Clear(patch_accesses);
  }

  // The usual fields in their usual order, as in DecodeAccess.
  using M = v1::Op;
  Wire wire(payload);
  if (wire.NextIs(Varint(M::kQueueFieldNumber))) queue_id = wire.Uint32();
  if (wire.NextIs(Varint(M::kIssuerFieldNumber))) issuer_id = wire.Uint32();
  if (wire.NextIs(Varint(M::kSiteFieldNumber))) site_id = wire.Uint32();
  while (wire.Next()) DecodeField(wire, *this);

  if (!patch_ids.empty()) {
    if (op.action != Action::kLaunch) Reject("it has a `patch` but no `launch`");
    PointAtParts(patch_accesses);
  }
  PointAtParts(accesses);
  op.accesses = accesses.accesses;
  op.calls = calls;
}

}  // namespace racecheck::trace
