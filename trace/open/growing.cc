#include "trace/open/growing.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/status.h"
#include "trace/open/amendments.h"
#include "trace/open/binary_source.h"
#include "trace/open/byte_window.h"
#include "trace/open/storage.h"

namespace racecheck::trace {

class GrowingTrace::Bytes final : public Storage {
 public:
  explicit Bytes(int file) : file_(file) {}
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  ~Bytes() override { close(file_); }

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> into) override {
    if (offset >= sequel_start) return sequel.copy(into.data(), into.size(), offset - sequel_start);
    if (offset >= file_bytes) return absl::DataLossError("the rest of the trace was not kept");
    const size_t wanted = std::min<uint64_t>(into.size(), file_bytes - offset);
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(file_, into.data(), wanted, static_cast<off_t>(offset)));
    if (got < 0) return absl::ErrnoToStatus(errno, "cannot read");
    return got;
  }

  bool is_growing() const override { return true; }

  uint64_t file_bytes = UINT64_MAX;
  uint64_t sequel_start = UINT64_MAX;
  std::string sequel;

 private:
  const int file_;
};

absl::StatusOr<std::unique_ptr<GrowingTrace>> GrowingTrace::Follow(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return absl::ErrnoToStatus(errno, path);
  return std::unique_ptr<GrowingTrace>(new GrowingTrace(path, std::make_unique<Bytes>(file)));
}

GrowingTrace::GrowingTrace(std::string name, std::unique_ptr<Bytes> bytes)
    : name_(std::move(name)), bytes_(std::move(bytes)) {}

GrowingTrace::~GrowingTrace() = default;

std::unique_ptr<FieldSource> GrowingTrace::Unamended() const {
  return BinarySource(std::make_unique<ByteWindow>(*bytes_));
}

absl::StatusOr<std::unique_ptr<FieldSource>> GrowingTrace::Open() const {
  return Amend(Unamended(), std::make_shared<Amendments>(ReadAmendments(*Unamended())));
}

bool GrowingTrace::HasFirstField() const {
  const std::unique_ptr<FieldSource> source = Unamended();
  Field first;
  return source->Next(first) || source->supply() != Supply::kStarved;
}

void GrowingTrace::Continue(uint64_t file_bytes, std::string_view bytes) {
  if (std::exchange(bytes_->file_bytes, file_bytes) != file_bytes) {
    bytes_->sequel_start = file_bytes;
  }
  bytes_->sequel += bytes;
}

void GrowingTrace::Forget() {
  bytes_->sequel_start += bytes_->sequel.size();
  bytes_->sequel.clear();
}

}  // namespace racecheck::trace
