// A cell for each distinct region of one space, found by its region or by what it overlaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "checker/memory/region_tree.h"

namespace racecheck::checker {

// Cell derives from TreeCell.
template <class Cell>
class RegionIndex {
 public:
  explicit RegionIndex(const Tuning& tuning = {}) : tree_(tuning) {}

  // In order of creation.
  const std::vector<std::unique_ptr<Cell>>& cells() const { return cells_; }

  Cell& FindOrAdd(const Region& region) {
    return **by_region_.lazy_emplace(region, [&](const auto& construct) {
      Cell& cell = *cells_.emplace_back(std::make_unique<Cell>());
      cell.region = region;
      tree_.Insert(cell, Extent::Of(region));
      construct(&cell);
    });
  }

  // As RegionTree's.
  template <class Skip, class Visit>
  void ForEachOverlap(RegionQuery query, Skip skip, Visit visit) const {
    tree_.ForEachOverlap(query, skip,
                         [&](TreeCell& cell) { return visit(static_cast<Cell&>(cell)); });
  }
  template <class Visit>
  void ForEachOverlap(RegionQuery query, Visit visit) const {
    ForEachOverlap(query, [](uint64_t) { return false; }, visit);
  }

 private:
  // Both the hash and the equality of cells.
  struct ByRegion {
    using is_transparent = void;

    static const Region& Of(const Region& region) { return region; }
    static const Region& Of(const Cell* cell) { return cell->region; }
    size_t operator()(const auto& key) const { return absl::HashOf(Of(key)); }
    bool operator()(const auto& a, const auto& b) const { return Of(a) == Of(b); }
  };

  RegionTree tree_;
  std::vector<std::unique_ptr<Cell>> cells_;
  absl::flat_hash_set<Cell*, ByRegion, ByRegion> by_region_;
};

}  // namespace racecheck::checker
