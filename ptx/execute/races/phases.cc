#include "ptx/execute/races/phases.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <tuple>
#include <utility>

#include "common/dcheck.h"
#include "ptx/execute/fold.h"
#include "ptx/execute/races/wording.h"

namespace racecheck::execute {
namespace {

using Mode = AccessKind::Mode;

// In clocks, each write of a flag and each wait is an agent, so that they pass on as any order
// does.
constexpr Agent kFirstPost = Agent{1} << 62;
constexpr Agent kFirstWait = Agent{1} << 63;

constexpr size_t kMostPosts = 1 << 11;
// With those that posts add, neither makes its vector double again.
constexpr size_t kMostPieces = (1 << 19) - kMostPosts - 1;
constexpr size_t kMostSegments = (1 << 16) - kMostPosts - 1;
constexpr size_t kMostWaits = 1 << 12;
constexpr size_t kMostTies = 1 << 19;
constexpr size_t kMostPhases = 1 << 12;
// A kernel with only relaxed atomics that writes more than this is counting, and not signalling.
constexpr uint32_t kMostWritesOfACounter = 1 << 8;

uint64_t NowNs() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count();
}

// Whether a wait would also have ended before the launch began that wrote its value. So it is with
// locks that a launch leaves as it found them, when another stream uses them too.
bool MayComeFirst(const std::vector<FlagWrite>& history, const FlagAccess& access) {
  if (!access.leads_alike || history.back().origin == FlagWrite::Origin::kSameStream) return false;
  const uint64_t launch = history.back().serial / kMostFlagWrites;
  const auto older = history | std::views::reverse;
  const auto found = std::ranges::find_if(
      older, [&](const FlagWrite& write) { return write.serial / kMostFlagWrites != launch; });
  return found != older.end() && access.leads_alike(found->value);
}

}  // namespace

bool Phases::tells_of_writes() const {
  const bool only_counts = !program_.has_fences && !program_.has_strong_transfers;
  return writes_ < (only_counts ? kMostWritesOfACounter : kMostFlagWrites);
}

void Phases::Lock() {
  device_.LockFlags();
  locked_at_ns_ = NowNs();
}

void Phases::Abandon() {
  is_cut_ = false;
  segments_ = std::vector<Segment>();
  pieces_ = std::vector<Piece>();
  published_ = std::vector<Publication>();
}

uint32_t Phases::AddSegment(const Viewpoint& view, Time now) {
  const Knowledge& known = view.strand.knowledge;
  segments_.push_back({view.block, view.warp, now, view.epoch(), known.ordered, known.reached});
  return segments_.size() - 1;
}

void Phases::Record(const Viewpoint& view, Time now, const Op* op, uint32_t kind, Range bytes) {
  if (pieces_.size() > kMostPieces || segments_.size() > kMostSegments) Abandon();
  if (!is_cut_) return;
  uint32_t& segment = view.strand.segment;
  const Knowledge& known = view.strand.knowledge;
  const ByScope observed = program_.access_kinds[kind].is_data ? known.observed : ByScope();
  const auto is_current = [&](const Segment& last) {
    return last.block == view.block && last.warp == view.warp && last.time >= view.since() &&
           last.ordered == known.ordered && last.reached == known.reached &&
           last.observed == observed && !last.post;
  };
  if (segment >= segments_.size() || !is_current(segments_[segment])) {
    segment = AddSegment(view, now);
    segments_.back().observed = observed;
  }
  const auto index = static_cast<uint32_t>(op - program_.ops.data());
  // A warp that polls several flags comes back to each.
  const bool is_weak = !program_.access_kinds[kind].is_strong();
  for (Piece& piece : pieces_ | std::views::reverse | std::views::take(is_weak ? 1 : kLanes)) {
    if (piece.segment != segment || piece.op != index || piece.kind != kind) break;
    if (piece.bytes.Contains(bytes)) return;
    if (!is_weak || piece.bytes.end != bytes.begin) continue;
    piece.bytes.end = bytes.end;
    return;
  }
  pieces_.push_back({bytes, segment, index, kind});
}

Clock Phases::ClockOf(const Wait& wait) {
  Clock unknown;
  Clock& clock =
      wait.serial == 0 ? unknown : awaited_[{wait.serial, wait.strength, wait.is_observed}];
  if (!clock.empty()) return clock;
  clock.Raise(kFirstWait + waits_.size(), 1);
  waits_.push_back(wait);
  return clock;
}

void Phases::Await(Knowledge& known, const FlagAccess& access, const FlagWrite& write) {
  known.reached.Join(ClockOf({write.serial, FlagStrength::kReached}));
  const bool is_near = write.origin == FlagWrite::Origin::kSameDevice;
  Learn(known, access.kind, is_near ? Scope::kDevice : Scope::kSystem,
        ClockOf({write.serial, is_near ? FlagStrength::kDevice : FlagStrength::kSystem}));
}

