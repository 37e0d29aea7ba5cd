// Orders host threads: by creation and joins, which is promised, and by locks, which is incidental.
//
// A thread's queue holds its waits and its accesses. It passes them on by posting a signal, but
// only if it has new ones, and vector clocks carry such posts through locks and through threads
// that make no GPU call. A thread awaits what it has learnt just before its next op. So a lock
// costs no op unless it carries news.
//
// Threads also hand work over in ways that are not seen, such as a flag that one spins on. So each
// op also awaits the news that came before it in this run, as an `observed` order. That orders
// nothing, but the checker calls a race that it would remove possible, and not certain. One await
// is enough, since the last thread with news had itself awaited all that was older.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "capture/lower/output/keys.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/trace_out.h"

namespace racecheck::lower {

// How far a thread had got, under the key of its signals.
struct Progress {
  uint64_t releases = 0;
  uint64_t round = 0;  // Of its last signal.
};

// What a thread, or the last threads to release an object, are known to follow.
struct History {
  void Merge(const History& other, Order order);

  std::map<std::string_view, Progress> any;
  std::map<std::string_view, Progress> promised;
};

class Threads;

// The last thread that waited for a device or touched its memory. Whatever any thread does next
// came after that in this run, though perhaps only by luck.
struct LastObserved {
  Threads* process = nullptr;
  uint32_t thread = 0;
  SiteId site{};
  History started;  // Host functions that have started since, and news of other processes.
};

class Threads {
 public:
  // A moment in a thread's life.
  struct Moment {
    std::string_view key;
    uint64_t releases = 0;
  };

  Threads(TraceOut& out, Keys& keys) : out_(out), keys_(keys) {}

  // From now on, what any process of the job was last observed to do counts for this one too.
  void ObserveWith(LastObserved& job);

  // The thread's queue, once it has awaited all that it has learnt.
  Caller Enter(uint32_t thread, SiteId site);
  void Add(const Caller& caller, Op op);

  // A wait that blocks has its ops where it began, but no other thread can know of it until its
  // end.
  void BeginWait(const Caller& caller);
  bool EndWait(const Caller& caller);  // False if it had begun none.
  void AbandonWait(uint32_t thread) { Get(thread).is_waiting = false; }

  void Observe(const History& function) { observed_->started.Merge(function, Order::kIncidental); }

  // A child that `is_active` will have ops.
  void Create(uint32_t creator, uint32_t child, SiteId site, bool is_active);
  void Join(uint32_t joiner, uint32_t ended, SiteId site);
  void Rename(uint32_t thread, std::string_view name);

  void Release(uint32_t thread, SiteId site, History& object);
  void ReleaseAll(SiteId site, History& object);
  void Acquire(uint32_t thread, const History& object, Order order);

  Moment Now(uint32_t thread);
  // Whether the moment comes before the thread's present in every schedule.
  bool Follows(uint32_t thread, Moment moment);

 private:
  struct Thread {
    std::string_view key;
    std::string name;
    QueueId queue{};
    bool has_news = false;
    bool has_learnt = false;
    bool has_awaited = false;  // Since its last signal.
    bool is_waiting = false;
    Progress progress;
    History knows;
    History awaited;
    std::pair<std::string_view, uint64_t> observed;  // The key and round that it last awaited so.
  };

  // Whatever follows `moment` follows so many releases of a thread that was condensed away.
  struct Heir {
    uint64_t releases = 0;
    Moment moment;
  };

  Thread& Get(uint32_t thread);
  void Open(uint32_t number, Thread& thread);
  void AwaitObserved(const Caller& caller, Thread& thread);
  void Post(Thread& thread, SiteId site);
  void Hand(Thread& thread, SiteId site, History& object);
  // Drops from a long history what the thread has awaited, since its own signal stands for that.
  void Condense(Thread& thread, SiteId site, History& history);

  TraceOut& out_;
  Keys& keys_;
  LastObserved own_observed_;
  LastObserved* observed_ = &own_observed_;
  std::map<uint32_t, Thread> threads_;
  std::map<std::string_view, Heir> heirs_;  // By key.
  QueueId root_{};
};

}  // namespace racecheck::lower
