#include "trace/import/msccl.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "trace/import/msccl_algorithm.h"

namespace racecheck::trace {
namespace {

using msccl::Algorithm;
using msccl::Block;
using msccl::kInput;
using msccl::kOutput;
using msccl::kScratch;
using msccl::Step;

// One step, and what the graph has for it.
struct Entry {
  uint32_t rank = 0;
  uint32_t block = 0;
  uint32_t number = 0;
  const Step* step = nullptr;
  Index site = 0;
  Index node = 0;  // In the layout that is being added.
};

struct Connection {
  std::vector<const Entry*> sends;
  std::vector<const Entry*> receives;
};

class Importer {
 public:
  explicit Importer(const Source& source)
      : source_(source), algorithm_(msccl::ReadAlgorithm(source)) {}

  TaskGraph Run() && {
    ListSteps();
    ListConnections();
    if (algorithm_.in_place) AddLayout(true);
    if (algorithm_.out_of_place) AddLayout(false);
    return std::move(graph_);
  }

 private:
  void ListSteps() {
    for (uint32_t rank = 0; rank < algorithm_.ranks.size(); ++rank) {
      std::vector<std::vector<Entry>>& blocks = entries_.emplace_back();
      for (const Block& block : algorithm_.ranks[rank].blocks) {
        const auto id = static_cast<uint32_t>(blocks.size());
        std::vector<Entry>& entries = blocks.emplace_back();
        for (uint32_t number = 0; number < block.steps.size(); ++number) {
          Entry& entry = entries.emplace_back(Entry{rank, id, number, &block.steps[number]});
          entry.site = graph_.AddSite(SiteOf(entry));
        }
        for (Entry& entry : entries) in_lockstep_.push_back(&entry);
      }
    }
    std::ranges::stable_sort(in_lockstep_, {}, &Entry::number);
  }

  TaskGraph::Site SiteOf(const Entry& entry) const {
    std::string remedy = absl::StrCat("give {} the dependency depid=\"", entry.block, "\" deps=\"",
                                      entry.number, "\"");
    if (!entry.step->publishes) {
      absl::StrAppend(&remedy, ", and set hasdep=\"1\" on block ", entry.block, " step ",
                      entry.number);
    }
    return {.name = absl::StrCat("rank ", entry.rank, " block ", entry.block, " step ",
                                 entry.number, " ", entry.step->type->name),
            .file = source_.name(),
            .line = entry.step->line,
            .scopes = {{absl::StrCat("rank ", entry.rank), remedy}}};
  }

  void ListConnections() {
    for (const Entry* entry : in_lockstep_) {
      const Block& block = algorithm_.ranks[entry->rank].blocks[entry->block];
      const auto join = [&](std::vector<const Entry*>& end, const char* verb) {
        if (!end.empty() && end.front()->block != entry->block) {
          source_.Reject(block.line, "block ", end.front()->block, " also ", verb,
                         " that rank on channel ", block.channel);
        }
        end.push_back(entry);
      };
      if (entry->step->type->sends)
        join(connections_[{entry->rank, *block.send_peer, block.channel}].sends, "sends to");
      if (entry->step->type->receives) {
        join(connections_[{*block.receive_peer, entry->rank, block.channel}].receives,
             "receives from");
      }
    }
    for (const auto& [key, connection] : connections_) {
      for (size_t i = 0; i < connection.sends.size(); ++i) {
        const Step& send = *connection.sends[i]->step;
        if (i == connection.receives.size()) {
          source_.Reject(send.line, "rank ", std::get<1>(key),
                         " has no step that receives this message, so the next call would get it");
        }
        if (const Step& receive = *connection.receives[i]->step; receive.count != send.count) {
          source_.Reject(send.line, "the step sends ", send.count,
                         " chunks, but its partner on line ", receive.line, " receives ",
                         receive.count);
        }
      }
    }
  }

