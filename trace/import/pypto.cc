// LowerPypto. Each device task gets memory of its own, because the files give no order between
// them.
#include "trace/import/pypto.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "trace/limits.h"

namespace racecheck::trace {
namespace {

using pypto::Operand;
using pypto::Range;
using Shape = std::vector<uint64_t>;

constexpr int64_t kHub = 4;
constexpr int64_t kMixedHub = 6;
constexpr uint64_t kMaxBytes = uint64_t{1} << 62;

// Nothing past kMaxBytes.
std::optional<uint64_t> Product(const Shape& shape) {
  uint64_t product = 1;
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(product, extent, &product) || product > kMaxBytes)
      return std::nullopt;
  }
  return product;
}

// The shape that holds the operand's box.
Shape Reach(const Operand& operand) {
  Shape reach = operand.tensor_shape;
  reach.resize(operand.shape.size());
  for (size_t k = 0; k < reach.size(); ++k) {
    reach[k] = std::max(
        reach[k], std::min(operand.offset[k], kMaxBytes) + std::min(operand.shape[k], kMaxBytes));
  }
  return reach;
}

// Known only if the tensor's shape is, and fills its bytes evenly.
std::optional<uint64_t> ElementBytes(const Operand& operand) {
  const uint64_t bytes = operand.tensor.end - operand.tensor.begin;
  const uint64_t elements = Product(operand.tensor_shape).value_or(0);
  if (operand.tensor_shape.size() != operand.shape.size() || elements == 0 || bytes % elements != 0)
    return std::nullopt;
  return bytes / elements;
}

bool IsKnown(const Operand& operand) {
  if (!operand.concrete || operand.tensor.end <= operand.tensor.begin ||
      operand.tensor.end > kMaxBytes || operand.shape.size() > kMaxDimensions) {
    return false;
  }
  Shape bytes = Reach(operand);
  bytes.push_back(ElementBytes(operand).value_or(1));
  return Product(bytes).has_value();
}

// The operand's box in a row-major tensor of this shape.
TaskGraph::Touch Box(const Operand& operand, const Shape& tensor, uint64_t element_bytes) {
  TaskGraph::Touch touch{.size = element_bytes};
  uint64_t stride = element_bytes;
  for (size_t k = tensor.size(); k-- > 0; stride *= tensor[k]) {
    touch.offset += operand.offset[k] * stride;
    if (k + 1 == tensor.size()) {
      touch.size *= operand.shape[k];
    } else if (operand.shape[k] > 1) {
      touch.dimensions.push_back({operand.shape[k], static_cast<int64_t>(stride)});
    }
  }
  return touch;
}

struct Use {
  Index node = 0;
  Mode mode = Mode::kRead;
  const Operand* operand = nullptr;
};

// The operands of one device task that see one tensor in one way.
struct View {
  Range range;
  std::vector<Use> uses;
  bool meets_another = false;
};

using Leaves = std::map<pypto::LeafId, std::pair<Index, const pypto::LeafTask*>>;

// A task's reads come before its writes, so a file that ends in a read may be cut. That matters
// only if the task is unordered with another.
bool MayHaveLostWrites(pypto::LeafId last, const Leaves& leaves) {
  if (!leaves.at(last).second->writes.empty()) return false;
  std::map<pypto::LeafId, std::vector<pypto::LeafId>> successors;
  std::map<pypto::LeafId, std::vector<pypto::LeafId>> predecessors;
  for (const auto& [id, leaf] : leaves) {
    successors[id] = leaf.second->successors;
    for (const pypto::LeafId next : leaf.second->successors) predecessors[next].push_back(id);
  }
  std::set<pypto::LeafId> ordered = {last};
  for (auto* edges : {&successors, &predecessors}) {
    for (std::vector<pypto::LeafId> open = {last}; !open.empty();) {
      const pypto::LeafId id = open.back();
      open.pop_back();
      for (const pypto::LeafId other : (*edges)[id]) {
        if (ordered.insert(other).second) open.push_back(other);
      }
    }
  }
  return ordered.size() < leaves.size();
}

class Lowering {
 public:
  explicit Lowering(const PyptoRun& run) : run_(run) {}

