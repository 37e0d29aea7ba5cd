#include "runtime/device/tracer.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"

namespace racecheck::runtime {
namespace {

capture::Access Traced(const kernels::Access& access, const kernels::Matrix& at) {
  capture::Access traced{.buffer = TracedId(at),
                         .offset_bytes = static_cast<uint64_t>(at.offset_bytes),
                         .size_bytes = static_cast<uint64_t>(at.row_bytes()),
                         .approximate = access.approximate,
                         .tag = access.tag,
                         .role = access.role};
  if (at.contiguous()) {
    traced.size_bytes *= at.rows;
  } else {
    traced.dimensions.push_back({static_cast<uint64_t>(at.rows), at.stride_bytes});
  }
  switch (access.mode) {
    case kernels::Access::Mode::kRead:
      traced.mode = capture::Mode::kRead;
      break;
    case kernels::Access::Mode::kWrite:
      traced.mode = capture::Mode::kWrite;
      break;
    case kernels::Access::Mode::kReadWrite:
      traced.mode = capture::Mode::kReadWrite;
      break;
    case kernels::Access::Mode::kAtomicAdd:
      traced.mode = capture::Mode::kAtomic;
      traced.atomic = {.op = capture::Operator::kAdd,
                       .type = capture::DataType::kF32,
                       .addends = static_cast<uint32_t>(access.addends)};
      break;
    case kernels::Access::Mode::kFlag:
      // Setting and clearing each flip a flag. The signals say whether they take turns rightly.
      traced.mode = capture::Mode::kAtomic;
      traced.atomic = {.op = capture::Operator::kXor, .type = capture::DataType::kI32};
      break;
  }
  return traced;
}

// Leaves out memory that cannot race. With digests, it cuts each access by token, and tells `piece`
// what to hash.
std::vector<capture::Access> Traced(const Task& task, Execution::Piece* piece = nullptr) {
  std::vector<capture::Access> traced;
  traced.reserve(task.accesses.size());
  for (const kernels::Access& access : task.accesses) {
    if (access.region.buffer == kernels::BufferId::kUnshared) continue;
    if (piece == nullptr || task.origin.rows == nullptr) {
      traced.push_back(Traced(access, access.region));
      continue;
    }
    for (const auto& [region, token] : task.origin.rows->Split(access.region)) {
      capture::Access& part = traced.emplace_back(Traced(access, region));
      piece->buffers.push_back(access.mode == kernels::Access::Mode::kFlag ? nullptr : region.base);
      if (!token) continue;
      part.request = token->request;
      part.position = token->position;
    }
  }
  return traced;
}

void Hold(Execution::Piece& piece, const std::shared_ptr<capture::KeptOp>& op) {
  if (op == nullptr) return;
  op->Hold();
  piece.op = op;
}

capture::Call Traced(const kernels::CollectiveCall& call) {
  using capture::CollectiveKind;
  using capture::DataType;
  constexpr std::array kKinds = {CollectiveKind::kAllReduce, CollectiveKind::kAllGather,
                                 CollectiveKind::kReduceScatter};
  constexpr std::array kTypes = {DataType::kF32, DataType::kF16, DataType::kBf16, DataType::kI32,
                                 DataType::kF64};
  return {.kind = kKinds[static_cast<int>(call.kind)],
          .communicator = call.group,
          .ranks = static_cast<uint32_t>(call.ranks),
          .rank = static_cast<uint32_t>(call.rank),
          .count = static_cast<uint64_t>(call.count),
          .type = kTypes[static_cast<int>(call.type)],
          .reduce = call.op == kernels::ReduceOp::kSum ? capture::Operator::kAdd
                                                       : capture::Operator::kMax};
}

std::string KeyOf(const kernels::Matrix& flag) {
  return absl::StrCat("flag", static_cast<uint64_t>(flag.buffer), "[", flag.offset_bytes / 4, "]");
}

// Appends tasks that run one after another.
class Chain {
 public:
  Chain(std::vector<Task>& tasks, Task model) : tasks_(tasks), model_(std::move(model)) {}

  Task& Add(const char* part, std::span<const kernels::Access> accesses = {}) {
    Task& task = tasks_.emplace_back(model_);
    task.part = part;
    task.accesses = accesses;
    model_.after = {static_cast<uint32_t>(tasks_.size() - 1)};
    return task;
  }

  // An op has one action, so the latest task takes the signal only if it has none.
  void Signal(std::string key, uint64_t round) {
    Task& task = tasks_.back().sync ? Add(tasks_.back().part) : tasks_.back();
    task.sync = Task::Sync{std::move(key)};
    task.round = round;
  }

  void Meet(const kernels::Barrier& barrier, int block, Tracer::Arrivals& arrivals) {
    std::string key = absl::StrCat(std::string(barrier.group), ".barrier[", block, "]");
    const uint64_t round = arrivals[{key, barrier.rank}]++;
    Signal(key, round);
    const auto parties = static_cast<uint32_t>(barrier.parties);
    Task& task = Add(barrier.name);
    task.sync = Task::Sync{std::move(key), parties, parties};
    task.round = round;
  }

