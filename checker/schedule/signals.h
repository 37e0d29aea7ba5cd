// Matches awaits with the signals of their key and round, anywhere in the job. A round is forgotten
// once its promised waiters have all been read.
//
// An await that counts 2 gets a placeholder, which is submitted behind both posts when the second
// is read. A third post shows that the await was ambiguous, after it has already been taken as
// order. So the reading is given up, one that only counts follows, and the next knows from the
// start.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "checker/schedule/rendezvous_totals.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::checker {

class Signals {
 public:
  struct Await {
    std::string_view key;
    uint64_t round = 0;
    uint32_t count = 1;
    uint32_t waiters = 0;
    bool orders = true;  // False if this reading does not count it.
  };

  struct Match {
    Shared<Node> posted;  // Runs after all the posts. Null if the await orders nothing.
    bool ambiguous = false;
  };

  Signals(Scheduler& scheduler, RendezvousTotals& totals);
  ~Signals();

  void Post(std::string_view name, uint64_t number, Shared<Node> node);
  Match Wait(const Await& await);

  Reservations& ReservationsOf(std::string_view key) { return KeyNamed(key).reservations; }
  bool broke_reservation() const { return broke_reservation_; }

 private:
  class Round;
  struct Key {
    absl::flat_hash_map<uint64_t, Shared<Round>> rounds;
    // Any round up to this one that is not in `rounds` may have been forgotten.
    std::optional<uint64_t> last_forgotten;
    Reservations reservations;
  };

  Key& KeyNamed(std::string_view key);
  Round& RoundOf(Key& key, std::string_view name, uint64_t number);
  uint64_t KnownPosts(std::string_view key, uint64_t round) const;
  void Settle(Key& key, Round& round);

  Scheduler& scheduler_;
  RendezvousTotals& totals_;
  absl::node_hash_map<std::string, Key> keys_;
  bool broke_reservation_ = false;
};

}  // namespace racecheck::checker
