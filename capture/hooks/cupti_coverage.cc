#include "capture/hooks/cupti_coverage.h"

#include <cctype>
#include <set>
#include <string>

#include "capture/api/cuda/handlers.h"
#include "capture/host/interposers.h"

namespace racecheck::hooks {
namespace {

using api::cuda::Define;
using api::cuda::kOnSuccess;

// Filled before the program goes on, and never destroyed.
auto& reported = *new std::set<std::string, std::less<>>;

// CUPTI ends each of cudart's names in the release that brought it, as in cudaMemAdvise_v12020.
// The library exports the second of one name as cudaMemAdvise_v2, and so on.
void AddRuntimeName(std::string_view name) {
  const std::string first(name.substr(0, name.find('_')));
  const std::string suffix = name.find("_ptsz") != name.npos   ? "_ptsz"
                             : name.find("_ptds") != name.npos ? "_ptds"
                                                               : "";
  std::string exported = first + suffix;
  for (int version = 2; !reported.insert(exported).second; ++version) {
    exported.assign(first).append("_v").append(std::to_string(version)).append(suffix);
  }
}

bool Matters(std::string_view name) {
  const bool is_entry_point =
      name.starts_with("cuda") || (name.size() > 2 && std::isupper(name[2]) != 0);
  return is_entry_point && !api::cuda::IsQuery(name) && !reported.contains(name);
}

__attribute__((destructor)) void AtExit() { probe::ReportUnseenEntryPoints(); }

}  // namespace

void DefineCoverage(decltype(&cuptiGetCallbackName) get_name) {
  for (CUpti_CallbackId id = 1; id < api::cuda::kMostIds; ++id) {
    const char* name = nullptr;
    if (get_name(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS) reported.emplace(name);
    if (get_name(CUPTI_CB_DOMAIN_RUNTIME_API, id, &name) == CUPTI_SUCCESS) AddRuntimeName(name);
  }
  RACECHECK_ON(cuGetProcAddress_v2, [](api::cuda::DriverCall& call, auto& p) {
    if (*p.pfn == nullptr || !Matters(p.symbol)) return;
    call.Unmodelled(std::string("of ") + p.symbol + ", which this CUPTI is too old to report,");
  });
  probe::AddVendorLibrary({"cuInit", Matters});
  probe::AddVendorLibrary({"cudaMalloc", Matters});
  probe::ReportUnseenEntryPoints();
}

}  // namespace racecheck::hooks
