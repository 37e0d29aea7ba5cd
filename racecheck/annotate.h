// Optional hints for `racecheck run`, from C, C++, CUDA or HIP host code.
//
// There is nothing to link, but for -ldl before glibc 2.34. Without racecheck, each call after the
// first is a load and a branch. Strings and arrays need to last only for the call.
#pragma once

#include <dlfcn.h>
#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

// NOLINTBEGIN(readability-identifier-naming,modernize-use-nullptr)

#define RACECHECK_NO_LAYER (-1)
#define RACECHECK_HOST (-1)

// `device`, or RACECHECK_HOST, holds the layers from `begin` up to, but not including, `end`.
// Under tensor parallelism, repeat the same layers for each device that shares them.
typedef struct racecheck_layer_stage {
  int device;
  int begin;
  int end;
} racecheck_layer_stage;

// Not for use by programs. `cache` holds its own address once the probe is known to be absent.
static inline void* racecheck_internal_find(const char* name, void** cache) {
  void* found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (found == NULL) {
    found = dlsym(NULL, name);  // RTLD_DEFAULT, which C hides without _GNU_SOURCE.
    if (found == NULL) {
      (void)dlerror();
      found = (void*)cache;
    }
    __atomic_store_n(cache, found, __ATOMIC_RELAXED);
  }
  return found == (void*)cache ? NULL : found;
}

// Not for use by programs.
static inline void racecheck_internal_call(const char* name, void** cache,
                                           const volatile void* to) {
  void* found = racecheck_internal_find(name, cache);
  void (*call)(const volatile void*);
  __builtin_memcpy((void*)&call, (void*)&found, sizeof call);
  if (call != NULL) call(to);
}

// Names a block that the program's own pool hands out of one allocation. Reports use the name, and
// a kernel whose reach cannot be inferred is taken to stay inside the block. `layer` is that of the
// weights or state in it, or RACECHECK_NO_LAYER.
static inline void racecheck_name_block(const void* address, size_t size, const char* name,
                                        int layer) {
  static void* cache;
  void* found = racecheck_internal_find("racecheck_probe_block", &cache);
  void (*call)(const void*, size_t, const char*, int);
  __builtin_memcpy((void*)&call, (void*)&found, sizeof call);
  if (call != NULL) call(address, size, name, layer);
}

// The pool has taken the block back. This orders nothing: work that still uses it can race with
// that of the next block there.
static inline void racecheck_end_block(const void* address) {
  static void* cache;
  racecheck_internal_call("racecheck_probe_block_end", &cache, address);
}

// Declares which devices `source`, a part of the program, takes to hold which layers.
static inline void racecheck_declare_layers(const char* source, int layer_count,
                                            const racecheck_layer_stage* stages,
                                            size_t stage_count) {
  static void* cache;
  void* found = racecheck_internal_find("racecheck_probe_layer_plan", &cache);
  void (*call)(const char*, int, const racecheck_layer_stage*, size_t);
  __builtin_memcpy((void*)&call, (void*)&found, sizeof call);
  if (call != NULL) call(source, layer_count, stages, stage_count);
}

// Says that these bytes of device memory hold rows of one request, for the work that is enqueued
// from now on. `verify` then compares that request's bits whatever else is in its batch. Request 0
// takes the label away.
static inline void racecheck_label_rows(const void* address, size_t size, uint64_t request) {
  static void* cache;
  void* found = racecheck_internal_find("racecheck_virtual_label_rows", &cache);
  void (*call)(const void*, size_t, uint64_t);
  __builtin_memcpy((void*)&call, (void*)&found, sizeof call);
  if (call != NULL) call(address, size, request);
}

// These two state a hand-over that racecheck cannot see, as through an atomic flag. Whatever a
// thread has done or waited for before its release precedes whatever follows a later acquire of the
// same `flag`. Call the first just before the flag is set, and the second just after it is seen to
// be set. If processes share the flag's memory, they hand over between them too.
static inline void racecheck_release_flag(const volatile void* flag) {
  static void* cache;
  racecheck_internal_call("racecheck_probe_release", &cache, flag);
}

static inline void racecheck_acquire_flag(const volatile void* flag) {
  static void* cache;
  racecheck_internal_call("racecheck_probe_acquire", &cache, flag);
}

// NOLINTEND(readability-identifier-naming,modernize-use-nullptr)
