// Carries out one rank's side of one call, a piece at a time.
//
// First the ranks tell each other what they were asked, and whether they can do it. So all come to
// one decision, and no byte moves unless the calls match. Then each sends its bytes straight to
// those that need them. A send does not wait to hear from its receiver, which drops what it cannot
// use.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "virtual/device/collectives/ranks.h"
#include "virtual/device/computing.h"

namespace racecheck::virtual_gpu {

struct CollectiveCall {
  log::Collective record;  // `reduce` is one of those built in.
  std::shared_ptr<Rank> rank;
  std::optional<std::uint64_t> factor;  // Its bits, if it is on the host.
  Handle stream = 0;
  Handle node = 0;  // If it was captured.
  log::Turn turn = NextParty().call;
};

class Exchange {
 public:
  Exchange(CollectiveCall call, Receipt receipt);

  // It has told its receipt.
  bool is_done() const { return is_done_; }

  // Does what it can now. False if that is nothing.
  bool Advance();
  void GiveUp(const char* reason);

 private:
  // Of two, the later is the one reported.
  enum class Obstacle : std::uint32_t { kNone, kTooCostly, kUnknownInput, kOutside, kMismatch };

  struct Offer {
    log::Collective record;
    std::optional<std::uint64_t> factor;
    Obstacle obstacle = Obstacle::kNone;
  };

  // To or from one peer.
  struct Flow {
    int peer = 0;
    std::optional<Address> address;  // If there are bytes besides the offer.
    Pipe* pipe = nullptr;
    std::optional<Offer> offer;  // Once it has passed.
    Size moved = 0;
  };

  void Plan();
  Obstacle Examine();
  bool AreBuffersLive() const;
  void Start();
  bool Move();
  bool PassOffers();
  void Decide();
  bool Send();
  bool Receive();
  void ReduceUpTo(Size end);
  // Null, or a clause that says why it would wait in vain.
  const char* Hopeless() const;
  void End(log::Execution::Outcome outcome, const char* reason = "");
  void Finish();
  // A flow that goes to several peers counts once.
  void Hash(const std::vector<Flow>& flows, log::Touch::Mode mode);

  const CollectiveCall call_;
  const Receipt receipt_;
  Values values_ = receipt_.NoValuesYet();
  Rank& rank_;
  const Rank::Traffic traffic_;
  const bool reduces_;
  Size bytes_;  // Of each flow that has an address.
  Offer own_;
  std::vector<Flow> outgoing_;
  std::vector<Flow> incoming_;
  std::optional<Obstacle> decision_;
  Size bytes_to_move_ = 0;  // For each such flow, as decided.
  std::atomic<bool>* claim_ = nullptr;
  bool is_done_ = false;
};

}  // namespace racecheck::virtual_gpu
