// Streams, events and stream capture, under HIP's names.
#include "virtual/hip/stand_in.h"

namespace racecheck::virtual_gpu {

void DefineStreams() {
  Define("hipStreamCreate hipExtStreamCreateWithCUMask",
         [](Handle* stream) { CreateStream(stream, 0, 0); });
  Define("hipStreamCreateWithFlags",
         [](Handle* stream, unsigned flags) { CreateStream(stream, flags, 0); });
  Define("hipStreamCreateWithPriority", CreateStream);
  Define("hipStreamDestroy", DestroyStream);
  Define("hipStreamGetFlags", GetStreamFlags);
  Define("hipStreamGetPriority", GetStreamPriority);
  Define("hipStreamGetDevice", GetStreamDevice);
  Define("hipStreamGetId", GetStreamId);
  DefinePlain("hipGetStreamDeviceId", [](Handle stream) {
    int device = -1;
    Locked([&] {
      const bool exists = stream <= log::kPerThreadStream || All<Stream>().contains(stream);
      if (exists && !Devices().empty()) GetStreamDevice(stream, &device);
    });
    return device;
  });
  Define("hipStreamSynchronize", SynchronizeStream);
  Define("hipStreamQuery", QueryStream);
  Define("hipDeviceSynchronize", [] { Synchronize(CurrentContext()); });

  Define("hipEventCreate", [](Handle* event) { CreateEvent(event, 0); });
  Define("hipEventCreateWithFlags", CreateEvent);
  Define("hipEventDestroy", DestroyEvent);
  Define("hipEventSynchronize", SynchronizeEvent);
  Define("hipEventQuery", QueryEvent);
  Define("hipEventElapsedTime", [](float* milliseconds, Handle start, Handle end) {
    QueryEvent(end);
    GetElapsedTime(milliseconds, start, end);
  });

  Define("hipStreamBeginCapture", BeginCapture);
  Define("hipStreamBeginCaptureToGraph", BeginCaptureToGraph);
  Define("hipStreamEndCapture", EndCapture);
  Define("hipStreamIsCapturing", IsCapturing);
  Define("hipStreamGetCaptureInfo", GetCaptureId);
  Define("hipStreamGetCaptureInfo_v2", GetCaptureInfo);
  Define("hipStreamUpdateCaptureDependencies", UpdateCapture);
  Define("hipThreadExchangeStreamCaptureMode", ExchangeCaptureMode);
}

}  // namespace racecheck::virtual_gpu
