#include "capture/lower/process.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "capture/lower/host/host.h"
#include "capture/lower/host/host_accesses.h"
#include "capture/lower/memory/pageable.h"
#include "capture/lower/mpi/mpi.h"
#include "capture/lower/sites/names.h"
#include "capture/lower/streams/device_work.h"
#include "capture/lower/work/kernels.h"
#include "capture/lower/work/library_calls.h"

namespace racecheck::lower {
namespace {

using log::Type;

class ProcessImpl : public Process, private Tasks {
 public:
  ProcessImpl(Job& job, const Survey& survey, const Options& options)
      : job_(job),
        survey_(survey),
        options_(options),
        in_window_(!options.profiler_window || survey.starts_in_window) {
    if (survey.exports_pool_memory) lifetimes_.ExpectPoolExports();
    if (options.uninitialized &&
        (survey.has_unmodelled_calls || (options.profiler_window && survey.has_window))) {
      remarks_.Note(
          "uninitialized reads were not looked for, since some writes are not in the trace");
    } else if (options.uninitialized) {
      memory_.space.StartUninitialized();
    }
  }

  void Apply(const log::Record& record) override {
    if (record.header.type >= Type::kAllocate && record.header.type != Type::kHostMemory) {
      ApplyCall(record);
    } else {
      ApplyFact(record);
    }
    out_.EndCall();
  }

  void Reap(uint32_t thread, Process& child) override {
    History ended;
    static_cast<ProcessImpl&>(child).threads_.ReleaseAll({}, ended);
    threads_.Acquire(thread, ended, Order::kPromised);
  }

  std::error_code Finish(uint32_t number, uint32_t count, std::vector<std::string> gaps,
                         trace::Sink sink, std::vector<std::string>& notes) override {
    collectives_.Finish();
    values_.Finish();
    const ResolvedSites sites = sites_.Resolve(options_.symbolize);
    for (std::string& gap : remarks_.Gaps(sites)) gaps.push_back(std::move(gap));
    if (!sites.note.empty()) remarks_.Note(sites.note);
    for (std::string& note : remarks_.Notes(sites)) {
      if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
    }
    return out_.Finish(number, count, sites, gaps, std::move(sink));
  }

 private:
  // Records that need no queue for their thread.
  void ApplyFact(const log::Record& record) {
    const uint32_t thread = record.header.thread;
    switch (record.header.type) {
        // clang-format off
      case Type::kProcess:         return threads_.Acquire(thread, job_.spawns[survey_.process.parent_pid], Order::kPromised);
      case Type::kObject:          return sites_.AddObject(record);
      case Type::kSite:            return sites_.AddStack(record);
      case Type::kDevice:          return AddDevice(record);
      case Type::kProbe:           return ApplyProbe(record);
      case Type::kUnmodelled:      return ApplyUnmodelled(record);
      case Type::kFailedCall:      return ApplyFailure(record);
      case Type::kThread:          return host_.ApplyThread(record);
      case Type::kHostSync:        return host_.ApplySync(record);
      case Type::kHostFunctionRun: return host_.ApplyFunctionRun(record);
      case Type::kRange:           return ranges_.Apply(record);
      case Type::kProfiler:        return ApplyProfiler(record);
      case Type::kBlock:           return ApplyBlock(record);
      case Type::kLayerPlan:       return AddPlan(record);
      case Type::kModule:          return kernels_.AddModule(record);
      case Type::kKernel:          return kernels_.AddKernel(record);
      case Type::kVariable:        return kernels_.AddVariable(record, DeviceOf(record));
      case Type::kTensorMap:       return kernels_.AddTensorMap(record);
      case Type::kContents:        return AddContents(record);
      case Type::kHostMemory:        return ApplyHostMemory(record);
      // clang-format on
      case Type::kHostAccess:
        if (host_.IsInFunction(thread)) return;
        return host_accesses_.Apply(record, ranges_.LabelsOf(thread), in_window_);
      default:
        return;
    }
  }

  void ApplyCall(const log::Record& record) {
    if (survey_.failed_calls.contains(record.body.data())) return;
    const uint32_t thread = record.header.thread;
    const Caller caller = threads_.Enter(thread, sites_.Of(record));
    switch (record.header.type) {
      case Type::kAllocate:
        Allocate(caller, record);
        break;
      case Type::kFree:
        host_accesses_.Unwatch(record.As<log::Free>().address);
        lifetimes_.Free(caller, record.As<log::Free>().address, record.header.vendor,
                        ContextOf(record));
        break;
      case Type::kShare:
        Share(caller, record);
        break;
      case Type::kMap:
        Map(caller, record);
        break;
      case Type::kStream:
        ApplyStream(caller, record);
        break;
      case Type::kEvent:
        ApplyEvent(record.As<log::Event>());
        break;
      case Type::kSynchronize:
        Synchronize(caller, record);
        break;
      case Type::kContext:
        ApplyContext(caller, record);
        break;
      case Type::kCapture:
      case Type::kGraph:
      case Type::kGraphEdge:
        work_.ApplyGraphCall(caller, record);
        break;
      case Type::kMpi:
        mpi_.Apply(caller, record);
        break;
      case Type::kCommunicator:
      case Type::kGroup:
      case Type::kCollective:
        for (Work& work : collectives_.Apply(record)) Submit(caller, std::move(work));
        break;
      default:
        if (record.header.type <= Type::kConditional) Submit(caller, {{record}});
        if (record.header.type > Type::kConditional)
          remarks_.Gap("its log has a record of an unknown type");
    }
    host_accesses_.DoubtUnwatched(caller, record);
  }

