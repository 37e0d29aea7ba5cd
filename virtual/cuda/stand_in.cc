#include "virtual/cuda/stand_in.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <optional>

#include "capture/api/blas/blas.h"
#include "capture/api/cuda/errors.h"
#include "capture/api/nccl/nccl.h"
#include "common/dcheck.h"
#include "virtual/device/computing.h"
#include "virtual/device/work.h"

namespace racecheck::virtual_gpu {
namespace {

using api::cuda::DriverEntry;

constinit std::array<void*, api::cuda::kMostIds> models_by_id = {};
constinit bool started = false;
constinit bool forked_after_start = false;

// Finds the call of the driver that each model is.
void LinkToDecoder() {
  std::map<std::string_view, int> ids;
  for (const DriverEntry& entry : api::cuda::DriverEntries()) {
    if (entry.name == nullptr || entry.per_thread) continue;
    ids[entry.name] = entry.id;
    if (entry.handlers[api::cuda::kDescribeWork] != nullptr) DefineSameWork(entry.name);
  }
  for (auto& [name, model] : Models()) {
    const bool is_drivers = std::isupper(name[2]) != 0;
    const auto id = ids.find(is_drivers ? name : model.first_name);
    if (id == ids.end()) continue;
    // The first of a model's names picks its decoder, so it must be the driver's.
    DCHECK(std::isupper(model.first_name[2]) != 0);
    model.driver_call = id->second;
    if (is_drivers) models_by_id[id->second] = model.function;
  }
}

void CheckCopy(const api::CopyWork& copy) {
  const log::Copy& record = copy.record;
  if (api::IsEmpty(record)) return;
  const auto check = [&](const log::Pitched& side, api::CopyKind kind_for_device) {
    Require(record.height * record.depth == 1 || side.row_bytes >= record.width_bytes,
            kInvalidPitchValue);
    const bool is_pageable =
        ResidenceOf(side.address, SpanOf(record, side)) == Residence::kPageable;
    const bool must_be_devices = copy.kind == kind_for_device || copy.kind == api::kDeviceToDevice;
    Require(!IsUnmapped(side.address) && !(is_pageable && must_be_devices));
  };
  check(record.to, api::kHostToDevice);
  check(record.from, api::kDeviceToHost);
}

void CheckFill(const log::Fill& fill) {
  if (api::IsEmpty(fill)) return;
  Require(fill.to.address % fill.element_bytes == 0 && !IsUnmapped(fill.to.address) &&
          ResidenceOf(fill.to.address, 1) != Residence::kPageable);
}

void CheckOnStream(const api::Work& work, const Stream& stream) {
  const bool is_captured = stream.position.capture != nullptr;
  if (const auto* record = std::get_if<log::EventRecord>(&work)) {
    Require(FindEvent(record->event).context == stream.context, kInvalidHandle);
    Require(record->external == 0 || is_captured, kIllegalState);
  } else if (const auto* wait = std::get_if<log::EventWait>(&work)) {
    Require(wait->external == 0 || is_captured, kIllegalState);
  } else if (const auto* host = std::get_if<api::HostWork>(&work)) {
    if (host->callback != nullptr) RequireUncaptured(stream.position);
  } else if (const auto* copy = std::get_if<api::CopyWork>(&work)) {
    if ((copy->record.flags & log::Copy::kBatched) == 0) return;
    Require(!stream.is_legacy());
    RequireUncaptured(stream.position);
  } else if (std::holds_alternative<api::KernelWork>(work)) {
    Require(stream.context->device == &CurrentDevice(), kInvalidHandle);
  } else if (std::holds_alternative<log::GraphLaunch>(work)) {
    RequireUncaptured(stream.position);
  }
}

// What CUDA refuses, and HIP does not.
void Check(const api::Request& request) {
  if (const auto* launch = std::get_if<api::KernelWork>(&request.work)) CheckLaunch(*launch);
  if (const auto* copy = std::get_if<api::CopyWork>(&request.work)) CheckCopy(*copy);
  if (const auto* fill = std::get_if<log::Fill>(&request.work)) CheckFill(*fill);
  const log::Target& target = request.to.target;
  if (target.how == log::Target::kStream) CheckOnStream(request.work, FindStream(target.handle));
}

std::optional<api::Failure> Serve(void* model, const api::Arguments& arguments, void* parameters) {
  api::cuda::DriverCall& call = CurrentDriverCall();
  try {
    api::cuda::DescribeWork(call, parameters);
    if (model != nullptr) arguments.PassTo(model);
    for (const api::Request& request : call.requests) Check(request);
    for (api::Request& request : call.requests) {
      auto* launch = std::get_if<api::KernelWork>(&request.work);
      if (launch != nullptr && Computes()) PrepareToRun(*launch);
      Perform(request);
    }
    return std::nullopt;
  } catch (const api::Failure& failure) {
    return failure;
  } catch (const std::exception&) {
    return api::Failure{kOutOfMemory};
  }
}

// The driver lacks some of the runtime's codes.
int ForDriver(int code) {
  if (code == kInvalidDeviceFunction) return kInvalidHandle;
  return code == kInvalidConfiguration || code == kInvalidPitchValue ? kInvalidValue : code;
}

}  // namespace

void Deliver(CUpti_CallbackId id, const api::Arguments& arguments) {
  const api::EntryPoint& caller = CurrentEntryPoint();
  const bool is_in_runtime = caller.library != api::Library::kCudaDriver;
  const DriverEntry* entry = &api::cuda::DriverEntries()[id];
  if (caller.per_thread_stream && entry->per_thread_twin != nullptr) entry = entry->per_thread_twin;
  arguments.PassTo(entry->pack);
  api::cuda::PackedParameters parameters = api::cuda::packed_parameters;
  int result = kSuccess;
  CUpti_CallbackData data = {.callbackSite = CUPTI_API_ENTER,
                             .functionName = caller.name.c_str(),
                             .functionParams = &parameters,
                             .functionReturnValue = &result,
                             .context = reinterpret_cast<CUcontext>(CurrentContext().handle)};
  if (is_in_runtime)
    api::cuda::OnCallback(nullptr, CUPTI_CB_DOMAIN_RUNTIME_API, caller.number, &data);
  api::cuda::OnCallback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, entry->id, &data);
  std::optional<api::Failure> failure = Serve(models_by_id[id], arguments, &parameters);
  if (failure) result = is_in_runtime ? failure->code : ForDriver(failure->code);
  data.callbackSite = CUPTI_API_EXIT;
  api::cuda::OnCallback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, entry->id, &data);
  if (is_in_runtime)
    api::cuda::OnCallback(nullptr, CUPTI_CB_DOMAIN_RUNTIME_API, caller.number, &data);
  if (failure)
    api::Throw({result, false, failure->unmodelled, /*is_logged=*/!api::cuda::IsQuiet(*entry)});
}

