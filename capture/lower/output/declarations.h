// Declares one process's sites, queues and buffers in its trace, and keeps those declarations true.
//
// What changes afterwards is amended before the next field, so a reader that follows the trace is
// never far behind. Most buffers are declared only before their first use, by when a pool or an
// export has often made them shared. Memory follows the sites, and the queues and buffers in use.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "capture/lower/output/op.h"
#include "capture/lower/sites/sites.h"
#include "capture/recorder/payload.h"
#include "trace/write/writer.h"

namespace racecheck::lower {

// A queue or buffer is called `given`, else as the statement at `site` calls it, else after the
// function that made it, else `fallback`.
struct Name {
  std::string given;
  SiteId site{};
  std::string fallback;
};

struct QueueInfo {
  Name name;
  std::optional<uint32_t> device;
};

struct BufferInfo {
  Name name;
  uint64_t size = 0;
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  std::optional<Shared> place;  // Only if another buffer may alias it.
  bool is_fresh = false;        // Its allocation left it with no defined contents.
  Range host_range;             // Where the host reaches it, if it is pinned or managed.
  uint64_t address = 0;         // 0 unless it is an allocation or a block of one.
  bool is_captured = false;     // A graph may name it after its address has gone to another.
  // Of the tensor that it holds, if that is known.
  std::string_view element_type;
  uint32_t element_bytes = 0;
  std::vector<uint64_t> shape;
};

class Declarations {
 public:
  Declarations(Sites& sites, trace::Writer& writer, bool checks_initialization)
      : sites_(sites), writer_(writer), checks_initialization_(checks_initialization) {}

  QueueId AddQueue(QueueInfo queue);
  void Rename(QueueId id, Name name);
  void Forget(QueueId id) { queues_.erase(id); }

  BufferId AddBuffer(BufferInfo buffer);
  // One that has been forgotten is blank.
  const BufferInfo& buffer(BufferId id) const;
  BufferInfo& Revise(BufferId id);
  // The next field names it. It may be no buffer.
  void Use(BufferId id);
  // Returns whether it was declared, and so can be released.
  bool Forget(BufferId id);

  // Some writes are not in the trace, so no buffer can be said to lack them.
  void StopCheckingInitialization();

  // Writes what has been added or revised.
  void CatchUp();
  // Amends the sites that have changed since.
  void Restate(const ResolvedSites& sites);
  void Amend(uint32_t field, uint64_t index, std::string_view payload);

  // How many amendments could change the findings of the ops before them.
  uint64_t upsets() const { return upsets_; }

 private:
  // What the statements that assign one variable have made: "streams[s] #1", "streams[s] #2".
  template <typename Id>
  struct Series {
    Id first{};
    uint64_t count = 0;
  };
  template <typename Info>
  struct Named {
    Info info;
    std::string variable;  // With its number, if it has one.
    uint64_t hash = 0;     // Of its declaration as it stands.
  };
  struct Buffer : Named<BufferInfo> {
    std::optional<uint64_t> index;  // Among those declared, once it is.
    uint64_t meaning = 0;           // A hash of what findings depend on.
  };

  enum class Made : uint8_t { kQueue, kBuffer };

  const std::string& VariableAt(SiteId site, Made made);
  void DeclareSites();
  void State(QueueId id, Named<QueueInfo>& queue);
  void State(BufferId id, Buffer& buffer);

  Sites& sites_;
  trace::Writer& writer_;
  bool checks_initialization_;
  std::vector<uint64_t> site_hashes_;
  absl::node_hash_map<std::pair<SiteId, Made>, std::string> variables_;
  std::map<std::string, Series<QueueId>> queue_series_;
  std::map<std::string, Series<BufferId>> buffer_series_;
  absl::flat_hash_map<QueueId, Named<QueueInfo>> queues_;
  absl::node_hash_map<BufferId, Buffer> buffers_;
  std::vector<BufferId> revised_;
  uint32_t last_queue_ = 0;
  uint64_t last_buffer_ = 0;
  uint64_t buffers_declared_ = 0;
  uint64_t upsets_ = 0;
  capture::Payload payload_;
};

}  // namespace racecheck::lower