  void Submit(const Caller& caller, Work work) {
    work.labels = ranges_.LabelsOf(caller.thread);
    work_.Submit(caller, std::move(work));
    // The host can change these at any time.
    for (const Range range : std::exchange(host_contents_, {}))
      memory_.contents.ForgetValues(range);
  }

  Task Lower(const Caller& caller, const Work& work, uint32_t device, bool starts_early) override {
    Task task = LowerUnlabelled(caller, work, device, starts_early);
    // A plan says where a layer computes. Its inputs may be copied, and waited for, anywhere.
    const bool computes = work.type() == Type::kLaunch || work.type() == Type::kLibraryCall;
    for (Op& op : task.ops) {
      op.labels = work.labels;
      if (survey_.has_plan && !computes) op.labels.layer.reset();
    }
    if (task.early) task.early->labels.step = work.labels.step;
    if (in_window_) {
      host_accesses_.SeeWork(work.records.front(), task);
      return task;
    }
    const auto leave_out = [](Op& op) {
      op.accesses.clear();
      op.opaque = false;
      op.labels = {};
    };
    std::ranges::for_each(task.ops, leave_out);
    if (task.early) leave_out(*task.early);
    return task;
  }

  Task LowerUnlabelled(Caller caller, const Work& work, uint32_t device, bool starts_early) {
    const log::Record& record = work.records.front();
    caller.site = sites_.Of(record);
    switch (work.type()) {
        // clang-format off
      case Type::kLaunch:        return kernels_.Lower(record, device, starts_early);
      case Type::kCopy:
      case Type::kFill:          return transfers_.Lower(record);
      case Type::kLibraryCall:   return library_calls_.Lower(record);
      case Type::kCollective:    return collectives_.Lower(work);
      case Type::kHostFunction:  return host_.LowerFunction(record);
      case Type::kStreamValue:   return values_.Lower(record, caller.site);
      case Type::kAllocateAsync: return lifetimes_.AllocateAsync(record.As<log::AllocateAsync>(), device, caller.site);
      case Type::kFreeAsync:     return lifetimes_.FreeAsync(record.As<log::FreeAsync>().address, caller.site);
      case Type::kEventRecord:   return {.ops = {events_.Record(caller, record.As<log::EventRecord>().event)}};
      // clang-format on
      case Type::kEventWait:  // G10
        return {.ops = {events_.Wait(caller, record.As<log::EventWait>().event, in_window_)
                            .value_or(Op{caller.site})}};
      default:
        return {.ops = {{caller.site}}};
    }
  }

  bool in_window() const override { return in_window_; }

  Stream& StreamOf(const log::Record& record, uint64_t handle) override {
    Context& context = ContextOf(record);
    if (Stream* stream = streams_.Find(context, record.header.thread, handle)) return *stream;
    remarks_.Gap("{} uses a stream whose creation was not seen", sites_.Of(record));
    streams_.Create(context, handle, Stream::Kind::kBlocking, {});
    return *streams_.Find(context, record.header.thread, handle);
  }

  Stream& LegacyStreamOf(const log::Record& record, uint16_t ordinal) override {
    return streams_.ContextOf(record.header.vendor, DeviceOf(ordinal), 0).streams.front();
  }

  uint32_t DeviceOf(uint32_t ordinal) const {
    const auto found = devices_.find(ordinal);
    return found == devices_.end() ? ordinal : found->second;
  }
  uint32_t DeviceOf(const log::Record& record) const { return DeviceOf(record.header.device); }

  Context& ContextOf(const log::Record& record) {
    return streams_.ContextOf(record.header.vendor, DeviceOf(record), record.header.context);
  }

