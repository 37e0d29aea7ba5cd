// Streams, events, waits and host functions.
#include <dlfcn.h>

#include <string>

#include "capture/api/hip/work.h"
#include "capture/host/interposers.h"

namespace racecheck::api::hip {
namespace {

using log::Synchronize;

void CreateStream(Handle* stream, unsigned flags) {
  Forward();
  Log(log::Stream{*stream, log::Stream::kCreate, flags & kStreamNonBlocking});
}

void CreateEvent(Handle* event, unsigned flags) {
  Forward();
  const bool is_narrow = (flags & (kEventDisableSystemFence | kEventReleaseToDevice)) != 0;
  Log(log::Event{*event, log::Event::kCreate, is_narrow ? log::Event::kNoSystemFence : 0u});
}

// Work that other threads enqueue meanwhile is not waited for.
void Wait(Synchronize::What what, Handle handle) {
  Log(Synchronize{handle, what, 1});
  Forward();
  Log(Synchronize{handle, what});
}

void Poll(Synchronize::What what, Handle handle) {
  Forward();
  Log(Synchronize{handle, what});
}

// The program gets our export rather than the runtime's own, or its calls would go unseen. A
// stand-in's own are ours already.
void FindExport(const char* name, void** function, bool per_thread) {
  Forward();
  if (backend::IsVirtual() || *function == nullptr) return;
  std::string wanted = name;
  Dl_info info;
  if (dladdr(*function, &info) != 0 && info.dli_saddr == *function) wanted = info.dli_sname;
  if (void* own = OwnExport(wanted, per_thread)) {
    *function = probe::BindInterposer(own, *function);
  } else {
    CurrentCall().Unmodelled("of " + wanted);
  }
}

// The runtime is given the thunk in place of the second and third arguments.
void SubmitHostWork(Handle stream, const HostWork& host) {
  auto& words = CurrentArguments().words;
  words[1] = reinterpret_cast<Address>(host.function) | reinterpret_cast<Address>(host.callback);
  words[2] = Word(host.data);
  Submit(On(stream), host);
}

void MarkProfiler(bool on) {
  Log(log::Profiler{on});
  Forward();
}

}  // namespace

void* OwnExport(const std::string& name, bool per_thread) {
  Dl_info info;
  dladdr(CurrentEntryPoint().exported, &info);
  void* library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* own = per_thread ? dlsym(library, (name + "_spt").c_str()) : nullptr;
  return own != nullptr ? own : dlsym(library, name.c_str());
}

void DefineStreams() {
  DefineHandler("hipStreamCreate hipExtStreamCreateWithCUMask",
                [](Handle* stream) { CreateStream(stream, 0); });
  DefineHandler("hipStreamCreateWithFlags hipStreamCreateWithPriority", CreateStream);
  // What ends an object is logged first, since another thread may get its handle at once.
  DefineHandler("hipStreamDestroy", [](Handle stream) {
    if (stream > log::kPerThreadStream) Log(log::Stream{stream, log::Stream::kDestroy});
    Forward();
  });
  DefineHandler("hipStreamSynchronize",
                [](Handle stream) { Wait(Synchronize::kStream, StreamOf(stream)); });
  DefineHandler("hipStreamQuery",
                [](Handle stream) { Poll(Synchronize::kStream, StreamOf(stream)); });
  DefineHandler("hipDeviceSynchronize", [] { Wait(Synchronize::kDevice, 0); });
  // AMD's fails at once, so nothing is logged on entry.
  DefineHandler("hipCtxSynchronize", [] { Poll(Synchronize::kDevice, 0); });

  DefineHandler("hipEventCreate", [](Handle* event) { CreateEvent(event, 0); });
  DefineHandler("hipEventCreateWithFlags", CreateEvent);
  DefineHandler("hipEventDestroy", [](Handle event) {
    if (event != 0) Log(log::Event{event, log::Event::kDestroy});
    Forward();
  });
  DefineHandler("hipEventRecord", [](Handle event, Handle stream) {
    Submit(On(stream), log::EventRecord{{}, event});
  });
  DefineHandler("hipEventRecordWithFlags", [](Handle event, Handle stream, unsigned flags) {
    Submit(On(stream), log::EventRecord{{}, event, flags & kEventExternal});
  });
  DefineHandler("hipStreamWaitEvent", [](Handle stream, Handle event, unsigned flags) {
    Submit(On(stream), log::EventWait{{}, event, flags & kEventExternal});
  });
  DefineHandler("hipEventSynchronize", [](Handle event) { Wait(Synchronize::kEvent, event); });
  DefineHandler("hipEventQuery", [](Handle event) { Poll(Synchronize::kEvent, event); });
  DefineHandler("hipEventElapsedTime", [](float*, Handle start, Handle end) {
    Poll(Synchronize::kEvent, start);
    Log(Synchronize{end, Synchronize::kEvent});
  });

  DefineHandler("hipLaunchHostFunc", [](Handle stream, HostFunction function, void* data) {
    SubmitHostWork(stream, HostThunk::Around(CurrentCall(), function, data));
  });
  DefineHandler("hipStreamAddCallback", [](Handle stream, StreamCallback callback, void* data) {
    SubmitHostWork(stream, HostThunk::Around(CurrentCall(), callback, data, stream));
  });

  // HIP answers "not supported" to both, but the program has said what it wants checked.
  DefineHandler("hipProfilerStart", [] { MarkProfiler(true); });
  DefineHandler("hipProfilerStop", [] { MarkProfiler(false); });
  DefineHandler("hipGetProcAddress",
                [](const char* name, void** function, int, std::uint64_t flags) {
                  FindExport(name, function, WantsPerThreadForm(flags));
                });
  DefineHandler("hipGetDriverEntryPoint",
                [](const char* name, void** function, std::uint64_t flags) {
                  FindExport(name, function, WantsPerThreadForm(flags));
                });
}

}  // namespace racecheck::api::hip
