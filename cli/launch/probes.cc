#include "cli/launch/probes.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/log/environment.h"
#include "common/mapped_file.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> FindProbes(const std::string& scratch) {
  std::error_code error;
  const fs::path home = fs::read_symlink("/proc/self/exe", error).parent_path();
  for (const char* relative : log::kProbeDirectories) {
    fs::path directory = (home / relative).lexically_normal();
    if (!fs::exists(directory / log::kCommonProbe, error)) continue;
    // LD_PRELOAD has no way to quote these.
    if (directory.string().find_first_of(" :;$") == std::string::npos) return directory;
    fs::path link = fs::path(scratch) / "probes";
    fs::create_directory_symlink(directory, link, error);
    return link;
  }
  return absl::NotFoundError(absl::StrCat(
      "racecheck needs its probes, and ",
      (home / log::kProbeDirectories[0] / log::kCommonProbe).lexically_normal().string(),
      " is missing; keep lib/ beside bin/ as installed"));
}

std::vector<std::string> StandIns(const fs::path& directory) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name.string().starts_with("lib") && name.stem().extension() == ".so") {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

void Prepend(Variables& variables, const char* name, const std::string& value) {
  const auto own = variables.find(name);
  const char* inherited = own != variables.end() ? own->second.c_str() : std::getenv(name);
  variables[name] = inherited == nullptr || *inherited == 0 ? value : value + ":" + inherited;
}

}  // namespace

absl::StatusOr<Variables> ProbeVariables(const ProbeOptions& options) {
  ASSIGN_OR_RETURN(const fs::path probes, FindProbes(options.scratch_directory));
  Variables variables = {{log::kLogDirectoryVariable, options.log_directory},
                         {log::kWatchHostVariable, options.watch_host ? "1" : "0"},
                         {log::kCopyImagesVariable, options.copy_images ? "1" : "0"},
                         {"NVTX_INJECTION64_PATH", probes / log::kCommonProbe}};
  variables.insert(options.variables.begin(), options.variables.end());
  std::vector<std::string> preloads = {probes / log::kCommonProbe, probes / log::kMpiProbe};
  if (options.virtual_devices) {
    const fs::path directory = probes / log::kVirtualDirectory;
    const std::vector<std::string> stand_ins = StandIns(directory);
    if (stand_ins.empty()) {
      return absl::NotFoundError(
          absl::StrCat("--virtual needs the stand-ins in ", directory.string(),
                       "; they are built only where CUDA's or HIP's headers are installed"));
    }
    preloads.insert(preloads.end(), stand_ins.begin(), stand_ins.end());
    variables[log::kDevicesVariable] = std::to_string(*options.virtual_devices);
    variables[log::kExecuteVariable] = options.execute;
    variables[log::kSeedVariable] = std::to_string(options.seed);
    Prepend(variables, "LD_LIBRARY_PATH", directory);
  } else {
    std::error_code ignored;
    const fs::path libraries = probes / log::kLibrariesProbe;
    if (fs::exists(libraries, ignored)) preloads.push_back(libraries);
    const fs::path cupti = probes / log::kCuptiProbe;
    if (fs::exists(cupti, ignored)) variables["CUDA_INJECTION64_PATH"] = cupti;
  }
  Prepend(variables, "PYTHONPATH", probes / log::kPythonDirectory);
  Prepend(variables, "LD_PRELOAD", absl::StrJoin(preloads, ":"));
  Prepend(variables, "ASAN_OPTIONS", "verify_asan_link_order=0");
  return variables;
}

bool HasStaticCudart(const std::string& path) {
  const auto file = MappedFile::Open(path);
  if (!file.ok() || !file->bytes().starts_with("\177ELF")) return false;
  const auto holds = [&](std::string_view text) {
    return memmem(file->bytes().data(), file->bytes().size(), text.data(), text.size()) != nullptr;
  };
  // Stripping leaves the runtime's table of errors, and the name by which it opens the driver.
  return !holds("libcudart.so") && holds("libcuda.so.1") && holds("cudaErrorInsufficientDriver");
}

}  // namespace racecheck::cli