  // Processes can number one device differently. It keeps the first of its numbers that is free.
  void AddDevice(const log::Record& record) {
    const auto device = record.As<log::Device>();
    if (devices_.contains(device.ordinal)) return;
    const std::string uuid =
        absl::BytesToHexString({reinterpret_cast<const char*>(device.uuid), sizeof device.uuid});
    auto& known = job_.device_uuids;
    const auto same = std::ranges::find_if(known, [&](const auto& d) { return d.second == uuid; });
    uint32_t number = device.ordinal;
    if (same != known.end() && uuid.find_first_not_of('0') != std::string::npos) {
      number = same->first;
    } else {
      while (known.contains(number) && known[number] != uuid) ++number;
      known[number] = uuid;
    }
    devices_[device.ordinal] = number;
    out_.AddDevice({number, record.tail, survey_.host, uuid});
  }

  void ApplyProbe(const log::Record& record) {
    const auto probe = record.As<log::Probe>();
    if (!record.tail.empty()) return remarks_.Gap(record.tail);
    host_accesses_.ApplyProbe(probe);
    if (probe.kind != log::Probe::kVirtual || std::exchange(is_virtual_, true)) return;
    memory_.space.TrustFreedAddresses();
    transfers_.AssumeNoKernelRuns();
  }

  void ApplyUnmodelled(const log::Record& record) {
    const std::string what(record.tail);
    if (record.header.site == 0) return remarks_.Gap(absl::StrCat(what, " is not modelled"));
    remarks_.Gap(absl::StrCat(what, " is not modelled; the first such call is {}"),
                 sites_.Of(record));
  }

  void ApplyFailure(const log::Record& record) {
    const SiteId site = sites_.Of(record);
    const std::string error = record.tail.empty()
                                  ? absl::StrCat("error ", record.As<log::FailedCall>().code)
                                  : std::string(record.tail);
    remarks_.Note(absl::StrCat("{} failed with ", error), site);
  }

  void ApplyProfiler(const log::Record& record) {
    if (!options_.profiler_window) return;
    in_window_ = record.As<log::Profiler>().on;
    remarks_.Note(
        "only the work issued between cudaProfilerStart and cudaProfilerStop was checked");
  }

  void ApplyBlock(const log::Record& record) {
    const auto block = record.As<log::Block>();
    if (block.ended) return memory_.space.EndBlock(block.address);
    const auto layer = block.layer < 0 ? std::nullopt : std::optional<uint32_t>(block.layer);
    const SiteId site = sites_.Of(record, "racecheck_name_block");
    if (block.size != 0 &&
        !memory_.space.AddBlock(Range::Sized(block.address, block.size),
                                {std::string(record.tail), site, "block"}, layer)) {
      remarks_.Note("the block of {} lies in no single allocation, so it has no name here", site);
    }
  }

  void AddPlan(const log::Record& record) {
    const auto logged = record.As<log::LayerPlan>();
    capture::LayerPlan plan = {record.tail, logged.layer_count};
    for (const log::Stage& stage : log::Take<log::Stage>(plan.source, logged.stages)) {
      const auto begin = static_cast<uint32_t>(stage.begin);
      const auto end = static_cast<uint32_t>(stage.end);
      // The same layers again are those of another device that shares them.
      if (plan.stages.empty() || plan.stages.back().begin != begin ||
          plan.stages.back().end != end) {
        plan.stages.push_back({.begin = begin, .end = end});
      }
      if (stage.device >= 0) plan.stages.back().devices.push_back(DeviceOf(stage.device));
    }
    out_.AddPlan(plan);
  }

  void AddContents(const log::Record& record) {
    const uint64_t address = record.As<log::Contents>().address;
    memory_.contents.Set(address, record.tail);
    host_contents_.push_back(Range::Sized(address, record.tail.size()));
  }

  void Allocate(const Caller& caller, const log::Record& record) {
    const auto allocate = record.As<log::Allocate>();
    lifetimes_.Allocate(caller, allocate, DeviceOf(record));
    host_accesses_.Allocate(allocate);
  }

  void ApplyHostMemory(const log::Record& record) {
    const auto memory = record.As<log::HostMemory>();
    const Range range = Range::Sized(memory.address, memory.size);
    if (memory.what == log::HostMemory::kWatched) {
      if (memory.file != 0) lifetimes_.ShareFile(memory);
      return host_accesses_.Watch(range);
    }
    std::vector<Op> frees = pageable_.Free(range);
    // A host function's op has had its place by now. Programs free there to follow the copy.
    if (frees.empty() || host_.IsInFunction(record.header.thread)) return;
    const Caller caller = threads_.Enter(record.header.thread, sites_.Of(record));
    for (Op& op : frees) threads_.Add(caller, std::move(op));
  }

  void Map(const Caller& caller, const log::Record& record) {
    const auto map = record.As<log::Map>();
    if (map.what == log::Map::kUnmap && record.header.vendor == log::Vendor::kHip) {  // H15
      streams_.Synchronize(caller, ContextOf(record).streams.front(), Order::kIncidental);
    }
    lifetimes_.Map(caller, map,
                   map.device < 0 ? std::nullopt : std::optional(DeviceOf(map.device)));
  }

