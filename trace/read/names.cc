#include "trace/read/names.h"

#include "trace/limits.h"
#include "trace/read/invalid.h"
#include "trace/read/wire.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

void DecodeShared(Wire wire, Buffer& buffer) {
  using M = v1::Shared;
  if (buffer.placement != Buffer::Placement::kShared) buffer.base = 0;
  buffer.placement = Buffer::Placement::kShared;
  while (wire.Next()) {
    if (wire.tag() == Bytes(M::kKeyFieldNumber)) {
      buffer.shared_key = wire.String();
    } else if (wire.tag() == Varint(M::kOffsetFieldNumber)) {
      buffer.base = wire.Uint64();
    } else {
      wire.SkipUnknown(M::kOffsetFieldNumber);
    }
  }
}

// By hand, because a trace with an allocator declares about as many buffers as it has ops.
Buffer DecodeBuffer(Wire wire, uint32_t& site_id, std::vector<uint64_t>& shape) {
  using M = v1::Buffer;
  Buffer buffer;
  while (wire.Next()) {
    switch (wire.tag()) {
        // clang-format off
      case Varint(M::kIdFieldNumber):            buffer.id = wire.Uint64(); break;
      case Bytes(M::kNameFieldNumber):           buffer.name = wire.String(); break;
      case Varint(M::kSizeFieldNumber):          buffer.size = wire.Uint64(); break;
      case Bytes(M::kSharedFieldNumber):         DecodeShared(wire.Message(), buffer); break;
      case Varint(M::kDeviceFieldNumber):        buffer.device = wire.Uint32(); break;
      case Varint(M::kLayerFieldNumber):         buffer.layer = wire.Uint32(); break;
      case Varint(M::kUninitializedFieldNumber): buffer.uninitialized = wire.Bool(); break;
      case Varint(M::kSiteFieldNumber):          site_id = wire.Uint32(); break;
      case Bytes(M::kUnitFieldNumber):           buffer.unit = wire.String(); break;
      case Varint(M::kUnitBytesFieldNumber):     buffer.unit_bytes = wire.Uint64(); break;
      // clang-format on
      case Varint(M::kShapeFieldNumber):
      case Bytes(M::kShapeFieldNumber):
        wire.ForEachVarint([&](uint64_t extent) { shape.push_back(extent); });
        buffer.shape = shape;
        break;
      case Varint(M::kAddressFieldNumber):
        buffer.placement = Buffer::Placement::kAddress;
        buffer.shared_key = {};
        buffer.base = wire.Uint64();
        break;
      default:
        wire.SkipUnknown(M::kShapeFieldNumber);
    }
  }
  return buffer;
}

}  // namespace

QueueIndex Names::DeclareQueue(const v1::Queue& queue) {
  const QueueIndex index = queues.Declare(queue.id());
  if (Raw(index) >= kMaxLiveQueues) Reject("past the limit of ", kMaxLiveQueues, " live queues");
  declarations_.OnQueue(index, queue);
  return index;
}

void Names::DeclareSite(const v1::Site& site) {
  sites.Declare(site.id());
  declarations_.OnSite(declared_sites_.emplace_back(SiteIndex{site_count_++}), site);
}

void Names::DeclareBuffer(std::string_view payload) {
  uint32_t site_id = 0;
  std::vector<uint64_t> shape;
  Buffer buffer = DecodeBuffer(Wire(payload), site_id, shape);
  if (buffer.size != 0 && buffer.size - 1 > UINT64_MAX - buffer.base) {
    Reject("buffer ", buffer.id, " has a byte at or past 2^64");
  }
  if (site_id != 0) buffer.site = declared_sites_[sites.Get(site_id)];
  const BufferIndex index = buffers.Declare(buffer.id);
  buffer_states_.Grown(index) = {.id = buffer.id, .base = buffer.base};
  declarations_.OnBuffer(index, buffer);
}

void Names::AmendBuffer(std::string_view payload) const {
  uint32_t site_id = 0;
  std::vector<uint64_t> shape;
  const Buffer buffer = DecodeBuffer(Wire(payload), site_id, shape);
  const BufferIndex index = buffers.Find(buffer.id);
  if (index != kNoBuffer) declarations_.OnBufferAmended(index, buffer);
}

void Names::DeclareHazard(const v1::Hazard& declared) const {
  Hazard hazard = {.bytes = {.offset = declared.offset(), .size = declared.size()},
                   .details = {declared.detail().begin(), declared.detail().end()},
                   .advice = declared.advice()};
  if (declared.buffer() != 0) hazard.bytes.buffer = buffers.Get(declared.buffer());
  int reads = 0;
  int writes = 0;
  for (const v1::Hazard::Thread& thread : declared.thread()) {
    if (!v1::Access::Mode_IsValid(thread.mode())) Reject("a thread has an unknown mode");
    hazard.threads.push_back({declared_sites_[sites.Get(thread.site())], {}, thread.name()});
    if (thread.mode() == v1::Access::MODE_UNSPECIFIED) continue;
    hazard.threads.back().mode = static_cast<Mode>(thread.mode());
    ++(thread.mode() == v1::Access::READ ? reads : writes);
  }
  const bool is_hang = reads + writes == 0 && declared.thread_size() != 0;
  const bool is_race = reads + writes == 2 && writes != 0 && declared.thread_size() == 2;
  if (!is_hang && !is_race) {
    Reject("it needs two threads with a mode, one of which writes, or else threads with none");
  }
  if (is_race && (declared.size() == 0 || declared.size() > UINT32_MAX)) {
    Reject("a race needs a size of 1 to ", UINT32_MAX, " bytes");
  }
  if (declared.offset() > INT64_MAX / 2) Reject("its offset is past 2^62");
  declarations_.OnHazard(hazard);
}

void Names::ResolveJoin(Draft& draft) const {
  draft.joined.clear();
  for (const uint32_t id : draft.joined_ids) draft.joined.push_back(queues.Get(id));
  draft.op.joined = draft.joined;
}

void Names::CountLifetime(Action action, BufferIndex buffer) {
  BufferState& state = buffer_states_[buffer];
  bool& done = action == Action::kAlloc ? state.allocated : state.freed;
  if (done) {
    Reject("buffer ", state.id, " has more than one ",
           action == Action::kAlloc ? "`alloc`" : "`free`");
  }
  done = true;
}

void Names::RejectReach(const AccessList::Detail& detail) {
  Reject("an access through buffer ", detail.buffer_id, " reaches a byte at or past 2^64");
}

SiteIndex Names::SiteNamed(std::string_view name) {
  const auto found = named_sites_.find(absl::string_view(name.data(), name.size()));
  if (found != named_sites_.end()) return found->second;
  RequireUtf8(name);
  v1::Site site;
  site.set_name(std::string(name));
  const SiteIndex index{site_count_++};
  named_sites_.emplace(site.name(), index);
  declarations_.OnSite(index, site);
  return index;
}

}  // namespace racecheck::trace
