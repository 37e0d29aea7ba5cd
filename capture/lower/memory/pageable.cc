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

void Pageable::Claim(Access access, bool is_used_late) {
  const Range hull = Normalize(access);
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
  if (!annotations_.in_window() || (!facts_.has_threads && pieces_.empty())) return;
  Op op;
  for (const Access& side : {reads_late ? Access{} : Source(copy), Target(copy)}) {
    Claim(side, /*is_used_late=*/false);
    Touch(side, op);
  }
  if (!op.accesses.empty()) threads_.Add(caller, std::move(op));
}

void Pageable::Reserve(const Work& work) {
  if (work.type() != log::Type::kCopy) return;
  for (const log::Record& record : work.records) {
    Claim(Source(record.As<log::Copy>()), /*is_used_late=*/true);
    Claim(Target(record.As<log::Copy>()), /*is_used_late=*/true);
  }
}

std::vector<Op> Pageable::Free(Range block) {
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
