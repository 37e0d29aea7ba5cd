#include "checker/schedule/names.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "checker/schedule/folding.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

// The ops that no later op waits for. Every other op precedes one of them, even in a cycle.
std::vector<uint32_t> Ends(std::span<const trace::Op> ops) {
  std::vector<bool> awaited(ops.size());
  for (const trace::Op& op : ops) {
    for (const trace::OpIndex other : op.after) {
      if (Raw(other) < op.position) awaited[Raw(other)] = true;
    }
  }
  std::vector<uint32_t> ends;
  for (uint32_t position = 0; position < ops.size(); ++position) {
    if (!awaited[position]) ends.push_back(position);
  }
  return ends;
}

Terms TermsOf(const v1::Terms& declared) {
  Terms terms{.doubt = declared.doubt(), .wait = declared.wait(), .wait_for = declared.wait_for()};
  terms.places.assign(declared.place().begin(), declared.place().end());
  for (const v1::Terms::Scope& scope : declared.scope())
    terms.scopes.push_back({scope.name(), scope.remedy()});
  return terms;
}

void TakeNames(const trace::Buffer& declared, BufferInfo& info) {
  info.name = declared.name.empty() ? absl::StrCat("#", declared.id) : std::string(declared.name);
  if (declared.unit.empty()) return;
  info.unit = declared.unit;
  info.unit_bytes = declared.unit_bytes;
  info.shape.assign(declared.shape.begin(), declared.shape.end());
}

}  // namespace

SpaceId Spaces::OfSharedObject(std::string_view key) {
  const auto [entry, added] = shared_.try_emplace(View(key), next_);
  if (added) ++next_;
  return {entry->second, SpaceId::kJobWide};
}

void OpCounts::Add(const OpCounts& other) {
  all += other.all;
  exact += other.exact;
  approximate += other.approximate;
  opaque += other.opaque;
}

void Names::SetProcess(uint32_t process) {
  process_ = process;
  addresses_ = spaces_.Private(process);
  access_cache_ = AccessCache(addresses_);
}

void Names::OnQueue(trace::QueueIndex index, const v1::Queue& queue) {
  const auto device = queue.has_device() ? std::optional(queue.device()) : std::nullopt;
  const QueueId id = catalog_.Intern(Queue{process_, queue.id(), queue.name(), device});
  queues.Grown(index) = {.id = id, .device = device, .claim = &claims_.emplace_back()};
}

void Names::OnSite(trace::SiteIndex index, const v1::Site& declared) {
  Site site{.name = declared.name(), .test = declared.test()};
  for (const v1::Frame& frame : declared.frame()) {
    site.frames.push_back({frame.function(), frame.file(), frame.line()});
  }
  const SiteId id = catalog_.Intern(std::move(site));
  origins.Grown(index) = {id, declared.host_access()};
  // The calls of one framework's op are one site, and only one of them may be a collective.
  if (declared.has_terms() &&
      (catalog_.terms(id) == nullptr || !declared.terms().wait_for().empty())) {
    catalog_.SetTerms(id, TermsOf(declared.terms()));
  }
}

void Names::OnBuffer(trace::BufferIndex index, const trace::Buffer& declared) {
  Shared<Buffer> buffer(new Buffer);
  buffer->info = {.size = declared.size, .base = declared.base, .device = declared.device};
  TakeNames(declared, buffer->info);
  if (declared.site != trace::kNoSite) buffer->info.allocated_at = origins[declared.site].site;
  switch (declared.placement) {
    case trace::Buffer::Placement::kNone:
      buffer->space = spaces_.Private(process_);
      buffer->placeless = true;
      break;
    case trace::Buffer::Placement::kAddress:
      buffer->space = addresses_;
      break;
    case trace::Buffer::Placement::kShared:
      buffer->space = spaces_.OfSharedObject(declared.shared_key);
      buffer->object = &catalog_.sharing().AddMapping(declared.shared_key, process_);
      break;
  }
  buffer->place_hash = declared.base + buffer->space.number * 0x9e3779b97f4a7c15;
  buffer->uninitialized = declared.uninitialized;
  buffer->layer = declared.layer;
  buffer->declared_before = next_position;
  observer_.OnBuffer(*buffer);
  buffers.Grown(index) = std::move(buffer);
}

void Names::OnBufferAmended(trace::BufferIndex index, const trace::Buffer& declared) {
  if (buffers[index]) TakeNames(declared, buffers[index]->info);
}

void Names::OnGraph(trace::GraphIndex index, const trace::Graph& graph) {
  graphs.Grown(index) = {graph.id, graph.name, graph.ops, Ends(graph.ops), CanFold(graph.ops)};
}

void Names::OnHazard(const trace::Hazard& declared) {
  Hazard hazard = {.details = declared.details, .advice = declared.advice};
  for (const auto& [site, mode, name] : declared.threads) {
    hazard.threads.push_back({{{process_, next_position}, origins[site].site}, mode, name});
  }
  if (const Buffer* buffer = BufferOf(declared.bytes)) hazard.buffer = buffer->info;
  hazard.bytes.start = OriginOf(declared.bytes).second + declared.bytes.offset;
  hazard.bytes.run_bytes = declared.bytes.size;
  observer_.OnHazard(hazard);
}

void Names::Release(const trace::Release& release, Order& order) {
  for (const trace::QueueIndex index : release.queues) {
    if (queues[index].claim != nullptr) order.Release(*queues[index].claim);
    queues[index] = {};
  }
  for (const trace::EventIndex index : release.events) event(index) = {};
  for (const trace::BufferIndex index : release.buffers) buffers[index] = {};
  for (const trace::GraphIndex index : release.graphs) graphs.Grown(index) = {};
  for (const trace::OpIndex index : release.ids) op_with_id(index) = {};
}

}  // namespace racecheck::checker
