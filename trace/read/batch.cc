#include "trace/read/batch.h"

#include <utility>

#include "trace/read/packed.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {

Batch::Batch()
    : words_(kMaxBytes / sizeof(uint64_t)),
      first_block_(kMaxBytes + kMaxBytes / 4),
      arena_(first_block_) {}

bool Batch::Fill(Reader& reader) {
  size_ = 0;
  declarations_.clear();
  graphs_.clear();
  arena_.Clear();
  for (std::span<uint64_t> room = words_; arena_.bytes() < kMaxBytes; room = room.subspan(2)) {
    size_ += reader.NextPlain(room);
    if (room.size() < packed::kMaxWords) break;
    const Op* op = reader.Next();
    if (op == nullptr) return false;
    Op* kept = arena_.KeepOne(*op);
    arena_.Detach(*kept);
    packed::PackWhole(kept, room.data());
    ++size_;
    if (op->release != nullptr && !op->release->graphs.empty()) {
      graphs_.push_back(reader.KeepReleasedGraphs());
    }
  }
  return true;
}

void Batch::Defer(std::function<void(Declarations&)> make) {
  declarations_.push_back({size_, std::move(make)});
}

void Batch::OnQueue(QueueIndex index, const v1::Queue& queue) {
  Defer([index, queue](Declarations& to) { to.OnQueue(index, queue); });
}

void Batch::OnSite(SiteIndex index, const v1::Site& site) {
  Defer([index, site](Declarations& to) { to.OnSite(index, site); });
}

void Batch::OnBuffer(BufferIndex index, const Buffer& buffer) {
  Buffer* kept = arena_.KeepOne(buffer);
  for (std::string_view* text : {&kept->name, &kept->shared_key, &kept->unit})
    *text = arena_.Keep(*text);
  kept->shape = arena_.Keep(kept->shape);
  Defer([index, kept](Declarations& to) { to.OnBuffer(index, *kept); });
}

void Batch::OnGraph(GraphIndex index, const Graph& graph) {
  Defer([index, graph](Declarations& to) { to.OnGraph(index, graph); });
}

void Batch::OnLayerPlan(const v1::LayerPlan& plan) {
  Defer([plan](Declarations& to) { to.OnLayerPlan(plan); });
}

void Batch::OnDevice(const v1::Device& device) {
  Defer([device](Declarations& to) { to.OnDevice(device); });
}

void Batch::OnNote(std::string_view text) {
  Defer([text = arena_.Keep(text)](Declarations& to) { to.OnNote(text); });
}

void Batch::OnHazard(const Hazard& hazard) {
  Defer([hazard](Declarations& to) { to.OnHazard(hazard); });
}

void Batch::OnGap(std::string_view reason) {
  Defer([reason = arena_.Keep(reason)](Declarations& to) { to.OnGap(reason); });
}

}  // namespace racecheck::trace