  TaskGraph Run() && {
    const bool has_regions = run_.has_access_file || !run_.logged_operands.empty();
    if (run_.topology_file.empty()) graph_.AddGap("dyn_topo.txt is missing, so no edge is known");
    if (run_.cut_topology_line) {
      graph_.AddGap("dyn_topo.txt may be cut inside its last successor",
                    absl::StrCat("line ", *run_.cut_topology_line, " has no line end"));
    }
    if (!has_regions) {
      graph_.AddGap(
          "dep_verify_dump/mem_rawtensor_access.csv is missing, and no log has LActIncast or "
          "LActOutcast records, so no region is known");
    }
    if (!run_.has_access_file) {
      for (const auto& [kind, example] : run_.log_gaps) graph_.AddGap(kind, example);
    }
    for (const auto& [number, device_task] : run_.launch.device_tasks)
      AddDeviceTask(number, device_task, has_regions && !run_.topology_file.empty());
    for (const auto& [site, counts] : row_counts_) {
      const size_t most = std::ranges::max(counts, {}, &RowCount::rows).rows;
      for (const auto& [key, rows] : counts) {
        if (rows == 0) {
          graph_.AddGap("the access file has no row for a task", key.Name());
        } else if (rows < most && key == run_.last_with_row) {
          graph_.AddGap("the access file's last task has fewer rows than others of its leaf",
                        key.Name());
        }
      }
    }
    return std::move(graph_);
  }

 private:
  struct RowCount {
    LeafKey key;
    size_t rows = 0;
  };

  // The instances of a compiled root share its sites.
  Index SiteOf(const LeafKey& key, const pypto::RootTask& root) {
    const auto [entry, added] = sites_.try_emplace({root.root, key.call});
    if (!added) return entry->second;
    const std::string name =
        absl::StrCat("root ", root.root ? absl::StrCat(*root.root) : "_", " leaf ", key.call);
    const auto line = run_.topology_lines.find(key);
    return entry->second = graph_.AddSite(
               {.name = name,
                .file = run_.topology_file,
                .line = line == run_.topology_lines.end() ? 0 : line->second,
                .function = root.name,
                .scopes = {{"", "make {} a successor of " + name}},
                .doubt = "a tensor's layout is unknown and its bytes are viewed in more than one "
                         "way, so all of it counts as touched"});
  }

  void AddDeviceTask(uint32_t number, const pypto::DeviceTask& device_task, bool with_regions) {
    Leaves leaves;
    for (const auto& [instance, root] : device_task.roots) {
      const std::string place = absl::StrCat("device task ", number, ", root instance ", instance);
      for (const auto& [call, leaf] : root.leaves) {
        const LeafKey key{number, instance, call};
        const Index node = graph_.Add(SiteOf(key, root), place);
        leaves[{instance, call}] = {node, &leaf};
        if (with_regions) AddOperands(key, leaf, node);
        if (with_regions && run_.has_access_file) CountRows(key, root, leaf);
      }
    }
    for (const auto& [id, leaf] : leaves) {
      for (const pypto::LeafId& next : leaf.second->successors)
        graph_.Order(leaf.first, leaves.at(next).first);
    }
    if (const std::optional<LeafKey>& last = run_.last_with_row;
        with_regions && last && last->device_task == number &&
        MayHaveLostWrites({last->instance, last->call}, leaves)) {
      graph_.AddGap("the access file ends before its last task has written anything", last->Name());
    }
    AddViews(number);
  }

  static bool IsHub(const pypto::LeafTask& leaf) {
    return leaf.core_type == kHub || leaf.core_type == kMixedHub;
  }

  void CountRows(const LeafKey& key, const pypto::RootTask& root, const pypto::LeafTask& leaf) {
    if (IsHub(leaf) || !run_.topology_lines.contains(key)) return;
    row_counts_[SiteOf(key, root)].push_back({key, leaf.reads.size() + leaf.writes.size()});
  }

