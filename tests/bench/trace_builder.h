// Writes a synthetic trace op by op, for benchmarks and scaling tests.
#pragma once

#include <cstdint>
#include <string>

#include "trace/trace.pb.h"
#include "trace/write/writer.h"

namespace racecheck::bench {

class TraceBuilder {
 public:
  struct Header {
    uint32_t process = 0;
    uint32_t process_count = 0;
    bool rooted = false;
  };

  TraceBuilder(trace::Sink sink, Header header);

  // Each returns the new id. Device -1 is a host thread.
  uint32_t Queue(int device);
  uint32_t Site(const std::string& name);
  uint64_t Buffer(uint64_t size, bool uninitialized = false);
  void Declare(const v1::Graph& graph) { Write(trace::kGraphField, graph); }

  // Writes the previous op, and starts another.
  v1::Op& Op(uint32_t site, uint32_t queue = 0, uint32_t issuer = 0);
  // Adds to the current op.
  v1::Access& Touch(v1::Access::Mode mode, uint64_t buffer, uint64_t offset, uint64_t size,
                    uint64_t rows = 1, int64_t pitch = 0);

  uint64_t op_count() const { return op_count_; }
  // False if a write failed.
  bool Finish();

 private:
  void Write(uint32_t field, const google::protobuf::MessageLite& message);
  void FlushOp();

  trace::Writer writer_;
  v1::Op op_;
  bool has_op_ = false;
  std::string bytes_;
  uint64_t op_count_ = 0;
  uint32_t queues_ = 0;
  uint32_t sites_ = 0;
  uint64_t buffers_ = 0;
  uint64_t next_address_ = 0x7f00'0000'0000;
};

}  // namespace racecheck::bench