  void Share(const Caller& caller, const log::Record& record) {
    const auto share = record.As<log::Share>();
    if (share.what != log::Share::kEvent) {
      return lifetimes_.Share(caller, record, sites_.Of(record, "the exporter's free"));
    }
    SharedEvent& event = job_.events[std::string(record.tail)];
    if (event.key.empty() && share.imported) {
      remarks_.Gap("{} opens an event of a process that was not traced", caller.site);
    }
    if (event.key.empty()) event.key = job_.keys.New("event");
    if (share.imported) events_.Create(share.handle, true);
    events_.Share(caller, share.handle, event);
  }

  void ApplyStream(const Caller& caller, const log::Record& record) {
    const auto call = record.As<log::Stream>();
    if (call.what == log::Stream::kName) {
      return streams_.Rename(StreamOf(record, call.stream), std::string(record.tail));
    }
    streams_.Destroy(caller, call.stream);
    if (call.what != log::Stream::kCreate) return;
    streams_.Create(ContextOf(record), call.stream,
                    call.non_blocking ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking,
                    caller.site);
  }

  void ApplyEvent(const log::Event& call) {
    work_.ForgetEvent(call.event);
    if (call.what == log::Event::kDestroy) return events_.Destroy(call.event);
    events_.Create(call.event, !(call.flags & log::Event::kNoSystemFence));
  }

  // The thread does nothing until the call returns, so a wait that succeeds can stand at its start.
  void Synchronize(const Caller& caller, const log::Record& record) {
    const auto call = record.As<log::Synchronize>();
    if (threads_.EndWait(caller)) return;
    if (call.entering) threads_.BeginWait(caller);
    if (call.what == log::Synchronize::kEvent) return events_.Synchronize(caller, call.handle);
    if (call.what == log::Synchronize::kDevice)
      return streams_.Synchronize(caller, ContextOf(record));
    streams_.Synchronize(caller, StreamOf(record, call.handle));
  }

  void ApplyContext(const Caller& caller, const log::Record& record) {
    const auto call = record.As<log::Context>();
    Context& context = ContextOf(record);
    if (call.what == log::Context::kReset) {
      streams_.Synchronize(caller, context);
      memory_.contents.ForgetValues(kEverywhere);
    } else if (call.what == log::Context::kRecordEvent) {  // E7
      events_.RecordContext(caller, context, call.handle);
    } else if (call.what == log::Context::kWaitEvent) {
      for (Stream* stream : Streams::Of(context)) {
        events_.WaitInStream(caller, *stream, call.handle, in_window_);
      }
    } else if (call.handle == 0) {
      context.sync_memops = call.what == log::Context::kSyncMemops;
    } else if (Allocation* allocation = memory_.space.At(call.handle)) {
      allocation->sync_memops = call.what == log::Context::kSyncMemops;
    }
  }

  Job& job_;
  const Survey& survey_;
  const Options& options_;
  bool in_window_;
  bool is_virtual_ = false;
  std::map<uint32_t, uint32_t> devices_;  // The job's number for each ordinal.
  std::vector<Range> host_contents_;

  TraceOut out_;
  Sites sites_;
  Remarks remarks_;
  Ranges ranges_;
  Observed own_observed_;
  Threads threads_{out_, job_.keys, survey_.active_threads,
                   job_.shares_memory ? job_.observed : own_observed_};
  Streams streams_{out_, threads_, survey_.has_early_starts};
  Events events_{out_, threads_, streams_};
  Memory memory_{{out_, job_.keys}};
  Lifetimes lifetimes_{job_.memory, job_.keys, out_, threads_, streams_, remarks_, memory_};
  Kernels kernels_{out_, sites_, remarks_, memory_, options_};
  Transfers transfers_{sites_, remarks_, memory_};
  LibraryCalls library_calls_{out_, sites_, remarks_, memory_};
  Collectives collectives_{job_.communicators, out_, streams_, sites_, remarks_, memory_};
  Values values_{job_.words, job_.keys, out_, remarks_, memory_};
  Pageable pageable_{out_, threads_, memory_.space, survey_.active_threads.size() > 1};
  HostAccesses host_accesses_{
      {survey_, out_, sites_, remarks_, threads_, streams_, memory_, transfers_, values_}};
  Host host_{job_, survey_, sites_, remarks_, threads_, host_accesses_};
  Mpi mpi_{{job_, out_, sites_, remarks_, threads_, memory_}};
  DeviceWork work_{{*this, out_, remarks_, threads_, streams_, events_, memory_, transfers_,
                    pageable_, collectives_}};
};

}  // namespace

std::unique_ptr<Process> Process::Make(Job& job, const Survey& survey, const Options& options) {
  return std::make_unique<ProcessImpl>(job, survey, options);
}

}  // namespace racecheck::lower