  const Predecessors& last() const { return model_.after; }

 private:
  std::vector<Task>& tasks_;
  Task model_;
};

// Whether two tasks differ in nothing but their accesses and their rounds.
bool SameShape(const Task& a, const Task& b) {
  return a.origin.name == b.origin.name && a.part == b.part &&
         a.origin.where.line() == b.origin.where.line() &&
         a.origin.where.file_name() == b.origin.where.file_name() &&
         a.origin.layer == b.origin.layer && a.config == b.config && a.sync == b.sync &&
         a.after == b.after && (a.call == nullptr) == (b.call == nullptr) &&
         (a.call == nullptr || *a.call == *b.call);
}

// What a launch of the graph of `built` must add to its rounds to stand for `next`, if any will do.
std::optional<uint64_t> RoundShift(std::span<const Task> built, std::span<const Task> next) {
  if (built.size() != next.size()) return std::nullopt;
  std::optional<uint64_t> shift;
  for (size_t i = 0; i < next.size(); ++i) {
    if (!SameShape(built[i], next[i])) return std::nullopt;
    if (!next[i].sync) continue;
    const uint64_t own = next[i].round - built[i].round;
    if (shift.value_or(own) != own) return std::nullopt;
    shift = own;
  }
  return shift.value_or(0);
}

// A task as the recorder takes it, with all that the op points into.
class Written {
 public:
  explicit Written(const Task& task, Execution::Piece* piece = nullptr)
      : name_(task.origin.name != nullptr ? task.origin.name : task.part),
        accesses_(Traced(task, piece)) {
    if (task.origin.name != nullptr && task.in_workgroup) absl::StrAppend(&name_, "/", task.part);
    op_ = {.site = {std::string_view(name_), task.origin.where},
           .accesses = accesses_,
           .layer = task.origin.layer,
           .config = task.config};
    if (task.call != nullptr) {
      call_ = Traced(*task.call);
      op_.action = capture::Collective{{&call_, 1}};
    } else if (task.sync && task.sync->count == 0) {
      op_.action = capture::Signal{task.sync->key, task.round};
    } else if (task.sync) {
      op_.action = capture::Await{task.sync->key, task.round, task.sync->count, task.sync->waiters};
    }
  }
  Written(const Written&) = delete;
  Written& operator=(const Written&) = delete;

  // `ids` holds the id of each earlier task in the list.
  void Follow(const Predecessors& tasks, std::span<const capture::OpId> ids) {
    for (const uint32_t task : tasks) after_.push_back(ids[task]);
    op_.after = after_;
  }
  capture::Op& op() { return op_; }

