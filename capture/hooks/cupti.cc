// The entry point that the CUDA driver calls, if CUDA_INJECTION64_PATH names this library.
//
// CUPTI is opened rather than linked: it must suit the driver, and if the program brings one, the
// process must not get a second.
#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "capture/api/backend.h"
#include "capture/api/cuda/callback.h"
#include "capture/hooks/cupti_coverage.h"

namespace racecheck::hooks {
namespace {

CUptiResult (*get_device)(CUcontext, std::uint32_t*) = nullptr;

// Those that the program has loaded come first, and then the newest.
std::vector<std::string> Candidates() {
  std::vector<std::string> paths;
  Dl_info loaded;
  if (dladdr(probe::NextDefinition("cuptiSubscribe", nullptr), &loaded) != 0) {
    return {loaded.dli_fname};
  }
  const char* variable = std::getenv("CUDA_HOME");
  const std::string home = variable != nullptr ? variable : "/usr/local/cuda";
  std::vector<std::string> folders = {"", home + "/lib64/", home + "/extras/CUPTI/lib64/"};
  // Python's wheels keep it beside cudart, or in a sibling folder.
  if (dladdr(probe::NextDefinition("cudaMalloc", nullptr), &loaded) != 0) {
    const std::string runtime = loaded.dli_fname;
    folders.push_back(runtime.substr(0, runtime.rfind('/') + 1));
    folders.push_back(folders.back() + "../../cuda_cupti/lib/");
  }
  for (const char* name : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"}) {
    for (const std::string& folder : folders) paths.push_back(folder + name);
  }
  return paths;
}

#define RACECHECK_FIND(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

std::string NameOf(void* library, CUptiResult result) {
  const char* name = nullptr;
  if (const auto describe = RACECHECK_FIND(library, cuptiGetResultString)) describe(result, &name);
  return name != nullptr ? name : "error " + std::to_string(result);
}

// Sets `holder` to the tool that has subscribed already, if this CUPTI can tell.
CUptiResult Subscribe(void* library, std::string& holder) {
  const auto enable = RACECHECK_FIND(library, cuptiEnableDomain);
  const auto subscribe = RACECHECK_FIND(library, cuptiSubscribe);
  get_device = reinterpret_cast<decltype(get_device)>(dlsym(library, "cuptiGetDeviceId"));
  if (enable == nullptr || subscribe == nullptr || get_device == nullptr) {
    return CUPTI_ERROR_NOT_COMPATIBLE;
  }
  CUpti_SubscriberHandle subscriber = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  if (const auto subscribe_by_name = RACECHECK_FIND(library, cuptiSubscribe_v2)) {
    char name[2 * CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN] = {};
    CUpti_SubscriberParams parameters = {CUpti_SubscriberParams_STRUCT_SIZE, "racecheck", name,
                                         sizeof name - 1};
    result = subscribe_by_name(&subscriber, api::cuda::OnCallback, nullptr, &parameters);
    holder = name;
  } else {
    result = subscribe(&subscriber, api::cuda::OnCallback, nullptr);
  }
  const auto get_name = RACECHECK_FIND(library, cuptiGetCallbackName);
  if (result == CUPTI_SUCCESS && get_name != nullptr) DefineCoverage(get_name);
  for (const auto domain :
       {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_RESOURCE}) {
    if (result == CUPTI_SUCCESS) result = enable(1, subscriber, domain);
  }
  // An older CUPTI lacks this domain, and then only its fatal errors go unreported.
  if (result == CUPTI_SUCCESS) enable(1, subscriber, CUPTI_CB_DOMAIN_STATE);
  return result;
}

// Returns what went wrong, if anything.
std::string Attach() {
  std::string problem;
  for (const std::string& path : Candidates()) {
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) continue;
    std::string holder;
    const CUptiResult result = Subscribe(library, holder);
    if (result == CUPTI_SUCCESS) return "";
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
      return "CUPTI serves one tool at a time, and " + (holder.empty() ? "another" : holder) +
             " has it, so no CUDA call was seen; run without profilers, cuda-gdb and "
             "compute-sanitizer";
    }
    if (problem.empty()) {
      problem = path + " would not start (" + NameOf(library, result) +
                "), so no CUDA call was seen; it must be no newer than the driver";
    }
  }
  dlerror();
  return !problem.empty()
             ? problem
             : "libcupti.so.13 or .12 was not found, so no CUDA call was seen; add its "
               "folder to LD_LIBRARY_PATH, or set CUDA_HOME";
}

int AskDeviceOf(CUcontext context) {
  std::uint32_t device = 0;
  return get_device(context, &device) == CUPTI_SUCCESS ? static_cast<int>(device) : -1;
}

}  // namespace

// It reports success regardless, so that the program runs on.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  const probe::Hidden hidden;
  [[maybe_unused]] static const bool once = [] {
    api::cuda::Start({log::Probe::kCupti, AskDeviceOf});
    const std::string problem = Attach();
    if (!problem.empty()) probe::CannotWork(log::Probe::kCupti, problem);
    return true;
  }();
  return 1;
}

}  // namespace racecheck::hooks

bool racecheck::api::backend::IsVirtual() { return false; }
