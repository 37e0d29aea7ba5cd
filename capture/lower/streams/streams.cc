#include "capture/lower/streams/streams.h"

#include <algorithm>
#include <utility>

#include "capture/log/records.h"
#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

using Kind = Stream::Kind;

// A destroyed stream's work goes on (S11), so later joins must still cover it.
constexpr size_t kMaxDestroyedStreams = 32;

std::vector<QueueId> QueuesOf(const std::vector<Stream*>& streams, const Stream* except = nullptr) {
  std::vector<QueueId> queues;
  for (const Stream* stream : streams) {
    if (stream != except && stream->queue != QueueId{}) queues.push_back(stream->queue);
  }
  return queues;
}

std::vector<Stream*> AheadOfLegacy(Context& context) {
  std::vector<Stream*> ahead;
  for (Stream& stream : context.streams) {
    if (stream.ahead_of_legacy) ahead.push_back(&stream);
  }
  return ahead;
}

}  // namespace

Context& Streams::ContextOf(log::Vendor vendor, uint32_t device, uint16_t context) {
  Context& found = contexts_[{vendor, device, context}];
  if (found.streams.empty()) {
    found.device = device;
    NewStream(found, Kind::kLegacy, {.fallback = vendor == log::Vendor::kHip ? "null" : "legacy"});
  }
  return found;
}

Context& Streams::ContextOf(const log::Record& record) {
  const log::RecordHeader& header = record.header;
  return ContextOf(header.vendor, devices_.NumberOf(header.device), header.context);
}

Stream& Streams::NewStream(Context& context, Kind kind, Name name) {
  return context.streams.emplace_back(Stream{&context, kind, std::move(name)});
}

Stream& Streams::Create(Context& context, uint64_t handle, Kind kind, SiteId site) {
  Stream& stream =
      NewStream(context, kind, {.site = site, .fallback = "stream " + std::to_string(++created_)});
  by_handle_[handle] = &stream;
  return stream;
}

const Stream* Streams::Find(uint64_t handle) const {
  const auto found = by_handle_.find(handle);
  return found == by_handle_.end() ? nullptr : found->second;
}

void Streams::Destroy(const Caller& caller, uint64_t handle) {
  const auto entry = by_handle_.extract(handle);
  if (entry.empty()) return;
  entry.mapped()->destroyed = true;
  Context& context = *entry.mapped()->context;
  if (++context.destroyed > kMaxDestroyedStreams) ForgetDestroyed(caller, context);
}

void Streams::ForgetDestroyed(const Caller& caller, Context& context) {
  for (Stream& stream : context.streams) {
    if (!stream.destroyed || stream.queue == QueueId{}) continue;
    Stream*& heir = context.heirs[stream.kind];
    if (heir == nullptr) heir = &NewStream(context, stream.kind, {.fallback = "(destroyed)"});
    Push(caller, *heir, {.join = {stream.queue}});
    out_.Release(stream.queue);
  }
  context.streams.remove_if([](const Stream& stream) { return stream.destroyed; });
  context.destroyed = 0;
}

Stream& Streams::Of(const log::Record& record, uint64_t handle) {
  Context& current = ContextOf(record);
  const uint32_t thread = record.header.thread;
  if (handle <= log::kLegacyStream) return current.streams.front();
  if (handle == log::kPerThreadStream) {
    Stream*& stream = current.per_thread[thread];
    if (stream == nullptr) {
      const std::string suffix = thread == 1 ? "" : std::string(" ").append(std::to_string(thread));
      stream = &NewStream(current, Kind::kBlocking, {.fallback = "per-thread" + suffix});
    }
    return *stream;
  }
  if (const auto found = by_handle_.find(handle); found != by_handle_.end()) return *found->second;
  remarks_.Gap("{} uses a stream whose creation was not seen", sites_.Of(record));
  return Create(current, handle, Kind::kBlocking, {});
}

void Streams::Rename(const Caller& caller, Stream& stream, std::string name) {
  const std::string earlier = std::exchange(stream.name.given, std::move(name));
  if (stream.queue == QueueId{} || earlier == stream.name.given) return;
  if (earlier.empty()) {
    out_.declarations().Rename(stream.queue, stream.name);
    return;
  }
  // A pool, such as PyTorch's, gives one stream to many owners in turn.
  const QueueId retired = std::exchange(stream.queue, {});
  AddMark(caller, stream, {.join = {retired}});
  out_.Release(retired);
}

void Streams::Push(const Caller& caller, Stream& stream, Op op) {
  DCHECK(caller.queue != QueueId{});
  if (stream.queue == QueueId{})
    stream.queue = out_.AddQueue({stream.name, stream.context->device});
  if (op.site == SiteId{}) op.site = caller.site;
  op.queue = stream.queue;
  op.issuer = caller.queue;
  for (const OpId old : {stream.last, stream.before_trigger}) {
    if (old != OpId{}) out_.Release(old);
  }
  stream.last = op.id = out_.NewOpId();
  stream.before_trigger = {};
  stream.ends_in_kernel = false;
  out_.Add(op);
  if (stream.kind == Kind::kLegacy) ++stream.context->legacy_ops;
  stream.ahead_of_legacy = stream.kind == Kind::kBlocking;
}

