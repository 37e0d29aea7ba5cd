// A run of ops, and the declarations among them, with copies of what they point to.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "trace/reader.h"

namespace racecheck::trace {

class Batch final : public Declarations {
 public:
  struct Declaration {
    size_t before_op = 0;
    std::function<void(Declarations&)> make;
  };

  Batch();

  void Clear();
  void Add(const Op& op);
  void Own(std::shared_ptr<const void> graphs) { graphs_.push_back(std::move(graphs)); }
  // A batch is small enough to stay in the cache.
  bool full() const { return ops_.size() >= kMaxOps || bytes_ >= kMaxBytes; }

  std::span<const Op> ops() const { return ops_; }
  std::span<const Declaration> declarations() const { return declarations_; }

  void OnQueue(Index index, const v1::Queue& queue) override;
  void OnSite(Index index, const v1::Site& site) override;
  void OnBuffer(Index index, const Buffer& buffer) override;
  void OnGraph(Index index, const Graph& graph) override;
  void OnLayerPlan(const v1::LayerPlan& plan) override;
  void OnDevice(const v1::Device& device) override;
  void OnGap(std::string_view reason) override;

 private:
  static constexpr size_t kMaxOps = 1024;
  static constexpr size_t kMaxBytes = size_t{192} << 10;

  template <class T>
  std::span<T> Keep(std::span<const T> items);
  std::string_view Keep(std::string_view text);
  std::span<const Access> KeepWhole(std::span<const Access> accesses);
  void KeepRareParts(Op& op);
  void Defer(std::function<void(Declarations&)> make);

  std::vector<Op> ops_;
  std::vector<Declaration> declarations_;
  std::vector<std::shared_ptr<const void>> graphs_;  // Those that its ops release.
  std::vector<std::byte> first_block_;
  std::pmr::monotonic_buffer_resource arena_;
  size_t bytes_ = 0;
};

}  // namespace racecheck::trace
