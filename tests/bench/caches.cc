#include "tests/bench/caches.h"

#include <algorithm>
#include <array>
#include <random>
#include <string>

namespace racecheck::bench {

using v1::Access;

void GrowingCache(TraceBuilder& trace, uint64_t size) {
  constexpr uint64_t kHeads = 4;
  const uint32_t host = trace.Queue(-1);
  const uint32_t stream = trace.Queue(0);
  const auto pitch = static_cast<int64_t>(size * 256);
  const uint64_t cache = trace.Buffer(kHeads * size * 256, /*uninitialized=*/true);
  const uint32_t append = trace.Site("append");
  const uint32_t attend = trace.Site("attend");
  for (uint64_t step = 0; step < size; ++step) {
    trace.Op(append, stream, host);
    trace.Touch(Access::WRITE, cache, step * 256, 256, kHeads, pitch).set_tag(7);
    trace.Op(attend, stream, host);
    trace.Touch(Access::READ, cache, 0, (step + 1) * 256, kHeads, pitch).set_tag(7);
  }
}

void InterleavedCache(TraceBuilder& trace, uint64_t size) {
  constexpr uint64_t kRowBytes = 64;
  const uint32_t host = trace.Queue(-1);
  const uint32_t stream = trace.Queue(0);
  const uint64_t cache = trace.Buffer(size * 2 * kRowBytes, /*uninitialized=*/true);
  const uint32_t append = trace.Site("append");
  const uint32_t attend = trace.Site("attend");
  for (uint64_t step = 0; step < size; ++step) {
    trace.Op(append, stream, host);
    for (const uint64_t row : {2 * step, 2 * step + 1}) {
      trace.Touch(Access::WRITE, cache, row * kRowBytes, kRowBytes);
    }
    trace.Op(attend, stream, host);
    for (const uint64_t first : {uint64_t{0}, kRowBytes}) {
      trace.Touch(Access::READ, cache, first, kRowBytes, step + 1, 2 * kRowBytes);
    }
    trace.Op(attend, host).mutable_join()->add_queue(stream);
  }
}

void ManySequences(TraceBuilder& trace, uint64_t size) {
  constexpr uint64_t kSequences = 100;
  const uint32_t stream = trace.Queue(0);
  const uint64_t cache = trace.Buffer(kSequences * size * 64, /*uninitialized=*/true);
  const uint32_t site = trace.Site("step");
  for (uint64_t step = 0; step < 4 * size; ++step) {
    const uint64_t first = step % kSequences * size * 64;
    trace.Op(site, stream);
    trace.Touch(Access::WRITE, cache, first + step / kSequences * 64, 64);
    trace.Op(site, stream);
    trace.Touch(Access::READ, cache, first, (step / kSequences + 1) * 64);
  }
}

void ManyPiecesAStep(TraceBuilder& trace, uint64_t size, bool by_head) {
  const uint64_t heads = by_head ? 8 : 4;
  const uint32_t stream = trace.Queue(0);
  const auto pitch = static_cast<int64_t>(size * 64);
  const uint64_t cache = trace.Buffer(heads * size * 64, /*uninitialized=*/true);
  const uint32_t site = trace.Site("step");
  for (uint64_t step = 0; step < size / 8; ++step) {
    trace.Op(site, stream);
    for (uint64_t piece = 0; piece < 8; ++piece) {
      if (by_head) trace.Touch(Access::WRITE, cache, (piece * size + step) * 64, 64);
      if (!by_head) trace.Touch(Access::WRITE, cache, (step * 8 + piece) * 64, 64, heads, pitch);
    }
    trace.Op(site, stream);
    trace.Touch(Access::READ, cache, 0, (step + 1) * (by_head ? 64 : 8 * 64), heads, pitch);
  }
}

void ReusedAddresses(TraceBuilder& trace, uint64_t size) {
  const uint32_t stream = trace.Queue(0);
  const uint64_t pool = trace.Buffer(uint64_t{1} << 23);
  const uint32_t site = trace.Site("step");
  std::mt19937_64 random(1);
  for (uint64_t tag = 1; tag <= size; ++tag) {
    const uint64_t offset = random() % 8192 * 512;
    const uint64_t bytes = (1 + random() % 4096) * 256;
    for (const Access::Mode mode : {Access::WRITE, Access::READ}) {
      trace.Op(site, stream);
      trace.Touch(mode, pool, offset, bytes).set_tag(tag);
    }
  }
}

void ReusedSlot(TraceBuilder& trace, uint64_t size) {
  constexpr uint64_t kHeads = 2;
  const uint32_t stream = trace.Queue(0);
  const uint64_t rows = size / 4;
  const auto pitch = static_cast<int64_t>(rows * 64);
  const uint64_t cache = trace.Buffer(kHeads * rows * 64);
  const uint32_t site = trace.Site("step");
  for (uint64_t request = 1; request <= 4; ++request) {
    trace.Op(site, stream);
    trace.Touch(Access::WRITE, cache, 0, rows / (2 * request) * 64, kHeads, pitch).set_tag(request);
    for (uint64_t row = rows / (2 * request); row < rows; ++row) {
      trace.Op(site, stream);
      for (uint64_t head = 0; head < kHeads; ++head) {
        trace.Touch(Access::WRITE, cache, (head * rows + row) * 64, 64).set_tag(request);
      }
      trace.Op(site, stream);
      trace.Touch(Access::READ, cache, 0, (row + 1) * 64, kHeads, pitch).set_tag(request);
    }
  }
}

void PaddedReads(TraceBuilder& trace, uint64_t size, bool after_opaque_op) {
  const uint32_t stream = trace.Queue(0);
  const uint64_t cache = trace.Buffer((size + 1) * 64, /*uninitialized=*/true);
  const uint32_t site = trace.Site("step");
  trace.Op(site, stream).set_opaque(after_opaque_op);
  for (uint64_t row = 0; row < size; ++row) {
    trace.Op(site, stream);
    trace.Touch(Access::WRITE, cache, row * 64, 64);
    trace.Op(site, stream);
    trace.Touch(Access::READ, cache, 0, (row + 2) * 64);
  }
}

void SlidingWindow(TraceBuilder& trace, uint64_t size) {
  const uint32_t stream = trace.Queue(0);
  const uint64_t cache = trace.Buffer(size * 64, /*uninitialized=*/true);
  const uint32_t site = trace.Site("step");
  for (uint64_t row = 0; row < size; ++row) {
    trace.Op(site, stream);
    trace.Touch(Access::WRITE, cache, row * 64, 64);
    const uint64_t rows = std::min(row + 1, size / 4);
    trace.Op(site, stream);
    trace.Touch(Access::READ, cache, (row + 1 - rows) * 64, rows * 64);
  }
}

void ChangingTags(TraceBuilder& trace, uint64_t size) {
  const uint32_t stream = trace.Queue(0);
  const uint64_t cache = trace.Buffer(size * 64);
  const uint64_t hidden = trace.Buffer(size * 64);
  const uint32_t site = trace.Site("step");
  for (uint64_t step = 0; step < size; ++step) {
    const uint64_t request = 1 + step / (size / 2);
    const uint64_t row = step % (size / 2);
    const uint64_t batch_bytes = (step * step % 509 + 1) * 8;
    trace.Op(site, stream);
    trace.Touch(Access::WRITE, cache, row * 64, 64).set_tag(request);
    trace.Touch(Access::WRITE, hidden, 0, batch_bytes).set_tag(step + 1);
    trace.Op(site, stream);
    trace.Touch(Access::READ, cache, 0, (row + 1) * 64).set_tag(request);
    trace.Touch(Access::READ, hidden, 0, batch_bytes).set_tag(step + 1);
  }
}

void RacingAppends(TraceBuilder& trace, uint64_t size, uint64_t heads) {
  const uint32_t copy = trace.Queue(0);
  const uint32_t compute = trace.Queue(0);
  const auto pitch = static_cast<int64_t>(size * 256);
  const uint64_t cache = trace.Buffer(heads * size * 256);
  const std::array appends = {trace.Site("prefill"), trace.Site("decode"), trace.Site("draft")};
  const uint32_t attend = trace.Site("attend");
  for (uint64_t step = 0; step < size; ++step) {
    trace.Op(appends[step % appends.size()], copy);
    trace.Touch(Access::WRITE, cache, step * 256, 256, heads, pitch);
    trace.Op(attend, compute);
    trace.Touch(Access::READ, cache, 0, (step + 1) * 256, heads, pitch);
  }
}

void StaleSlot(TraceBuilder& trace, uint64_t size, bool tags_each_row) {
  const uint32_t stream = trace.Queue(0);
  const uint64_t cache = trace.Buffer(size * 256);
  const std::array appends = {trace.Site("prefill"), trace.Site("decode")};
  const uint32_t attend = trace.Site("attend");
  for (uint64_t row = 0; row < size; ++row) {
    trace.Op(appends[row % appends.size()], stream);
    trace.Touch(Access::WRITE, cache, row * 256, 256).set_tag(tags_each_row ? row + 10 : 1);
  }
  for (uint64_t row = 0; row < size; ++row) {
    trace.Op(attend, stream);
    trace.Touch(Access::READ, cache, 0, (row + 1) * 256).set_tag(2);
  }
}

void RacingReuse(TraceBuilder& trace, uint64_t size, uint64_t lag) {
  const uint32_t copy = trace.Queue(0);
  const uint32_t compute = trace.Queue(0);
  const uint64_t cache = trace.Buffer(size * 256);
  const uint32_t append = trace.Site("append");
  const uint32_t attend = trace.Site("attend");
  const uint32_t sync = trace.Site("sync");
  for (const uint64_t tag : {1, 2}) {
    for (uint64_t row = 0; row < size; ++row) {
      trace.Op(append, copy).set_record(1 + row);
      trace.Touch(Access::WRITE, cache, row * 256, 256).set_tag(tag);
      v1::Op& op = trace.Op(attend, compute);
      if (row >= lag) op.set_wait(1 + row - lag);
      trace.Touch(Access::READ, cache, 0, (row + 1) * 256).set_tag(tag);
    }
    trace.Op(sync, compute).mutable_join()->add_queue(copy);
    trace.Op(sync, copy).mutable_join()->add_queue(compute);
  }
}

void TwoPitches(TraceBuilder& trace, uint64_t size) {
  const uint32_t stream = trace.Queue(0);
  const uint64_t pool = trace.Buffer(8 * size * 256);
  const uint32_t append = trace.Site("append");
  for (const uint64_t heads : {8, 4}) {
    const auto pitch = static_cast<int64_t>(8 / heads * size * 256);
    for (uint64_t row = 0; row < size; ++row) {
      trace.Op(append, stream);
      trace.Touch(Access::WRITE, pool, row * 256, 256, heads, pitch).set_tag(heads);
    }
  }
}

void ManySites(TraceBuilder& trace, uint64_t size, bool share_workspace) {
  const std::array streams = {trace.Queue(0), trace.Queue(0)};
  const uint64_t buffer = trace.Buffer(size * 512);
  for (uint64_t i = 0; i < 2 * size; ++i) {
    const uint64_t stream = share_workspace ? i / size : i % 2;
    trace.Op(trace.Site("kernel" + std::to_string(i)), streams[stream]);
    trace.Touch(Access::WRITE, buffer, share_workspace ? 0 : i / 2 * 512, 512);
  }
}

}  // namespace racecheck::bench
