// Frames the top-level fields of a Trace message, and closes them with a footer that holds the op
// count and the checksum. It never looks inside a payload, and needs no protobuf library.
//
// The first error sticks: nothing is written after it, so the output is always a prefix of the
// trace. Memory is one buffer of fixed size, plus the largest field.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "trace/write/sink.h"

namespace racecheck::trace {

// The numbers of Trace's fields, the footer aside.
enum TraceField : uint32_t {
  kHeaderField = 1,
  kQueueField = 2,
  kSiteField = 3,
  kBufferField = 4,
  kLayerPlanField = 5,
  kGraphField = 6,
  kOpField = 7,
  kGapField = 8,
  kDeviceField = 9,
  kNoteField = 10,
  kAmendmentField = 11,
  kHazardField = 12,
};

enum class Compression : uint8_t { kNone, kZstd };

// kZstd for a name that ends in ".zst".
Compression CompressionFor(std::string_view path);

// Not thread-safe. Destroying a writer drops whatever it has not flushed.
class Writer {
 public:
  explicit Writer(Sink sink, Compression compression = Compression::kNone);
  ~Writer();

  // Adds a length-delimited field: the header first, and never a footer.
  void Append(uint32_t field_number, std::string_view payload);

  // Hands the sink all that a reader needs to see every field so far.
  std::error_code Flush();

  // Each ends the output; call one of them, once. Without its footer, a `streamed` trace is cut.
  std::error_code Finish();
  std::error_code FinishWithoutFooter();

  std::error_code error() const { return error_; }

 private:
  class Compressor;
  enum class Boundary : uint8_t { kNone, kFlush, kEnd };

  void Frame(uint32_t field_number, std::string_view payload);
  std::error_code Drain(Boundary boundary);

  Sink sink_;
  std::unique_ptr<Compressor> compressor_;  // Null without compression.
  std::string pending_;
  uint64_t op_count_ = 0;
  std::map<uint32_t, uint64_t> other_counts_;  // By field number.
  uint64_t checksum_ = 0;
  std::error_code error_;
};

}  // namespace racecheck::trace
