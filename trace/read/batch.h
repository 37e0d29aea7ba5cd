// A run of ops, and the declarations among them, with copies of what they point to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "trace/read/op_arena.h"
#include "trace/read/reader.h"

namespace racecheck::trace {

class Batch final : public Declarations {
 public:
  struct Declaration {
    size_t before_op = 0;
    std::function<void(Declarations&)> make;
  };

  Batch();

  // Replaces what it holds with the reader's next ops, few enough to stay in the cache. The
  // reader's declarations must come here. False if there are no more after these.
  bool Fill(Reader& reader);

  const uint64_t* words() const { return words_.data(); }  // See packed.h.
  size_t size() const { return size_; }
  std::span<const Declaration> declarations() const { return declarations_; }

  void OnQueue(QueueIndex index, const v1::Queue& queue) override;
  void OnSite(SiteIndex index, const v1::Site& site) override;
  void OnBuffer(BufferIndex index, const Buffer& buffer) override;
  void OnGraph(GraphIndex index, const Graph& graph) override;
  void OnLayerPlan(const v1::LayerPlan& plan) override;
  void OnDevice(const v1::Device& device) override;
  void OnGap(std::string_view reason) override;
  void OnNote(std::string_view text) override;
  void OnHazard(const Hazard& hazard) override;

 private:
  static constexpr size_t kMaxBytes = size_t{128} << 10;

  void Defer(std::function<void(Declarations&)> make);

  std::vector<uint64_t> words_;
  size_t size_ = 0;
  std::vector<Declaration> declarations_;
  std::vector<std::shared_ptr<const void>> graphs_;  // Those that its ops release.
  std::vector<std::byte> first_block_;
  OpArena arena_;  // For whole ops and declarations.
};

}  // namespace racecheck::trace
