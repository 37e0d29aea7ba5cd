// The stand-ins for CUDA's driver, its runtime, cuBLAS and NCCL.
//
// The driver sends the decoder the callbacks that CUPTI would, with the same structs, and the
// runtime is made of the driver's calls. So a program is logged here by the code that logs it on a
// GPU.
//
// Handles, structs and error codes of the driver are mostly the runtime's too. So in a list of
// names that starts with a call of the driver, the others are that call under another name.
#pragma once

#include "capture/api/cuda/callback.h"

// After the driver's header, as the decoder includes that.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <string_view>

#include "virtual/device/graphs.h"
#include "virtual/device/memory.h"
#include "virtual/stand_in/stand_in.h"

namespace racecheck::virtual_gpu {

// For calls that only ask for work, which the decoder describes.
inline void DefineSameWork(std::string_view names) { AddModel(names, nullptr, /*is_plain=*/false); }

// Makes a call of the driver: its entry, its model, its work and its exit.
void Deliver(CUpti_CallbackId id, const api::Arguments& arguments);

template <typename Signature>
struct DriverFunction;

template <typename... Parameters>
struct DriverFunction<CUresult(Parameters...)> {
  void operator()(Parameters... arguments) const {
    Deliver(id, {{(std::uint64_t)arguments...}});  // NOLINT(google-readability-casting)
  }

  CUpti_CallbackId id;
};

// For the runtime: RACECHECK_DRIVER(cuMemFree_v2)(address). It throws if the call fails.
#define RACECHECK_DRIVER(name) \
  DriverFunction<decltype(name)> { CUPTI_DRIVER_TRACE_CBID_##name }

// The call of the driver that the current model is serving.
inline api::cuda::DriverCall& CurrentDriverCall() { return *api::cuda::CurrentDriverCall(); }

// properties.cc.
std::uint32_t Architecture();
Size DeviceBytes();
cudaUUID_t UuidOf(const Device& device);
int AttributeOf(const Device& device, int attribute);

// modules.cc.
struct Module;

// A kernel. A program names it by its handle or by its host stub.
struct Function {
  Handle handle = 0;
  Module* module = nullptr;
  probe::Kernel* kernel = nullptr;
  std::map<std::pair<int, int>, int> attributes;  // By device and cudaFuncAttribute.
  std::map<const Context*, std::shared_ptr<const api::KernelCode>> code;
};

// Also gives the variables of its module memory on the current device.
Function& FindFunction(const void* name);
// As the current context can run it.
std::shared_ptr<const api::KernelCode> CodeOf(Function& function);
const Allocation& FindVariable(const void* symbol);
void ForgetVariables(const Context& context);

// Each fails if CUDA would refuse the work, though another vendor might not.
void CheckLaunch(const api::KernelWork& launch);
int PerformCollective(api::Request& request);

// Gives a launch that has been checked what the device needs to run it.
void PrepareToRun(api::KernelWork& launch);

// copies.cc.
CUDA_MEMCPY3D VolumeOf(const cudaMemcpy3DParms& copy);
cudaMemcpy3DParms Linear(void* to, const void* from, Size size, cudaMemcpyKind kind);
cudaMemcpy3DParms ToSymbol(const void* symbol, const void* from, Size size, Size offset,
                           cudaMemcpyKind kind);
cudaMemcpy3DParms FromSymbol(void* to, const void* symbol, Size size, Size offset,
                             cudaMemcpyKind kind);
cudaMemcpy3DParms Rows(void* to, Size to_pitch, const void* from, Size from_pitch, Size width,
                       Size height, cudaMemcpyKind kind);
// As the current entry point does: on `stream` if it has "Async" in its name.
void Copy(const cudaMemcpy3DParms& copy, cudaStream_t stream);

// A function for each file, which defines its models.
void DefineBlas();
void DefineCopies();
void DefineDevices();
void DefineErrors();
void DefineGraphs();
void DefineKernels();
void DefineLinker();
void DefineLookUp();
void DefineManaged();
void DefineMemory();
void DefineModules();
void DefineNccl();
void DefineProperties();
void DefineStreams();
void DefineTensorMaps();

}  // namespace racecheck::virtual_gpu
