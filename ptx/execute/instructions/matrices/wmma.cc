// `wmma`, whose layouts in registers are not documented.
//
// Here they are those of `mma`, with one block of 16 rows or strip of 8 columns after another. That
// does not depend on the layout in memory, and sums of f16 and f32 have their elements in the same
// order. A fragment of f16 multiplicands always has 8 registers, so a small one is repeated.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "common/dcheck.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/matrices/doubles.h"
#include "ptx/execute/instructions/matrices/product.h"
#include "ptx/execute/instructions/matrices/tiles.h"
#include "ptx/execute/instructions/places.h"

namespace racecheck::execute {
namespace {

constexpr size_t kRegistersOfHalves = 8;
constexpr size_t kMostBytes = 1024;

bool HasMultiplicands(ptx::MatrixShape shape, std::string_view type) {
  const auto [m, n, k] = shape;
  if (m == 8 && n == 8) {
    return (k == 4 && type == "f64") || (k == 32 && (type == "s4" || type == "u4")) ||
           (k == 128 && type == "b1");
  }
  if (k == 8) return m == 16 && n == 16 && type == "tf32";
  const bool is_known = type == "f16" || type == "bf16" || type == "s8" || type == "u8";
  return k == 16 && m * n == 256 && m >= 8 && n >= 8 && is_known;
}

bool HasSums(ptx::MatrixShape shape, std::string_view type) {
  const auto has = [&](std::string_view multiplicand) {
    return HasMultiplicands(shape, multiplicand);
  };
  if (type == "s32") return has("s8") || has("s4") || has("b1");
  if (type == "f32") return has("f16") || has("tf32");
  return (type == "f16" || type == "f64") && has(type);
}

// Where a fragment lies in its matrix, which is taken as `height` rows of `width` units. For B
// those rows are its columns. A unit is an element, or a byte of smaller ones.
struct Fragment {
  // Of a register's first unit in lane 0.
  struct Corner {
    uint32_t row;
    uint32_t column;
  };

  static Fragment OfMultiplicand(uint32_t height, uint32_t k, uint32_t bits, bool is_a) {
    const uint32_t unit_bytes = std::max(bits / 8, 1U);
    const uint32_t run = std::max(4 / unit_bytes, 1U);
    Fragment fragment = {height, k * bits / 8 / unit_bytes, unit_bytes, run};
    const uint32_t block = is_a ? std::min(height, 16U) : 8;
    for (uint32_t top = 0; top < height; top += block) {
      for (uint32_t column = 0; column < fragment.width; column += 4 * run) {
        for (uint32_t row = top; row < top + block; row += 8)
          fragment.corners.push_back({row, column});
      }
    }
    return fragment;
  }

  static Fragment OfSums(uint32_t m, uint32_t n, uint32_t bits) {
    Fragment fragment = {m, n, bits / 8, 2};
    const uint32_t block = std::min(m, 16U);
    for (uint32_t top = 0; top < m; top += block) {
      for (uint32_t column = 0; column < n; column += 8) {
        for (uint32_t row = top; row < top + block; row += 8) {
          fragment.corners.push_back({row, column});
          if (bits > 16) fragment.corners.push_back({row, column + 1});
        }
      }
    }
    return fragment;
  }

  uint32_t register_bytes() const { return std::max(unit_bytes, 4U); }

  uint32_t height = 0;
  uint32_t width = 0;
  uint32_t unit_bytes = 0;
  uint32_t lane_step = 0;  // In units, between the four lanes of a row.
  std::vector<Corner> corners;
};

// A copy of constant size is far quicker.
void CopyUnit(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 1) std::memcpy(to, from, 1);
  if (bytes == 2) std::memcpy(to, from, 2);
  if (bytes == 4) std::memcpy(to, from, 4);
  if (bytes == 8) std::memcpy(to, from, 8);
}

// In memory the matrix is some lines, each of which is contiguous.
struct Transfer {
  uint32_t lines() const { return is_transposed ? fragment.width : fragment.height; }
  uint32_t line_units() const { return is_transposed ? fragment.height : fragment.width; }
  size_t line_bytes() const { return size_t{line_units()} * fragment.unit_bytes; }

