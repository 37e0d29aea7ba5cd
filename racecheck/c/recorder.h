// The recorder for C (C99 or later), and for C++ before 20. docs/recording.md has the rules, and
// trace.proto gives each field's meaning.
//
// Zero is the default of every field, and names nothing. Set fields by name, since later versions
// may add more. A NULL string is an empty one, and pointers need to last only for their call.
// An empty array of anything but ids is NULL, so that a forgotten count is caught.
//
// Every function but racecheck_recorder_free is thread-safe. None stops the program: a failure is
// reported once, recording ends, and the trace reads as incomplete. A NULL recorder records
// nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

typedef struct racecheck_recorder racecheck_recorder;

typedef uint32_t racecheck_queue_id;
typedef uint64_t racecheck_buffer_id;
typedef uint64_t racecheck_event_id;
typedef uint64_t racecheck_graph_id;
typedef uint64_t racecheck_op_id;
typedef uint64_t racecheck_pending_id;

// As an op's queue. With 0 there, the op runs on the calling thread.
#define RACECHECK_NO_QUEUE UINT32_MAX

// Modes of access.
enum { RACECHECK_READ = 1, RACECHECK_WRITE, RACECHECK_READ_WRITE, RACECHECK_ATOMIC };
// Operators.
enum {
  RACECHECK_ADD = 1,
  RACECHECK_MUL,
  RACECHECK_MIN,
  RACECHECK_MAX,
  RACECHECK_AND,
  RACECHECK_OR,
  RACECHECK_XOR,
  RACECHECK_EXCHANGE,
  RACECHECK_COMPARE_EXCHANGE,
  RACECHECK_INC,
  RACECHECK_DEC,
  RACECHECK_AVG
};
// Data types.
enum {
  RACECHECK_F16 = 1,
  RACECHECK_BF16,
  RACECHECK_F32,
  RACECHECK_F64,
  RACECHECK_I8,
  RACECHECK_U8,
  RACECHECK_I32,
  RACECHECK_U32,
  RACECHECK_I64,
  RACECHECK_U64,
  RACECHECK_F8_E4M3,
  RACECHECK_F8_E5M2
};
// Kinds of collective.
enum {
  RACECHECK_ALL_REDUCE = 1,
  RACECHECK_ALL_GATHER,
  RACECHECK_REDUCE_SCATTER,
  RACECHECK_ALL_TO_ALL,
  RACECHECK_BROADCAST,
  RACECHECK_SCATTER,
  RACECHECK_REDUCE,
  RACECHECK_GATHER,
  RACECHECK_SEND,
  RACECHECK_RECV
};

// A number that may be absent:  .layer = {12, true}.  Only 0 needs `present` to count as given.
typedef struct racecheck_optional {
  uint64_t value;
  bool present;
} racecheck_optional;

typedef struct racecheck_site {
  const char* name;
  const char* function;
  const char* file;
  uint32_t line;
} racecheck_site;

// A site at the line that it is written on:  .site = RACECHECK_SITE("gemm").
#define RACECHECK_SITE(name) {(name), __func__, __FILE__, __LINE__}

typedef struct racecheck_buffer {
  const char* name;
  uint64_t size_bytes;
  // At most one of these places. With neither, the buffer aliases nothing.
  racecheck_optional address;
  const char* shared_key;
  uint64_t shared_offset;
  racecheck_optional device;
  racecheck_optional layer;
  bool uninitialized;
  racecheck_site site;
} racecheck_buffer;

typedef struct racecheck_dimension {
  uint64_t count;
  int64_t stride_bytes;
} racecheck_dimension;

// The bytes  offset_bytes + sum(i[d] * dimensions[d].stride_bytes) + j,  for j < size_bytes.
typedef struct racecheck_access {
  uint8_t mode;
  racecheck_buffer_id buffer;  // With none, `offset_bytes` is an address.
  uint64_t offset_bytes;
  uint64_t size_bytes;
  const racecheck_dimension* dimensions;
  size_t dimension_count;
  bool approximate;
  uint8_t atomic_operator;
  uint8_t atomic_type;
  bool atomic_returns;
  uint32_t atomic_addends;
  uint64_t tag;
  racecheck_optional digest;
  const char* role;
  uint64_t request;
  racecheck_optional position;
  racecheck_optional atomic_device;  // If given, it is atomic only within that device.
} racecheck_access;

// One rank's part in a collective.
typedef struct racecheck_call {
  uint8_t kind;
  const char* communicator;
  uint32_t ranks;
  uint32_t rank;
  uint32_t peer;
  uint64_t count;
  uint8_t type;
  uint8_t reduce;
} racecheck_call;

typedef struct racecheck_patch {
  racecheck_op_id op;  // As racecheck_record_in_graph returned it.
  const racecheck_access* accesses;
  size_t access_count;
} racecheck_patch;

// Promises that no later op names these. It keeps the checker's memory flat on a long run.
typedef struct racecheck_release {
  const racecheck_queue_id* queues;
  size_t queue_count;
  const racecheck_event_id* events;
  size_t event_count;
  const racecheck_buffer_id* buffers;
  size_t buffer_count;
  const racecheck_graph_id* graphs;
  size_t graph_count;
  const racecheck_op_id* ops;
  size_t op_count;
} racecheck_release;

