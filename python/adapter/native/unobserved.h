// Lets the adapter run ops of its own, which neither the program nor the log can see.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>

#include "capture/host/probe.h"

// From the OpenMP that PyTorch has loaded. The setting belongs to the calling thread.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);

namespace racecheck::pytorch {

// While one lives, this thread's ops go straight to their CPU kernels, unseen by the program's
// modes, profilers and autograd. They use one thread, so that the bits do not depend on the host.
class Unobserved {
 public:
  Unobserved() { omp_set_num_threads(1); }
  ~Unobserved() { omp_set_num_threads(threads_); }
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;

 private:
  static int ThreadsOnceSetUp() {
    at::internal::lazy_init_num_threads();  // Or the first parallel op would undo the setting.
    return omp_get_max_threads();
  }

  const int threads_ = ThreadsOnceSetUp();
  probe::Hidden hidden_;
  at::DisableRecordFunctionGuard no_callbacks_;
  c10::impl::ForceDispatchKeyGuard no_modes_{c10::default_included_set, c10::default_excluded_set};
  c10::InferenceMode no_autograd_;
};

}  // namespace racecheck::pytorch
