#include "trace/read/reader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/dcheck.h"
#include "common/status.h"
#include "google/protobuf/stubs/logging.h"
#include "trace/limits.h"
#include "trace/read/draft.h"
#include "trace/read/graphs.h"
#include "trace/read/id_table.h"
#include "trace/read/invalid.h"
#include "trace/read/names.h"
#include "trace/read/packed.h"
#include "trace/read/plain_ops.h"
#include "trace/read/rooted.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

template <typename Message>
Message Parse(std::string_view payload) {
  const google::protobuf::LogSilencer quiet;
  Message message;
  if (!message.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
    Reject("its bytes are malformed, or a string is not UTF-8");
  }
  return message;
}

Header ParseHeader(std::string_view payload) {
  const auto header = Parse<v1::Header>(payload);
  if (header.version() > kFormatVersion) {
    Reject("the trace is of version ", header.version(), ", and this racecheck reads up to ",
           kFormatVersion, "; use a newer one");
  }
  if (header.process() >= kMaxProcesses || header.process_count() > kMaxProcesses) {
    Reject("the job is past the limit of ", kMaxProcesses, " processes");
  }
  if (header.process_count() != 0 && header.process() >= header.process_count()) {
    Reject("process ", header.process(), " is out of range for ", header.process_count(),
           " processes");
  }
  return {.present = true,
          .producer = header.producer(),
          .job = header.job(),
          .process = header.process(),
          .process_count = header.process_count(),
          .streamed = header.streamed(),
          .rooted = header.rooted()};
}

// Releases each distinct id through `release`, and collects the indices that become free.
template <typename Index, typename ReleaseId>
std::span<const Index> ReleaseEach(std::vector<uint64_t>& ids, std::vector<Index>& indices,
                                   const ReleaseId& release) {
  if (ids.empty()) return {};
  indices.clear();
  if (ids.size() > 1) {
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  }
  for (const uint64_t id : ids) {
    if (const Index index = release(id); index != IdTable<Index>::kNoIndex)
      indices.push_back(index);
  }
  return indices;
}

}  // namespace

class Reader::Impl {
 public:
  Impl(std::string name, std::unique_ptr<FieldSource> source, Declarations& declarations,
       Detail detail)
      : name_(std::move(name)),
        source_(std::move(source)),
        declarations_(declarations),
        draft_(detail),
        names_(declarations),
        graphs_(names_, declarations, detail) {}

  void ReadHeader() {
    try {
      if (!source_->Next(field_)) {
        Finish();
      } else if (field_.number == v1::Trace::kHeaderFieldNumber) {
        header_ = Within([&] { return Where(); }, [&] { return ParseHeader(field_.payload); });
      } else {
        field_pending_ = true;
      }
    } catch (const Invalid& invalid) {
      Fail(invalid);
    }
  }

  const Op* Next() {
    if (done_) return nullptr;
    graphs_.DropReleased();
    try {
      if (Within([&] { return Where(); }, [&] { return ReadUpToOp(); })) return &draft_.op;
      Finish();
    } catch (const Invalid& invalid) {
      Fail(invalid);
    }
    return nullptr;
  }

  size_t NextPlain(std::span<uint64_t>& room) {
    DCHECK(!draft_.accesses.has_labels);
    const uint64_t first = op_count_;
    if (done_) return 0;
    try {
      if (!Within([&] { return Where(); }, [&] { return PackOps(room); })) Finish();
    } catch (const Invalid& invalid) {
      Fail(invalid);
    }
    return op_count_ - first;
  }

  std::shared_ptr<const void> KeepReleasedGraphs() { return graphs_.TakeReleased(); }
  const Header& header() const { return header_; }
  const absl::Status& status() const { return status_; }
  bool cut() const { return cut_; }
  bool is_starved() const { return source_->supply() == Supply::kStarved; }

 private:
  // The first `after` to name an op that has not come yet.
  struct ForwardUse {
    uint64_t id;
    uint64_t position;
    uint64_t place;
  };

  [[gnu::cold]] void Fail(const Invalid& invalid) {
    status_ = InvalidInput(name_, ": ", invalid.cause);
    done_ = true;
  }

  std::string WhereOp(uint64_t position, uint64_t place) const {
    return absl::StrCat("op ", position, " at ", source_->Describe(place));
  }

  [[gnu::cold]] std::string Where() const {
    if (field_.number == v1::Trace::kOpFieldNumber) return WhereOp(field_.index, field_.place);
    const auto* type = v1::Trace::descriptor()->FindFieldByNumber(static_cast<int>(field_.number));
    return absl::StrCat(type->name(), " at ", source_->Describe(field_.place));
  }

