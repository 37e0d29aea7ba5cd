// The border between racecheck-infer and a vendor's runtime. A plug-in holds the compiled kernels
// and these few calls, and decides nothing, so all that can go wrong in a back end's logic is in
// code that the tests run. Only plain data crosses. One host thread makes all the calls.
#pragma once

#include <cstdint>

#include "kernels/gpu/arguments.h"

namespace racecheck::runtime::gpu {

// A plug-in is built with the program. This number changes when this header or arguments.h does.
inline constexpr int kDriverVersion = 1;

enum class Memory : uint8_t {
  kDevice,
  kCoherent,  // Device memory that peers' kernels may use while its own are running.
  kPinned,    // Host memory that every GPU can address.
};

struct GpuFacts {
  int compute_units = 0;
  // The fewest blocks that one compute unit holds, of any kernel that waits.
  int blocks_per_unit = 0;
  bool matrix_instructions = false;
  int64_t free_bytes = 0;
};

// `rows` stretches of `row_bytes`. With no source, they are cleared.
struct Transfer {
  static constexpr int kHost = -1;

  kernels::gpu::View from;
  kernels::gpu::View to;
  int from_gpu = kHost;
  int to_gpu = kHost;
  int64_t rows = 0;
  int64_t row_bytes = 0;
};

// The vendor's handles.
struct Stream;
struct Event;
struct Graph;
struct Node;
struct Executable;

// A call that fails leaves its outputs null or zero, and its message in failure(). Streams, events,
// graphs and memory belong to the GPU that is in use when they are made, and work is put on a
// stream only while its GPU is in use.
class Driver {
 public:
  using Call = kernels::gpu::Call;

  virtual ~Driver() = default;

  // The first since the last ClearFailure, or null.
  virtual const char* failure() const = 0;
  virtual void ClearFailure() = 0;

  // The first call. Asks for a hardware queue for each of this many streams.
  virtual int CountGpus(int streams) = 0;
  virtual void Use(int gpu) = 0;
  // Also loads every kernel: loading one later would wait for those that are running.
  virtual GpuFacts Prepare() = 0;
  // Lets the GPU in use address a peer's memory. False if it cannot.
  virtual bool Reach(int peer) = 0;

  virtual char* Allocate(Memory kind, int64_t size_bytes) = 0;
  virtual void Free(Memory kind, char* memory) = 0;

  virtual Stream* NewStream() = 0;
  virtual void Destroy(Stream* stream) = 0;
  virtual void Launch(Stream* stream, const Call& call) = 0;
  virtual void Move(Stream* stream, const Transfer& transfer) = 0;
  virtual void Synchronize(Stream* stream) = 0;

  virtual Event* NewEvent() = 0;
  virtual void Destroy(Event* event) = 0;
  virtual void Record(Stream* stream, Event* event) = 0;
  virtual void Wait(Stream* stream, Event* event) = 0;

  virtual Graph* NewGraph() = 0;
  virtual Node* AddNode(Graph* graph, const Call& call, Node* const* after, int count) = 0;
  virtual Executable* Instantiate(Graph* graph) = 0;
  // For later launches only. The kernel stays the same.
  virtual void Update(Executable* executable, Node* node, const Call& call) = 0;
  virtual void Launch(Stream* stream, Executable* executable) = 0;
  // Once its launches have finished. The executable may be null.
  virtual void Destroy(Graph* graph, Executable* executable) = 0;
};

}  // namespace racecheck::runtime::gpu

// A plug-in's only export. Null if it was built for another version.
extern "C" racecheck::runtime::gpu::Driver* RacecheckNewDriver(int version);
