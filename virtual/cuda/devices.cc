// Devices and contexts, under CUDA's names.
#include <algorithm>
#include <utility>

#include "virtual/cuda/stand_in.h"
#include "virtual/device/run.h"

namespace racecheck::virtual_gpu {
namespace {

// Keys of Device::settings that no cudaLimit has.
constexpr int kCacheConfig = -1;
constexpr int kSharedMemoryConfig = -2;

constexpr std::pair<int, Size> kLimits[] = {
    {cudaLimitStackSize, 1024},           {cudaLimitPrintfFifoSize, 1 << 20},
    {cudaLimitMallocHeapSize, 8 << 20},   {cudaLimitDevRuntimePendingLaunchCount, 2048},
    {cudaLimitMaxL2FetchGranularity, 64}, {cudaLimitPersistingL2CacheSize, 0}};

Size& Limit(int limit) {
  const auto* known = std::ranges::find(kLimits, limit, &std::pair<int, Size>::first);
  Require(known != std::end(kLimits), kUnsupportedLimit);
  return CurrentDevice().settings.insert(*known).first->second;
}

template <int kKey>
void DefineSetting(std::string_view setters, std::string_view getters) {
  Define(setters, [](int value) { CurrentDevice().settings[kKey] = value; });
  Define(getters,
         [](int* value) { Given(value) = static_cast<int>(CurrentDevice().settings[kKey]); });
}

Context& GivenOrCurrent(Handle context) {
  return context == 0 ? CurrentContext() : FindContext(context);
}

// The runtime's flags of a device are the driver's of a context.
void SetFlags(Context& context, unsigned flags) {
  Require((flags & ~cudaDeviceMask) == 0);
  context.flags = flags;
}

void ResetContext(Context& context) {
  Reset(context);
  ForgetVariables(context);
}

void MakeContext(Handle* handle, unsigned flags, int device) {
  Require(handle != nullptr);
  Context& context = CreateContext(FindDevice(device));
  SetFlags(context, flags);
  PushContext(*handle = context.handle);
}

void DestroyContext(Handle handle) {
  Context& context = FindContext(handle);
  Require(handle != context.device->primary_context, kInvalidContext);
  ResetContext(context);
  context.destroyed = true;
  std::erase(CurrentThread().contexts, &context);
}

void RecordInContext(Handle handle, Handle event) {
  Context& context = FindContext(handle);
  Require(FindEvent(event).context == &context, kInvalidHandle);
  RequireNoCapture(context);
  Record(FindEvent(event),
         {context.all_work, Find<Stream>(context.legacy_stream).position.last_work});
}

void WaitInContext(Handle handle, Handle event) {
  const Context& context = FindContext(handle);
  RequireNoCapture(context);
  RequireUncaptured(FindEvent(event).position);
  for (auto& [id, stream] : All<Stream>()) {
    if (stream.context == &context) Run(log::EventWait{{}, event}, {}, stream.position);
  }
}

// No callback is ever due: the stand-ins write no log of their own, and never run short of memory
// behind the program's back.
void RegisterCallback(Handle* handle) {
  if (handle != nullptr) *handle = NewHandle();
}

void DefineQueries() {
  Define("cuDeviceGetCount cudaGetDeviceCount", GetDeviceCount);
  Define("cuDeviceGet", DeviceGet);
  Define("cuDeviceGetName", DeviceGetName);
  Define("cuDeviceGetUuid_v2 cuDeviceGetUuid",
         [](cudaUUID_t* uuid, int device) { Given(uuid) = UuidOf(FindDevice(device)); });
  Define("cuDeviceTotalMem_v2", DeviceTotalMemory);
  Define("cuDeviceComputeCapability", [](int* major, int* minor, int device) {
    Given(major) = AttributeOf(FindDevice(device), cudaDevAttrComputeCapabilityMajor);
    Given(minor) = AttributeOf(FindDevice(device), cudaDevAttrComputeCapabilityMinor);
  });
  Define("cuDeviceGetPCIBusId cudaDeviceGetPCIBusId", DeviceGetBusId);
  Define("cuDeviceGetByPCIBusId cudaDeviceGetByPCIBusId", DeviceGetByBusId);
  Define("cuDeviceCanAccessPeer cudaDeviceCanAccessPeer", CanAccessPeer);
  Define("cuDeviceGetP2PAttribute cudaDeviceGetP2PAttribute",
         [](int* value, int attribute, int from, int to) {
           Require(&FindDevice(from) != &FindDevice(to), kInvalidDevice);
           Given(value) = attribute == cudaDevP2PAttrAccessSupported ||
                          attribute == cudaDevP2PAttrNativeAtomicSupported;
         });
  Define("cuDeviceGetExecAffinitySupport", [](int* supported, int /*type*/, int device) {
    FindDevice(device);
    Given(supported) = 0;
  });
  Define("cudaChooseDevice", [](int* device) { Given(device) = 0; });
  // As a GPU answers that lacks the feature.
  Define(
      "cuDeviceGetLuid cudaDeviceGetNvSciSyncAttributes cuDeviceGetNvSciSyncAttributes "
      "cuMulticastGetGranularity cuMemGetHandleForAddressRange",
      [] { Fail(kNotSupported); });
}

void DefineContexts() {
  Define("cuDevicePrimaryCtxRetain", RetainPrimaryContext);
  // The runtime holds a reference of its own.
  Define("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2",
         [](int device) { FindDevice(device); });
  Define("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2",
         [](int device) { ResetContext(PrimaryContext(FindDevice(device))); });
  Define("cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2",
         [](int device, unsigned flags) { SetFlags(PrimaryContext(FindDevice(device)), flags); });
  Define("cuDevicePrimaryCtxGetState", GetPrimaryContextState);
  Define("cuCtxCreate_v2", MakeContext);
  // The added parameters limit the context's share of the device.
  Define("cuCtxCreate_v3", [](Handle* handle, void*, int, unsigned flags, int device) {
    MakeContext(handle, flags, device);
  });
  Define("cuCtxCreate_v4", [](Handle* handle, void*, unsigned flags, int device) {
    MakeContext(handle, flags, device);
  });
  Define("cuCtxDestroy_v2 cuCtxDestroy", DestroyContext);
  Define("cuCtxPushCurrent_v2", PushContext);
  Define("cuCtxPopCurrent_v2", PopContext);
  Define("cuCtxSetCurrent", SetCurrentContext);
  Define("cuCtxGetCurrent", GetCurrentContext);
  Define("cuCtxGetDevice cudaGetDevice", GetDevice);
  Define("cuCtxGetDevice_v2", [](int* device, Handle context) {
    Given(device) = GivenOrCurrent(context).device->ordinal;
  });
  Define("cuCtxGetId",
         [](Handle context, Handle* id) { Given(id) = GivenOrCurrent(context).handle; });
  // The version in which the driver's interface to contexts last changed.
  Define("cuCtxGetApiVersion", [](Handle, unsigned* version) { Given(version) = 3020; });
  Define("cuCtxGetFlags cudaGetDeviceFlags",
         [](unsigned* flags) { Given(flags) = CurrentContext().flags | cudaDeviceMapHost; });
  Define("cuCtxSetFlags cudaSetDeviceFlags",
         [](unsigned flags) { SetFlags(CurrentContext(), flags); });
  Define("cuCtxSynchronize cudaDeviceSynchronize cudaThreadSynchronize",
         [] { Synchronize(CurrentContext()); });
  Define("cuCtxSynchronize_v2", [](Handle context) { Synchronize(GivenOrCurrent(context)); });
  Define("cuCtxRecordEvent", RecordInContext);
  Define("cuCtxWaitEvent", WaitInContext);
  Define("cuCtxEnablePeerAccess", [](Handle peer, unsigned flags) {
    EnablePeerAccess(FindContext(peer).device->ordinal, flags);
  });
  Define("cuCtxDisablePeerAccess",
         [](Handle peer) { DisablePeerAccess(FindContext(peer).device->ordinal); });
}

void DefineRuntime() {
  Define("cudaSetDevice", SetDevice);
  Define("cudaInitDevice", [](int device, unsigned device_flags, unsigned flags) {
    FindDevice(device);
    if ((flags & cudaInitDeviceFlagsAreValid) == 0) return;
    RACECHECK_DRIVER(cuDevicePrimaryCtxSetFlags_v2)(device, device_flags);
  });
  Define("cudaSetValidDevices", [](int* devices, int count) {
    for (int i = 0; i < count; ++i) FindDevice((&Given(devices))[i]);
    if (count > 0 && CurrentThread().contexts.empty()) SetDevice(devices[0]);
  });
  Define("cudaDeviceReset cudaThreadExit",
         [] { RACECHECK_DRIVER(cuDevicePrimaryCtxReset_v2)(CurrentDevice().ordinal); });
  Define("cudaDeviceEnablePeerAccess", EnablePeerAccess);
  Define("cudaDeviceDisablePeerAccess", DisablePeerAccess);
}

}  // namespace

void DefineDevices() {
  DefineQueries();
  DefineContexts();
  DefineRuntime();
  Define("cuCtxSetLimit cudaDeviceSetLimit cudaThreadSetLimit",
         [](int limit, Size value) { Limit(limit) = value; });
  Define("cuCtxGetLimit cudaDeviceGetLimit cudaThreadGetLimit",
         [](Size* value, int limit) { Given(value) = Limit(limit); });
  Define("cuCtxGetStreamPriorityRange cudaDeviceGetStreamPriorityRange", GetPriorityRange);
  DefineSetting<kCacheConfig>(
      "cuCtxSetCacheConfig cudaDeviceSetCacheConfig cudaThreadSetCacheConfig",
      "cuCtxGetCacheConfig cudaDeviceGetCacheConfig cudaThreadGetCacheConfig");
  DefineSetting<kSharedMemoryConfig>("cuCtxSetSharedMemConfig cudaDeviceSetSharedMemConfig",
                                     "cuCtxGetSharedMemConfig cudaDeviceGetSharedMemConfig");
  Define("cuLogsRegisterCallback cudaLogsRegisterCallback",
         [](void*, void*, Handle* handle) { RegisterCallback(handle); });
  Define("cuDeviceRegisterAsyncNotification cudaDeviceRegisterAsyncNotification",
         [](int, void*, void*, Handle* handle) { RegisterCallback(handle); });
  const auto no_effect = [] {};
  Define("cuProfilerStart cudaProfilerStart", no_effect);
  Define("cuProfilerStop cudaProfilerStop", no_effect);
  Define(
      "cuInit cudaLogsUnregisterCallback cuLogsUnregisterCallback "
      "cudaDeviceUnregisterAsyncNotification cuDeviceUnregisterAsyncNotification",
      no_effect);
  // These concern caches only.
  Define(
      "cudaCtxResetPersistingL2Cache cuCtxResetPersistingL2Cache cudaDeviceGraphMemTrim "
      "cuDeviceGraphMemTrim",
      no_effect);
}

}  // namespace racecheck::virtual_gpu
