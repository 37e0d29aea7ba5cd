// How `racecheck run` starts the probes: its environment variables and their files.
#pragma once

#include <cstdlib>

namespace racecheck::log {

// The directory for raw logs, as an absolute path. Unset: probes write no file.
inline constexpr char kLogDirectoryVariable[] = "RACECHECK_LOG_DIR";
// How many devices the virtual runtime has. Unset: 1.
inline constexpr char kDevicesVariable[] = "RACECHECK_DEVICES";
// "auto", "always" or "never": when a virtual device runs kernels. Unset: never.
inline constexpr char kExecuteVariable[] = "RACECHECK_EXECUTE";
// A number that shuffles the order in which a kernel's threads run. Unset or 0: the gentle order.
inline constexpr char kSeedVariable[] = "RACECHECK_SEED";
// "1": new device memory holds garbage, and not zeros.
inline constexpr char kGarbageVariable[] = "RACECHECK_GARBAGE";
// "1": hash what work reads and writes. The recorder's users read it too. "tensors" has PyTorch's
// adapter do that on a virtual device, as it does on a GPU.
inline constexpr char kDigestsVariable[] = "RACECHECK_DIGESTS";
// "SIZE:ROW,...": also hash each result of SIZE bytes in rows of ROW bytes.
inline constexpr char kRowsVariable[] = "RACECHECK_ROWS";
// "0": do not watch the host's accesses to pinned and managed memory.
inline constexpr char kWatchHostVariable[] = "RACECHECK_WATCH_HOST";
// "1": copy module images into the log rather than name their files, so that it replays anywhere.
inline constexpr char kCopyImagesVariable[] = "RACECHECK_COPY_IMAGES";

// The directory in which the virtual devices of a job meet, if that is not the one for raw logs.
inline constexpr char kMeetingDirectoryVariable[] = "RACECHECK_MEETING_DIR";
// The file there through which they follow each other's flags.
inline constexpr char kFlagsFile[] = "flags";

// Null outside `racecheck run`.
inline const char* MeetingDirectory() {
  const char* own = std::getenv(kMeetingDirectoryVariable);
  return own != nullptr ? own : std::getenv(kLogDirectoryVariable);
}

// Where the probes are, relative to the directory of the `racecheck` binary: first as installed,
// then as //tools/probes:probes gathers them in a build.
inline constexpr const char* kProbeDirectories[] = {"../lib/racecheck",
                                                    "../tools/probes/racecheck"};

// Always first in LD_PRELOAD: the appender, threads, the host watch, NVTX and the annotations.
// It is also NVTX_INJECTION64_PATH.
inline constexpr char kCommonProbe[] = "libracecheck_probe.so";
// Always in LD_PRELOAD, after it.
inline constexpr char kMpiProbe[] = "libracecheck_mpi.so";
// On hardware: CUDA_INJECTION64_PATH.
inline constexpr char kCuptiProbe[] = "libracecheck_cupti.so";
// On hardware: in LD_PRELOAD, if present. It interposes HIP, NCCL and the BLAS libraries.
inline constexpr char kLibrariesProbe[] = "libracecheck_libraries.so";
// With --virtual: this folder goes first in LD_LIBRARY_PATH, and since DT_RPATH beats that, each
// of its files named `lib*.so.N` is in LD_PRELOAD too, in order of name.
inline constexpr char kVirtualDirectory[] = "virtual";

// This folder goes first in PYTHONPATH. It holds the adapter for PyTorch.
inline constexpr char kPythonDirectory[] = "python";

// What racecheck/annotate.h looks up with dlsym(RTLD_DEFAULT), and the common probe exports:
//   void racecheck_probe_block(const void* address, size_t size, const char* name, int layer);
//   void racecheck_probe_block_end(const void* address);
//   void racecheck_probe_layer_plan(const char* source, int layer_count,
//                                   const int* stages, size_t stage_count);  // log::Stage each
//   void racecheck_probe_release(const void* flag);
//   void racecheck_probe_acquire(const void* flag);
// The virtual CUDA device exports one more:
//   void racecheck_virtual_label_rows(const void* address, size_t size, uint64_t request);

}  // namespace racecheck::log
