#include "checker/schedule/hangs.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"

namespace racecheck::checker {
namespace {

// For each held step, the held steps that it waits for.
using WaitGraph = std::vector<absl::InlinedVector<size_t, 2>>;

WaitGraph BuildWaitGraph(std::span<const Shared<Node>> nodes) {
  WaitGraph graph(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Held& held = *nodes[i]->held;
    const auto add = [&](const Node& other) {
      if (!other.done()) graph[i].push_back(other.held->index);
    };
    for (const auto& [other, via] : held.dependencies) add(*other);
    if (held.submitted || !held.rendezvous) continue;
    for (const Node* part : held.rendezvous->Parts()) add(*part);
  }
  return graph;
}

// Tarjan's algorithm, without recursion. Calls `visit` with each strongly connected component,
// after those that it waits for.
template <class Visit>
void ForEachComponent(const WaitGraph& graph, Visit visit) {
  constexpr size_t kUnseen = 0;
  constexpr size_t kFinished = SIZE_MAX;
  struct Visiting {
    size_t node;
    size_t height;
    size_t next_edge;
  };
  std::vector<size_t> low(graph.size(), kUnseen);
  std::vector<size_t> stack;
  std::vector<Visiting> path;
  const auto enter = [&](size_t node) {
    stack.push_back(node);
    low[node] = stack.size();
    path.push_back({node, stack.size(), 0});
  };
  for (size_t root = 0; root < graph.size(); ++root) {
    if (low[root] == kUnseen) enter(root);
    while (!path.empty()) {
      Visiting& top = path.back();
      if (top.next_edge < graph[top.node].size()) {
        const size_t other = graph[top.node][top.next_edge];
        if (low[other] == kUnseen) {
          enter(other);
        } else {
          low[top.node] = std::min(low[top.node], low[other]);
          ++top.next_edge;
        }
        continue;
      }
      if (low[top.node] == top.height) {
        const auto component = std::span<const size_t>(stack).subspan(top.height - 1);
        visit(component);
        for (const size_t node : component) low[node] = kFinished;
        stack.resize(top.height - 1);
      }
      path.pop_back();
    }
  }
}

bool IsInLine(Via via) { return via == Via::kQueue || via == Via::kIssuer; }

// What keeps a task from starting, other than its queue and its issuer.
std::optional<std::string> WaitsFor(const Held& task, const Catalog& catalog) {
  const auto first_blocker = [](const Held& held, bool skip_line) -> const Held* {
    for (const auto& [other, via] : held.dependencies) {
      if (!other->done() && !(skip_line && IsInLine(via))) return other->held.get();
    }
    return nullptr;
  };
  // Steps with no task only pass the wait on. Empty launches can make a ring of them.
  constexpr int kMaxHops = 1000;
  const Held* blocker = first_blocker(task, /*skip_line=*/true);
  for (int hops = 0; blocker != nullptr && hops < kMaxHops; ++hops) {
    if (blocker->rendezvous) return blocker->rendezvous->Describe();
    if (!blocker->submitted) return "an op that the trace does not hold";
    if (blocker->task) {
      const OpInfo& op = blocker->task->op;
      std::string text = Quoted(catalog.site(op.site).name);
      if (op.queue) absl::StrAppend(&text, " on ", Quoted(catalog.queue(*op.queue).DisplayName()));
      return text;
    }
    blocker = first_blocker(*blocker, /*skip_line=*/false);
  }
  return std::nullopt;
}

struct Deadlock {
  std::vector<const Held*> tasks;
  bool is_cycle = false;
};

// By site, so that the ops named do not depend on the order in which they were read.
void SortTasks(std::vector<const Held*>& tasks, const Catalog& catalog) {
  std::ranges::sort(tasks, {}, [&](const Held* held) {
    return std::tie(catalog.site(held->task->op.site), held->task->op.id);
  });
}

Hang Describe(const Deadlock& deadlock, const Catalog& catalog) {
  constexpr size_t kMaxShown = 8;
  const std::vector<const Held*>& tasks = deadlock.tasks;
  Hang hang{tasks.front()->task->op.site, tasks.back()->task->op.site};
  hang.subject = !deadlock.is_cycle  ? "a wait that nothing in the trace ends"
                 : tasks.size() == 1 ? "an op waits for something that comes after it"
                                     : absl::StrCat(tasks.size(), " ops wait for each other");
  for (const Held* held : std::span(tasks).first(std::min(tasks.size(), kMaxShown))) {
    const OpInfo& op = held->task->op;
    hang.ops.push_back(op);
    std::string detail = absl::StrCat(Quoted(catalog.site(op.site).name), " waits for ",
                                      WaitsFor(*held, catalog).value_or("its queue"));
    if (std::ranges::count(hang.details, detail) == 0) {
      hang.details.push_back(std::move(detail));
    }
  }
  return hang;
}

// The tasks of a cycle that do more than stand in line behind another.
std::vector<const Held*> RootsOfCycle(std::span<const Shared<Node>> nodes,
                                      std::span<const size_t> component) {
  std::vector<const Held*> roots;
  std::vector<const Held*> others;
  for (const size_t i : component) {
    const Held& held = *nodes[i]->held;
    if (!held.task) continue;
    const bool waits = std::ranges::any_of(held.dependencies, [](const auto& dependency) {
      return !dependency.first->done() && !IsInLine(dependency.second);
    });
    (waits ? roots : others).push_back(&held);
  }
  return roots.empty() ? others : roots;
}

}  // namespace

std::vector<Hang> FindDeadlocks(const Scheduler& scheduler, const Catalog& catalog,
                                bool trace_is_complete) {
  const std::span<const Shared<Node>> nodes = scheduler.held();
  const WaitGraph graph = BuildWaitGraph(nodes);
  const auto is_missing = [&](size_t i) { return trace_is_complete && !nodes[i]->held->submitted; };

  std::vector<Deadlock> deadlocks;
  std::vector<bool> doomed(nodes.size());  // In or behind a deadlock.
  std::map<size_t, Deadlock> by_missing_step;
  ForEachComponent(graph, [&](std::span<const size_t> component) {
    const size_t i = component.front();
    if (component.size() > 1 || std::ranges::count(graph[i], i) > 0) {
      for (const size_t member : component) doomed[member] = true;
      deadlocks.push_back({RootsOfCycle(nodes, component), /*is_cycle=*/true});
      return;
    }
    const auto missing = std::ranges::find_if(graph[i], is_missing);
    const bool behind =
        std::ranges::any_of(graph[i], [&](size_t j) { return doomed[j] && !is_missing(j); });
    doomed[i] = behind || missing != graph[i].end() || is_missing(i);
    if (!behind && missing != graph[i].end() && nodes[i]->held->task) {
      by_missing_step[*missing].tasks.push_back(nodes[i]->held.get());
    }
  });
  for (auto& [step, deadlock] : by_missing_step) deadlocks.push_back(std::move(deadlock));

  for (Deadlock& deadlock : deadlocks) SortTasks(deadlock.tasks, catalog);
  std::ranges::sort(deadlocks, {}, [](const Deadlock& d) { return d.tasks.front()->task->op.id; });
  std::vector<Hang> hangs;
  hangs.reserve(deadlocks.size());
  for (const Deadlock& deadlock : deadlocks) hangs.push_back(Describe(deadlock, catalog));
  return hangs;
}

std::vector<StuckQueue> StuckQueues(const Scheduler& scheduler, const Catalog& catalog) {
  std::map<std::pair<uint32_t, std::optional<QueueId>>, const Held*> first_on_queue;
  for (const Shared<Node>& node : scheduler.held()) {
    const Held& held = *node->held;
    if (!held.task) continue;
    const OpInfo& op = held.task->op;
    const Held*& first = first_on_queue[{op.id.process, op.queue}];
    if (first == nullptr || op.id < first->task->op.id) first = &held;
  }
  std::vector<StuckQueue> queues;
  for (const auto& [queue, held] : first_on_queue) {
    if (std::optional<std::string> text = WaitsFor(*held, catalog)) {
      queues.push_back({held->task->op, std::move(*text)});
    }
  }
  return queues;
}

}  // namespace racecheck::checker
