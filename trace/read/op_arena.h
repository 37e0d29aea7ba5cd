// Copies of ops that point to nothing of the originals, for whoever keeps an op past the next.
#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>
#include <string_view>

#include "trace/op.h"

namespace racecheck::trace {

class OpArena {
 public:
  OpArena() = default;
  explicit OpArena(std::span<std::byte> first_block)
      : memory_(first_block.data(), first_block.size()) {}

  size_t bytes() const { return bytes_; }
  void Clear() {
    memory_.release();
    bytes_ = 0;
  }

  template <class T>
  std::span<T> Keep(std::span<const T> items) {
    if (items.empty()) return {};
    bytes_ += items.size_bytes();
    T* kept = static_cast<T*>(memory_.allocate(items.size_bytes(), alignof(T)));
    for (size_t i = 0; i < items.size(); ++i) std::construct_at(kept + i, items[i]);
    return {kept, items.size()};
  }
  template <class T>
  T* KeepOne(const T& item) {
    return Keep(std::span(&item, 1)).data();
  }
  std::string_view Keep(std::string_view text) {
    return {Keep(std::span(text)).data(), text.size()};
  }

  // Makes `op` point into the arena alone.
  void Detach(Op& op) {
    op.accesses = KeepWhole(op.accesses);
    op.after = Keep(op.after);
    op.joined = Keep(op.joined);
    op.key = Keep(op.key);
    op.config = Keep(op.config);
    op.part = Keep(op.part);
    op.effect = Keep(op.effect);
    const std::span<Call> calls = Keep(op.calls);
    for (Call& call : calls) call.communicator = Keep(call.communicator);
    op.calls = calls;
    const std::span<Patch> patches = Keep(op.patches);
    for (Patch& patch : patches) patch.accesses = KeepWhole(patch.accesses);
    op.patches = patches;
    if (op.release == nullptr) return;
    const auto& [queues, events, buffers, graphs, ids] = *op.release;
    op.release =
        KeepOne(Release{Keep(queues), Keep(events), Keep(buffers), Keep(graphs), Keep(ids)});
  }

 private:
  std::span<const Access> KeepWhole(std::span<const Access> accesses) {
    const std::span<Access> kept = Keep(accesses);
    for (Access& access : kept) {
      if (!access.dimensions.empty()) access.dimensions = Keep(access.dimensions);
      if (access.labels == &kNoLabels) continue;
      Labels* labels = KeepOne(*access.labels);
      labels->role = Keep(labels->role);
      access.labels = labels;
    }
    return kept;
  }

  std::pmr::monotonic_buffer_resource memory_;
  size_t bytes_ = 0;
};

}  // namespace racecheck::trace
