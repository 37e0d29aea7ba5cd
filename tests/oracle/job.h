// A job as plain protobuf messages, and the two naive views of it that everything here shares: the
// names that an op uses, and the list of ops with every launch written out.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trace/trace.pb.h"

namespace racecheck::oracle {

using Job = std::vector<v1::Trace>;  // A file per process.
using Accesses = google::protobuf::RepeatedPtrField<v1::Access>;

// The declaration or op with this id, or null.
template <typename Message>
const Message* Find(const google::protobuf::RepeatedPtrField<Message>& list, uint64_t id) {
  for (const Message& message : list) {
    if (message.id() == id) return &message;
  }
  return nullptr;
}

struct Name {
  enum class Kind : uint8_t { kQueue, kEvent, kBuffer, kGraph, kOp };

  Kind kind = Kind::kQueue;
  uint64_t id = 0;

  friend auto operator<=>(const Name&, const Name&) = default;
};

// One run of an op: a launch gives one for itself, followed by one for each op of its graph.
struct Task {
  const v1::Trace* file = nullptr;
  const v1::Op* op = nullptr;
  const Accesses* accesses = nullptr;  // Once patched.
  std::optional<size_t> launch;        // The task that launched it.
  size_t root = 0;                     // Itself, or its outermost launch.
  std::optional<uint32_t> device;
  std::optional<uint64_t> step;
  uint64_t round = 0;
};

// File after file, in list order. No graph may be unknown or launch itself.
std::vector<Task> Expand(const Job& job);

// What the op names itself, leaving out the ops of a graph that it launches, its patches, its
// `release`, and op ids inside a graph.
std::vector<Name> NamesUsedBy(const Task& task);
std::vector<Name> NamesReleasedBy(const v1::Op& op);

// Equal for equal sites, in any file: the name, then "@function:file:line" for each frame.
std::string SiteOf(const Task& task);

// The key and round of a signal or an await.
using SignalRound = std::pair<std::string, uint64_t>;
SignalRound SignalRoundOf(const Task& task);

bool IsCut(const v1::Trace& file);
bool IsComplete(const Job& job);

// Whether the header could truthfully promise `rooted`.
bool IsRooted(const v1::Trace& file);

}  // namespace racecheck::oracle
