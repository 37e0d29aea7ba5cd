#include "runtime/device/gpu/plug_in.h"

#include <dlfcn.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace racecheck::runtime::gpu {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> Find(const std::string& vendor) {
  const std::string name = absl::StrCat("libracecheck_infer_", vendor, ".so");
  std::error_code error;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  if (error) return absl::NotFoundError("cannot tell where this program is: " + error.message());
  // Where it is installed, and where Bazel builds it.
  const fs::path installed = prefix / "lib/racecheck" / name;
  for (const fs::path& path : {installed, prefix / "runtime/device/gpu" / name}) {
    if (fs::exists(path, error)) return path;
  }
  return absl::NotFoundError(absl::StrCat("there is no ", installed.string(),
                                          ", which is built only where ",
                                          vendor == "cuda" ? "nvcc" : "hipcc", " is installed"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> LoadDriver(const std::string& vendor) {
  ASSIGN_OR_RETURN(const fs::path path, Find(vendor));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot load the back end: ", dlerror()));
  }
  const auto make =
      reinterpret_cast<decltype(&RacecheckNewDriver)>(dlsym(library, "RacecheckNewDriver"));
  std::unique_ptr<Driver> driver(make != nullptr ? make(kDriverVersion) : nullptr);
  if (driver != nullptr) return driver;
  return absl::FailedPreconditionError(path.string() + " belongs to another version");
}

}  // namespace racecheck::runtime::gpu
