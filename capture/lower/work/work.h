// Device work as it was asked for. It is lowered when it runs, which for a graph is at each launch.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/input/operations.h"
#include "capture/lower/output/op.h"
#include "common/dcheck.h"

namespace racecheck::lower {

inline log::Target TargetOf(const log::Record& record) {
  DCHECK(log::RoleOf(record.header.type) == log::Role::kWork);
  return record.As<log::Target>();
}

struct Work {
  log::Type type() const { return records.front().header.type; }

  std::vector<log::Record> records;  // Several for a group of collectives or a batch of copies.
  Labels labels;
  std::shared_ptr<const Operation> operation;  // Of a launch in a framework's op.
  std::vector<BufferId> captured;  // Of a graph's node: the cached blocks that it was given.
};

// What work becomes when it runs on `device`. If it `starts_early`, it may begin before its
// dependencies have finished.
using MakeTask =
    std::function<Task(const Caller& caller, const Work& work, uint32_t device, bool starts_early)>;

}  // namespace racecheck::lower
