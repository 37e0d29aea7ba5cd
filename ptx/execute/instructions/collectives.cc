// Instructions by which the lanes of a warp exchange values.
//
// In each of their ops, the first source is in slot 1 and the mask of members in slot 2.
#include <algorithm>

#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

constexpr Collective kOfNothing = {0};
constexpr Collective kOfPredicates = {1};
constexpr Collective kOfWords = {32};
constexpr Collective kOfLongWords = {64};
constexpr Collective kOfWholeWarp = {0, /*needs_whole_warp=*/true};

// Runs `kExchange` once the members have all come.
template <void (*kExchange)(Warp&, const Op*)>
const Op* WhenMet(Warp& warp, const Op* op) {
  if (warp.active != warp.live) {
    Mask members = 0;
    ForEachLane(warp.active, [&](int lane) { members |= warp.At<Mask>(op->slots[2])[lane]; });
    if (!warp.HasMet(members)) return warp.Park(op, Warp::Wait::kLanes);
  }
  kExchange(warp, op);
  return op + 1;
}

template <typename Lane>
std::array<Lane, kLanes> SourcesOf(const Warp& warp, const Op* op) {
  std::array<Lane, kLanes> values;
  std::copy_n(warp.At<Lane>(op->slots[1]), kLanes, values.begin());
  ForEachLane(warp.meeting, [&](int lane) { values[lane] = warp.met_values[lane]; });
  return values;
}

Mask PartnersOf(const Warp& warp, const Op* op, int lane) {
  return warp.At<Mask>(op->slots[2])[lane] & (warp.active | warp.meeting);
}

void Nothing(Warp& /*warp*/, const Op* /*op*/) {}

enum class Direction : uint8_t { kUp, kDown, kButterfly, kIndex };

template <Direction kDirection>
void Shuffle(Warp& warp, const Op* op) {
  const std::array<uint32_t, kLanes> sources = SourcesOf<uint32_t>(warp, op);
  const auto* offsets = warp.At<int32_t>(op->slots[3]);
  const auto* controls = warp.At<int32_t>(op->slots[4]);
  std::array<int32_t, kLanes> from;
  Mask is_in_range = 0;
  for (int32_t lane = 0; lane < int32_t{kLanes}; ++lane) {
    const int32_t offset = offsets[lane] & 31;
    const int32_t segment = controls[lane] >> 8 & 31;
    const int32_t bound = (lane & segment) | (controls[lane] & 31 & ~segment);
    const int32_t wanted = kDirection == Direction::kUp     ? lane - offset
                           : kDirection == Direction::kDown ? lane + offset
                           : kDirection == Direction::kButterfly
                               ? lane ^ offset
                               : (lane & segment) | (offset & ~segment);
    const bool fits = kDirection == Direction::kUp ? wanted >= bound : wanted <= bound;
    from[lane] = fits ? wanted : lane;
    is_in_range |= kLaneBits<Mask>[lane] & (fits ? kAllLanes : 0);
  }
  std::array<uint32_t, kLanes> values;
  // PTX leaves open what a lane that takes no part gives. Its register may hold anything.
  const Mask present = warp.active | warp.meeting;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    values[lane] = sources[from[lane]] & -(present >> from[lane] & 1);
  }
  Commit(warp, op->slots[0], values);
  Commit(warp, op->slots[5], is_in_range);
}

template <Direction kDirection>
[[gnu::noinline]] const Op* ShuffleAnyhow(Warp& warp, const Op* op) {
  return WhenMet<Shuffle<kDirection>>(warp, op);
}

// The steps of a warp's sum, which are most of the shuffles that kernels make.
template <uint32_t kOffset>
const Op* Butterfly(Warp& warp, const Op* op) {
  if (warp.active != kAllLanes) return ShuffleAnyhow<Direction::kButterfly>(warp, op);
  const std::array<uint32_t, kLanes> sources = *warp.At<std::array<uint32_t, kLanes>>(op->slots[1]);
  std::array<uint32_t, kLanes> values;
#pragma GCC unroll 32
  for (uint32_t lane = 0; lane < kLanes; ++lane) values[lane] = sources[lane ^ kOffset];
  Commit(warp, op->slots[0], values);
  Commit(warp, op->slots[5], kAllLanes);
  return op + 1;
}

enum class Question : uint8_t { kAll, kAny, kUniform, kBallot };

