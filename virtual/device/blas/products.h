// Multiplies matrices, a tile of the result at a time.
//
// Each element sums its products in rising order, in runs of 256, and then sums the runs in rising
// order. Vectors go across elements, so their width changes no bit, and nor does the matrices'
// size.
#pragma once

#include <vector>

#include "virtual/device/blas/matrices.h"

namespace racecheck::virtual_gpu {

// The most rows and columns.
inline constexpr Count kTileSize = kLongestLine;

// `T` is float, double or Complex.
template <typename T>
class Tile {
 public:
  // It has room for the tiles of this formula.
  explicit Tile(const Formula& formula);

  T* Column(Count column) { return sums_.data() + column * leading_; }

  void Clear();
  void Load(const Matrix& block) { virtual_gpu::Load(block, sums_.data(), leading_); }
  // Adds the part of a * b that starts at this row and column.
  void AddProduct(const Matrix& a, const Matrix& b, Count row, Count column);

 private:
  void Pack(const Matrix& a, Count row, Count term, T* panel) const;

  const bool is_hermitian_;
  const Count leading_;
  std::vector<T> sums_;
  std::vector<T> left_;   // Panels of a few rows, each by columns.
  std::vector<T> right_;  // By columns.
};

}  // namespace racecheck::virtual_gpu
