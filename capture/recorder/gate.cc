#include "capture/recorder/gate.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "capture/recorder/backlog.h"
#include "capture/recorder/launcher.h"
#include "capture/recorder/schedule.h"
#include "capture/recorder/waits.h"

namespace racecheck::capture {
namespace {

// SplitMix64's finaliser. Unlike the standard distributions, it is the same everywhere.
uint64_t Scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return (x ^ x >> 31) + 0x9e3779b97f4a7c15;
}

}  // namespace

class Gate::Impl {
 public:
  Impl(Recorder& recorder, const GateOptions& options)
      : recorder_(recorder),
        path_(options.schedule.empty() && !options.seed ? ProcessEnvironment("RACECHECK_SCHEDULE")
                                                        : options.schedule),
        seed_(options.seed),
        host_(recorder.ThisThread()),
        backlog_(recorder),
        waits_([this](const Waits::Node& node, const Op& op) { OnAdded(node.number, op); },
               [this](const Waits::NodePtr& node) { OnReady(node); }) {
    if (scheduled() && !recorder.enabled()) Fail("a schedule needs a recorder that is on");
    if (path_.empty()) return;
    Result<std::vector<ScheduledOp>> schedule = ReadSchedule(path_);
    if (schedule.ok()) {
      entries_ = std::move(*schedule);
    } else {
      Fail(schedule.error().message);
    }
    for (size_t i = 0; i < entries_.size(); ++i) listed_[entries_[i].number].entry = i;
  }

  bool scheduled() const { return !path_.empty() || seed_; }
  const std::string& error() const { return error_; }

  void Record(Op op, Work work) {
    if (finished_) return;
    if (op.queue == kThisThread) op.queue = host_;
    const uint64_t index = op_count_++;
    const std::shared_ptr<KeptOp> kept = backlog_.Add(op);
    if (!hung_) {
      submitted_[index] = {kept, std::move(work)};
      const Waits::NodePtr finish = waits_.Add(op, index);
      if (op.queue != host_) return;
      while (!finish->done && RunOne()) {
      }
      if (!finish->done)
        Hang("`" + std::string(op.site.name) + "` waits for something that never comes");
    }
    backlog_.RecordComplete();
    if (op.queue == host_ && hung_) recorder_.Flush();
  }

  OpId RecordInGraph(GraphId graph, const Op& op) {
    if (!waits_.AddToGraph(graph, op)) Fail("a gate cannot run a graph that launches another");
    return recorder_.RecordInGraph(graph, op);
  }

  bool Finish() {
    if (std::exchange(finished_, true)) return error_.empty();
    while (!hung_ && RunOne()) {
    }
    if (!submitted_.empty()) Hang("some ops wait for something that never comes");
    backlog_.RecordAll();
    // How `racecheck confirm` knows that the program did not ignore its schedule.
    if (!path_.empty() && error_.empty())
      recorder_.Record({.site = "schedule_followed", .action = Join{}});
    return error_.empty();
  }

 private:
  struct Submitted {
    std::shared_ptr<KeptOp> op;
    Work work;
  };
  struct Listed {
    size_t entry = 0;
    bool added = false;
    Waits::NodePtr ready;
  };
  using Ready = std::tuple<uint64_t, OpNumber, Waits::NodePtr>;  // The lowest goes first.

  void Fail(const std::string& cause) {
    if (error_.empty()) error_ = cause;
  }

  void Hang(const std::string& cause) {
    Fail("the schedule ends in a hang: " + cause);
    hung_ = true;
    submitted_.clear();
    backlog_.RecordAll();
  }

  // Lets the program go on as if there were no file.
  void GiveUp(size_t entry, const std::string& cause) {
    Fail(AtLine(path_, entries_[entry].line, cause));
    next_ = entries_.size();
    for (const auto& [number, listed] : std::exchange(listed_, {})) {
      if (listed.ready != nullptr) OnReady(listed.ready);
    }
  }

  void OnAdded(OpNumber number, const Op& op) {
    submitted_[number.first].op->Hold();
    const auto listed = listed_.find(number);
    if (listed == listed_.end()) return;
    listed->second.added = true;
    const std::string& site = entries_[listed->second.entry].site;
    if (site.empty() || site == op.site.name) return;
    GiveUp(listed->second.entry, "that op of this run is `" + std::string(op.site.name) +
                                     "`, not `" + site + "`; the schedule is of another command");
  }

  // Random priorities, unlike a random choice at each turn, leave some ops waiting very long.
  void OnReady(const Waits::NodePtr& node) {
    if (const auto listed = listed_.find(node->number); listed != listed_.end()) {
      listed->second.ready = node;
      return;
    }
    const auto [index, inner] = node->number;
    const uint64_t priority = seed_ ? Scramble(Scramble(Scramble(*seed_) ^ index) ^ inner) : 0;
    ready_.emplace_back(priority, node->number, node);
    std::ranges::push_heap(ready_, std::greater());
  }

  // False if nothing can run.
  bool RunOne() {
    if (next_ < entries_.size() && (in_list_ || ready_.empty())) {
      Listed& listed = listed_[entries_[next_].number];
      in_list_ = listed.ready != nullptr;
      if (in_list_) {
        ++next_;
        Run(std::exchange(listed.ready, nullptr));
        return true;
      }
      if (ready_.empty()) {
        GiveUp(next_, listed.added ? "that op waits for one that the schedule puts after it"
                                   : "the run cannot reach that op in this order");
      }
    }
    if (ready_.empty()) return false;
    std::ranges::pop_heap(ready_, std::greater());
    const Waits::NodePtr node = std::get<Waits::NodePtr>(ready_.back());
    ready_.pop_back();
    Run(node);
    return true;
  }

  void Run(const Waits::NodePtr& node) {
    const auto submitted = submitted_.find(node->number.first);
    const auto& [op, work] = submitted->second;
    const OpId in_graph{node->number.second};
    if (work) work(in_graph, op->accesses(in_graph));
    op->Release();
    if (!op->held()) submitted_.erase(submitted);
    waits_.Finish(node);
  }

  Recorder& recorder_;
  const std::string path_;
  const std::optional<uint64_t> seed_;
  const QueueId host_;
  Backlog backlog_;
  Waits waits_;

  std::vector<ScheduledOp> entries_;
  std::map<OpNumber, Listed> listed_;
  size_t next_ = 0;       // In `entries_`.
  bool in_list_ = false;  // The last op to run was listed, so the next listed one goes at once.

  uint64_t op_count_ = 0;
  std::unordered_map<uint64_t, Submitted> submitted_;
  std::vector<Ready> ready_;  // A heap.
  std::string error_;
  bool hung_ = false;
  bool finished_ = false;
};

Gate::Gate(Recorder& recorder, const GateOptions& options)
    : impl_(std::make_unique<Impl>(recorder, options)) {}

Gate::~Gate() = default;

bool Gate::scheduled() const { return impl_->scheduled(); }
const std::string& Gate::error() const { return impl_->error(); }
void Gate::Record(const Op& op, Work work) { impl_->Record(op, std::move(work)); }
OpId Gate::RecordInGraph(GraphId graph, const Op& op) { return impl_->RecordInGraph(graph, op); }
bool Gate::Finish() { return impl_->Finish(); }

}  // namespace racecheck::capture
