// The last error, the names of errors, and versions. None of these starts a device.
#include "capture/api/cuda/errors.h"

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

using api::cuda::DescribeError;
using api::cuda::ErrorDescription;

template <const char* ErrorDescription::* kMember>
int DescribeForDriver(int code, const char** text) {
  if (text == nullptr) return kInvalidValue;
  *text = DescribeError(code).*kMember;
  return DescribeError(code).code == code ? kSuccess : kInvalidValue;
}

int Answer(int* version, int value) {
  if (version == nullptr) return kInvalidValue;
  *version = value;
  return kSuccess;
}

}  // namespace

void DefineErrors() {
  DefinePlain("cudaGetErrorName", vendor::ErrorName);
  DefinePlain("cudaGetErrorString", [](int code) { return DescribeError(code).text; });
  DefinePlain("cuGetErrorName", DescribeForDriver<&ErrorDescription::driver_name>);
  DefinePlain("cuGetErrorString", DescribeForDriver<&ErrorDescription::text>);
  DefinePlain("cudaGetLastError", TakeLastError);
  DefinePlain("cudaPeekAtLastError", PeekAtLastError);
  DefinePlain("cuDriverGetVersion cudaDriverGetVersion",
              [](int* version) { return Answer(version, 13000); });
  DefinePlain("cudaRuntimeGetVersion", [](int* version) {
    return Answer(version, CurrentEntryPoint().major == 12 ? 12090 : 13000);
  });
  DefinePlain("cudaCreateChannelDesc", MakeChannelFormat);
}

}  // namespace racecheck::virtual_gpu
