// What the handlers of HIP's calls share.
#pragma once

#include "capture/api/allocations.h"
#include "capture/api/hip/hip.h"
#include "capture/api/host_thunk.h"
#include "capture/api/log_work.h"

namespace racecheck::api::hip {

// Has the runtime do the work, and logs it. A call may ask for several pieces.
void Submit(const Destination& destination, Work work, const char* unmodelled = nullptr);

// Counts the streams that capture, since only then can work on a stream make a node.
void CountCaptures(int change);

// HIP gives out pinned and managed memory in whole pages.
inline probe::Pages PagesAt(Address allocation) {
  return allocation % 4096 == 0 ? probe::Pages::kOwned : probe::Pages::kShared;
}

// copies.cc.
using api::CopyOf;
CopyWork CopyOf(const Copy3D& copy);
CopyWork DriverCopyOf(const void* copy_3d);
log::Fill FillOf(const FillParameters& fill);

// kernels.cc.
KernelWork KernelOf(const KernelParameters& parameters);
// Of `size` bytes from `offset` in the variable that the host knows as `symbol`.
Address AddressOf(const void* symbol, Size offset, Size size);
// Logs those that are new, or that the runtime has moved.
void LogManagedVariables();

// A function for each file, which defines its handlers.
void DefineCopies();
void DefineGraphs();
void DefineKernels();
void DefineMemory();
void DefineStreams();

}  // namespace racecheck::api::hip