template <Question kQuestion>
void Vote(Warp& warp, const Op* op) {
  const Mask yes = warp.meeting != 0 ? warp.met_predicates : warp.Predicate(op->slots[1]);
  std::array<Mask, kLanes> ballots;
  Mask answers = 0;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const Mask partners = PartnersOf(warp, op, lane);
    ballots[lane] = yes & partners;
    const bool all = ballots[lane] == partners;
    const bool any = ballots[lane] != 0;
    const bool answer = kQuestion == Question::kAll   ? all
                        : kQuestion == Question::kAny ? any
                                                      : all | !any;
    answers |= kLaneBits<Mask>[lane] & (answer ? kAllLanes : 0);
  }
  if (kQuestion == Question::kBallot) Commit(warp, op->slots[0], ballots);
  if (kQuestion != Question::kBallot) Commit(warp, op->slots[0], answers);
}

// With an `immediate` of 1, a lane gets its partners only if they all match.
template <typename Lane>
void Match(Warp& warp, const Op* op) {
  const std::array<Lane, kLanes> sources = SourcesOf<Lane>(warp, op);
  std::array<Mask, kLanes> matches = {};
  Mask all_match = 0;
  ForEachLane(warp.active, [&](int lane) {
    const Mask partners = PartnersOf(warp, op, lane);
    ForEachLane(partners, [&](int other) {
      matches[lane] |= Mask{sources[other] == sources[lane]} << other;
    });
    all_match |= Mask{matches[lane] == partners} << lane;
    if (op->immediate != 0 && matches[lane] != partners) matches[lane] = 0;
  });
  Commit(warp, op->slots[0], matches);
  Commit(warp, op->slots[5], all_match);
}

using Reducer = uint32_t (*)(uint32_t, uint32_t);

// clang-format off
constexpr std::pair<std::string_view, Reducer> kReducers[] = {
    {"add", [](uint32_t a, uint32_t b) { return a + b; }},
    {"and", [](uint32_t a, uint32_t b) { return a & b; }},
    {"or",  [](uint32_t a, uint32_t b) { return a | b; }},
    {"xor", [](uint32_t a, uint32_t b) { return a ^ b; }},
    {"min", [](uint32_t a, uint32_t b) { return std::min(a, b); }},
    {"max", [](uint32_t a, uint32_t b) { return std::max(a, b); }},
};
// clang-format on

// `size` picks the reducer. Flipping the bits of `immediate` makes signed numbers sort as unsigned.
void Reduce(Warp& warp, const Op* op) {
  const std::array<uint32_t, kLanes> sources = SourcesOf<uint32_t>(warp, op);
  const auto flip = static_cast<uint32_t>(op->immediate);
  std::array<uint32_t, kLanes> results = {};
  Mask last_partners = 0;
  uint32_t total = 0;
  ForEachLane(warp.active, [&](int lane) {
    const Mask partners = PartnersOf(warp, op, lane) | Mask{1} << lane;
    if (std::exchange(last_partners, partners) != partners) {
      total = sources[std::countr_zero(partners)] ^ flip;
      ForEachLane(partners & (partners - 1), [&](int other) {
        total = kReducers[op->size].second(total, sources[other] ^ flip);
      });
    }
    results[lane] = total ^ flip;
  });
  Commit(warp, op->slots[0], results);
}

void Elect(Warp& warp, const Op* op) {
  const int first = std::countr_zero(warp.active);
  const uint32_t leader = std::countr_zero(PartnersOf(warp, op, first) | Mask{1} << first);
  Broadcast(warp, op->slots[0], leader);
  Commit(warp, op->slots[5], Mask{1} << leader);
}

const Op* ReadActiveMask(Warp& warp, const Op* op) {
  Broadcast(warp, op->slots[0], warp.active);
  return op + 1;
}

// The slots of a result that may be written  d|p.
std::pair<Slot, Slot> ResultsOf(Decoder& d) {
  if (d.operand(0).kind != ptx::Operand::Kind::kVector) return {d.Out(0, 32), d.Temporary(1)};
  const std::vector<const ptx::Operand*> results = d.Elements(0, 2);
  return {d.Out(*results[0], 32), d.Out(*results[1], 1)};
}

void EmitButterfly(Decoder& d, std::initializer_list<Slot> slots) {
  const std::optional<int64_t> control = d.ConstantIn(3);
  const int64_t offset = control && (*control & 0x1f1f) == 31 ? d.ConstantIn(2).value_or(0) : 0;
  if (offset == 1) return void(d.EmitFast<Butterfly<1>>(slots));
  if (offset == 2) return void(d.EmitFast<Butterfly<2>>(slots));
  if (offset == 4) return void(d.EmitFast<Butterfly<4>>(slots));
  if (offset == 8) return void(d.EmitFast<Butterfly<8>>(slots));
  if (offset == 16) return void(d.EmitFast<Butterfly<16>>(slots));
  d.EmitFast<WhenMet<Shuffle<Direction::kButterfly>>>(slots);
}

