#include "virtual/device/devices.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "virtual/device/computing.h"
#include "virtual/device/memory.h"
#include "virtual/device/streams.h"

namespace racecheck::virtual_gpu {

std::vector<Device>& Devices() {
  static auto& devices = *[] {
    auto* made = new std::vector<Device>;
    for (const int physical : ThePlatform().visible_devices) {
      made->push_back({.ordinal = static_cast<int>(made->size()), .physical = physical});
    }
    return made;
  }();
  return devices;
}

Device& FindDevice(int ordinal) {
  Require(!Devices().empty(), kNoDevice);
  Require(ordinal >= 0 && std::cmp_less(ordinal, Devices().size()), kInvalidDevice);
  return Devices()[ordinal];
}

// It outlives the thread, whose destructors may still call.
Thread& CurrentThread() {
  static constinit thread_local Thread* thread = nullptr;
  if (thread == nullptr) thread = &Create<Thread>();
  return *thread;
}

Context& CreateContext(Device& device) {
  auto& context = Create<Context>();
  context.device = &device;
  auto& legacy = Create<Stream>();
  legacy.kind = Stream::Kind::kLegacy;
  legacy.context = &context;
  context.legacy_stream = legacy.handle;
  return context;
}

Context& PrimaryContext(Device& device) {
  if (device.primary_context == 0) device.primary_context = CreateContext(device).handle;
  return Find<Context>(device.primary_context);
}

Context& FindContext(Handle context) {
  auto& found = Find<Context>(context, kInvalidContext);
  Require(!found.destroyed, kContextIsDestroyed);
  return found;
}

Context& CurrentContext() {
  const std::vector<Context*>& stack = CurrentThread().contexts;
  return !stack.empty() && !stack.back()->destroyed ? *stack.back() : PrimaryContext(FindDevice(0));
}

void Reset(Context& context) {
  Await(context.all_work);
  std::erase_if(All<Stream>(), [&](const auto& entry) {
    const Stream& stream = entry.second;
    if (stream.context == &context) AbandonCapture(stream);
    return stream.context == &context && stream.kind == Stream::Kind::kCreated;
  });
  std::erase_if(All<Event>(), [&](const auto& entry) { return entry.second.context == &context; });
  ReleaseAllOf(context);
  context.peers.clear();
  SetDeviceError(0);
}

void GetDeviceCount(int* count) {
  Given(count) = static_cast<int>(Devices().size());
  Require(*count != 0, kNoDevice);
}

void GetDevice(int* device) { Given(device) = CurrentDevice().ordinal; }
void SetDevice(int device) { SetCurrentContext(PrimaryContext(FindDevice(device)).handle); }
void DeviceGet(int* device, int ordinal) { Given(device) = FindDevice(ordinal).ordinal; }

void DeviceGetName(char* name, int size, int device) {
  FindDevice(device);
  Require(size > 0);
  std::snprintf(&Given(name), size, "%s", kDeviceName);
}

void DeviceTotalMemory(Size* bytes, int device) {
  FindDevice(device);
  Given(bytes) = ThePlatform().device_bytes;
}

void DeviceGetBusId(char* id, int size, int device) {
  Require(size > 0);
  std::snprintf(&Given(id), size, "0000:%02X:00.0", FindDevice(device).bus());
}

long BusIn(const char* id) {
  const char* colon = std::strchr(id, ':');
  if (colon == nullptr) return -1;
  const bool has_domain = colon != std::strrchr(id, ':');
  return std::strtol(has_domain ? colon + 1 : id, nullptr, 16);
}

void DeviceGetByBusId(int* device, const char* id) {
  const long bus = BusIn(&Given(id));
  Require(bus >= 0);
  const auto found = std::ranges::find(Devices(), bus, &Device::bus);
  Require(found != Devices().end(), kInvalidDevice);
  Given(device) = found->ordinal;
}

void GetMemoryInfo(Size* free, Size* total) {
  if (free != nullptr) *free = ThePlatform().device_bytes - CurrentDevice().used_bytes;
  if (total != nullptr) *total = ThePlatform().device_bytes;
}

void GetPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = ThePlatform().least_priority;
  if (greatest != nullptr) *greatest = ThePlatform().greatest_priority;
}

void CanAccessPeer(int* can, int device, int peer) {
  Given(can) = &FindDevice(device) != &FindDevice(peer) ? 1 : 0;
}

void EnablePeerAccess(int peer, unsigned flags) {
  Require(&FindDevice(peer) != &CurrentDevice(), kInvalidDevice);
  Require(flags == 0);
  Require(CurrentContext().peers.insert(peer).second, kPeerAccessAlreadyEnabled);
}

void DisablePeerAccess(int peer) {
  Require(CurrentContext().peers.erase(FindDevice(peer).ordinal) != 0, kPeerAccessNotEnabled);
}

void RetainPrimaryContext(Handle* context, int device) {
  Given(context) = PrimaryContext(FindDevice(device)).handle;
}

void GetPrimaryContextState(int device, unsigned* flags, int* active) {
  const Context* primary = FindIfAny<Context>(FindDevice(device).primary_context);
  Given(flags) = primary != nullptr ? primary->flags : 0;
  Given(active) = primary != nullptr ? 1 : 0;
}

void GetCurrentContext(Handle* context) { Given(context) = CurrentContext().handle; }

void SetCurrentContext(Handle context) {
  Context* chosen = context == 0 ? nullptr : &FindContext(context);
  std::vector<Context*>& stack = CurrentThread().contexts;
  if (!stack.empty()) stack.pop_back();
  if (chosen != nullptr) stack.push_back(chosen);
}

void PushContext(Handle context) { CurrentThread().contexts.push_back(&FindContext(context)); }

void PopContext(Handle* context) {
  if (context != nullptr) GetCurrentContext(context);
  SetCurrentContext(0);
}

}  // namespace racecheck::virtual_gpu