void Phases::AwaitWholeWork(Knowledge& known, const FlagWrite& write, bool is_wait) {
  for (Wait wait : WaitsForWholeWork(write)) {
    wait.is_observed |= !is_wait;
    known.reached.Join(ClockOf(wait));
  }
}

void Phases::Read(const Viewpoint& view, const FlagAccess& access) {
  if (waits_.size() > kMostWaits) Abandon();
  const AccessKind& kind = access.kind;
  // With no fence, a ticket orders nothing that a program could rely on.
  if (!is_cut_ || (kind.is_ticket() && access.writes() && !program_.has_fences)) return;
  Knowledge& known = view.strand.knowledge;
  auto& [last_value, has_ever_changed, unknown_writer] =
      polled_.try_emplace(access.address, Polled{access.before}).first->second;
  const bool has_changed = std::exchange(last_value, access.before) != access.before;
  has_ever_changed |= has_changed;
  const bool is_poll = access.leads_alike || kind.strength == AccessKind::Strength::kOrdered ||
                       access.is_update() ||
                       (!kind.is_data && (access.is_in_waiting_loop || has_changed));

  std::vector<FlagWrite> history =
      HistoryAsRead(device_.HistoryOf(access.address), access.before, access.size);
  const size_t count = history.size();
  while (history.size() > 1 && access.leads_alike && access.leads_alike(history.end()[-2].value)) {
    history.pop_back();
  }
  const FlagWrite& last = history.back();
  const bool is_by_flag = last.serial != 0 && last.writer == FlagWrite::Writer::kStrongAccess;
  // The compiler may have moved a loop's first poll out of it.
  const bool is_wait = !access.writes() && (access.is_in_waiting_loop ||
                                            (access.leads_alike && program_.has_waiting_loops));
  // Copies and fills mostly set a kernel's words up, and it must follow those by other means.
  const bool waits_for_work = is_wait && last.serial != 0 && !is_by_flag;
  const bool needs_no_write = (history.size() < count && !is_by_flag && !waits_for_work) ||
                              (!has_ever_changed && MayComeFirst(history, access));
  if (needs_no_write) {
    flags_.insert(access.address);
    return;
  }
  if (waits_for_work) {
    flags_.insert(access.address);
    return AwaitWholeWork(known, last, /*is_wait=*/true);
  }
  if (is_by_flag) {
    if (is_poll) flags_.insert(access.address);
    for (const FlagWrite& write : WritesToFollow(history)) Await(known, access, write);
    return;
  }
  // No strong access has written the value. A flag that starts at zero needs no writer.
  if (!is_poll || kind.is_ticket() ||
      (!has_changed && access.before == 0 && unknown_writer.empty())) {
    return;
  }
  if (has_changed || is_wait || device_.ExtentAt(access.address).is_on_host) {
    flags_.insert(access.address);
  }
  if (last.serial != 0) return AwaitWholeWork(known, last, /*is_wait=*/false);
  if (has_changed || unknown_writer.empty()) {
    unknown_writer = ClockOf({.address = access.address, .time_ns = NowNs()});
  }
  known.reached.Join(unknown_writer);
}

void Phases::Write(const Viewpoint& view, Time now, const Op* op, uint32_t kind,
                   const FlagAccess& access, Publication* published) {
  const uint64_t serial = device_.NoteFlagWrite(
      access.address, access.before, {.value = access.after, .is_update = access.is_update()});
  if (++writes_ > kMostPosts || !tells_of_writes()) Abandon();
  if (!is_cut_) return;
  DCHECK(published != nullptr);
  polled_[access.address] = {access.after, /*has_ever_changed=*/true};
  const bool is_on_host = device_.ExtentAt(access.address).is_on_host;
  const bool is_meant_as_flag =
      access.kind.strength == AccessKind::Strength::kOrdered || !published->offered.empty();
  const uint32_t post = posts_.size();
  posts_.push_back({serial, Range::Sized(access.address, access.size),
                    is_on_host && is_meant_as_flag ? locked_at_ns_ : 0});
  published->reached.Raise(kFirstPost + post, 1);
  published_.push_back(*published);
  // Two launches that draw tickets from one counter race for them, so those stay where they were.
  if (access.kind.is_ticket()) return;
  const uint32_t segment = AddSegment(view, now);
  segments_.back().post = post;
  --segments_.back().epoch;  // The write has ended its own.
  pieces_.push_back(
      {posts_.back().bytes, segment, static_cast<uint32_t>(op - program_.ops.data()), kind});
}