  [[gnu::always_inline]] bool ReadUpToOp() {
    while (std::exchange(field_pending_, false) || source_->Next(field_)) {
      if (field_.number == v1::Trace::kOpFieldNumber) {
        ReadOp();
        return true;
      }
      ReadDeclaration();
    }
    return false;
  }

  // False at the end.
  bool PackOps(std::span<uint64_t>& room) {
    const PlainOps plain{names_, op_ids_, header_.rooted ? &rooted_ : nullptr};
    while (room.size() >= packed::kMaxWords) {
      if (!field_pending_ && !source_->Next(field_)) return false;
      const bool is_next_op =
          field_.number == v1::Trace::kOpFieldNumber && field_.index == next_position_;
      uint64_t* const end = is_next_op ? plain.Pack(field_.payload, room.data()) : nullptr;
      field_pending_ = end == nullptr;
      if (field_pending_) break;
      room = room.subspan(end - room.data());
      ++op_count_;
      ++next_position_;
    }
    return true;
  }

  [[gnu::noinline]] void ReadDeclaration() {
    switch (field_.number) {
      case v1::Trace::kHeaderFieldNumber:
        Reject(header_.present ? "a second header: each process needs a file of its own"
                               : "the header must come first");
      case v1::Trace::kQueueFieldNumber: {
        const auto queue = Parse<v1::Queue>(field_.payload);
        rooted_.OnQueue(names_.DeclareQueue(queue), queue.id(), !queue.has_device());
        break;
      }
      case v1::Trace::kSiteFieldNumber:
        names_.DeclareSite(Parse<v1::Site>(field_.payload));
        break;
      case v1::Trace::kBufferFieldNumber:
        names_.DeclareBuffer(field_.payload);
        break;
      case v1::Trace::kLayerPlanFieldNumber: {
        const auto plan = Parse<v1::LayerPlan>(field_.payload);
        if (plan.layer_count() > kMaxLayers) Reject("past the limit of ", kMaxLayers, " layers");
        declarations_.OnLayerPlan(plan);
        break;
      }
      case v1::Trace::kGraphFieldNumber:
        graphs_.Declare(field_);
        break;
      case v1::Trace::kGapFieldNumber:
        declarations_.OnGap(Parse<v1::Gap>(field_.payload).reason());
        break;
      case v1::Trace::kNoteFieldNumber:
        declarations_.OnNote(Parse<v1::Note>(field_.payload).text());
        break;
      case v1::Trace::kHazardFieldNumber:
        names_.DeclareHazard(Parse<v1::Hazard>(field_.payload));
        break;
      case v1::Trace::kAmendmentFieldNumber:
        if (source_->supply() == Supply::kWhole) {
          Reject("it holds no valid declaration, or the header does not say `amended`");
        }
        FollowAmendment(Parse<v1::Amendment>(field_.payload));
        break;
      case v1::Trace::kDeviceFieldNumber:
        declarations_.OnDevice(Parse<v1::Device>(field_.payload));
        break;
      case v1::Trace::kFooterFieldNumber:
        if (footer_op_count_) Reject("a second footer");
        footer_op_count_ = Parse<v1::Footer>(field_.payload).op_count();
        footer_place_ = field_.place;
        break;
      default:
        break;
    }
  }

  // It comes too late to change what has been found, but not what that is called.
  void FollowAmendment(const v1::Amendment& amendment) {
    if (amendment.has_buffer()) names_.AmendBuffer(amendment.buffer().SerializeAsString());
    if (!amendment.has_header()) return;
    header_.process = amendment.header().process();
    header_.process_count = amendment.header().process_count();
  }

  [[gnu::always_inline]] void ReadOp() {
    draft_.Decode(field_.payload);
    Op& op = draft_.op;
    op.position = field_.index;
    next_position_ = field_.index + 1;
    ++op_count_;
    if (draft_.queue_id != 0) op.queue = names_.queues.Get(draft_.queue_id);
    if (draft_.issuer_id != 0) op.issuer = names_.queues.Get(draft_.issuer_id);
    if (draft_.id != 0) ResolveId();
    if (!draft_.after_ids.empty()) ResolveAfter();
    names_.ResolveSiteAndAction(draft_);
    names_.ResolveAccesses(draft_.accesses);
    if (op.action == Action::kAlloc || op.action == Action::kFree) {
      names_.CountLifetime(op.action, op.buffer());
    } else if (op.action == Action::kLaunch) {
      graphs_.Launch(draft_);
    }
    if (header_.rooted) rooted_.Check(op);
    if (draft_.releases) ApplyRelease();
  }

  [[gnu::noinline]] void ResolveId() {
    OpIndex index = op_ids_.Find(draft_.id);
    if (index == kNoOp) {
      index = op_ids_.Name(draft_.id);
    } else if (forward_uses_.erase(index) == 0) {
      Reject("op id ", draft_.id, " is given to two ops");
    }
    draft_.op.id = index;
  }

