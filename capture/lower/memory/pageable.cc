#include "capture/lower/memory/pageable.h"

#include <utility>

#include "capture/lower/memory/access.h"
#include "capture/lower/work/transfers.h"

namespace racecheck::lower {

Access Pageable::IfPageable(Access side) const {
  if (space_.At(side.offset_bytes, AddressSpace::Accessor::kCopy) != nullptr) side.size_bytes = 0;
  return side;
}

Access Pageable::Source(const log::Copy& copy) const {
  return IfPageable(SideOf(Mode::kRead, copy.from, copy));
}

Access Pageable::Target(const log::Copy& copy) const {
  return IfPageable(SideOf(Mode::kWrite, copy.to, copy));
}

void Pageable::Skip(uint32_t thread, Access access) {
  // So many ranges are widened to all of memory, which bounds their size.
  constexpr uint64_t kMostRanges = 1 << 16;
  const Range hull = Normalize(access);
  if (hull.size() == 0) return;
  last_skipped_ = threads_.Now(thread);
  RangeMap<bool>& skipped = access.mode == Mode::kRead ? skipped_reads_ : skipped_writes_;
  if (skipped.At(hull.begin) != nullptr && skipped.Around(hull.begin).Contains(hull)) return;
  skipped.Assign(hull, true);
  if (++skipped_ranges_ % kMostRanges != 0) return;
  for (RangeMap<bool>* each : {&skipped_reads_, &skipped_writes_}) {
    if (!each->empty()) each->Assign(kEverywhere, true);
  }
}

void Pageable::CheckAgainstSkipped(uint32_t thread, Range range, Mode mode) {
  if (skipped_ranges_ == 0 || threads_.Follows(thread, last_skipped_)) return;
  bool conflicts = false;
  const auto conflict = [&](Range, bool) { conflicts = true; };
  skipped_writes_.ForEach(range, conflict);
  if (mode != Mode::kRead) skipped_reads_.ForEach(range, conflict);
  if (!conflicts) return;
  remarks_.Gap(
      "a thread whose creation was not seen shares pageable memory with earlier copies of the "
      "first thread; start it with pthread_create or std::thread");
}

void Pageable::Claim(uint32_t thread, Access access, bool is_used_late) {
  const Range hull = Normalize(access);
  CheckAgainstSkipped(thread, hull, access.mode);
  std::vector<std::pair<Range, Piece>> parts;
  uint64_t next = hull.begin;
  const auto add_new_until = [&](uint64_t end) {
    if (next >= end) return;
    const Range range = {next, end};
    const BufferId buffer = out_.AddBuffer({{.given = "pageable memory"}, range.size()});
    parts.emplace_back(range, Piece{range, buffer, is_used_late});
  };
  pieces_.ForEach(hull, [&](Range part, Piece piece) {
    if (piece.freed) return;
    add_new_until(part.begin);
    next = part.end;
    if (is_used_late && !std::exchange(piece.is_used_late, true)) {
      parts.emplace_back(piece.range, piece);
    }
  });
  add_new_until(hull.end);
  for (const auto& [range, piece] : parts) pieces_.Assign(range, piece);
}

void Pageable::Touch(Access access, Op& op) const {
  if (!annotations_.in_window()) return;
  pieces_.ForEach(Normalize(access), [&](Range part, const Piece& piece) {
    AppendPart(access, part, piece.buffer, piece.range.begin, op.accesses);
  });
}

void Pageable::UseDuringCall(const Caller& caller, const log::Copy& copy, bool reads_late) {
  if (!annotations_.in_window()) return;
  const bool is_alone = !facts_.has_threads && pieces_.empty();
  Op op;
  for (const Access& side : {reads_late ? Access{} : Source(copy), Target(copy)}) {
    if (is_alone) {
      Skip(caller.thread, side);
      continue;
    }
    Claim(caller.thread, side, /*is_used_late=*/false);
    Touch(side, op);
  }
  if (!op.accesses.empty()) threads_.Add(caller, std::move(op));
}

void Pageable::Reserve(const Work& work) {
  if (work.type() != log::Type::kCopy) return;
  for (const log::Record& record : work.records) {
    Claim(record.header.thread, Source(record.As<log::Copy>()), /*is_used_late=*/true);
    Claim(record.header.thread, Target(record.As<log::Copy>()), /*is_used_late=*/true);
  }
}

std::vector<Op> Pageable::Free(Range block) {
  skipped_reads_.Erase(block);
  skipped_writes_.Erase(block);
  std::vector<Piece> ended;
  pieces_.ForEach(block, [&](Range, const Piece& piece) {
    if (!piece.freed) ended.push_back(piece);
  });
  std::vector<Op> frees;
  for (Piece& piece : ended) {
    piece.freed = true;
    if (piece.is_used_late) {
      pieces_.Assign(piece.range, piece);
      frees.push_back({.action = capture::Free{piece.buffer}});
    } else {
      pieces_.Erase(piece.range);
      out_.Release(piece.buffer);
    }
  }
  return frees;
}

}  // namespace racecheck::lower
