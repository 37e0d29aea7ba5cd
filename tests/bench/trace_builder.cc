#include "tests/bench/trace_builder.h"

#include <utility>

namespace racecheck::bench {

TraceBuilder::TraceBuilder(trace::Sink sink, Header header) : writer_(std::move(sink)) {
  v1::Header message;
  message.set_version(1);
  message.set_process(header.process);
  message.set_process_count(header.process_count);
  message.set_streamed(true);
  message.set_rooted(header.rooted);
  Write(trace::kHeaderField, message);
}

void TraceBuilder::Write(uint32_t field, const google::protobuf::MessageLite& message) {
  message.SerializeToString(&bytes_);
  writer_.Append(field, bytes_);
}

uint32_t TraceBuilder::Queue(int device) {
  v1::Queue queue;
  queue.set_id(++queues_);
  if (device >= 0) queue.set_device(device);
  Write(trace::kQueueField, queue);
  return queues_;
}

uint32_t TraceBuilder::Site(const std::string& name) {
  v1::Site site;
  site.set_id(++sites_);
  site.set_name(name);
  Write(trace::kSiteField, site);
  return sites_;
}

uint64_t TraceBuilder::Buffer(uint64_t size, bool uninitialized) {
  v1::Buffer buffer;
  buffer.set_id(++buffers_);
  buffer.set_size(size);
  buffer.set_address(std::exchange(next_address_, next_address_ + size));
  buffer.set_uninitialized(uninitialized);
  Write(trace::kBufferField, buffer);
  return buffers_;
}

void TraceBuilder::FlushOp() {
  if (std::exchange(has_op_, false)) Write(trace::kOpField, op_);
}

v1::Op& TraceBuilder::Op(uint32_t site, uint32_t queue, uint32_t issuer) {
  FlushOp();
  has_op_ = true;
  ++op_count_;
  op_.Clear();
  op_.set_site(site);
  op_.set_queue(queue);
  op_.set_issuer(issuer);
  return op_;
}

v1::Access& TraceBuilder::Touch(v1::Access::Mode mode, uint64_t buffer, uint64_t offset,
                                uint64_t size, uint64_t rows, int64_t pitch) {
  v1::Access& access = *op_.add_access();
  access.set_mode(mode);
  access.set_buffer(buffer);
  access.set_offset(offset);
  access.set_size(size);
  if (rows > 1) {
    access.add_count(rows);
    access.add_stride(pitch);
  }
  return access;
}

bool TraceBuilder::Finish() {
  FlushOp();
  return !writer_.Finish();
}

}  // namespace racecheck::bench
