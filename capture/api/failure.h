// How a call fails, in the code that runs inside a program.
//
// That code has no Abseil, and most checks lie many frames below the entry point. So a check throws
// a Failure, and the entry point turns it into the error code of its library.
#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

namespace racecheck::api {

// CUDA's runtime, its driver and HIP all number these alike.
enum Error : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidConfiguration = 9,
  kInvalidPitchValue = 12,
  kInvalidSymbol = 13,
  kMissingConfiguration = 52,
  kInvalidDeviceFunction = 98,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kMapFailed = 205,
  kUnsupportedLimit = 215,
  kFileNotFound = 301,
  kSharedObjectSymbolNotFound = 302,
  kOperatingSystem = 304,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kLossyQuery = 402,
  kNotFound = 500,
  kNotReady = 600,
  kPeerAccessAlreadyEnabled = 704,
  kPeerAccessNotEnabled = 705,
  kContextIsDestroyed = 709,
  kHostMemoryAlreadyRegistered = 712,
  kHostMemoryNotRegistered = 713,
  kNotSupported = 801,
  kStreamCaptureUnsupported = 900,
  kStreamCaptureInvalidated = 901,
  kStreamCaptureMerge = 902,
  kStreamCaptureUnmatched = 903,
  kStreamCaptureUnjoined = 904,
  kStreamCaptureIsolation = 905,
  kStreamCaptureImplicit = 906,
  kCapturedEvent = 907,
  kStreamCaptureWrongThread = 908,
  kGraphExecUpdateFailure = 910,
};

struct Failure {
  int code = 0;
  bool is_librarys_own = false;  // Otherwise it is an Error, which cuBLAS or NCCL translates.
  std::optional<std::string> unmodelled;  // What about the call is not modelled. It may be empty.
  bool is_logged = false;
};

// Out of line, since there are hundreds of checks.
[[noreturn, gnu::noinline]] inline void Throw(Failure failure) { throw std::move(failure); }

// A scoped enum is a library's own code.
template <typename Code>
[[noreturn]] void Fail(Code code) {
  Throw({static_cast<int>(code), !std::is_convertible_v<Code, int>});
}

template <typename Code = Error>
void Require(bool condition, Code otherwise = kInvalidValue) {
  if (!condition) Fail(otherwise);
}

// What a pointer that must not be null points to.
template <typename T>
T& Given(T* pointer) {
  if (pointer == nullptr) Fail(kInvalidValue);
  return *pointer;
}

// The report will name the call, followed by `detail`, such as "with an array". A real runtime gets
// the call all the same, and a virtual one answers "not supported".
[[noreturn]] inline void Unmodelled(std::string detail = {}) {
  Throw({.code = kNotSupported, .unmodelled = std::move(detail)});
}

}  // namespace racecheck::api
