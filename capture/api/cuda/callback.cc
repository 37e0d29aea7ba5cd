#include "capture/api/cuda/callback.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <new>
#include <string>

#include "capture/api/cuda/errors.h"
#include "capture/api/cuda/handlers.h"

namespace racecheck::api::cuda {
namespace {

constinit std::array<DriverEntry, kMostIds> entries;
constinit Driver driver = {};

// Calls that move no data and order nothing, by the starts of their names. It was checked against
// our headers' calls only, so it says nothing of a newer one.
constexpr std::string_view kQuiet[] = {"cuInit",
                                       "cuDevice",
                                       "cuDevResource",
                                       "cuDevSmResource",
                                       "cuCtxSet",
                                       "cuCtxPush",
                                       "cuCtxPop",
                                       "cuCtxAttach",
                                       "cuCtxEnablePeer",
                                       "cuCtxDisablePeer",
                                       "cuCtxResetPersisting",
                                       "cuFunc",
                                       "cuKernel",
                                       "cuLink",
                                       "cuOccupancy",
                                       "cuMemAddress",
                                       "cuMemAdvise",
                                       "cuMemPool",
                                       "cuMemRelease",
                                       "cuMemRetain",
                                       "cuMemSetAccess",
                                       "cuMemSetMemPool",
                                       "cuStreamIsCapturing",
                                       "cuStreamSetAttribute",
                                       "cuStreamCopyAttributes",
                                       "cuThreadExchange",
                                       "cuUserObject",
                                       "cuGraphRetainUser",
                                       "cuGraphReleaseUser",
                                       "cuGraphDebug",
                                       "cuGraphUpload",
                                       "cuGraphConditionalHandle",
                                       "cuGraphKernelNodeCopyAttributes",
                                       "cuGreenCtxCreate",
                                       "cuGreenCtxDestroy",
                                       "cuModuleEnumerate",
                                       "cuLibraryEnumerate",
                                       "cuFlushGPUDirect",
                                       "cuCoredump",
                                       "cuLogs",
                                       "cuProfilerInitialize"};

// Calls of the runtime that cannot succeed without the driver.
constexpr std::string_view kNeedTheDriver[] = {"cudaLaunch",
                                               "__cudaLaunch",
                                               "cudaGraphLaunch",
                                               "cudaEventRecord",
                                               "cudaStreamWaitEvent",
                                               "cudaEventSynchronize",
                                               "cudaStreamSynchronize",
                                               "cudaDeviceSynchronize"};

template <std::size_t kCount>
bool StartsWithAny(std::string_view name, const std::string_view (&starts)[kCount]) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return name.starts_with(start); });
}

// What follows from the name of an entry point. It is worked out once.
struct Named {
  std::string name;  // Without _v2, _ptsz and the like.
  bool is_quiet;
  bool needs_driver;
};

const Named& NamedFor(CUpti_CallbackDomain domain, CUpti_CallbackId id, const char* given) {
  static std::atomic<const Named*> known[2][kMostIds];
  auto& slot = known[domain == CUPTI_CB_DOMAIN_RUNTIME_API ? 1 : 0][id];
  if (const Named* named = slot.load(std::memory_order_acquire)) return *named;
  std::string_view name = given != nullptr ? given : "an unnamed CUDA call";
  name = name.substr(0, std::min(name.find("_v"), name.find("_pt")));
  const bool is_quiet =
      IsQuery(name) || (id < CUPTI_DRIVER_TRACE_CBID_SIZE && StartsWithAny(name, kQuiet));
  const auto* named = new Named{std::string(name), is_quiet, StartsWithAny(name, kNeedTheDriver)};
  slot.store(named, std::memory_order_release);
  return *named;
}

// One call in progress. The runtime's, and the driver's quiet ones, have no DriverCall.
struct Frame {
  CUpti_CallbackDomain domain;
  CUpti_CallbackId id;
  const Named* named;
  bool saw_driver;
  alignas(probe::Hidden) std::byte hidden[sizeof(probe::Hidden)];
  DriverCall* call;
  alignas(DriverCall) std::byte room[sizeof(DriverCall)];
};

// It has no destructor, since a program calls CUDA from its own.
struct Frames {
  Frame* Top() { return depth == 0 || depth > std::size(frames) ? nullptr : &frames[depth - 1]; }

  Frame frames[6];
  std::size_t depth;
};
thread_local Frames stack;

void Run(When when, DriverCall& call, const CUpti_CallbackData& data) {
  const Handler handler = call.entry.handlers[when];
  if (handler != nullptr) handler(call, const_cast<void*>(data.functionParams));
}

void Enter(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& data) {
  Frame* outer = stack.Top();
  ++stack.depth;
  Frame* frame = stack.Top();
  if (frame == nullptr) return;
  new (frame->hidden) probe::Hidden;
  const DriverEntry& entry = entries[id];
  const bool is_handled = domain == CUPTI_CB_DOMAIN_DRIVER_API && entry.name != nullptr;
  frame->domain = domain;
  frame->id = id;
  frame->named = &NamedFor(domain, id, is_handled ? entry.name : data.functionName);
  frame->saw_driver = false;
  frame->call = nullptr;
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || (!is_handled && frame->named->is_quiet)) return;

  const bool in_runtime = outer != nullptr && outer->domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  for (Frame* other = stack.frames; other != frame; ++other) other->saw_driver = true;
  const char* site_name = (in_runtime ? stack.frames : frame)->named->name.c_str();
  DriverCall& call = *(frame->call = new (frame->room) DriverCall(site_name, entry));
  call.in_runtime = in_runtime;
  call.Announce(driver.kind);
  if (!is_handled) return;
  call.context = IdOf(data.context);
  call.UseContext(call.context);
  call.kernel_name = data.symbolName;
  Run(kBefore, call, data);
}

