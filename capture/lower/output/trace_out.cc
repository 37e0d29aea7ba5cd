#include "capture/lower/output/trace_out.h"

#include <algorithm>
#include <map>
#include <utility>

#include "capture/lower/frameworks/wording.h"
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
constexpr uint32_t kBufferUnit = 10;
constexpr uint32_t kBufferUnitBytes = 11;
constexpr uint32_t kBufferShape = 12;
constexpr uint32_t kAmendmentIndex = 5;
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

std::string NameOf(const Name& name, const std::string& variable = {}) {
  if (!name.given.empty()) return name.given;
  return variable.empty() ? name.fallback : variable;
}

std::string QueueNameAt(const ResolvedSite& site) {
  // A framework makes a whole pool of streams for the first function that needs one.
  if (site.maker.empty() || site.is_in_script) return site.variable;
  return "stream of " + site.maker;
}

std::string BufferNameAt(const ResolvedSite& site) {
  if (site.maker.empty()) return site.variable;
  return (site.role == SiteRole::kAllocatesTensor ? "tensor of " : "buffer of ") + site.maker;
}

// Objects that one statement made are numbered: "streams[s] #1", "streams[s] #2".
template <typename Info>
std::vector<std::string> NamesOf(const std::deque<Info>& objects, const ResolvedSites& sites,
                                 std::string (*name_at)(const ResolvedSite&)) {
  const auto variable = [&](const Name& name) {
    return name.site == SiteId{} ? std::string() : name_at(sites[name.site]);
  };
  std::map<std::string, std::pair<size_t, size_t>> uses;  // All, and so far.
  for (const Info& object : objects) ++uses[variable(object.name)].first;
  std::vector<std::string> names;
  for (const Info& object : objects) {
    std::string name = variable(object.name);
    auto& [all, so_far] = uses[name];
    if (!name.empty() && all > 1) name.append(" #").append(std::to_string(++so_far));
    names.push_back(NameOf(object.name, name));
  }
  return names;
}

void EncodeSite(uint32_t id, const ResolvedSite& site, capture::Payload& out) {
  constexpr uint32_t kTerms = 4;
  constexpr uint32_t kDoubt = 3;
  constexpr uint32_t kWait = 4;
  constexpr uint32_t kWaitFor = 5;
  constexpr uint32_t kHostAccess = 5;
  constexpr uint32_t kTest = 6;
  std::vector<capture::Frame> frames;
  frames.reserve(site.frames.size());
  for (const SourceFrame& at : site.frames) {
    frames.push_back({at.function, at.file.empty() ? at.library : at.file, at.line});
  }
  capture::EncodeSite(id, capture::Site(site.name, frames), out);
  const Wording wording = site.is_in_script ? PyTorchWording(site.role) : Wording();
  if (!site.doubt.empty() || site.is_in_script) {
    out.Nested(kTerms, [&] {
      out.Text(kDoubt, site.doubt);
      out.Text(kWait, wording.wait);
      out.Text(kWaitFor, wording.wait_for);
    });
  }
  out.Number(kHostAccess, site.role == SiteRole::kHostAccess);
  out.Text(kTest, site.test);
}

void EncodeBuffer(uint64_t id, const BufferInfo& info, std::string_view name, bool uninitialized,
                  capture::Payload& out) {
  capture::Buffer buffer = {.name = name,
                            .size_bytes = info.size,
                            .device = info.device,
                            .layer = info.layer,
                            .uninitialized = uninitialized};
  if (info.place) buffer.place = *info.place;
  capture::EncodeBuffer(BufferId{id}, buffer, static_cast<uint32_t>(info.name.site), out);
  if (info.shape.empty()) return;
  out.Text(kBufferUnit, info.element_type);
  out.Number(kBufferUnitBytes, info.element_bytes);
  out.Packed(kBufferShape, info.shape);
}

}  // namespace

// Until it is amended, the trace promises nothing that a later call could break.
TraceOut::TraceOut(Sites& sites, uint32_t process, trace::Sink sink)
    : sites_(sites), writer_(std::move(sink)) {
  capture::EncodeHeader(kProducer, {process}, payload_);
  payload_.Present(kHeaderVersion, 3);  // The last value of a field counts.
  payload_.Present(kHeaderRooted, false);
  payload_.Present(kHeaderAmended, true);
  writer_.Append(trace::kHeaderField, payload_.bytes());
  payload_.Clear();
}

QueueId TraceOut::AddQueue(QueueInfo queue) {
  const auto id = static_cast<QueueId>(queues_.size() + 1);
  sites_.MarkMaker(queue.name.site);
  capture::EncodeQueue(id, NameOf(queue.name), queue.device, payload_);
  Write(trace::kQueueField);
  queues_.push_back(std::move(queue));
  return id;
}

BufferId TraceOut::AddBuffer(BufferInfo buffer) {
  sites_.MarkMaker(buffer.name.site);
  EncodeBuffer(buffers_.size() + 1, buffer, NameOf(buffer.name), false, payload_);
  Write(trace::kBufferField);
  buffers_.push_back(std::move(buffer));
  return BufferId{buffers_.size()};
}

void TraceOut::Add(const Op& op) {
  DCHECK(static_cast<uint32_t>(op.queue) <= queues_.size());
  DCHECK(op.join.empty() || op.calls.empty());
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
  while (sites_declared_ < sites_.size()) {
    capture::Payload site;
    ++sites_declared_;
    EncodeSite(sites_declared_, sites_.Unresolved(SiteId{sites_declared_}), site);
    writer_.Append(trace::kSiteField, site.bytes());
  }
  writer_.Append(field, payload_.bytes());
  payload_.Clear();
}

template <typename Encode>
void TraceOut::Amend(uint32_t field, uint64_t index, const Encode& encode) {
  payload_.Nested(field, encode);
  payload_.Number(kAmendmentIndex, index);
  Write(trace::kAmendmentField);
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
  for (uint32_t i = 0; i < sites.all.size(); ++i) {
    Amend(trace::kSiteField, i, [&] { EncodeSite(i + 1, sites.all[i], payload_); });
  }
  const std::vector<std::string> queue_names = NamesOf(queues_, sites, QueueNameAt);
  for (uint32_t i = 0; i < queues_.size(); ++i) {
    Amend(trace::kQueueField, i, [&] {
      capture::EncodeQueue(QueueId{i + 1}, queue_names[i], queues_[i].device, payload_);
    });
  }
  const std::vector<std::string> buffer_names = NamesOf(buffers_, sites, BufferNameAt);
  for (uint64_t i = 0; i < buffers_.size(); ++i) {
    const BufferInfo& info = buffers_[i];
    // An alias may be what writes a buffer that has a place.
    const bool uninitialized = ending.checks_initialization && info.is_fresh && !info.place;
    if (!uninitialized && !info.place && buffer_names[i] == NameOf(info.name)) continue;
    Amend(trace::kBufferField, i,
          [&] { EncodeBuffer(i + 1, info, buffer_names[i], uninitialized, payload_); });
  }
  Amend(trace::kHeaderField, 0, [&] {
    capture::EncodeHeader(kProducer, {ending.process, ending.process_count}, payload_);
    payload_.Present(kHeaderRooted, rooted_);
  });
  const std::error_code error = writer_.Finish();
  if (error) return absl::UnavailableError("cannot write the trace: " + error.message());
  return absl::OkStatus();
}

}  // namespace racecheck::lower
