#include "checker/schedule/collectives.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"
#include "common/dcheck.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

using v1::Collective;

bool FlowsFromRoot(int32_t kind) {
  return kind == Collective::BROADCAST || kind == Collective::SCATTER;
}
bool FlowsToRoot(int32_t kind) { return kind == Collective::REDUCE || kind == Collective::GATHER; }
bool HasRoot(int32_t kind) { return FlowsFromRoot(kind) || FlowsToRoot(kind); }
bool Reduces(int32_t kind) {
  return kind == Collective::ALL_REDUCE || kind == Collective::REDUCE_SCATTER ||
         kind == Collective::REDUCE;
}

bool Sends(const trace::Call& call) {
  if (call.count == 0 || call.kind == Collective::RECV) return false;
  return !FlowsFromRoot(call.kind) || call.rank == call.peer;
}

struct Member {
  trace::Call call;  // Without its communicator, which does not last.
  OpInfo op;
  Shared<Node> started;
};

// The names of the fields in which two partners differ.
std::vector<absl::string_view> Differences(const Member& first, const Member& second) {
  const trace::Call& a = first.call;
  const trace::Call& b = second.call;
  std::vector<absl::string_view> fields;
  const bool same_kind = a.kind == b.kind;
  if (!same_kind && !IsPointToPoint(a.kind)) fields.emplace_back("kind");
  if (a.ranks != b.ranks) fields.emplace_back("size");
  if (a.count != b.count) fields.emplace_back("count");
  if (a.type != b.type) fields.emplace_back("type");
  if (same_kind && HasRoot(a.kind) && a.peer != b.peer) fields.emplace_back("root");
  if (same_kind && Reduces(a.kind) && a.reduce != b.reduce) fields.emplace_back("operator");
  if (first.op.step && second.op.step && first.op.step != second.op.step) {
    fields.emplace_back("step");
  }
  return fields;
}

// The lowest two that differ, among members sorted by rank. Linear: members that match the first
// can differ from each other only in step.
std::optional<std::pair<const Member*, const Member*>> LowestMismatch(
    const std::vector<const Member*>& members) {
  if (members.empty()) return std::nullopt;
  const auto stepped =
      std::ranges::find_if(members, [](auto* m) { return m->op.step.has_value(); });
  for (const auto low : {members.begin(), stepped}) {
    for (auto high = low; high != members.end(); ++high) {
      if (!Differences(**low, **high).empty()) return std::pair(*low, *high);
    }
  }
  return std::nullopt;
}

std::string DescribeCall(const trace::Call& call) {
  std::string text = absl::StrCat(Collective::Kind_Name(call.kind), " of ", WithCommas(call.count));
  absl::StrAppend(&text, " ", call.type == 0 ? "elements" : v1::DataType_Name(call.type));
  if (Reduces(call.kind) && call.reduce != 0) {
    absl::StrAppend(&text, " by ", v1::Operator_Name(call.reduce));
  }
  if (HasRoot(call.kind)) absl::StrAppend(&text, " with root ", call.peer);
  if (call.kind == Collective::SEND) absl::StrAppend(&text, " to rank ", call.peer);
  if (call.kind == Collective::RECV) absl::StrAppend(&text, " from rank ", call.peer);
  return text;
}

// A line for each distinct call, so that the odd rank out stands out.
std::vector<std::string> CallsByRank(const std::vector<const Member*>& members) {
  std::vector<std::pair<std::string, std::vector<uint32_t>>> calls;
  for (const Member* member : members) {
    std::string call =
        absl::StrCat(DescribeCall(member->call), " among ", Count(member->call.ranks, "rank"));
    if (member->op.step) absl::StrAppend(&call, ", in step ", *member->op.step);
    auto same = std::ranges::find_if(calls, [&](const auto& other) { return other.first == call; });
    if (same == calls.end()) same = calls.insert(same, {call, {}});
    same->second.push_back(member->call.rank);
  }
  std::vector<std::string> lines;
  lines.reserve(calls.size());
  for (const auto& [call, ranks] : calls) {
    lines.push_back(
        absl::StrCat(Numbered("rank", ranks), ranks.size() == 1 ? " calls " : " call ", call));
  }
  return lines;
}

}  // namespace

