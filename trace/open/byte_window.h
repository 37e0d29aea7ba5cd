// A sliding window over an input's bytes, decompressed if they begin as zstd or gzip. It holds
// 64 KiB, or up to twice the most that was ever asked for at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "trace/open/storage.h"

namespace racecheck::trace {

class ByteStream;

class ByteWindow {
 public:
  // At the end of the stream, this many bytes before it can still be seen through Tail.
  static constexpr size_t kTailBytes = 32;

  // `storage` must outlive the window.
  explicit ByteWindow(Storage& storage);
  // Over what is left of `text`, decoded to UTF-8.
  explicit ByteWindow(std::unique_ptr<ByteWindow> text);
  ~ByteWindow();

  // Valid until the next Fill.
  std::string_view bytes() const { return {buffer_.data() + begin_, end_ - begin_}; }

  // Makes bytes() at least `size` long. False if the stream ends or fails first.
  bool Fill(size_t size) { return end_ - begin_ >= size || Refill(size); }

  void Consume(size_t size) { begin_ += size; }

  // Of bytes()[0], in the decompressed stream.
  uint64_t offset() const { return dropped_ + begin_; }

  // The last bytes that were read, consumed or not.
  std::string_view Tail() const;

  bool is_growing() const { return storage_ != nullptr && storage_->is_growing(); }
  bool compressed() const;
  bool ended_inside_frame() const;
  const absl::Status& status() const { return status_; }

 private:
  bool Refill(size_t size);
  void MakeRoom();

  const Storage* storage_ = nullptr;
  std::unique_ptr<ByteStream> stream_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  uint64_t dropped_ = 0;
  bool ended_ = false;
  absl::Status status_;
};

}  // namespace racecheck::trace
