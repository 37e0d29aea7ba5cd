#include "virtual/device/blas/evaluate.h"

#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "ptx/execute/approximate.h"
#include "virtual/device/blas/products.h"

namespace racecheck::virtual_gpu {
namespace {

using api::Number;
using Kind = Formula::Kind;
using Progress = std::function<void()>;

bool IsComplex(const Formula& formula) {
  return formula.a.type.parts == 2 || formula.d.type.parts == 2;
}

// Doubles hold the sums of 8-bit integers exactly.
bool SumsInFloats(const Formula& formula) {
  const auto is_narrow = [](Number type) { return !IsInteger(type) && type != Number::kF64; };
  return formula.kind == Kind::kMultiply && is_narrow(formula.a.type.part) &&
         is_narrow(formula.b.type.part) && is_narrow(formula.d.type.part);
}

// The form with tanh, which is cuBLASLt's.
double Gelu(double x) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / 2 * (1 + execute::approximate::Tanh(kRootOfTwoOverPi * (x + 0.044715 * x * x * x)));
}

// For kMultiply, kAdd and kScale.
template <typename T>
class Combination {
 public:
  explicit Combination(const Formula& formula)
      : formula_(formula),
        alpha_(ValueOf<T>(formula.alpha) * ValueOf<T>(formula.scale_a) *
               ValueOf<T>(formula.scale_b)),
        beta_(ValueOf<T>(formula.beta) * ValueOf<T>(formula.scale_c)),
        scale_(ValueOf<T>(formula.scale_d)),
        tile_(formula) {}

  void Run(const Progress& note_progress) {
    for (member_ = 0; member_ < formula_.batch; ++member_) {
      for (Count column = 0; column < formula_.d.columns; column += kTileSize) {
        for (Count row = 0; row < formula_.d.rows; row += kTileSize) {
          RunTile(row, column);
          note_progress();
        }
      }
    }
    if (!formula_.largest.empty()) StoreColumn(&largest_, formula_.largest);
  }

 private:
  void RunTile(Count row, Count column) {
    const Matrix a = MemberOf(formula_.a, member_);
    if (formula_.kind == Kind::kMultiply || a.empty()) {
      tile_.Clear();
      if (!a.empty()) tile_.AddProduct(a, MemberOf(formula_.b, member_), row, column);
    } else {
      tile_.Load(BlockOf(a, row, column, kTileSize, kTileSize));
    }
    const Count columns = std::min(formula_.d.columns - column, kTileSize);
    for (Count i = 0; i < columns; ++i) Finish(tile_.Column(i), row, column + i);
  }

  void Finish(T* values, Count row, Count column) {
    Count end = std::min(row + kTileSize, formula_.d.rows);
    if (formula_.d.part == Matrix::Part::kUpper) end = std::min(end, column + 1);
    if (formula_.d.part == Matrix::Part::kLower && column > row) {
      values += std::min(column, end) - row;
      row = column;
    }
    const Count rows = end - row;
    if (rows <= 0) return;
    const auto add = [&](const Matrix& matrix, Count at, T factor) {
      if (matrix.empty()) return;
      LoadColumn(BlockOf(MemberOf(matrix, member_), row, at, rows), addends_);
      for (Count i = 0; i < rows; ++i) values[i] += factor * addends_[i];
    };
    Scale(values, rows, alpha_);
    add(formula_.c, column, beta_);
    add(formula_.bias, 0, 1);
    if constexpr (!kIsComplex<T>) Activate(values, rows);
    Scale(values, rows, scale_);
    StoreColumn(values, BlockOf(MemberOf(formula_.d, member_), row, column, rows));
  }

  static void Scale(T* values, Count count, T factor) {
    if (factor == T{1}) return;
    for (Count i = 0; i < count; ++i) values[i] *= factor;
  }

  void Activate(T* values, Count count)
    requires(!kIsComplex<T>)
  {
    if (formula_.activation == Formula::Activation::kRelu) {
      for (Count i = 0; i < count; ++i) values[i] = std::max<T>(values[i], 0);
    } else if (formula_.activation == Formula::Activation::kGelu) {
      for (Count i = 0; i < count; ++i) values[i] = static_cast<T>(Gelu(values[i]));
    }
    if (formula_.largest.empty()) return;
    for (Count i = 0; i < count; ++i) largest_ = std::max<double>(largest_, std::fabs(values[i]));
  }

