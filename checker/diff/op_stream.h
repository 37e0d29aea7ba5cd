// A run's ops, one at a time, with graphs expanded and with the fields that the checker's reader
// skips: digests, roles and configs. Unlike a reading by the checker, it is pulled, so two runs can
// be read side by side. Memory is the live declarations.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "checker/job/task.h"
#include "trace/input.h"
#include "trace/trace.pb.h"

namespace racecheck::checker::diff {

// Stands for a name in both runs. 0 is the empty one.
using Word = uint32_t;

class Words {
 public:
  Words() { Intern(""); }

  Word Intern(const std::string& text);
  const std::string& operator[](Word word) const { return texts_[word]; }

 private:
  std::deque<std::string> texts_;
  absl::flat_hash_map<absl::string_view, Word> words_;
};

// One file of a run, and the declarations that outlast a reading of it.
struct File {
  struct Site {
    Word name = 0;  // What it lines up on: its name, or with none its innermost function.
    v1::Site declared;
  };

  const trace::Input* input = nullptr;
  uint32_t process = 0;
  absl::node_hash_map<uint32_t, Site> sites;
  absl::node_hash_map<uint32_t, v1::Queue> queues;
  std::vector<v1::LayerPlan> plans;
};

struct StreamedOp {
  OpId id;
  uint64_t ordinal = 0;  // In its file, counting the ops of graphs at each launch.
  const v1::Op* op = nullptr;
  const google::protobuf::RepeatedPtrField<v1::Access>* accesses = nullptr;  // Once patched.
  Word site = 0;
  const v1::Site* declared_site = nullptr;  // Null for a bare name.
  const v1::Queue* queue = nullptr;         // For an op of a graph, its launch's.
  Word graph = 0;
  std::optional<uint64_t> step;
  std::optional<uint32_t> layer;
};

class OpStream {
 public:
  // The files are valid, and in the checker's order of processes.
  OpStream(std::vector<File>& files, Words& words);
  ~OpStream();

  // Valid until the next call. Null at the end, or after an error. Of several processes, the one at
  // the lowest step goes next.
  const StreamedOp* Next();
  absl::Status status() const { return status_; }

  // Of a buffer that the latest op names.
  std::optional<uint32_t> DeviceOf(uint64_t buffer) const;

 private:
  class Cursor;
  using Progress = std::pair<uint64_t, uint64_t>;  // A step and a number of turns.

  std::vector<std::unique_ptr<Cursor>> cursors_;
  std::vector<std::pair<Progress, uint32_t>> waiting_;  // A heap.
  Cursor* current_ = nullptr;
  uint32_t left_in_turn_ = 0;
  absl::Status status_;
};

}  // namespace racecheck::checker::diff
