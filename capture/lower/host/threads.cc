#include "capture/lower/host/threads.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/dcheck.h"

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
    // Any later one was not started by a thread with a queue, so it can open with no join.
    if (root_ != QueueId{}) out_.Unroot();
    if (root_ == QueueId{}) root_ = state.queue;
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
  const Caller caller = {thread, state.queue, site};
  AwaitObserved(caller, state);
  return caller;
}

void Threads::ObserveWith(LastObserved& job) {
  DCHECK(observed_ == &own_observed_);
  observed_ = &job;
  job.started.Merge(own_observed_.started, Order::kIncidental);
  if (own_observed_.process == nullptr) return;
  Thread& last = Get(own_observed_.thread);
  if (!last.is_waiting) Post(last, own_observed_.site);
  job.started.any[last.key] = last.progress;
}

void Threads::AwaitObserved(const Caller& caller, Thread& thread) {
  const auto await = [&](std::string_view key, uint64_t round) {
    const auto known = thread.awaited.any.find(key);
    if (round == 0 || key == thread.key) return;
    if (known != thread.awaited.any.end() && known->second.round >= round) return;
    if (std::exchange(thread.observed, {key, round}) == std::pair(key, round)) return;
    out_.Add({.site = caller.site,
              .queue = caller.queue,
              .action = capture::Await{key, round},
              .observed = true});
  };
  if (observed_->process != nullptr) {
    Thread& last = observed_->process->Get(observed_->thread);
    if (&last != &thread) {
      if (!last.is_waiting) observed_->process->Post(last, observed_->site);
      await(last.key, last.progress.round);
    }
  }
  if (observed_->started.any.empty()) return;
  for (const auto& [key, progress] : observed_->started.any) await(key, progress.round);
  thread.has_news = true;
  *observed_ = {this, caller.thread, caller.site};
}

void Threads::Add(const Caller& caller, Op op) {
  if (op.site == SiteId{}) op.site = caller.site;
  op.queue = caller.queue;
  out_.Add(op);
  Thread& thread = Get(caller.thread);
  thread.has_news = true;
  if (!thread.is_waiting) *observed_ = {this, caller.thread, op.site};
}

void Threads::BeginWait(const Caller& caller) {
  Thread& thread = Get(caller.thread);
  if (observed_->process == this && observed_->thread == caller.thread)
    Post(thread, observed_->site);
  thread.is_waiting = true;
}

bool Threads::EndWait(const Caller& caller) {
  if (!std::exchange(Get(caller.thread).is_waiting, false)) return false;
  *observed_ = {this, caller.thread, caller.site};
  return true;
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

void Threads::Create(uint32_t creator, uint32_t child, SiteId site, bool is_active) {
  Thread& state = Get(child);
  const bool opens = is_active && state.queue == QueueId{} && child != creator;
  const QueueId parent = opens ? Enter(creator, site).queue : QueueId{};
  History history;
  Release(creator, site, history);
  Acquire(child, history, Order::kPromised);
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
