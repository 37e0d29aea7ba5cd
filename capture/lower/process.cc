#include "capture/lower/process.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/dcheck.h"

namespace racecheck::lower {

using log::Role;
using log::Type;

namespace {

// What a copy does ahead of its place is the calling thread's doing, and cannot be held back.
void SetOrigin(Task& task, const OpOrigin& origin) {
  for (Op& op : task.ops) op.origin = origin;
  for (Op& op : task.parts) op.origin = origin;
  if (task.early && task.is_kernel) task.early->origin = origin;
}

}  // namespace

Process::Process(Job& job, Node& node, const Options& options, uint32_t log,
                 const SinkFor& sink_for)
    : job_(job),
      node_(node),
      options_(options),
      make_task_([this](const Caller& caller, const Work& work, uint32_t device, bool early) {
        Task task = TaskOf(caller, work, device, early);
        captured_blocks_.Replay(caller, work, task);
        SetOrigin(task, OriginOf(work.records.front()));
        annotations_.Label(work, task);
        layers_.Label(work, task);
        for (const Hazard& hazard : task.hazards) out_.AddHazard(hazard);
        host_accesses_.SeeWork(work.records.front(), task);
        return task;
      }),
      out_(sites_, {log, options.uninitialized, options.compression},
           [this, log, &sink_for](std::string_view bytes) {
             if (!sink_) sink_ = sink_for(log);
             return sink_(bytes);
           }) {
  if (options.origins != nullptr) out_.KeepOrigins(origins_);
}

bool Process::AwaitsAnotherNode() const {
  const log::Record& record = lookahead_.Oldest();
  if (record.header.type == Type::kMpi) return mpi_.AwaitsPeer(record.As<log::Mpi>());
  return record.header.type == Type::kShare && lifetimes_.AwaitsExport(record);
}

void Process::Flush() {
  if (LacksWrites()) out_.declarations().StopCheckingInitialization();
  if (has_trace()) out_.Flush();
}

log::Record Process::Kept(log::Record record) {
  if (record.owner != nullptr) record.tail = *kept_tails_.emplace(record.tail).first;
  return record;
}

void Process::LowerNext() {
  const HeldRecord held = lookahead_.Pop();
  if (held.fate == HeldRecord::Fate::kVoid) return;
  const log::Record& record = held.record;
  switch (log::RoleOf(record.header.type)) {
      // clang-format off
    case Role::kUnknown:    remarks_.Gap("its log has a record of an unknown type"); break;
    case Role::kExecution:  break;  // The lookahead has paired it with its work.
    case Role::kDefinition: Define(record); break;
    case Role::kAnnotation: Annotate(record); break;
    case Role::kRemark:     ApplyRemark(record); break;
    case Role::kHostOrder:
    case Role::kHostMemory: ApplyHost(held); break;
    // clang-format on
    case Role::kCall:
    case Role::kWork:
    case Role::kMpi: {
      const Caller caller = threads_.Enter(record.header.thread, sites_.Of(record));
      ApplyCall(caller, record);
      cached_blocks_.Follow(record);
      host_accesses_.DoubtUnwatched(caller, record);
    }
  }
  out_.EndCall();
}

void Process::Define(const log::Record& record) {
  switch (record.header.type) {
    case Type::kProcess:
      devices_.SetHost(Kept(record).tail.substr(0, record.tail.find('\0')));
      origins_.SetProcess(record.As<log::Process>().place);
      return host_.ApplyProcess(record);
      // clang-format off
    case Type::kObject:    return sites_.AddObject(record);
    case Type::kSite:      return sites_.AddStack(Kept(record));
    case Type::kScriptFrame: return sites_.AddScriptFrame(record);
    case Type::kOperation: return lookahead_.operations().Forget(record);
    case Type::kDevice:    return devices_.Add(record);
    case Type::kModule:    return kernels_.AddModule(Kept(record));
    case Type::kKernel:    return kernels_.AddKernel(Kept(record));
    case Type::kVariable:  return kernels_.AddVariable(record, devices_.NumberOf(record.header.device));
    case Type::kTensorMap: return kernels_.AddTensorMap(record);
    // clang-format on
    default:
      DCHECK(record.header.type == Type::kContents);
      return memory_.contents.SetUntilNextWork(record.As<log::Contents>().address, record.tail);
  }
}

void Process::Annotate(const log::Record& record) {
  if (record.header.type == Type::kTensor) return cached_blocks_.Describe(Kept(record));
  if (record.header.type == Type::kNote) return remarks_.Note(record.tail);
  job_.layers.has_own_labels |= record.header.type == Type::kLayerPlan;
  annotations_.Apply(record);
}

void Process::ApplyRemark(const log::Record& record) {
  std::string text(record.tail);
  if (record.header.type == Type::kProbe) {
    if (!text.empty()) return remarks_.Gap(text);
    host_accesses_.ApplyProbe(record.As<log::Probe>());
  } else if (record.header.type == Type::kUnmodelled) {
    if (record.header.site == 0) return remarks_.Gap(text + " is not modelled");
    remarks_.Gap(text + " is not modelled; the first such call is {}", sites_.Of(record));
  } else {
    if (text.empty()) text = absl::StrCat("error ", record.As<log::FailedCall>().code);
    remarks_.Note("{} failed with " + text, sites_.Of(record));
    threads_.AbandonWait(record.header.thread);
  }
}

void Process::ApplyHost(const HeldRecord& held) {
  const log::Record& record = held.record;
  if (record.header.type == Type::kThread) return host_.ApplyThread(record);
  if (record.header.type == Type::kHostSync) return host_.ApplySync(record);
  if (record.header.type == Type::kHostFunctionRun) return host_.ApplyFunctionRun(record);
  // A host function's op has had its place by now, with its accesses.
  const bool in_function = host_.IsInFunction(record.header.thread);
  if (record.header.type == Type::kHostAccess) {
    if (!in_function) host_accesses_.Apply(held);
    return;
  }
  const auto memory = record.As<log::HostMemory>();
  const Range range = Range::Sized(memory.address, memory.size);
  if (memory.what == log::HostMemory::kWatched) {
    if (memory.file != 0) lifetimes_.ShareFile(memory);
    return host_accesses_.Watch(range, memory.lacks_keys != 0);
  }
  std::vector<Op> frees = pageable_.Free(range);
  if (frees.empty() || in_function) return;  // Programs free there to follow the copy.
  const Caller caller = threads_.Enter(record.header.thread, sites_.Of(record));
  for (Op& op : frees) threads_.Add(caller, std::move(op));
}

void Process::ApplyCall(const Caller& caller, const log::Record& record) {
  switch (record.header.type) {
    case Type::kAllocate:
      lifetimes_.Allocate(caller, record);
      return host_accesses_.Allocate(record.As<log::Allocate>());
    case Type::kFree:
      host_accesses_.Unwatch(record.As<log::Free>().address);
      return lifetimes_.Free(caller, record);
    case Type::kShare:
      if (record.As<log::Share>().what == log::Share::kEvent) return events_.Share(caller, record);
      lifetimes_.Share(caller, record, sites_.Of(record, "the exporter's free"));
      return results_.CheckReach(kEverywhere);
      // clang-format off
    case Type::kMap:         return lifetimes_.Map(caller, record);
    case Type::kCachedBlock: return cached_blocks_.Apply(caller, record);
    case Type::kStream:      return stream_calls_.ApplyStream(caller, record);
    case Type::kEvent:       return stream_calls_.ApplyEvent(record.As<log::Event>());
    case Type::kSynchronize: return stream_calls_.Synchronize(caller, record);
    case Type::kContext:     return stream_calls_.ApplyContext(caller, record);
    case Type::kMpi:         return mpi_.Apply(caller, record);
    case Type::kCapture:
    case Type::kGraph:
    case Type::kGraphEdge:   return work_.ApplyGraphCall(caller, record);
    // clang-format on
    case Type::kCommunicator:
    case Type::kGroup:
    case Type::kCollective:
      for (Work& work : collectives_.Apply(record)) Submit(caller, std::move(work));
      return;
    default:
      return Submit(caller, {{record}});
  }
}

void Process::Submit(const Caller& caller, Work work) {
  has_work_ = true;
  work.labels = annotations_.LabelsOf(caller.thread);
  work.operation = lookahead_.operations().Of(work.records.front());
  captured_blocks_.Capture(work);
  work_.Submit(caller, std::move(work));
  memory_.contents.EndWork();
}

Task Process::Compute(const Work& work, uint32_t device, bool starts_early) {
  // A group of collectives has run only if all of them have.
  std::optional<Run> run;
  std::string values;
  for (const log::Record& record : work.records) {
    std::optional<Run> own = executions_.Take(TargetOf(record));
    if (own) values += own->values;
    if (!run || run->ran()) run = std::move(own);
  }
  const log::Record& record = work.records.front();
  const bool is_routine = work.type() == Type::kLibraryCall;
  const bool returns_result =
      is_routine && (record.As<log::LibraryCall>().flags & log::LibraryCall::kHostResult);
  return results_.Follow(std::move(run), returns_result, [&](const std::optional<Run>& trusted) {
    Task task = is_routine ? library_calls_.Lower(record, trusted)
                : work.type() == Type::kCollective
                    ? collectives_.Lower(work)
                    : kernels_.Lower(work, device, starts_early, trusted);
    Effect& effect = task.ops.front().effect;
    if (trusted && trusted->ran()) effect.Set(trusted->record, std::move(values));
    if (work.operation && work.operation->values) {
      effect.Set({.flags = log::Execution::kHashed}, *work.operation->values);
    }
    return task;
  });
}

Task Process::Transfer(const log::Record& record) {
  Task task = transfers_.Lower(record);
  if (const std::optional<Run> run = executions_.Take(TargetOf(record))) {
    task.ops.front().effect.Set(run->record, std::string(run->values));
  }
  return task;
}

Task Process::TaskOf(Caller caller, const Work& work, uint32_t device, bool starts_early) {
  const log::Record& record = work.records.front();
  caller.site = sites_.Of(record);
  switch (work.type()) {
      // clang-format off
    case Type::kLaunch:
    case Type::kLibraryCall:
    case Type::kCollective:    return Compute(work, device, starts_early);
    case Type::kCopy:
    case Type::kFill:          return Transfer(record);
    case Type::kHostFunction:  return host_.LowerFunction(record);
    case Type::kStreamValue:   return values_.Lower(record, caller.site, executions_.Take(TargetOf(record)));
    case Type::kAllocateAsync: return lifetimes_.AllocateAsync(record.As<log::AllocateAsync>(), device, caller.site);
    case Type::kFreeAsync:     return lifetimes_.FreeAsync(record.As<log::FreeAsync>().address, caller.site);
    case Type::kEventRecord:   return {.ops = {events_.Record(caller, record.As<log::EventRecord>().event)}};
    // clang-format on
    case Type::kEventWait:  // G10
      return {
          .ops = {events_.Wait(caller, record.As<log::EventWait>().event, annotations_.in_window())
                      .value_or(Op{caller.site})}};
    default:
      return {.ops = {{caller.site}}};
  }
}

absl::Status Process::Finish(uint32_t number, uint32_t count, std::vector<std::string> gaps) {
  collectives_.Finish();
  values_.Finish();
  for (const capture::Signal& signal : flags_.TakeUnposted()) {
    remarks_.Gap(
        "a kernel waited for a flag whose write is not in the trace, so that orders nothing");
    out_.Unroot();
    out_.Add({.action = signal});
  }
  host_.Finish(remarks_);
  if (number == 0) job_.layers.StatePlan(facts_.has_window, out_, remarks_);
  if (options_.uninitialized && LacksWrites()) {
    out_.declarations().StopCheckingInitialization();
    remarks_.Note(
        "uninitialized reads were not looked for, since some writes are not in the trace");
  }
  // The adapter attaches itself only to a process that uses a device.
  if (has_work_ && sites_.LacksAdapter()) {
    remarks_.Note(
        "PyTorch ran without its adapter, so footprints are wider and sites have no Python lines; "
        "it needs a CUDA build of torch, Python 3.10 or later, and the PYTHONPATH that `run` sets");
  }
  if (options_.origins != nullptr) options_.origins->push_back(std::move(origins_));
  const ResolvedSites sites = sites_.ResolveAll();
  if (!sites.note.empty()) remarks_.Note(sites.note);
  std::ranges::move(remarks_.Gaps(sites), std::back_inserter(gaps));
  return out_.Finish(sites, {.process = number,
                             .process_count = count,
                             .gaps = std::move(gaps),
                             .notes = remarks_.Notes(sites)});
}

}  // namespace racecheck::lower
