// Where a trace comes from. An input can be read any number of times, as a stream of the top-level
// fields of its Trace message, whatever its encoding on disk.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace racecheck::trace {

// One length-delimited field of a Trace, in the binary encoding.
struct Field {
  uint32_t number = 0;
  uint64_t index = 0;        // Among the file's fields of that number, from 0.
  std::string_view payload;  // Valid until the next field is read.
  uint64_t place = 0;        // Only FieldSource::Describe knows its unit.
};

// Where a source stands to a producer that may still be writing.
enum class Supply : uint8_t {
  kWhole,    // It reads a trace that has ended.
  kFlowing,  // It was opened while the trace grew. So it gives the amendments too, as they come.
  kStarved,  // And Next has just run out of bytes. It may be called again.
};

// A source checks framing and the footer's checksum; what the fields say is the reader's business.
class FieldSource {
 public:
  virtual ~FieldSource() = default;

  // False at the end, or after an error, which status() then gives.
  virtual bool Next(Field& field) = 0;
  virtual absl::Status status() const = 0;

  virtual Supply supply() const { return Supply::kWhole; }

  // Whether the bytes ended inside a field or a compressed frame. Known once Next is false.
  virtual bool ended_early() const = 0;

  // A Field::place for a message: "byte 40960" or "line 12".
  virtual std::string Describe(uint64_t place) const = 0;
};

class Input {
 public:
  virtual ~Input() = default;

  // What messages call it, such as its path.
  virtual std::string name() const = 0;

  // Starts from the first field. The input must outlive the source.
  virtual absl::StatusOr<std::unique_ptr<FieldSource>> Open() const = 0;
};

}  // namespace racecheck::trace
