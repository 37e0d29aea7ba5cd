#include "trace/open/byte_window.h"

#include <zlib.h>
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "common/text.h"
#include "trace/limits.h"

namespace racecheck::trace {

class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // Fills some of `into`; 0 means the end.
  virtual absl::StatusOr<size_t> Read(std::span<char> into) = 0;
  virtual bool compressed() const { return false; }
  virtual bool inside_frame() const { return false; }
};

namespace {

constexpr size_t kWindowBytes = size_t{64} << 10;

class Plain final : public ByteStream {
 public:
  explicit Plain(Storage& storage) : storage_(storage) {}

  absl::StatusOr<size_t> Read(std::span<char> into) override {
    absl::StatusOr<size_t> got = storage_.ReadAt(offset_, into);
    if (got.ok()) offset_ += *got;
    return got;
  }

 private:
  Storage& storage_;
  uint64_t offset_ = 0;
};

// Any number of frames, one after another.
class Decompressor : public ByteStream {
 public:
  explicit Decompressor(Storage& storage) : source_(storage) {}

  absl::StatusOr<size_t> Read(std::span<char> into) final {
    while (true) {
      // Runs even with no input if the library may hold output that did not fit last time. But zstd
      // fails after a few steps that achieve nothing, as they would while a producer idles.
      if ((inside_frame_ && may_hold_output_) || !pending_.empty()) {
        ASSIGN_OR_RETURN(const Progress progress, Step(pending_, into));
        pending_ = pending_.subspan(progress.consumed);
        inside_frame_ = !progress.frame_ended;
        may_hold_output_ = progress.produced > 0;
        if (progress.produced > 0) return progress.produced;
      }
      if (pending_.empty()) {
        absl::StatusOr<size_t> got = source_.Read(buffer_);
        if (!got.ok() || *got == 0) return got;
        pending_ = {buffer_.data(), *got};
      }
    }
  }

  bool compressed() const final { return true; }
  bool inside_frame() const final { return inside_frame_; }

 protected:
  struct Progress {
    size_t consumed;
    size_t produced;
    bool frame_ended;
  };

  virtual absl::StatusOr<Progress> Step(std::span<char> from, std::span<char> into) = 0;

 private:
  Plain source_;
  std::array<char, kWindowBytes / 2> buffer_{};
  std::span<char> pending_;
  bool inside_frame_ = false;
  bool may_hold_output_ = false;
};

// A window is large, and only `new` tells a memory budget that it has been reached.
constexpr ZSTD_customMem kByOperatorNew = {
    [](void*, size_t bytes) { return ::operator new(bytes, std::nothrow); },
    [](void*, void* block) { ::operator delete(block); }, nullptr};

class Zstd final : public Decompressor {
 public:
  explicit Zstd(Storage& storage) : Decompressor(storage) {
    if (context_) ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kMaxZstdWindowLog);
  }

 private:
  absl::StatusOr<Progress> Step(std::span<char> from, std::span<char> into) override {
    if (!context_) return absl::ResourceExhaustedError("out of memory for zstd");
    ZSTD_inBuffer in{from.data(), from.size(), 0};
    ZSTD_outBuffer out{into.data(), into.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge) {
      return InvalidInput("its zstd window is past the limit of ", 1 << (kMaxZstdWindowLog - 20),
                          " MiB; pipe it through `zstd -dc --long=31`");
    }
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) {
      return absl::ResourceExhaustedError("out of memory for its zstd window");
    }
    if (ZSTD_isError(result) != 0) {
      return absl::DataLossError(absl::StrCat("damaged zstd data: ", ZSTD_getErrorName(result)));
    }
    return Progress{in.pos, out.pos, result == 0};
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{
      ZSTD_createDCtx_advanced(kByOperatorNew), ZSTD_freeDCtx};
};

class Gzip final : public Decompressor {
 public:
  explicit Gzip(Storage& storage) : Decompressor(storage) {
    constexpr int kGzipWrapper = 16;
    ready_ = inflateInit2(&state_, MAX_WBITS + kGzipWrapper) == Z_OK;
  }
  ~Gzip() override { inflateEnd(&state_); }