namespace vendor {

const log::Vendor kVendor = log::Vendor::kCuda;

void DefineAll() {
  api::cuda::Start({log::Probe::kVirtual, [](CUcontext context) {
                      const Context* found = FindIfAny<Context>(Word(context));
                      return found == nullptr ? -1 : found->device->ordinal;
                    }});
  api::blas::DefineHandlers();
  api::nccl::DefineHandlers();
  for (auto* define :
       {DefineBlas, DefineCopies, DefineDevices, DefineErrors, DefineGraphs, DefineKernels,
        DefineLinker, DefineLookUp, DefineManaged, DefineMemory, DefineModules, DefineNccl,
        DefineProperties, DefineStreams, DefineTensorMaps}) {
    define();
  }
  LinkToDecoder();
  pthread_atfork(nullptr, nullptr, [] { forked_after_start = started; });
}

void Admit() {
  Require(!forked_after_start, cudaErrorInitializationError);
  started = true;
  probe::Call call(CurrentEntryPoint().name.c_str());
  // A real runtime asks the driver what the devices are as it starts, and the decoder overhears.
  if (call.Announce(log::Probe::kVirtual)) {
    for (const Device& device : Devices()) {
      log::Device record{.ordinal = static_cast<std::uint32_t>(device.ordinal)};
      std::memcpy(record.uuid, UuidOf(device).bytes, sizeof record.uuid);
      call.Log(record, {kDeviceName});
    }
  }
  Require(!probe::IsInHostFunction(), cudaErrorNotPermitted);
}

void Call(const Model& model, const api::Arguments& arguments) {
  if (model.driver_call != 0) return Deliver(model.driver_call, arguments);
  arguments.PassTo(model.function);
}

// Only the libraries' work comes this way.
int Perform(api::Request& request) {
  if (std::holds_alternative<api::CollectiveWork>(request.work)) return PerformCollective(request);
  virtual_gpu::Perform(request);
  // The routine has yet to start, and may be skipped.
  std::ranges::fill(std::get<api::LibraryWork>(request.work).host_result, 0);
  return 0;
}

const char* ErrorName(int code) { return api::cuda::DescribeError(code).name; }

}  // namespace vendor

extern "C" __attribute__((visibility("default"))) void* racecheck_virtual_cuda_enter(
    api::Export* exported, const void* caller) {
  return api::Enter(*exported, caller);
}

}  // namespace racecheck::virtual_gpu
