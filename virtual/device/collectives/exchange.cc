#include "virtual/device/collectives/exchange.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "virtual/device/collectives/reduce.h"
#include "virtual/device/memory_map.h"
#include "virtual/device/pages.h"

namespace racecheck::virtual_gpu {
namespace {

using log::Collective;
using log::Execution;
using Traffic = Rank::Traffic;

constexpr Size kBytesInAStep = 32;
constexpr std::uint64_t kMoreThanAnyMemory = std::uint64_t{1} << 44;
constexpr char kOutside[] =
    "a buffer of it, on some rank, lies outside the memory that is allocated";

api::Number TypeOf(const Collective& call) { return static_cast<api::Number>(call.data_type); }

Size BytesOf(const Collective& call) {
  return std::min(call.count, kMoreThanAnyMemory) * BytesOf(TypeOf(call));
}

Traffic TrafficOf(const Collective& call) {
  if (call.kind == Collective::kSend) return Traffic::kSend;
  return call.kind == Collective::kReceive ? Traffic::kReceive : Traffic::kCollective;
}

bool Match(const Collective& own, const Collective& other) {
  if (own.kind == Collective::kReceive) return BytesOf(own) == BytesOf(other);
  const auto key = [](const Collective& call) {
    return std::tie(call.kind, call.count, call.data_type, call.reduce, call.peer);
  };
  return key(own) == key(other);
}

bool IsLive(Address address, Size size) {
  const Range bytes = Range::Sized(address, size);
  return bytes.size() == size && TheMemoryMap().IsLive(bytes);
}

}  // namespace

Exchange::Exchange(CollectiveCall call, Receipt receipt)
    : call_(std::move(call)),
      receipt_(std::move(receipt)),
      rank_(*call_.rank),
      traffic_(TrafficOf(call_.record)),
      reduces_(call_.record.Reduces()),
      bytes_(BytesOf(call_.record)),
      own_{call_.record, call_.factor} {
  Plan();
}

void Exchange::Plan() {
  const Collective& call = call_.record;
  const auto root = static_cast<int>(call.peer);
  if (traffic_ == Traffic::kSend) outgoing_.push_back({root, call.send});
  if (traffic_ == Traffic::kReceive) incoming_.push_back({root, call.receive});
  if (traffic_ != Traffic::kCollective) return;

  const bool from_root = call.kind == Collective::kBroadcast || call.kind == Collective::kScatter;
  const bool to_root = call.kind == Collective::kReduce || call.kind == Collective::kGather;
  const bool splits = call.kind == Collective::kReduceScatter ||
                      call.kind == Collective::kScatter || call.kind == Collective::kAllToAll;
  const bool joins = !reduces_ && !from_root;
  const auto carries = [&](int from, int to) {
    return (!from_root || from == root) && (!to_root || to == root);
  };
  const int own = rank_.number();
  for (int peer = 0; peer < rank_.ranks(); ++peer) {
    Flow& out = outgoing_.emplace_back(Flow{peer});
    Flow& in = incoming_.emplace_back(Flow{peer});
    if (carries(own, peer)) out.address = call.send + (splits ? peer * bytes_ : 0);
    if (carries(peer, own)) in.address = call.receive + (joins ? peer * bytes_ : 0);
    // In place, a rank's own share is already where it belongs.
    if (peer == own && !reduces_ && out.address == in.address) out.address = in.address = {};
  }
}

bool Exchange::AreBuffersLive() const {
  const auto is_live = [&](const Flow& flow) {
    return !flow.address || IsLive(*flow.address, bytes_);
  };
  return std::ranges::all_of(outgoing_, is_live) && std::ranges::all_of(incoming_, is_live);
}

Exchange::Obstacle Exchange::Examine() {
  const Address scalar = call_.record.scalar;
  const Size scalar_bytes = scalar == 0 ? 0 : BytesOf(TypeOf(call_.record));
  if (!AreBuffersLive() || !IsLive(scalar, scalar_bytes)) return Obstacle::kOutside;
  const auto is_known = [&](const Flow& flow) {
    return !flow.address || TheMemoryMap().IsKnown(Range::Sized(*flow.address, bytes_));
  };
  if (receipt_.must_skip() || !std::ranges::all_of(outgoing_, is_known) ||
      !TheMemoryMap().IsKnown(Range::Sized(scalar, scalar_bytes))) {
    return Obstacle::kUnknownInput;
  }
  if (scalar != 0) {
    const auto open = HoldMemoryOpen(scalar, scalar_bytes);
    std::memcpy(&own_.factor.emplace(0), At(scalar), scalar_bytes);
  }
  const auto has_bytes = [](const Flow& flow) { return flow.address.has_value(); };
  const Size flows =
      std::ranges::count_if(outgoing_, has_bytes) + std::ranges::count_if(incoming_, has_bytes);
  const bool is_affordable = flows * (bytes_ / kBytesInAStep) <= StepsAllowedForOneLaunch();
  return is_affordable ? Obstacle::kNone : Obstacle::kTooCostly;
}

void Exchange::Start() {
  if (bytes_ == 0) return End(Execution::kRan);  // NCCL does not even launch it.
  if (const char* trouble = rank_.Trouble()) return End(Execution::kSkipped, trouble);
  bool has_room = true;
  for (Flow& flow : outgoing_) {
    flow.pipe = rank_.PipeTo(flow.peer, traffic_);
    has_room &= flow.pipe != nullptr;
  }
  for (Flow& flow : incoming_) {
    flow.pipe = rank_.PipeFrom(flow.peer, traffic_);
    has_room &= flow.pipe != nullptr;
  }
  if (!has_room) return GiveUp("the folder of the logs has no room for its ranks to meet in");
  own_.obstacle = Examine();
  if (own_.obstacle == Obstacle::kNone) Hash(outgoing_, log::Touch::kRead);
}

void Exchange::Hash(const std::vector<Flow>& flows, log::Touch::Mode mode) {
  std::optional<Address> last;
  for (const Flow& flow : flows) {
    if (!flow.address || std::exchange(last, flow.address) == flow.address) continue;
    values_.Add({.address = *flow.address, .run_bytes = bytes_, .mode = mode});
  }
}

bool Exchange::Advance() {
  if (claim_ == nullptr) {
    std::atomic<bool>& in_use = rank_.InUse(traffic_, static_cast<int>(call_.record.peer));
    if (in_use.exchange(true)) return false;
    claim_ = &in_use;
    Start();
  }
  if (is_done_ || Move()) return true;
  const char* reason = Hopeless();
  if (reason == nullptr) return false;
  if (!Move()) GiveUp(reason);  // A peer may have done its part just before it left.
  return true;
}

bool Exchange::Move() {
  bool has_moved = false;
  if (!decision_) has_moved = PassOffers();
  if (!decision_) return has_moved;
  if (*decision_ == Obstacle::kNone && !AreBuffersLive()) {  // One was freed in the meantime.
    GiveUp(kOutside);
    return true;
  }
  has_moved |= Send();
  has_moved |= Receive();
  const auto is_over = [&](const Flow& flow) {
    return !flow.address || flow.moved == bytes_to_move_;
  };
  if (std::ranges::all_of(outgoing_, is_over) && std::ranges::all_of(incoming_, is_over)) Finish();
  if (has_moved) NoteProgress();
  return has_moved;
}

bool Exchange::PassOffers() {
  bool has_moved = false;
  bool have_all_passed = true;
  for (Flow& flow : outgoing_) {
    // Until a peer has joined, the file must stay, and so must a process that can remove it.
    if (!flow.offer && rank_.HasJoined(flow.peer) && flow.pipe->writable() >= sizeof(Offer)) {
      flow.pipe->Write(&flow.offer.emplace(own_), sizeof(Offer));
      has_moved = true;
    }
    have_all_passed &= flow.offer.has_value();
  }
  for (Flow& flow : incoming_) {
    if (!flow.offer && flow.pipe->readable() >= sizeof(Offer)) {
      flow.pipe->Read(&flow.offer.emplace(Offer{}), sizeof(Offer));
      has_moved = true;
    }
    have_all_passed &= flow.offer.has_value();
  }
  if (have_all_passed) Decide();
  return has_moved;
}

void Exchange::Decide() {
  decision_ = own_.obstacle;
  for (const Flow& flow : incoming_) {
    const bool matches = Match(own_.record, flow.offer->record);
    decision_ = std::max(*decision_, matches ? flow.offer->obstacle : Obstacle::kMismatch);
  }
  if (*decision_ == Obstacle::kNone) bytes_to_move_ = bytes_;
  if (traffic_ == Traffic::kReceive && incoming_.front().offer->obstacle == Obstacle::kNone) {
    bytes_to_move_ = BytesOf(incoming_.front().offer->record);
  }
}

bool Exchange::Send() {
  bool has_moved = false;
  for (Flow& flow : outgoing_) {
    const Size size =
        flow.address ? std::min(bytes_to_move_ - flow.moved, flow.pipe->writable()) : 0;
    if (size == 0) continue;
    const auto open = HoldMemoryOpen(*flow.address + flow.moved, size);
    flow.pipe->Write(At(*flow.address + flow.moved), size);
    flow.moved += size;
    NoteSteps(size / kBytesInAStep);
    has_moved = true;
  }
  return has_moved;
}

bool Exchange::Receive() {
  // In place, a byte must have gone to every peer before it is overwritten.
  Size end = bytes_to_move_;
  for (const Flow& flow : outgoing_) {
    if (flow.address) end = std::min(end, flow.moved);
  }
  for (const Flow& flow : incoming_) {
    if (flow.address) end = std::min(end, flow.moved + flow.pipe->readable());
  }
  if (reduces_) end -= end % BytesOf(TypeOf(call_.record));
  bool has_moved = false;
  for (Flow& flow : incoming_) {
    if (!flow.address || flow.moved == end) continue;
    has_moved = true;
    const Size size = end - flow.moved;
    const bool keeps = *decision_ == Obstacle::kNone;
    const auto open = keeps ? HoldMemoryOpen(*flow.address + flow.moved, size) : nullptr;
    if (reduces_) {
      ReduceUpTo(end);
      continue;
    }
    flow.pipe->Read(keeps ? At(*flow.address + flow.moved) : nullptr, size);
    flow.moved = end;
    NoteSteps(size / kBytesInAStep);
  }
  return has_moved;
}

// It moves all the incoming flows together.
void Exchange::ReduceUpTo(Size end) {
  const Collective& call = call_.record;
  const Size element_bytes = BytesOf(TypeOf(call));
  const Size piece_bytes = std::min(kMostToReduce * element_bytes, bytes_);
  std::vector<char> pieces(incoming_.size() * piece_bytes);
  std::vector<Contribution> ranks;
  ranks.reserve(incoming_.size());
  for (const Flow& flow : incoming_) {
    ranks.push_back(
        {reinterpret_cast<Address>(&pieces[flow.peer * piece_bytes]), flow.offer->factor});
  }
  for (Size start = incoming_.front().moved; start < end; start += piece_bytes) {
    const Size size = std::min(piece_bytes, end - start);
    for (Flow& flow : incoming_) {
      flow.pipe->Read(At(ranks[flow.peer].address), size);
      flow.moved += size;
    }
    Reduce(TypeOf(call), static_cast<Reduction>(call.reduce), ranks,
           static_cast<std::int64_t>(size / element_bytes), call.receive + start);
    NoteSteps(incoming_.size() * size / kBytesInAStep);
  }
}

const char* Exchange::Hopeless() const {
  if (const char* trouble = rank_.Trouble()) return trouble;
  const auto is_left_waiting = [&](const Flow& flow, Size on_its_way) {
    const bool waits = !flow.offer || (flow.address && flow.moved + on_its_way < bytes_to_move_);
    return waits && rank_.HasLeft(flow.peer);
  };
  bool is_deserted = false;
  for (const Flow& flow : outgoing_) is_deserted |= is_left_waiting(flow, 0);
  for (const Flow& flow : incoming_) is_deserted |= is_left_waiting(flow, flow.pipe->readable());
  return is_deserted ? "a rank left its communicator without making the matching call" : nullptr;
}

void Exchange::GiveUp(const char* reason) {
  if (bytes_ == 0) return End(Execution::kRan);
  rank_.Break();
  End(Execution::kSkipped, reason);
}

void Exchange::Finish() {
  switch (*decision_) {
    case Obstacle::kNone:
      return End(Execution::kRan);
    case Obstacle::kTooCostly:
      return End(Execution::kTooCostly);
    case Obstacle::kUnknownInput:
      return End(Execution::kUnknownInput);
    case Obstacle::kOutside:
      return End(Execution::kSkipped, kOutside);
    case Obstacle::kMismatch:
      return End(Execution::kSkipped, "the calls of its ranks do not match");
  }
}

void Exchange::End(Execution::Outcome outcome, const char* reason) {
  for (const Flow& flow : incoming_) {
    if (!flow.address) continue;
    const Range written = Range::Sized(*flow.address, bytes_);
    if (outcome == Execution::kRan) TheMemoryMap().MarkKnown(written);
    if (outcome != Execution::kRan) TheMemoryMap().MarkUnknown(written);
  }
  if (outcome == Execution::kRan) Hash(incoming_, log::Touch::kWrite);
  receipt_.Log({.outcome = outcome}, {reason}, &values_);
  if (claim_ != nullptr) *claim_ = false;
  is_done_ = true;
}

}  // namespace racecheck::virtual_gpu
