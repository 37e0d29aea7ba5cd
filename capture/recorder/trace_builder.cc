#include "capture/recorder/trace_builder.h"

#include <atomic>
#include <string>
#include <variant>

#include "capture/recorder/encode.h"

namespace racecheck::capture {
namespace {

// Unlike a std::thread::id, this is never used again for a later thread.
uint64_t ThreadSerial() {
  static std::atomic<uint64_t> thread_count = 0;
  thread_local const uint64_t serial = ++thread_count;
  return serial;
}

// Whether a host thread that runs this op can hang in it.
bool MayBlock(const Op& op) {
  return !op.after.empty() || std::holds_alternative<WaitEvent>(op.action) ||
         std::holds_alternative<Join>(op.action) || std::holds_alternative<Await>(op.action) ||
         std::holds_alternative<Collective>(op.action) || std::holds_alternative<Launch>(op.action);
}

}  // namespace

TraceBuilder::TraceBuilder(trace::Writer& writer, std::string_view producer, const JobPlace& place,
                           size_t max_pending_bytes)
    : out_(writer, max_pending_bytes) {
  EncodeHeader(producer, place, payload_);
  Emit(trace::kHeaderField);
  main_thread_ = AddQueue("main", std::nullopt);
  BindThread(main_thread_);
  Flush();
}

void TraceBuilder::AddDevice(const Device& device) {
  EncodeDevice(device, payload_);
  Emit(trace::kDeviceField);
}

void TraceBuilder::AddLayerPlan(const LayerPlan& plan) {
  EncodeLayerPlan(plan, payload_);
  Emit(trace::kLayerPlanField);
}

void TraceBuilder::AddGap(std::string_view reason) {
  EncodeGap(reason, payload_);
  Emit(trace::kGapField);
}

QueueId TraceBuilder::AddQueue(std::string_view name, std::optional<uint32_t> device) {
  const QueueId id{static_cast<uint32_t>(is_host_.size())};
  is_host_.push_back(!device);
  EncodeQueue(id, name, device, payload_);
  Emit(trace::kQueueField);
  return id;
}

BufferId TraceBuilder::AddBuffer(const Buffer& buffer) {
  const BufferId id{++buffer_count_};
  const uint32_t site = SiteId(buffer.site);
  EncodeBuffer(id, buffer, site, payload_);
  Emit(trace::kBufferField);
  return id;
}

QueueId TraceBuilder::AddThread(std::string_view name, QueueId parent, std::source_location where) {
  const QueueId thread = AddQueue(name, std::nullopt);
  Record({.site = {"start_thread", where}, .queue = thread, .action = Join{{&parent, 1}}});
  return thread;
}

bool TraceBuilder::BindThread(QueueId thread) {
  if (!IsHost(thread)) return false;
  queue_of_thread_[ThreadSerial()] = thread;
  return true;
}

QueueId TraceBuilder::ThisThread() {
  const auto bound = queue_of_thread_.find(ThreadSerial());
  if (bound != queue_of_thread_.end()) return bound->second;
  // Following all that the main thread has done is a guess, and one that can hide a race.
  const std::string name = "unbound thread " + std::to_string(is_host_.size());
  AddGap(name + " recorded without BindThread, so what it started after is unknown");
  const QueueId thread = AddThread(name, main_thread_, {});
  BindThread(thread);
  return thread;
}

template <typename EmitOp>
void TraceBuilder::Record(const Op& op, EmitOp emit) {
  const QueueId queue = op.queue == kThisThread ? ThisThread() : op.queue;
  const bool on_host = IsHost(queue);
  OpIds ids{.id = static_cast<uint64_t>(op.id), .site = SiteId(op.site)};
  if (queue != kNoQueue) ids.queue = static_cast<uint32_t>(queue);
  if (!on_host) {
    ids.issuer = static_cast<uint32_t>(op.issuer == kThisThread ? ThisThread() : op.issuer);
  }
  EncodeOp(op, ids, payload_);
  emit();
  for (const QueueId released : op.release.queues) ForgetThread(released);
  if (on_host && MayBlock(op)) out_.Flush();
}

void TraceBuilder::Record(const Op& op) {
  Record(op, [&] { Emit(trace::kOpField); });
}

PendingId TraceBuilder::RecordPending(const Op& op) {
  size_t access_count = op.accesses.size();
  if (const auto* launch = std::get_if<Launch>(&op.action)) {
    for (const Patch& patch : launch->patches) access_count += patch.accesses.size();
  }
  PendingId id{};
  Record(op, [&] {
    id = out_.AppendPending(payload_.bytes(), access_count);
    payload_.Clear();
  });
  return id;
}

void TraceBuilder::Flush() {
  out_.GiveUpAll();
  out_.Flush();
}

// A read that lacks its digest would not by itself keep two runs from being called the same.
void TraceBuilder::Finish() {
  out_.GiveUpAll();
  if (out_.given_up_count() == 0) return;
  AddGap("the digests of " + std::to_string(out_.given_up_count()) +
         " of its ops did not come in time; give them before Flush and Finish, or raise "
         "max_pending_bytes");
}

GraphId TraceBuilder::BeginGraph(std::string_view name) {
  const GraphId id{++graph_count_};
  EncodeGraphHead(id, name, open_graphs_[id].payload);
  return id;
}

std::optional<OpId> TraceBuilder::RecordInGraph(GraphId graph, const Op& op) {
  const auto open = open_graphs_.find(graph);
  if (open == open_graphs_.end()) return std::nullopt;
  const uint64_t id = ++open->second.op_count;
  EncodeGraphOp(op, {.id = id, .site = SiteId(op.site)}, open->second.payload);
  return OpId{id};
}

bool TraceBuilder::EndGraph(GraphId graph) {
  const auto open = open_graphs_.extract(graph);
  if (open.empty()) return false;
  out_.Append(trace::kGraphField, open.mapped().payload.bytes());
  return true;
}

uint32_t TraceBuilder::SiteId(const Site& site) {
  const auto [id, is_new] = sites_.Intern(site);
  if (is_new) {
    EncodeSite(id, site, payload_);
    Emit(trace::kSiteField);
  }
  return id;
}

void TraceBuilder::ForgetThread(QueueId queue) {
  if (!IsHost(queue)) return;
  is_host_[static_cast<size_t>(queue)] = false;
  std::erase_if(queue_of_thread_, [queue](const auto& bound) { return bound.second == queue; });
}

void TraceBuilder::Emit(trace::TraceField field) {
  out_.Append(field, payload_.bytes());
  payload_.Clear();
}

}  // namespace racecheck::capture
