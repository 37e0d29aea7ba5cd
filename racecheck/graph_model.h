// What a TaskGraph has been told, and the trace that stands for it. Indices count from 0, and are
// all valid.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "racecheck/task_graph.h"

namespace racecheck::graph {

struct Model {
  struct Tensor {
    std::string name;
    std::vector<int64_t> shape;
    ElementType type = ElementType::kF32;
  };
  struct Root {
    std::string name;
    uint32_t device_task = 0;
  };
  struct Task {
    std::string name;
    std::string file;
    uint32_t line = 0;
    std::optional<uint32_t> root;
    std::vector<uint32_t> successors;
  };
  struct Use {
    enum class Mode : uint8_t { kRead, kWrite, kAtomicAdd };

    Mode mode = Mode::kRead;
    uint32_t task = 0;
    uint32_t tensor = 0;
    Tile tile;
  };

  std::vector<Tensor> tensors;
  std::vector<std::string> device_tasks;
  std::vector<Root> roots;
  std::vector<Task> tasks;
  std::vector<Use> uses;
};

// The successors of each node. The nodes are the tasks, then a barrier between each device task and
// the next. Reachability and the trace are both made from this, so they cannot disagree.
std::vector<std::vector<uint32_t>> Successors(const Model& model);

// A binary trace with an op for each node, in their order. Fails on a bad tensor or tile.
absl::StatusOr<std::string> Encode(const Model& model);

}  // namespace racecheck::graph