bool IsPointToPoint(int32_t kind) { return kind == Collective::SEND || kind == Collective::RECV; }

// The n-th call of each rank.
class Collectives::Meeting : public Rendezvous {
 public:
  std::string Describe() const override {
    const trace::Call& call = members.front().call;
    std::string text = absl::StrCat(Name(), " (", DescribeCall(call), ")");
    std::vector<uint32_t> late;
    std::vector<uint32_t> present;
    for (const Member* member : ByRank(/*only_started=*/false)) {
      present.push_back(member->call.rank);
      if (!member->started->done()) late.push_back(member->call.rank);
    }
    if (!late.empty()) absl::StrAppend(&text, ", not reached by ", Numbered("rank", late));
    const std::vector<uint32_t> absent = Absent(present);
    if (!absent.empty()) absl::StrAppend(&text, ", with no call from ", Numbered("rank", absent));
    return text;
  }

  std::vector<Node*> Parts() const override {
    std::vector<Node*> parts;
    parts.reserve(members.size());
    for (const Member& member : members) parts.push_back(member.started.get());
    return parts;
  }

  std::string Name() const {
    const std::string on = absl::StrCat(" on ", Quoted(communicator));
    if (!route) return absl::StrCat("collective ", position + 1, on);
    return absl::StrCat("message ", position + 1, " from rank ", route->first, " to rank ",
                        route->second, on);
  }

  std::vector<const Member*> ByRank(bool only_started) const {
    std::vector<const Member*> sorted;
    for (const Member& member : members) {
      if (!only_started || member.started->done()) sorted.push_back(&member);
    }
    std::ranges::sort(sorted, {}, [](auto* m) { return std::pair(m->call.rank, m->call.kind); });
    return sorted;
  }

  // Which of a communicator's meetings counts as the first must not depend on the order of reading.
  auto Rank() const { return std::tie(position, route); }

  std::string_view communicator;
  uint64_t position = 0;
  std::optional<std::pair<uint32_t, uint32_t>> route;  // Sender and receiver.
  std::vector<Member> members;
  uint32_t least_size = UINT32_MAX;
  Shared<Node> all_started;

 private:
  std::vector<uint32_t> Absent(const std::vector<uint32_t>& present) const {
    constexpr size_t kMaxListed = 1 << 16;
    std::vector<uint32_t> absent;
    if (route) {
      if (members.size() == 1) absent.push_back(members.front().call.peer);
      return absent;
    }
    for (uint32_t rank = 0; rank < least_size && absent.size() < kMaxListed; ++rank) {
      if (!std::ranges::binary_search(present, rank)) absent.push_back(rank);
    }
    return absent;
  }
};

Collectives::Collectives(Scheduler& scheduler, RendezvousTotals& totals)
    : scheduler_(scheduler), totals_(totals) {}
Collectives::~Collectives() = default;

bool Collectives::Receives(const trace::Call& call) {
  if (call.count == 0 || call.kind == Collective::SEND) return false;
  return !FlowsToRoot(call.kind) || call.rank == call.peer;
}

Shared<Node> Collectives::Enter(const trace::Call& call, const OpInfo& op, Shared<Node> started) {
  DCHECK(call.rank < call.ranks && started);
  if (totals_.stage == RendezvousTotals::Stage::kCounting) {
    if (!IsPointToPoint(call.kind)) ++totals_.calls[View(call.communicator)][call.rank];
    return {};
  }
  auto named = communicators_.find(call.communicator);
  if (named == communicators_.end()) {
    named = communicators_.try_emplace(std::string(call.communicator)).first;
  }
  Communicator& communicator = named->second;
  const uint32_t owner =
      communicator.process_of_rank.try_emplace(call.rank, op.id.process).first->second;
  if (owner != op.id.process && !std::exchange(communicator.has_shared_rank, true)) {
    shared_ranks_.push_back({named->first, call.rank, owner, op.id.process});
  }

  std::optional<std::pair<uint32_t, uint32_t>> route;
  uint32_t member = call.rank;
  if (IsPointToPoint(call.kind)) {
    const bool sends = call.kind == Collective::SEND;
    route = sends ? std::pair(call.rank, call.peer) : std::pair(call.peer, call.rank);
    member = sends ? 0 : 1;
  } else {
    if (communicator.size && communicator.size != call.ranks) {
      totals_.assumption_failed |= totals_.stage == RendezvousTotals::Stage::kAssuming;
    }
    communicator.size = call.ranks;
  }
  Series& series = route ? communicator.sends[*route] : communicator.collectives;
  const uint64_t position = series.calls_by_member[member]++;

  Shared<Meeting>& open = series.open[position];
  if (!open) {
    broke_reservation_ |= !series.reservations.Use(position);
    open = Shared<Meeting>(new Meeting);
    open->communicator = named->first;
    open->position = position;
    open->route = route;
    open->all_started = scheduler_.Placeholder(open.get());
  }
  const Shared<Meeting> meeting = open;
  meeting->members.push_back({call, op, std::move(started)});
  meeting->members.back().call.communicator = {};
  meeting->least_size = std::min(meeting->least_size, call.ranks);
  if (IsFull(*meeting)) {
    series.open.erase(position);
    Close(*meeting, communicator);
  }
  return meeting->all_started;
}

