// A captured run as a flow of data: its work, what each op read and wrote, and who had written
// what it read. The whole run is held in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "checker/diff/survey.h"

namespace racecheck::checker::diff::flow {

// A node's place in its run. A process's nodes stand in the order of their calls.
using NodeId = uint32_t;

// A Value of trace.proto.
struct Value {
  struct Row {
    uint64_t request = 0;
    uint64_t digest = 0;
    uint64_t size = 0;
  };

  bool is_labelled() const { return !rows.empty() && rows.front().request != 0; }

  uint64_t size = 0;
  uint64_t digest = 0;
  bool on_host = false;
  bool approximate = false;
  std::vector<Row> rows;
};

struct Node {
  enum class Kind : uint8_t { kComputes, kCopies, kFills, kHostWrites };

  bool computes() const { return kind == Kind::kComputes; }
  bool has_equal_rows() const;  // In all that it writes.
  uint64_t BytesWritten() const;

  OpInfo op;
  Word name = 0;
  Word config = 0;
  Kind kind = Kind::kComputes;
  bool is_hashed = false;
  bool sums_floats = false;  // With atomics, in global memory.
  // These two are what its code can do, also in shared memory.
  bool may_sum_floats = false;
  bool may_take_tickets = false;
  bool crosses_devices = false;  // Of a copy.
  bool is_read_back = false;     // It is a copy of computed bytes to the host.
  bool is_used = false;          // Something that is hashed is computed from what it wrote.
  bool is_read_by_host = false;  // It computes, and the host reads its result in place.
  std::vector<Value> reads;
  std::vector<Value> writes;
  std::vector<NodeId> sources;  // They wrote bytes that it reads.
  // It may have written only some of their bytes, so its readers may read theirs too.
  std::vector<NodeId> underneath;
};

struct Flow {
  // Visits the nodes whose bytes `reader` reads, or only those behind its value `read`. It looks
  // through copies, and visits one only if that brings bytes from outside, as an upload does.
  void ForEachProducer(NodeId reader, const Value* read,
                       const std::function<void(NodeId)>& visit) const;

  std::vector<Node> nodes;
  bool has_host_results = false;

 private:
  std::vector<NodeId> SourcesOf(const Node& reader, const Value& read) const;
};

inline constexpr size_t kMaxNodes = 4'000'000;
// Attention reads what every earlier step wrote, so these can grow as the square of the nodes.
inline constexpr size_t kMaxSources = 200'000'000;

// Nothing if the run has more than either.
absl::StatusOr<std::optional<Flow>> ReadFlow(Survey& run, Words& words);

}  // namespace racecheck::checker::diff::flow
