// Lowers the records of one process: it owns the parts, and routes each record to the one for it.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "capture/lower/frameworks/cached_blocks.h"
#include "capture/lower/frameworks/captured_blocks.h"
#include "capture/lower/frameworks/layers.h"
#include "capture/lower/host/host_order.h"
#include "capture/lower/input/lookahead.h"
#include "capture/lower/lower.h"
#include "capture/lower/memory/lifetimes.h"
#include "capture/lower/mpi/mpi.h"
#include "capture/lower/streams/device_work.h"
#include "capture/lower/streams/stream_calls.h"
#include "capture/lower/work/kernels.h"
#include "capture/lower/work/library_calls.h"

namespace racecheck::lower {

class Process;

// What the processes of a run have in common.
struct Job {
  Keys keys;
  Keys function_keys;  // Reports show these, so they are counted apart.
  Exports memory;
  CommunicatorNames communicators;
  StreamWords words;
  FlagJob flags;
  MpiJob mpi;
  JobLayers layers;
  Symbolizer symbolizer;
};

// What those of one machine have in common besides. Only there do times and pids compare.
struct Node {
  uint32_t number = 0;
  std::string name;
  DeviceUuids devices;
  SharedEvents events;
  HostNode host;
  std::set<uint64_t> paired_mutexes;  // Those that processes share.
  LastObserved observed;              // Once two of them share memory.

  std::vector<Process*> processes;
  std::deque<Process*> held;  // Whose each held record is, oldest first.
  size_t sharers = 0;
  size_t observers = 0;  // The first processes, which observe each other.
};

class Process {
 public:
  // It opens its trace only once it has bytes for it.
  Process(Job& job, Node& node, const Options& options, uint32_t log, const SinkFor& sink_for);

  Node& node() { return node_; }
  Remarks& remarks() { return remarks_; }
  Lookahead& lookahead() { return lookahead_; }
  Threads& threads() { return threads_; }
  bool has_trace() const { return lookahead_.facts().is_traced() || sink_ != nullptr; }

  // Whether the lookahead's oldest record follows one that has not been lowered, which only
  // happens across nodes.
  bool AwaitsAnotherNode() const;
  void LowerNext();
  void Flush();
  uint64_t upsets() { return out_.declarations().upsets(); }

  absl::Status Finish(uint32_t number, uint32_t count, std::vector<std::string> gaps);

 private:
  // For a record whose tail is borrowed for good.
  log::Record Kept(log::Record record);
  bool LacksWrites() const { return facts_.has_unmodelled_calls || facts_.has_window; }
  void Define(const log::Record& record);
  void Annotate(const log::Record& record);
  void ApplyRemark(const log::Record& record);
  void ApplyHost(const HeldRecord& held);
  void ApplyCall(const Caller& caller, const log::Record& record);
  void Submit(const Caller& caller, Work work);
  Task Transfer(const log::Record& record);
  Task Compute(const Work& work, uint32_t device, bool starts_early);
  Task TaskOf(Caller caller, const Work& work, uint32_t device, bool starts_early);

  Job& job_;
  Node& node_;
  const Options& options_;
  trace::Sink sink_;
  const MakeTask make_task_;
  bool has_work_ = false;
  std::set<std::string, std::less<>> kept_tails_;

  Origins origins_;
  Sites sites_{options_.symbolize ? &job_.symbolizer : nullptr};
  TraceOut out_;
  Remarks remarks_;
  FunctionRuns runs_{job_.function_keys, remarks_};
  FlagUses flags_{job_.flags};
  Executions executions_{remarks_, flags_};
  Lookahead lookahead_{node_.paired_mutexes,    runs_, executions_, flags_, remarks_,
                       options_.profiler_window};
  const ProcessFacts& facts_ = lookahead_.facts();
  Devices devices_{node_.devices, node_.number, out_};
  Memory memory_{{facts_, out_, job_.keys}};
  Annotations annotations_{facts_, out_, sites_, remarks_, devices_, memory_.space};
  Threads threads_{out_, job_.keys};
  Streams streams_{out_, sites_, remarks_, devices_, threads_};
  Events events_{node_.events, job_.keys, annotations_, out_, remarks_, streams_};
  Lifetimes lifetimes_{facts_, node_.number, job_.memory, job_.keys,
                       out_,   streams_,     remarks_,    memory_};
  Layers layers_{job_.layers, out_};
  CapturedBlocks captured_blocks_{out_, sites_, threads_, memory_.space};
  CachedBlocks cached_blocks_{out_, sites_, threads_, streams_, memory_, layers_, captured_blocks_};
  Pageable pageable_{facts_, annotations_, out_, remarks_, threads_, memory_.space};
  Kernels kernels_{out_, sites_, remarks_, memory_, flags_, options_};
  Results results_{facts_, sites_, remarks_, memory_};
  Transfers transfers_{sites_, memory_, results_};
  LibraryCalls library_calls_{out_, sites_, remarks_, memory_};
  Collectives collectives_{job_.communicators, out_, streams_, sites_, remarks_, memory_};
  StreamValues values_{job_.words, job_.keys, out_, remarks_, memory_, flags_};
  HostAccesses host_accesses_{
      {annotations_, out_, sites_, remarks_, streams_, memory_, results_, values_, flags_}};
  HostOrder host_{node_.host, facts_, runs_, sites_, threads_, host_accesses_};
  Mpi mpi_{{job_.mpi, out_, sites_, remarks_, threads_, memory_, results_}};
  Graphs graphs_{pageable_};
  GraphLaunches launches_{make_task_, annotations_, out_,        streams_,
                          memory_,    pageable_,    executions_, remarks_};
  Copies copies_{make_task_, out_, streams_, memory_.space, transfers_, pageable_};
  StreamCalls stream_calls_{streams_, events_, graphs_, memory_};
  DeviceWork work_{make_task_, remarks_,  streams_, events_,
                   graphs_,    launches_, copies_,  collectives_};
};

}  // namespace racecheck::lower
