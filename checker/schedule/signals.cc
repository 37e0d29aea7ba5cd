#include "checker/schedule/signals.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "common/dcheck.h"

namespace racecheck::checker {

class Signals::Round : public Rendezvous {
 public:
  // What the awaits with one count wait for.
  struct Quorum {
    uint32_t count = 0;
    Shared<Node> posted;
    bool submitted = false;
  };

  std::string Describe() const override {
    const auto done = std::ranges::count_if(posts, [](const auto& post) { return post->done(); });
    std::string text = absl::StrCat("signal ", Quoted(key));
    if (number != 0) absl::StrAppend(&text, " round ", number);
    absl::StrAppend(&text, ": ", done, " of ", Count(most_counted, "post"), " made");
    if (posts.size() < most_counted) {
      absl::StrAppend(&text, ", and the trace has no ", posts.empty() ? "op" : "other op",
                      " that posts it");
    }
    return text;
  }

  std::vector<Node*> Parts() const override {
    std::vector<Node*> parts;
    parts.reserve(posts.size());
    for (const Shared<Node>& post : posts) parts.push_back(post.get());
    return parts;
  }

  std::string key;
  uint64_t number = 0;
  absl::InlinedVector<Shared<Node>, 2> posts;
  absl::InlinedVector<Quorum, 1> quorums;
  // Over the awaits that were taken as unambiguous.
  uint32_t least_counted = UINT32_MAX;
  uint32_t most_counted = 0;
  uint64_t awaits = 0;
  uint32_t promised_awaits = 0;
};

Signals::Signals(Scheduler& scheduler, RendezvousTotals& totals)
    : scheduler_(scheduler), totals_(totals) {}
Signals::~Signals() = default;

Signals::Key& Signals::KeyNamed(std::string_view key) { return keys_[View(key)]; }

Signals::Round& Signals::RoundOf(Key& key, std::string_view name, uint64_t number) {
  Shared<Round>& round = key.rounds[number];
  if (!round) {
    if (key.last_forgotten >= number) totals_.assumption_failed = true;
    broke_reservation_ |= !key.reservations.Use(number);
    round = Shared<Round>(new Round);
    round->key = name;
    round->number = number;
  }
  return *round;
}

uint64_t Signals::KnownPosts(std::string_view key, uint64_t round) const {
  const auto rounds = totals_.posts.find(View(key));
  if (rounds == totals_.posts.end()) return 0;
  const auto posts = rounds->second.find(round);
  return posts == rounds->second.end() ? 0 : posts->second;
}

void Signals::Post(std::string_view name, uint64_t number, Shared<Node> node) {
  if (totals_.stage == RendezvousTotals::Stage::kCounting) {
    ++totals_.posts[View(name)][number];
    return;
  }
  Key& key = KeyNamed(name);
  Round& round = RoundOf(key, name, number);
  round.posts.push_back(std::move(node));
  if (round.posts.size() > round.least_counted) totals_.assumption_failed = true;
  Settle(key, round);
}

Signals::Match Signals::Wait(const Await& await) {
  DCHECK(await.count >= 1);
  if (totals_.stage == RendezvousTotals::Stage::kCounting) return {};
  Key& key = KeyNamed(await.key);
  Round& round = RoundOf(key, await.key, await.round);
  ++round.awaits;
  round.promised_awaits = std::max(round.promised_awaits, await.waiters);

  Match match;
  match.ambiguous =
      round.posts.size() > await.count || (totals_.stage == RendezvousTotals::Stage::kKnown &&
                                           KnownPosts(await.key, await.round) > await.count);
  if (!match.ambiguous) {
    round.least_counted = std::min(round.least_counted, await.count);
    round.most_counted = std::max(round.most_counted, await.count);
  }
  if (!match.ambiguous && await.orders) {
    auto* quorum = std::ranges::find(round.quorums, await.count, &Round::Quorum::count);
    if (quorum == round.quorums.end()) {
      quorum =
          &round.quorums.emplace_back(Round::Quorum{await.count, scheduler_.Placeholder(&round)});
    }
    match.posted = quorum->posted;
  }
  Settle(key, round);
  return match;
}

void Signals::Settle(Key& key, Round& round) {
  for (Round::Quorum& quorum : round.quorums) {
    if (quorum.submitted || quorum.count != round.posts.size()) continue;
    quorum.submitted = true;
    absl::InlinedVector<Dependency, 8> posts;
    for (const Shared<Node>& post : round.posts) posts.push_back({post.get(), Via::kPart});
    scheduler_.Submit({.dependencies = posts}, quorum.posted.get());
  }
  const bool over = round.promised_awaits != 0 && round.awaits >= round.promised_awaits &&
                    round.posts.size() >= round.most_counted;
  // Once the totals are known nothing is forgotten, since a false promise may have led to that.
  if (over && totals_.stage == RendezvousTotals::Stage::kAssuming) {
    const uint64_t number = round.number;
    key.last_forgotten = std::max(key.last_forgotten.value_or(0), number);
    key.rounds.erase(number);
  }
}

}  // namespace racecheck::checker
