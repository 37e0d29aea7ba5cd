// Holds a trace to its header's `rooted` promise, at O(1) an op.
//
// "The first" host queue is the first to be used, as a queue or an issuer, or else the first to be
// declared; only one of them may open without a join.
#pragma once

#include <cstdint>

#include "common/ids.h"
#include "trace/op.h"

namespace racecheck::trace {

class RootedPromise {
 public:
  void OnQueue(QueueIndex index, uint32_t id, bool is_host);

  // Throws if the op breaks the promise; see invalid.h.
  void Check(const Op& op) {
    if (!IsUsual(op.queue, op.issuer)) CheckUnusual(op);
  }
  // If so, such an op keeps the promise and changes nothing here.
  bool IsUsual(QueueIndex queue, QueueIndex issuer) const {
    return issuer == kNoQueue ? Is(queue, State::kOpenHost)
                              : Is(issuer, State::kOpenHost) && !Is(queue, State::kUnusedHost);
  }

 private:
  enum class State : uint8_t { kDevice, kUnusedHost, kOpenHost };
  struct Queue {
    uint32_t id = 0;
    State state = State::kDevice;
  };

  bool Is(QueueIndex queue, State state) const {
    return queue != kNoQueue && queues_[queue].state == state;
  }
  void CheckUnusual(const Op& op);
  void OpenAsRoot(Queue& queue);

  IdVector<QueueIndex, Queue> queues_;
  uint32_t first_declared_host_ = 0;
  bool any_host_open_ = false;
  bool root_open_ = false;
};

}  // namespace racecheck::trace
