#include "tests/oracle/rewrite.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/oracle/job.h"
#include "tests/oracle/random.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {
namespace {

template <typename Visit>
void ForEachOp(Job& job, Visit visit) {
  for (v1::Trace& file : job) {
    for (v1::Op& op : *file.mutable_op()) visit(op);
    for (v1::Graph& graph : *file.mutable_graph()) {
      for (v1::Op& op : *graph.mutable_op()) visit(op);
    }
  }
}

// The tasks of each op in a file's list.
std::vector<std::vector<Task>> TasksByOp(const std::vector<Task>& tasks, const v1::Trace& file) {
  std::vector<std::vector<Task>> by_op;
  for (const Task& task : tasks) {
    if (task.file != &file) continue;
    if (!task.launch) by_op.emplace_back();
    by_op.back().push_back(task);
  }
  return by_op;
}

void AddRelease(const Name& name, v1::Release& release) {
  switch (name.kind) {
    case Name::Kind::kQueue:
      return release.add_queue(name.id);
    case Name::Kind::kEvent:
      return release.add_event(name.id);
    case Name::Kind::kBuffer:
      return release.add_buffer(name.id);
    case Name::Kind::kGraph:
      return release.add_graph(name.id);
    case Name::Kind::kOp:
      return release.add_op(name.id);
  }
}

void AddReleases(const std::vector<Task>& tasks, int percent, Random& random, v1::Trace& file) {
  std::map<Name, int> last_use;
  int position = 0;
  for (const std::vector<Task>& of_op : TasksByOp(tasks, file)) {
    for (const Task& task : of_op) {
      for (const Name& name : NamesUsedBy(task)) last_use[name] = position;
    }
    ++position;
  }
  for (const auto& [name, last] : last_use) {
    if (!random.Percent(percent)) continue;
    if (name.kind == Name::Kind::kOp && Find(file.op(), name.id) == nullptr) continue;
    const int releaser = random.Percent(80) ? last : random.Between(last, file.op_size() - 1);
    AddRelease(name, *file.mutable_op(releaser)->mutable_release());
  }
}

// The things whose meaning depends on list order: queues, events and each rank's count of calls.
// Two ops may swap unless one advances a thing that the other looks at.
struct Footprint {
  using Thing = std::tuple<char, uint64_t, std::string>;

  explicit Footprint(const std::vector<Task>& tasks) {
    for (const Task& task : tasks) {
      const v1::Op& op = *task.op;
      if (op.queue() != 0) advances.insert({'q', op.queue(), ""});
      if (op.issuer() != 0) looks_at.insert({'q', op.issuer(), ""});
      for (const uint32_t queue : op.join().queue()) looks_at.insert({'q', queue, ""});
      if (op.has_record()) advances.insert({'e', op.record(), ""});
      if (op.has_wait()) looks_at.insert({'e', op.wait(), ""});
      for (const v1::Collective& call : op.collective().call()) {
        advances.insert({'c', call.rank(), call.communicator()});
      }
    }
    looks_at.insert(advances.begin(), advances.end());
  }

  bool Disturbs(const Footprint& other) const {
    return std::ranges::any_of(advances,
                               [&](const Thing& t) { return other.looks_at.contains(t); });
  }

  std::set<Thing> advances;
  std::set<Thing> looks_at;
};

// Moves each op to a random place after the last one that it must follow.
void ShuffleOps(const std::vector<Task>& tasks, int percent, Random& random, v1::Trace& file) {
  std::vector<Footprint> footprints;
  for (const std::vector<Task>& of_op : TasksByOp(tasks, file)) footprints.emplace_back(of_op);
  for (int i = 0; i < file.op_size(); ++i) {
    if (!random.Percent(percent)) continue;
    int earliest = i;
    while (earliest > 0 && !footprints[i].Disturbs(footprints[earliest - 1]) &&
           !footprints[earliest - 1].Disturbs(footprints[i])) {
      --earliest;
    }
    const int place = random.Percent(50) ? earliest : random.Between(earliest, i);
    for (int j = i; j > place; --j) {
      std::swap(footprints[j], footprints[j - 1]);
      file.mutable_op()->SwapElements(j, j - 1);
    }
  }
}

}  // namespace

void DropPromises(Job& job) {
  for (v1::Trace& file : job) {
    if (file.has_header()) file.mutable_header()->clear_rooted();
  }
  ForEachOp(job, [](v1::Op& op) {
    op.clear_release();
    if (op.has_await()) op.mutable_await()->clear_waiters();
  });
}

void MakePromises(Job& job, uint64_t seed) {
  DropPromises(job);
  Random random(seed);
  const int percent = random.OneOf({50, 100, 100});
  const std::vector<Task> tasks = Expand(job);
  for (v1::Trace& file : job) {
    if (IsRooted(file) && random.Percent(percent)) file.mutable_header()->set_rooted(true);
    AddReleases(tasks, percent, random, file);
  }
  ForEachOp(job, [&](v1::Op& op) {
    if (op.has_await() && random.Percent(percent)) op.mutable_await()->set_waiters(1);
  });
  Recount(job);
}

void Reinterleave(Job& job, uint64_t seed) {
  DropPromises(job);
  Random random(seed);
  random.Shuffle(job);
  const int percent = random.OneOf({15, 50, 100});
  const std::vector<Task> tasks = Expand(job);
  for (v1::Trace& file : job) ShuffleOps(tasks, percent, random, file);
}

void Recount(Job& job) {
  for (v1::Trace& file : job) {
    if (file.has_footer()) file.mutable_footer()->set_op_count(file.op_size());
  }
  const std::vector<Task> tasks = Expand(job);
  std::map<SignalRound, uint32_t> waiters;
  for (const Task& task : tasks) {
    if (task.op->has_await()) ++waiters[SignalRoundOf(task)];
  }
  ForEachOp(job, [&](v1::Op& op) {
    if (op.await().waiters() == 0) return;
    // An op of a graph can promise a number only if it holds at every launch.
    std::set<uint32_t> counts;
    for (const Task& task : tasks) {
      if (task.op == &op) counts.insert(waiters[SignalRoundOf(task)]);
    }
    op.mutable_await()->set_waiters(counts.size() == 1 ? *counts.begin() : 0);
  });
}

}  // namespace racecheck::oracle
