// The events of a process. One that is shared between processes is a signal, with a round for each
// record, so that a wait sees the record that came last in time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "capture/lower/annotations/annotations.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/streams/streams.h"

namespace racecheck::lower {

struct SharedEvent {
  std::string_view key;
  uint64_t round = 0;
};

// A job's, by the bytes that pass from exporter to importer.
using SharedEvents = std::map<std::string, SharedEvent>;

class Events {
 public:
  Events(SharedEvents& shared, Keys& keys, const Annotations& annotations, TraceOut& out,
         Remarks& remarks, Streams& streams)
      : shared_(shared),
        keys_(keys),
        annotations_(annotations),
        out_(out),
        remarks_(remarks),
        streams_(streams) {}

  void Create(uint64_t handle, bool fences_system);
  void Destroy(uint64_t handle);
  void Share(const Caller& caller, const log::Record& record);

  // The ops, for any queue or graph. A wait is nothing if the event was never recorded, unless it
  // `warns` of that.
  Op Record(const Caller& caller, uint64_t handle);
  std::optional<Op> Wait(const Caller& caller, uint64_t handle, bool warns);

  // A programmatic or launch-completion event of the kernel that was just added to `stream`.
  void RecordTrigger(const Caller& caller, Stream& stream, uint64_t handle, bool programmatic);

  void RecordContext(const Caller& caller, Context& context, uint64_t handle);
  void WaitInStream(const Caller& caller, Stream& stream, uint64_t handle);
  void Synchronize(const Caller& caller, uint64_t handle);

 private:
  struct Event {
    EventId id{};
    std::optional<Threads::Moment> recorded;
    EventId completion{};  // Of the kernel whose trigger it marks.
    SharedEvent* shared = nullptr;
    bool fences_system = true;
  };

  // Adds two ops on no queue, the second after the first.
  void AddPair(const Caller& caller, Op first, Op second);
  Event& Get(uint64_t handle);

  SharedEvents& shared_;
  Keys& keys_;
  const Annotations& annotations_;
  TraceOut& out_;
  Remarks& remarks_;
  Streams& streams_;
  std::map<uint64_t, Event> events_;
};

}  // namespace racecheck::lower
