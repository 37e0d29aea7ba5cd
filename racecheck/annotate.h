// Optional hints for `racecheck run`, from C, C++, CUDA or HIP host code.
//
// There is nothing to link, but for -ldl before glibc 2.34. Without racecheck, each call after the
// first is a load and a branch. Strings and arrays need to last only for the call.
#pragma once

#include <dlfcn.h>
#include <stddef.h>  // NOLINT(modernize-deprecated-headers)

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
  void* found = racecheck_internal_find("racecheck_probe_block_end", &cache);
  void (*call)(const void*);
  __builtin_memcpy((void*)&call, (void*)&found, sizeof call);
  if (call != NULL) call(address);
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

// NOLINTEND(readability-identifier-naming,modernize-use-nullptr)
