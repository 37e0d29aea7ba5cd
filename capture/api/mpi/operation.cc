#include "capture/api/mpi/operation.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

namespace racecheck::mpi {
namespace {

using log::Mpi;
using log::MpiPiece;

bool IsWrite(const MpiPiece& piece) { return piece.write != 0; }
bool IsRead(const MpiPiece& piece) { return piece.write == 0; }
bool IsAny(const MpiPiece&) { return true; }
bool IsNone(const MpiPiece&) { return false; }
bool IsApproximate(const MpiPiece& piece) { return piece.approximate != 0; }

// Nothing says when a window, say, is no longer in use. The verdict is incomplete anyway.
void OpenForGood(const char* address, std::size_t size) {
  static auto& mutex = *new std::mutex;
  static auto& open = *new std::map<std::pair<const char*, std::size_t>, probe::OpenHostMemory>;
  if (!probe::HasWatchedBytes(address, size)) return;
  const std::lock_guard lock(mutex);
  open.try_emplace({address, size}, address, size, probe::OpenHostMemory::Users::kAllThreads);
}

}  // namespace

Operation::Buffer& Operation::BufferOf(Word& argument) {
  const auto found = std::ranges::find(buffers_, &argument, &Buffer::argument);
  return found != buffers_.end() ? *found : buffers_.emplace_back(Buffer{&argument, argument});
}

void Operation::Reads(Word& buffer, const Layout& layout) {
  Layout& all = BufferOf(buffer).layout;
  all.insert(all.end(), layout.begin(), layout.end());
}

void Operation::Writes(Word& buffer, Layout layout) {
  for (MpiPiece& piece : layout) piece.write = 1;
  Reads(buffer, layout);
}

void Operation::WritesUpTo(Word& buffer, Word type, std::int64_t count) {
  Writes(buffer, Items(library_, type, count));
  message_type_ = type;
}

void Operation::Address(std::shared_ptr<const Communicator> communicator) {
  record_.channel = communicator->name;
  record_.rank = communicator->world_rank;
  communicator_ = std::move(communicator);
}

log::MpiEnvelope Operation::EnvelopeOf(int peer, int tag) const {
  const std::vector<int>& peers = communicator_->peers;
  if (peer == library_.abi().any_source) return {log::MpiEnvelope::kAny, tag};
  return {peer >= 0 && std::cmp_less(peer, peers.size()) ? peers[peer] : kUndefined, tag};
}

void Operation::Sends(std::shared_ptr<const Communicator> communicator, int target, int tag) {
  Address(std::move(communicator));
  Set(Mpi::kSends);
  record_.to = EnvelopeOf(target, tag);
}

void Operation::Receives(std::shared_ptr<const Communicator> communicator, int source, int tag) {
  static_assert(kAnyTag == log::MpiEnvelope::kAny);
  Address(std::move(communicator));
  Set(Mpi::kReceives);
  record_.from = EnvelopeOf(source, tag);
}

std::uint64_t Operation::Joins(const Communicator& communicator) {
  Set(Mpi::kCollective);
  record_.rank = communicator.rank;
  record_.ranks = communicator.size;
  record_.channel = NameNextCollective(communicator);
  return record_.channel;
}

void Operation::Detach() {
  Set(Mpi::kLasts);
  if (record_.what == Mpi::kUnmodelled) return;
  for (Buffer& buffer : buffers_) {
    const Bounds bounds = BoundsOf(buffer.layout);
    if (bounds.size() == 0) continue;
    if (!probe::HasWatchedBytes(At<char>(buffer.address + bounds.begin), bounds.size())) continue;
    // The bytes between approximate pieces are not ours to copy, nor is all of MPI_BOTTOM's span.
    if (buffer.address == 0 || std::ranges::any_of(buffer.layout, IsApproximate)) {
      Set(Mpi::kUnwatched);
      continue;
    }
    buffer.copy = std::make_unique_for_overwrite<Page[]>(bounds.size() / sizeof(Page) + 1);
    *buffer.argument = probe::Word(buffer.copy.get()) - bounds.begin;
  }
}

bool Operation::needs_delivery() const {
  return !open_pages_.empty() ||
         std::ranges::any_of(buffers_, [](const Buffer& buffer) { return buffer.copy != nullptr; });
}

void Operation::Log(probe::Call& call, Mpi record, bool (*keep)(const MpiPiece&)) {
  Layout pieces;
  for (const Buffer& buffer : buffers_) {
    for (MpiPiece piece : buffer.layout) {
      piece.address += buffer.address;
      if (keep(piece)) pieces.push_back(piece);
    }
  }
  record.pieces = pieces.size();
  if (probe::IsInHostFunction()) record.flags |= Mpi::kInHostFunction;
  call.Log(record, {probe::BytesOf(pieces),
                    record.what == Mpi::kStart ? probe::BytesOf(sources_) : std::string_view()});
}

void Operation::Start(probe::Call& call) {
  const bool is_modelled = record_.what != Mpi::kUnmodelled;
  is_active_ = is_modelled;
  record_.operation = probe::NewId();
  // Each run of a persistent collective is a call of its own.
  if ((record_.flags & Mpi::kCollective) != 0) ++record_.channel;
  // A blocking call writes only once its data has come.
  Log(call, record_, !is_modelled || (record_.flags & Mpi::kLasts) != 0 ? IsAny : IsRead);

  for (const Buffer& buffer : buffers_) {
    const Bounds bounds = BoundsOf(buffer.layout);
    const char* first = At<char>(buffer.address + bounds.begin);
    if (!is_modelled) {
      OpenForGood(first, bounds.size());
    } else if (buffer.copy != nullptr) {
      // What is to be written too, since a short message leaves the rest as it was.
      const probe::OpenHostMemory open(first, bounds.size());
      const Word copy = probe::Word(buffer.copy.get()) - bounds.begin;
      for (const MpiPiece& piece : buffer.layout) Copy(piece, buffer.address, copy);
    } else if (probe::HasWatchedBytes(first, bounds.size())) {
      open_pages_.emplace_back(first, bounds.size(), probe::OpenHostMemory::Users::kAllThreads);
    }
  }
}

void Operation::Deliver() {
  open_pages_.clear();
  for (const Buffer& buffer : buffers_) {
    if (buffer.copy == nullptr) continue;
    const Bounds bounds = BoundsOf(buffer.layout);
    const probe::OpenHostMemory open(At<char>(buffer.address + bounds.begin), bounds.size());
    const Word copy = probe::Word(buffer.copy.get()) - bounds.begin;
    for (const MpiPiece& piece : buffer.layout) {
      if (IsWrite(piece)) Copy(piece, copy, buffer.address);
    }
  }
}

// The reads have been logged, and the receive's buffer is the last.
void Operation::ShortenToMessage(Word status) {
  Layout& layout = buffers_.back().layout;
  if (layout.empty()) return;
  const int count = library_.Get("PMPI_Get_count", status, message_type_);
  if (count != kUndefined) layout = Items(library_, message_type_, count);
  for (MpiPiece& piece : layout) {
    piece.write = 1;
    if (count == kUndefined) piece.approximate = 1;
  }
}

void Operation::Complete(probe::Call& call, Word status, std::uint32_t flags) {
  if (!std::exchange(is_active_, false)) return;
  if ((flags & Mpi::kAbandoned) == 0) Deliver();
  Mpi record = {.operation = record_.operation, .what = Mpi::kComplete, .flags = flags};
  const bool has_status = status != 0 && flags == 0;
  const bool lasted = (record_.flags & Mpi::kLasts) != 0;
  record.from = record_.from;
  if (has_status && receives()) {
    const int* source_and_tag = At<int>(status + library_.abi().source_offset);
    const log::MpiEnvelope came = EnvelopeOf(source_and_tag[0], source_and_tag[1]);
    if (record.from.peer == log::MpiEnvelope::kAny) record.from.peer = came.peer;
    if (record.from.tag == log::MpiEnvelope::kAny) record.from.tag = came.tag;
  }
  if (has_status && was_cancelled_ && library_.Get("PMPI_Test_cancelled", status) != 0) {
    record.flags |= Mpi::kFailed;
  }
  was_cancelled_ = false;
  if (has_status && !lasted && message_type_ != 0) ShortenToMessage(status);
  Log(call, record, lasted || flags != 0 ? IsNone : IsWrite);
}

}  // namespace racecheck::mpi
