#include "checker/explain/timeline.h"

#include <algorithm>
#include <deque>
#include <functional>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"

namespace racecheck::checker {
namespace {

constexpr uint64_t kLookBack = 20'000;
constexpr uint64_t kMaxSpan = 400'000;
constexpr size_t kMaxMoments = 500'000;
// Shared by all searches, so that thousands of findings do not each walk the whole window.
constexpr size_t kMaxSearchSteps = 10'000'000;

}  // namespace

Timeline::Timeline(std::span<const std::pair<Time, Time>> pairs) {
  const auto before = [](Time time) { return Time{Raw(time) - std::min(Raw(time), kLookBack)}; };
  for (const auto& [a, b] : pairs) {
    tasks_.try_emplace(a);
    tasks_.try_emplace(b);
    const auto [early, late] = std::minmax(a, b);
    last_ = std::max(last_, late);
    if (late <= After(early, kMaxSpan)) windows_.emplace_back(before(early), late);
  }
  std::ranges::sort(windows_, std::greater<>());
}

void Timeline::OnStep(const Step& step, Order& order) {
  now_ = order.time();
  while (!windows_.empty() && windows_.back().second < now_) windows_.pop_back();
  has_loose_ops_ |= order.stamp().loose();
  const auto wanted = tasks_.find(now_);
  if (wanted == tasks_.end()) {
    if (windows_.empty() || now_ < windows_.back().first || moments_.size() >= kMaxMoments) return;
  } else if (step.task != nullptr) {
    wanted->second = *step.task;
    if (!has_loose_ops_) points_[now_] = order.current();
  }

  Moment moment{now_};
  if (step.task != nullptr) {
    moment.op = step.task->op;
    moment.channel = step.task->channel;
  }
  for (const auto [node, via] : step.dependencies) {
    if (via != Via::kGate) moment.predecessors.emplace_back(node->point.stamp.time, via);
  }
  if (const Moment* task = step.finishes_op() ? At(moment.predecessors.front().first) : nullptr) {
    moment.op = task->op;
    moment.channel = task->channel;
  }
  moments_.push_back(std::move(moment));
}

const Moment* Timeline::At(Time time) const {
  const auto found = std::ranges::lower_bound(moments_, time, {}, &Moment::time);
  return found != moments_.end() && found->time == time ? &*found : nullptr;
}

const Task* Timeline::TaskAt(Time time) const {
  const auto found = tasks_.find(time);
  if (found == tasks_.end()) return nullptr;
  const std::optional<Task>& task = found->second;
  return task ? &*task : nullptr;
}

bool Timeline::Spend() { return ++search_steps_ <= kMaxSearchSteps; }

std::vector<Hop> Timeline::ChainBetween(Time from, Time to) {
  struct Next {
    Time time = kNoTime;
    Via via = Via::kPart;
  };
  // Backward from `to`; a wait costs one and any other edge nothing.
  absl::flat_hash_map<Time, Next> toward_end;
  std::deque<std::pair<Time, Next>> queue = {{to, {}}};
  while (!queue.empty() && !toward_end.contains(from) && Spend()) {
    const auto [time, next] = queue.front();
    queue.pop_front();
    const Moment* moment = At(time);
    if (moment == nullptr || !toward_end.try_emplace(time, next).second) continue;
    for (const auto& [earlier, via] : moment->predecessors) {
      if (earlier < from) continue;
      queue.insert(IsWait(via) ? queue.end() : queue.begin(), {earlier, {time, via}});
    }
  }
  std::vector<Hop> chain;
  if (!toward_end.contains(from) || !At(from)->op) return chain;

  Hop hop{At(from), nullptr, Via::kPart};
  for (Time time = from; time != to;) {
    const Next next = toward_end[time];
    time = next.time;
    if (IsWait(next.via) || hop.via == Via::kPart) hop.via = next.via;
    hop.to = At(time);
    if (!hop.to->op) continue;
    const bool extends_last =
        !chain.empty() &&
        (hop.via == Via::kPart || (hop.via == Via::kQueue && chain.back().via == hop.via));
    if (extends_last) {
      chain.back().to = hop.to;
    } else if (hop.via != Via::kPart) {
      chain.push_back(hop);
    }
    hop = {hop.to, nullptr, Via::kPart};
  }
  return chain;
}

// Two queues that never meet would each be walked back to their start, for every finding.
std::optional<Time> Timeline::LastCommonByClocks(const Point& a, const Point& b) {
  Time last = std::min(a.stamp.time, b.Reached(a.stamp.slot));
  for (uint32_t i = 0; i < a.clock.size(); ++i) {
    last = std::max(last, std::min(a.Reached(Slot{i}), b.Reached(Slot{i})));
  }
  if (last == kNoTime) return std::nullopt;
  lost_track_ = At(last) == nullptr || !At(last)->op;
  return lost_track_ ? std::nullopt : std::optional(last);
}

std::optional<Time> Timeline::LastCommon(Time a, Time b) {
  constexpr int kBoth = 3;
  lost_track_ = false;
  if (points_.contains(a) && points_.contains(b)) return LastCommonByClocks(points_[a], points_[b]);
  absl::btree_map<Time, int, std::greater<>> followers = {{a, 1}};
  followers[b] |= 2;
  while (!followers.empty()) {
    const auto [time, sides] = *followers.begin();
    followers.erase(followers.begin());
    const Moment* moment = At(time);
    if (moment == nullptr || !Spend()) {
      lost_track_ = true;
      break;
    }
    if (sides == kBoth && moment->op) return time;
    for (const auto& [earlier, via] : moment->predecessors) followers[earlier] |= sides;
  }
  return std::nullopt;
}

}  // namespace racecheck::checker
