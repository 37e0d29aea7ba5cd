// The stand-in for NVML, by which PyTorch and vLLM count and describe devices before CUDA starts.
//
// Programs fork after these calls and set CUDA_VISIBLE_DEVICES later, so none starts a device. NVML
// sees all of the machine's. The toolkit may lack nvml.h, so the few layouts are restated.
#include <cstdio>
#include <cstring>
#include <string>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

enum Result : int {
  kDone = 0,
  kInvalidArgument = 2,
  kUnsupported = 3,
  kNoSuchDevice = 6,
  kTooSmall = 7,
};

// An nvmlDevice_t is the number of its bus, which is never 0.
using DeviceHandle = std::uintptr_t;

struct MemoryInfo {
  std::uint64_t total, free, used;
};

struct PciInfo {
  char short_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

Device DeviceAt(int physical) { return {.physical = physical}; }
Device DeviceOf(DeviceHandle handle) { return DeviceAt(static_cast<int>(handle) - 1); }

std::string UuidText(const Device& device) {
  const cudaUUID_t uuid = UuidOf(device);
  std::string text = "GPU";
  for (Size i = 0; i < sizeof uuid.bytes; ++i) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    char digits[4];
    std::snprintf(digits, sizeof digits, starts_group ? "-%02x" : "%02x", uuid.bytes[i] & 0xff);
    text += digits;
  }
  return text;
}

template <typename Value>
Result Give(Value* out, const Value& value) {
  if (out == nullptr) return kInvalidArgument;
  *out = value;
  return kDone;
}

Result GiveText(char* out, unsigned size, const std::string& text) {
  if (out == nullptr) return kInvalidArgument;
  if (text.size() >= size) return kTooSmall;
  std::memcpy(out, text.c_str(), text.size() + 1);
  return kDone;
}

template <typename Matches>
Result GiveDevice(DeviceHandle* out, const Matches& matches) {
  for (const int physical : AllDevices()) {
    if (matches(DeviceAt(physical))) return Give<DeviceHandle>(out, DeviceAt(physical).bus());
  }
  return kNoSuchDevice;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Result nvmlInit() { return kDone; }
Result nvmlInit_v2() { return kDone; }
Result nvmlInitWithFlags() { return kDone; }
Result nvmlShutdown() { return kDone; }
const char* nvmlErrorString() { return "the virtual device cannot answer this"; }

Result nvmlSystemGetCudaDriverVersion(int* version) { return Give(version, CUDA_VERSION); }
Result nvmlSystemGetCudaDriverVersion_v2(int* version) { return Give(version, CUDA_VERSION); }

Result nvmlDeviceGetCount_v2(unsigned* count) { return Give<unsigned>(count, AllDevices().size()); }

Result nvmlDeviceGetHandleByIndex_v2(int index, DeviceHandle* out) {
  const Result result = GiveDevice(out, [&](const Device& d) { return d.physical == index; });
  return result == kNoSuchDevice ? kInvalidArgument : result;
}

Result nvmlDeviceGetHandleByUUID(const char* uuid, DeviceHandle* out) {
  if (uuid == nullptr) return kInvalidArgument;
  return GiveDevice(out, [&](const Device& device) { return UuidText(device) == uuid; });
}

Result nvmlDeviceGetHandleByPciBusId_v2(const char* id, DeviceHandle* out) {
  if (id == nullptr) return kInvalidArgument;
  return GiveDevice(out, [&](const Device& device) { return device.bus() == BusIn(id); });
}

Result nvmlDeviceGetIndex(DeviceHandle device, int* index) {
  return Give(index, DeviceOf(device).physical);
}

Result nvmlDeviceGetName(DeviceHandle, char* name, unsigned size) {
  return GiveText(name, size, kDeviceName);
}

Result nvmlDeviceGetUUID(DeviceHandle device, char* uuid, unsigned size) {
  return GiveText(uuid, size, UuidText(DeviceOf(device)));
}

Result nvmlDeviceGetPciInfo_v3(DeviceHandle device, PciInfo* out) {
  PciInfo info = {.bus = static_cast<std::uint8_t>(device)};
  std::snprintf(info.short_bus_id, sizeof info.short_bus_id, "0000:%02X:00.0", info.bus);
  std::snprintf(info.bus_id, sizeof info.bus_id, "00000000:%02X:00.0", info.bus);
  return Give(out, info);
}

Result nvmlDeviceGetCudaComputeCapability(DeviceHandle, unsigned* major, unsigned* minor) {
  const Result result = Give(major, Architecture() / 10);
  return result == kDone ? Give(minor, Architecture() % 10) : result;
}

Result nvmlDeviceGetMemoryInfo(DeviceHandle, MemoryInfo* info) {
  return Give(info, {.total = DeviceBytes(), .free = DeviceBytes()});
}

// Every pair of devices is linked, and status 0 says so.
Result nvmlDeviceGetP2PStatus(DeviceHandle, DeviceHandle, int /*capability*/, int* status) {
  return Give(status, 0);
}

Result nvmlDeviceGetComputeRunningProcesses(DeviceHandle, unsigned* count) {
  return Give(count, 0U);
}
Result nvmlDeviceGetComputeRunningProcesses_v3(DeviceHandle, unsigned* count) {
  return Give(count, 0U);
}

// Programs look these up, and accept that a device lacks the feature.
Result nvmlDeviceGetClockInfo() { return kUnsupported; }
Result nvmlDeviceGetCpuAffinity() { return kUnsupported; }
Result nvmlDeviceGetGpuFabricInfoV() { return kUnsupported; }
Result nvmlDeviceGetNumaNodeId() { return kUnsupported; }
Result nvmlDeviceGetNvLinkRemoteDeviceType() { return kUnsupported; }
Result nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kUnsupported; }
Result nvmlDeviceGetPowerUsage() { return kUnsupported; }
Result nvmlDeviceGetTemperature() { return kUnsupported; }
Result nvmlDeviceGetUtilizationRates() { return kUnsupported; }
Result nvmlSystemGetConfComputeState() { return kUnsupported; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace racecheck::virtual_gpu
