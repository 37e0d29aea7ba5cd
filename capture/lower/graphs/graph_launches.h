// Runs a process's execs. One that nothing has changed is written once, and launched many times.
#pragma once

#include <cstdint>
#include <functional>

#include "capture/lower/annotations/annotations.h"
#include "capture/lower/graphs/graphs.h"
#include "capture/lower/input/executions.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/memory/pageable.h"
#include "capture/lower/streams/streams.h"

namespace racecheck::lower {

class GraphLaunches {
 public:
  GraphLaunches(const MakeTask& make_task, const Annotations& annotations, TraceOut& out,
                Streams& streams, Memory& memory, Pageable& pageable, Executions& executions,
                Remarks& remarks)
      : make_task_(make_task),
        annotations_(annotations),
        out_(out),
        streams_(streams),
        memory_(memory),
        pageable_(pageable),
        executions_(executions),
        remarks_(remarks) {}

  void Enqueue(const Caller& caller, const Work& work, Exec& exec, Stream& stream);
  void Release(const Exec& exec);

 private:
  Task LowerNode(const Caller& caller, const Work& work, uint32_t device, bool starts_early);
  void AddBodies(const Caller& caller, const Graph::Node& node,
                 const std::function<void(size_t)>& add);
  void LowerExec(const Caller& caller, Exec& exec, uint32_t device);

  const MakeTask& make_task_;
  const Annotations& annotations_;
  TraceOut& out_;
  Streams& streams_;
  Memory& memory_;
  Pageable& pageable_;
  Executions& executions_;
  Remarks& remarks_;
};

}  // namespace racecheck::lower
