#include "checker/schedule/scheduler.h"

#include <algorithm>

#include "common/dcheck.h"

namespace racecheck::checker {

// Stuck steps refer to each other in cycles, and in chains too long to free recursively.
Scheduler::~Scheduler() {
  for (const Shared<Node>& node : held_) node->held.reset();
}

Shared<Node> Scheduler::NewNode() {
  if (spare_.empty()) return Shared<Node>(new Node);
  Shared<Node> node = std::move(spare_.back());
  spare_.pop_back();
  return node;
}

Shared<Node> Scheduler::Placeholder(Rendezvous* rendezvous) {
  Shared<Node> node = NewNode();
  node->held = std::make_unique<Held>();
  node->held->rendezvous = Shared<Rendezvous>(rendezvous);
  node->held->index = held_.size();
  held_.push_back(node);
  return node;
}

[[gnu::always_inline]] inline void Scheduler::Run(const Step& step, Node& node) {
  const auto orders = [](const Dependency& dependency) { return dependency.via != Via::kGate; };
  auto dependency = std::ranges::find_if(step.dependencies, orders);
  if (dependency == step.dependencies.end()) {
    node.point = {};
  } else {
    Node& first = *dependency->node;
    // The op before on the queue is usually of no further use, and its clock can be changed in
    // place. A launch's ops may still join the queue.
    const bool is_last_use = dependency->via == Via::kQueue && first.references == 1 &&
                             step.task != nullptr && step.task->action != trace::Action::kLaunch;
    if (is_last_use) {
      node.point = std::move(first.point);
    } else {
      node.point = first.point;
    }
    ++dependency;
  }
  order_.Open(node.point);
  for (; dependency != step.dependencies.end(); ++dependency) {
    if (orders(*dependency)) order_.Follow(dependency->node->point);
  }
  if (step.task != nullptr || step.finishes_op()) {
    order_.Close(step.claim);
  } else {
    order_.CloseMerge();
  }
  listener_.OnStep(step);
}

Shared<Node> Scheduler::Submit(const Step& step, Node* placeholder) {
  DCHECK(placeholder == nullptr || (!placeholder->done() && !placeholder->held->submitted));
  const auto can_run = [&] {
    return std::ranges::all_of(step.dependencies,
                               [](const Dependency& d) { return d.node->done(); });
  };
  while (!ready_.empty()) {
    RunWave();
    if (can_run()) break;
  }
  if (!can_run()) {
    Shared<Node> node = placeholder != nullptr ? Shared<Node>(placeholder) : Placeholder();
    Hold(step, *node);
    return node;
  }
  Shared<Node> node = placeholder != nullptr ? Shared<Node>(placeholder) : NewNode();
  Run(step, *node);
  if (placeholder != nullptr) {
    LetGo(*node);
    if (!in_step_) RunReady();
  }
  return node;
}

void Scheduler::Hold(const Step& step, Node& node) {
  Held& held = *node.held;
  held.submitted = true;
  if (step.task != nullptr) held.task = *step.task;
  held.claim = step.claim;
  held.process = step.process;
  if (step.process != Step::kNoProcess) ++held_by_process_[step.process];
  for (const Dependency& dependency : step.dependencies) {
    held.dependencies.emplace_back(Shared<Node>(dependency.node), dependency.via);
    if (dependency.node->done()) continue;
    dependency.node->held->waiters.push_back(&node);
    ++held.blockers;
  }
}

// May free the node.
void Scheduler::LetGo(Node& node) {
  const std::unique_ptr<Held> held = std::move(node.held);
  DCHECK(held->blockers == 0 && held_[held->index].get() == &node);
  for (Node* waiter : held->waiters) {
    if (--waiter->held->blockers == 0) ready_.push_back(waiter);
  }
  if (held->process != Step::kNoProcess && --held_by_process_[held->process] == 0) {
    unblocked_.push_back(held->process);
  }
  if (held->index + 1 != held_.size()) {
    std::swap(held_[held->index], held_.back());
    held_[held->index]->held->index = held->index;
  }
  held_.pop_back();
}

void Scheduler::Drop(Node& node, size_t dependency) {
  Held& held = *node.held;
  DCHECK(!held.dependencies[dependency].first->done());
  auto& waiters = held.dependencies[dependency].first->held->waiters;
  waiters.erase(std::ranges::find(waiters, &node));
  held.dependencies.erase(held.dependencies.begin() + dependency);
  if (--held.blockers == 0) ready_.push_back(&node);
}

void Scheduler::RunReady() {
  while (!ready_.empty()) RunWave();
}

// Runs the steps that are ready now, but not those that they let go.
void Scheduler::RunWave() {
  for (size_t left = ready_.size(); left > 0; --left) {
    Node& node = *ready_.front();
    ready_.pop_front();
    const Held& held = *node.held;
    DCHECK(std::ranges::all_of(held.dependencies, [](const auto& d) { return d.first->done(); }));
    dependencies_.clear();
    for (const auto& [other, via] : held.dependencies) dependencies_.push_back({other.get(), via});
    Run({held.task ? &*held.task : nullptr, held.claim, held.process, dependencies_}, node);
    LetGo(node);
  }
}

}  // namespace racecheck::checker