 private:
  std::string name_;
  std::vector<capture::Access> accesses_;
  std::vector<capture::OpId> after_;
  capture::Call call_;
  capture::Op op_;
};

}  // namespace

Predecessors Tracer::Expand(const kernels::Launch& launch, uint32_t node, const Origin& origin,
                            Predecessors after, TaskList& list) {
  const kernels::Declaration& declaration = launch.declaration();
  if (declaration.collective) {
    constexpr std::array kNames = {"all_reduce", "all_gather", "reduce_scatter"};
    list.tasks.push_back({.origin = origin,
                          .part = kNames[static_cast<int>(declaration.collective->kind)],
                          .call = &*declaration.collective});
  }
  Task model{.origin = origin, .config = declaration.config, .after = std::move(after)};
  Chain chain(list.tasks, model);
  if (level_ == TraceLevel::kLaunch || !launch.workgroups()) {
    for (int index = 0; const kernels::Phase& phase : declaration.phases) {
      chain.Add(phase.name, phase.accesses).portion = {node, Portion::kAll, index++};
      if (phase.then) chain.Meet(*phase.then, 0, arrivals_);
    }
    return chain.last();
  }

  chain.Add("launch");
  model.after = chain.last();
  model.in_workgroup = true;
  const Predecessors ends = ExpandWorkgroups(launch, node, model, list);
  Task& end = chain.Add("finish");
  end.after.insert(end.after.end(), ends.begin(), ends.end());
  return chain.last();
}

Predecessors Tracer::ExpandWorkgroups(const kernels::Launch& launch, uint32_t node,
                                      const Task& model, TaskList& list) {
  Predecessors ends;
  std::vector<std::string> cleared;
  for (int workgroup = 0; workgroup < launch.workgroups(); ++workgroup) {
    Chain chain(list.tasks, model);
    int index = 0;
    for (const kernels::Step& step : list.steps.emplace_back(launch.DeclareWorkgroup(workgroup))) {
      Task& task = chain.Add(step.name, step.accesses);
      task.portion = {node, workgroup, index++};
      if (step.wait) {
        const std::string key = KeyOf(step.wait->flag);
        task.sync = Task::Sync{key, 1, step.wait->clear ? 1U : 0U};
        task.round = clears_[key];
        if (step.wait->clear) cleared.push_back(key);
      }
      if (step.post) chain.Signal(KeyOf(*step.post), clears_[KeyOf(*step.post)]);
      if (step.then) chain.Meet(*step.then, workgroup, arrivals_);
    }
    ends.push_back(chain.last().front());
  }
  // Only now, since a waiter may be listed before the workgroup that it waits for.
  for (const std::string& key : cleared) ++clears_[key];
  return ends;
}

std::shared_ptr<Execution> Tracer::RecordLaunch(const kernels::Launch& launch, const Origin& origin,
                                                const Submission& submission) {
  TaskList list;
  Expand(launch, 0, origin, {}, list);
  std::shared_ptr<Execution> execution;
  if (executes()) {
    execution = std::make_shared<Execution>(
        std::make_shared<const std::vector<GraphNode>>(1, GraphNode{launch}));
  }
  const bool by_workgroup = !list.steps.empty();
  std::vector<capture::OpId> ids;
  for (const Task& task : list.tasks) {
    const bool runs = execution != nullptr && task.portion;
    Execution::Piece piece{task.portion.value_or(Portion{})};
    Written written(task, runs ? &piece : nullptr);
    capture::Op& op = written.op();
    op.step = submission.step;
    op.queue = task.in_workgroup ? capture::kNoQueue : submission.queue;
    if (task.call != nullptr) op.queue = CallQueue(submission.device);
    if (by_workgroup) {
      written.Follow(task.after, ids);
      op.id = ids.emplace_back(recorder_.NewOpId());
      if (&task == &list.tasks.back()) op.release.ops = ids;
    }
    if (!runs) {
      journal_.Record(op);
      continue;
    }
    const size_t index = execution->Add(std::move(piece));
    Hold(
        execution->pieces()[index],
        journal_.Record(op, [execution, index](capture::OpId, std::span<capture::Access> accesses) {
          execution->Run(index, accesses);
        }));
  }
  return execution;
}

std::shared_ptr<Execution> Tracer::RecordGraph(TracedGraph& graph, GraphNodes nodes,
                                               std::span<const Origin> origins,
                                               const Submission& submission, Where where) {
  TaskList list;
  list.tasks.reserve(std::max(nodes->size(), graph.list.tasks.size()));
  std::vector<uint32_t> ends;
  for (const GraphNode& node : *nodes) {
    Predecessors after = node.after;
    for (uint32_t& earlier : after) earlier = ends[earlier];
    const auto index = static_cast<uint32_t>(ends.size());
    ends.push_back(Expand(node.launch, index, origins[index], std::move(after), list).front());
  }

  capture::Op op{.site = {std::string_view(graph.name), where},
                 .queue = submission.queue,
                 .step = submission.step};
  const std::optional<uint64_t> shift =
      graph.nodes != nullptr ? RoundShift(graph.list.tasks, list.tasks) : std::nullopt;
  std::deque<std::vector<capture::Access>> patched;
  std::vector<capture::Patch> patches;
  const capture::GraphId previous = graph.id;
  std::shared_ptr<Execution> execution = executes() ? std::make_shared<Execution>(nodes) : nullptr;
  if (!shift) {
    if (graph.nodes != nullptr) op.release.graphs = {&previous, 1};
    graph.nodes = std::move(nodes);
    graph.list = std::move(list);
    Define(graph);
  }
  const std::vector<Task>& tasks =
      (shift ? list : graph.list).tasks;  // NOLINT(bugprone-use-after-move)
  std::unordered_map<capture::OpId, size_t> pieces;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const std::optional<Portion>& portion = tasks[i].portion;
    if (!portion) continue;
    Execution::Piece piece{.portion = *portion, .in_graph = graph.ops[i]};
    const std::span<const kernels::Access> now = tasks[i].accesses;
    const std::span<const kernels::Access> built = graph.list.tasks[i].accesses;
    // Only a patch has room for one launch's digests.
    if (journal_.digests() || (now.data() != built.data() && !std::ranges::equal(now, built))) {
      patches.push_back({graph.ops[i], patched.emplace_back(Traced(tasks[i], &piece))});
    }
    if (execution != nullptr) pieces[graph.ops[i]] = execution->Add(std::move(piece));
  }
  op.action = capture::Launch{graph.id, shift.value_or(0), patches};
  const std::shared_ptr<capture::KeptOp> kept =
      journal_.Record(op, [execution, pieces = std::move(pieces)](
                              capture::OpId id, std::span<capture::Access> accesses) {
        if (const auto piece = pieces.find(id); piece != pieces.end())
          execution->Run(piece->second, accesses);
      });
  if (execution == nullptr) return nullptr;
  for (Execution::Piece& piece : execution->pieces()) Hold(piece, kept);
  return execution;
}

void Tracer::Define(TracedGraph& graph) {
  graph.id = recorder_.BeginGraph(graph.name);
  graph.ops.clear();
  for (const Task& task : graph.list.tasks) {
    Written written(task);
    written.Follow(task.after, graph.ops);
    graph.ops.push_back(journal_.RecordInGraph(graph.id, written.op()));
  }
  recorder_.EndGraph(graph.id);
}

capture::QueueId Tracer::CallQueue(int device) {
  const auto [entry, added] = call_queues_.try_emplace(device);
  if (added) entry->second = recorder_.AddQueue("collective calls", device);
  return entry->second;
}

}  // namespace racecheck::runtime
