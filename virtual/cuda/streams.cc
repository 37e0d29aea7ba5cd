// Streams, events and stream capture, under CUDA's names.
#include <bit>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

void BeginAndAnnounce(Handle stream, int mode) {
  BeginCapture(stream, mode);
  CUpti_GraphData graph = {
      .graph = reinterpret_cast<CUgraph>(FindStream(stream).position.capture->graph)};
  const CUpti_ResourceData data = {.resourceDescriptor = &graph};
  api::cuda::OnCallback(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPH_CREATED,
                        &data);
}

void DefineAttributes() {
  Define("cuStreamGetAttribute cudaStreamGetAttribute",
         [](Handle stream, int id, cudaStreamAttrValue* value) {
           Given(value) = std::bit_cast<cudaStreamAttrValue>(FindStream(stream).attributes[id]);
           if (id == cudaLaunchAttributePriority) value->priority = FindStream(stream).priority;
         });
  Define("cuStreamSetAttribute cudaStreamSetAttribute",
         [](Handle stream, int id, const Attributes::mapped_type* value) {
           FindStream(stream).attributes[id] = Given(value);
         });
  Define("cuStreamCopyAttributes cudaStreamCopyAttributes",
         [](Handle to, Handle from) { FindStream(to).attributes = FindStream(from).attributes; });
  Define("cuStreamGetFlags cudaStreamGetFlags", GetStreamFlags);
  Define("cuStreamGetPriority cudaStreamGetPriority", GetStreamPriority);
  Define("cuStreamGetId cudaStreamGetId", GetStreamId);
  Define("cuStreamGetDevice cudaStreamGetDevice", GetStreamDevice);
  Define("cuStreamGetCtx", [](Handle stream, Handle* context) {
    Given(context) = FindStream(stream).context->handle;
  });
}

void DefineEvents() {
  Define("cuEventCreate cudaEventCreateWithFlags", [](Handle* event, unsigned flags) {
    Require((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess)) ==
            0);
    CreateEvent(event, flags);
  });
  Define("cudaEventCreate", [](CUevent* event) { RACECHECK_DRIVER(cuEventCreate)(event, 0); });
  Define("cuEventDestroy_v2 cuEventDestroy cudaEventDestroy", DestroyEvent);
  DefineSameWork("cuEventRecord cudaEventRecord");
  DefineSameWork("cuEventRecordWithFlags cudaEventRecordWithFlags");
  Define("cuEventSynchronize cudaEventSynchronize", SynchronizeEvent);
  Define("cuEventQuery cudaEventQuery", QueryEvent);
  Define("cuEventElapsedTime_v2 cuEventElapsedTime cudaEventElapsedTime cudaEventElapsedTime_v2",
         GetElapsedTime);
}

void DefineCapture() {
  Define("cuStreamBeginCapture_v2 cudaStreamBeginCapture", BeginAndAnnounce);
  Define("cuStreamBeginCapture", [](Handle stream) { BeginAndAnnounce(stream, Capture::kGlobal); });
  Define("cuStreamBeginCaptureToGraph cudaStreamBeginCaptureToGraph", BeginCaptureToGraph);
  Define("cuStreamEndCapture cudaStreamEndCapture", EndCapture);
  Define("cuStreamIsCapturing cudaStreamIsCapturing", IsCapturing);
  Define("cuThreadExchangeStreamCaptureMode cudaThreadExchangeStreamCaptureMode",
         ExchangeCaptureMode);
  Define("cuStreamGetCaptureInfo cudaStreamGetCaptureInfo@12", GetCaptureId);
  Define("cuStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v2", GetCaptureInfo);
  Define("cuStreamGetCaptureInfo_v3 cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3",
         GetCaptureInfoWithData);
  Define("cuStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies@12", UpdateCapture);
  Define(
      "cuStreamUpdateCaptureDependencies_v2 cudaStreamUpdateCaptureDependencies "
      "cudaStreamUpdateCaptureDependencies_v2",
      UpdateCaptureWithData);
}

}  // namespace

void DefineStreams() {
  Define("cuStreamCreateWithPriority cudaStreamCreateWithPriority", CreateStream);
  Define("cuStreamCreate cudaStreamCreateWithFlags",
         [](Handle* stream, unsigned flags) { CreateStream(stream, flags, 0); });
  Define("cudaStreamCreate", [](CUstream* stream) { RACECHECK_DRIVER(cuStreamCreate)(stream, 0); });
  Define("cuStreamDestroy_v2 cuStreamDestroy cudaStreamDestroy", DestroyStream);
  Define("cuStreamSynchronize cudaStreamSynchronize", SynchronizeStream);
  Define("cuStreamQuery cudaStreamQuery", QueryStream);
  DefineSameWork("cuStreamWaitEvent cudaStreamWaitEvent");
  // The second version adds only a choice of how its thread waits.
  DefineSameWork("cuLaunchHostFunc cudaLaunchHostFunc cudaLaunchHostFunc_v2");
  DefineSameWork("cuStreamAddCallback cudaStreamAddCallback");
  DefineAttributes();
  DefineEvents();
  DefineCapture();
}

}  // namespace racecheck::virtual_gpu