std::vector<Phases::Ties> Phases::FindTies() const {
  std::vector<Ties> ties(2 * segments_.size());
  std::map<uint32_t, std::vector<size_t>> by_block;
  size_t work = 0;
  for (size_t i = 0; i < segments_.size() && work < kMostTies; ++i) {
    std::set<uint32_t> waits;
    const auto add = [&](const Clock& clock) {
      clock.ForEachFrom(kFirstWait, [&](Agent wait) { waits.insert(wait - kFirstWait); });
    };
    add(segments_[i].ordered);
    add(segments_[i].reached);
    for (const Scope scope : kScopes) add(segments_[i].observed[scope]);
    ties[2 * i].waits = ties[2 * i + 1].waits = {waits.begin(), waits.end()};
    work += waits.size();
    by_block[segments_[i].block].push_back(i);
  }
  for (uint32_t post = 0; post < posts_.size(); ++post) {
    const Publication& published = published_[post];
    for (const auto& [block, members] : by_block) {
      if (++work > kMostTies) return {};
      if (published.reached.Of(AgentOf(block, kSlotOfAllWarps)) == 0) continue;
      work += members.size();
      for (const size_t i : members) {
        const Segment& segment = segments_[i];
        const auto is_in = [&](const Clock& clock) {
          return Covers(clock, segment.block, segment.warp, segment.epoch);
        };
        if (!is_in(published.reached)) continue;
        ties[2 * i].posts.emplace_back(post, FlagStrength::kReached);
        Ties& of_writes = ties[2 * i + 1];
        if (segment.post && published.reached.Of(kFirstPost + *segment.post) != 0) {
          of_writes.posts.emplace_back(post, FlagStrength::kReached);
        } else if (is_in(published.to_system)) {
          of_writes.posts.emplace_back(post, FlagStrength::kSystem);
        } else {
          if (is_in(published.to_all)) of_writes.posts.emplace_back(post, FlagStrength::kDevice);
          of_writes.lacks_release = true;
        }
      }
    }
  }
  return work < kMostTies ? ties : std::vector<Ties>();
}

std::vector<Touched> Phases::Fold(std::vector<Piece> pieces) const {
  std::ranges::sort(pieces, {}, [](const Piece& p) { return std::pair(p.kind, p.bytes.begin); });
  std::vector<Touched> all;
  for (auto piece = pieces.begin(); piece != pieces.end();) {
    const uint32_t kind = piece->kind;
    Folder folder(device_, /*gap=*/0);
    for (uint64_t end = 0; piece != pieces.end() && piece->kind == kind; ++piece) {
      if (piece->bytes.end <= end) continue;
      folder.Add({std::max(piece->bytes.begin, end), piece->bytes.end});
      end = piece->bytes.end;
    }
    all.push_back({program_.access_kinds[kind], std::move(folder).Finish()});
  }
  return all;
}

std::optional<Choreography> Phases::Finish(const Locator& locate) {
  if (!is_cut_) return std::nullopt;
  if (waits_.empty() && posts_.empty()) return Choreography();
  const std::vector<Ties> ties = FindTies();
  if (ties.empty()) return std::nullopt;
  std::map<Ties, uint32_t> distinct;
  std::vector<uint32_t> numbers;
  numbers.reserve(ties.size());
  for (const Ties& each : ties)
    numbers.push_back(distinct.emplace(each, distinct.size()).first->second);

  // A report names a line, so each has phases of its own.
  std::map<std::tuple<uint32_t, std::string_view, uint32_t>, std::vector<Piece>> phases;
  const auto index_of = [&](const Piece& piece) {
    return 2 * piece.segment + (program_.access_kinds[piece.kind].mode != Mode::kRead);
  };
  for (const Piece& piece : pieces_) {
    const AccessKind& kind = program_.access_kinds[piece.kind];
    if (kind.mode == Mode::kRead && kind.is_strong() && flags_.contains(piece.bytes.begin))
      continue;
    const auto [file, line] = program_.lines[piece.op];
    phases[{numbers[index_of(piece)], file, line}].push_back(piece);
  }
  if (phases.size() > kMostPhases) return std::nullopt;

  Choreography all = {waits_, posts_};
  for (auto& [key, pieces] : phases) {
    const Piece first = pieces.front();
    const Segment& segment = segments_[first.segment];
    const Ties& own = ties[index_of(first)];
    const auto count = [&](bool is_loose) {
      return std::ranges::count_if(own.waits, [&](uint32_t wait) {
        return waits_[wait].serial != 0 &&
               (waits_[wait].strength == FlagStrength::kReached) == is_loose;
      });
    };
    all.phases.push_back({locate(segment.block, segment.warp, first.op),
                          DescribePhase(count(true) > count(false), own.lacks_release), own.waits,
                          own.posts, Fold(std::move(pieces))});
  }
  return all;
}

}  // namespace racecheck::execute
