// One process's trace in the making.
//
// Ops are encoded at once into a spool, which moves to a temporary file when it is large. Sites,
// queues and buffers are encoded last, because their names come from symbolising, and a buffer can
// turn out to be shared. Memory grows with those three, not with ops.
#pragma once

#include <cstdint>
#include <cstdio>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "capture/lower/memory/range_map.h"
#include "capture/lower/output/op.h"
#include "capture/lower/sites/sites.h"
#include "capture/recorder/payload.h"
#include "trace/write/sink.h"

namespace racecheck::trace {
class Writer;
}

namespace racecheck::lower {

// A queue or buffer is called `given`, else as the statement at `site` calls it, else `fallback`.
struct Name {
  std::string given;
  SiteId site{};
  std::string fallback;
};

struct QueueInfo {
  Name name;
  std::optional<uint32_t> device;
};

// Bytes of an object that the whole job can name.
struct Place {
  std::string_view key;
  uint64_t offset = 0;
};

struct BufferInfo {
  Name name;
  uint64_t size = 0;
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  std::optional<Place> place;  // Only if another buffer may alias it.
  bool uninitialized = false;  // Ignored if it has a place, since an alias may be what writes it.
  Range host_range;            // Where the host reaches it, if it is pinned or managed.
};

class TraceOut {
 public:
  QueueId AddQueue(QueueInfo queue);
  BufferId AddBuffer(BufferInfo buffer);
  QueueInfo& queue(QueueId id) { return queues_[static_cast<uint32_t>(id) - 1]; }
  BufferInfo& buffer(BufferId id) { return buffers_[static_cast<uint64_t>(id) - 1]; }
  EventId NewEvent() { return EventId{++last_event_}; }
  OpId NewOpId() { return OpId{++last_op_}; }

  void Add(const Op& op);
  GraphId AddGraph(std::string_view name, std::span<const Op> ops);
  void AddPlan(const capture::LayerPlan& plan);
  void AddDevice(const capture::Device& device);

  // Promises that no op names it after the next call of EndCall.
  void Release(QueueId id) { releasing_.queues.push_back(id); }
  void Release(EventId id) { releasing_.events.push_back(id); }
  void Release(BufferId id) { releasing_.buffers.push_back(id); }
  void Release(GraphId id) { releasing_.graphs.push_back(id); }
  void Release(OpId id) { releasing_.ops.push_back(id); }
  void EndCall();

  // An op has no issuer, or a thread does not open with a join.
  void Unroot() { rooted_ = false; }

  // `gaps` are reasons why the trace is incomplete.
  std::error_code Finish(uint32_t process, uint32_t process_count, const ResolvedSites& sites,
                         std::span<const std::string> gaps, trace::Sink sink);

 private:
  struct Released {
    std::vector<QueueId> queues;
    std::vector<EventId> events;
    std::vector<BufferId> buffers;
    std::vector<GraphId> graphs;
    std::vector<OpId> ops;
  };
  struct CloseFile {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  // Moves `payload_` to the spool.
  void Spool(uint32_t field);
  void Spill();
  void Replay(const ResolvedSites& sites, trace::Writer& writer);

  std::deque<QueueInfo> queues_;
  std::deque<BufferInfo> buffers_;
  uint64_t last_event_ = 0;
  uint64_t last_op_ = 0;
  uint64_t last_graph_ = 0;
  Released releasing_;
  Released released_;  // These go on the next op.
  bool rooted_ = true;
  capture::Payload payload_;
  std::string spool_;
  std::unique_ptr<std::FILE, CloseFile> spilled_;
  std::error_code error_;
};

}  // namespace racecheck::lower
