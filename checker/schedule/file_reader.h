// One file's ops in the order that it lists them, with launches expanded and with their labels.
// Unlike a Pass it works out no order and is pulled, so two runs can be read side by side.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "checker/schedule/launch.h"
#include "checker/schedule/names.h"
#include "trace/read/reader.h"

namespace racecheck::checker {

struct ListedOp {
  OpInfo info;
  uint64_t ordinal = 0;  // In its file, counting the ops of graphs at each launch.
  const trace::Op* op = nullptr;
  std::span<const trace::Access> accesses;  // Once patched.
  const Names* names = nullptr;
};

class FileReader {
 public:
  // `observer` hears only of declarations.
  FileReader(Catalog& catalog, Observer& observer) : names_(catalog, spaces_, observer) {}

  absl::Status Open(const trace::Input& input, uint32_t process);
  // Valid until the next call. Null at the end, or after an error, which the reader then gives.
  const ListedOp* Next();

  const trace::Reader& reader() const { return *reader_; }
  const Names& names() const { return names_; }

 private:
  const ListedOp* Describe(const trace::Op& op, std::span<const trace::Access> accesses,
                           const OpContext& context);

  Spaces spaces_;
  Names names_;
  std::unique_ptr<trace::Reader> reader_;
  std::vector<std::pair<LaunchedOps, OpContext>> launches_;  // The innermost last.
  ListedOp current_{.names = &names_};
  uint64_t ops_ = 0;
};

}  // namespace racecheck::checker
