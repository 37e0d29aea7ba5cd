// The launches that abridge together: graphs whose signals and collectives are answered by each
// other and by nothing else, as those of a model's ranks are. A graph that has none is an ensemble
// by itself.
//
// Their rehearsals show that what the partners share is in order, and that each finishes after all
// the others' shared accesses. Later, the members' launches of one round make a performance, in
// which one barrier takes the place of all their signals and collectives.
//
// The first launch of a performance bets that the others will be abridged too, and reserves its
// rounds and collectives. The bet is lost if any op then uses those, or a member never comes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checker/schedule/abridgement.h"
#include "checker/schedule/collectives.h"
#include "checker/schedule/signals.h"

namespace racecheck::checker {

struct Ensemble {
  struct Performance {
    uint64_t number = 0;  // From 1, and unique in the job.
    std::optional<uint64_t> step;
    std::vector<bool> has_joined;  // By seat.
  };

  std::string barrier;  // The key of its signal, which no trace can have.
  uint32_t size = 0;
  std::map<std::string, Interval> rounds;  // Of the rehearsals, by key.
  std::map<std::string, uint64_t> calls;   // How many each member makes, by communicator.

  // Until the rehearsals have finished. Then `is_sound` is known.
  std::vector<std::weak_ptr<Abridgement>> unweighed;
  bool is_sound = false;
  // By how far its rounds are from the rehearsals', and then its position on each communicator.
  std::map<std::vector<uint64_t>, Performance> open;
};

class Ensembles {
 public:
  Ensembles(Signals& signals, Collectives& collectives)
      : signals_(signals), collectives_(collectives) {}

  // Just after the rehearsal's ops have been read.
  void AddRehearsal(const std::shared_ptr<Abridgement>& rehearsal, const GraphState& graph);
  // The number of the performance that the launch is part of. Nothing if it has to run op by op.
  std::optional<uint64_t> Join(Abridgement& member, uint64_t round, std::optional<uint64_t> step);

  bool has_open_performance() const { return open_ > 0; }

 private:
  struct Round {
    uint32_t posts = 0;
    uint32_t counted = 0;  // By its awaits. UINT32_MAX if they differ.
  };
  struct Calls {
    uint32_t rank = 0;
    uint32_t ranks = 0;
    uint64_t count = 0;
    uint64_t end = 0;  // The position after the last.
  };
  // What a rehearsal asks of others.
  struct Script {
    std::weak_ptr<Abridgement> rehearsal;
    std::map<std::pair<std::string, uint64_t>, Round> rounds;
    std::map<std::string, Calls> calls;
  };
  // The rehearsals so far that begin with one rendezvous.
  struct Gathering {
    uint64_t at = 0;
    std::vector<Script> scripts;
  };

  std::optional<Script> ScriptOf(const Abridgement& rehearsal, const GraphState& graph);
  bool Form(const std::vector<Script>& scripts);
  bool Reserve(const Ensemble& ensemble, const std::vector<uint64_t>& when);

  Signals& signals_;
  Collectives& collectives_;
  std::map<std::string, Gathering> gatherings_;  // By key or communicator.
  uint64_t ensembles_ = 0;
  uint64_t performances_ = 0;
  uint64_t open_ = 0;
};

}  // namespace racecheck::checker
