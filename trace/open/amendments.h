// Reads a trace with each amended declaration in its final form, so that nothing else needs to know
// of amendments. Finding them costs one more pass over the fields, once for each input.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "trace/input.h"

namespace racecheck::trace {

// Payloads, by the number and index of the field that each replaces.
using Amendments = std::map<std::pair<uint32_t, uint64_t>, std::string>;

// Empty unless the header says `amended`, and then it reads no further. A file that is cut or
// damaged gives those before the fault, which the next reading reports.
Amendments ReadAmendments(FieldSource& source);

std::unique_ptr<FieldSource> Amend(std::unique_ptr<FieldSource> source,
                                   std::shared_ptr<const Amendments> amendments);

}  // namespace racecheck::trace
