#include "capture/lower/work/collectives.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

using capture::DataType;
using capture::Operator;

struct Element {
  DataType type;
  uint64_t bytes;
};

// By ncclDataType_t and ncclRedOp_t.
constexpr Element kElements[] = {
    {DataType::kI8, 1},  {DataType::kU8, 1},   {DataType::kI32, 4},    {DataType::kU32, 4},
    {DataType::kI64, 8}, {DataType::kU64, 8},  {DataType::kF16, 2},    {DataType::kF32, 4},
    {DataType::kF64, 8}, {DataType::kBf16, 2}, {DataType::kF8E4M3, 1}, {DataType::kF8E5M2, 1}};
constexpr Operator kOperators[] = {Operator::kAdd, Operator::kMul, Operator::kMax, Operator::kMin,
                                   Operator::kAvg};

bool AreFused(const log::Record& a, const log::Record& b) {
  const uint64_t stream = TargetOf(a).handle;
  const bool is_default = stream <= log::kPerThreadStream;
  return a.As<log::Collective>().communicator == b.As<log::Collective>().communicator ||
         (stream == TargetOf(b).handle && (!is_default || a.header.device == b.header.device));
}

std::vector<Work> Fuse(const std::vector<log::Record>& calls) {
  std::vector<Work> fused;
  for (const log::Record& call : calls) {
    Work* first = nullptr;
    for (Work& work : fused) {
      if (std::ranges::none_of(work.records, [&](const auto& r) { return AreFused(r, call); })) {
        continue;
      }
      if (first == nullptr) first = &work;
      if (first != &work)
        std::ranges::copy(std::exchange(work.records, {}), std::back_inserter(first->records));
    }
    (first != nullptr ? *first : fused.emplace_back()).records.push_back(call);
  }
  std::erase_if(fused, [](const Work& work) { return work.records.empty(); });
  return fused;
}

}  // namespace

std::vector<Work> Collectives::Apply(const log::Record& record) {
  if (record.header.type == log::Type::kCommunicator) return ApplyCommunicator(record);
  Group& group = groups_[record.header.thread];
  std::vector<Work> enqueued;
  bool in_progress = false;
  if (record.header.type == log::Type::kCollective) {
    const auto call = record.As<log::Collective>();
    enqueued = TakeInProgress(call.communicator);  // NCCL would have refused the call otherwise.
    in_progress = call.in_progress;
    group.calls.push_back(record);
  } else if (const auto call = record.As<log::Group>(); !call.ended) {
    ++group.depth;
  } else if (group.depth > 0) {
    in_progress = call.in_progress;
    --group.depth;
  }
  if (group.depth > 0) return enqueued;  // N2
  std::ranges::move(Submit(std::exchange(group.calls, {}), in_progress),
                    std::back_inserter(enqueued));
  return enqueued;
}

std::vector<Work> Collectives::Submit(const std::vector<log::Record>& calls, bool in_progress) {
  std::vector<log::Record> group;
  for (log::Record call : calls) {
    const auto known = communicators_.find(call.As<log::Collective>().communicator);
    if (known == communicators_.end()) {
      remarks_.Gap("{} uses a communicator whose creation was not seen", sites_.Of(call));
      continue;
    }
    call.header.device = known->second.facts.device;  // A default stream is that device's.
    in_progress |= known->second.facts.non_blocking != 0;
    group.push_back(call);
  }
  if (!in_progress || group.empty()) return Fuse(group);
  groups_in_progress_.push_back(std::move(group));  // N10
  return {};
}

std::vector<Work> Collectives::TakeInProgress(uint64_t communicator) {
  const auto uses_it = [&](const log::Record& call) {
    return call.As<log::Collective>().communicator == communicator;
  };
  // There is at most one, since the communicator's next call takes it.
  const auto group = std::ranges::find_if(
      groups_in_progress_, [&](const auto& calls) { return std::ranges::any_of(calls, uses_it); });
  if (group == groups_in_progress_.end()) return {};
  std::vector<Work> enqueued = Fuse(*group);
  groups_in_progress_.erase(group);
  return enqueued;
}

// nccl.h says that it "flushes" the calls, which stops short of a promise that they have ended.
void Collectives::Flush(const log::Record& record) {
  const auto known = communicators_.find(record.As<log::Communicator>().handle);
  if (known == communicators_.end() || known->second.last_call == EventId{}) return;
  Threads& threads = streams_.threads();
  const Caller caller = threads.Enter(record.header.thread, sites_.Of(record));
  threads.Add(caller, {.site = caller.site,
                       .action = capture::WaitEvent{known->second.last_call},
                       .incidental = true});
}

std::vector<Work> Collectives::ApplyCommunicator(const log::Record& record) {
  const auto facts = record.As<log::Communicator>();
  if (facts.what == log::Communicator::kReady || facts.what == log::Communicator::kDestroy) {
    return TakeInProgress(facts.handle);  // A destroyed one is kept: a graph may hold its calls.
  }
  if (facts.what == log::Communicator::kFlushed) {  // N12
    Flush(record);
    return {};
  }
  std::string common(record.tail);
  if (facts.what == log::Communicator::kSplit) {
    const auto parent = communicators_.find(facts.parent);
    if (parent == communicators_.end()) return {};
    common.assign(parent->second.job->name).append(" split ");
    const int32_t series = std::min(facts.color, log::Communicator::kNoColor);
    common.append(std::to_string(parent->second.splits[series]++)).append(" ");
    common.append(std::to_string(facts.color));
  }
  if (facts.handle == 0 || facts.rank >= facts.ranks) return {};
  CommunicatorName& job = names_[common];
  if (job.ranks_seen++ == 0) job.name = "communicator " + std::to_string(names_.size());
  communicators_[facts.handle] = {&job, facts};
  return {};
}

