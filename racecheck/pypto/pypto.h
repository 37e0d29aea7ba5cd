// What PyPTO's run-time files say of one launch: its device tasks, their root instances, and the
// leaf tasks of those. docs/importing.md describes the files.
//
// Whatever no file mentions is empty.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace racecheck::pypto {

// The bytes [begin, end).
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  friend auto operator<=>(const Range&, const Range&) = default;
};

// A record that has no member of its own below, such as `DActStitchEdge` or `ltask.send`.
struct Event {
  std::string name;
  std::vector<std::string> arguments;  // As they were written.
  std::optional<int64_t> thread;       // Of a CtrlEvent or a ScheEvent.
};

// A box within a raw tensor, in elements, outermost dimension first.
struct Operand {
  Range tensor;
  std::vector<uint64_t> offset;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> tensor_shape;  // Empty if unknown.
  bool concrete = true;                // If not, the numbers mean nothing.

  friend bool operator==(const Operand&, const Operand&) = default;
};

// A word of `coa`: a number, or `?value`, which stands for that entry of the root's `expr`.
struct Word {
  int64_t value = 0;
  bool is_expression = false;

  friend bool operator==(const Word&, const Word&) = default;
};

// A leaf of the same device task.
struct LeafId {
  uint32_t instance = 0;
  uint32_t call = 0;

  friend auto operator<=>(const LeafId&, const LeafId&) = default;
};

struct LeafTask {
  std::optional<int64_t> kernel;
  std::optional<int64_t> core_type;
  std::optional<int64_t> start_core;
  std::optional<int64_t> finish_core;
  std::vector<Word> coa;
  std::vector<Operand> reads;
  std::vector<Operand> writes;
  std::vector<LeafId> successors;  // Sorted.
  std::vector<Event> events;
};

// A `rawDesc`. `where` is 0 for the workspace, 1 for an incast and 2 for an outcast.
struct RawTensor {
  int64_t where = 0;
  int64_t offset_or_index = 0;
  int64_t size = 0;
};

// Has as many entries as its count record says; those that no record gives are absent.
template <class T>
struct Table {
  uint64_t count = 0;
  std::map<uint64_t, T> entries;
};

struct RootTask {
  std::optional<int64_t> root;  // Which compiled root this is an instance of.
  std::string name;
  std::optional<Range> workspace;
  std::vector<int64_t> expr;
  Table<Range> incasts;
  Table<Range> outcasts;
  Table<RawTensor> raw_tensors;
  std::map<uint32_t, LeafTask> leaves;  // By the call's position.
  std::vector<Event> events;
};

struct DeviceTask {
  std::map<uint32_t, RootTask> roots;  // By the instance's position.
  std::vector<Event> events;
};

struct Launch {
  // Empty on success. Otherwise it names the file, the line and the cause, and the rest is empty.
  std::string error;
  std::map<uint32_t, DeviceTask> device_tasks;
  std::vector<Event> events;  // Those of no one task.
};

// Reads logs, dyn_topo.txt and mem_rawtensor_access.csv, or folders that hold them.
Launch Read(const std::vector<std::string>& paths);

}  // namespace racecheck::pypto
