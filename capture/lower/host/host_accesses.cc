#include "capture/lower/host/host_accesses.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

const char* NameOf(const log::HostAccess& access) {
  if (access.atomic != log::HostAccess::kPlain) return "host atomic";
  return access.write ? "host write" : "host read";
}

Access AccessOf(const log::HostAccess& logged, uint64_t address, uint64_t size) {
  if (logged.atomic == log::HostAccess::kPlain) {
    return Span(logged.write ? Mode::kWrite : Mode::kRead, address, size);
  }
  Access access = Span(Mode::kAtomic, address, size);
  if (logged.atomic == log::HostAccess::kAdd) {
    access.atomic = {capture::Operator::kAdd,
                     size == 8 ? capture::DataType::kU64 : capture::DataType::kU32};
  }
  return access;
}

// What an asynchronous copy or memset writes, if it is one run.
std::optional<Range> AsynchronousTarget(const log::Record& record) {
  const auto run = [](const auto& transfer) -> std::optional<Range> {
    if (transfer.height != 1 || transfer.depth != 1) return std::nullopt;
    return Range::Sized(transfer.to.address, transfer.width_bytes);
  };
  if (record.header.type == log::Type::kFill) {
    const auto fill = record.As<log::Fill>();
    return fill.blocking ? std::nullopt : run(fill);
  }
  if (record.header.type != log::Type::kCopy) return std::nullopt;
  const auto copy = record.As<log::Copy>();
  return copy.flags & log::Copy::kBlocking ? std::nullopt : run(copy);
}

}  // namespace

void HostAccesses::Allocate(const log::Allocate& allocate) {
  if (allocate.memory == log::Memory::kDevice || probe_.watch != log::Probe::kOff) return;
  parts_.remarks.Note(
      "the host's own reads and writes of pinned and managed memory were not watched; "
      "--watch-host=on sees them");
}

void HostAccesses::Watch(Range range, bool lacks_keys) {
  watched_.Assign(range, true);
  lacks_keys_ = lacks_keys;
}

void HostAccesses::Unwatch(uint64_t address) {
  if (const Allocation* allocation = parts_.memory.space.At(address)) {
    watched_.Erase(allocation->range);
    ForgetKernelFlags(allocation->range, UINT64_MAX);
  }
}

Range HostAccesses::Touch(Op& op, const log::HostAccess& access) {
  Memory& memory = parts_.memory;
  const auto add = [&](uint64_t address, uint64_t size, bool approximate) {
    Access span = AccessOf(access, address, size);
    span.approximate = approximate;
    const Range range = memory.space.Resolve(span, AddressSpace::Accessor::kHost, op.accesses);
    // An atomic reads too, and so may a thread to which a page has been opened.
    if (!access.write || approximate)
      parts_.results.ReadBack(range, op.site, /*is_certain=*/!approximate);
    if (access.write) memory.contents.Forget(range);
    return range;
  };
  if (access.atomic != log::HostAccess::kPlain) {
    parts_.sites.Doubt(op.site, "the type of the atomic, and the use of its result, are not seen");
    return add(access.address, access.size, true);
  }
  const Range certain = add(access.address, access.size, false);
  if (access.open_size == 0) return certain;
  parts_.sites.Doubt(op.site,
                     "the bytes that follow the host's first one were not seen one by one");
  return add(access.open_address, access.open_size, true);
}

bool HostAccesses::FollowKernelFlag(const Caller& caller, const log::Record& read) {
  const auto access = read.As<log::HostAccess>();
  const auto found = kernel_flags_.find(access.address);
  if (found == kernel_flags_.end() || access.size > found->second.front().size) return false;
  std::deque<log::FlagPost>& posts = found->second;
  while (posts.size() > 1 && posts[1].time_ns <= read.header.time_ns) posts.pop_front();
  if (posts.front().time_ns > read.header.time_ns) return true;
  if (const auto await = parts_.flags.AwaitOf(
          {.serial = posts.front().serial, .strength = log::FlagStrength::kSystem})) {
    // It may not have looked at the value.
    parts_.streams.threads().Add(caller, {.action = *await, .incidental = true});
  }
  return true;
}

