// Turns one input's fields into valid ops, one at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trace/input.h"
#include "trace/op.h"

namespace racecheck::v1 {
class Device;
class LayerPlan;
class Queue;
class Site;
}  // namespace racecheck::v1

namespace racecheck::trace {

struct Header {
  bool present = false;  // False if the file has none, or was cut before its end.
  std::string producer;
  std::string job;
  uint32_t process = 0;
  uint32_t process_count = 0;
  bool streamed = false;
  bool rooted = false;
};

struct Buffer {
  enum class Placement : uint8_t { kNone, kAddress, kShared };

  uint64_t id = 0;
  std::string_view name;
  uint64_t size = 0;
  Placement placement = Placement::kNone;
  std::string_view shared_key;
  uint64_t base = 0;  // Its address, or its offset in the shared object.
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  bool uninitialized = false;
  SiteIndex site = kNoSite;
  std::string_view unit;
  uint64_t unit_bytes = 0;
  std::span<const uint64_t> shape;
};

struct Graph {
  uint64_t id = 0;
  std::string_view name;
  std::span<const Op> ops;
};

struct Hazard {
  struct Thread {
    SiteIndex site{};
    std::optional<Mode> mode;  // Either none has one, or there are two and both do.
    std::string name;
  };

  std::vector<Thread> threads;  // At least one.
  Access bytes;
  std::vector<std::string> details;
  std::string advice;
};

// Hears of each declaration before the first op that uses it. Arguments last only for the call,
// except a graph's name and ops, which last until the op after the one that releases it.
class Declarations {
 public:
  virtual ~Declarations() = default;

  virtual void OnQueue(QueueIndex /*index*/, const v1::Queue& /*queue*/) {}
  virtual void OnSite(SiteIndex /*index*/, const v1::Site& /*site*/) {}
  virtual void OnBuffer(BufferIndex /*index*/, const Buffer& /*buffer*/) {}
  // Only in a trace that was opened while it grew. Nothing but its names should be taken.
  virtual void OnBufferAmended(BufferIndex /*index*/, const Buffer& /*buffer*/) {}
  // Comes just before the graph's first launch, after the graphs that it launches itself.
  // An op's `accesses` are meaningful only in a launch that does not patch it: they may name a
  // buffer that has since been released, and are empty if it already was.
  virtual void OnGraph(GraphIndex /*index*/, const Graph& /*graph*/) {}
  virtual void OnLayerPlan(const v1::LayerPlan& /*plan*/) {}
  virtual void OnDevice(const v1::Device& /*device*/) {}
  virtual void OnGap(std::string_view /*reason*/) {}
  virtual void OnNote(std::string_view /*text*/) {}
  virtual void OnHazard(const Hazard& /*hazard*/) {}
};

class Reader {
 public:
  // Reads only the header. `input` and `declarations` must outlive the reader.
  static absl::StatusOr<std::unique_ptr<Reader>> Open(const Input& input,
                                                      Declarations& declarations,
                                                      Detail detail = Detail::kWithoutLabels);
  ~Reader();

  const Header& header() const;

  // The next op, valid until the next call. Null at the end, or after an error.
  const Op* Next();

  // Reads the plain ops that come next into `room` (packed.h), which it shortens from the front.
  // It stops at anything else, which is for Next, or short of the end of `room`. Returns how many.
  // The packed form has no labels, so this is not for a reader that was asked for them.
  size_t NextPlain(std::span<uint64_t>& room);

  // Keeps the graphs that the last op released for as long as the result is kept.
  std::shared_ptr<const void> KeepReleasedGraphs();

  // Once Next is null: whether that is only until its producer has written more.
  bool is_starved() const;

  // Once Next is null: why the trace is unreadable or invalid, as "file: place: cause".
  absl::Status status() const;

  // Once Next is null: whether the file stops short of its end.
  bool cut() const;

 private:
  class Impl;
  explicit Reader(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace racecheck::trace
