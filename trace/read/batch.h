// A run of ops, and the declarations among them, with copies of what they point to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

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

  void OnQueue(Index index, const v1::Queue& queue) override;
  void OnSite(Index index, const v1::Site& site) override;
  void OnBuffer(Index index, const Buffer& buffer) override;
  void OnGraph(Index index, const Graph& graph) override;
  void OnLayerPlan(const v1::LayerPlan& plan) override;
  void OnDevice(const v1::Device& device) override;
  void OnGap(std::string_view reason) override;

 private:
  static constexpr size_t kMaxBytes = size_t{128} << 10;

  const Op* KeepWhole(const Op& original);
  template <class T>
  std::span<T> Keep(std::span<const T> items);
  std::string_view Keep(std::string_view text);
  std::span<const Access> KeepWhole(std::span<const Access> accesses);
  void Defer(std::function<void(Declarations&)> make);

  std::vector<uint64_t> words_;
  size_t size_ = 0;
  std::vector<Declaration> declarations_;
  std::vector<std::shared_ptr<const void>> graphs_;  // Those that its ops release.
  std::vector<std::byte> first_block_;
  std::pmr::monotonic_buffer_resource arena_;  // For whole ops and declarations.
  size_t kept_bytes_ = 0;
};

}  // namespace racecheck::trace
