// Device work as it was asked for. It is lowered when it runs, which for a graph is at each launch.
#pragma once

#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

// Every record of work_records.h starts with one.
inline log::Target TargetOf(const log::Record& record) { return record.As<log::Target>(); }

struct Work {
  log::Type type() const { return records.front().header.type; }

  std::vector<log::Record> records;  // Several for a group of collectives or a batch of copies.
  Labels labels;
};

}  // namespace racecheck::lower
