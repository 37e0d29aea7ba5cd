// Hashes what work reads and writes, under --digests. trace.proto's Value says what that gives.
//
// A digest must not depend on where memory lies, which differs between two splits of a model. So it
// covers the bytes of one operand in order, without the gaps between them, and a stored address
// counts as a fixed word.
//
// Nothing here needs the stand-in's lock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "capture/log/execution_records.h"
#include "geometry/range_map.h"

namespace racecheck::virtual_gpu {

// Whether the run hashes at all.
bool Hashes();

// Which request each labelled byte belongs to. Null if none is labelled.
using RowLabels = std::shared_ptr<const geometry::RangeMap<std::uint64_t>>;
RowLabels CurrentRowLabels();
// For work that is enqueued from now on. Request 0 takes a label away.
void LabelRows(geometry::Range bytes, std::uint64_t request);

// Copies of memory, as it was before work wrote to it. They are by their first address.
using OldBytes = std::map<std::uint64_t, std::string>;

// Those of one run of work. Unless the run hashes, it stays empty.
class Values {
 public:
  using Runs = std::vector<geometry::Range>;

  explicit Values(RowLabels labels) : labels_(std::move(labels)) {}

  // Each hashes an operand as it is now, or where `old` has it, as it was. `flags` are a Value's.
  void Add(const log::Touch& operand);
  void Add(const Runs& operand, std::uint32_t flags, const OldBytes& old = {});
  // For a copy that is about to be made, or for a result that goes to the caller.
  void AddCopy(const log::Touch& from, bool is_to_host);

  // As an Execution's tail has them.
  const std::string& bytes() const { return bytes_; }

 private:
  void Append(const Runs& runs, std::uint32_t flags, const OldBytes& old);

  RowLabels labels_;
  std::string bytes_;
};

}  // namespace racecheck::virtual_gpu
