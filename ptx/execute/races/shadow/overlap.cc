#include "ptx/execute/races/shadow/overlap.h"

#include <cstring>
#include <utility>

namespace racecheck::execute {
namespace {

struct Use {
  const Accessor* by = nullptr;
  int lane = Clash::kAnyLane;
};

// One thread's last uses of a cell.
struct Uses {
  Use write;
  Use read;
  Use past;  // What came before the write changed the value.
};

Uses UsesOf(const Ledger& ledger, const Page& page, uint32_t cell) {
  const auto use_of = [&](Stamp stamp) {
    return ListOf(stamp) == 0 ? Use() : Use{&ledger[ListOf(stamp)], FirstLaneOf(stamp)};
  };
  const auto [writers, readers] = page.At(cell);
  Uses uses = {use_of(writers), use_of(readers)};
  const uint32_t past = ledger[ListOf(writers)].past;
  if (past != 0 && page.HasChanged(cell)) uses.past = {&ledger[past]};
  return uses;
}

void ComparePages(Ledger& ours, Ledger& theirs, uint64_t base, Clashes& clashes) {
  Page& our_page = ours.PageAt(base);
  Page& their_page = theirs.PageAt(base);
  ours.Refine(our_page, their_page.shift);
  theirs.Refine(their_page, our_page.shift);
  const uint32_t size = 1U << our_page.shift;
  for (uint32_t cell = 0; cell < our_page.cell_count(); ++cell) {
    const uint32_t offset = cell * size;
    const auto report = [&](Use a, Use b) {
      if (a.by == nullptr || b.by == nullptr) return;
      if (b.by->block < a.by->block) std::swap(a, b);
      Keep({{*a.by, *b.by}, {a.lane, b.lane}, base + offset, size}, clashes);
    };
    const Uses a = UsesOf(ours, our_page, cell);
    const Uses b = UsesOf(theirs, their_page, cell);
    const bool repeats =
        a.write.by != nullptr && b.write.by != nullptr &&
        std::memcmp(&our_page.values[offset], &their_page.values[offset], size) == 0;
    if (!repeats) report(a.write, b.write);
    report(repeats ? a.past : a.read, b.write);
    report(repeats ? b.past : b.read, a.write);
  }
}

}  // namespace

void CompareLedgers(Ledger& ours, Ledger& theirs, geometry::Range bytes, Clashes& clashes) {
  for (uint64_t base = bytes.begin; base < bytes.end; base += Page::kBytes) {
    if (!ours.Has(base) || !theirs.Has(base)) continue;
    ComparePages(ours, theirs, base, clashes);
    ours.MakeRoom();
    theirs.MakeRoom();
  }
}

}  // namespace racecheck::execute
