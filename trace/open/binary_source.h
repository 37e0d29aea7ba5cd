// Frames the binary encoding into fields, one at a time, and verifies the footer's checksum.
// Unknown fields are summed and skipped. Errors read "place: cause".
#pragma once

#include <memory>
#include <string_view>

#include "trace/input.h"
#include "trace/open/byte_window.h"

namespace racecheck::trace {

// Whether `bytes` are one or more fields of a Trace that fit the schema. The last may be cut.
bool BeginsAsTrace(std::string_view bytes);

std::unique_ptr<FieldSource> BinarySource(std::unique_ptr<ByteWindow> window);

}  // namespace racecheck::trace