void HostAccesses::DoubtConversation(Task& task) {
  if (!lacks_keys_ || task.posts_to_host.empty()) return;
  std::set<uint64_t> flags;
  for (const log::FlagPost& post : task.posts_to_host) flags.insert(post.address);
  const bool signals_once = flags.size() == task.posts_to_host.size();
  if (signals_once && !task.waits_for_host) return;
  parts_.remarks.Gap(
      "the host may have used pinned memory unseen while {} ran, since this processor has no "
      "memory protection keys",
      task.ops.front().site);
  for (const log::FlagPost& post : task.posts_to_host) {
    maybe_polled_.emplace(post.time_ns, post.serial);
  }
  // Where the host's flags were not seen, its accesses of two rounds are logged as one.
  for (Op& part : task.parts) {
    for (Access& access : part.accesses) {
      if (access.buffer == BufferId{}) continue;
      access.approximate |= parts_.out.buffer(access.buffer).host_range.size() != 0;
    }
  }
}

void HostAccesses::FollowUnseenPolls(const Caller& caller, uint64_t time_ns) {
  while (!maybe_polled_.empty() && maybe_polled_.begin()->first <= time_ns) {
    const uint64_t serial = maybe_polled_.extract(maybe_polled_.begin()).mapped();
    const auto await =
        parts_.flags.AwaitOf({.serial = serial, .strength = log::FlagStrength::kSystem});
    if (await) parts_.streams.threads().Add(caller, {.action = *await, .observed = true});
  }
}

void HostAccesses::ForgetKernelFlags(Range bytes, uint64_t time_ns) {
  auto flag = kernel_flags_.lower_bound(bytes.begin);
  while (flag != kernel_flags_.end() && flag->first < bytes.end) {
    std::erase_if(flag->second, [&](const log::FlagPost& post) { return post.time_ns <= time_ns; });
    flag = flag->second.empty() ? kernel_flags_.erase(flag) : std::next(flag);
  }
}

void HostAccesses::FollowStreamFlags(const Caller& caller, const log::HostAccess& read) {
  if (read.reads == log::HostAccess::kSpin && stream_flags_.At(read.address) == nullptr) {
    // Any work that is queued may be what ended this spin, such as a kernel.
    Op any_work = {.join = parts_.streams.AllQueues(), .observed = true};
    if (!any_work.join.empty()) parts_.streams.threads().Add(caller, std::move(any_work));
  }
  const bool spun = read.flag != 0 && read.reads == log::HostAccess::kSpin;
  stream_flags_.ForEach(Range::Sized(read.address, read.size), [&](Range, EventId written) {
    parts_.streams.threads().Add(
        caller, {.action = capture::WaitEvent{written}, .incidental = spun, .observed = !spun});
  });
}

void HostAccesses::Apply(const HeldRecord& held) {
  const log::Record& record = held.record;
  auto access = record.As<log::HostAccess>();
  std::string_view tail = record.tail;
  const SiteId site = parts_.sites.At(access.pc, log::Take<uint64_t>(tail), NameOf(access));
  parts_.sites.SetRole(site, SiteRole::kHostAccess);
  const Caller caller = parts_.streams.threads().Enter(record.header.thread, site);
  FollowUnseenPolls(caller, record.header.time_ns);
  const bool reads = !access.write || access.atomic != log::HostAccess::kPlain;
  const bool polls_kernel = reads && FollowKernelFlag(caller, record);
  if (reads && !polls_kernel && !held.is_early_read) FollowStreamFlags(caller, access);
  // A poll for a value that is still to come synchronises, and is nobody's access.
  if (polls_kernel && !access.write &&
      kernel_flags_[access.address].back().time_ns > record.header.time_ns)
    access.size = 0;
  if (!reads) ForgetKernelFlags(Range::Sized(access.address, access.size), record.header.time_ns);
  Op op = {.site = site,
           .labels = {.step = parts_.annotations.LabelsOf(caller.thread).step},
           .origin = OriginOf(record)};
  const Range all = Touch(op, access);
  if (held.fate == HeldRecord::Fate::kOpen) {
    parts_.sites.Doubt(site, "its thread may have been spinning on the word");
    for (Access& part : op.accesses) part.approximate = true;
  }
  // A stream's value is polled before the data is read, and set after it is written.
  std::vector<Op> ops = parts_.values.HostAccess(
      access.write ? all : Range::Sized(access.address, access.size), access.write);
  // A spin synchronises, and is nobody's access.
  if (parts_.annotations.in_window() && !op.accesses.empty() &&
      access.reads != log::HostAccess::kSpin) {
    ops.insert(access.write ? ops.begin() : ops.end(), std::move(op));
  }
  if (const auto signal = access.write ? parts_.flags.SignalOfHostWrite(record) : std::nullopt) {
    ops.push_back({.action = *signal});
  }
  for (Op& each : ops) parts_.streams.threads().Add(caller, std::move(each));
}