typedef struct racecheck_op {
  racecheck_site site;
  racecheck_queue_id queue;
  racecheck_queue_id issuer;
  const racecheck_access* accesses;
  size_t access_count;

  // At most one action: record_event, wait_event, join, signal_key, await_key, calls, launch,
  // alloc_buffer or free_buffer.
  racecheck_event_id record_event;
  racecheck_event_id wait_event;
  const racecheck_queue_id* join;
  size_t join_count;
  const char* signal_key;
  const char* await_key;
  uint32_t await_count;
  uint32_t await_waiters;
  const racecheck_call* calls;
  size_t call_count;
  racecheck_graph_id launch;
  const racecheck_patch* patches;
  size_t patch_count;
  racecheck_buffer_id alloc_buffer;
  racecheck_buffer_id free_buffer;
  uint64_t round;  // Of a signal, an await or a launch.

  racecheck_op_id id;  // From racecheck_new_op_id, if an `after` is to name this op.
  const racecheck_op_id* after;
  size_t after_count;
  racecheck_optional layer;
  racecheck_optional step;
  const char* config;
  bool opaque;
  bool incidental;
  racecheck_release release;
} racecheck_op;

typedef struct racecheck_device {
  uint32_t number;
  const char* name;
  const char* host;
  const char* uuid;
} racecheck_device;

typedef struct racecheck_stage {
  const uint32_t* devices;
  size_t device_count;
  uint32_t begin;
  uint32_t end;  // Exclusive.
} racecheck_stage;

typedef struct racecheck_layer_plan {
  const char* source;
  uint32_t layer_count;
  const racecheck_stage* stages;
  size_t stage_count;
} racecheck_layer_plan;

typedef struct racecheck_recorder_options {
  // The trace goes to memory, else to `path`, else to $RACECHECK_TRACE. With none, recording is
  // off.
  bool in_memory;
  const char* path;
  const char* producer;
  // The place in a job. If all three are zero, it is what mpirun, srun or torchrun says.
  uint32_t process;
  uint32_t process_count;
  const char* job;
  // Hears of the first failure, and must not call the recorder. The default is standard error.
  void (*on_error)(void* context, const char* message);
  void* context;
  // How much of the trace may wait in memory behind an op whose digests are due. 0 is 64 MiB.
  size_t max_pending_bytes;
} racecheck_recorder_options;

// NOLINTEND(readability-identifier-naming)

// The calling thread becomes the first host queue. `options` may be NULL. The result is NULL only
// for lack of memory.
racecheck_recorder* racecheck_recorder_new(const racecheck_recorder_options* options);
// While false, every call does nothing and returns 0. Test it to skip building an op.
bool racecheck_recorder_enabled(const racecheck_recorder* recorder);
// Makes all that was recorded so far survive the process. A host wait does so too, but only up
// to the first op whose digests are due.
void racecheck_recorder_flush(racecheck_recorder* recorder);
// Marks the trace as complete. False if anything failed. Later ops are dropped.
bool racecheck_recorder_finish(racecheck_recorder* recorder);
// Finishes an `in_memory` recorder and gives its trace, which lasts until the recorder is freed.
// NULL for any other recorder.
const void* racecheck_recorder_bytes(racecheck_recorder* recorder, size_t* size);
// Finishes it first.
void racecheck_recorder_free(racecheck_recorder* recorder);

void racecheck_add_device(racecheck_recorder* recorder, const racecheck_device* device);
void racecheck_add_layer_plan(racecheck_recorder* recorder, const racecheck_layer_plan* plan);
// Admits that something went unrecorded, which makes the verdict incomplete.
void racecheck_add_gap(racecheck_recorder* recorder, const char* reason);

// A stream, a copy engine or the like.
racecheck_queue_id racecheck_add_queue(racecheck_recorder* recorder, const char* name,
                                       uint32_t device);
racecheck_buffer_id racecheck_add_buffer(racecheck_recorder* recorder,
                                         const racecheck_buffer* buffer);
racecheck_event_id racecheck_new_event(racecheck_recorder* recorder);
racecheck_op_id racecheck_new_op_id(racecheck_recorder* recorder);

// A parent adds a thread just before it starts it, and the thread binds itself before it records.
racecheck_queue_id racecheck_add_thread(racecheck_recorder* recorder, const char* name);
void racecheck_bind_thread(racecheck_recorder* recorder, racecheck_queue_id thread);
racecheck_queue_id racecheck_this_thread(racecheck_recorder* recorder);

void racecheck_record(racecheck_recorder* recorder, const racecheck_op* op);

// The same for an op whose digests are known only once it has run. Any thread may then give them,
// once, and need not be bound. There is an entry for each of the op's accesses, and then for each
// of its patches'. An absent one leaves its access as it was recorded.
//
// The op and all that follows it wait in memory meanwhile. Neither call ever waits: at a flush, at
// the finish and past `max_pending_bytes`, the op goes without its digests and the trace is
// incomplete.
racecheck_pending_id racecheck_record_pending(racecheck_recorder* recorder, const racecheck_op* op);
void racecheck_set_digests(racecheck_recorder* recorder, racecheck_pending_id op,
                           const racecheck_optional* digests, size_t digest_count);

// A graph can be launched once it has ended. Its ops' `queue`, `issuer` and `id` are ignored:
// racecheck_record_in_graph returns the id that `after` and patches use.
racecheck_graph_id racecheck_begin_graph(racecheck_recorder* recorder, const char* name);
racecheck_op_id racecheck_record_in_graph(racecheck_recorder* recorder, racecheck_graph_id graph,
                                          const racecheck_op* op);
void racecheck_end_graph(racecheck_recorder* recorder, racecheck_graph_id graph);

#ifdef __cplusplus
}
#endif
