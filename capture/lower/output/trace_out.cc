#include "capture/lower/output/trace_out.h"

#include <algorithm>
#include <utility>

#include "capture/lower/output/effects.h"
#include "capture/recorder/encode.h"
#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

// An op that releases anything misses the reader's fast path, and every op of a stream has an id.
constexpr size_t kOpsPerRelease = 64;

// Numbers of trace.proto that the recorder has no use for.
constexpr uint32_t kHeaderVersion = 1;
constexpr uint32_t kHeaderRooted = 7;
constexpr uint32_t kHeaderAmended = 8;
constexpr uint32_t kNoteText = 1;
constexpr uint32_t kGraphOp = 3;
constexpr uint32_t kOpObserved = 25;
constexpr uint32_t kOpPartOf = 26;
constexpr uint32_t kOpPart = 27;
constexpr uint32_t kOpEffect = 28;

constexpr char kProducer[] = "racecheck run";

// Valid while `op` is.
capture::Op View(const Op& op) {
  capture::Op view = {.accesses = op.accesses,
                      .action = op.action,
                      .after = op.after,
                      .layer = op.labels.layer,
                      .step = op.labels.step,
                      .opaque = op.opaque,
                      .incidental = op.incidental};
  view.config = op.config;
  if (!op.join.empty()) view.action = capture::Join{op.join};
  if (!op.calls.empty()) view.action = capture::Collective{op.calls};
  return view;
}

capture::OpIds IdsOf(const Op& op) {
  return {static_cast<uint64_t>(op.id), static_cast<uint32_t>(op.queue),
          static_cast<uint32_t>(op.issuer), static_cast<uint32_t>(op.site)};
}

void EncodeOp(const Op& op, const capture::Op& view, capture::Payload& out) {
  capture::EncodeOp(view, IdsOf(op), out);
  out.Number(kOpObserved, op.observed);
  out.Number(kOpPartOf, op.part_of);
  out.Text(kOpPart, op.part);
  if (op.effect.kind == Effect::Kind::kNone) return;
  out.Nested(kOpEffect, [&] { EncodeEffect(op.effect, out); });
}

void EncodeGraph(GraphId id, std::string_view name, std::span<const Op> ops,
                 capture::Payload& out) {
  capture::EncodeGraphHead(id, name, out);
  for (const Op& op : ops) out.Nested(kGraphOp, [&] { EncodeOp(op, View(op), out); });
}

template <typename Id>
void MoveAll(std::vector<Id>& from, std::vector<Id>& to) {
  to.insert(to.end(), from.begin(), from.end());
  from.clear();
}

}  // namespace

// Until it is amended, the trace promises nothing that a later call could break.
TraceOut::TraceOut(Sites& sites, const Settings& settings, trace::Sink sink)
    : writer_(std::move(sink), settings.compression),
      declarations_(sites, writer_, settings.checks_initialization) {
  capture::EncodeHeader(kProducer, {settings.process}, payload_);
  payload_.Present(kHeaderVersion, 3);  // The last value of a field counts.
  payload_.Present(kHeaderRooted, false);
  payload_.Present(kHeaderAmended, true);
  writer_.Append(trace::kHeaderField, payload_.bytes());
  payload_.Clear();
}

void TraceOut::UseBuffersOf(const Op& op) {
  for (const Access& access : op.accesses) declarations_.Use(access.buffer);
  if (const auto* alloc = std::get_if<capture::Alloc>(&op.action)) declarations_.Use(alloc->buffer);
  if (const auto* free = std::get_if<capture::Free>(&op.action)) declarations_.Use(free->buffer);
}

void TraceOut::Add(const Op& op) {
  DCHECK(op.join.empty() || op.calls.empty());
  UseBuffersOf(op);
  declarations_.CatchUp();
  for (const QueueId id : released_.queues) declarations_.Forget(id);
  std::erase_if(released_.buffers, [&](BufferId id) { return !declarations_.Forget(id); });
  capture::Op view = View(op);
  view.release = {released_.queues, released_.events, released_.buffers, released_.graphs,
                  released_.ops};
  EncodeOp(op, view, payload_);
  Write(trace::kOpField);
  released_ = {};
  if (origins_ == nullptr) return;
  const auto* launch = std::get_if<capture::Launch>(&op.action);
  origins_->AddOp(op.origin, launch == nullptr ? 0 : static_cast<uint64_t>(launch->graph));
}

