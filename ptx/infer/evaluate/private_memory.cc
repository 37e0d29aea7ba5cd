#include "ptx/infer/evaluate/private_memory.h"

#include <algorithm>
#include <cstring>

namespace racecheck::footprint {
namespace {

constexpr uint64_t kArgumentsAddress = uint64_t{3} << 59;  // Which no allocation has.
constexpr Int kMaxOffsets = 512;

// The offsets that an index into a variable may have: first + stride * i, for i < count.
struct Offsets {
  Int first = 0;
  Int stride = 1;
  Int count = 0;
};

Offsets OffsetsOf(Expr offset, uint64_t variable_bytes, uint32_t bytes) {
  const Sum sum(offset);
  const Range inside = offset->range.Meet({0, Int{variable_bytes} - bytes});
  if (sum.terms.empty()) return {sum.constant, 1, inside.empty() ? 0 : 1};
  // An access is aligned to its size.
  const bool has_stride = sum.CommonFactor() >= bytes;
  const Int stride = has_stride ? sum.CommonFactor() : bytes;
  const Int first = inside.lo + FloorMod((has_stride ? sum.constant : 0) - inside.lo, stride);
  return {first, stride, std::max<Int>(FloorDiv(inside.hi - first, stride) + 1, 0)};
}

// The cell that holds the byte at `place`, or else the first after it.
Cells::const_iterator Reaching(const Cells& cells, CellAddress place) {
  const auto after = cells.upper_bound(place);
  if (after == cells.begin()) return after;
  const auto& [start, cell] = *std::prev(after);
  const bool reaches = start.first == place.first && start.second + cell.bytes > place.second;
  return reaches ? std::prev(after) : after;
}

// Stores the cell where `condition` holds.
void WriteCell(Algebra& algebra, Cells& cells, CellAddress place, Cell cell, Expr condition) {
  if (condition == algebra.False()) return;
  if (condition != algebra.True()) {
    const Expr old = ReadCells(algebra, cells, place, cell.bytes);
    cell.value = old == nullptr ? nullptr : algebra.Select(condition, cell.value, old);
  }
  EraseCells(cells, place.first, {place.second, place.second + cell.bytes - 1});
  if (cell.value != nullptr) cells[place] = cell;
}

}  // namespace

Expr ReadCells(Algebra& algebra, const Cells& cells, CellAddress place, uint32_t bytes) {
  const auto found = Reaching(cells, place);
  if (found == cells.end() || found->first > place) return nullptr;
  const uint32_t skipped = place.second - found->first.second;
  const uint32_t here = found->second.bytes - skipped;
  const Expr low = algebra.Divide(found->second.value, Pow2(8 * skipped));
  if (here >= bytes) return low;
  const Expr high = ReadCells(algebra, cells, {place.first, place.second + here}, bytes - here);
  if (high == nullptr) return nullptr;
  return algebra.Add(algebra.Wrap(low, 8 * here, /*is_signed=*/false), high, Pow2(8 * here));
}

void EraseCells(Cells& cells, uint32_t variable, Range offsets) {
  offsets = offsets.Meet(Range::OfType(62, true));
  if (offsets.empty()) return;
  cells.erase(Reaching(cells, {variable, offsets.lo}), cells.upper_bound({variable, offsets.hi}));
}

void MergeCells(Algebra& algebra, Cells& cells, const Cells& other, Expr condition) {
  algebra.Charge(cells.size());
  for (auto entry = cells.begin(); entry != cells.end();) {
    Cell& cell = entry->second;
    if (const Expr theirs = ReadCells(algebra, other, entry->first, cell.bytes)) {
      cell.value = algebra.Select(condition, theirs, cell.value);
      ++entry;
    } else {
      entry = cells.erase(entry);
    }
  }
}

Expr PrivateMemory::AddArgument(uint32_t ordinal, std::string_view bytes,
                                const std::vector<bool>& is_pointer) {
  const Expr parameter =
      algebra_.NewPointer({.space = Pointer::Space::kParameter,
                           .address = kArgumentsAddress + (uint64_t{ordinal} << 20),
                           .size = bytes.size(),
                           .argument = ordinal});
  for (uint32_t offset = 0; offset < bytes.size(); offset += sizeof(uint64_t)) {
    const uint32_t size = std::min(sizeof(uint64_t), bytes.size() - offset);
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + offset, size);
    const Expr value =
        is_pointer[offset / sizeof(uint64_t)]
            ? algebra_.NewPointer({.address = word, .argument = ordinal, .argument_offset = offset})
            : algebra_.Constant(word);
    arguments_[{parameter->value, offset}] = {size, value};
  }
  return parameter;
}

Expr PrivateMemory::Read(const Cells& cells, Expr address, uint32_t bytes) {
  const Expr base = BaseOf(address);
  if (base == nullptr || bytes == 0 || bytes > 8) return nullptr;
  const Pointer& variable = algebra_.pointer(base->value);
  const bool is_argument = variable.space == Pointer::Space::kParameter;
  if (!is_argument && variable.space != Pointer::Space::kLocal) return nullptr;
  const Expr offset = algebra_.Subtract(address, base);
  const Offsets offsets = OffsetsOf(offset, variable.size, bytes);
  if (offsets.count == 0 || offsets.count > kMaxOffsets)
    return algebra_.UnknownOf(8 * bytes, kLoaded);
  const auto choose = [&](const auto& self, Int first, Int count) -> Expr {
    if (count == 1) {
      const Expr value =
          ReadCells(algebra_, is_argument ? arguments_ : cells, {base->value, first}, bytes);
      return value != nullptr ? value : algebra_.UnknownOf(8 * bytes, kLoaded);
    }
    const Int middle = first + count / 2 * offsets.stride;
    const Expr is_high = algebra_.NotNegative(algebra_.Add(offset, -middle));
    const Expr low = self(self, first, count / 2);
    return algebra_.Select(is_high, self(self, middle, count - count / 2), low);
  };
  return choose(choose, offsets.first, offsets.count);
}

bool PrivateMemory::Write(Cells& cells, Expr address, Cell cell, Expr guard) {
  const Expr base = BaseOf(address);
  if (base == nullptr) {
    cells.clear();
    return true;
  }
  const Pointer& variable = algebra_.pointer(base->value);
  if (variable.space != Pointer::Space::kLocal) return variable.space != Pointer::Space::kParameter;
  const Expr offset = algebra_.Subtract(address, base);
  const Offsets offsets = OffsetsOf(offset, variable.size, cell.bytes);
  if (!offset->is_constant() && cell.value != nullptr && !cell.value->Has(kAlwaysUnknown))
    ++indexed_stores_;
  if (cell.value == nullptr || cell.bytes > 8 || offsets.count > kMaxOffsets / 8 ||
      (!offset->is_constant() && (offset->Has(kUnknown) || cell.value->Has(kAlwaysUnknown)))) {
    EraseCells(cells, base->value, offset->range + Range{0, cell.bytes - 1});
    return true;
  }
  for (Int i = 0; i < offsets.count; ++i) {
    const Int place = offsets.first + i * offsets.stride;
    const Expr here = algebra_.And(guard, algebra_.Zero(algebra_.Add(offset, -place)));
    WriteCell(algebra_, cells, {base->value, place}, cell, here);
  }
  return true;
}

}  // namespace racecheck::footprint
