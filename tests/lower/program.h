// Writes the raw log of a make-believe program, then lowers and checks it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/log/records.h"
#include "capture/lower/lower.h"
#include "checker/report/report.pb.h"

namespace racecheck::lower::test {

using Handle = uint64_t;

inline constexpr uint64_t kSize = 4096;  // Of an allocation, and of an access unless it says.
inline constexpr Handle kLegacy = log::kLegacyStream;
inline constexpr Handle kPerThread = log::kPerThreadStream;
inline constexpr uint64_t kPageable = 0x7000;

// A stream, or any other place for work.
struct To : log::Target {
  To(Handle stream) : log::Target{stream} {}  // NOLINT(google-explicit-constructor)
  To(Handle handle, Handle node, How how) : log::Target{handle, node, how} {}
};

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Its kernels each take one pointer, and use the first 4 bytes there.
enum Kernel : uint64_t {
  kStore = 1,
  kTriggerThenStore,
  kLoadThenWait,
  kWaitThenLoad,
  kTriggerThenWait,
  kWaitThenTrigger,
  kScatter,  // It also stores at an offset that it loads.
};

class Process {
 public:
  Process(uint64_t& clock, uint32_t pid, log::Probe::Kind probe = log::Probe::kVirtual);

  template <typename Record>
  void Log(const Record& record, std::string_view tail = {}, const char* entry_point = "call") {
    Append(Record::kType, {reinterpret_cast<const char*>(&record), sizeof record}, tail,
           entry_point);
  }

  void SetClock(uint64_t time_ns) { clock_ = time_ns; }
  Handle NewHandle() { return ++clock_ << 20; }
  To Node(Handle graph) { return {graph, NewHandle(), To::kAddNode}; }

  uint64_t Malloc(log::Memory memory = log::Memory::kDevice);
  uint64_t Pinned() { return Malloc(log::Memory::kPinned); }
  uint64_t MallocAsync(To to);
  Handle Stream(bool non_blocking = true);
  Handle Event(uint32_t flags = 0);

  // Work that touches exactly these bytes. Each returns its node.
  Handle Read(To to, uint64_t address, uint64_t size = kSize);
  Handle Write(To to, uint64_t address, uint64_t size = kSize);
  Handle Launch(To to, Kernel kernel, uint64_t address, log::Launch launch = {});
  void Copy(To to, uint64_t target, uint64_t source, uint32_t flags = 0, uint64_t size = kSize);
  void Memcpy(uint64_t target, uint64_t source) {
    Copy(kLegacy, target, source, log::Copy::kBlocking);
  }
  void Memset(uint64_t target, uint64_t size = kSize);
  void HostRead(uint64_t address) { Log(log::HostAccess{address, 1}); }
  void HostWrite(uint64_t address) {
    Log(log::HostAccess{.address = address, .size = 1, .write = 1});
  }

  void Record(To to, Handle event) { Log(log::EventRecord{to, event}); }
  void Wait(To to, Handle event) { Log(log::EventWait{to, event}); }
  // `second` waits for what `first` has now.
  void Order(Handle first, Handle second);
  void Sync(Handle stream) { Log(log::Synchronize{stream}); }
  void SyncEvent(Handle event) { Log(log::Synchronize{event, log::Synchronize::kEvent}); }
  void SyncDevice() { Log(log::Synchronize{0, log::Synchronize::kDevice}); }

  Handle Graph();
  void Edge(Handle from, Handle to, log::GraphEdge::Kind kind = log::GraphEdge::kFull) {
    Log(log::GraphEdge{from, to, kind});
  }
  void BeginCapture(Handle stream) { Log(log::Capture{stream}); }
  Handle EndCapture(Handle stream);
  Handle Instantiate(Handle graph, uint32_t flags = 0);
  void Run(Handle stream, Handle exec) { Log(log::GraphLaunch{To(stream), exec}); }

  // One for each device from 0.
  std::vector<Handle> Communicators(uint32_t ranks, bool non_blocking = false);
  void Call(To to, Handle communicator, log::Collective::Kind kind, uint64_t send, uint64_t receive,
            uint32_t peer = 0, uint64_t count = 16);

  // What the next records' headers say.
  uint32_t thread = 1;
  uint16_t device = 0;
  uint16_t context = 0;
  log::Vendor vendor = log::Vendor::kCuda;

  // Framed as in version 1, so that a test can edit it with no checksum to mend.
  uint32_t site = 0;  // 0: a new one for each record.

  std::string bytes;

 private:
  void Append(log::Type type, std::string_view body, std::string_view tail,
              const char* entry_point);

  uint64_t& clock_;
  uint32_t sites_ = 0;
};

struct Outcome {
  // Its findings' kinds, with "?" after a warning, then "incomplete" if it has gaps. Or "clean".
  std::string summary;
  std::string text;  // The report and its notes.
};

Outcome OutcomeOf(const report::Report& report);

class Program : public Process {
 public:
  explicit Program(log::Probe::Kind probe = log::Probe::kVirtual) : Process(clock, 1, probe) {}

  Process& Child() { return children_.emplace_back(clock, children_.size() + 2); }

  // The sealed log of each process.
  std::vector<std::string> Logs() const;

  Outcome Check(bool strict = false) const { return CheckLogs(Logs(), strict); }
  Outcome CheckLogs(const std::vector<std::string>& logs, bool strict = false) const;
  std::string TraceText() const;

  Options options = {.symbolize = false};
  std::vector<std::string> nodes;  // Of each process, if there are several.

 private:
  absl::StatusOr<std::map<uint32_t, std::string>> Traces(
      const std::vector<std::string>& logs) const;

  static inline uint64_t clock = 0;
  std::deque<Process> children_;
};

// What a program gives by default, and under --strict if that differs.
struct Case {
  const char* name;
  const char* expected;
  void (*write)(Program&);
  const char* expected_if_strict = nullptr;
};

// A program with a fault, and the same with `mended` set.
struct Twins {
  const char* name;
  const char* fault;
  void (*write)(Program&, bool mended);
  // The mend rests on an order that nobody promises, so --strict still finds the fault.
  bool is_incidental = false;
};

void Expect(const std::vector<Case>& cases);
void Expect(const std::vector<Twins>& cases);

}  // namespace racecheck::lower::test
