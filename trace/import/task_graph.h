// What an importer builds: nodes with their edges and accesses, which become the ops of one trace
// in the order they were added. That order is the checker's guess at which of two racing ops was
// meant to come first, so an importer adds nodes in an order that they could run in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/op.h"

namespace racecheck::trace {

// Of a task or a buffer.
using Index = uint32_t;
inline constexpr Index kNoIndex = UINT32_MAX;

// A file's place among the files that are checked together.
struct JobPlace {
  uint32_t process = 0;
  uint32_t process_count = 1;
};

// Every id is an index, from 0. trace.proto gives the meaning of the fields.
class TaskGraph {
 public:
  struct Scope {
    std::string name;
    std::string remedy;
  };

  struct Site {
    std::string name;
    std::string file;
    size_t line = 0;
    std::string function;
    std::vector<Scope> scopes;
    std::string doubt;
    std::vector<std::string> places;  // Add fills it.
  };

  struct Buffer {
    std::string name;
    uint64_t size = 0;
    std::string space;  // Buffers alias only within a space. Empty: it aliases nothing.
    uint64_t base = 0;
    std::string unit;
    uint64_t unit_bytes = 0;
    bool uninitialized = false;
    std::vector<uint64_t> shape;
  };

  struct Touch {
    Mode mode = Mode::kRead;
    Index buffer = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
    std::vector<Dimension> dimensions;
    bool approximate = false;
  };

  Index AddSite(Site site);
  Index AddBuffer(Buffer buffer);
  Index AddQueue(std::string name, uint32_t device);
  // `place` tells this run of the site from its others.
  Index Add(Index site, const std::string& place, Index queue = kNoIndex);
  size_t size() const { return nodes_.size(); }

  void AddTouch(Index node, Touch touch);

  void Order(Index first, Index second);
  // An order that --strict does not count.
  void OrderIncidentally(std::vector<Index> firsts, Index second, std::string key);
  // `second` cannot finish before `first`, which can cause a deadlock but protects no memory.
  void HoldUp(Index first, Index second);
  // The node gets a `deadlock`, unless it is stuck behind another.
  void WaitForever(Index node, std::string key);
  // The node gets an `ambiguous-signal`: either of two nodes can end its wait.
  void WaitAmbiguously(Index node, Index one, Index other, std::string key);

  // Searches only the nodes that were added between the two.
  bool Precedes(Index first, Index second) const;

  // Something that cannot be checked. Each `kind` makes one reason, with its first few examples.
  void AddGap(const std::string& kind, const std::string& example = "");

  // A binary trace.
  std::string Serialize(const std::string& producer, JobPlace place) const;

 private:
  class Serializer;

  struct Wait {
    enum class Kind : uint8_t { kIncidental, kAmbiguous, kEndless };  // The gravest is kept.

    Kind kind;
    std::string key;
    std::vector<Index> posters;
  };

  struct Node {
    Index site = 0;
    uint32_t place = 0;
    Index queue = kNoIndex;
    Index previous = kNoIndex;  // On its queue.
    std::vector<Index> after;
    std::vector<Index> held_by;
    std::vector<Touch> touches;
    std::optional<Wait> wait;
  };

  struct Queue {
    std::string name;
    uint32_t device = 0;
    Index last = kNoIndex;
  };

  struct Gap {
    std::vector<std::string> examples;
    uint64_t count = 0;
  };

  void SetWait(Index node, Wait wait);
  std::vector<Index> Predecessors(Index node) const;
  std::vector<bool> FindStuck() const;

  std::vector<Site> sites_;
  std::vector<Buffer> buffers_;
  std::vector<Queue> queues_;
  std::vector<Node> nodes_;
  std::map<std::string, Gap> gaps_;
};

}  // namespace racecheck::trace