void Streams::Prepare(const Caller& caller, Stream& stream) {
  Context& context = *stream.context;
  if (stream.kind == Kind::kLegacy) {  // S2
    const std::vector<Stream*> ahead = AheadOfLegacy(context);
    if (!ahead.empty()) Push(caller, stream, {.join = QueuesOf(ahead)});
    for (Stream* joined : ahead) joined->ahead_of_legacy = false;
  } else if (stream.kind == Kind::kBlocking && stream.legacy_ops_joined != context.legacy_ops) {
    Push(caller, stream, {.join = {context.streams.front().queue}});
    stream.legacy_ops_joined = context.legacy_ops;
  }
}

void Streams::Add(const Caller& caller, Stream& stream, Op op) {
  Prepare(caller, stream);
  Push(caller, stream, std::move(op));
}

void Streams::AddMark(const Caller& caller, Stream& stream, Op op) {
  Prepare(caller, stream);
  const bool ends_in_kernel = stream.ends_in_kernel;
  // Held back from Push, which would release it.
  const OpId before_trigger = std::exchange(stream.before_trigger, {});
  Push(caller, stream, std::move(op));
  stream.ends_in_kernel = ends_in_kernel;
  stream.before_trigger = before_trigger;
}

void Streams::Add(const Caller& caller, Stream& stream, Task task, bool programmatic) {
  Prepare(caller, stream);
  const bool overlaps = programmatic && stream.ends_in_kernel;
  // What is finished when it starts, and what is when it lets its own dependents start (P3).
  const OpId start = overlaps ? stream.before_trigger : stream.last;
  const OpId trigger = task.triggers_early ? start : stream.last;
  if (task.early) {
    DCHECK(!task.ops.empty());
    Op& early = *task.early;
    early.issuer = caller.queue;
    early.id = out_.NewOpId();
    if (task.is_kernel && start != OpId{}) early.after = {start};
    out_.Add(early);
    out_.Release(early.id);
    task.ops.front().after.push_back(early.id);
  }
  if (task.is_kernel) {
    // Held back from Push, which would release it.
    for (OpId* id : {&stream.last, &stream.before_trigger}) {
      if (*id == trigger) *id = {};
    }
    for (const EventId event : std::exchange(stream.dependencies, {})) {  // P5
      Push(caller, stream, {.action = capture::WaitEvent{event}});
    }
  }
  const auto write_part = [&](Op part) {
    part.issuer = caller.queue;
    part.id = out_.NewOpId();
    out_.Add(part);
    out_.Release(part.id);
    return part.id;
  };
  for (Op& op : task.ops) {
    if (&op != &task.ops.front() && !task.parts.empty()) {
      op.after = WriteParts(std::exchange(task.parts, {}), stream.last, write_part);
    }
    Push(caller, stream, std::move(op));
  }
  if (task.is_kernel) {
    stream.ends_in_kernel = true;
    stream.before_trigger = trigger;
  }
}

void Streams::Add(const Caller& caller, Stream& stream, Task task) {
  std::vector<EventId> dependencies = std::exchange(stream.dependencies, {});
  Add(caller, stream, std::move(task), /*programmatic=*/false);
  stream.dependencies = std::move(dependencies);
}

void Streams::RecordTrigger(const Caller& caller, const Stream& stream, EventId event) {
  Op op = {.site = caller.site, .issuer = caller.queue, .action = capture::RecordEvent{event}};
  if (stream.before_trigger != OpId{}) op.after = {stream.before_trigger};
  out_.Add(op);
}

void Streams::Join(const Caller& caller, Stream& stream, const std::vector<Stream*>& others,
                   Order order) {
  Op op = {.join = QueuesOf(others, &stream), .incidental = order == Order::kIncidental};
  if (!op.join.empty()) Add(caller, stream, std::move(op));
}

void Streams::Synchronize(const Caller& caller, Stream& stream, Order order) {
  const auto wait = [&](const std::vector<Stream*>& streams, Order how) {
    Op op = {.join = QueuesOf(streams), .incidental = how == Order::kIncidental};
    if (!op.join.empty()) threads_.Add(caller, std::move(op));
  };
  Context& context = *stream.context;
  wait({&stream}, order);
  // Whether a synchronize is an action in the sense of S2 is not spelled out (S9).
  if (stream.kind == Kind::kLegacy) wait(AheadOfLegacy(context), Order::kIncidental);
  if (stream.kind == Kind::kBlocking && stream.legacy_ops_joined != context.legacy_ops) {
    wait({&context.streams.front()}, Order::kIncidental);
  }
}

void Streams::Synchronize(const Caller& caller, Context& context, Order order) {
  Op op = {.join = QueuesOf(Of(context)), .incidental = order == Order::kIncidental};
  if (!op.join.empty()) threads_.Add(caller, std::move(op));
}

std::vector<Stream*> Streams::Of(Context& context) {
  std::vector<Stream*> streams;
  for (Stream& stream : context.streams) streams.push_back(&stream);
  return streams;
}

std::vector<QueueId> Streams::AllQueues() {
  std::vector<QueueId> all;
  for (auto& [key, context] : contexts_) {
    for (const QueueId queue : QueuesOf(Of(context))) all.push_back(queue);
  }
  return all;
}

}  // namespace racecheck::lower
