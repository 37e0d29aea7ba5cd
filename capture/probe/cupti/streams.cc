// Streams, events, waits, host functions and the memory operations of streams.
#include <span>

#include "capture/probe/common/hardware.h"
#include "capture/probe/cupti/callback.h"

// cuda.h makes each of these mean its latest version, and a program may call the first.
#undef cuStreamBatchMemOp
#undef cuStreamWaitValue32
#undef cuStreamWaitValue64
#undef cuStreamWriteValue32
#undef cuStreamWriteValue64

namespace racecheck::cupti {
namespace {

using log::StreamValue;
using log::Synchronize;
using probe::HostThunk;

void LogStream(DriverCall& call, CUstream stream, unsigned flags) {
  call.Log(log::Stream{Word(stream), log::Stream::kCreate, flags & CU_STREAM_NON_BLOCKING});
}

// A wait is logged on entry too: work that other threads enqueue meanwhile is not waited for.
template <unsigned kEntering>
void DefineWaits(When when) {
  Define<cuStreamSynchronize_params>(
      CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, "cuStreamSynchronize", when,
      [](DriverCall& call, auto& p) {
        call.Log(Synchronize{call.StreamOf(p.hStream), Synchronize::kStream, kEntering});
      });
  Define<cuEventSynchronize_params>(
      CUPTI_DRIVER_TRACE_CBID_cuEventSynchronize, "cuEventSynchronize", when,
      [](DriverCall& call, auto& p) {
        call.Log(Synchronize{Word(p.hEvent), Synchronize::kEvent, kEntering});
      });
  Define(
      CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, "cuCtxSynchronize", when,
      [](DriverCall& call, void*) { call.Log(Synchronize{0, Synchronize::kDevice, kEntering}); });
  Define<cuCtxSynchronize_v2_params>(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2,
                                     "cuCtxSynchronize", when, [](DriverCall& call, auto& p) {
                                       if (p.ctx != nullptr)
                                         call.call.SetDevice(PlaceOf(p.ctx).device,
                                                             PlaceOf(p.ctx).context);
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
  RACECHECK_ON(cuEventRecord, [](DriverCall& call, auto& p) {
    call.Log(log::EventRecord{call.On(p.hStream), Word(p.hEvent)});
  });
  RACECHECK_ON(cuEventRecordWithFlags, [](DriverCall& call, auto& p) {
    call.Log(
        log::EventRecord{call.On(p.hStream), Word(p.hEvent), p.flags & CU_EVENT_RECORD_EXTERNAL});
  });
  RACECHECK_ON(cuStreamWaitEvent, [](DriverCall& call, auto& p) {
    call.Log(log::EventWait{call.On(p.hStream), Word(p.hEvent), p.Flags & CU_EVENT_WAIT_EXTERNAL});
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
  RACECHECK_PER_THREAD(cuEventRecord, _ptsz);
  RACECHECK_PER_THREAD(cuEventRecordWithFlags, _ptsz);
  RACECHECK_PER_THREAD(cuStreamWaitEvent, _ptsz);
}

// Nothing promises that the driver takes changed parameters. If it does not, the function runs
// unbracketed, and what it does goes unseen.
void DefineHostFunctions() {
  RACECHECK_BEFORE(cuLaunchHostFunc, [](DriverCall& call, auto& p) {
    if (call.call.outermost()) call.host_function = HostThunk::Insert(p.fn, p.userData);
  });
  RACECHECK_BEFORE(cuStreamAddCallback, [](DriverCall& call, auto& p) {
    if (!call.call.outermost()) return;
    auto callback = reinterpret_cast<HostThunk::Callback>(p.callback);
    call.host_function = HostThunk::Insert(callback, p.userData);
    p.callback = reinterpret_cast<CUstreamCallback>(callback);
  });
  const auto enqueued = [](DriverCall& call, auto& p) {
    call.host_function.target = call.On(p.hStream);
    call.Log(call.host_function);
  };
  RACECHECK_ON(cuLaunchHostFunc, enqueued);
  RACECHECK_ON(cuStreamAddCallback, enqueued);
  RACECHECK_PER_THREAD(cuLaunchHostFunc, _ptsz);
  RACECHECK_PER_THREAD(cuStreamAddCallback, _ptsz);
}

template <typename Value>
StreamValue WriteOf(log::Target target, CUdeviceptr address, Value value, unsigned flags) {
  return {target,       address,
          value,        StreamValue::kWrite,
          sizeof value, flags & CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER};
}

template <typename Value>
StreamValue WaitOf(log::Target target, CUdeviceptr address, Value value, unsigned flags) {
  const auto what = static_cast<StreamValue::What>(StreamValue::kWaitAtLeast + (flags & 3));
  return {target, address, value, what, sizeof value};
}

void LogOperation(DriverCall& call, log::Target target, const CUstreamBatchMemOpParams& operation) {
  const auto& wait = operation.waitValue;
  const auto& write = operation.writeValue;
  switch (operation.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
      return call.Log(WaitOf(target, wait.address, wait.value, wait.flags));
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
      return call.Log(WaitOf(target, wait.address, wait.value64, wait.flags));
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
      return call.Log(WriteOf(target, write.address, write.value, write.flags));
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      return call.Log(WriteOf(target, write.address, write.value64, write.flags));
    case CU_STREAM_MEM_OP_BARRIER:
    case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
      return;
  }
  call.call.Unmodelled("with this operation");
}

void DefineValues() {
#define RACECHECK_VALUE(name, ...)      \
  RACECHECK_ON(name, __VA_ARGS__);      \
  RACECHECK_ON(name##_v2, __VA_ARGS__); \
  RACECHECK_PER_THREAD(name, _ptsz);    \
  RACECHECK_PER_THREAD(name##_v2, _ptsz)
  const auto write = [](DriverCall& call, auto& p) {
    call.Log(WriteOf(call.On(p.stream), p.addr, p.value, p.flags));
  };
  const auto wait = [](DriverCall& call, auto& p) {
    call.Log(WaitOf(call.On(p.stream), p.addr, p.value, p.flags));
  };
  const auto batch = [](DriverCall& call, auto& p) {
    for (const auto& operation : std::span(p.paramArray, p.count)) {
      LogOperation(call, {call.StreamOf(p.stream)}, operation);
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
  DefineWaits<1>(When::kBefore);
  DefineWaits<0>(When::kOnSuccess);
  RACECHECK_ON(cuStreamQuery, [](DriverCall& call, auto& p) {
    call.Log(Synchronize{call.StreamOf(p.hStream), Synchronize::kStream});
  });
  RACECHECK_PER_THREAD(cuStreamSynchronize, _ptsz);
  RACECHECK_PER_THREAD(cuStreamQuery, _ptsz);

  Define(CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, "cuProfilerStart", When::kBefore,
         [](DriverCall& call, void*) { call.Log(log::Profiler{1}); });
  Define(CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, "cuProfilerStop", When::kBefore,
         [](DriverCall& call, void*) { call.Log(log::Profiler{0}); });
  DefineEvents();
  DefineHostFunctions();
  DefineValues();
}

}  // namespace racecheck::cupti
