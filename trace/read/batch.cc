#include "trace/read/batch.h"

#include <memory>
#include <utility>

#include "trace/read/packed.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {

Batch::Batch()
    : words_(kMaxBytes / sizeof(uint64_t)),
      first_block_(kMaxBytes + kMaxBytes / 4),
      arena_(first_block_.data(), first_block_.size()) {}

bool Batch::Fill(Reader& reader) {
  size_ = kept_bytes_ = 0;
  declarations_.clear();
  graphs_.clear();
  arena_.release();
  for (std::span<uint64_t> room = words_; kept_bytes_ < kMaxBytes; room = room.subspan(2)) {
    size_ += reader.NextPlain(room);
    if (room.size() < packed::kMaxWords) break;
    const Op* op = reader.Next();
    if (op == nullptr) return false;
    packed::PackWhole(KeepWhole(*op), room.data());
    ++size_;
    if (op->release != nullptr && !op->release->graphs.empty()) {
      graphs_.push_back(reader.KeepReleasedGraphs());
    }
  }
  return true;
}

template <class T>
std::span<T> Batch::Keep(std::span<const T> items) {
  if (items.empty()) return {};
  kept_bytes_ += items.size_bytes();
  T* kept = static_cast<T*>(arena_.allocate(items.size_bytes(), alignof(T)));
  for (size_t i = 0; i < items.size(); ++i) std::construct_at(kept + i, items[i]);
  return {kept, items.size()};
}

std::string_view Batch::Keep(std::string_view text) {
  const std::span<char> kept = Keep(std::span(text));
  return {kept.data(), kept.size()};
}

std::span<const Access> Batch::KeepWhole(std::span<const Access> accesses) {
  const std::span<Access> kept = Keep(accesses);
  for (Access& access : kept) {
    if (!access.dimensions.empty()) access.dimensions = Keep(access.dimensions);
  }
  return kept;
}

const Op* Batch::KeepWhole(const Op& original) {
  Op& op = Keep(std::span(&original, 1)).front();
  op.accesses = KeepWhole(op.accesses);
  op.after = Keep(op.after);
  op.joined = Keep(op.joined);
  op.key = Keep(op.key);
  const std::span<Call> calls = Keep(op.calls);
  for (Call& call : calls) call.communicator = Keep(call.communicator);
  op.calls = calls;
  const std::span<Patch> patches = Keep(op.patches);
  for (Patch& patch : patches) patch.accesses = KeepWhole(patch.accesses);
  op.patches = patches;
  if (op.release == nullptr) return &op;
  const auto& [queues, events, buffers, graphs, ids] = *op.release;
  const Release release{Keep(queues), Keep(events), Keep(buffers), Keep(graphs), Keep(ids)};
  op.release = Keep(std::span(&release, 1)).data();
  return &op;
}

void Batch::Defer(std::function<void(Declarations&)> make) {
  declarations_.push_back({size_, std::move(make)});
}

void Batch::OnQueue(Index index, const v1::Queue& queue) {
  Defer([index, queue](Declarations& to) { to.OnQueue(index, queue); });
}

void Batch::OnSite(Index index, const v1::Site& site) {
  Defer([index, site](Declarations& to) { to.OnSite(index, site); });
}

void Batch::OnBuffer(Index index, const Buffer& buffer) {
  Buffer* kept = Keep(std::span(&buffer, 1)).data();
  for (std::string_view* text : {&kept->name, &kept->shared_key, &kept->unit}) *text = Keep(*text);
  Defer([index, kept](Declarations& to) { to.OnBuffer(index, *kept); });
}

void Batch::OnGraph(Index index, const Graph& graph) {
  Defer([index, graph](Declarations& to) { to.OnGraph(index, graph); });
}

void Batch::OnLayerPlan(const v1::LayerPlan& plan) {
  Defer([plan](Declarations& to) { to.OnLayerPlan(plan); });
}

void Batch::OnDevice(const v1::Device& device) {
  Defer([device](Declarations& to) { to.OnDevice(device); });
}

void Batch::OnGap(std::string_view reason) {
  Defer([reason = Keep(reason)](Declarations& to) { to.OnGap(reason); });
}

}  // namespace racecheck::trace