 private:
  absl::StatusOr<Progress> Step(std::span<char> from, std::span<char> into) override {
    if (!ready_) return absl::ResourceExhaustedError("out of memory for gzip");
    state_.next_in = reinterpret_cast<Bytef*>(from.data());
    state_.avail_in = from.size();
    state_.next_out = reinterpret_cast<Bytef*>(into.data());
    state_.avail_out = into.size();
    const int result = inflate(&state_, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR) return absl::ResourceExhaustedError("out of memory for gzip");
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      return absl::DataLossError(
          absl::StrCat("damaged gzip data: ", state_.msg != nullptr ? state_.msg : zError(result)));
    }
    const Progress progress{from.size() - state_.avail_in, into.size() - state_.avail_out,
                            result == Z_STREAM_END};
    if (progress.frame_ended) inflateReset(&state_);
    return progress;
  }

  z_stream state_{};
  bool ready_ = false;
};

class Decoded final : public ByteStream {
 public:
  explicit Decoded(std::unique_ptr<ByteWindow> text)
      : text_(std::move(text)), decoder_([this] { return TakeBlock(); }) {}

  absl::StatusOr<size_t> Read(std::span<char> into) override {
    if (pending_.empty()) pending_ = decoder_.Next();
    if (pending_.empty() && decoder_.failed()) return absl::InvalidArgumentError(kUndecodable);
    if (pending_.empty() && !text_->status().ok()) return text_->status();
    const size_t size = pending_.copy(into.data(), into.size());
    pending_.remove_prefix(size);
    return size;
  }

  bool inside_frame() const override { return text_->ended_inside_frame(); }

 private:
  std::string_view TakeBlock() {
    text_->Fill(4);
    const std::string_view block = text_->bytes();
    text_->Consume(block.size());
    return block;
  }

  const std::unique_ptr<ByteWindow> text_;
  TextDecoder decoder_;
  std::string_view pending_;
};

// A read error is left for the stream to meet again and report.
std::unique_ptr<ByteStream> OpenStream(Storage& storage) {
  std::array<char, 4> magic{};
  size_t size = 0;
  while (size < magic.size()) {
    const size_t got = storage.ReadAt(size, std::span(magic).subspan(size)).value_or(0);
    if (got == 0) break;
    size += got;
  }
  const std::string_view head(magic.data(), size);
  // A file may be cut inside its magic number.
  const auto opens = [&](std::string_view whole) {
    return !head.empty() && (head.starts_with(whole) || whole.starts_with(head));
  };
  const bool skippable_frame = (magic[0] & 0xf0) == 0x50 && head.ends_with("\x2a\x4d\x18");
  if (opens("\x28\xb5\x2f\xfd") || skippable_frame) return std::make_unique<Zstd>(storage);
  if (opens("\x1f\x8b")) return std::make_unique<Gzip>(storage);
  return std::make_unique<Plain>(storage);
}

}  // namespace

ByteWindow::ByteWindow(Storage& storage)
    : storage_(&storage), stream_(OpenStream(storage)), buffer_(kWindowBytes) {}

ByteWindow::ByteWindow(std::unique_ptr<ByteWindow> text)
    : stream_(std::make_unique<Decoded>(std::move(text))), buffer_(kWindowBytes) {}

ByteWindow::~ByteWindow() = default;

std::string_view ByteWindow::Tail() const {
  const size_t size = std::min(end_, kTailBytes);
  return {buffer_.data() + end_ - size, size};
}

bool ByteWindow::compressed() const { return stream_->compressed(); }

bool ByteWindow::ended_inside_frame() const { return ended_ && stream_->inside_frame(); }

bool ByteWindow::Refill(size_t size) {
  while (end_ - begin_ < size && !ended_) {
    if (end_ == buffer_.size()) MakeRoom();
    const absl::StatusOr<size_t> got = stream_->Read(std::span(buffer_).subspan(end_));
    status_ = got.status();
    if (got.ok() && *got == 0 && is_growing()) break;
    ended_ = !got.ok() || *got == 0;
    if (!ended_) end_ += *got;
  }
  return end_ - begin_ >= size;
}

// Grows only as bytes arrive, so a damaged length costs no memory.
void ByteWindow::MakeRoom() {
  const size_t drop = begin_ - std::min(begin_, kTailBytes);
  std::memmove(buffer_.data(), buffer_.data() + drop, end_ - drop);
  dropped_ += drop;
  begin_ -= drop;
  end_ -= drop;
  if (end_ > buffer_.size() / 2) buffer_.resize(buffer_.size() * 2);
}

}  // namespace racecheck::trace
