#include "trace/open/storage.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/scratch.h"
#include "common/status.h"

namespace racecheck::trace {
namespace {

absl::Status SystemError(const std::string& what) {
  return absl::UnavailableError(absl::StrCat(what, ": ", std::generic_category().message(errno)));
}

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

// For a file that is known to hold `size` bytes.
absl::StatusOr<size_t> ReadWithin(const Descriptor& file, uint64_t size, uint64_t offset,
                                  std::span<char> into) {
  if (offset >= size) return 0;
  const size_t wanted = std::min<uint64_t>(into.size(), size - offset);
  const ssize_t got =
      TEMP_FAILURE_RETRY(pread(file.get(), into.data(), wanted, static_cast<off_t>(offset)));
  if (got < 0) return SystemError("cannot read");
  if (got == 0) return absl::DataLossError("the file shrank while it was being read");
  return got;
}

class Memory final : public Storage {
 public:
  explicit Memory(std::string bytes) : bytes_(std::move(bytes)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> into) override {
    return bytes_.copy(into.data(), into.size(), offset);
  }

 private:
  const std::string bytes_;
};

class RegularFile final : public Storage {
 public:
  RegularFile(Descriptor file, uint64_t size) : file_(std::move(file)), size_(size) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> into) override {
    return ReadWithin(file_, size_, offset, into);
  }

 private:
  const Descriptor file_;
  const uint64_t size_;
};

class SpooledPipe final : public Storage {
 public:
  explicit SpooledPipe(Descriptor pipe) : pipe_(std::move(pipe)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> into) override {
    const std::lock_guard lock(mutex_);
    if (offset < head_.size()) return head_.copy(into.data(), into.size(), offset);
    if (offset < taken_) {
      RETURN_IF_ERROR(spool_status_);
      return ReadWithin(spool_, taken_ - head_.size(), offset - head_.size(), into);
    }
    if (ended_) return 0;
    ASSIGN_OR_RETURN(const size_t got, ReadPipe(into));
    ended_ = got == 0;
    Keep({into.data(), got});
    return got;
  }

 private:
  // A short trace, or a look at a header, needs no disk.
  static constexpr size_t kHeadBytes = size_t{128} << 10;

  absl::StatusOr<size_t> ReadPipe(std::span<char> into) const {
    while (true) {
      const ssize_t got = TEMP_FAILURE_RETRY(read(pipe_.get(), into.data(), into.size()));
      if (got >= 0) return got;
      if (errno != EAGAIN) return SystemError("cannot read");
      pollfd readable{.fd = pipe_.get(), .events = POLLIN};
      poll(&readable, 1, -1);
    }
  }

  void Keep(std::string_view bytes) {
    taken_ += bytes.size();
    if (head_.size() < kHeadBytes) {
      head_ += bytes;
    } else if (spool_status_.ok() && !bytes.empty()) {
      spool_status_ = Spool(bytes);
      if (!spool_status_.ok()) spool_ = Descriptor();  // Gives a full disk its space back.
    }
  }

  absl::Status Spool(std::string_view bytes) {
    if (spool_.get() < 0) {
      std::string path = SpoolFolder() + "/racecheck-XXXXXX";
      spool_ = Descriptor(mkostemp(path.data(), O_CLOEXEC));
      if (spool_.get() < 0) return SpoolError();
      unlink(path.c_str());
    }
    while (!bytes.empty()) {
      const ssize_t put = TEMP_FAILURE_RETRY(write(spool_.get(), bytes.data(), bytes.size()));
      if (put < 0) return SpoolError();
      bytes.remove_prefix(put);
    }
    return absl::OkStatus();
  }

  // /tmp is often memory.
  static std::string SpoolFolder() { return TemporaryFolder("/var/tmp"); }

  static absl::Status SpoolError() {
    const std::string cause = std::generic_category().message(errno);
    return absl::UnavailableError(absl::StrCat("must be read twice, but no copy could be kept in ",
                                               SpoolFolder(), " (set TMPDIR): ", cause));
  }

  const Descriptor pipe_;
  std::mutex mutex_;
  uint64_t taken_ = 0;  // From the pipe: `head_`, then `spool_`.
  bool ended_ = false;
  std::string head_;
  Descriptor spool_;
  absl::Status spool_status_;
};

}  // namespace

std::unique_ptr<Storage> MemoryStorage(std::string bytes) {
  return std::make_unique<Memory>(std::move(bytes));
}

absl::StatusOr<std::unique_ptr<Storage>> DescriptorStorage(int descriptor) {
  Descriptor file(descriptor);
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemError("cannot read");
  if (S_ISREG(info.st_mode) && lseek(descriptor, 0, SEEK_CUR) == 0) {
    return std::make_unique<RegularFile>(std::move(file), info.st_size);
  }
  return std::make_unique<SpooledPipe>(std::move(file));
}

}  // namespace racecheck::trace