void DecodeShuffle(Decoder& d) {
  const std::string_view direction = d.TakeOneOf({"up", "down", "bfly", "idx"});
  d.Require(d.Take("sync") && d.Take("b32") && !direction.empty());
  const auto [value, is_in_range] = ResultsOf(d);
  const std::initializer_list<Slot> slots = {value,       d.In(1, 32), d.In(4, 32),
                                             d.In(2, 32), d.In(3, 32), is_in_range};
  if (direction == "up") d.EmitFast<WhenMet<Shuffle<Direction::kUp>>>(slots);
  if (direction == "down") d.EmitFast<WhenMet<Shuffle<Direction::kDown>>>(slots);
  if (direction == "bfly") EmitButterfly(d, slots);
  if (direction == "idx") d.EmitFast<WhenMet<Shuffle<Direction::kIndex>>>(slots);
  d.program.ops.back().more = &kOfWords;
}

void DecodeVote(Decoder& d) {
  const std::string_view question = d.TakeOneOf({"all", "any", "uni", "ballot"});
  const bool is_ballot = question == "ballot";
  d.Require(d.Take("sync") && d.Take(is_ballot ? "b32" : "pred") && !question.empty());
  const Handler vote = is_ballot           ? WhenMet<Vote<Question::kBallot>>
                       : question == "all" ? WhenMet<Vote<Question::kAll>>
                       : question == "any" ? WhenMet<Vote<Question::kAny>>
                                           : WhenMet<Vote<Question::kUniform>>;
  d.Emit(vote, {d.Out(0, is_ballot ? 32 : 1), d.In(1, 1), d.In(2, 32)}).more = &kOfPredicates;
}

void DecodeMatch(Decoder& d) {
  const std::string_view question = d.TakeOneOf({"all", "any"});
  const uint32_t bits = BitsOfType(d.TakeOneOf({"b32", "b64"}));
  d.Require(d.Take("sync") && bits != 0 && !question.empty());
  const auto [matches, all_match] = ResultsOf(d);
  Op& op = d.Emit(bits == 64 ? WhenMet<Match<uint64_t>> : WhenMet<Match<uint32_t>>,
                  {matches, d.In(1, bits), d.In(2, 32), {}, {}, all_match}, question == "all");
  op.more = bits == 64 ? &kOfLongWords : &kOfWords;
}

void DecodeReduction(Decoder& d) {
  const auto* reducer =
      std::ranges::find_if(kReducers, [&](const auto& row) { return d.Take(row.first); });
  const std::string_view type = d.TakeOneOf({"b32", "u32", "s32"});
  d.Require(d.Take("sync") && reducer != std::end(kReducers) && !type.empty());
  const bool flips = type == "s32" && reducer->first.starts_with('m');
  Op& op = d.Emit(WhenMet<Reduce>, {d.Out(0, 32), d.In(1, 32), d.In(2, 32)}, flips ? 1U << 31 : 0);
  op.size = reducer - kReducers;
  op.more = &kOfWords;
}

void DecodeElection(Decoder& d) {
  d.Require(d.Take("sync"));
  const auto [leader, is_leader] = ResultsOf(d);
  d.Emit(WhenMet<Elect>, {leader, {}, d.In(1, 32), {}, {}, is_leader}).more = &kOfNothing;
}

void DecodeActiveMask(Decoder& d) {
  d.Require(d.Take("b32"));
  d.Emit(ReadActiveMask, {d.Out(0, 32)});
}

constexpr Row kRows[] = {
    {"shfl", DecodeShuffle},    {"vote", DecodeVote},      {"match", DecodeMatch},
    {"redux", DecodeReduction}, {"elect", DecodeElection}, {"activemask", DecodeActiveMask},
};

}  // namespace

void EmitWaitForLanes(Decoder& d, Slot members) {
  d.Emit(WhenMet<Nothing>, {{}, {}, members}).more = &kOfNothing;
}

void EmitWaitForWarp(Decoder& d) {
  d.Emit(WhenMet<Nothing>, {{}, {}, d.Constant(kAllLanes, 32)}).more = &kOfWholeWarp;
}

std::span<const Row> CollectiveInstructions() { return kRows; }

}  // namespace racecheck::execute
