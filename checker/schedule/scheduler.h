// Runs steps in an order that respects their dependences, whatever order they arrive in.
//
// A step whose dependences have run, which is nearly every step of a recorded trace, runs at once
// and is not copied. Any other is held until they have. What is still held at the end is stuck.
//
// Take a file that lists b, which is after a, then c behind b on its queue, and then a. Reading b
// makes a placeholder for a, and holds b on it. c is held on b. Reading a runs it as that
// placeholder, which lets b go, and b lets c go. So the listener hears a, b, c.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "checker/job/task.h"
#include "checker/order/order.h"
#include "checker/order/shared.h"

namespace racecheck::checker {

// Why one step waits for another.
enum class Via : uint8_t {
  kQueue,
  kIssuer,
  kAfter,
  kEvent,
  kJoin,
  kSignal,
  kCollective,
  kLaunch,
  kPart,  // Both are parts of one op or one rendezvous.
  kGate,  // May block, but promises no order.
};

inline bool IsWait(Via via) { return via != Via::kQueue && via != Via::kPart; }

struct Node;

struct Dependency {
  Node* node = nullptr;
  Via via = Via::kPart;
};

// A task, or with no task a point at which dependences meet.
struct Step {
  static constexpr uint32_t kNoProcess = UINT32_MAX;

  const Task* task = nullptr;
  SlotClaim* claim = nullptr;  // Must outlive the scheduler's use of the step.
  uint32_t process = kNoProcess;
  std::span<const Dependency> dependencies;

  // Whether it is where a launch or a collective finishes.
  bool finishes_op() const {
    return task == nullptr && process != kNoProcess && !dependencies.empty() &&
           dependencies.front().via == Via::kPart;
  }
};

// A signal round or a collective, for explaining a hang.
class Rendezvous : public Counted {
 public:
  virtual ~Rendezvous() = default;

  virtual std::string Describe() const = 0;
  // The steps that have been read of those it waits for.
  virtual std::vector<Node*> Parts() const = 0;
};

struct Held {
  bool submitted = false;  // False for a placeholder.
  std::optional<Task> task;
  SlotClaim* claim = nullptr;
  uint32_t process = Step::kNoProcess;
  absl::InlinedVector<std::pair<Shared<Node>, Via>, 2> dependencies;
  Shared<Rendezvous> rendezvous;

  uint32_t blockers = 0;
  absl::InlinedVector<Node*, 2> waiters;
  size_t index = 0;  // In Scheduler::held().
};

struct Node : Counted {
  Point point;  // Once it has run.
  std::unique_ptr<Held> held;

  bool done() const { return held == nullptr; }
};

class StepListener {
 public:
  virtual ~StepListener() = default;

  // The step is the order's current op.
  virtual void OnStep(const Step& step) = 0;
};

class Scheduler {
 public:
  // Steps that are let go normally run at once. `in_step` has them advance by one for each step
  // that is submitted, so that ranks which leave a barrier together stay abreast.
  Scheduler(Order& order, StepListener& listener, uint32_t processes, bool in_step)
      : order_(order), listener_(listener), in_step_(in_step), held_by_process_(processes) {}
  ~Scheduler();

  // A node to depend on before its step has been read.
  Shared<Node> Placeholder(Rendezvous* rendezvous = nullptr);
  // Runs or holds the step, as `placeholder` if there is one, and runs whatever that lets go.
  Shared<Node> Submit(const Step& step, Node* placeholder = nullptr);

  // These four let a caller run a step itself, which spares it a node of its own.
  // Whether a step after `node` would run at once.
  bool CanFollow(const Shared<Node>& node) const { return node && node->done() && ready_.empty(); }
  // The node in `holder`, which has run, or a copy of it there if anything else holds it.
  Node& Unshared(Shared<Node>& holder) {
    if (holder->references > 1) [[unlikely]] {
      Shared<Node> copy = NewNode();
      copy->point = holder->point;
      holder = std::move(copy);
    }
    return *holder;
  }
  void Copy(const Node& node, Shared<Node>& to) {
    if (!to || to->references > 1) to = NewNode();
    to->point.clock.CopyFrom(node.point.clock);
    to->point.stamp = node.point.stamp;
    to->point.watermark_id = node.point.watermark_id;
  }
  StepListener& listener() const { return listener_; }

  // Runs every step that can.
  void RunReady();

  // Lets a held step do without a dependence that has not run, given by its index.
  void Drop(Node& node, size_t dependency);

  // Stores `node` in `holder`, and keeps the node that was there for reuse if nothing else needs
  // it.
  [[gnu::always_inline]] void Replace(Shared<Node>& holder, Shared<Node> node) {
    if (holder && holder->references == 1 && spare_.size() < kMaxSpare)
      spare_.push_back(std::move(holder));
    holder = std::move(node);
  }

  std::span<const Shared<Node>> held() const { return held_; }
  size_t held_by(uint32_t process) const { return held_by_process_[process]; }
  // The processes whose last held step has run since the caller last cleared this.
  std::vector<uint32_t>& unblocked() { return unblocked_; }

 private:
  static constexpr size_t kMaxSpare = 16;

  Shared<Node> NewNode();
  void Run(const Step& step, Node& node);
  void Hold(const Step& step, Node& node);
  void LetGo(Node& node);
  void RunWave();

  Order& order_;
  StepListener& listener_;
  bool in_step_;
  std::vector<Shared<Node>> held_;
  std::vector<size_t> held_by_process_;
  std::vector<uint32_t> unblocked_;
  std::deque<Node*> ready_;
  std::vector<Shared<Node>> spare_;
  std::vector<Dependency> dependencies_;
};

}  // namespace racecheck::checker
