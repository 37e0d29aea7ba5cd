#include "capture/lower/mpi/mpi_order.h"

#include <algorithm>
#include <utility>

namespace racecheck::lower {
namespace {

using log::MpiEnvelope;

bool Accepts(MpiEnvelope pattern, MpiEnvelope message) {
  return (pattern.peer == MpiEnvelope::kAny || pattern.peer == message.peer) &&
         (pattern.tag == MpiEnvelope::kAny || pattern.tag == message.tag);
}

bool IsSame(MpiEnvelope a, MpiEnvelope b) { return a.peer == b.peer && a.tag == b.tag; }

// How many entries before `own` have exactly this envelope.
template <typename Entries>
size_t CountAhead(const Entries& entries, const typename Entries::value_type& own,
                  MpiEnvelope from) {
  return std::count_if(entries.begin(), std::ranges::find(entries, own),
                       [&](const auto& entry) { return IsSame(entry->from, from); });
}

// The first entry that accepts this envelope, after `skipped` others that do.
template <typename Entries>
auto FindAfter(Entries& entries, size_t skipped, MpiEnvelope from) {
  return std::ranges::find_if(
      entries, [&](const auto& entry) { return Accepts(entry->from, from) && skipped-- == 0; });
}

template <typename Entries>
void Erase(Entries& entries, const typename Entries::value_type& entry) {
  const auto found = std::ranges::find(entries, entry);
  if (found != entries.end()) entries.erase(found);
}

}  // namespace

void MpiOrder::Start(const Caller& caller, const log::Mpi& start, std::vector<int32_t> sources) {
  if (!(start.flags & (log::Mpi::kSends | log::Mpi::kReceives | log::Mpi::kCollective))) return;
  History done;
  threads_.Release(caller.thread, caller.site, done);
  Operation& operation = operations_[start.operation] = {start, std::move(sources)};
  if (start.flags & log::Mpi::kSends) {
    operation.message =
        std::make_shared<MpiJob::Message>(MpiJob::Message{{start.rank, start.to.tag}, done});
    job_.mailboxes[{start.channel, start.to.peer}].messages.push_back(operation.message);
  }
  if (start.flags & log::Mpi::kReceives) {
    operation.receive = std::make_shared<MpiJob::Receive>(MpiJob::Receive{start.from, done});
    job_.mailboxes[{start.channel, start.rank}].receives.push_back(operation.receive);
  }
  if (start.flags & log::Mpi::kCollective) {
    MpiJob::Collective& collective = job_.collectives[start.channel];
    collective.all.Merge(done, Order::kPromised);
    collective.by_rank[start.rank] = std::move(done);
  }
}

void MpiOrder::Complete(uint32_t thread, const log::Mpi& completion) {
  const auto entry = operations_.extract(completion.operation);
  if (!entry) return;
  const Operation& operation = entry.mapped();
  History learnt;
  if (operation.message) CompleteSend(operation, completion, learnt);
  if (operation.receive) CompleteReceive(operation, completion, learnt);
  if (operation.start.flags & log::Mpi::kCollective) CompleteCollective(operation, learnt);
  if (completion.flags & (log::Mpi::kFailed | log::Mpi::kAbandoned)) return;
  const bool is_incidental = operation.start.flags & log::Mpi::kIncidental;
  threads_.Acquire(thread, learnt, is_incidental ? Order::kIncidental : Order::kPromised);
}

bool MpiOrder::AwaitsPeer(const log::Mpi& completion) const {
  const auto found = operations_.find(completion.operation);
  if (found == operations_.end()) return false;
  if (completion.flags & (log::Mpi::kFailed | log::Mpi::kAbandoned)) return false;
  const auto& [start, sources, message, receive] = found->second;
  if (message && (start.flags & log::Mpi::kSynchronous) && !message->receiver) {
    MpiJob::Mailbox& mailbox = job_.mailboxes[{start.channel, start.to.peer}];
    const size_t ahead = CountAhead(mailbox.messages, message, message->from);
    if (FindAfter(mailbox.receives, ahead, message->from) == mailbox.receives.end()) return true;
  }
  // One from MPI_PROC_NULL has no sender.
  if (receive && completion.from.peer >= 0) {
    MpiJob::Mailbox& mailbox = job_.mailboxes[{start.channel, start.rank}];
    const size_t ahead = CountAhead(mailbox.receives, receive, completion.from);
    if (FindAfter(mailbox.messages, ahead, completion.from) == mailbox.messages.end()) return true;
  }
  if (!(start.flags & log::Mpi::kCollective)) return false;
  const std::map<int32_t, History>& entered = job_.collectives[start.channel].by_rank;
  if ((start.flags & log::Mpi::kFromAll) && entered.size() < start.ranks) return true;
  return !std::ranges::all_of(sources, [&](int32_t rank) { return entered.contains(rank); });
}

void MpiOrder::CompleteSend(const Operation& operation, const log::Mpi& completion,
                            History& learnt) {
  const MpiJob::Message& message = *operation.message;
  MpiJob::Mailbox& mailbox = job_.mailboxes[{operation.start.channel, operation.start.to.peer}];
  if (completion.flags & log::Mpi::kFailed) return Erase(mailbox.messages, operation.message);
  if (!(operation.start.flags & log::Mpi::kSynchronous)) return;
  if (message.receiver) return learnt.Merge(*message.receiver, Order::kPromised);
  // Its receive is not complete yet. It is this one, or one that was started later.
  const size_t ahead = CountAhead(mailbox.messages, operation.message, message.from);
  const auto receive = FindAfter(mailbox.receives, ahead, message.from);
  if (receive != mailbox.receives.end()) learnt.Merge((*receive)->receiver, Order::kPromised);
}

void MpiOrder::CompleteReceive(const Operation& operation, const log::Mpi& completion,
                               History& learnt) {
  MpiJob::Mailbox& mailbox = job_.mailboxes[{operation.start.channel, operation.start.rank}];
  // An abandoned receive stays, to keep its message from later ones.
  if (completion.flags & log::Mpi::kAbandoned) return;
  // An earlier one with a wildcard may have taken a message too. Then this finds an earlier message
  // than the true one, which claims less.
  const size_t ahead = CountAhead(mailbox.receives, operation.receive, completion.from);
  Erase(mailbox.receives, operation.receive);
  if (completion.flags & log::Mpi::kFailed) return;
  const auto message = FindAfter(mailbox.messages, ahead, completion.from);
  if (message == mailbox.messages.end()) return;
  learnt.Merge((*message)->sender, Order::kPromised);
  if (operation.start.flags & log::Mpi::kPeeks) return;
  (*message)->receiver = operation.receive->receiver;
  mailbox.messages.erase(message);
}

void MpiOrder::CompleteCollective(const Operation& operation, History& learnt) {
  MpiJob::Collective& collective = job_.collectives[operation.start.channel];
  if (operation.start.flags & log::Mpi::kFromAll) learnt.Merge(collective.all, Order::kPromised);
  for (const int32_t rank : operation.sources) {
    learnt.Merge(collective.by_rank[rank], Order::kPromised);
  }
  if (++collective.completed >= operation.start.ranks) {
    job_.collectives.erase(operation.start.channel);
  }
}

}  // namespace racecheck::lower
