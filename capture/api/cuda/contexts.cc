// Devices and contexts. What a device is, we overhear when cudart asks the driver.
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "capture/api/cuda/handlers.h"
#include "capture/host/interposers.h"

namespace racecheck::api::cuda {
namespace {

struct Device {
  std::string name;
  int major = 0;
  int minor = 0;
  bool was_logged = false;
};

std::mutex mutex;
auto& contexts = *new std::map<CUcontext, ContextId>;
auto& devices = *new std::map<int, Device>;
int last_context = 0;

// The watch ends before the call, which frees the memory. The wait counts only if it succeeds.
void EndAllocations(ContextId id) { ForgetAllOf(id.AsOwner()); }

void LogIn(DriverCall& call, ContextId id, const log::Context& record) {
  call.UseContext(id);
  call.Log(record);
}

log::Context MemopsOf(unsigned flags) {
  const bool waits = (flags & CU_CTX_SYNC_MEMOPS) != 0;
  return {0, waits ? log::Context::kSyncMemops : log::Context::kAsyncMemops};
}

void DefineDevices() {
  RACECHECK_ON(cuDeviceGetName, [](DriverCall&, auto& p) {
    const std::lock_guard lock(mutex);
    devices[p.dev].name.assign(p.name, strnlen(p.name, p.len));
  });
  RACECHECK_ON(cuDeviceGetAttribute, [](DriverCall&, auto& p) {
    const std::lock_guard lock(mutex);
    if (p.attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) devices[p.dev].major = *p.pi;
    if (p.attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) devices[p.dev].minor = *p.pi;
  });
  const auto identified = [](DriverCall& call, auto& p) {
    log::Device record{static_cast<std::uint32_t>(p.dev)};
    std::memcpy(record.uuid, p.uuid->bytes, sizeof record.uuid);
    const std::lock_guard lock(mutex);
    if (!std::exchange(devices[p.dev].was_logged, true)) call.Log(record, {devices[p.dev].name});
  };
  RACECHECK_ON(cuDeviceGetUuid, identified);
  RACECHECK_ON(cuDeviceGetUuid_v2, identified);
}

}  // namespace

ContextId IdOf(CUcontext context) {
  if (context == nullptr) return {};
  {
    const std::lock_guard lock(mutex);
    if (const auto found = contexts.find(context); found != contexts.end()) return found->second;
  }
  // One that we did not see made is a primary context.
  const int device = TheDriver().device_of(context);
  if (device < 0) return {};
  const std::lock_guard lock(mutex);
  return contexts[context] = {device};
}

std::uint32_t ArchitectureOf(int device) {
  const std::lock_guard lock(mutex);
  return 10 * devices[device].major + devices[device].minor;
}

void DefineContexts() {
  DefineDevices();
  const auto created = [](DriverCall& call, auto& p) {
    const std::lock_guard lock(mutex);
    const ContextId id = contexts[*p.pctx] = {p.dev, ++last_context};
    probe::SetContextNumber(*p.pctx, id.number);
    if ((p.flags & CU_CTX_SYNC_MEMOPS) != 0) LogIn(call, id, MemopsOf(p.flags));
  };
  RACECHECK_ON(cuCtxCreate_v2, created);
  RACECHECK_ON(cuCtxCreate_v3, created);
  RACECHECK_ON(cuCtxCreate_v4, created);
  RACECHECK_ON(cuDevicePrimaryCtxRetain, [](DriverCall&, auto& p) {
    const std::lock_guard lock(mutex);
    contexts[*p.pctx] = {p.dev};
    probe::SetContextNumber(*p.pctx, 0);
  });

  const auto destroying = [](DriverCall&, auto& p) {
    if (p.ctx != nullptr) EndAllocations(IdOf(p.ctx));
  };
  const auto destroyed = [](DriverCall& call, auto& p) { LogIn(call, IdOf(p.ctx), {}); };
  RACECHECK_BEFORE(cuCtxDestroy, destroying);
  RACECHECK_BEFORE(cuCtxDestroy_v2, destroying);
  RACECHECK_ON(cuCtxDestroy, destroyed);
  RACECHECK_ON(cuCtxDestroy_v2, destroyed);
  const auto resetting = [](DriverCall&, auto& p) { EndAllocations({p.dev}); };
  const auto reset = [](DriverCall& call, auto& p) { LogIn(call, {p.dev}, {}); };
  RACECHECK_BEFORE(cuDevicePrimaryCtxReset, resetting);
  RACECHECK_BEFORE(cuDevicePrimaryCtxReset_v2, resetting);
  RACECHECK_ON(cuDevicePrimaryCtxReset, reset);
  RACECHECK_ON(cuDevicePrimaryCtxReset_v2, reset);

  RACECHECK_ON(cuCtxRecordEvent, [](DriverCall& call, auto& p) {
    LogIn(call, IdOf(p.hCtx), {Word(p.hEvent), log::Context::kRecordEvent});
  });
  RACECHECK_ON(cuCtxWaitEvent, [](DriverCall& call, auto& p) {
    LogIn(call, IdOf(p.hCtx), {Word(p.hEvent), log::Context::kWaitEvent});
  });
  RACECHECK_ON(cuCtxSetFlags, [](DriverCall& call, auto& p) { call.Log(MemopsOf(p.flags)); });
  // What cudaSetDeviceFlags and cudaInitDevice call.
  const auto flagged = [](DriverCall& call, auto& p) { LogIn(call, {p.dev}, MemopsOf(p.flags)); };
  RACECHECK_ON(cuDevicePrimaryCtxSetFlags, flagged);
  RACECHECK_ON(cuDevicePrimaryCtxSetFlags_v2, flagged);
  RACECHECK_ON(cuPointerSetAttribute, [](DriverCall& call, auto& p) {
    if (p.attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return;
    const bool waits = *static_cast<const char*>(p.value) != 0;
    call.Log(log::Context{p.ptr, waits ? log::Context::kSyncMemops : log::Context::kAsyncMemops});
  });
}

}  // namespace racecheck::api::cuda
