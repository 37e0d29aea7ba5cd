// The names and descriptions of CUDA's errors.
#pragma once

namespace racecheck::api::cuda {

struct ErrorDescription {
  int code;
  const char* name;  // The runtime's.
  const char* driver_name;
  const char* text;  // Programs match some of these, such as "out of memory".
};

// For a code that is not known, that of cudaErrorUnknown.
const ErrorDescription& DescribeError(int code);

}  // namespace racecheck::api::cuda