  [[gnu::noinline]] void ResolveAfter() {
    draft_.after.clear();
    for (const uint64_t id : draft_.after_ids) {
      OpIndex index = op_ids_.Find(id);
      if (index == kNoOp) {
        index = op_ids_.Name(id);
        forward_uses_.emplace(index, ForwardUse{id, field_.index, field_.place});
      }
      draft_.after.push_back(index);
    }
    draft_.op.after = draft_.after;
  }

  [[gnu::noinline]] void ApplyRelease() {
    const auto declared = [](auto& table) {
      return [&table](uint64_t id) {
        table.Get(id);  // Throws unless it is live.
        return table.Release(id);
      };
    };
    ReleasedIds& ids = draft_.released;
    release_.graphs =
        ReleaseEach(ids.graphs, freed_.graphs, [&](uint64_t id) { return graphs_.Release(id); });
    release_.queues = ReleaseEach(ids.queues, freed_.queues, declared(names_.queues));
    release_.buffers = ReleaseEach(ids.buffers, freed_.buffers, declared(names_.buffers));
    release_.events = ReleaseEach(ids.events, freed_.events,
                                  [&](uint64_t id) { return names_.events.Release(id); });
    release_.ids = ReleaseEach(ids.ops, freed_.ids, [&](uint64_t id) {
      const OpIndex index = op_ids_.Release(id);
      if (!forward_uses_.empty() && forward_uses_.contains(index)) {
        Reject("op id ", id, " is released, but an `after` names it and no op has had it");
      }
      return index;
    });
    draft_.op.release = &release_;
  }

  [[gnu::noinline]] void Finish() {
    if (is_starved()) return;
    done_ = true;
    if (const absl::Status status = source_->status(); !status.ok()) Reject(status.message());
    cut_ = source_->ended_early() || (header_.streamed && !footer_op_count_);
    if (footer_op_count_ && *footer_op_count_ != op_count_) {
      Reject("footer at ", source_->Describe(footer_place_), ": it counts ", *footer_op_count_,
             " ops, but the file has ", op_count_);
    }
    if (!cut_ && !forward_uses_.empty()) {
      const ForwardUse& use = std::ranges::min_element(forward_uses_, {}, [](const auto& entry) {
                                return std::pair(entry.second.position, entry.second.id);
                              })->second;
      Reject(WhereOp(use.position, use.place), ": `after` names op id ", use.id,
             ", which no op has");
    }
    graphs_.AuditUnlaunched(*source_, cut_);
  }

  const std::string name_;
  const std::unique_ptr<FieldSource> source_;
  Declarations& declarations_;
  Header header_;

  Field field_;
  bool field_pending_ = false;  // `field_` was read in search of a header or a plain op.
  Draft draft_;
  Release release_;
  struct {
    std::vector<QueueIndex> queues;
    std::vector<EventIndex> events;
    std::vector<BufferIndex> buffers;
    std::vector<GraphIndex> graphs;
    std::vector<OpIndex> ids;
  } freed_;  // What `release_` points into.

  Names names_;
  Graphs graphs_;
  RootedPromise rooted_;
  IdTable<OpIndex> op_ids_{"op id"};
  absl::flat_hash_map<OpIndex, ForwardUse> forward_uses_;

  uint64_t op_count_ = 0;
  uint64_t next_position_ = 0;  // Unless the source inserts or drops ops.
  std::optional<uint64_t> footer_op_count_;
  uint64_t footer_place_ = 0;
  bool done_ = false;
  bool cut_ = false;
  absl::Status status_;
};

absl::StatusOr<std::unique_ptr<Reader>> Reader::Open(const Input& input, Declarations& declarations,
                                                     Detail detail) {
  absl::StatusOr<std::unique_ptr<FieldSource>> source = input.Open();
  RETURN_IF_ERROR(FailureAt(input.name(), source.status()));
  auto impl = std::make_unique<Impl>(input.name(), *std::move(source), declarations, detail);
  impl->ReadHeader();
  RETURN_IF_ERROR(impl->status());
  return std::unique_ptr<Reader>(new Reader(std::move(impl)));
}

Reader::Reader(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Reader::~Reader() = default;

const Header& Reader::header() const { return impl_->header(); }

const Op* Reader::Next() { return impl_->Next(); }

size_t Reader::NextPlain(std::span<uint64_t>& room) { return impl_->NextPlain(room); }

std::shared_ptr<const void> Reader::KeepReleasedGraphs() { return impl_->KeepReleasedGraphs(); }

absl::Status Reader::status() const { return impl_->status(); }

bool Reader::is_starved() const { return impl_->is_starved(); }

bool Reader::cut() const { return impl_->cut(); }

}  // namespace racecheck::trace
