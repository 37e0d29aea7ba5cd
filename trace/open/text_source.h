// Reads protobuf text format one top-level field at a time, in the order of the file, and hands
// each out in the binary encoding. Only the boundaries are found here; libprotobuf parses what lies
// between them. Errors read "place: cause".
//
// An unknown field is an error: in a typed file it is a misspelling, and would hide a finding.
#pragma once

#include <memory>

#include "trace/input.h"
#include "trace/open/byte_window.h"

namespace racecheck::trace {

std::unique_ptr<FieldSource> TextSource(std::unique_ptr<ByteWindow> window);

}  // namespace racecheck::trace
