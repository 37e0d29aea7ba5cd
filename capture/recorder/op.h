// What a program tells the recorder: the messages of trace.proto as plain values, meant for
// designated initialisers. trace.proto gives each field's meaning.
//
// Spans and string views need to last only for the call that is given them.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

namespace racecheck::capture {

// The recorder hands these out. A default-constructed id names nothing.
enum class QueueId : uint32_t {};
enum class BufferId : uint64_t {};
enum class EventId : uint64_t {};
enum class GraphId : uint64_t {};
enum class OpId : uint64_t {};
enum class PendingId : uint64_t {};  // An op whose digests are due.

// The host queue of the thread that makes the call.
inline constexpr QueueId kThisThread{};
// For a task that only `after`, its action and its issuer order.
inline constexpr QueueId kNoQueue{UINT32_MAX};

// The values of these four are those of trace.proto.
enum class Mode : uint8_t { kRead = 1, kWrite, kReadWrite, kAtomic };
enum class Operator : uint8_t {
  kUnspecified,
  kAdd,
  kMul,
  kMin,
  kMax,
  kAnd,
  kOr,
  kXor,
  kExchange,
  kCompareExchange,
  kInc,
  kDec,
  kAvg,
};
enum class DataType : uint8_t {
  kUnspecified,
  kF16,
  kBf16,
  kF32,
  kF64,
  kI8,
  kU8,
  kI32,
  kU32,
  kI64,
  kU64,
  kF8E4M3,
  kF8E5M2,
};
enum class CollectiveKind : uint8_t {
  kAllReduce = 1,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kScatter,
  kReduce,
  kGather,
  kSend,
  kRecv,
};

struct Frame {
  std::string_view function;
  std::string_view file;
  uint32_t line = 0;
};

// A named place in the program. `.site = "gemm"` takes the line that it is written on; a wrapper
// passes its own caller's location: `.site = {"gemm", where}`.
struct Site {
  Site() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Site(const char* name, std::source_location where = std::source_location::current())
      : name(name), where(where) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  Site(std::string_view name, std::source_location where = std::source_location::current())
      : name(name), where(where) {}
  Site(std::string_view name, std::span<const Frame> stack) : name(name), callers(stack) {}

  std::string_view name;
  std::source_location where;      // The innermost frame, unless its line is 0.
  std::span<const Frame> callers;  // Innermost first.
};

struct Address {
  uint64_t value = 0;
};

struct Shared {
  std::string_view key;
  uint64_t offset = 0;
};

struct Buffer {
  std::string_view name;
  uint64_t size_bytes = 0;
  std::variant<std::monostate, Address, Shared> place;  // With none, it aliases nothing.
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  bool uninitialized = false;
  Site site;
};

struct Dimension {
  uint64_t count = 0;
  int64_t stride_bytes = 0;
};

struct Atomic {
  Operator op = Operator::kUnspecified;
  DataType type = DataType::kUnspecified;
  bool returns = false;
  uint32_t addends = 0;
  std::optional<uint32_t> device;
};

// The bytes  offset_bytes + sum(i[d] * dimensions[d].stride_bytes) + j,  for j < size_bytes.
struct Access {
  Mode mode{};        // Must be set: an access with none makes the trace invalid.
  BufferId buffer{};  // With none, `offset_bytes` is an address.
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
  std::vector<Dimension> dimensions;
  bool approximate = false;
  Atomic atomic;  // With Mode::kAtomic.
  uint64_t tag = 0;
  std::optional<uint64_t> digest;
  std::string_view role;
  uint64_t request = 0;
  std::optional<uint64_t> position;
};

struct Call {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  std::string_view communicator;
  uint32_t ranks = 0;
  uint32_t rank = 0;
  uint32_t peer = 0;
  uint64_t count = 0;
  DataType type = DataType::kUnspecified;
  Operator reduce = Operator::kUnspecified;
};

struct Patch {
  OpId op{};  // As RecordInGraph returned it.
  std::span<const Access> accesses;
};

// The actions.
struct RecordEvent {
  EventId event{};
};
struct WaitEvent {
  EventId event{};
};
struct Join {
  std::span<const QueueId> queues;
};
struct Signal {
  std::string_view key;
  uint64_t round = 0;
};
struct Await {
  std::string_view key;
  uint64_t round = 0;
  uint32_t count = 1;    // How many ops post this round.
  uint32_t waiters = 0;  // How many await it; with 0 the checker can never forget the round.
};
struct Collective {
  std::span<const Call> calls;
};
struct Launch {
  GraphId graph{};
  uint64_t round = 0;
  std::span<const Patch> patches;
};
struct Alloc {
  BufferId buffer{};
};
struct Free {
  BufferId buffer{};
};
using Action = std::variant<std::monostate, RecordEvent, WaitEvent, Join, Signal, Await, Collective,
                            Launch, Alloc, Free>;

// Promises that no later op names these. It keeps the checker's memory flat on a long run.
struct Release {
  std::span<const QueueId> queues;
  std::span<const EventId> events;
  std::span<const BufferId> buffers;
  std::span<const GraphId> graphs;
  std::span<const OpId> ops;
};

struct Op {
  Site site;
  QueueId queue = kThisThread;
  QueueId issuer = kThisThread;  // A host queue. An op on a host queue needs none, and gets none.
  std::span<const Access> accesses;
  Action action;
  OpId id{};  // From NewOpId, if an `after` is to name this op.
  std::span<const OpId> after;
  std::optional<uint32_t> layer;
  std::optional<uint64_t> step;
  std::string_view config;
  bool opaque = false;
  bool incidental = false;
  Release release;
};

struct Device {
  uint32_t number = 0;
  std::string_view name;
  std::string_view host;
  std::string_view uuid;
};

struct Stage {
  std::vector<uint32_t> devices;
  uint32_t begin = 0;
  uint32_t end = 0;  // Exclusive.
};

struct LayerPlan {
  std::string_view source;
  uint32_t layer_count = 0;
  std::vector<Stage> stages;
  bool inferred = false;  // As in trace.proto.
};

}  // namespace racecheck::capture