  // Calls visit(offset in the register, offset in the lines without their gaps).
  template <typename Visit>
  void ForEachUnit(size_t index, const Visit& visit) const {
    const auto [top, left] = fragment.corners[index % fragment.corners.size()];
    const uint32_t units = fragment.register_bytes() / fragment.unit_bytes;
    const uint32_t row_step = (is_transposed ? 1 : line_units()) * fragment.unit_bytes;
    const uint32_t column_step = (is_transposed ? line_units() : 1) * fragment.unit_bytes;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      for (uint32_t i = 0; i < units; ++i) {
        const uint32_t column = left + lane % 4 * fragment.lane_step + i;
        visit((lane * units + i) * fragment.unit_bytes,
              (top + lane / 4) * row_step + column * column_step);
      }
    }
  }

  // Calls visit(access, address, bytes) with each line's part of `matrix`.
  template <typename Visit>
  void ForEachLine(Warp& warp, const Op* op, std::byte* matrix, const Visit& visit) const {
    const int lane = std::countr_zero(warp.active);
    const uint64_t start = AddressOfLane(warp, pointer, lane);
    const uint64_t stride_bits = uint64_t{warp.At<uint32_t>(stride)[lane]} * element_bits;
    if (start % fragment.unit_bytes != 0 || stride_bits % 8 != 0) {
      warp.Fail(Ending::kMisaligned, "a matrix was misaligned", op, lane);
    }
    const Access access = {warp, op, lane, pointer.space, op->kind};
    for (size_t line = 0; line < lines(); ++line) {
      visit(access, start + line * stride_bits / 8, {matrix + line * line_bytes(), line_bytes()});
    }
    warp.extra_steps += 2 * size_t{lines()} + 16 * slots.size();
  }

  Fragment fragment;
  bool is_transposed = false;
  uint32_t element_bits = 0;
  Pointer pointer;
  Slot stride{};  // In elements.
  std::vector<Slot> slots;
};

const Op* Load(Warp& warp, const Op* op) {
  const auto& transfer = op->details<Transfer>();
  std::array<std::byte, kMostBytes> matrix;
  transfer.ForEachLine(warp, op, matrix.data(),
                       [](const Access& access, uint64_t address, std::span<std::byte> bytes) {
                         access.Read(address, bytes);
                       });
  const uint32_t unit_bytes = transfer.fragment.unit_bytes;
  const auto fill = [&](size_t index, auto lanes) {
    auto* const bytes = reinterpret_cast<std::byte*>(lanes.data());
    transfer.ForEachUnit(
        index, [&](size_t to, size_t from) { CopyUnit(bytes + to, &matrix[from], unit_bytes); });
    Commit(warp, transfer.slots[index], lanes);
  };
  for (size_t i = 0; i < transfer.slots.size(); ++i) {
    if (unit_bytes == 8) fill(i, std::array<uint64_t, kLanes>{});
    if (unit_bytes != 8) fill(i, Tile{});
  }
  return op + 1;
}

const Op* Store(Warp& warp, const Op* op) {
  const auto& transfer = op->details<Transfer>();
  // As before any store to shared memory, the other warps get to read what this one has.
  if (transfer.pointer.space == ptx::Space::kShared && warp.has_read_shared)
    return warp.EndTurn(op);
  std::array<std::byte, kMostBytes> matrix;
  for (size_t i = 0; i < transfer.slots.size(); ++i) {
    const auto* bytes = warp.At<std::byte>(transfer.slots[i]);
    transfer.ForEachUnit(i, [&](size_t from, size_t to) {
      CopyUnit(&matrix[to], bytes + from, transfer.fragment.unit_bytes);
    });
  }
  transfer.ForEachLine(warp, op, matrix.data(),
                       [](const Access& access, uint64_t address, std::span<std::byte> bytes) {
                         access.Write(address, bytes);
                       });
  return op + 1;
}

