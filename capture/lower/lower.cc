#include "capture/lower/lower.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "capture/lower/process.h"
#include "common/dcheck.h"
#include "common/status.h"

namespace racecheck::lower {
namespace {

void LowerOldest(Node& node) {
  node.held.front()->LowerNext();
  node.held.pop_front();
}

}  // namespace

Lowering::Lowering(Options options, SinkFor sink_for)
    : options_(std::move(options)), sink_for_(std::move(sink_for)), job_(std::make_unique<Job>()) {}

Lowering::~Lowering() = default;

uint32_t Lowering::AddLog(const std::string& node) {
  auto own = std::ranges::find(nodes_, node, &Node::name);
  if (own == nodes_.end()) {
    own = nodes_.insert(own, std::make_unique<Node>(nodes_.size(), node));
  }
  processes_.push_back(
      std::make_unique<Process>(*job_, **own, options_, processes_.size(), sink_for_));
  (*own)->processes.push_back(processes_.back().get());
  return processes_.size() - 1;
}

void Lowering::Add(uint32_t log, log::Record record) {
  DCHECK(log < processes_.size());
  is_out_of_memory_ |= options_.memory_is_short != nullptr && options_.memory_is_short->load();
  Node& node = processes_[log]->node();
  Lookahead& lookahead = processes_[log]->lookahead();
  const bool shared = lookahead.facts().shares;
  if (is_out_of_memory_ || (lacks_records_ && shared)) return;
  lookahead.Push(std::move(record));
  if (lookahead.facts().shares && !shared) {
    if (lacks_records_) return;
    ++node.sharers;
  }
  // Processes that share nothing cannot race, so their luck must not soften each other's findings.
  while (node.sharers > 1 && node.observers < node.processes.size()) {
    node.processes[node.observers++]->threads().ObserveWith(node.observed);
  }
  node.held.push_back(processes_[log].get());
  LowerWhatIsDecided();
}

bool Lowering::IsDecided(const Node& node) const {
  if (node.held.empty()) return false;
  const Lookahead& oldest = node.held.front()->lookahead();
  return node.held.size() > options_.max_held_records || oldest.IsDecided() ||
         (oldest.Oldest().header.time_ns < hurried_until_ns_ && oldest.CanBeHurried());
}

bool Lowering::IsBlocked(const Node& node) const {
  return nodes_.size() > 1 && !node.held.empty() && node.held.front()->AwaitsAnotherNode();
}

bool Lowering::IsBlocked(uint32_t log) const { return IsBlocked(processes_[log]->node()); }

void Lowering::EndNode(uint32_t log) {
  for (Process* process : processes_[log]->node().processes) process->lookahead().End();
  LowerWhatIsDecided();
}

void Lowering::Unblock(uint32_t log) {
  DCHECK(IsBlocked(log));
  LowerOldest(processes_[log]->node());
  LowerWhatIsDecided();
}

void Lowering::LowerWhatIsDecided() {
  for (bool may_unblock = true; std::exchange(may_unblock, false);) {
    for (const std::unique_ptr<Node>& node : nodes_) {
      while (IsDecided(*node) && !IsBlocked(*node)) {
        LowerOldest(*node);
        may_unblock = nodes_.size() > 1;
      }
    }
  }
}

void Lowering::Hurry(uint64_t time_ns) {
  hurried_until_ns_ = time_ns;
  LowerWhatIsDecided();
}

void Lowering::Flush() {
  for (const auto& process : processes_) process->Flush();
}

bool Lowering::WasUpset() {
  uint64_t upsets = 0;
  for (const auto& process : processes_) upsets += process->upsets();
  return std::exchange(upsets_, upsets) != upsets;
}

void Lowering::Rest() { job_->symbolizer.Rest(); }

absl::Status Lowering::Finish(Ending ending) {
  if (processes_.empty()) AddLog();
  for (const auto& process : processes_) process->lookahead().End();
  LowerWhatIsDecided();
  for (uint32_t log = 0; log < processes_.size(); ++log) {
    while (IsBlocked(log)) Unblock(log);
  }
  std::vector<std::string> gaps = options_.gaps;
  for (const std::string& gap : ending.gaps) {
    if (std::ranges::count(gaps, gap) == 0) gaps.push_back(gap);
  }
  if (is_out_of_memory_) gaps.emplace_back("the memory budget was reached before the last calls");
  if (ending.order.empty()) {
    ending.order.resize(processes_.size());
    std::iota(ending.order.begin(), ending.order.end(), 0);
  }
  std::vector<Process*> traced;
  bool has_gpu_calls = false;
  for (const uint32_t log : ending.order) {
    Process& process = *processes_[log];
    if (process.has_trace()) traced.push_back(&process);
    has_gpu_calls |= process.lookahead().facts().has_gpu_calls;
    if (nodes_.size() == 1) continue;
    process.remarks().Note(absl::StrCat("the devices of `", process.node().name,
                                        "` are numbered from ",
                                        process.node().number * Devices::kNumbersPerNode));
  }
  if (!has_gpu_calls && !lacks_records_ && !is_out_of_memory_) gaps.push_back(ending.no_calls_gap);
  if (traced.empty()) traced.push_back(processes_.front().get());
  for (uint32_t i = 0; i < traced.size(); ++i) {
    RETURN_IF_ERROR(traced[i]->Finish(i, traced.size(), std::exchange(gaps, {})));
  }
  Rest();
  return absl::OkStatus();
}

}  // namespace racecheck::lower