void LogRequests(DriverCall& call, const CUpti_CallbackData& data) {
  if (!call.outermost()) return;
  try {
    DescribeWork(call, const_cast<void*>(data.functionParams));
  } catch (const Failure& failure) {
    call.Unmodelled(failure.unmodelled.value_or("with these arguments"));
  }
  for (const Request& request : call.requests) LogRequest(call, request);
}

void Finish(Frame& frame, const CUpti_CallbackData& data) {
  DriverCall& call = *frame.call;
  call.result = *static_cast<const CUresult*>(data.functionReturnValue);
  if (call.result != CUDA_SUCCESS) {
    Run(kOnFailure, call, data);
    // cudart makes queries whose failure is routine.
    if (call.result != CUDA_ERROR_NOT_READY && !frame.named->is_quiet) {
      call.Failed(call.result, call.in_runtime ? DescribeError(call.result).name : "");
    }
    if (call.freed) Remember(*call.freed);
  } else if (call.entry.name != nullptr) {
    LogRequests(call, data);
    Run(kOnSuccess, call, data);
  } else {
    call.Unmodelled(call.in_runtime ? "through " + frame.named->name : "");
  }
}

void Exit(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& data) {
  Frame* frame = stack.Top();
  if (frame == nullptr) {
    if (stack.depth != 0) --stack.depth;
    return;
  }
  // The calls that were starting CUDA when we subscribed have only an exit.
  if (frame->domain != domain || frame->id != id) return;
  if (frame->call != nullptr) {
    Finish(*frame, data);
    frame->call->~DriverCall();
  } else if (frame->named->needs_driver && !frame->saw_driver &&
             *static_cast<const int*>(data.functionReturnValue) == 0) {
    probe::Call call(frame->named->name.c_str());
    call.Announce(driver.kind);
    call.Unmodelled("without a callback from the driver");
  }
  std::launder(reinterpret_cast<probe::Hidden*>(frame->hidden))->~Hidden();
  --stack.depth;
}

void OnResource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    const auto& module = *static_cast<const CUpti_ModuleResourceData*>(data.resourceDescriptor);
    return NoteCubin({module.pCubin, module.cubinSize});
  }
  DriverCall* call = CurrentDriverCall();
  const auto* graph = static_cast<const CUpti_GraphData*>(data.resourceDescriptor);
  if (call == nullptr) return;
  if (id == CUPTI_CBID_RESOURCE_GRAPH_CREATED) {
    call->new_graph = Word(graph->graph);
  } else if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) {
    call->new_nodes.emplace_back(Word(graph->node), 0);
  } else if (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED) {
    call->new_nodes.emplace_back(Word(graph->node), Word(graph->originalNode));
  }
}

}  // namespace

bool IsQuery(std::string_view entry_point) {
  const auto holds = [&](std::string_view part) {
    return entry_point.find(part) != entry_point.npos;
  };
  return holds("Get") && !holds("Async") && !holds("Graphics") && !holds("External");
}

Handle DriverCall::StreamOf(CUstream stream) const {
  if (stream != nullptr) return Word(stream);
  return entry.per_thread ? log::kPerThreadStream : log::kLegacyStream;
}

bool IsQuiet(const DriverEntry& entry) {
  return NamedFor(CUPTI_CB_DOMAIN_DRIVER_API, entry.id, entry.name).is_quiet;
}

void Start(const Driver& given) {
  driver = given;
  DefineContexts();
  DefineCopies();
  DefineGraphs();
  DefineKernels();
  DefineMemory();
  DefineStreams();
}

const Driver& TheDriver() { return driver; }
std::span<DriverEntry, kMostIds> DriverEntries() { return entries; }
DriverCall* CurrentDriverCall() { return stack.Top() == nullptr ? nullptr : stack.Top()->call; }

void DescribeWork(DriverCall& call, void* parameters) {
  const Handler describe = call.entry.handlers[kDescribeWork];
  if (describe != nullptr && !std::exchange(call.is_described, true)) describe(call, parameters);
}

void DefinePerThread(CUpti_CallbackId id, CUpti_CallbackId per_thread_id) {
  DriverEntry& twin = entries[per_thread_id] = entries[id];
  twin.id = per_thread_id;
  twin.per_thread = true;
  entries[id].per_thread_twin = &twin;
}

void CUPTIAPI OnCallback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    OnResource(id, *static_cast<const CUpti_ResourceData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_STATE) {
    if (id != CUPTI_CBID_STATE_FATAL_ERROR) return;
    const char* message = static_cast<const CUpti_StateData*>(data)->notification.message;
    probe::CannotWork(driver.kind, std::string("CUPTI stopped, and later calls were not seen: ") +
                                       (message != nullptr ? message : "no reason given"));
  } else if (domain == CUPTI_CB_DOMAIN_DRIVER_API || domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    (call.callbackSite == CUPTI_API_ENTER ? Enter : Exit)(domain, std::min(id, kMostIds - 1), call);
  }
}

}  // namespace racecheck::api::cuda
