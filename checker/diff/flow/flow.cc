#include "checker/diff/flow/flow.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "checker/diff/unit.h"
#include "common/status.h"
#include "geometry/range_map.h"
#include "trace/trace.pb.h"

namespace racecheck::checker::diff::flow {
namespace {

using geometry::Range;
using Kind = Node::Kind;

// An access with more runs of bytes than this counts as all that lies between them.
constexpr uint64_t kMaxRuns = 64;
// With fewer addends, every order gives the same sum.
constexpr uint32_t kAddendsThatRound = 3;

// False if `runs` is only their hull.
bool ListRuns(const trace::Access& access, uint64_t base, std::vector<Range>& runs) {
  Range hull = Range::Sized(base + access.offset, access.size);
  runs = {hull};
  bool is_exact = true;
  for (const auto& [count, stride] : access.dimensions) {
    if (count == 0) {
      runs.clear();
      return true;
    }
    (stride < 0 ? hull.begin : hull.end) += (count - 1) * stride;
    is_exact &= count <= kMaxRuns / runs.size();
    for (size_t i = 0, rows = runs.size(); is_exact && runs.size() < rows * count; ++i) {
      runs.push_back(Range::Sized(runs[i].begin + stride, access.size));
    }
  }
  if (!is_exact) runs = {hull};
  return is_exact;
}

bool IsWrite(const trace::Access& access) { return access.mode != trace::Mode::kRead; }

Value ValueOf(const v1::Value& stored) {
  Value value = {stored.size(), stored.digest(), stored.on_host(), stored.approximate()};
  for (const v1::Value::Row& row : stored.row()) {
    value.rows.push_back({row.request(), row.digest(), row.size()});
  }
  return value;
}

// The host may have changed such bytes unseen, so only their digest says where they are from.
bool IsUploadOf(const Node& reader, const Node& writer) {
  const bool is_on_host =
      writer.kind == Kind::kHostWrites ||
      (!writer.computes() && std::ranges::any_of(writer.writes, &Value::on_host));
  return reader.kind == Kind::kCopies && is_on_host;
}

class Builder {
 public:
  Builder(Survey& run, Words& words) : run_(run), words_(words) {}

  size_t size() const { return flow_.nodes.size(); }
  bool is_too_large() const { return size() > kMaxNodes || sources_ > kMaxSources; }

  absl::Status Add(const ListedOp& listed) {
    const trace::Op& op = *listed.op;
    Whole& whole = wholes_[listed.info.id.process];
    if (!op.effect.empty()) {
      RETURN_IF_ERROR(AddNode(listed));
      whole = {op.part_of, Last()};
      AddAccesses(listed, Last());
    } else if (op.part_of != 0 && op.part_of == whole.number) {
      AddAccesses(listed, whole.node);
    } else if (listed.names->origins[op.site].host_access) {
      AddHostAccess(listed);
    }
    return absl::OkStatus();
  }

  Flow Finish() && {
    LinkHandOvers();
    for (NodeId id = 0; id < size(); ++id) {
      Node& node = flow_.nodes[id];
      if (node.computes() && node.is_hashed) MarkSourcesUsed(id);
      if (std::ranges::none_of(node.writes, &Value::on_host)) continue;
      flow_.has_host_results |= node.computes();
      if (node.computes()) continue;
      flow_.ForEachProducer(id, nullptr, [&](NodeId producer) {
        node.is_read_back |= flow_.nodes[producer].computes();
      });
      flow_.has_host_results |= node.is_read_back;
    }
    return std::move(flow_);
  }

 private:
  // A kernel whose phases may follow.
  struct Whole {
    uint64_t number = 0;
    NodeId node = 0;
  };

  NodeId Last() const { return static_cast<NodeId>(size() - 1); }

  Node& NewNode(const ListedOp& listed, Kind kind) {
    return flow_.nodes.emplace_back(Node{listed.info,
                                         words_.Of(run_.catalog.site(listed.info.site)),
                                         words_.Intern(ConfigOf(*listed.op)), kind});
  }

  absl::Status AddNode(const ListedOp& listed) {
    const std::string_view bytes = listed.op->effect;
    if (!effect_.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return InvalidInput("the `effect` of op ", listed.info.id.position, " is damaged");
    }
    const Kind kind = effect_.kind() == v1::Effect::COPIES  ? Kind::kCopies
                      : effect_.kind() == v1::Effect::FILLS ? Kind::kFills
                                                            : Kind::kComputes;
    Node& node = NewNode(listed, kind);
    node.is_hashed = effect_.hashed();
    node.may_take_tickets = effect_.takes_tickets();
    node.may_sum_floats = effect_.sums_floats();
    node.crosses_devices = kind == Kind::kCopies && !listed.op->calls.empty();
    for (const v1::Value& value : effect_.value()) {
      (value.written() ? node.writes : node.reads).push_back(ValueOf(value));
    }
    return absl::OkStatus();
  }

  void AddHostAccess(const ListedOp& listed) {
    NewNode(listed, Kind::kHostWrites);
    AddAccesses(listed, Last());
    for (const NodeId source : flow_.nodes.back().sources) {
      flow_.nodes[source].is_read_by_host = flow_.nodes[source].computes();
    }
    if (std::ranges::none_of(listed.accesses, IsWrite)) flow_.nodes.pop_back();
  }

  void AddAccesses(const ListedOp& listed, NodeId id) {
    Node& node = flow_.nodes[id];
    std::optional<uint32_t> device;
    for (const bool writes : {false, true}) {
      for (const trace::Access& access : listed.accesses) {
        if (access.mode != (writes ? trace::Mode::kRead : trace::Mode::kWrite)) {
          AddAccess(access, *listed.names, writes, id);
        }
        node.sums_floats |= access.atomic.addends >= kAddendsThatRound &&
                            access.atomic.type >= v1::F16 && access.atomic.type <= v1::F64;
        const Buffer* buffer = listed.names->BufferOf(access);
        if (node.kind != Kind::kCopies || buffer == nullptr || !buffer->info.device) continue;
        node.crosses_devices |= device && device != buffer->info.device;
        device = buffer->info.device;
      }
    }
  }

