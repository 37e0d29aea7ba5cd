// Pairs the ranks' calls by their position on a communicator, and finds those that do not match.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "checker/schedule/hangs.h"
#include "checker/schedule/rendezvous_totals.h"
#include "checker/schedule/scheduler.h"
#include "trace/op.h"

namespace racecheck::checker {

bool IsPointToPoint(int32_t kind);

class Collectives {
 public:
  Collectives(Scheduler& scheduler, RendezvousTotals& totals);
  ~Collectives();

  // Enters a call whose op starts at `started`. The result runs once all the partners have started,
  // and follows the starts of those that send data. Null in a reading that only counts.
  Shared<Node> Enter(const trace::Call& call, const OpInfo& op, Shared<Node> started);

  // These four leave sends and receives aside. The first three take a communicator that has calls.
  uint64_t CallsMade(std::string_view communicator, uint32_t rank);
  void PassOver(std::string_view communicator, uint32_t rank, uint64_t calls);
  Reservations& ReservationsOf(std::string_view communicator);
  bool broke_reservation() const { return broke_reservation_; }

  // Whether data flows to the caller.
  static bool Receives(const trace::Call& call);

  // A rank that two processes call as: a wrong rank number, or two communicators with one name.
  struct SharedRank {
    std::string communicator;
    uint32_t rank = 0;
    uint32_t first_process = 0;
    uint32_t second_process = 0;
  };
  // The first on each communicator.
  const std::vector<SharedRank>& shared_ranks() const { return shared_ranks_; }

  // Each communicator's first mismatch, once everything has been read.
  std::vector<Hang> FindMismatches() const;

 private:
  class Meeting;

  // A sequence of meetings: a communicator's collectives, or the sends from one rank to another.
  struct Series {
    absl::flat_hash_map<uint32_t, uint64_t> calls_by_member;
    absl::flat_hash_map<uint64_t, Shared<Meeting>> open;
    Reservations reservations;
  };

  struct Communicator {
    std::optional<uint32_t> size;
    absl::flat_hash_map<uint32_t, uint32_t> process_of_rank;
    bool has_shared_rank = false;
    Series collectives;
    absl::flat_hash_map<std::pair<uint32_t, uint32_t>, Series> sends;
    std::vector<Shared<Meeting>> mismatched;
  };

  Series& CollectivesOf(std::string_view communicator);
  bool IsFull(const Meeting& meeting) const;
  void Close(Meeting& meeting, Communicator& communicator);

  Scheduler& scheduler_;
  RendezvousTotals& totals_;
  std::vector<SharedRank> shared_ranks_;
  std::map<std::string, Communicator, std::less<>> communicators_;
  bool broke_reservation_ = false;
};

}  // namespace racecheck::checker
