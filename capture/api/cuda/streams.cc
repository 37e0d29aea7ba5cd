// Streams, events, waits, host functions and the memory operations of streams.
#include <span>

#include "capture/api/cuda/handlers.h"

namespace racecheck::api::cuda {
namespace {

using log::StreamValue;
using log::Synchronize;

void LogStream(DriverCall& call, CUstream stream, unsigned flags) {
  call.Log(log::Stream{Word(stream), log::Stream::kCreate, flags & CU_STREAM_NON_BLOCKING});
}

// A wait is logged on entry too: work that other threads enqueue meanwhile is not waited for.
template <When kWhen>
void DefineWaits() {
  static constexpr unsigned kEntering = kWhen == kBefore;
  RACECHECK_WHEN(kWhen, cuStreamSynchronize, [](DriverCall& call, auto& p) {
    call.Log(Synchronize{call.StreamOf(p.hStream), Synchronize::kStream, kEntering});
  });
  RACECHECK_WHEN(kWhen, cuEventSynchronize, [](DriverCall& call, auto& p) {
    call.Log(Synchronize{Word(p.hEvent), Synchronize::kEvent, kEntering});
  });
  RACECHECK_WHEN(kWhen, cuCtxSynchronize, [](DriverCall& call, auto&) {
    call.Log(Synchronize{0, Synchronize::kDevice, kEntering});
  });
  RACECHECK_WHEN(kWhen, cuCtxSynchronize_v2, [](DriverCall& call, auto& p) {
    if (p.ctx != nullptr) call.UseContext(IdOf(p.ctx));
    call.Log(Synchronize{0, Synchronize::kDevice, kEntering});
  });
}

void DefineEvents() {
  RACECHECK_ON(cuEventCreate,
               [](DriverCall& call, auto& p) { call.Log(log::Event{Word(*p.phEvent)}); });
  const auto destroying = [](DriverCall& call, auto& p) {
    call.Log(log::Event{Word(p.hEvent), log::Event::kDestroy});
  };
  RACECHECK_BEFORE(cuEventDestroy, destroying);
  RACECHECK_BEFORE(cuEventDestroy_v2, destroying);
  RACECHECK_STREAM_WORK(cuEventRecord, [](DriverCall& call, auto& p) {
    call.Ask(call.On(p.hStream), log::EventRecord{{}, Word(p.hEvent)});
  });
  RACECHECK_STREAM_WORK(cuEventRecordWithFlags, [](DriverCall& call, auto& p) {
    Require(p.flags <= CU_EVENT_RECORD_EXTERNAL);
    call.Ask(call.On(p.hStream), log::EventRecord{{}, Word(p.hEvent), p.flags});
  });
  RACECHECK_STREAM_WORK(cuStreamWaitEvent, [](DriverCall& call, auto& p) {
    Require(p.Flags <= CU_EVENT_WAIT_EXTERNAL);
    call.Ask(call.On(p.hStream), log::EventWait{{}, Word(p.hEvent), p.Flags});
  });
  RACECHECK_ON(cuEventQuery, [](DriverCall& call, auto& p) {
    call.Log(Synchronize{Word(p.hEvent), Synchronize::kEvent});
  });
  const auto timed = [](DriverCall& call, auto& p) {
    for (CUevent event : {p.hStart, p.hEnd})
      call.Log(Synchronize{Word(event), Synchronize::kEvent});
  };
  RACECHECK_ON(cuEventElapsedTime, timed);
  RACECHECK_ON(cuEventElapsedTime_v2, timed);
}

// Nothing promises that the driver takes changed parameters. If it does not, the function runs
// unbracketed, and what it does goes unseen.
void DefineHostFunctions() {
  RACECHECK_BEFORE(cuLaunchHostFunc, [](DriverCall& call, auto& p) {
    call.host_work = HostThunk::Around(call, p.fn, p.userData);
    p.fn = call.host_work.function;
    p.userData = call.host_work.data;
  });
  RACECHECK_BEFORE(cuStreamAddCallback, [](DriverCall& call, auto& p) {
    const auto callback = reinterpret_cast<StreamCallback>(p.callback);
    call.host_work = HostThunk::Around(call, callback, p.userData, Word(p.hStream));
    p.callback = reinterpret_cast<CUstreamCallback>(call.host_work.callback);
    p.userData = call.host_work.data;
  });
  const auto run = [](DriverCall& call, auto& p) { call.Ask(call.On(p.hStream), call.host_work); };
  RACECHECK_STREAM_WORK(cuLaunchHostFunc, run);
  RACECHECK_STREAM_WORK(cuStreamAddCallback, run);
}

template <typename Value>
StreamValue WriteOf(CUdeviceptr address, Value value, unsigned flags) {
  return {{},           address,
          value,        StreamValue::kWrite,
          sizeof value, flags & CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER};
}

template <typename Value>
StreamValue WaitOf(CUdeviceptr address, Value value, unsigned flags) {
  const auto what = static_cast<StreamValue::What>(StreamValue::kWaitAtLeast + (flags & 3));
  return {{}, address, value, what, sizeof value};
}

void AskOperation(DriverCall& call, const Destination& to,
                  const CUstreamBatchMemOpParams& operation) {
  const auto& wait = operation.waitValue;
  const auto& write = operation.writeValue;
  switch (operation.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
      return call.Ask(to, WaitOf(wait.address, wait.value, wait.flags));
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
      return call.Ask(to, WaitOf(wait.address, wait.value64, wait.flags));
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
      return call.Ask(to, WriteOf(write.address, write.value, write.flags));
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      return call.Ask(to, WriteOf(write.address, write.value64, write.flags));
    case CU_STREAM_MEM_OP_BARRIER:
    case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
      return;
  }
  call.requests.push_back({to, log::Empty{}, "with this operation"});
}

void DefineValues() {
#define RACECHECK_VALUE(name, handler)  \
  RACECHECK_STREAM_WORK(name, handler); \
  RACECHECK_STREAM_WORK(name##_v2, handler)
  const auto write = [](DriverCall& call, auto& p) {
    call.Ask(call.On(p.stream), WriteOf(p.addr, p.value, p.flags));
  };
  const auto wait = [](DriverCall& call, auto& p) {
    call.Ask(call.On(p.stream), WaitOf(p.addr, p.value, p.flags));
  };
  const auto batch = [](DriverCall& call, auto& p) {
    for (const auto& operation : std::span(&Given(p.paramArray), p.count)) {
      AskOperation(call, {{call.StreamOf(p.stream)}}, operation);
    }
  };
  RACECHECK_VALUE(cuStreamWriteValue32, write);
  RACECHECK_VALUE(cuStreamWriteValue64, write);
  RACECHECK_VALUE(cuStreamWaitValue32, wait);
  RACECHECK_VALUE(cuStreamWaitValue64, wait);
  RACECHECK_VALUE(cuStreamBatchMemOp, batch);
}

}  // namespace

void DefineStreams() {
  RACECHECK_ON(cuStreamCreate,
               [](DriverCall& call, auto& p) { LogStream(call, *p.phStream, p.Flags); });
  const auto created = [](DriverCall& call, auto& p) { LogStream(call, *p.phStream, p.flags); };
  RACECHECK_ON(cuStreamCreateWithPriority, created);
  RACECHECK_ON(cuGreenCtxStreamCreate, created);
  // What ends an object is logged first, since another thread may get its handle at once.
  const auto destroying = [](DriverCall& call, auto& p) {
    if (Word(p.hStream) > log::kPerThreadStream)
      call.Log(log::Stream{Word(p.hStream), log::Stream::kDestroy});
  };
  RACECHECK_BEFORE(cuStreamDestroy, destroying);
  RACECHECK_BEFORE(cuStreamDestroy_v2, destroying);
  DefineWaits<kBefore>();
  DefineWaits<kOnSuccess>();
  RACECHECK_ON(cuStreamQuery, [](DriverCall& call, auto& p) {
    call.Log(Synchronize{call.StreamOf(p.hStream), Synchronize::kStream});
  });
  RACECHECK_PER_THREAD(cuStreamSynchronize, _ptsz);
  RACECHECK_PER_THREAD(cuStreamQuery, _ptsz);

  RACECHECK_BEFORE(cuProfilerStart, [](DriverCall& call, auto&) { call.Log(log::Profiler{1}); });
  RACECHECK_BEFORE(cuProfilerStop, [](DriverCall& call, auto&) { call.Log(log::Profiler{0}); });
  DefineEvents();
  DefineHostFunctions();
  DefineValues();
}

}  // namespace racecheck::api::cuda