  void AddOperands(const LeafKey& key, const pypto::LeafTask& leaf, Index node) {
    if (!run_.topology_lines.contains(key)) {
      if (!leaf.reads.empty() || !leaf.writes.empty())
        graph_.AddGap("a leaf with operands is not in dyn_topo.txt", key.Name());
      return;
    }
    if (!run_.has_access_file && !IsHub(leaf) && !run_.logged_operands.contains(key))
      graph_.AddGap("the log does not give a leaf's operands", key.Name());
    for (const Mode mode : {Mode::kRead, Mode::kWrite}) {
      for (const Operand& operand : mode == Mode::kRead ? leaf.reads : leaf.writes) {
        if (operand.concrete && std::ranges::count(operand.shape, 0) > 0) continue;
        if (!IsKnown(operand)) {
          graph_.AddGap("an operand's address or extent is unknown", key.Name());
          continue;
        }
        View& view = views_[{operand.tensor, operand.shape.size(), operand.tensor_shape}];
        view.range = operand.tensor;
        view.uses.push_back({node, mode, &operand});
      }
    }
  }

  void AddViews(uint32_t device_task) {
    View* furthest = nullptr;
    for (auto& [key, view] : views_) {
      if (furthest != nullptr && view.range.begin < furthest->range.end)
        view.meets_another = furthest->meets_another = true;
      if (furthest == nullptr || view.range.end > furthest->range.end) furthest = &view;
    }
    std::map<Range, Index> tensors;
    for (const auto& [key, view] : views_) {
      const auto [tensor, added] = tensors.try_emplace(view.range);
      const std::string name = absl::StrCat("tensor at 0x", absl::Hex(view.range.begin));
      const Operand& first = *view.uses.front().operand;
      const std::optional<uint64_t> element_bytes = ElementBytes(first);
      if (added) {
        TaskGraph::Buffer buffer = {.name = name,
                                    .size = view.range.end - view.range.begin,
                                    .space = absl::StrCat("device task ", device_task),
                                    .base = view.range.begin};
        if (element_bytes.value_or(0) != 0) {
          buffer.unit = "element";
          buffer.unit_bytes = *element_bytes;
          buffer.shape.assign(first.tensor_shape.begin(), first.tensor_shape.end());
        }
        tensor->second = graph_.AddBuffer(std::move(buffer));
      }
      if (element_bytes) {
        AddBoxes(view, tensor->second, first.tensor_shape, *element_bytes);
      } else {
        AddWithoutLayout(view, name, tensor->second);
      }
    }
    views_.clear();
  }

  void AddBoxes(const View& view, Index buffer, const Shape& shape, uint64_t element_bytes) {
    for (const Use& use : view.uses) {
      TaskGraph::Touch touch = Box(*use.operand, shape, element_bytes);
      touch.mode = use.mode;
      touch.buffer = buffer;
      graph_.AddTouch(use.node, std::move(touch));
    }
  }

  // The boxes can be compared with each other, in a stand-in tensor that holds them all. Against
  // any other view of those bytes, each may touch the whole tensor.
  void AddWithoutLayout(const View& view, const std::string& name, Index tensor) {
    Shape shape(view.uses.front().operand->shape.size());
    for (const Use& use : view.uses) {
      const Shape reach = Reach(*use.operand);
      for (size_t k = 0; k < shape.size(); ++k) shape[k] = std::max(shape[k], reach[k]);
    }
    const uint64_t bytes = view.range.end - view.range.begin;
    const std::optional<uint64_t> elements = Product(shape);
    const bool fits_one_layout = elements && *elements / 2 <= bytes;  // No type is below 4 bits.
    if (fits_one_layout) {
      const Index boxes =
          graph_.AddBuffer({.name = name, .size = *elements, .unit = "element", .unit_bytes = 1});
      AddBoxes(view, boxes, shape, 1);
    }
    if (fits_one_layout && !view.meets_another) return;
    for (const Use& use : view.uses)
      graph_.AddTouch(use.node, {use.mode, tensor, 0, bytes, {}, /*approximate=*/true});
  }

  const PyptoRun& run_;
  TaskGraph graph_;
  std::map<std::pair<std::optional<int64_t>, uint32_t>, Index> sites_;
  std::map<Index, std::vector<RowCount>> row_counts_;  // By site.
  // Of the device task that is being added, by range, rank and shape.
  std::map<std::tuple<Range, size_t, Shape>, View> views_;
};

}  // namespace

TaskGraph LowerPypto(const PyptoRun& run) { return Lowering(run).Run(); }

}  // namespace racecheck::trace
