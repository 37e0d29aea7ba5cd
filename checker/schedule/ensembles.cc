#include "checker/schedule/ensembles.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "checker/memory/region_index.h"

namespace racecheck::checker {
namespace {

using Members = std::vector<std::shared_ptr<Abridgement>>;

uint32_t Agreed(uint32_t count, uint32_t other) {
  if (count == 0 || other == 0) return count + other;
  return count == other ? count : UINT32_MAX;
}

void MarkShared(const Members& members) {
  struct Cell : TreeCell {
    std::vector<std::pair<uint32_t, Accessor>> users;  // Each with its seat.
  };
  std::map<uint64_t, RegionIndex<Cell>> spaces;
  for (const auto& member : members) {
    for (const Abridgement::Fixed& fixed : member->fixed) {
      const MemoryAccess& access = *fixed.access;
      std::pair user(member->seat, access.accessor);
      user.second.site = {};
      auto& users = spaces[access.space.number].FindOrAdd(access.region).users;
      if (std::ranges::count(users, user) == 0) users.push_back(user);
    }
  }
  geometry::OverlapCache overlaps;
  for (const auto& member : members) {
    for (Abridgement::Fixed& fixed : member->fixed) {
      const MemoryAccess& access = *fixed.access;
      spaces[access.space.number].ForEachOverlap({access.region, overlaps}, [&](const Cell& cell) {
        for (const auto& [seat, accessor] : cell.users) {
          fixed.is_shared |= seat != member->seat && Conflicts(accessor, access.accessor);
        }
        return !fixed.is_shared;
      });
    }
  }
}

bool PlainlyFollows(const Node& later, const Node& earlier) {
  return earlier.point.stamp.slotted() && later.point.Reached(earlier.point.stamp);
}

// If one started behind the other, then what kept them in order need not be in their graphs.
bool StartsApartAndFinishesBehind(const Abridgement& one, const Abridgement& other) {
  const auto is_before_finish = [&](const Abridgement::Fixed& fixed) {
    return !fixed.is_shared || PlainlyFollows(*one.finish, *fixed.op);
  };
  return PlainlyFollows(*one.finish, *other.start) && !PlainlyFollows(*one.start, *other.start) &&
         std::ranges::all_of(other.fixed, is_before_finish);
}

// Does nothing while a rehearsal is still running.
void Weigh(Ensemble& ensemble) {
  Members members;
  for (const std::weak_ptr<Abridgement>& member : ensemble.unweighed) {
    if (!members.emplace_back(member.lock()) || !members.back()->finish->done()) return;
  }
  ensemble.unweighed.clear();
  if (members.size() > 1) MarkShared(members);
  for (const auto& one : members) {
    for (const auto& other : members) {
      if (one != other && !StartsApartAndFinishesBehind(*one, *other)) return;
    }
  }
  for (const auto& member : members) member->Condense();
  ensemble.is_sound = true;
}

}  // namespace

std::optional<Ensembles::Script> Ensembles::ScriptOf(const Abridgement& rehearsal,
                                                     const GraphState& graph) {
  Script script;
  for (const trace::Op& op : graph.ops) {
    if (op.action == trace::Action::kSignal || op.action == trace::Action::kAwait) {
      Round& round = script.rounds[{std::string(op.key), rehearsal.round + op.round}];
      if (op.action == trace::Action::kSignal) ++round.posts;
      if (op.action == trace::Action::kAwait) round.counted = Agreed(round.counted, op.await_count);
    }
    for (const trace::Call& call : op.calls) {
      Calls& calls = script.calls[std::string(call.communicator)];
      if (calls.count > 0 && calls.rank != call.rank) return std::nullopt;
      calls = {call.rank, call.ranks, calls.count + 1,
               collectives_.CallsMade(call.communicator, call.rank)};
    }
  }
  return script;
}

void Ensembles::AddRehearsal(const std::shared_ptr<Abridgement>& rehearsal,
                             const GraphState& graph) {
  std::optional<Script> script = ScriptOf(*rehearsal, graph);
  if (!script) return;
  script->rehearsal = rehearsal;
  if (Form({*script})) return;
  const bool by_calls = !script->calls.empty();
  const auto [name, at] =
      by_calls ? std::pair(script->calls.begin()->first, script->calls.begin()->second.end)
               : std::pair<std::string, uint64_t>(script->rounds.begin()->first);
  Gathering& gathering = gatherings_[name];
  if (gathering.at != at) gathering = {at};
  gathering.scripts.push_back(*std::move(script));
  if (Form(gathering.scripts)) gatherings_.erase(name);
}

// Only if the rehearsals answer all of each other's signals and calls.
bool Ensembles::Form(const std::vector<Script>& scripts) {
  const auto ensemble = std::make_shared<Ensemble>();
  for (const auto& [communicator, first] : scripts.front().calls) {
    std::set<uint32_t> ranks;
    for (const Script& script : scripts) {
      const auto calls = script.calls.find(communicator);
      if (calls == script.calls.end() || calls->second.ranks != scripts.size() ||
          calls->second.count != first.count || calls->second.end != first.end ||
          !ranks.insert(calls->second.rank).second) {
        return false;
      }
    }
    ensemble->calls[communicator] = first.count;
  }
  std::map<std::pair<std::string, uint64_t>, Round> rounds;
  for (const Script& script : scripts) {
    if (script.calls.size() != ensemble->calls.size() || script.rehearsal.expired()) return false;
    for (const auto& [name, part] : script.rounds) {
      Round& round = rounds[name];
      round = {round.posts + part.posts, Agreed(round.counted, part.counted)};
    }
  }
  for (const auto& [name, round] : rounds) {
    if (round.posts != round.counted) return false;
    const auto& [key, number] = name;
    ensemble->rounds.try_emplace(key, Interval{number, number}).first->second.last = number;
  }

  ensemble->barrier = absl::StrCat("\xff", ++ensembles_);
  for (const Script& script : scripts) {
    Abridgement& member = *script.rehearsal.lock();
    member.ensemble = ensemble;
    member.seat = ensemble->size++;
    for (const auto& [communicator, calls] : script.calls) member.ranks.push_back(calls.rank);
    ensemble->unweighed.push_back(script.rehearsal);
  }
  return true;
}

// False, with nothing reserved, if an op has got there first.
bool Ensembles::Reserve(const Ensemble& ensemble, const std::vector<uint64_t>& when) {
  std::vector<std::pair<Reservations*, Interval>> wanted;
  wanted.reserve(ensemble.rounds.size());
  for (const auto& [key, rounds] : ensemble.rounds) {
    wanted.push_back(
        {&signals_.ReservationsOf(key), {rounds.first + when[0], rounds.last + when[0]}});
  }
  auto position = when.begin();
  for (const auto& [communicator, count] : ensemble.calls) {
    ++position;
    wanted.push_back(
        {&collectives_.ReservationsOf(communicator), {*position, *position + count - 1}});
  }
  for (const auto& [reservations, numbers] : wanted) {
    if (!reservations->AreFree(numbers)) return false;
  }
  for (const auto& [reservations, numbers] : wanted) reservations->Reserve(numbers);
  return true;
}

std::optional<uint64_t> Ensembles::Join(Abridgement& member, uint64_t round,
                                        std::optional<uint64_t> step) {
  Ensemble& ensemble = *member.ensemble;
  if (!ensemble.unweighed.empty()) Weigh(ensemble);
  if (!ensemble.is_sound) return std::nullopt;

  std::vector<uint64_t> when = {ensemble.rounds.empty() ? 0 : round - member.round};
  auto rank = member.ranks.begin();
  for (const auto& [communicator, count] : ensemble.calls) {
    when.push_back(collectives_.CallsMade(communicator, *rank++));
  }
  auto entry = ensemble.open.find(when);
  if (entry == ensemble.open.end()) {
    if (!Reserve(ensemble, when)) return std::nullopt;
    const Ensemble::Performance opened{++performances_, step, std::vector<bool>(ensemble.size)};
    entry = ensemble.open.emplace(when, opened).first;
    ++open_;
  }
  auto& [number, first_step, has_joined] = entry->second;
  // Calls in different steps do not match.
  if (has_joined[member.seat] || (!ensemble.calls.empty() && step != first_step)) {
    return std::nullopt;
  }
  has_joined[member.seat] = true;
  rank = member.ranks.begin();
  for (const auto& [communicator, count] : ensemble.calls) {
    collectives_.PassOver(communicator, *rank++, count);
  }
  const uint64_t joined = number;
  if (std::ranges::count(has_joined, false) == 0) {
    ensemble.open.erase(entry);
    --open_;
  }
  return joined;
}

}  // namespace racecheck::checker
