// The addresses that an expression takes where a condition holds, as strided regions.
//
// The variables span a box. It is cut until, in each part, the condition is decided and the address
// is a plain sum of variables, which is a region. A comparison cuts a variable in at most three,
// and a division writes it as two digits, so the number of parts follows the code, not the box's
// size. What is left when the budget ends is bounded instead.
//
// Take the address  p + 1000 * (i / 100) + i % 100  under  i < 1050. The comparison cuts i to the
// range 0 to 1049. The division writes it as 100q + r with q < 10, and a tail of 50. That leaves
// the sums  p + 1000q + r  and  p + 10000 + r,  which are ten rows of 100 and one of 50.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "geometry/region.h"
#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

using geometry::Region;

inline Range ExtentOf(const Region& region) { return {region.start, region.end() - 1}; }

// Regions within `window` that hold all of an upper bound's bytes there, and perhaps others.
std::vector<Region> ClipBound(const Region& bound, Range window);

// First bytes of accesses.
struct Piece {
  std::optional<size_t> pointer;  // What the region is counted from, if not from zero.
  Region region;
  Doubt doubt = Doubt::kNone;
  double share = 0;  // For each address, the fraction of the box that gives it.
};

class Solver {
 public:
  Solver(Algebra& algebra, const Memory& memory) : algebra_(algebra), memory_(memory) {}

  // `budget` is in the algebra's steps.
  std::vector<Piece> Solve(Expr address, Expr condition, uint64_t budget);

  // False only if the condition never holds.
  bool MayHold(Expr condition, uint64_t budget);

  // Where pointers were looked for in memory, and whether some were not known.
  const std::vector<uint64_t>& table_entries() const { return table_entries_; }
  bool missed_entry() const { return missed_entry_; }

 private:
  struct Part {
    Expr address = nullptr;
    Expr condition = nullptr;
    double share = 1;
    Doubt doubt = Doubt::kNone;
    Range offsets = Range::All();  // From the address's base.
  };
  // One way to go on from a part. Together they cover it.
  struct Case {
    Replacements replacements;
    double share = 1;
    Doubt doubt = Doubt::kNone;
    bool same_values = true;
    Expr condition = nullptr;  // If set, it stands for the part's.
  };
  using Cases = std::vector<Case>;

  void Search(Part part, int depth);
  Cases Plan(const Part& part);
  void Emit(const Part& part, Expr address, int& choices);

  Cases MergeVariables(const Part& part, const std::vector<Expr>& nodes);
  Cases Tighten(const Part& part);
  Cases ForgetLoadedGuards(const Part& part, const std::vector<Expr>& nodes);
  Cases FollowTable(const Part& part);
  Cases Resolve(Expr node);
  Cases Decide(const Sum& sum);
  Cases Unfold(Expr quotient);
  Cases Bisect(Expr variable);
  Case Limit(Expr variable, Range range);
  Cases Abstract(Expr node);

  Algebra& algebra_;
  const Memory& memory_;
  std::vector<Piece> pieces_;
  uint64_t deadline_ = 0;
  bool stop_at_first_ = false;
  std::vector<uint64_t> table_entries_;
  bool missed_entry_ = false;
};

}  // namespace racecheck::footprint
