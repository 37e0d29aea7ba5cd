// Runs each form on a GPU through the driver, and compares the results with the interpreter's.
//
//   record_forms [--virtual]
//
// It writes the results to sm_NN.zst, or with --virtual to virtual.zst, which no test accepts. Its
// last line sums up, and it exits 1 if any form differs.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

#include "tests/execute/forms/results.h"

// The driver is loaded by name, so that the program can be built where there is none. The second
// macro sees the name that cuda.h has given a version.
#define DRIVER(function, ...) DRIVER_VERSIONED(function, __VA_ARGS__)
#define DRIVER_VERSIONED(function, ...) \
  reinterpret_cast<decltype(&(function))>(Find(#function))(__VA_ARGS__)
#define MUST(function, ...) Must(#function, DRIVER(function, __VA_ARGS__))

namespace racecheck::execute::forms {
namespace {

[[noreturn]] void Die(const std::string& reason) {
  std::printf("%s\n", reason.c_str());
  std::exit(2);
}

void* Find(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* const function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) Die(std::string("libcuda.so.1 is missing, or lacks ") + name);
  return function;
}

void Must(const char* call, CUresult status) {
  if (status != CUDA_SUCCESS)
    Die(std::string(call) + " failed with error " + std::to_string(status));
}

class Gpu {
 public:
  Gpu() {
    MUST(cuInit, 0);
    MUST(cuDeviceGet, &device_, 0);
    CUcontext context = nullptr;
    MUST(cuDevicePrimaryCtxRetain, &context, device_);
    MUST(cuCtxSetCurrent, context);
    MUST(cuMemAlloc, &inputs_, kCases * sizeof(Inputs));
    MUST(cuMemAlloc, &outputs_, kResults * sizeof(Outputs));
  }

  std::string Name() const {
    char name[256] = {};
    MUST(cuDeviceGetName, name, sizeof name - 1, device_);
    return name;
  }

  uint32_t Architecture() const {
    int major = 0;
    int minor = 0;
    MUST(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device_);
    MUST(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device_);
    return 10 * major + minor;
  }

  Result<Results> Run(const Form& form) {
    CUmodule module = nullptr;
    const std::string text = HeaderFor(Architecture()) + KernelOf(form);
    if (const CUresult status = DRIVER(cuModuleLoadData, &module, text.c_str());
        status != CUDA_SUCCESS) {
      return Error{form.Name() + ": the driver refuses it with error " + std::to_string(status)};
    }
    CUfunction kernel = nullptr;
    MUST(cuModuleGetFunction, &kernel, module, "k");
    Results results(kResults, kUntouched);
    MUST(cuMemcpyHtoD, inputs_, InputsOf(form).data(), kCases * sizeof(Inputs));
    MUST(cuMemcpyHtoD, outputs_, results.data(), kResults * sizeof(Outputs));
    CUdeviceptr outputs = outputs_;
    for (uint32_t mask : kMasks) {
      void* arguments[] = {&inputs_, &outputs, &mask};
      MUST(cuLaunchKernel, kernel, kCases / kBlockThreads, 1, 1, kBlockThreads, 1, 1, 0, nullptr,
           arguments, nullptr);
      outputs += kCases * sizeof(Outputs);
    }
    MUST(cuMemcpyDtoH, results.data(), outputs_, kResults * sizeof(Outputs));
    MUST(cuModuleUnload, module);
    return results;
  }

 private:
  CUdevice device_ = 0;
  CUdeviceptr inputs_ = 0;
  CUdeviceptr outputs_ = 0;
};

int Main(bool is_virtual) {
  Gpu gpu;
  Recording recording = {is_virtual ? std::string(kVirtual) : gpu.Name()};
  size_t tried = 0;
  size_t differing = 0;
  for (const Form& form : AllForms()) {
    if (form.architecture > gpu.Architecture()) continue;
    const Result<Results> results = gpu.Run(form);
    const std::string fault =
        results.ok() ? DisagreementWithInterpreter(form, *results) : results.error().message;
    if (results.ok()) recording.by_key[KeyOf(form)] = *results;
    if (!fault.empty()) std::printf("%s\n", fault.c_str());
    differing += fault.empty() ? 0 : 1;
    ++tried;
  }
  const std::string path =
      (is_virtual ? std::string(kVirtual) : "sm_" + std::to_string(gpu.Architecture())) + ".zst";
  if (!(std::ofstream(path, std::ios::binary) << recording.Serialize() << std::flush))
    Die("cannot write " + path);
  std::printf(
      "%zu of %zu forms differ from the interpreter, and %zu need a newer GPU; the results are in "
      "%s\n",
      differing, tried, AllForms().size() - tried, path.c_str());
  return differing == 0 ? 0 : 1;
}

}  // namespace
}  // namespace racecheck::execute::forms

int main(int argc, char** argv) {
  const bool is_virtual = argc == 2 && argv[1] == std::string("--virtual");
  if (argc > 1 && !is_virtual) racecheck::execute::forms::Die("usage: record_forms [--virtual]");
  return racecheck::execute::forms::Main(is_virtual);
}
