#include "virtual/device/collectives/ranks.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "capture/log/environment.h"
#include "common/dcheck.h"
#include "virtual/device/pages.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr Size kLargestPipe = 1 << 20;
constexpr Size kSmallestPipe = 1 << 14;
constexpr Size kBytesOfAllCollectivePipes = 1 << 26;

// A rank holds the lock on its own byte of the file, which the system takes back when it ends.
struct flock LockOf(int rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

// For a file that some rank may never join. `racecheck run` clears its own folder of those.
void RemoveAtExit(const std::string& path) {
  static auto& makers = *new std::map<std::string, pid_t>;
  if (log::MeetingDirectory() != nullptr) return;
  if (makers.empty()) {
    std::atexit([] {
      for (const auto& [file, maker] : makers) {
        if (maker == getpid()) unlink(file.c_str());
      }
    });
  }
  makers[path] = getpid();
}

}  // namespace

std::string PathToMeetAt(const std::string& name) {
  const char* directory = log::MeetingDirectory();
  return std::string(directory != nullptr ? directory : P_tmpdir) + "/" + name;
}

Pipe::Pipe(std::shared_ptr<void> pages, Size bytes)
    : counts_(std::static_pointer_cast<Counts>(std::move(pages))),
      capacity_(bytes - sizeof(Counts)) {}

Size Pipe::readable() const { return counts_->written - counts_->read; }

void Pipe::Write(const void* from, Size size) {
  DCHECK(size <= writable());
  const Size start = counts_->written % capacity_;
  const Size first = std::min(size, capacity_ - start);
  std::memcpy(ring() + start, from, first);
  std::memcpy(ring(), static_cast<const char*>(from) + first, size - first);
  counts_->written += size;
}

void Pipe::Read(void* to, Size size) {
  DCHECK(size <= readable());
  if (to != nullptr) {
    const Size start = counts_->read % capacity_;
    const Size first = std::min(size, capacity_ - start);
    std::memcpy(to, ring() + start, first);
    std::memcpy(static_cast<char*>(to) + first, ring(), size - first);
  }
  counts_->read += size;
}

Rank::Rank(const std::string& name, int ranks, int number)
    : ranks_(ranks),
      number_(number),
      outgoing_(Size{2} * ranks),
      incoming_(Size{2} * ranks),
      in_use_(Size{3} * ranks) {
  // Ranks that disagree on their count would lay the file out differently.
  const std::string path = PathToMeetAt(name + "-of-" + std::to_string(ranks));
  file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  const struct flock lock = LockOf(number);
  if (file_ < 0) return;
  if (fcntl(file_, F_OFD_SETLK, &lock) == 0)
    roll_ = std::static_pointer_cast<Roll>(Map(0, RollBytes()));
  if (roll_ && flags()[number].exchange(true)) roll_.reset();
  if (roll_ && ++roll_->joined == ranks) {
    unlink(path.c_str());
  } else {
    RemoveAtExit(path);
  }
}

Rank::~Rank() {
  if (file_ >= 0) close(file_);
}

Size Rank::RollBytes() const { return RoundUp(sizeof(Roll) + ranks_, kPageBytes); }

// Claiming the room first turns a full disk into a refusal, and not a signal.
std::shared_ptr<void> Rank::Map(Size offset, Size bytes) const {
  const auto start = static_cast<off_t>(offset);
  if (posix_fallocate(file_, start, static_cast<off_t>(bytes)) != 0) return nullptr;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, start);
  if (pages == MAP_FAILED) return nullptr;
  return {pages, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

Pipe* Rank::Open(int from, int to, Traffic traffic, std::vector<Pipe>& pipes) const {
  const Size of_sends = traffic == Traffic::kCollective ? 0 : 1;
  Pipe& pipe = pipes[Size{2} * (from == number_ ? to : from) + of_sends];
  if (pipe.is_open()) return &pipe;
  const Size share = RoundUp(kBytesOfAllCollectivePipes / ranks_ / ranks_, kPageBytes);
  const Size bytes = std::clamp(share, kSmallestPipe, kLargestPipe);
  const Size index = (of_sends * ranks_ + from) * ranks_ + to;
  pipe = Pipe(Map(RollBytes() + index * bytes, bytes), bytes);
  return pipe.is_open() ? &pipe : nullptr;
}

bool Rank::HasJoined(int peer) const { return flags()[peer]; }

bool Rank::HasLeft(int peer) const {
  struct flock lock = LockOf(peer);
  return peer != number_ && HasJoined(peer) && fcntl(file_, F_OFD_GETLK, &lock) == 0 &&
         lock.l_type == F_UNLCK;
}

std::atomic<bool>& Rank::InUse(Traffic traffic, int peer) {
  return in_use_[traffic == Traffic::kCollective ? 0 : static_cast<Size>(traffic) * ranks_ + peer];
}

void Rank::Break() {
  if (roll_ && !is_aborted_) roll_->is_broken = 1;
}

const char* Rank::Trouble() const {
  if (!roll_) return "its rank was taken, or could not use the file through which ranks meet";
  if (is_aborted_) return "its communicator was aborted";
  return roll_->is_broken != 0 ? "a call of its communicator was given up" : nullptr;
}

}  // namespace racecheck::virtual_gpu