  void AddAccess(const trace::Access& access, const Names& names, bool writes, NodeId id) {
    Node& node = flow_.nodes[id];
    const auto [space, base] = names.OriginOf(access);
    geometry::RangeMap<NodeId>& writers = writers_[{node.op.id.process, space.number}];
    const bool is_exact =
        ListRuns(access, static_cast<uint64_t>(base), runs_) && !access.approximate;
    std::optional<NodeId> last;
    for (const Range run : runs_) {
      writers.ForEach(run, [&](Range, NodeId writer) {
        if (writer == id || std::exchange(last, writer) == writer) return;
        ++sources_;
        if (!writes && !IsUploadOf(node, flow_.nodes[writer])) node.sources.push_back(writer);
        if (writes && !is_exact) node.underneath.push_back(writer);
      });
      if (writes) writers.Assign(run, id);
    }
  }

  // Bytes that go through pageable memory or to another process come back under their digest.
  void LinkHandOvers() {
    absl::flat_hash_map<uint64_t, std::vector<NodeId>> sent;
    for (NodeId id = 0; id < size(); ++id) {
      const Node& node = flow_.nodes[id];
      if (node.kind != Kind::kCopies || node.sources.empty()) continue;
      for (const Value& value : node.crosses_devices ? node.reads : node.writes) {
        if (node.crosses_devices || value.on_host) sent[value.digest].push_back(id);
      }
    }
    for (NodeId id = 0; id < size(); ++id) {
      Node& node = flow_.nodes[id];
      if (node.kind != Kind::kCopies || (!node.sources.empty() && !node.crosses_devices)) continue;
      for (const Value& value : node.writes) {
        const auto found = sent.find(value.digest);
        if (found == sent.end()) continue;
        const auto later = std::ranges::lower_bound(found->second, id);
        const NodeId sender = later == found->second.begin() ? *later : later[-1];
        const OpInfo& from = flow_.nodes[sender].op;
        if (sender > id && from.id.process == node.op.id.process && !node.crosses_devices) continue;
        node.sources.push_back(sender);
        node.crosses_devices |= from.device != node.op.device;
      }
    }
  }

  void MarkSourcesUsed(NodeId reader) {
    std::vector<NodeId> open = flow_.nodes[reader].sources;
    while (!open.empty()) {
      Node& node = flow_.nodes[open.back()];
      open.pop_back();
      if (std::exchange(node.is_used, true)) continue;
      open.insert(open.end(), node.underneath.begin(), node.underneath.end());
      if (node.kind != Kind::kCopies) continue;
      open.insert(open.end(), node.sources.begin(), node.sources.end());
    }
  }

  Survey& run_;
  Words& words_;
  Flow flow_;
  std::map<uint32_t, Whole> wholes_;  // By process.
  // By process and address space.
  std::map<std::pair<uint32_t, uint64_t>, geometry::RangeMap<NodeId>> writers_;
  size_t sources_ = 0;
  v1::Effect effect_;
  std::vector<Range> runs_;
};

}  // namespace

bool Node::has_equal_rows() const {
  return !writes.empty() && std::ranges::none_of(writes, [](const Value& value) {
    return value.rows.empty() || value.is_labelled();
  });
}

uint64_t Node::BytesWritten() const {
  uint64_t bytes = 0;
  for (const Value& value : writes) bytes += value.size;
  return bytes;
}

// Most values are read whole, as they were written. One that is not may come from any source that
// is not the writer of another.
std::vector<NodeId> Flow::SourcesOf(const Node& reader, const Value& read) const {
  std::vector<NodeId> whole;
  std::vector<NodeId> partial;
  for (const NodeId source : reader.sources) {
    const auto has_written = [&](const Value& value) {
      return std::ranges::count(nodes[source].writes, value.digest, &Value::digest) != 0;
    };
    if (has_written(read)) whole.push_back(source);
    if (std::ranges::none_of(reader.reads, has_written)) partial.push_back(source);
  }
  return whole.empty() ? partial : whole;
}

void Flow::ForEachProducer(NodeId reader, const Value* read,
                           const std::function<void(NodeId)>& visit) const {
  // A long history of partial writes would make each reader's search as long.
  constexpr size_t kMaxUnderneath = 256;
  std::vector<NodeId> open =
      read == nullptr ? nodes[reader].sources : SourcesOf(nodes[reader], *read);
  absl::flat_hash_set<NodeId> seen;
  for (size_t i = 0, most = open.size() + kMaxUnderneath; i < open.size(); ++i) {
    const NodeId id = open[i];
    if (!seen.insert(id).second) continue;
    const Node& node = nodes[id];
    if (open.size() < most) open.insert(open.end(), node.underneath.begin(), node.underneath.end());
    if (node.kind != Kind::kCopies || node.sources.empty()) {
      visit(id);
      continue;
    }
    open.insert(open.end(), node.sources.begin(), node.sources.end());
  }
}

absl::StatusOr<std::optional<Flow>> ReadFlow(Survey& run, Words& words) {
  Builder builder(run, words);
  RunReader reader(run);
  while (const ListedOp* listed = reader.Next()) {
    RETURN_IF_ERROR(builder.Add(*listed));
    if (builder.is_too_large()) return std::nullopt;
  }
  RETURN_IF_ERROR(reader.status());
  return std::move(builder).Finish();
}

}  // namespace racecheck::checker::diff::flow
