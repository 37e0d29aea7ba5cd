// The streams of a process, and the order that they have without any event.
//
// Each stream is a queue. The legacy stream's order is written as joins, and only where a side has
// new work, so a program that keeps to one kind of stream pays nothing for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "capture/log/reader.h"
#include "capture/lower/host/threads.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/streams/devices.h"

namespace racecheck::lower {

struct Context;

struct Stream {
  enum class Kind : uint8_t { kLegacy, kBlocking, kNonBlocking };

  Context* context = nullptr;
  Kind kind = Kind::kBlocking;
  Name name;
  QueueId queue{};  // None until its first op.
  bool destroyed = false;
  bool ahead_of_legacy = false;  // It has work that the legacy stream has not joined.
  uint64_t legacy_ops_joined = 0;

  // For a next launch that starts early.
  OpId last{};
  bool ends_in_kernel = false;
  OpId before_trigger{};  // What is finished once that kernel lets its dependents start.
  // Programmatic events that it has waited for: the next kernel's dependency wait is for these.
  std::vector<EventId> dependencies;
};

inline void AddOnce(std::vector<Stream*>& streams, Stream& stream, const Stream& except) {
  if (&stream != &except && std::ranges::count(streams, &stream) == 0) streams.push_back(&stream);
}

struct Context {
  uint32_t device = 0;
  bool sync_memops = false;
  uint64_t legacy_ops = 0;
  std::list<Stream> streams;  // The legacy stream first.
  size_t destroyed = 0;
  std::map<uint32_t, Stream*> per_thread;
  std::map<Stream::Kind, Stream*> heirs;  // They stand for the streams that were forgotten.
};

class Streams {
 public:
  Streams(TraceOut& out, Sites& sites, Remarks& remarks, const Devices& devices, Threads& threads)
      : out_(out), sites_(sites), remarks_(remarks), devices_(devices), threads_(threads) {}

  // `device` is the job's number for it.
  Context& ContextOf(log::Vendor vendor, uint32_t device, uint16_t context);
  // The current one of a record's thread.
  Context& ContextOf(const log::Record& record);
  // The stream that a handle means in a record.
  Stream& Of(const log::Record& record, uint64_t handle);

  Stream& Create(Context& context, uint64_t handle, Stream::Kind kind, SiteId site);
  const Stream* Find(uint64_t handle) const;  // Null unless it was created.
  void Destroy(const Caller& caller, uint64_t handle);
  // Work that it had under an earlier name keeps that name.
  void Rename(const Caller& caller, Stream& stream, std::string name);

  // Writes the joins with which an op on the stream would start.
  void Prepare(const Caller& caller, Stream& stream);
  void Add(const Caller& caller, Stream& stream, Op op);

  // An op that is no work, so that the kernels around it may still overlap.
  void AddMark(const Caller& caller, Stream& stream, Op op);

  // Whether a kernel that allows it would start before the stream's work is done. Prepare first.
  static bool HasDependency(const Stream& stream, bool programmatic) {
    return (programmatic && stream.ends_in_kernel) || !stream.dependencies.empty();
  }
  // A launch of the program's own. Its dependency wait is for the stream's `dependencies` too.
  void Add(const Caller& caller, Stream& stream, Task task, bool programmatic);
  // Any other work. A library's kernel is not known to make a dependency wait.
  void Add(const Caller& caller, Stream& stream, Task task);
  // Points `event` at what is finished once the stream's last kernel lets dependents start.
  void RecordTrigger(const Caller& caller, const Stream& stream, EventId event);

  // Makes `stream` wait for the work that `others` have now.
  void Join(const Caller& caller, Stream& stream, const std::vector<Stream*>& others, Order order);

  // Makes the calling thread wait.
  void Synchronize(const Caller& caller, Stream& stream, Order order = Order::kPromised);
  void Synchronize(const Caller& caller, Context& context, Order order = Order::kPromised);

  Threads& threads() const { return threads_; }
  const Devices& devices() const { return devices_; }
  static std::vector<Stream*> Of(Context& context);
  std::vector<QueueId> AllQueues();

 private:
  Stream& NewStream(Context& context, Stream::Kind kind, Name name);
  void Push(const Caller& caller, Stream& stream, Op op);
  void ForgetDestroyed(const Caller& caller, Context& context);

  TraceOut& out_;
  Sites& sites_;
  Remarks& remarks_;
  const Devices& devices_;
  Threads& threads_;
  std::map<std::tuple<log::Vendor, uint32_t, uint16_t>, Context> contexts_;
  std::map<uint64_t, Stream*> by_handle_;
  uint64_t created_ = 0;
};

}  // namespace racecheck::lower
