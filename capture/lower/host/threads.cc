#include "capture/lower/host/threads.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/dcheck.h"

namespace racecheck::lower {
namespace {

// A longer history is condensed, or each of many short-lived threads would inherit all the others.
constexpr size_t kLongHistory = 32;
constexpr int kMostHeirs = 8;

void Raise(Progress& progress, const Progress& other) {
  progress.releases = std::max(progress.releases, other.releases);
  progress.round = std::max(progress.round, other.round);
}

Name NameOf(uint32_t thread, const std::string& given) {
  return {.given = given, .fallback = thread == 1 ? "main" : std::to_string(thread)};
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
  thread.queue = out_.AddQueue({NameOf(number, thread.name)});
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
        state.has_awaited = true;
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
  thread.has_awaited = false;
  out_.Add({.site = site,
            .queue = thread.queue,
            .action = capture::Signal{thread.key, ++thread.progress.round}});
}

void Threads::Condense(Thread& thread, SiteId site, History& history) {
  if (history.any.size() <= kLongHistory || thread.queue == QueueId{}) return;
  const auto is_awaited = [&](const auto& awaited, const auto& entry) {
    const auto found = awaited.find(entry.first);
    return found != awaited.end() && found->second.round >= entry.second.round &&
           entry.first != thread.key;
  };
  std::erase_if(history.any,
                [&](const auto& entry) { return is_awaited(thread.awaited.any, entry); });
  std::erase_if(history.promised, [&](const auto& entry) {
    if (!is_awaited(thread.awaited.promised, entry)) return false;
    heirs_[entry.first] = {thread.awaited.promised[entry.first].releases,
                           {thread.key, thread.progress.releases}};
    return true;
  });
  thread.has_news |= thread.has_awaited;
  Post(thread, site);
}

void Threads::Hand(Thread& thread, SiteId site, History& object) {
  Post(thread, site);
  ++thread.progress.releases;
  object.Merge(thread.knows, Order::kPromised);
  if (thread.queue == QueueId{}) return;
  object.any[thread.key] = object.promised[thread.key] = thread.progress;
}

void Threads::Release(uint32_t thread, SiteId site, History& object) {
  Thread& state = Get(thread);
  Condense(state, site, state.knows);
  Condense(state, site, object);
  Hand(state, site, object);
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
  Hand(Get(creator), site, history);
  Acquire(child, history, Order::kPromised);
  // Only now, so that the child can condense the objects that it shares with its elder siblings.
  Condense(Get(creator), site, Get(creator).knows);
  if (!opens) return;
  Open(child, state);
  out_.Add({.site = site, .queue = state.queue, .join = {parent}});
  state.awaited = history;
  state.has_awaited = true;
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
  if (state.queue != QueueId{}) out_.declarations().Rename(state.queue, NameOf(thread, state.name));
}

Threads::Moment Threads::Now(uint32_t thread) {
  const Thread& state = Get(thread);
  return {state.key, state.progress.releases};
}

bool Threads::Follows(uint32_t thread, Moment moment) {
  const Thread& state = Get(thread);
  for (int heirs = 0; heirs < kMostHeirs; ++heirs) {
    const auto known = state.knows.promised.find(moment.key);
    if (moment.key == state.key) return true;
    if (known != state.knows.promised.end() && known->second.releases > moment.releases)
      return true;
    const auto heir = heirs_.find(moment.key);
    if (heir == heirs_.end() || heir->second.releases <= moment.releases) break;
    moment = heir->second.moment;
  }
  return false;
}

}  // namespace racecheck::lower
