#include "trace/import/deps.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "trace/import/json.h"
#include "trace/limits.h"

namespace racecheck::trace {
namespace {

// With these, no address can overflow.
constexpr uint64_t kMaxAddress = uint64_t{1} << 62;
constexpr uint64_t kMaxElements = uint64_t{1} << 52;

// A type's name holds its bits: FLOAT32, BFLOAT16, UINT8, FP8E4M3FN.
uint64_t ElementBytes(const Json& type) {
  const std::string_view name = type.String();
  if (name == "BOOL") return 1;
  const std::string_view rest = name.substr(std::min(name.find_first_of("123456789"), name.size()));
  const uint64_t bits =
      ParseUnsigned(rest.substr(0, rest.find_first_not_of("0123456789"))).value_or(0);
  if (bits != 8 && bits != 16 && bits != 32 && bits != 64)
    type.Reject("the size of type ", Excerpt(name), " is unknown");
  return bits / 8;
}

Mode ModeOf(const Json& type) {
  const std::string& name = type.String();
  if (name == "INPUT") return Mode::kRead;
  if (name == "OUTPUT" || name == "OUTPUT_EXISTING") return Mode::kWrite;
  if (name == "INOUT" || name == "NO_DEP") return Mode::kReadWrite;
  type.Reject("unknown argument type ", Excerpt(name));
}

std::string PlaceOf(uint64_t task) {
  return absl::StrCat("ring ", task >> 32, ", task ", task & UINT32_MAX);
}

class Importer {
 public:
  explicit Importer(const Source& source) : source_(source), json_(Json::Parse(source)) {}

  TaskGraph Run() && {
    for (const Json& tensor : json_.ItemsOf("tensors")) AddTensor(tensor);
    AddUnlistedTasks();
    for (const Json& task : json_.ItemsOf("tasks")) AddTask(task);
    for (const Json& edge : json_["edges"].Items()) AddEdge(edge);
    if (!any_access_) graph_.AddGap("no task in deps.json lists a tensor, so no region is known");
    return std::move(graph_);
  }

 private:
  void AddTensor(const Json& tensor) {
    const uint64_t address = tensor["buffer_addr"].Unsigned(kMaxAddress);
    tensors_[tensor["tensor_id"].Unsigned()] = graph_.AddBuffer(
        {.name = absl::StrCat("tensor at 0x", absl::Hex(address)),
         .size = tensor["buffer_numel"].Unsigned(kMaxElements) * ElementBytes(tensor["dtype"]),
         .space = "device memory",
         .base = address});
  }

  // Tasks that run the same kernels share a site.
  Index AddNode(uint64_t id, const std::string& name, size_t line) {
    const auto [site, added] = sites_.try_emplace(name);
    if (added) {
      site->second = graph_.AddSite(
          {.name = name,
           .file = source_.name(),
           .line = line,
           .scopes = {{"", "make {} depend on " + name}},
           .doubt = "deps.json gives the views that a kernel is passed, not what it touches"});
    }
    return tasks_[id] = graph_.Add(site->second, PlaceOf(id));
  }

  void AddTask(const Json& task) {
    const uint64_t id = task["task_id"].Unsigned();
    if (tasks_.contains(id)) task["task_id"].Reject("a second task has id ", id);
    std::string name;
    for (const Json& kernel : task.ItemsOf("kernel_ids")) {
      if (kernel.Signed() >= 0)
        absl::StrAppend(&name, name.empty() ? "kernel " : "+", kernel.Signed());
    }
    const Index node = AddNode(id, name.empty() ? "no kernel" : name, task.line());
    if (!name.empty() && task.ItemsOf("args").empty()) {
      graph_.AddGap("deps.json lists no argument for a task", PlaceOf(id));
    }
    for (const Json& argument : task.ItemsOf("args")) AddArgument(node, argument);
  }

  void AddArgument(Index node, const Json& argument) {
    const Mode mode = ModeOf(argument["type"]);
    const Json* id = argument.Find("tensor_id");
    if (id == nullptr) {
      // The runtime allocates an OUTPUT itself, and makes whoever uses it follow this task.
      if (argument["type"].String() != "OUTPUT") {
        graph_.AddGap("an argument names no tensor",
                      absl::StrCat(source_.name(), ":", argument.line()));
      }
      return;
    }
    const auto tensor = tensors_.find(id->Unsigned());
    if (tensor == tensors_.end()) id->Reject("tensor ", id->Unsigned(), " is not in \"tensors\"");
    const uint64_t bytes = ElementBytes(argument["dtype"]);
    const std::span<const Json> shape = argument["shape"].Items();
    const std::span<const Json> strides = argument["strides"].Items();
    if (shape.size() != strides.size())
      argument.Reject("\"shape\" and \"strides\" differ in length");
    if (shape.size() > kMaxDimensions) argument.Reject("more than ", kMaxDimensions, " dimensions");
    TaskGraph::Touch touch{.mode = mode,
                           .buffer = tensor->second,
                           .offset = argument["start_offset"].Unsigned(kMaxElements) * bytes,
                           .size = bytes,
                           .approximate = true};
    for (size_t k = 0; k < shape.size(); ++k) {
      const uint64_t count = shape[k].Unsigned(kMaxElements);
      const uint64_t stride = strides[k].Unsigned(kMaxElements / std::max<uint64_t>(count, 1));
      touch.dimensions.push_back({count, static_cast<int64_t>(stride * bytes)});
    }
    graph_.AddTouch(node, std::move(touch));
    any_access_ = true;
  }

  // An edge may name a task that the list lacks. Those come first, so that none holds a task back.
  void AddUnlistedTasks() {
    std::set<uint64_t> known;
    for (const Json& task : json_.ItemsOf("tasks")) known.insert(task["task_id"].Unsigned());
    for (const Json& edge : json_["edges"].Items()) {
      for (const char* end : {"pred", "succ"}) {
        const uint64_t id = edge[end].Unsigned();
        if (known.contains(id)) continue;
        if (!tasks_.contains(id)) AddNode(id, "unlisted task", edge.line());
        // One that only ever creates tensors is taken for an allocation, which touches nothing.
        const Json* source = edge.Find("source");
        const bool creates =
            std::string_view(end) == "pred" && source != nullptr && source->String() == "creator";
        if (!creates)
          graph_.AddGap("an edge names a task that deps.json does not list", PlaceOf(id));
      }
    }
  }

  void AddEdge(const Json& edge) {
    bool waits = edge.Find("flags") == nullptr;
    for (const Json& flag : edge.ItemsOf("flags")) {
      if (flag.String() != "wait" && flag.String() != "retain")
        flag.Reject("unknown flag ", Excerpt(flag.String()));
      waits |= flag.String() == "wait";
    }
    if (waits) graph_.Order(tasks_[edge["pred"].Unsigned()], tasks_[edge["succ"].Unsigned()]);
  }

  const Source& source_;
  const Json json_;
  TaskGraph graph_;
  std::map<uint64_t, Index> tensors_;
  std::map<uint64_t, Index> tasks_;
  std::map<std::string, Index> sites_;
  bool any_access_ = false;
};

}  // namespace

TaskGraph ImportDeps(const Source& source) { return Importer(source).Run(); }

}  // namespace racecheck::trace
