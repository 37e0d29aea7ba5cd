#include "virtual/device/conditions.h"

#include <deque>
#include <utility>
#include <vector>

#include "virtual/device/steps.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using Progress = Executor::Progress;
using Steps = std::vector<Executor::Step>;

constexpr unsigned kAssignsDefault = 1;
constexpr int kPassesInATurn = 64;
constexpr std::uint64_t kMostPasses = 1 << 15;

// All<DefaultValue> is keyed by the handles that have one.
struct DefaultValue {
  std::uint32_t value = 0;
};

void CollectDefaults(const Graph& graph, std::map<Handle, DefaultValue>& defaults) {
  for (const Handle handle : graph.nodes) {
    const Node& node = Find<Node>(handle);
    for (const Handle child : node.children) CollectDefaults(Find<Graph>(child), defaults);
    const auto* choice = std::get_if<api::ConditionalWork>(&node.work);
    const auto* value = choice == nullptr ? nullptr : FindIfAny<DefaultValue>(choice->condition);
    if (value != nullptr) defaults[choice->condition] = *value;
  }
}

void CollectSteps(const Graph& graph, const std::shared_ptr<Enqueued>& enqueued, bool must_skip,
                  Steps& steps) {
  for (const Node* node : Sorted(graph)) {
    Executor::Step step;
    if (TypeOf(node->work) == NodeType::kChild) {
      CollectSteps(Find<Graph>(node->children.front()), enqueued, must_skip, steps);
    } else if (TypeOf(node->work) == NodeType::kConditional) {
      step = StepOfConditional(*node, enqueued, must_skip);
    } else if (node->enabled) {
      step = StepOf(node->work, enqueued, must_skip);
    }
    if (step) steps.push_back(std::move(step));
    steps.insert(steps.end(), node->epilogues.begin(), node->epilogues.end());
  }
}

struct Conditional {
  api::ConditionalWork work;
  std::shared_ptr<Enqueued> enqueued;
  std::vector<Steps> bodies;  // Empty if it must be skipped.
  Steps skipping;             // Of all its bodies.
};

class ConditionalRun {
 public:
  explicit ConditionalRun(std::shared_ptr<const Conditional> node) : node_(std::move(node)) {}

  Progress operator()(Executor::Urgency urgency) {
    Progress so_far = Progress::kSuspended;
    // A loop may be waiting for the host or another stream, which must get their turn.
    for (int passes = 0; !pending_.empty() || ChooseBody(); ++passes) {
      if (passes == kPassesInATurn && urgency != Executor::Urgency::kStalled)
        return Progress::kSuspended;
      for (; !pending_.empty(); pending_.pop_front()) {
        const Progress progress = pending_.front()(urgency);
        if (progress != Progress::kDone) return std::min(progress, so_far);
        so_far = Progress::kAdvanced;
      }
    }
    return Progress::kDone;
  }

 private:
  bool IsOverBudget() const {
    return passes_ > kMostPasses && StepsAllowedForOneLaunch() != UINT64_MAX;
  }

  // Each choice is logged, and the last names no body. False if it is the last.
  bool ChooseBody() {
    const log::Conditional& record = node_->work.record;
    const Receipt receipt(node_->enqueued, record.target);
    if (is_skipping_) return false;
    if (node_->bodies.empty() || node_->enqueued->has_skipped_work || IsOverBudget()) {
      is_skipping_ = true;
      receipt.Skipped(log::Execution::kUnknownInput);
      pending_.assign(node_->skipping.begin(), node_->skipping.end());
      return true;
    }
    const std::uint32_t value = ConditionOf(node_->work.condition);
    std::uint32_t body = record.kind == log::Conditional::kSwitch ? value : value == 0;
    if (passes_++ != 0 && record.kind != log::Conditional::kWhile) body = ~0U;
    receipt.Log({.body = body}, {});
    if (body >= node_->bodies.size()) return false;
    pending_.assign(node_->bodies[body].begin(), node_->bodies[body].end());
    return true;
  }

  std::shared_ptr<const Conditional> node_;
  std::deque<Executor::Step> pending_;
  std::uint64_t passes_ = 0;
  bool is_skipping_ = false;
};

}  // namespace

void CreateCondition(Handle* handle, Handle graph, unsigned value, unsigned flags) {
  Find<Graph>(graph);
  Given(handle) = NewHandle();
  if ((flags & kAssignsDefault) != 0) All<DefaultValue>()[*handle] = {value};
}

Executor::Step StepToResetConditions(const Graph& graph) {
  std::map<Handle, DefaultValue> defaults;
  if (!All<DefaultValue>().empty()) CollectDefaults(graph, defaults);
  if (defaults.empty()) return nullptr;
  return [defaults](Executor::Urgency) {
    for (const auto& [handle, start] : defaults) SetCondition(handle, start.value);
    return Progress::kDone;
  };
}

Executor::Step StepOfConditional(const Node& node, const std::shared_ptr<Enqueued>& enqueued,
                                 bool must_skip) {
  if (!enqueued) {
    NoteSkippedKernel();
    return nullptr;
  }
  Conditional conditional = {std::get<api::ConditionalWork>(node.work), enqueued};
  for (const Handle child : node.children) {
    CollectSteps(Find<Graph>(child), enqueued, /*must_skip=*/true, conditional.skipping);
    if (must_skip) continue;
    CollectSteps(Find<Graph>(child), enqueued, false, conditional.bodies.emplace_back());
  }
  return ConditionalRun(std::make_shared<Conditional>(std::move(conditional)));
}

}  // namespace racecheck::virtual_gpu
