#include "racecheck/task_graph.h"

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/printable.h"
#include "racecheck/graph_model.h"
#include "racecheck/reachability.h"

namespace racecheck {
namespace {

using graph::Model;
// A trace holds only UTF-8.
using report::Printable;

// An id is its index plus 1.
template <class Id, class Item>
Id Append(std::vector<Item>& items, Item item) {
  items.push_back(std::move(item));
  return static_cast<Id>(items.size());
}

template <class Id, class Item>
std::optional<uint32_t> IndexOf(Id id, const std::vector<Item>& items) {
  const auto number = static_cast<uint32_t>(id);
  if (number == 0 || number > items.size()) return std::nullopt;
  return number - 1;
}

}  // namespace

class TaskGraph::Impl {
 public:
  Impl() = default;
  Impl(const Impl& other) : model(other.model), mistake(other.mistake) {}

  // Like IndexOf, but it keeps the first mistake.
  template <class Id, class Item>
  std::optional<uint32_t> Require(Id id, const std::vector<Item>& items, const char* method,
                                  const char* noun) {
    const std::optional<uint32_t> index = IndexOf(id, items);
    if (!index && mistake.empty()) {
      mistake = absl::StrCat(method, " was given a ", noun, " that is not of this graph");
    }
    return index;
  }

  TaskId AddTask(std::string_view name, Location where, std::optional<uint32_t> root) {
    ForgetOrder();
    return Append<TaskId>(model.tasks,
                          Model::Task{Printable(name), Printable(where.file), where.line, root});
  }

  TileId AddUse(const char* method, Model::Use::Mode mode, TaskId task, TensorId tensor,
                Tile tile) {
    const auto user = Require(task, model.tasks, method, "task");
    const auto used = Require(tensor, model.tensors, method, "tensor");
    if (!user || !used) return {};
    return Append<TileId>(model.uses, Model::Use{mode, *user, *used, std::move(tile)});
  }

  bool Reaches(uint32_t from, uint32_t to) {
    const std::lock_guard lock(mutex_);
    if (!reachability_) reachability_.emplace(graph::Successors(model));
    return reachability_->Reaches(from, to);
  }

  void ForgetOrder() { reachability_.reset(); }

  Model model;
  std::string mistake;

 private:
  std::mutex mutex_;  // Lets const methods share `reachability_`.
  std::optional<graph::Reachability> reachability_;
};

TaskGraph::TaskGraph() : impl_(std::make_unique<Impl>()) {}

TaskGraph::TaskGraph(const TaskGraph& other) : impl_(std::make_unique<Impl>(*other.impl_)) {}

TaskGraph& TaskGraph::operator=(const TaskGraph& other) {
  if (this != &other) impl_ = std::make_unique<Impl>(*other.impl_);
  return *this;
}

TaskGraph::~TaskGraph() = default;

TensorId TaskGraph::AddTensor(std::string_view name, std::vector<int64_t> shape, ElementType type) {
  return Append<TensorId>(impl_->model.tensors,
                          Model::Tensor{Printable(name), std::move(shape), type});
}

TaskId TaskGraph::AddTask(std::string_view name, Location where) {
  return impl_->AddTask(name, where, std::nullopt);
}

DeviceTaskId TaskGraph::AddDeviceTask(std::string_view name) {
  impl_->ForgetOrder();
  return Append<DeviceTaskId>(impl_->model.device_tasks, Printable(name));
}

RootTaskId TaskGraph::AddRootTask(DeviceTaskId device_task, std::string_view name) {
  Model& model = impl_->model;
  const auto parent = impl_->Require(device_task, model.device_tasks, "AddRootTask", "device task");
  if (!parent) return {};
  return Append<RootTaskId>(model.roots, Model::Root{Printable(name), *parent});
}

TaskId TaskGraph::AddLeafTask(RootTaskId root_task, std::string_view name, Location where) {
  const auto root = impl_->Require(root_task, impl_->model.roots, "AddLeafTask", "root task");
  return root ? impl_->AddTask(name, where, root) : TaskId{};
}

void TaskGraph::AddSuccessors(TaskId task, const std::vector<TaskId>& successors) {
  impl_->ForgetOrder();
  std::vector<Model::Task>& tasks = impl_->model.tasks;
  const auto from = impl_->Require(task, tasks, "AddSuccessors", "task");
  for (const TaskId successor : successors) {
    const auto to = impl_->Require(successor, tasks, "AddSuccessors", "task");
    if (from && to) tasks[*from].successors.push_back(*to);
  }
}

TileId TaskGraph::Read(TaskId task, TensorId tensor, Tile tile) {
  return impl_->AddUse("Read", Model::Use::Mode::kRead, task, tensor, std::move(tile));
}

TileId TaskGraph::Write(TaskId task, TensorId tensor, Tile tile) {
  return impl_->AddUse("Write", Model::Use::Mode::kWrite, task, tensor, std::move(tile));
}

TileId TaskGraph::AtomicAdd(TaskId task, TensorId tensor, Tile tile) {
  return impl_->AddUse("AtomicAdd", Model::Use::Mode::kAtomicAdd, task, tensor, std::move(tile));
}

void TaskGraph::SetTile(TileId id, Tile tile) {
  std::vector<Model::Use>& uses = impl_->model.uses;
  if (const auto use = impl_->Require(id, uses, "SetTile", "tile")) {
    uses[*use].tile = std::move(tile);
  }
}

Reach TaskGraph::Reaches(TaskId from, TaskId to) const {
  const auto source = IndexOf(from, impl_->model.tasks);
  const auto target = IndexOf(to, impl_->model.tasks);
  if (!source || !target || !impl_->mistake.empty()) return Reach::kInvalid;
  return impl_->Reaches(*source, *target) ? Reach::kYes : Reach::kNo;
}

Trace TaskGraph::ToTrace() const {
  const std::string name = "the task graph";
  if (!impl_->mistake.empty()) return Trace::Invalid(absl::StrCat(name, ": ", impl_->mistake));
  absl::StatusOr<std::string> bytes = graph::Encode(impl_->model);
  if (!bytes.ok()) return Trace::Invalid(absl::StrCat(name, ": ", bytes.status().message()));
  return Trace::FromBytes(*std::move(bytes), name);
}

TaskId TaskGraph::TaskOf(const Finding::Op& op) const {
  return op.index < impl_->model.tasks.size() ? static_cast<TaskId>(op.index + 1) : TaskId{};
}

}  // namespace racecheck
