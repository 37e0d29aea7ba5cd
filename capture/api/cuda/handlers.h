// How the handlers of the driver's calls are defined, and what they share.
#pragma once

#include <new>
#include <type_traits>

#include "capture/api/cuda/callback.h"
#include "capture/api/host_thunk.h"
#include "capture/api/log_work.h"

// CUPTI has no struct for a call with no parameters, and cuda.h does not declare the last two.
// NOLINTBEGIN(readability-identifier-naming)
struct cuCtxSynchronize_params {};
struct cuProfilerStart_params {};
struct cuProfilerStop_params {};
extern "C" CUresult cuProfilerStart();
extern "C" CUresult cuProfilerStop();
// NOLINTEND(readability-identifier-naming)

namespace racecheck::api::cuda {

template <typename Parameters, typename Signature>
struct Packer;

template <typename Parameters, typename... Arguments>
struct Packer<Parameters, CUresult(Arguments...)> {
  static_assert(sizeof(Parameters) <= sizeof(PackedParameters));
  static void Pack(Arguments... arguments) { new (&packed_parameters) Parameters{arguments...}; }
};

template <typename Parameters, typename Signature, typename Function>
void Define(CUpti_CallbackId id, const char* name, When when, Function /*function*/) {
  DriverEntry& entry = DriverEntries()[id];
  entry.name = name;
  entry.id = id;
  entry.pack = reinterpret_cast<void*>(Packer<Parameters, Signature>::Pack);
  entry.handlers[when] = [](DriverCall& call, void* parameters) {
    Function()(call, *static_cast<Parameters*>(parameters));
  };
}

// The handler is a lambda without captures, of the call and the toolkit's struct of parameters.
#define RACECHECK_WHEN(when, name, ...) \
  Define<name##_params, decltype(name)>(CUPTI_DRIVER_TRACE_CBID_##name, #name, when, __VA_ARGS__)
#define RACECHECK_BEFORE(name, ...) RACECHECK_WHEN(kBefore, name, __VA_ARGS__)
#define RACECHECK_ON(name, ...) RACECHECK_WHEN(kOnSuccess, name, __VA_ARGS__)
// This one only adds to the call's requests. On a virtual device it runs before the call, so it
// must check its pointers.
#define RACECHECK_WORK(name, ...) RACECHECK_WHEN(kDescribeWork, name, __VA_ARGS__)

// Gives the form of an entry point for the per-thread stream the handlers of the ordinary one.
void DefinePerThread(CUpti_CallbackId id, CUpti_CallbackId per_thread_id);
#define RACECHECK_PER_THREAD(name, suffix)                               \
  static_assert(sizeof(name##_params) == sizeof(name##suffix##_params)); \
  DefinePerThread(CUPTI_DRIVER_TRACE_CBID_##name, CUPTI_DRIVER_TRACE_CBID_##name##suffix)
// Work for a stream, with its twin.
#define RACECHECK_STREAM_WORK(name, ...) \
  RACECHECK_WORK(name, __VA_ARGS__);     \
  RACECHECK_PER_THREAD(name, _ptsz)

// The same memory as a type of work.h, which has the vendor's layout.
template <typename Neutral, typename Vendors>
auto* As(Vendors* pointer) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
  static_assert(sizeof(Neutral) == sizeof(Vendors));
  return reinterpret_cast<std::conditional_t<std::is_const_v<Vendors>, const Neutral, Neutral>*>(
      pointer);
}

// A function for each file, which defines its handlers.
void DefineContexts();
void DefineCopies();
void DefineGraphs();
void DefineKernels();
void DefineMemory();
void DefineStreams();

// callback.cc.
const Driver& TheDriver();

// contexts.cc.
ContextId IdOf(CUcontext context);
// As 90 for sm_90; 0 if the program has not asked.
std::uint32_t ArchitectureOf(int device);

// copies.cc.
using api::CopyOf;
CopyWork CopyOf(const CUDA_MEMCPY3D& copy);

// kernels.cc.
// `name` may be null. The result is null if neither is known.
probe::Kernel* KernelOf(const void* function, const char* name);
// Names what about a launch's or a kernel node's attribute is not modelled, if anything.
void CheckAttribute(DriverCall& call, CUlaunchAttributeID id);
void NoteCubin(std::string_view cubin);

// From any of the structs that name a grid, a block and shared memory as cuLaunchKernel does.
template <typename Shape>
KernelWork LaunchOf(const Shape& shape, const void* function, const char* name, void** arguments,
                    void** extra) {
  return {{.grid = {shape.gridDimX, shape.gridDimY, shape.gridDimZ},
           .block = {shape.blockDimX, shape.blockDimY, shape.blockDimZ},
           .shared_bytes = shape.sharedMemBytes},
          function,
          arguments,
          extra,
          KernelOf(function, name)};
}

}  // namespace racecheck::api::cuda
