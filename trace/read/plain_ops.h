// The short way from an op's bytes to its packed form, for a task, a record or a wait that has no
// rare field and names only what is live. It judges nothing: any other op is left to Draft.
#pragma once

#include <cstdint>
#include <string_view>

#include "trace/read/id_table.h"
#include "trace/read/names.h"
#include "trace/read/rooted.h"

namespace racecheck::trace {

struct PlainOps {
  // Writes at most packed::kMaxWords at `words`, and returns their end. Returns null, with nothing
  // else changed, if the op is not plain. Throws only what reading it the long way would.
  uint64_t* Pack(std::string_view payload, uint64_t* words) const;

  Names& names;
  IdTable<OpIndex>& op_ids;
  const RootedPromise* rooted = nullptr;  // Null without the promise.
};

}  // namespace racecheck::trace
