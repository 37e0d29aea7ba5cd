#include "capture/lower/threads.h"

#include <algorithm>
#include <string>
#include <utility>

namespace racecheck::lower {
namespace {

void Raise(Progress& progress, const Progress& other) {
  progress.releases = std::max(progress.releases, other.releases);
  progress.round = std::max(progress.round, other.round);
}

}  // namespace

void History::Merge(const History& other, Order order) {
  for (const auto& [key, progress] : other.any) Raise(any[key], progress);
  if (order != Order::kPromised) return;
  for (const auto& [key, progress] : other.promised) Raise(promised[key], progress);
}

Threads::Thread& Threads::Get(uint32_t thread) {
  Thread& state = threads_[thread];
  if (state.key.empty()) state.key = keys_.New("host");
  return state;
}

void Threads::Open(uint32_t number, Thread& thread) {
  const std::string fallback = number == 1 ? "main" : std::to_string(number);
  thread.queue = out_.AddQueue({{.given = thread.name, .fallback = fallback}});
}

Caller Threads::Enter(uint32_t thread, SiteId site) {
  Thread& state = Get(thread);
  if (state.queue == QueueId{}) {
    Open(thread, state);
    if (root_ == QueueId{}) {
      root_ = state.queue;
    } else if (state.was_created) {
      out_.Unroot();
    } else {
      // A thread that a library made behind the probe's back started at some time until now.
      out_.Add({.site = site, .queue = state.queue, .join = {root_}, .incidental = true});
    }
  }
  if (std::exchange(state.has_learnt, false)) {
    const auto await = [&](const auto& known, auto& awaited, bool incidental) {
      for (const auto& [key, progress] : known) {
        if (key == state.key || progress.round <= awaited[key].round) continue;
        out_.Add({.site = site,
                  .queue = state.queue,
                  .action = capture::Await{key, progress.round},
                  .incidental = incidental});
        Raise(awaited[key], progress);
        Raise(state.awaited.any[key], progress);
      }
    };
    await(state.knows.promised, state.awaited.promised, false);
    await(state.knows.any, state.awaited.any, true);
  }
  return {thread, state.queue, site};
}

void Threads::Add(const Caller& caller, Op op) {
  if (op.site == SiteId{}) op.site = caller.site;
  op.queue = caller.queue;
  out_.Add(op);
  Get(caller.thread).has_news = true;
}

void Threads::AddAccess(const Caller& caller, Op op, Range range, Mode mode) {
  if (active_.size() < 2) return Add(caller, std::move(op));
  Thread& self = Get(caller.thread);
  for (auto& [number, other] : threads_) {
    if (&other == &self) continue;
    Progress last;
    const auto visit = [&](Range, uint64_t round) { last.round = std::max(last.round, round); };
    other.written.ForEach(range, visit);
    if (mode != Mode::kRead) other.read.ForEach(range, visit);
    if (last.round == 0 || last.round <= self.awaited.promised[other.key].round) continue;
    Raise(self.awaited.promised[other.key], last);
    Add(caller, {.action = capture::Await{other.key, last.round}});
  }
  op.action = capture::Signal{self.key, ++self.progress.round};
  Add(caller, std::move(op));
  self.has_news = false;
  (mode == Mode::kRead ? self.read : self.written).Assign(range, self.progress.round);
}

void Threads::Post(Thread& thread, SiteId site) {
  if (!std::exchange(thread.has_news, false)) return;
  out_.Add({.site = site,
            .queue = thread.queue,
            .action = capture::Signal{thread.key, ++thread.progress.round}});
}

void Threads::Release(uint32_t thread, SiteId site, History& object) {
  Thread& state = Get(thread);
  Post(state, site);
  ++state.progress.releases;
  object.Merge(state.knows, Order::kPromised);
  if (state.queue == QueueId{}) return;
  object.any[state.key] = object.promised[state.key] = state.progress;
}

void Threads::ReleaseAll(SiteId site, History& object) {
  for (const auto& [number, thread] : threads_) Release(number, site, object);
}

void Threads::Acquire(uint32_t thread, const History& object, Order order) {
  Thread& state = Get(thread);
  state.knows.Merge(object, order);
  state.has_learnt = true;
}

void Threads::AcquireForeign(uint32_t thread, History object) {
  for (const auto& [number, own] : threads_) object.any.erase(own.key);
  Acquire(thread, object, Order::kIncidental);
}

void Threads::Create(uint32_t creator, uint32_t child, SiteId site) {
  Thread& state = Get(child);
  const bool opens = active_.contains(child) && state.queue == QueueId{} && child != creator;
  const QueueId parent = opens ? Enter(creator, site).queue : QueueId{};
  History history;
  Release(creator, site, history);
  Acquire(child, history, Order::kPromised);
  state.was_created = true;
  if (!opens) return;
  Open(child, state);
  out_.Add({.site = site, .queue = state.queue, .join = {parent}});
  state.awaited = history;
}

void Threads::Join(uint32_t joiner, uint32_t ended, SiteId site) {
  History history;
  Release(ended, site, history);
  Acquire(joiner, history, Order::kPromised);
  Thread& state = Get(ended);
  if (state.queue == QueueId{}) {
    threads_.erase(ended);
  } else if (state.queue != root_) {
    out_.Release(std::exchange(state.queue, {}));
    state.knows = state.awaited = {};
  }
}

void Threads::Rename(uint32_t thread, std::string_view name) {
  Thread& state = Get(thread);
  state.name = name;
  if (state.queue != QueueId{}) out_.queue(state.queue).name.given = name;
}

Threads::Moment Threads::Now(uint32_t thread) {
  const Thread& state = Get(thread);
  return {state.key, state.progress.releases};
}

bool Threads::Follows(uint32_t thread, Moment moment) {
  const Thread& state = Get(thread);
  const auto known = state.knows.promised.find(moment.key);
  return moment.key == state.key ||
         (known != state.knows.promised.end() && known->second.releases > moment.releases);
}

}  // namespace racecheck::lower
