// Devices, their contexts, and each thread's choice among them. See objects.h.
#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "virtual/device/executor.h"
#include "virtual/device/objects.h"

namespace racecheck::virtual_gpu {

using Frontier = Executor::Frontier;

inline constexpr char kDeviceName[] = "racecheck virtual device";

struct Device {
  int bus() const { return physical + 1; }

  int ordinal = 0;
  int physical = 0;  // Among all of the machine's.
  Size used_bytes = 0;
  Handle primary_context = 0;
  std::map<int, Size> settings;  // Limits and cache configurations, which change nothing.
};

struct Context {
  Handle handle = 0;
  Device* device = nullptr;
  unsigned flags = 0;
  bool destroyed = false;
  Handle legacy_stream = 0;
  std::set<int> peers;
  Frontier all_work;
  Frontier blocking_work;  // Of its blocking streams.
  std::uint64_t last_blocking_work = 0;
};

struct Thread {
  Handle handle = 0;
  std::vector<Context*> contexts;  // A stack. If it is empty, none was chosen.
  int capture_mode = 0;
  bool zero_is_own_stream = false;  // For the current call.
  std::map<const Context*, Handle> streams;

  // What the current call has left for FinishCall.
  Frontier held;
  Frontier awaited;
  Frontier settling;
  bool has_waited = false;
  bool found_stream_idle = false;  // Before it added to `held`.
  std::vector<std::pair<api::HostFunction, void*>> callbacks;
};

std::vector<Device>& Devices();
Device& FindDevice(int ordinal);
Thread& CurrentThread();
Context& CreateContext(Device& device);
Context& PrimaryContext(Device& device);
Context& FindContext(Handle context);
Context& CurrentContext();
inline Device& CurrentDevice() { return *CurrentContext().device; }
// Destroys all that the context holds.
void Reset(Context& context);

void GetDeviceCount(int* count);
void GetDevice(int* device);
void SetDevice(int device);
void DeviceGet(int* device, int ordinal);
void DeviceGetName(char* name, int size, int device);
void DeviceTotalMemory(Size* bytes, int device);
void DeviceGetBusId(char* id, int size, int device);
// Of a PCI id such as "0000:01:00.0" or "01:00.0". Negative if it is no such id.
long BusIn(const char* id);
void DeviceGetByBusId(int* device, const char* id);
void GetMemoryInfo(Size* free, Size* total);
void GetPriorityRange(int* least, int* greatest);
void CanAccessPeer(int* can, int device, int peer);
void EnablePeerAccess(int peer, unsigned flags);
void DisablePeerAccess(int peer);

void RetainPrimaryContext(Handle* context, int device);
void GetPrimaryContextState(int device, unsigned* flags, int* active);
void GetCurrentContext(Handle* context);
void SetCurrentContext(Handle context);
void PushContext(Handle context);
void PopContext(Handle* context);

}  // namespace racecheck::virtual_gpu