  // By BufferKind. In place, the smaller of input and output is the rank's share of the larger.
  std::array<Index, 3> AddBuffers(uint32_t rank, bool in_place, const std::string& layout) {
    const std::string& collective = algorithm_.collective;
    const uint64_t loop = algorithm_.chunks_per_loop;
    const uint64_t ranks = algorithm_.ranks.size();
    std::array<uint64_t, 3> usual = {loop, loop, 0};
    if (collective == "allgather") usual[kInput] = loop / ranks;
    if (collective == "reducescatter") usual[kOutput] = loop / ranks;
    if (collective == "gather") usual[kOutput] = loop * ranks;
    if (collective == "scatter") usual[kInput] = loop * ranks;

    std::array<Index, 3> buffers{};
    for (const msccl::BufferKind kind : {kInput, kOutput, kScratch}) {
      TaskGraph::Buffer buffer{
          .name = absl::StrCat("rank ", rank, std::array{" input", " output", " scratch"}[kind]),
          .size = algorithm_.ranks[rank].chunks[kind],
          .unit = "chunk",
          .unit_bytes = 1,
          .uninitialized = kind == kScratch || (kind == kOutput && !in_place)};
      if (buffer.size == 0) buffer.size = usual[kind];
      if (in_place && kind != kScratch) {
        buffer.space = absl::StrCat("rank ", rank, " ", layout);
        if (usual[kind] < usual[kind == kInput ? kOutput : kInput])
          buffer.base = rank * usual[kind];
      }
      buffers[kind] = graph_.AddBuffer(std::move(buffer));
    }
    return buffers;
  }

  void AddLayout(bool in_place) {
    const std::string layout = in_place ? "in place" : "out of place";
    std::vector<std::array<Index, 3>> buffers;
    std::vector<std::vector<Index>> queues(entries_.size());
    for (uint32_t rank = 0; rank < entries_.size(); ++rank) {
      buffers.push_back(AddBuffers(rank, in_place, layout));
      for (size_t block = 0; block < entries_[rank].size(); ++block)
        queues[rank].push_back(graph_.AddQueue(absl::StrCat("block ", block), rank));
    }
    for (Entry* entry : in_lockstep_) {
      entry->node = graph_.Add(entry->site, layout, queues[entry->rank][entry->block]);
      AddTouches(*entry, buffers[entry->rank]);
    }
    for (const Entry* entry : in_lockstep_) AddDependency(*entry);
    for (const auto& [key, connection] : connections_) {
      const auto [from, to, channel] = key;
      for (size_t i = 0; i < connection.receives.size(); ++i) {
        if (i < connection.sends.size()) {
          graph_.Order(connection.sends[i]->node, connection.receives[i]->node);
        } else {
          graph_.WaitForever(connection.receives[i]->node,
                             absl::StrCat("message ", i, " from rank ", from, " to rank ", to,
                                          " on channel ", channel));
        }
      }
    }
  }

  void AddTouches(const Entry& entry, const std::array<Index, 3>& buffers) {
    const Step& step = *entry.step;
    const auto touch = [&](Mode mode, const msccl::Operand& operand) {
      graph_.AddTouch(entry.node, {mode, buffers[operand.buffer], operand.offset, step.count});
    };
    if (step.type->reads_source) touch(Mode::kRead, step.source);
    if (step.type->writes_destination)
      touch(step.type->reads_destination ? Mode::kReadWrite : Mode::kWrite, step.destination);
  }

  // A block publishes its progress only after a step with `hasdep`.
  void AddDependency(const Entry& entry) {
    const std::optional<msccl::Dependency>& dependency = entry.step->dependency;
    if (!dependency) return;
    const std::vector<Entry>& others = entries_[entry.rank][dependency->block];
    for (size_t i = dependency->step; i < others.size(); ++i) {
      if (others[i].step->publishes) return graph_.Order(others[i].node, entry.node);
    }
    graph_.WaitForever(entry.node,
                       absl::StrCat("hasdep on rank ", entry.rank, " block ", dependency->block,
                                    " step ", dependency->step, " or later"));
  }

  const Source& source_;
  const Algorithm algorithm_;
  TaskGraph graph_;
  std::vector<std::vector<std::vector<Entry>>> entries_;  // By rank, block and step.
  std::vector<Entry*> in_lockstep_;
  // By sender, receiver and channel.
  std::map<std::tuple<uint32_t, uint32_t, uint32_t>, Connection> connections_;
};

}  // namespace

TaskGraph ImportMsccl(const Source& source) { return Importer(source).Run(); }

}  // namespace racecheck::trace