void Collectives::AddBuffers(Op& op, const log::Collective& call, const log::Communicator& facts) {
  using Call = log::Collective;
  const uint64_t one = call.count * kElements[call.data_type].bytes;
  const uint64_t all = one * facts.ranks;
  const bool is_root = facts.rank == call.peer;
  const auto [sent, received] = [&]() -> std::pair<uint64_t, uint64_t> {
    switch (call.kind) {
        // clang-format off
      case Call::kAllReduce:     return {one, one};
      case Call::kAllGather:     return {one, all};
      case Call::kReduceScatter: return {all, one};
      case Call::kAllToAll:      return {all, all};
      case Call::kBroadcast:     return {is_root ? one : 0, one};
      case Call::kScatter:       return {is_root ? all : 0, one};
      case Call::kReduce:        return {one, is_root ? one : 0};
      case Call::kGather:        return {one, is_root ? all : 0};
      case Call::kSend:          return {one, 0};
      case Call::kReceive:       return {0, one};
        // clang-format on
    }
    return {};
  }();
  memory_.Touch(op, Span(Mode::kRead, call.send, sent));
  if (call.scalar != 0 && sent != 0) {
    memory_.Touch(op, Span(Mode::kRead, call.scalar, kElements[call.data_type].bytes));
  }

  // In place, a rank's own share is already where it belongs, and is not written.
  const uint64_t share = facts.rank * one;
  const bool gathers = call.kind == Call::kAllGather || (call.kind == Call::kGather && is_root);
  if (gathers && call.send == call.receive + share) {
    memory_.Touch(op, Span(Mode::kWrite, call.receive, share));
    memory_.Touch(op, Span(Mode::kWrite, call.send + one, all - share - one));
  } else if (!(is_root && call.kind == Call::kBroadcast && call.send == call.receive) &&
             !(is_root && call.kind == Call::kScatter && call.send + share == call.receive)) {
    memory_.Touch(op, Span(Mode::kWrite, call.receive, received));
  }
}

Task Collectives::Lower(const Work& work) {
  Task task = {.is_kernel = true};  // P1
  Op& op = task.ops.emplace_back(Op{sites_.Of(work.records.front())});
  sites_.SetRole(op.site, SiteRole::kCollective);
  op.effect.kind = Effect::Kind::kCopies;
  for (const log::Record& record : work.records) {
    const auto call = record.As<log::Collective>();
    const auto known = communicators_.find(call.communicator);
    if (known == communicators_.end() || call.data_type >= std::size(kElements) ||
        call.kind < log::Collective::kAllReduce || call.kind > log::Collective::kReceive) {
      remarks_.Gap("{} has a type of element that is not modelled", sites_.Of(record));
      continue;
    }
    const log::Communicator& facts = known->second.facts;
    AddBuffers(op, call, facts);
    if (call.Reduces()) op.effect.kind = Effect::Kind::kComputes;
    op.calls.push_back(
        {.kind = static_cast<capture::CollectiveKind>(call.kind),
         .communicator = known->second.job->name,
         .ranks = facts.ranks,
         .rank = facts.rank,
         .peer = call.peer,
         .count = call.count,
         .type = kElements[call.data_type].type,
         // The others are made by ncclRedOpCreatePreMulSum.
         .reduce = kOperators[call.reduce < std::size(kOperators) ? call.reduce : 0]});
  }
  return task;
}

void Collectives::Enqueue(const Caller& observer, const Work& work, Task task, Stream& stream,
                          const std::vector<Stream*>& others) {
  const uint32_t thread = work.records.front().header.thread;
  const Caller caller =
      thread == observer.thread ? observer : streams_.threads().Enter(thread, observer.site);
  std::set<uint64_t> handles;
  for (const log::Record& record : work.records) {
    const auto call = record.As<log::Collective>();
    if (call.count != 0) handles.insert(call.communicator);  // N8
  }
  for (Stream* other : others) streams_.Prepare(caller, *other);
  streams_.Join(caller, stream, others, Order::kPromised);  // N4
  for (const uint64_t handle : handles) {                   // N5
    Communicator& communicator = communicators_[handle];
    if (communicator.last_call == EventId{}) {
      communicator.last_call = out_.NewEvent();
    } else if (communicator.facts.ranks > 1 && communicator.last_queue != stream.queue) {  // N9
      streams_.Add(caller, stream,
                   Op{.action = capture::WaitEvent{communicator.last_call}, .incidental = true});
    }
    task.ops.push_back({.action = capture::RecordEvent{communicator.last_call}});
  }
  streams_.Add(caller, stream, std::move(task));
  for (const uint64_t handle : handles) communicators_[handle].last_queue = stream.queue;
  for (Stream* other : others) streams_.Join(caller, *other, {&stream}, Order::kPromised);
}

void Collectives::Finish() {
  for (const auto& [thread, group] : groups_) {
    if (!group.calls.empty())
      remarks_.Gap("the group of {} never ended", sites_.Of(group.calls[0]));
  }
  for (const auto& [handle, communicator] : communicators_) {
    if (communicator.job->ranks_seen < communicator.facts.ranks) {
      remarks_.Gap("not every rank of " + communicator.job->name +
                   " was traced; to see them all, put `racecheck run` around the job's launcher");
    }
  }
  for (const std::vector<log::Record>& calls : groups_in_progress_) {
    remarks_.Gap("{} on a non-blocking communicator was never seen to be enqueued",
                 sites_.Of(calls[0]));
  }
}

}  // namespace racecheck::lower
