// Calls, host functions and annotations: the records that stand for the program's own work.
#include <atomic>
#include <functional>
#include <utility>

#include "capture/host/delays.h"
#include "capture/host/log_file.h"
#include "capture/host/mapped.h"
#include "capture/host/order/host_order.h"
#include "capture/host/pageable.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"
#include "capture/host/sites.h"
#include "capture/host/watch/accesses.h"
#include "capture/host/watch/watch.h"

namespace racecheck::probe {
namespace {

// For each kind of probe, the generation in which it was last announced.
constinit std::atomic<std::uint32_t> announced[log::Probe::kHip + 1];

bool IsFirstMention(const char* name, std::string_view detail) {
  static constinit MappedTable mentioned;
  static std::uint32_t generation = 0;
  const std::hash<std::string_view> hash;
  const Locked locked;
  if (std::exchange(generation, Generation()) != Generation()) mentioned = {};
  return mentioned.At(Mix(hash(name), hash(detail)))++ == 0;
}

// This thread's wait, if the call that logged it has yet to return.
struct OpenWait {
  log::RecordHeader header;
  log::Synchronize wait;
  bool is_entered;
  bool is_delayed;
};
constinit thread_local OpenWait open_wait{};

void WriteOpenWait(bool entering) {
  open_wait.wait.entering = entering;
  Write(open_wait.header, {reinterpret_cast<const char*>(&open_wait.wait), sizeof open_wait.wait},
        {});
}

const char* OrEmpty(const char* text) { return text == nullptr ? "" : text; }

}  // namespace

Hidden::Hidden() { ++self.hidden; }

Hidden::~Hidden() {
  // Only now does the thread hold none of a virtual device's locks.
  if (self.hidden == 1 && std::exchange(open_wait.is_delayed, false)) {
    DelayWait();
    ProtectOpenPages();
    WriteOpenWait(/*entering=*/false);
  }
  if (--self.hidden == 0) EndHiddenAccess();
}

Call::Call(const char* name, log::Vendor vendor)
    : name_(name), vendor_(vendor), outermost_(self.calls++ == 0) {
  Start();
  FollowSystemCalls();
}

Call::~Call() { --self.calls; }

__attribute__((noinline)) void Call::Append(log::Type type, std::string_view body, Tail tail) {
  if (!outermost_ || !LogIsWanted()) return;
  if (site_ == 0) {
    Stack stack;
    TakeStack(Word(__builtin_return_address(0)), Word(__builtin_dwarf_cfa()), stack);
    site_ = SiteOf(name_, stack);
  }
  const Locked locked;
  ProtectOpenPages();
  NoteWork();
  const log::Record call = {
      {.type = type, .site = site_, .device = device_, .context = context_, .vendor = vendor_},
      body};
  if (type == log::Type::kHostFunction) LogObjectAt(call.As<log::HostFunction>().function);
  if (type == log::Type::kCopy) FollowPageable(call.As<log::Copy>());
  ShowToWatch(call, tail);
  if (std::exchange(open_wait.is_delayed, false)) WriteOpenWait(/*entering=*/false);
  const bool was_entered =
      std::exchange(open_wait.is_entered,
                    type == log::Type::kSynchronize && call.As<log::Synchronize>().entering != 0);
  if (!ShouldDelayWait(call)) return Write(call.header, body, tail);
  open_wait = {call.header, call.As<log::Synchronize>(), false, true};
  if (!was_entered) WriteOpenWait(/*entering=*/true);
}

void Call::Unmodelled(std::string_view detail) {
  if (!outermost_ || !LogIsWanted() || !IsFirstMention(name_, detail)) return;
  Log(log::Unmodelled{}, {name_, detail.empty() ? "" : " ", detail});
}

bool Call::Announce(log::Probe::Kind kind) {
  if (announced[kind].load(std::memory_order_acquire) == Generation()) return false;
  if (!outermost_ || !LogIsWanted()) return false;
  const Locked locked;
  if (announced[kind] == Generation()) return false;
  const log::Probe probe{kind, WatchIsWanted() ? log::Probe::kListed : log::Probe::kOff};
  Write({.type = log::Type::kProbe, .vendor = vendor_},
        {reinterpret_cast<const char*>(&probe), sizeof probe}, {});
  announced[kind] = Generation();
  return true;
}

bool WasAnnounced(log::Probe::Kind kind) { return announced[kind] != 0; }

void CannotWork(log::Probe::Kind kind, std::string_view why) {
  Start();
  Append(log::Probe{kind}, {why});
}

HostFunctionScope::HostFunctionScope(std::uint64_t id)
    : id_(id), hidden_(self.hidden), calls_(self.calls) {
  DelayHostFunction();
  EndHiddenAccess();
  FollowSystemCalls();
  Append(log::HostFunctionRun{id, 0});
  ++self.in_function;
  NoteWork();
  self.hidden = self.calls = 0;
}

HostFunctionScope::~HostFunctionScope() {
  self.hidden = hidden_;
  self.calls = calls_;
  --self.in_function;
  Append(log::HostFunctionRun{id_, 1});
}

void LogExecution(const log::Execution& record, Tail tail) {
  // The write that has ended a wait must come first, even if its thread has made no call since.
  if (record.waits != 0 && HasWaitingAccesses()) {
    const Locked locked;
    WriteWaitingAccesses();
  }
  Write(record, tail);
}

std::atomic<std::uint64_t>& LastProgressNs() {
  static constinit std::atomic<std::uint64_t> of_this_process = 0;
  return SharedRoster() != nullptr ? SharedRoster()->last_progress_ns : of_this_process;
}

bool IsInHostFunction() { return self.in_function != 0; }

// What racecheck/annotate.h looks for.
#pragma GCC visibility push(default)
extern "C" {

void racecheck_probe_block(const void* address, std::size_t size, const char* name, int layer) {
  Call("racecheck_block").Log(log::Block{Word(address), size, layer}, {OrEmpty(name)});
}

void racecheck_probe_block_end(const void* address) {
  Call("racecheck_block_end").Log(log::Block{.address = Word(address), .ended = 1});
}

void racecheck_probe_layer_plan(const char* source, int layer_count, const int* stages,
                                std::size_t stage_count) {
  Call("racecheck_layer_plan")
      .Log(log::LayerPlan{static_cast<std::uint32_t>(layer_count),
                          static_cast<std::uint32_t>(stage_count)},
           {{reinterpret_cast<const char*>(stages), stage_count * sizeof(log::Stage)},
            OrEmpty(source)});
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace racecheck::probe