  const Formula& formula_;
  const T alpha_, beta_, scale_;
  Tile<T> tile_;
  T addends_[kTileSize] = {};
  Count member_ = 0;
  double largest_ = 0;
};

// By substitution, a column at a time.
template <typename T>
void Solve(const Formula& formula, Count member, const Progress& note_progress) {
  const Count order = formula.d.rows;
  const bool is_lower = formula.a.part == Matrix::Part::kLower;
  const T alpha = ValueOf<T>(formula.alpha);
  std::vector<T> triangle(formula.a.empty() ? 0 : order * order);
  Load(MemberOf(formula.a, member), triangle.data(), order);
  std::vector<T> x(order);
  for (Count column = 0; column < formula.d.columns; ++column) {
    if (!triangle.empty()) {
      Load(BlockOf(MemberOf(formula.c, member), 0, column, order), x.data(), order);
      for (T& value : x) value *= alpha;
      for (Count turn = 0; turn < order; ++turn) {
        const Count pivot = is_lower ? turn : order - 1 - turn;
        const T* factors = &triangle[pivot * order];
        if (!formula.has_unit_diagonal) x[pivot] /= factors[pivot];
        const T solved = x[pivot];
        const Count end = is_lower ? order : pivot;
        for (Count i = is_lower ? pivot + 1 : 0; i < end; ++i) x[i] -= factors[i] * solved;
      }
    }
    for (Count row = 0; row < order; row += kLongestLine) {
      StoreColumn(&x[row], BlockOf(MemberOf(formula.d, member), row, column, kLongestLine));
    }
    note_progress();
  }
}

// It keeps every bit, as of a NaN.
void Move(const Formula& formula) {
  const std::uint32_t bytes = formula.d.type.bytes();
  for (Count i = 0; i < formula.d.rows; ++i) {
    auto* from = reinterpret_cast<char*>(AddressOf(formula.a, i));
    auto* to = reinterpret_cast<char*>(AddressOf(formula.d, i));
    char old[sizeof(Complex)];
    if (formula.kind == Kind::kSwap) std::memcpy(old, to, bytes);
    std::memmove(to, from, bytes);
    if (formula.kind == Kind::kSwap) std::memcpy(from, old, bytes);
  }
}

template <typename T>
void Reduce(const Formula& formula) {
  T result = {};
  long double squares = 0;  // No square of a double overflows it.
  double best = 0;
  T x[kLongestLine];
  T y[kLongestLine];
  for (Count row = 0; row < formula.a.rows; row += kLongestLine) {
    const Matrix piece = BlockOf(formula.a, row, 0, kLongestLine);
    LoadColumn(piece, x);
    if (formula.kind == Kind::kDot) LoadColumn(BlockOf(formula.b, row, 0, kLongestLine), y);
    for (Count i = 0; i < piece.rows; ++i) {
      const double magnitude = std::fabs(std::real(x[i])) + std::fabs(std::imag(x[i]));
      if (formula.kind == Kind::kDot) {
        result += x[i] * y[i];
      } else if (formula.kind == Kind::kNorm) {
        squares += static_cast<long double>(magnitude) * magnitude;  // Only real ones are modelled.
      } else if (formula.kind == Kind::kSumOfMagnitudes) {
        result += magnitude;
      } else if (row + i == 0 ||
                 (formula.kind == Kind::kIndexOfLargest ? magnitude > best : magnitude < best)) {
        best = magnitude;
        result = static_cast<double>(row + i + 1);
      }
    }
  }
  if (formula.kind == Kind::kNorm) result = static_cast<double>(std::sqrt(squares));
  StoreColumn(&result, formula.d);
}

template <typename T>
void EvaluateAs(const Formula& formula, const Progress& note_progress) {
  if (formula.kind >= Kind::kDot) return Reduce<T>(formula);
  if (formula.kind != Kind::kSolve) return Combination<T>(formula).Run(note_progress);
  for (Count member = 0; member < formula.batch; ++member) Solve<T>(formula, member, note_progress);
}

}  // namespace

double StepsOf(const Formula& formula) {
  constexpr double kElementsInAStep = 4;
  constexpr double kStepsForAMember = 16;
  const auto size = [](const Matrix& matrix) { return 1.0 * matrix.rows * matrix.columns; };
  const double elements = size(formula.a) + size(formula.b) + size(formula.c) + size(formula.d);
  const bool multiplies = formula.kind == Kind::kMultiply || formula.kind == Kind::kSolve;
  const double products = multiplies ? size(formula.a) * formula.d.columns : 0;
  const double products_in_a_step = IsComplex(formula) ? 4 : (SumsInFloats(formula) ? 128 : 48);
  return formula.batch *
         (kStepsForAMember + elements / kElementsInAStep + products / products_in_a_step);
}

void Evaluate(const Formula& formula, const Progress& note_progress) {
  if (formula.kind == Kind::kCopy || formula.kind == Kind::kSwap) return Move(formula);
  if (IsComplex(formula)) return EvaluateAs<Complex>(formula, note_progress);
  if (SumsInFloats(formula)) return Combination<float>(formula).Run(note_progress);
  EvaluateAs<double>(formula, note_progress);
}

}  // namespace racecheck::virtual_gpu
