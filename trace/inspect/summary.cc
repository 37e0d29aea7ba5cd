#include "trace/inspect/summary.h"

#include <span>

#include "absl/strings/str_cat.h"
#include "common/ids.h"
#include "common/status.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

// `weight` is 1, or -1 to take accesses back.
void CountAccesses(std::span<const Access> accesses, int weight, OpCounts& counts) {
  for (const Access& access : accesses) {
    counts.accesses_by_mode[static_cast<size_t>(access.mode)] += weight;
    if (access.approximate) counts.approximate_accesses += weight;
  }
}

void Add(const OpCounts& more, OpCounts& counts) {
  counts.ops += more.ops;
  counts.opaque += more.opaque;
  counts.approximate_accesses += more.approximate_accesses;
  for (size_t i = 0; i < more.by_action.size(); ++i) counts.by_action[i] += more.by_action[i];
  for (size_t i = 0; i < more.accesses_by_mode.size(); ++i) {
    counts.accesses_by_mode[i] += more.accesses_by_mode[i];
  }
}

class Counter final : public Declarations {
 public:
  explicit Counter(Summary& summary) : summary_(summary) {}

  void OnQueue(QueueIndex index, const v1::Queue& queue) override {
    ++summary_.queues;
    if (queue.has_device()) summary_.devices.insert(queue.device());
    const std::string name = absl::StrCat(
        queue.name().empty() ? absl::StrCat("queue ", queue.id()) : queue.name(),
        queue.has_device() ? absl::StrCat(" (device ", queue.device(), ")") : " (host)");
    queue_ops_.Grown(index) = &summary_.listed_ops_by_queue_name[name];
  }

  void OnSite(SiteIndex index, const v1::Site& site) override {
    ++summary_.sites;
    site_ops_.Grown(index) = &summary_.listed_ops_by_site_name[site.name()];
  }

  void OnBuffer(BufferIndex /*index*/, const Buffer& buffer) override {
    ++summary_.buffers;
    if (buffer.device) summary_.devices.insert(*buffer.device);
  }

  void OnGraph(GraphIndex index, const Graph& graph) override {
    ++summary_.launched_graphs;
    OpCounts counts;
    for (const Op& op : graph.ops) Count(op, counts);
    graphs_.Grown(index) = {graph.ops, counts};
  }

  void OnLayerPlan(const v1::LayerPlan& /*plan*/) override { ++summary_.layer_plans; }
  void OnDevice(const v1::Device& device) override { summary_.devices.insert(device.number()); }
  void OnGap(std::string_view /*reason*/) override { ++summary_.gaps; }

  void OnListedOp(const Op& op) {
    ++summary_.listed_ops;
    ++*site_ops_[op.site];
    if (op.queue != kNoQueue) ++*queue_ops_[op.queue];
    Count(op, summary_.run);
  }

 private:
  struct CountedGraph {
    std::span<const Op> ops;
    OpCounts counts;
  };

  void Count(const Op& op, OpCounts& counts) const {
    ++counts.ops;
    ++counts.by_action[static_cast<size_t>(op.action)];
    if (op.opaque) ++counts.opaque;
    CountAccesses(op.accesses, 1, counts);
    if (op.action != Action::kLaunch) return;
    const CountedGraph& graph = graphs_[op.graph()];
    Add(graph.counts, counts);
    for (const Patch& patch : op.patches) {
      CountAccesses(graph.ops[patch.position].accesses, -1, counts);
      CountAccesses(patch.accesses, 1, counts);
    }
  }

  Summary& summary_;
  // They point into the summary's maps.
  IdVector<QueueIndex, uint64_t*> queue_ops_;
  IdVector<SiteIndex, uint64_t*> site_ops_;
  IdVector<GraphIndex, CountedGraph> graphs_;
};

}  // namespace

absl::StatusOr<Summary> Summarize(const Input& input) {
  Summary summary;
  Counter counter(summary);
  ASSIGN_OR_RETURN(const std::unique_ptr<Reader> opened, Reader::Open(input, counter));
  Reader& reader = *opened;
  while (const Op* op = reader.Next()) counter.OnListedOp(*op);
  RETURN_IF_ERROR(reader.status());
  summary.header = reader.header();
  summary.cut = reader.cut();
  return summary;
}

}  // namespace racecheck::trace
