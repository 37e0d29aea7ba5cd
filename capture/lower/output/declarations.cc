#include "capture/lower/output/declarations.h"

#include <algorithm>
#include <functional>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "capture/lower/frameworks/wording.h"
#include "capture/recorder/encode.h"
#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

// Numbers of trace.proto that the recorder has no use for.
constexpr uint32_t kBufferUnit = 10;
constexpr uint32_t kBufferUnitBytes = 11;
constexpr uint32_t kBufferShape = 12;
constexpr uint32_t kAmendmentIndex = 5;

const std::string& NameOf(const Name& name, const std::string& variable) {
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

uint64_t HashOf(const capture::Payload& payload) {
  return std::hash<std::string_view>()(payload.bytes());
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

const std::string& Declarations::VariableAt(SiteId site, Made made) {
  const auto [entry, is_new] = variables_.try_emplace({site, made});
  if (is_new && site != SiteId{}) {
    sites_.MarkMaker(site);
    const ResolvedSite resolved = sites_.Resolve(site);
    entry->second = made == Made::kQueue ? QueueNameAt(resolved) : BufferNameAt(resolved);
  }
  return entry->second;
}

QueueId Declarations::AddQueue(QueueInfo queue) {
  const QueueId id{++last_queue_};
  queues_[id].info.device = queue.device;
  Rename(id, std::move(queue.name));
  return id;
}

void Declarations::Rename(QueueId id, Name name) {
  Named<QueueInfo>& queue = queues_.at(id);
  const std::string& variable = VariableAt(name.site, Made::kQueue);
  queue.info.name = std::move(name);
  if (!variable.empty() && queue.variable.empty()) {
    Series<QueueId>& series = queue_series_.try_emplace(variable, id).first->second;
    queue.variable = ++series.count == 1 ? variable : absl::StrCat(variable, " #", series.count);
    if (const auto first = queues_.find(series.first);
        series.count == 2 && first != queues_.end()) {
      first->second.variable += " #1";
      State(series.first, first->second);
    }
  }
  State(id, queue);
}

void Declarations::State(QueueId id, Named<QueueInfo>& queue) {
  payload_.Clear();
  capture::EncodeQueue(id, NameOf(queue.info.name, queue.variable), queue.info.device, payload_);
  const uint64_t before = std::exchange(queue.hash, HashOf(payload_));
  if (before == 0) return writer_.Append(trace::kQueueField, payload_.bytes());
  if (before == queue.hash) return;
  Amend(trace::kQueueField, static_cast<uint32_t>(id) - 1, payload_.bytes());
}

BufferId Declarations::AddBuffer(BufferInfo buffer) {
  const BufferId id{++last_buffer_};
  const std::string& variable = VariableAt(buffer.name.site, Made::kBuffer);
  Buffer& added = buffers_[id];
  added.info = std::move(buffer);
  revised_.push_back(id);
  if (variable.empty()) return id;
  Series<BufferId>& series = buffer_series_.try_emplace(variable, id).first->second;
  added.variable = ++series.count == 1 ? variable : absl::StrCat(variable, " #", series.count);
  if (const auto first = buffers_.find(series.first);
      series.count == 2 && first != buffers_.end()) {
    first->second.variable += " #1";
    revised_.push_back(series.first);
  }
  return id;
}

const BufferInfo& Declarations::buffer(BufferId id) const {
  static const BufferInfo& blank = *new BufferInfo();
  const auto found = buffers_.find(id);
  return found == buffers_.end() ? blank : found->second.info;
}

BufferInfo& Declarations::Revise(BufferId id) {
  revised_.push_back(id);
  return buffers_[id].info;
}

void Declarations::Use(BufferId id) {
  const auto found = buffers_.find(id);
  if (found != buffers_.end() && !found->second.index) State(id, found->second);
}

bool Declarations::Forget(BufferId id) {
  const auto found = buffers_.find(id);
  if (found == buffers_.end()) return false;
  const bool is_declared = found->second.index.has_value();
  // Otherwise it may yet be amended.
  if (!checks_initialization_ || !found->second.info.is_fresh) buffers_.erase(found);
  return is_declared;
}

void Declarations::State(BufferId id, Buffer& buffer) {
  DeclareSites();
  const BufferInfo& info = buffer.info;
  // An alias may be what writes a buffer that has a place.
  const bool is_uninitialized = checks_initialization_ && info.is_fresh && !info.place;
  payload_.Clear();
  EncodeBuffer(static_cast<uint64_t>(id), info, NameOf(info.name, buffer.variable),
               is_uninitialized, payload_);
  const Shared place = info.place.value_or(Shared());
  const uint64_t meaning =
      absl::HashOf(info.size, is_uninitialized, std::string_view(place.key), place.offset);
  const uint64_t hash = HashOf(payload_);
  const bool has_changed = std::exchange(buffer.hash, hash) != hash;
  const bool is_upset = std::exchange(buffer.meaning, meaning) != meaning;
  if (!buffer.index) {
    buffer.index = buffers_declared_++;
    return writer_.Append(trace::kBufferField, payload_.bytes());
  }
  if (has_changed) Amend(trace::kBufferField, *buffer.index, payload_.bytes());
  if (is_upset) ++upsets_;
}

void Declarations::StopCheckingInitialization() {
  if (!std::exchange(checks_initialization_, false)) return;
  for (const auto& [id, buffer] : buffers_) revised_.push_back(id);
  std::ranges::sort(revised_);
}

void Declarations::DeclareSites() {
  while (site_hashes_.size() < sites_.size()) {
    const uint32_t id = site_hashes_.size() + 1;
    payload_.Clear();
    EncodeSite(id, sites_.Resolve(SiteId{id}), payload_);
    writer_.Append(trace::kSiteField, payload_.bytes());
    site_hashes_.push_back(HashOf(payload_));
  }
}

void Declarations::CatchUp() {
  DeclareSites();
  for (const BufferId id : revised_) {
    const auto found = buffers_.find(id);
    if (found == buffers_.end()) continue;
    Buffer& buffer = found->second;
    // The rules on layers and on opaque ops look at buffers that no op names.
    if (buffer.index || buffer.info.layer || buffer.info.place) State(id, buffer);
  }
  revised_.clear();
}

void Declarations::Restate(const ResolvedSites& sites) {
  CatchUp();
  for (uint32_t i = 0; i < sites.all.size(); ++i) {
    payload_.Clear();
    EncodeSite(i + 1, sites.all[i], payload_);
    if (HashOf(payload_) != site_hashes_[i]) Amend(trace::kSiteField, i, payload_.bytes());
  }
}

void Declarations::Amend(uint32_t field, uint64_t index, std::string_view payload) {
  std::string amendment;
  protozero::pbf_writer fields(amendment);
  fields.add_message(field, payload.data(), payload.size());
  fields.add_uint64(kAmendmentIndex, index);
  writer_.Append(trace::kAmendmentField, amendment);
}

}  // namespace racecheck::lower
