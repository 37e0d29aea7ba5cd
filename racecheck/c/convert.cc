#include "racecheck/c/convert.h"

#include <limits>
#include <optional>
#include <span>
#include <type_traits>
#include <variant>

namespace racecheck::c {
namespace {

static_assert(RACECHECK_ATOMIC == static_cast<int>(capture::Mode::kAtomic));
static_assert(RACECHECK_AVG == static_cast<int>(capture::Operator::kAvg));
static_assert(RACECHECK_F8_E5M2 == static_cast<int>(capture::DataType::kF8E5M2));
static_assert(RACECHECK_RECV == static_cast<int>(capture::CollectiveKind::kRecv));
static_assert(capture::QueueId{RACECHECK_NO_QUEUE} == capture::kNoQueue);

template <class Item>
std::span<const Item> Array(const Item* items, size_t count, const char* if_null,
                            const char* if_uncounted) {
  if (items == nullptr && count > 0) throw Misuse{if_null};
  if (items != nullptr && count == 0 && if_uncounted != nullptr) throw Misuse{if_uncounted};
  return {items, count};
}

// A macro, because a Misuse holds a literal.
#define RACECHECK_ARRAY(owner, items, count)                                             \
  Array((owner).items, (owner).count, "`" #items "` is NULL, but `" #count "` is not 0", \
        "`" #items "` is set, but `" #count "` is 0")
// Programs pass ids from arrays that are sometimes empty, and a lost wait hides no race.
#define RACECHECK_IDS(owner, items, count) \
  Array((owner).items, (owner).count, "`" #items "` is NULL, but `" #count "` is not 0", nullptr)

template <class Item, class Convert>
auto Each(std::span<const Item> items, Convert convert) {
  std::vector<std::invoke_result_t<Convert, const Item&>> converted;
  converted.reserve(items.size());
  for (const Item& item : items) converted.push_back(convert(item));
  return converted;
}

template <class Id>
std::vector<Id> Ids(std::span<const std::underlying_type_t<Id>> ids) {
  return Each(ids, [](std::underlying_type_t<Id> id) { return Id{id}; });
}

// C lets a bare number initialise the struct, which leaves `present` false.
bool IsGiven(racecheck_optional number) { return number.present || number.value != 0; }

template <class Number>
std::optional<Number> Optional(racecheck_optional given) {
  if (!IsGiven(given)) return std::nullopt;
  if (given.value > std::numeric_limits<Number>::max()) {
    throw Misuse{"a device or a layer does not fit 32 bits"};
  }
  return static_cast<Number>(given.value);
}

capture::Access AccessOf(const racecheck_access& access) {
  return {.mode = capture::Mode{access.mode},
          .buffer = capture::BufferId{access.buffer},
          .offset_bytes = access.offset_bytes,
          .size_bytes = access.size_bytes,
          .dimensions = Each(RACECHECK_ARRAY(access, dimensions, dimension_count),
                             [](const racecheck_dimension& d) {
                               return capture::Dimension{d.count, d.stride_bytes};
                             }),
          .approximate = access.approximate,
          .atomic = {.op = capture::Operator{access.atomic_operator},
                     .type = capture::DataType{access.atomic_type},
                     .returns = access.atomic_returns,
                     .addends = access.atomic_addends,
                     .device = Optional<uint32_t>(access.atomic_device)},
          .tag = access.tag,
          .digest = Optional<uint64_t>(access.digest),
          .role = Text(access.role),
          .request = access.request,
          .position = Optional<uint64_t>(access.position)};
}

capture::Call CallOf(const racecheck_call& call) {
  return {.kind = capture::CollectiveKind{call.kind},
          .communicator = Text(call.communicator),
          .ranks = call.ranks,
          .rank = call.rank,
          .peer = call.peer,
          .count = call.count,
          .type = capture::DataType{call.type},
          .reduce = capture::Operator{call.reduce}};
}

capture::Stage StageOf(const racecheck_stage& stage) {
  return {
      .devices = Each(RACECHECK_IDS(stage, devices, device_count), [](uint32_t d) { return d; }),
      .begin = stage.begin,
      .end = stage.end};
}

}  // namespace

std::vector<std::optional<uint64_t>> ConvertDigests(const racecheck_optional* digests,
                                                    size_t count) {
  return Each(Array(digests, count, "`digests` is NULL, but `digest_count` is not 0", nullptr),
              Optional<uint64_t>);
}

capture::LayerPlan Convert(const racecheck_layer_plan& plan) {
  return {.source = Text(plan.source),
          .layer_count = plan.layer_count,
          .stages = Each(RACECHECK_ARRAY(plan, stages, stage_count), StageOf)};
}

capture::Buffer Converter::Convert(const racecheck_buffer& buffer) {
  if (IsGiven(buffer.address) && buffer.shared_key != nullptr) {
    throw Misuse{"a buffer has both an address and a shared key"};
  }
  capture::Buffer converted{.name = Text(buffer.name),
                            .size_bytes = buffer.size_bytes,
                            .device = Optional<uint32_t>(buffer.device),
                            .layer = Optional<uint32_t>(buffer.layer),
                            .uninitialized = buffer.uninitialized,
                            .site = SiteOf(buffer.site)};
  if (IsGiven(buffer.address)) converted.place = capture::Address{buffer.address.value};
  if (buffer.shared_key != nullptr) {
    converted.place = capture::Shared{buffer.shared_key, buffer.shared_offset};
  }
  return converted;
}

capture::Op Converter::Convert(const racecheck_op& op) {
  accesses_ = Each(RACECHECK_ARRAY(op, accesses, access_count), AccessOf);
  after_ = Ids<capture::OpId>(RACECHECK_IDS(op, after, after_count));
  return {.site = SiteOf(op.site),
          .queue = capture::QueueId{op.queue},
          .issuer = capture::QueueId{op.issuer},
          .accesses = accesses_,
          .action = ActionOf(op),
          .id = capture::OpId{op.id},
          .after = after_,
          .layer = Optional<uint32_t>(op.layer),
          .step = Optional<uint64_t>(op.step),
          .config = Text(op.config),
          .opaque = op.opaque,
          .incidental = op.incidental,
          .release = ReleaseOf(op.release)};
}

capture::Site Converter::SiteOf(const racecheck_site& site) {
  frame_ = {Text(site.function), Text(site.file), site.line};
  const bool has_frame = site.function != nullptr || site.file != nullptr;
  return {Text(site.name), std::span<const capture::Frame>(&frame_, has_frame ? 1 : 0)};
}

capture::Action Converter::ActionOf(const racecheck_op& op) {
  capture::Action action;
  const auto set = [&](const capture::Action& next) {
    if (!std::holds_alternative<std::monostate>(action)) throw Misuse{"an op has two actions"};
    action = next;
  };
  joined_ = Ids<capture::QueueId>(RACECHECK_IDS(op, join, join_count));
  calls_ = Each(RACECHECK_ARRAY(op, calls, call_count), CallOf);
  if (op.record_event != 0) set(capture::RecordEvent{capture::EventId{op.record_event}});
  if (op.wait_event != 0) set(capture::WaitEvent{capture::EventId{op.wait_event}});
  if (!joined_.empty()) set(capture::Join{joined_});
  if (op.signal_key != nullptr) set(capture::Signal{op.signal_key, op.round});
  if (op.await_key != nullptr) {
    set(capture::Await{op.await_key, op.round, op.await_count, op.await_waiters});
  }
  if (!calls_.empty()) set(capture::Collective{calls_});
  if (op.launch != 0 || op.patches != nullptr || op.patch_count > 0) set(LaunchOf(op));
  if (op.alloc_buffer != 0) set(capture::Alloc{capture::BufferId{op.alloc_buffer}});
  if (op.free_buffer != 0) set(capture::Free{capture::BufferId{op.free_buffer}});
  return action;
}

capture::Launch Converter::LaunchOf(const racecheck_op& op) {
  // A vector's elements stay where they are when it is moved.
  patches_ = Each(RACECHECK_ARRAY(op, patches, patch_count), [&](const racecheck_patch& patch) {
    patched_accesses_.push_back(Each(RACECHECK_ARRAY(patch, accesses, access_count), AccessOf));
    return capture::Patch{capture::OpId{patch.op}, patched_accesses_.back()};
  });
  return {capture::GraphId{op.launch}, op.round, patches_};
}

capture::Release Converter::ReleaseOf(const racecheck_release& release) {
  released_queues_ = Ids<capture::QueueId>(RACECHECK_IDS(release, queues, queue_count));
  released_events_ = Ids<capture::EventId>(RACECHECK_IDS(release, events, event_count));
  released_buffers_ = Ids<capture::BufferId>(RACECHECK_IDS(release, buffers, buffer_count));
  released_graphs_ = Ids<capture::GraphId>(RACECHECK_IDS(release, graphs, graph_count));
  released_ops_ = Ids<capture::OpId>(RACECHECK_IDS(release, ops, op_count));
  return {released_queues_, released_events_, released_buffers_, released_graphs_, released_ops_};
}

}  // namespace racecheck::c
