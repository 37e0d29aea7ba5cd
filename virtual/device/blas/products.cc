#include "virtual/device/blas/products.h"

#include <cstring>

#include "ptx/execute/program.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr Count kRunOfTerms = 256;
constexpr Count kColumnsAtOnce = 4;
// Two of the widest vectors.
template <typename T>
constexpr Count kPanelRows = 128 / sizeof(T);

Count RoundUp(Count count, Count unit) { return (count + unit - 1) / unit * unit; }

// The arrays are padded, and what is summed in the padding is never used.
template <typename T>
struct Packed {
  const T* left;
  const T* right;
  T* sums;
  Count rows, columns, terms, leading;
};

template <typename Lanes, typename T>
[[gnu::always_inline]] inline void AddRun(const Packed<T>& packed) {
  constexpr Count kLanes = Count{sizeof(Lanes)} / Count{sizeof(T)};
  const Count terms = packed.terms;
  for (Count row = 0; row < packed.rows; row += 2 * kLanes) {
    const Count in_panel = row % kPanelRows<T>;
    const T* left = packed.left + (row - in_panel) * terms + in_panel;
    for (Count column = 0; column < packed.columns; column += kColumnsAtOnce) {
      const T* right = packed.right + column * terms;
      Lanes run[2 * kColumnsAtOnce] = {};
      for (Count term = 0; term < terms; ++term) {
#pragma GCC unroll 8
        for (Count i = 0; i < 2 * kColumnsAtOnce; ++i) {
          Lanes lanes;
          std::memcpy(&lanes, left + term * kPanelRows<T> + i % 2 * kLanes, sizeof lanes);
          run[i] += lanes * right[i / 2 * terms + term];
        }
      }
#pragma GCC unroll 8
      for (Count i = 0; i < 2 * kColumnsAtOnce; ++i) {
        T* place = packed.sums + (column + i / 2) * packed.leading + row + i % 2 * kLanes;
        Lanes sums;
        std::memcpy(&sums, place, sizeof sums);
        sums += run[i];
        std::memcpy(place, &sums, sizeof sums);
      }
    }
  }
}

template <typename T, int kBytes>
struct Vector {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

template <typename T>
[[gnu::target("avx512f")]] void AddRunWithAvx512(const Packed<T>& packed) {
  AddRun<typename Vector<T, 64>::Type>(packed);
}

template <typename T>
[[gnu::target("avx2")]] void AddRunWithAvx2(const Packed<T>& packed) {
  AddRun<typename Vector<T, 32>::Type>(packed);
}

template <typename T>
void AddRunQuickly(const Packed<T>& packed) {
  if constexpr (kIsComplex<T>) {
    AddRun<T>(packed);
  } else {
    static const execute::Simd simd = execute::BestSimd();
    if (simd == execute::Simd::kAvx512) return AddRunWithAvx512(packed);
    if (simd == execute::Simd::kAvx2) return AddRunWithAvx2(packed);
    AddRun<typename Vector<T, 16>::Type>(packed);
  }
}

}  // namespace

template <typename T>
Tile<T>::Tile(const Formula& formula)
    : is_hermitian_(formula.is_hermitian),
      leading_(RoundUp(std::min(formula.d.rows, kTileSize), kPanelRows<T>)) {
  const Count columns = RoundUp(std::min(formula.d.columns, kTileSize), kColumnsAtOnce);
  const Count terms = formula.b.empty() ? 0 : std::min(formula.b.rows, kRunOfTerms);
  sums_.resize(leading_ * columns);
  left_.resize(leading_ * terms);
  right_.resize(terms * columns);
}

template <typename T>
void Tile<T>::Clear() {
  std::ranges::fill(sums_, T{});
}

template <typename T>
void Tile<T>::Pack(const Matrix& a, Count row, Count term, T* panel) const {
  const Matrix block = BlockOf(a, row, term, kPanelRows<T>, kRunOfTerms);
  virtual_gpu::Load(block, panel, kPanelRows<T>);
  if (a.part == Matrix::Part::kWhole) return;
  Matrix image = BlockOf(a.Transposed(), row, term, block.rows, block.columns);
  image.is_conjugated = is_hermitian_;
  std::vector<T> mirrored(kPanelRows<T> * block.columns);
  virtual_gpu::Load(image, mirrored.data(), kPanelRows<T>);
  for (Count at = 0; at < std::ssize(mirrored); ++at) {
    const Count below = row + at % kPanelRows<T> - (term + at / kPanelRows<T>);
    if (a.part == Matrix::Part::kLower ? below < 0 : below > 0) panel[at] = mirrored[at];
    if (below == 0 && is_hermitian_) panel[at] = std::real(panel[at]);
  }
}

template <typename T>
void Tile<T>::AddProduct(const Matrix& a, const Matrix& b, Count row, Count column) {
  const Count rows = std::min(a.rows - row, kTileSize);
  for (Count term = 0; term < b.rows; term += kRunOfTerms) {
    const Matrix right = BlockOf(b, term, column, kRunOfTerms, kTileSize);
    virtual_gpu::Load(right, right_.data(), right.rows);
    for (Count start = 0; start < rows; start += kPanelRows<T>) {
      Pack(a, row + start, term, left_.data() + start * right.rows);
    }
    AddRunQuickly<T>(
        {left_.data(), right_.data(), sums_.data(), rows, right.columns, right.rows, leading_});
  }
}

template class Tile<float>;
template class Tile<double>;
template class Tile<Complex>;

}  // namespace racecheck::virtual_gpu
