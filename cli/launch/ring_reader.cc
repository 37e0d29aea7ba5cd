#include "cli/launch/ring_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "capture/log/records.h"
#include "common/dcheck.h"
#include "trace/write/sink.h"

namespace racecheck::cli {
namespace {

// Small, since one record that is held on to keeps its whole chunk.
constexpr uint64_t kChunkBytes = 16 << 10;
constexpr uint64_t kMappedBytes = log::kRingStart + log::kRingBytes;

}  // namespace

std::unique_ptr<RingReader> RingReader::Open(const std::filesystem::path& ring,
                                             std::filesystem::path copy) {
  const int file = open(ring.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  uint64_t magic = 0;
  void* bytes = MAP_FAILED;
  if (pread(file, &magic, sizeof magic, 0) == sizeof magic && magic == log::kMagic) {
    bytes = mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  if (bytes == MAP_FAILED) return nullptr;
  return std::make_unique<RingReader>(*static_cast<log::RingHeader*>(bytes), std::move(copy));
}

RingReader::RingReader(log::RingHeader& header, std::filesystem::path copy)
    : header_(header), process_{.log = std::move(copy)} {
  // Until it is sealed, the copy is as long as its file.
  const log::FileHeader unsealed = {.length = UINT64_MAX};
  Copy({reinterpret_cast<const char*>(&unsealed), sizeof unsealed});
}

RingReader::~RingReader() { munmap(&header_, kMappedBytes); }

uint64_t RingReader::Length() const {
  const uint64_t length = std::atomic_ref(header_.file.length).load(std::memory_order_acquire);
  return std::clamp(length, fetched_, fetched_ + log::kRingBytes);
}

void RingReader::Copy(std::string_view bytes) {
  if (process_.log.empty() || !copy_status_.ok()) return;
  // A run can have more logs than a process may have descriptors.
  const int file = open(process_.log.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  const int error = file < 0 ? errno : trace::DescriptorSink(file)(bytes).value();
  if (file >= 0) close(file);
  if (error != 0) copy_status_ = absl::ErrnoToStatus(error, process_.log.string());
}

bool RingReader::Fetch(uint64_t wanted) {
  uint64_t count = std::min(Length() - fetched_, std::max(kChunkBytes, wanted) - rest_.size());
  if (count == 0) return false;
  // A long record grows in place.
  if (chunk_ == nullptr || rest_.size() != chunk_->size()) {
    auto next = std::make_shared<std::string>();
    next->reserve(rest_.size() + count);
    next->append(rest_);
    chunk_ = std::move(next);
  }
  const size_t old_size = chunk_->size();
  while (count > 0) {
    const uint64_t stretch = log::StretchInRing(fetched_, count);
    chunk_->append(reinterpret_cast<const char*>(&header_) + log::PlaceInRing(fetched_), stretch);
    fetched_ += stretch;
    count -= stretch;
  }
  header_.read.store(fetched_, std::memory_order_release);
  rest_ = *chunk_;
  Copy(rest_.substr(old_size));
  return true;
}

const log::Record* RingReader::Peek() {
  while (!next_ && !process_.is_damaged) {
    const uint64_t frame = log::FrameBytes(log::Record{.body = rest_}.As<log::RecordHeader>().size);
    if (rest_.size() < frame) {
      if (!Fetch(frame)) return nullptr;
      continue;
    }
    next_ = log::ReadRecord(rest_, offset_);
    process_.is_damaged = !next_;
    if (!next_) break;
    next_->owner = chunk_;
    rest_.remove_prefix(frame);
    offset_ += frame;
  }
  if (next_) return &*next_;
  header_.read.store(fetched_ = Length());  // The process must not wait for a reader in vain.
  return nullptr;
}

log::Record RingReader::Pop() {
  DCHECK(next_.has_value());
  if (next_->header.type == log::Type::kProcess) NameProcess(*next_, process_);
  return *std::exchange(next_, std::nullopt);
}

bool RingReader::lacks_records() const {
  const log::FileHeader& state = header_.file;
  return process_.is_damaged || (state.lost != 0 && state.has_gpu_calls != 0 && !next_);
}

LoggedProcess RingReader::Describe() const {
  LoggedProcess process = process_;
  process.state = header_.file;
  process.state.length = offset_;
  if (!copy_status_.ok()) process.log.clear();
  return process;
}

}  // namespace racecheck::cli
