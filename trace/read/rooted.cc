#include "trace/read/rooted.h"

#include <algorithm>

#include "trace/read/invalid.h"

namespace racecheck::trace {
namespace {

constexpr const char* kBroken = "the header promises `rooted`, but ";

}  // namespace

void RootedPromise::OnQueue(QueueIndex index, uint32_t id, bool is_host) {
  queues_.Grown(index) = {id, is_host ? State::kUnusedHost : State::kDevice};
  if (is_host && first_declared_host_ == 0) first_declared_host_ = id;
}

void RootedPromise::CheckUnusual(const Op& op) {
  const bool on_host = op.queue != kNoQueue && !Is(op.queue, State::kDevice);
  if (!on_host && op.issuer == kNoQueue) {
    Reject(kBroken, "this op has no issuer and is not on a host queue");
  }
  if (!on_host && Is(op.issuer, State::kDevice)) {
    Reject(kBroken, "this op's issuer, queue ", queues_[op.issuer].id, ", is not a host queue");
  }
  if (op.issuer != op.queue && Is(op.issuer, State::kUnusedHost)) OpenAsRoot(queues_[op.issuer]);
  if (!Is(op.queue, State::kUnusedHost)) return;
  const bool joins_host = std::ranges::any_of(
      op.joined, [&](QueueIndex other) { return other != op.queue && !Is(other, State::kDevice); });
  if (!joins_host) OpenAsRoot(queues_[op.queue]);
  queues_[op.queue].state = State::kOpenHost;
  any_host_open_ = true;
}

void RootedPromise::OpenAsRoot(Queue& queue) {
  if (root_open_ || (any_host_open_ && queue.id != first_declared_host_)) {
    Reject(kBroken, "host queue ", queue.id, " does not open with a `join` of another host queue");
  }
  queue.state = State::kOpenHost;
  any_host_open_ = true;
  root_open_ = true;
}

}  // namespace racecheck::trace