GraphId TraceOut::AddGraph(std::string_view name, std::span<const Op> ops) {
  for (const Op& op : ops) UseBuffersOf(op);
  EncodeGraph(GraphId{++last_graph_}, name, ops, payload_);
  Write(trace::kGraphField);
  if (origins_ != nullptr) {
    std::vector<OpOrigin> of_ops(ops.size());
    std::ranges::transform(ops, of_ops.begin(), &Op::origin);
    origins_->AddGraph(std::move(of_ops));
  }
  return GraphId{last_graph_};
}

uint64_t TraceOut::DigestOf(std::span<const Op> ops) {
  EncodeGraph(GraphId{}, "", ops, payload_);
  // An update can leave a node's op as it was, and yet change the call that it goes by.
  for (const Op& op : origins_ == nullptr ? std::span<const Op>() : ops) {
    payload_.Number(kGraphOp, op.origin.time_ns);
  }
  const uint64_t digest = std::hash<std::string_view>()(payload_.bytes());
  payload_.Clear();
  return digest;
}

void TraceOut::AddHazard(const Hazard& hazard) {
  enum : uint32_t { kThread = 1, kBuffer, kOffset, kSize, kDetail, kAdvice };
  enum : uint32_t { kSite = 1, kMode, kName };
  declarations_.Use(hazard.bytes.buffer);
  for (const Hazard::Thread& thread : hazard.threads) {
    payload_.Nested(kThread, [&] {
      payload_.Number(kSite, thread.site);
      payload_.Number(kMode, thread.mode);
      payload_.Text(kName, thread.name);
    });
  }
  payload_.Number(kBuffer, hazard.bytes.buffer);
  payload_.Number(kOffset, hazard.bytes.offset_bytes);
  payload_.Number(kSize, hazard.bytes.size_bytes);
  payload_.Text(kDetail, hazard.detail);
  payload_.Text(kAdvice, hazard.advice);
  Write(trace::kHazardField);
}

void TraceOut::AddPlan(const capture::LayerPlan& plan) {
  capture::EncodeLayerPlan(plan, payload_);
  Write(trace::kLayerPlanField);
}

void TraceOut::AddDevice(const capture::Device& device) {
  capture::EncodeDevice(device, payload_);
  Write(trace::kDeviceField);
}

void TraceOut::EndCall() {
  MoveAll(releasing_.queues, released_.queues);
  MoveAll(releasing_.events, released_.events);
  MoveAll(releasing_.buffers, released_.buffers);
  MoveAll(releasing_.graphs, released_.graphs);
  if (releasing_.ops.size() >= kOpsPerRelease) MoveAll(releasing_.ops, released_.ops);
}

void TraceOut::Write(uint32_t field) {
  declarations_.CatchUp();
  writer_.Append(field, payload_.bytes());
  payload_.Clear();
}

void TraceOut::Flush() {
  declarations_.CatchUp();
  (void)writer_.Flush();  // Finish gives any error.
}

absl::Status TraceOut::Finish(const ResolvedSites& sites, const Ending& ending) {
  for (const std::string& gap : ending.gaps) {
    capture::EncodeGap(gap, payload_);
    Write(trace::kGapField);
  }
  for (const std::string& note : ending.notes) {
    payload_.Text(kNoteText, note);
    Write(trace::kNoteField);
  }
  declarations_.Restate(sites);
  capture::EncodeHeader(kProducer, {ending.process, ending.process_count}, payload_);
  payload_.Present(kHeaderRooted, rooted_);
  declarations_.Amend(trace::kHeaderField, 0, payload_.bytes());
  const std::error_code error = writer_.Finish();
  if (error) return absl::UnavailableError("cannot write the trace: " + error.message());
  return absl::OkStatus();
}

}  // namespace racecheck::lower