void HostAccesses::MarkStreamFlag(Range target, Op& op) {
  const Allocation* allocation = parts_.memory.space.At(target.begin);
  if (allocation == nullptr || allocation->memory == log::Memory::kDevice) return;
  if (target.size() > log::kMaxFlagBytes) return stream_flags_.Erase(target);
  const EventId* known = stream_flags_.At(target.begin);
  const EventId written = known != nullptr ? *known : parts_.out.NewEvent();
  stream_flags_.Assign(target, written);
  op.action = capture::RecordEvent{written};
}

void HostAccesses::CollectUnwatched(const Op& op) {
  for (const Access& access : op.accesses) {
    if (access.buffer == BufferId{}) continue;
    const Range range = parts_.out.buffer(access.buffer).host_range;
    uint64_t watched_bytes = 0;
    watched_.ForEach(range, [&](Range part, bool) { watched_bytes += part.size(); });
    if (watched_bytes == range.size()) continue;
    unwatched_.push_back({.mode = Mode::kWrite,
                          .buffer = access.buffer,
                          .offset_bytes = access.offset_bytes,
                          .size_bytes = access.size_bytes,
                          .dimensions = access.dimensions,
                          .approximate = true});
  }
}

void HostAccesses::SeeWork(const log::Record& record, Task& task) {
  if (probe_.watch == log::Probe::kOff || task.ops.empty() || !parts_.annotations.in_window())
    return;
  if (const auto target = AsynchronousTarget(record)) MarkStreamFlag(*target, task.ops.front());
  DoubtConversation(task);
  for (const log::FlagPost& post : task.posts_to_host) {
    std::deque<log::FlagPost>& posts = kernel_flags_[post.address];
    posts.insert(std::ranges::upper_bound(posts, post.time_ns, {}, &log::FlagPost::time_ns), post);
  }
  for (const Range flags : task.flags) {
    Op mark = {.site = task.ops.front().site};
    MarkStreamFlag(Range::Sized(flags.begin, 1), mark);
    const auto* record_event = std::get_if<capture::RecordEvent>(&mark.action);
    if (record_event == nullptr) continue;
    stream_flags_.Assign(flags, record_event->event);
    task.ops.push_back(std::move(mark));
  }
  if (probe_.watch != log::Probe::kListed) return;
  for (const Op& op : task.ops) CollectUnwatched(op);
  for (const Op& op : task.parts) CollectUnwatched(op);
  if (task.early) CollectUnwatched(*task.early);
}

void HostAccesses::DoubtUnwatched(const Caller& caller, const log::Record& record) {
  if (unwatched_.empty()) return;
  if (probe_.kind == log::Probe::kHip && watched_.empty()) {
    parts_.remarks.Note(
        "HIP's pinned memory is watched only on a processor with memory protection keys; "
        "--watch-host=off leaves the host's accesses out of the check");
  }
  const SiteId site = parts_.sites.Of(record, "unwatched host access");
  parts_.sites.SetRole(site, SiteRole::kHostAccess);
  parts_.sites.Doubt(
      site, "this memory cannot be watched, so the host may have used it before it waited");
  parts_.streams.threads().Add(caller, {.site = site, .accesses = std::exchange(unwatched_, {})});
}

}  // namespace racecheck::lower
