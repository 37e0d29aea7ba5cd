#include "virtual/hip/stand_in.h"

#include <algorithm>
#include <string>
#include <utility>

#include "virtual/device/work.h"

namespace racecheck::virtual_gpu {
namespace {

#define RACECHECK_ERROR(name) {k##name, "hipError" #name}

constexpr std::pair<int, const char*> kErrorNames[] = {
    {kSuccess, "hipSuccess"},
    RACECHECK_ERROR(InvalidValue),
    RACECHECK_ERROR(OutOfMemory),
    RACECHECK_ERROR(InvalidConfiguration),
    RACECHECK_ERROR(InvalidPitchValue),
    RACECHECK_ERROR(InvalidSymbol),
    RACECHECK_ERROR(InvalidDeviceFunction),
    RACECHECK_ERROR(NoDevice),
    RACECHECK_ERROR(InvalidDevice),
    RACECHECK_ERROR(InvalidImage),
    RACECHECK_ERROR(InvalidContext),
    RACECHECK_ERROR(UnsupportedLimit),
    RACECHECK_ERROR(FileNotFound),
    RACECHECK_ERROR(SharedObjectSymbolNotFound),
    RACECHECK_ERROR(InvalidHandle),
    RACECHECK_ERROR(IllegalState),
    RACECHECK_ERROR(NotFound),
    RACECHECK_ERROR(NotReady),
    RACECHECK_ERROR(PeerAccessAlreadyEnabled),
    RACECHECK_ERROR(PeerAccessNotEnabled),
    RACECHECK_ERROR(HostMemoryAlreadyRegistered),
    RACECHECK_ERROR(HostMemoryNotRegistered),
    RACECHECK_ERROR(NotSupported),
    RACECHECK_ERROR(StreamCaptureUnsupported),
    RACECHECK_ERROR(StreamCaptureInvalidated),
    RACECHECK_ERROR(StreamCaptureMerge),
    RACECHECK_ERROR(StreamCaptureUnmatched),
    RACECHECK_ERROR(StreamCaptureUnjoined),
    RACECHECK_ERROR(StreamCaptureIsolation),
    RACECHECK_ERROR(StreamCaptureImplicit),
    RACECHECK_ERROR(CapturedEvent),
    RACECHECK_ERROR(GraphExecUpdateFailure),
    RACECHECK_ERROR(MissingConfiguration),
    RACECHECK_ERROR(MapFailed),
    RACECHECK_ERROR(OperatingSystem),
    RACECHECK_ERROR(StreamCaptureWrongThread),
};

#undef RACECHECK_ERROR

void CheckLaunch(const api::KernelWork& launch) {
  Require(launch.kernel != nullptr, kInvalidDeviceFunction);
  const auto& [x, y, z] = launch.record.block;
  Require(std::max({x, y, z}) <= kMostThreads && x * y * z != 0 && x * y * z <= kMostThreads,
          kInvalidConfiguration);
  Require(std::ranges::count(launch.record.grid, 0U) == 0, kInvalidConfiguration);
  Require(launch.record.shared_bytes <= kSharedBytes);
}

void FindExport(const char* name, void** function, bool has_new_properties, std::uint64_t flags,
                int* status) {
  Require(name != nullptr && function != nullptr);
  std::string wanted = name;
  if (has_new_properties && (wanted == "hipGetDeviceProperties" || wanted == "hipChooseDevice")) {
    wanted += "R0600";
  }
  // The loader's lock is held while libraries start, and they may make calls that take ours.
  Unlocked([&] { *function = hip::OwnExport(wanted, hip::WantsPerThreadForm(flags)); });
  if (status != nullptr) *status = *function == nullptr ? 1 : 0;
  Require(*function != nullptr);
}

void DefinePlainCalls() {
  DefinePlain("hipGetLastError hipExtGetLastError", TakeLastError);
  DefinePlain("hipPeekAtLastError", PeekAtLastError);
  // HIP gives the name as the description too.
  DefinePlain("hipGetErrorName hipGetErrorString", vendor::ErrorName);
  DefinePlain("hipDrvGetErrorName hipDrvGetErrorString", [](int code, const char** text) {
    if (text != nullptr) *text = vendor::ErrorName(code);
    return text != nullptr ? kSuccess : kInvalidValue;
  });
  DefinePlain(
      "hipApiName hipGetCmdName hipKernelNameRef hipKernelNameRefByPtr hiprtcGetErrorString",
      [] { return ""; });
  DefinePlain("__hipPushCallConfiguration", PushCallConfiguration);
  DefinePlain("__hipPopCallConfiguration", PopCallConfiguration);
  DefinePlain("hipCreateChannelDesc", MakeChannelFormat);
  // Declaring one does nothing. Binding it is not modelled, and is reported.
  DefinePlain("__hipRegisterTexture __hipRegisterSurface", [] {});
}

}  // namespace

namespace vendor {

const log::Vendor kVendor = log::Vendor::kHip;

void DefineAll() {
  hip::DefineHandlers();
  DefinePlainCalls();
  DefineDevices();
  DefineGraphs();
  DefineMemory();
  DefineStreams();
  Define("hipGetProcAddress",
         [](const char* name, void** function, int version, std::uint64_t flags, int* status) {
           constexpr int kVersion6 = 600;
           FindExport(name, function, version >= kVersion6, flags, status);
         });
  Define("hipGetDriverEntryPoint",
         [](const char* name, void** function, std::uint64_t flags, int* status) {
           FindExport(name, function, true, flags, status);
         });
}

void Admit() {}

void Call(const Model& model, const api::Arguments& arguments) { arguments.PassTo(model.function); }

int Perform(api::Request& request) {
  if (const auto* launch = std::get_if<api::KernelWork>(&request.work)) CheckLaunch(*launch);
  virtual_gpu::Perform(request);
  return kSuccess;
}

const char* ErrorName(int code) {
  const auto* found = std::ranges::find(kErrorNames, code, &std::pair<int, const char*>::first);
  return found == std::end(kErrorNames) ? "hipErrorUnknown" : found->second;
}

}  // namespace vendor

extern "C" __attribute__((visibility("default"))) void* racecheck_virtual_hip_enter(
    api::Export* exported, const void* caller) {
  return api::Enter(*exported, caller);
}

}  // namespace racecheck::virtual_gpu
