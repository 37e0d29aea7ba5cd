// The decoder of CUDA's driver: how its calls are logged, from a callback before and after each.
//
// On a GPU the callbacks come from CUPTI, and on a virtual device from the stand-in for the driver.
// The driver's calls are logged rather than the runtime's, so a static cudart and a program without
// cudart look the same. The runtime's callbacks only name the site and hide cudart's own locks. A
// callback may not call CUDA, so all that we know comes from the calls that we see.
//
// To add a call, give it a handler in the file of its kind. One that only asks for device work
// needs RACECHECK_WORK and nothing else: a virtual device carries out whatever that describes.
#pragma once

// With this, cuda.h declares every version of each call, and no macro hides the older ones.
#define __CUDA_API_VERSION_INTERNAL  // NOLINT(bugprone-reserved-identifier)
#include <cuda.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <generated_cuda_meta.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "capture/api/allocations.h"
#include "capture/api/failure.h"
#include "capture/api/work.h"
#include "capture/host/modules.h"

namespace racecheck::api::cuda {

using probe::Word;
inline std::uint64_t Word(CUdeviceptr address) { return address; }

// A newer driver has ids that our headers lack.
inline constexpr CUpti_CallbackId kMostIds = 4096;

// A context as the log's headers name it.
struct ContextId {
  int AsOwner() const { return device << 16 | number; }

  int device = 0;
  int number = 0;  // 0: the device's primary context.
};

struct DriverEntry;

// One call of the driver, from its entry to its exit.
struct DriverCall : probe::Call {
  DriverCall(const char* site_name, const DriverEntry& entry) : Call(site_name), entry(entry) {}

  // As the log has it, where 0 has been given its meaning.
  Handle StreamOf(CUstream stream) const;
  // If the stream captures, the call has made a node.
  Destination On(CUstream stream) const {
    return {{StreamOf(stream), new_nodes.size() == 1 ? new_nodes[0].first : 0}};
  }
  void Ask(const Destination& to, Work work) { requests.push_back({to, std::move(work)}); }
  void UseContext(ContextId id) { SetDevice(id.device, id.number); }

  const DriverEntry& entry;
  ContextId context;                  // Of the calling thread.
  bool in_runtime = false;            // cudart made it.
  CUresult result = CUDA_SUCCESS;     // At the exit.
  const char* kernel_name = nullptr;  // Of a launch, if CUPTI gives it.
  // They are logged if the call succeeds. A virtual driver has them described earlier than that.
  std::vector<Request> requests;
  bool is_described = false;
  // What the driver has made during the call. A node comes with the one that it is a copy of.
  Handle new_graph = 0;
  std::vector<std::pair<Handle, Handle>> new_nodes;
  probe::Module* new_module = nullptr;  // Only a virtual driver has read the image already.
  // What a handler of the entry leaves for that of the exit.
  HostWork host_work;
  std::vector<std::uint64_t> saved_words;
  std::optional<Block> freed;
  std::optional<probe::OpenHostMemory> open_memory;
  CUDA_HOST_NODE_PARAMS plain_substitute;
  CUgraphNodeParams substitute;
};

using Handler = void (*)(DriverCall& call, void* parameters);
enum When : std::uint8_t { kBefore, kDescribeWork, kOnSuccess, kOnFailure };

// Room for the struct of any call's parameters.
using PackedParameters = std::array<std::uint64_t, 16>;
inline constinit thread_local PackedParameters packed_parameters = {};

struct DriverEntry {
  const char* name = nullptr;  // Null: it has no handler.
  CUpti_CallbackId id = 0;
  std::array<Handler, 4> handlers = {};  // By When.
  // Takes the call's own arguments, and puts CUPTI's struct of them in `packed_parameters`.
  void* pack = nullptr;
  bool per_thread = false;
  const DriverEntry* per_thread_twin = nullptr;
};

// What the decoder needs of whoever sends the callbacks.
struct Driver {
  log::Probe::Kind kind;
  int (*device_of)(CUcontext context);  // -1 if it cannot say.
};

// Whether the call is a query, whose failure the decoder takes for routine.
bool IsQuiet(const DriverEntry& entry);

// Call it once, before the first callback.
void Start(const Driver& given);
void CUPTIAPI OnCallback(void* unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void* data);

// By id.
std::span<DriverEntry, kMostIds> DriverEntries();
// The innermost call that this thread is in, or null.
DriverCall* CurrentDriverCall();
// Fills in the call's requests, unless that is done. It throws Failure for bad parameters.
void DescribeWork(DriverCall& call, void* parameters);
// Whether its name says that it only answers a question.
bool IsQuery(std::string_view entry_point);

// cudart registers kernels and variables through calls that are private. A stand-in says so here.
void NameKernel(const void* function, probe::Kernel* kernel);
void LogVariable(probe::Call& call, const log::Variable& variable, std::string_view name);
// Sets what a launch's or a kernel node's attribute means.
void ApplyAttribute(CUlaunchAttributeID id, const CUlaunchAttributeValue& value,
                    log::Launch& launch);

}  // namespace racecheck::api::cuda
