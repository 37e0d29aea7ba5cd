// The framing of a raw log: what a probe appends and `racecheck run` lowers.
//
// Each process image writes one file, `<pid>-<n>.rclog`, where n is the lowest number not yet
// taken. A forked child and an exec each start a new file, in which every id must be defined again.
// A file is a FileHeader and then records. Each is a RecordHeader, one of the structs of records.h,
// that struct's tail, zeros up to a multiple of 8 bytes, and a checksum of 8.
//
// To survive a kill, a writer fills a record and only then raises the header's `length`. Order in
// the file is the order of the calls, and `time_ns` orders the files of one machine against each
// other. When every process has gone, `racecheck run` seals each file with an End record, so a kept
// log that lacks one has been cut.
//
// The format is internal: it may change along with kVersion. It is little-endian. Version 1 had
// only the first 16 bytes of the header, and neither checksums nor an End.
#pragma once

#include <cstdint>

namespace racecheck::log {

inline constexpr std::uint64_t kMagic = 0x474f4c5741524352;  // "RCRAWLOG"
inline constexpr std::uint32_t kVersion = 2;
inline constexpr char kExtension[] = ".rclog";

// How a process image came to its end.
enum class Ending : std::uint8_t {
  kNone,      // It is running, or was killed.
  kExited,    // With FileHeader::status.
  kReplaced,  // By an exec.
  kStopped,   // In good order, after a signal had asked it to.
};

// The process sets its state in place, since that needs no room and is safe in a signal handler.
// Sealing turns the state into the End record, and zeroes it.
struct FileHeader {
  std::uint64_t magic = kMagic;
  std::uint32_t version = kVersion;
  std::uint8_t lost = 0;  // The errno that kept a record out, as on a full disk.
  std::uint8_t has_gpu_calls = 0;
  Ending ending = Ending::kNone;
  std::uint8_t status = 0;
  std::uint64_t length = sizeof(FileHeader);  // Up to the end of the last whole record.

  bool operator==(const FileHeader&) const = default;
};
inline constexpr std::uint64_t kVersion1HeaderBytes = 16;

// Append only, since kept logs hold these numbers.
enum class Type : std::uint16_t {
  kUnfinished = 0,
  kProcess,
  kObject,
  kSite,
  kDevice,
  kProbe,
  kUnmodelled,
  kFailedCall,
  kThread,
  kHostSync,
  kHostAccess,
  kHostFunctionRun,
  kRange,
  kProfiler,
  kBlock,
  kLayerPlan,
  kModule,
  kKernel,
  kVariable,
  kTensorMap,
  kContents,
  kAllocate,
  kFree,
  kShare,
  kMap,
  kStream,
  kEvent,
  kSynchronize,
  kContext,
  kLaunch,
  kCopy,
  kFill,
  kHostFunction,
  kEventRecord,
  kEventWait,
  kAllocateAsync,
  kFreeAsync,
  kStreamValue,
  kLibraryCall,
  kCollective,
  kGraphLaunch,
  kEmpty,
  kConditional,
  kCapture,
  kGraph,
  kGraphEdge,
  kCommunicator,
  kGroup,
  kHostMemory,
  kMpi,
  kExecution,
  kScriptFrame,
  kOperation,
  kCachedBlock,
  kTensor,
  kNote,
  kEnd = 0xffff,
};

// What a type of record is. Nothing may depend on the order of Type.
enum class Role : std::uint8_t {
  kUnknown,     // Of a later version.
  kDefinition,  // Describes something that other records name.
  kAnnotation,  // What the program says of itself.
  kHostOrder,   // How threads and processes order each other.
  kHostMemory,  // The host's own use of memory.
  kRemark,      // A probe's word on GPU calls that have no record of their own.
  kCall,        // A GPU call that is no work.
  kWork,        // A GPU call that goes to a stream or a graph. Its struct starts with a Target.
  kMpi,
  kExecution,  // What became of earlier work on a virtual device.
};

// A type without a row here does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
constexpr Role RoleOf(Type type) {
  using enum Type;
  switch (type) {
      // clang-format off
    case kUnfinished: case kEnd:
      break;
    case kProcess: case kObject: case kSite: case kDevice: case kModule: case kKernel:
    case kVariable: case kTensorMap: case kContents: case kScriptFrame: case kOperation:
      return Role::kDefinition;
    case kRange: case kProfiler: case kBlock: case kLayerPlan: case kTensor: case kNote:
      return Role::kAnnotation;
    case kThread: case kHostSync: case kHostFunctionRun:
      return Role::kHostOrder;
    case kHostAccess: case kHostMemory:
      return Role::kHostMemory;
    case kProbe: case kUnmodelled: case kFailedCall:
      return Role::kRemark;
    case kAllocate: case kFree: case kShare: case kMap: case kStream: case kEvent:
    case kSynchronize: case kContext: case kCapture: case kGraph: case kGraphEdge:
    case kCommunicator: case kGroup: case kCachedBlock:
      return Role::kCall;
    case kLaunch: case kCopy: case kFill: case kHostFunction: case kEventRecord: case kEventWait:
    case kAllocateAsync: case kFreeAsync: case kStreamValue: case kLibraryCall: case kCollective:
    case kGraphLaunch: case kEmpty: case kConditional:
      return Role::kWork;
    case kMpi:
      return Role::kMpi;
    case kExecution:
      return Role::kExecution;
      // clang-format on
  }
  return Role::kUnknown;
}
#pragma GCC diagnostic pop

// Whether a process that logs this could hide a race by losing its log. MPI counts, since a rank
// with no GPU can pass on an order.
constexpr bool CountsAsGpuCall(Type type) {
  const Role role = RoleOf(type);
  return role == Role::kRemark || role == Role::kCall || role == Role::kWork || role == Role::kMpi;
}

enum class Vendor : std::uint8_t { kCuda = 0, kHip = 1 };

struct RecordHeader {
  std::uint32_t size = 0;  // Of header, struct and tail, before padding to a multiple of 8.
  Type type = Type::kUnfinished;
  std::uint16_t body_size = 0;  // Of the struct, so that it can grow: missing fields read as 0.
  std::uint32_t thread = 0;     // Unique in the file and never reused. The first thread is 1.
  std::uint32_t site = 0;       // An earlier Site record; 0 if none.
  std::uint64_t time_ns = 0;    // CLOCK_MONOTONIC.
  std::uint16_t device = 0;     // The calling thread's current device, as this process numbers it.
  std::uint16_t context = 0;    // 0: that device's primary context. Others get numbers from 1.
  Vendor vendor = Vendor::kCuda;
  std::uint8_t unused[3] = {};
};

// The last record. Tail: how this process or the whole run fell short, a text for each reason.
struct End {
  static constexpr Type kType = Type::kEnd;
  std::uint64_t run = 0;             // The same in all logs of a run.
  std::uint32_t number = 0;          // Of this log among them, from 0.
  std::uint32_t count = 1;           // How many were sealed.
  std::uint32_t lacks_records = 0;   // 1: the process went on after its last record.
  std::uint32_t run_lacks_logs = 0;  // 1: another process with GPU calls left no log to seal.
};

static_assert(sizeof(FileHeader) == 24 && sizeof(RecordHeader) == 32);

constexpr std::uint64_t Padded(std::uint64_t size) { return (size + 7) & ~std::uint64_t{7}; }

}  // namespace racecheck::log
