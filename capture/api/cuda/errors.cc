#include "capture/api/cuda/errors.h"

#include <driver_types.h>

namespace racecheck::api::cuda {
namespace {

#define RACECHECK_ERROR(name, driver_name, text) \
  {cudaError##name, "cudaError" #name, "CUDA_ERROR_" #driver_name, text}

// Those that the stand-ins return, and those that a test is likely to inject.
constexpr ErrorDescription kDescriptions[] = {
    {cudaSuccess, "cudaSuccess", "CUDA_SUCCESS", "no error"},
    RACECHECK_ERROR(InvalidValue, INVALID_VALUE, "invalid argument"),
    RACECHECK_ERROR(MemoryAllocation, OUT_OF_MEMORY, "out of memory"),
    RACECHECK_ERROR(InitializationError, NOT_INITIALIZED, "initialization error"),
    RACECHECK_ERROR(CudartUnloading, DEINITIALIZED, "driver shutting down"),
    RACECHECK_ERROR(InvalidConfiguration, INVALID_VALUE, "invalid configuration argument"),
    RACECHECK_ERROR(InvalidPitchValue, INVALID_VALUE, "invalid pitch argument"),
    RACECHECK_ERROR(InvalidSymbol, NOT_FOUND, "invalid device symbol"),
    RACECHECK_ERROR(InvalidMemcpyDirection, INVALID_VALUE, "invalid copy direction for memcpy"),
    RACECHECK_ERROR(InsufficientDriver, UNKNOWN, "the driver is too old for the runtime"),
    RACECHECK_ERROR(DevicesUnavailable, DEVICE_UNAVAILABLE, "devices are busy or unavailable"),
    RACECHECK_ERROR(MissingConfiguration, UNKNOWN, "the kernel call is not configured"),
    RACECHECK_ERROR(InvalidDeviceFunction, INVALID_HANDLE, "invalid device function"),
    RACECHECK_ERROR(NoDevice, NO_DEVICE, "no CUDA-capable device is detected"),
    RACECHECK_ERROR(InvalidDevice, INVALID_DEVICE, "invalid device ordinal"),
    RACECHECK_ERROR(InvalidKernelImage, INVALID_IMAGE, "device kernel image is invalid"),
    RACECHECK_ERROR(DeviceUninitialized, INVALID_CONTEXT, "invalid device context"),
    RACECHECK_ERROR(MapBufferObjectFailed, MAP_FAILED, "mapping of buffer object failed"),
    RACECHECK_ERROR(NoKernelImageForDevice, NO_BINARY_FOR_GPU, "no kernel image is available"),
    RACECHECK_ERROR(ECCUncorrectable, ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    RACECHECK_ERROR(UnsupportedLimit, UNSUPPORTED_LIMIT, "limit is not supported"),
    RACECHECK_ERROR(PeerAccessUnsupported, PEER_ACCESS_UNSUPPORTED, "peer access is not supported"),
    RACECHECK_ERROR(FileNotFound, FILE_NOT_FOUND, "file not found"),
    RACECHECK_ERROR(OperatingSystem, OPERATING_SYSTEM, "OS call failed"),
    RACECHECK_ERROR(InvalidResourceHandle, INVALID_HANDLE, "invalid resource handle"),
    RACECHECK_ERROR(IllegalState, ILLEGAL_STATE, "not allowed in the present state"),
    RACECHECK_ERROR(LossyQuery, LOSSY_QUERY, "the query would drop the edges' data"),
    RACECHECK_ERROR(SymbolNotFound, NOT_FOUND, "named symbol not found"),
    RACECHECK_ERROR(NotReady, NOT_READY, "device not ready"),
    RACECHECK_ERROR(IllegalAddress, ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    RACECHECK_ERROR(LaunchOutOfResources, LAUNCH_OUT_OF_RESOURCES,
                    "too many resources requested for launch"),
    RACECHECK_ERROR(LaunchTimeout, LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    RACECHECK_ERROR(PeerAccessAlreadyEnabled, PEER_ACCESS_ALREADY_ENABLED,
                    "peer access is already enabled"),
    RACECHECK_ERROR(PeerAccessNotEnabled, PEER_ACCESS_NOT_ENABLED,
                    "peer access has not been enabled"),
    RACECHECK_ERROR(Assert, ASSERT, "device-side assert triggered"),
    RACECHECK_ERROR(HostMemoryAlreadyRegistered, HOST_MEMORY_ALREADY_REGISTERED,
                    "part or all of the memory range is already mapped"),
    RACECHECK_ERROR(HostMemoryNotRegistered, HOST_MEMORY_NOT_REGISTERED,
                    "the pointer starts no registered memory"),
    RACECHECK_ERROR(MisalignedAddress, MISALIGNED_ADDRESS, "misaligned address"),
    RACECHECK_ERROR(LaunchFailure, LAUNCH_FAILED, "unspecified launch failure"),
    RACECHECK_ERROR(CooperativeLaunchTooLarge, COOPERATIVE_LAUNCH_TOO_LARGE,
                    "too many blocks in cooperative launch"),
    RACECHECK_ERROR(NotPermitted, NOT_PERMITTED, "operation not permitted"),
    RACECHECK_ERROR(NotSupported, NOT_SUPPORTED, "operation not supported"),
    RACECHECK_ERROR(StreamCaptureUnsupported, STREAM_CAPTURE_UNSUPPORTED,
                    "operation not permitted when stream is capturing"),
    RACECHECK_ERROR(StreamCaptureInvalidated, STREAM_CAPTURE_INVALIDATED,
                    "operation failed due to a previous error during capture"),
    RACECHECK_ERROR(StreamCaptureMerge, STREAM_CAPTURE_MERGE, "operation would merge two captures"),
    RACECHECK_ERROR(StreamCaptureUnmatched, STREAM_CAPTURE_UNMATCHED,
                    "the capture did not begin on this stream"),
    RACECHECK_ERROR(StreamCaptureUnjoined, STREAM_CAPTURE_UNJOINED,
                    "capturing stream has unjoined work"),
    RACECHECK_ERROR(StreamCaptureIsolation, STREAM_CAPTURE_ISOLATION,
                    "dependency created on uncaptured work in another stream"),
    RACECHECK_ERROR(StreamCaptureImplicit, STREAM_CAPTURE_IMPLICIT,
                    "the legacy stream would depend on a capturing blocking stream"),
    RACECHECK_ERROR(CapturedEvent, CAPTURED_EVENT, "the event was last recorded in a capture"),
    RACECHECK_ERROR(StreamCaptureWrongThread, STREAM_CAPTURE_WRONG_THREAD,
                    "the capture began on another thread"),
    RACECHECK_ERROR(GraphExecUpdateFailure, GRAPH_EXEC_UPDATE_FAILURE,
                    "the instantiated graph cannot take these changes"),
    RACECHECK_ERROR(InvalidClusterSize, INVALID_CLUSTER_SIZE, "invalid cluster size"),
    RACECHECK_ERROR(Unknown, UNKNOWN, "unknown error"),
};

#undef RACECHECK_ERROR

constexpr char kUnrecognized[] = "unrecognized error code";

constexpr ErrorDescription kOther = {cudaErrorUnknown, kUnrecognized, kUnrecognized, kUnrecognized};

}  // namespace

const ErrorDescription& DescribeError(int code) {
  for (const ErrorDescription& description : kDescriptions) {
    if (description.code == code) return description;
  }
  return kOther;
}

}  // namespace racecheck::api::cuda
