// From the touches of a kernel to regions.
#include <cmath>
#include <map>
#include <tuple>

#include "geometry/axes.h"
#include "geometry/coalesce.h"
#include "geometry/plain.h"
#include "ptx/infer/algebra/solver.h"
#include "ptx/infer/outline.h"

namespace racecheck::footprint {
namespace {

// In steps of the algebra, of which a core takes some ten million a second.
constexpr uint64_t kStepsToUnroll = 600'000;
constexpr uint64_t kStepsToEvaluate = 4'000'000;
constexpr uint64_t kStepsToSolve = 6'000'000;
constexpr uint64_t kStepsPerTouch = 600'000;
constexpr uint64_t kStepsToCountThreads = 10'000;

constexpr size_t kMaxRegionsCompared = 512;

auto KindOf(const Touch& touch) {
  return std::tuple(touch.mode, touch.before_wait, touch.hoisted, touch.atomic.op,
                    touch.atomic.type, touch.atomic.returns, touch.scope);
}

// Both sides of a branch on loaded data may touch the same bytes, which is then certain.
void JoinBranches(Algebra& algebra, std::vector<Touch>& touches) {
  std::map<std::tuple<decltype(KindOf(Touch())), Expr, Expr, uint32_t, Doubt>, size_t> firsts;
  std::vector<Touch> joined;
  for (const Touch& touch : touches) {
    if (touch.condition->Has(kUnknown) && touch.mode != Mode::kAtomic) {
      const auto [first, is_new] = firsts.try_emplace(
          {KindOf(touch), touch.address, touch.counter, touch.bytes, touch.doubt}, joined.size());
      if (!is_new) {
        algebra.Allow(kStepsPerTouch / 100);
        const Expr either = algebra.Or(joined[first->second].condition, touch.condition);
        if (!algebra.exhausted()) {
          joined[first->second].condition = either;
          continue;
        }
      }
    }
    joined.push_back(touch);
  }
  touches = std::move(joined);
}

// A plain load that only seeds a compare-and-swap loop may be stale without harm.
void DoubtSeedsOfSwaps(std::vector<Touch>& touches) {
  for (const Touch& swap : touches) {
    if (swap.atomic.op != Operator::kCompareExchange) continue;
    for (Touch& seed : touches) {
      if (seed.mode == Mode::kRead && seed.address == swap.address) seed.doubt = Doubt::kDeviceFlag;
    }
  }
}

// One thread's additions come in a fixed order. Where no other adds to its element, they count as
// one.
void CountLoneThreadsOnce(Algebra& algebra, Evaluation& evaluation, double threads,
                          const Memory& memory) {
  std::vector<Touch>& touches = evaluation.touches;
  std::map<std::pair<decltype(KindOf(Touch())), uint32_t>, std::vector<size_t>> by_address;
  for (size_t i = 0; i < touches.size(); ++i) {
    const Touch& touch = touches[i];
    if (touch.atomic.op == Operator::kAdd &&
        touch.address->newest_leaf <= evaluation.newest_coordinate) {
      by_address[{KindOf(touch), touch.address->id}].push_back(i);
    }
  }
  for (const auto& [key, members] : by_address) {
    Touch once = touches[members[0]];
    if (members.size() == 1 && once.points == threads) continue;
    algebra.Allow(kStepsToCountThreads);
    for (const size_t i : members)
      once.condition = algebra.Or(once.condition, touches[i].condition);
    Replacements first_iteration;
    for (const Expr node : NodesOf({once.condition})) {
      if (node->kind == Kind::kVariable && !node->Has(kUnknown) &&
          node->id > evaluation.newest_coordinate) {
        first_iteration.push_back({node, algebra.False()});
      }
    }
    once.condition = algebra.Replaced(once.condition, first_iteration);
    once.points = threads;
    if (algebra.exhausted()) continue;
    const std::vector<Piece> pieces =
        Solver(algebra, memory).Solve(once.address, once.condition, kStepsToCountThreads);
    const auto is_alone = [&](const Piece& piece) { return piece.share * threads < 1.5; };
    if (pieces.empty() || !std::ranges::all_of(pieces, is_alone)) continue;
    for (const size_t i : members) touches[i].points = 0;
    touches.push_back(once);
  }
}

// A bound says nothing more where the same access is certain.
void DropCoveredBounds(std::vector<Outline::Group>& groups) {
  for (Outline::Group& bounds : groups) {
    if (bounds.kind.exact() || bounds.kind.mode == Mode::kAtomic) continue;
    for (const Outline::Group& certain : groups) {
      if (!certain.kind.exact() || certain.pointer != bounds.pointer ||
          certain.kind.mode != bounds.kind.mode ||
          certain.kind.before_wait != bounds.kind.before_wait ||
          certain.kind.hoisted != bounds.kind.hoisted ||
          certain.regions.size() > kMaxRegionsCompared) {
        continue;
      }
      std::erase_if(bounds.regions, [&](const Region& bound) {
        return std::ranges::any_of(
            certain.regions, [&](const Region& region) { return PlainlyContains(region, bound); });
      });
    }
  }
}

// Gives each group of atomics the most values that meet in one element. Elements are sampled where
// a region begins, which finds every overlap of plain ranges.
void CountAddends(Outline::Group& group, const std::vector<double>& values) {
  double most = 1;
  const size_t count = group.regions.size();
  for (size_t i = 0; i < count; ++i) {
    double total = values[i];
    const Region first_byte = {group.regions[i].start, 1, {}};
    for (size_t j = 0; j < count && i < kMaxRegionsCompared; ++j) {
      if (j != i && PlainlyContains(group.regions[j], first_byte)) total += values[j];
    }
    most = std::max(most, total);
  }
  group.kind.atomic.addends = std::min<double>(std::round(most), UINT32_MAX);
}

void Solve(Algebra& algebra, const std::vector<Touch>& touches, const Memory& memory,
           Outline& outline) {
  // Unrolled code has many touches that differ by a constant, and are solved as one.
  struct Problem {
    Expr address = nullptr;
    Expr condition = nullptr;
    std::vector<std::pair<const Touch*, Int>> members;
  };
  std::vector<Problem> problems;
  std::map<std::pair<Expr, Expr>, size_t> problem_of;
  algebra.Allow(UINT32_MAX);
  for (const Touch& touch : touches) {
    const Int shift = Sum(touch.address).constant;
    const auto [entry, is_new] = problem_of.try_emplace(
        {algebra.Add(touch.address, -shift), touch.condition}, problems.size());
    if (is_new) problems.push_back({touch.address, touch.condition});
    Problem& problem = problems[entry->second];
    problem.members.emplace_back(&touch, shift - Sum(problem.address).constant);
  }

  Solver solver(algebra, memory);
  std::map<std::tuple<decltype(KindOf(Touch())), std::optional<size_t>, Doubt>, size_t> group_of;
  std::vector<std::vector<double>> values;  // By group and region, for each element.
  const uint64_t deadline = algebra.work() + kStepsToSolve;
  for (size_t i = 0; i < problems.size(); ++i) {
    const uint64_t left = deadline - std::min(deadline, algebra.work());
    const uint64_t budget = std::min({kStepsPerTouch, left, 4 * left / (problems.size() - i)});
    for (const Piece& piece : solver.Solve(problems[i].address, problems[i].condition, budget)) {
      for (const auto& [touch, shift] : problems[i].members) {
        const Doubt doubt = piece.doubt == Doubt::kNone ? touch->doubt : piece.doubt;
        const auto [entry, is_new] =
            group_of.try_emplace({KindOf(*touch), piece.pointer, doubt}, outline.groups.size());
        if (is_new) {
          outline.groups.push_back({piece.pointer,
                                    {.mode = touch->mode,
                                     .doubt = doubt,
                                     .atomic = touch->atomic,
                                     .scope = touch->scope,
                                     .before_wait = touch->before_wait,
                                     .hoisted = touch->hoisted}});
          values.emplace_back();
        }
        Region& region = outline.groups[entry->second].regions.emplace_back(piece.region);
        region.start += shift % Pow2(65);  // Addresses wrap, and a region's bytes are limited.
        region.run_bytes += touch->bytes - 1;
        geometry::Normalize(region);
        values[entry->second].push_back(touch->points * piece.share);
        algebra.Charge(4);
      }
    }
  }
  for (size_t i = 0; i < outline.groups.size(); ++i) {
    Outline::Group& group = outline.groups[i];
    if (group.kind.atomic.op == Operator::kAdd) CountAddends(group, values[i]);
    group.regions = geometry::CoalesceFully(std::move(group.regions));
  }
  DropCoveredBounds(outline.groups);
  outline.table_entries = solver.table_entries();
  outline.missed_table_entry = solver.missed_entry();
  outline.read_memory |= !outline.table_entries.empty();
}

}  // namespace

Outline Sketch(Library& library, Library::Code kernel, const Launch& launch,
               const PointerWords& pointers, const Memory& memory) {
  for (const Effort effort : {Effort{kStepsToUnroll, /*unrolls=*/true}, Effort{kStepsToEvaluate}}) {
    Algebra algebra;
    std::optional<Evaluation> evaluation =
        Evaluate(algebra, library, kernel, launch, pointers, memory, effort);
    if (!evaluation) continue;
    Outline outline = {.waits = evaluation->waits,
                       .triggers_before_wait = evaluation->triggers_before_wait,
                       .read_memory = evaluation->read_memory,
                       .opaque = std::move(evaluation->opaque)};
    JoinBranches(algebra, evaluation->touches);
    DoubtSeedsOfSwaps(evaluation->touches);
    CountLoneThreadsOnce(algebra, *evaluation, launch.threads(), memory);
    Solve(algebra, evaluation->touches, memory, outline);
    outline.pointers = algebra.pointers();
    outline.steps = algebra.work();
    return outline;
  }
  return {.triggers_before_wait = true, .opaque = "it is too complex to follow"};
}

}  // namespace racecheck::footprint