void DecodeTransfer(Decoder& d, ptx::MatrixShape shape, bool loads) {
  const std::string_view matrix = loads ? d.TakeOneOf({"a", "b", "c"}) : d.TakeOneOf({"d"});
  const std::string_view layout = d.TakeOneOf({"row", "col"});
  const std::string_view type = d.TakeType();
  const uint32_t bits = BitsOfType(type);
  const bool is_multiplicand = matrix == "a" || matrix == "b";
  d.Require(!matrix.empty() && !layout.empty() && d.operand_count() <= 3);
  d.Require(is_multiplicand ? HasMultiplicands(shape, type) : HasSums(shape, type));
  Transfer transfer = {.fragment = is_multiplicand
                                       ? Fragment::OfMultiplicand(matrix == "a" ? shape.m : shape.n,
                                                                  shape.k, bits, matrix == "a")
                                       : Fragment::OfSums(shape.m, shape.n, bits),
                       .is_transposed = (layout == "col") != (matrix == "b"),
                       .element_bits = bits,
                       .pointer = d.AddressOf(d.operand(loads ? 1 : 0), d.TakeSpace())};
  const ptx::Space space = transfer.pointer.space;
  d.Require(space != ptx::Space::kLocal && space != ptx::Space::kParam);
  d.Require(bits >= 8 || !transfer.is_transposed);
  DCHECK(transfer.lines() * transfer.line_bytes() <= kMostBytes);
  transfer.stride =
      d.operand_count() == 3 ? d.In(2, 32) : d.Constant(transfer.line_bytes() * 8 / bits, 32);
  const size_t count =
      is_multiplicand && type == "f16" ? kRegistersOfHalves : transfer.fragment.corners.size();
  const uint32_t register_bits = 8 * transfer.fragment.register_bytes();
  transfer.slots =
      loads ? Results(d, 0, count, register_bits) : Sources(d, 1, count, register_bits);
  Op& op = d.Emit(loads ? Load : Store);
  op.kind = d.IndexOf({loads ? AccessKind::Mode::kRead : AccessKind::Mode::kWrite});
  op.more = d.Keep(std::move(transfer));
}

// The `index`th of that many equal parts.
std::vector<Slot> PartOf(const std::vector<Slot>& slots, size_t index, size_t parts) {
  const std::span part =
      std::span(slots).subspan(index * slots.size() / parts, slots.size() / parts);
  return {part.begin(), part.end()};
}

void DecodeProduct(Decoder& d, ptx::MatrixShape shape) {
  d.Require(!d.TakeOneOf({"row", "col"}).empty() && !d.TakeOneOf({"row", "col"}).empty());
  const std::string_view d_type = d.TakeType();
  const bool names_multiplicands = d.instruction().type_count != 2 || d_type == "s32";
  const std::string_view a_type = names_multiplicands ? d.TakeType() : "f16";
  const std::string_view b_type = names_multiplicands ? d.TakeType() : "f16";
  const std::string_view c_type = d.TakeType();
  d.Require(HasMultiplicands(shape, a_type) && HasMultiplicands(shape, b_type));
  d.Require(HasSums(shape, c_type) && HasSums(shape, d_type) && d.operand_count() == 4);
  if (a_type == "f64") return EmitProductOfDoubles(d, shape);

  Product product =
      Product::OfTypes(d, d_type, Element::Named(d, a_type), Element::Named(d, b_type), c_type);
  const auto multiplicand = [&](size_t index, size_t height) {
    const size_t count = height * shape.k * product.a_type.bits / (8 * sizeof(Tile));
    std::vector<Slot> slots = Sources(d, index, a_type == "f16" ? kRegistersOfHalves : count);
    slots.resize(count);
    return slots;
  };
  const std::vector<Slot> a = multiplicand(1, shape.m);
  product.b = multiplicand(2, shape.n);
  const std::vector<Slot> c = Sources(d, 3, shape.m * shape.n * RegistersOf(product.c_type) / 128);
  const std::vector<Slot> results =
      Results(d, 0, shape.m * shape.n * RegistersOf(product.d_type) / 128);
  // A result may be a source of a later strip.
  const std::vector<Slot> sums = Temporaries(d, results.size());
  const size_t blocks = std::max(shape.m / 16, 1);
  for (size_t block = 0; block < blocks; ++block) {
    product.a = PartOf(a, block, blocks);
    product.c = PartOf(c, block, blocks);
    product.d = PartOf(sums, block, blocks);
    (shape.m == 8 ? EmitHalfProduct : EmitProduct)(d, product);
  }
  for (size_t i = 0; i < results.size(); ++i) d.Move(results[i], sums[i], 32);
}

void DecodeWmma(Decoder& d) {
  const std::string_view action = d.TakeOneOf({"load", "store", "mma"});
  d.Require(d.Take("sync") && !action.empty());
  d.Take("aligned");  // Early versions of PTX imply it.
  const ptx::MatrixShape shape = TakeShape(d);
  EmitWaitForWarp(d);
  if (action == "mma") return DecodeProduct(d, shape);
  DecodeTransfer(d, shape, action == "load");
}

constexpr Row kRows[] = {{"wmma", DecodeWmma}};

}  // namespace

std::span<const Row> WmmaInstructions() { return kRows; }

}  // namespace racecheck::execute