Collectives::Series& Collectives::CollectivesOf(std::string_view communicator) {
  const auto named = communicators_.find(communicator);
  DCHECK(named != communicators_.end());
  return named->second.collectives;
}

uint64_t Collectives::CallsMade(std::string_view communicator, uint32_t rank) {
  return CollectivesOf(communicator).calls_by_member[rank];
}

void Collectives::PassOver(std::string_view communicator, uint32_t rank, uint64_t calls) {
  CollectivesOf(communicator).calls_by_member[rank] += calls;
}

Reservations& Collectives::ReservationsOf(std::string_view communicator) {
  return CollectivesOf(communicator).reservations;
}

bool Collectives::IsFull(const Meeting& meeting) const {
  if (meeting.route) return meeting.members.size() == 2;
  if (meeting.members.size() < meeting.least_size) return false;
  const auto calls = totals_.calls.find(View(meeting.communicator));
  if (calls == totals_.calls.end()) return true;
  const auto takes_part = [&](const auto& rank) { return rank.second > meeting.position; };
  return std::cmp_equal(meeting.members.size(), std::ranges::count_if(calls->second, takes_part));
}

void Collectives::Close(Meeting& meeting, Communicator& communicator) {
  const bool mismatched = LowestMismatch(meeting.ByRank(/*only_started=*/false)).has_value();
  if (mismatched) {
    // Once ranks diverge most later calls differ too, and none of those can be the first.
    std::vector<Shared<Meeting>>& kept = communicator.mismatched;
    if (kept.empty() || !kept.back()->all_started->done() || meeting.Rank() < kept.back()->Rank()) {
      kept.emplace_back(&meeting);
    }
  }
  std::vector<Dependency> starts;
  starts.reserve(meeting.members.size());
  for (const Member& member : meeting.members) {
    const bool flows = !mismatched && Sends(member.call);
    starts.push_back({member.started.get(), flows ? Via::kPart : Via::kGate});
  }
  scheduler_.Submit({.dependencies = starts}, meeting.all_started.get());
}

std::vector<Hang> Collectives::FindMismatches() const {
  std::vector<Hang> mismatches;
  for (const auto& [name, communicator] : communicators_) {
    const Meeting* first = nullptr;
    std::pair<const Member*, const Member*> pair;
    const auto consider = [&](const Meeting& meeting) {
      if (first != nullptr && first->Rank() < meeting.Rank()) return;
      if (const auto mismatch = LowestMismatch(meeting.ByRank(/*only_started=*/true))) {
        first = &meeting;
        pair = *mismatch;
      }
    };
    for (const Shared<Meeting>& meeting : communicator.mismatched) consider(*meeting);
    // A send that is still open has no partner to differ from.
    for (const auto& [position, meeting] : communicator.collectives.open) consider(*meeting);
    if (first == nullptr) continue;

    const auto [low, high] = pair;
    Hang& hang = mismatches.emplace_back(Hang{low->op.site, high->op.site, {low->op, high->op}});
    hang.subject = absl::StrCat("ranks first diverge at ", first->Name(), ", in ",
                                absl::StrJoin(Differences(*low, *high), " and "));
    hang.details = CallsByRank(first->ByRank(/*only_started=*/true));
  }
  return mismatches;
}

}  // namespace racecheck::checker
