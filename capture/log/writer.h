// Writes a raw log into a string. Probes write theirs in place, with frame.h.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "capture/log/format.h"
#include "capture/log/frame.h"
#include "capture/log/reader.h"

namespace racecheck::log {

// The bytes of an End record that is to lie at `offset`.
inline std::string EndFrame(std::uint64_t offset, const End& end, std::string_view shortfalls) {
  const std::string_view body(reinterpret_cast<const char*>(&end), sizeof end);
  std::string frame(FrameBytes(RecordSize(body, {shortfalls})), '\0');
  FillFrame(frame.data(), offset, {.type = End::kType}, body, {shortfalls});
  return frame;
}

class Writer {
 public:
  void Add(const Record& record) {
    const std::size_t offset = bytes_.size();
    bytes_.resize(offset + FrameBytes(RecordSize(record.body, {record.tail})));
    FillFrame(&bytes_[offset], offset, record.header, record.body, {record.tail});
  }

  std::string Seal(const End& end = {}, std::string_view shortfalls = {}) && {
    bytes_ += EndFrame(bytes_.size(), end, shortfalls);
    return std::move(*this).Unsealed();
  }

  std::string Unsealed() && {
    const FileHeader header = {.length = bytes_.size()};
    std::memcpy(bytes_.data(), &header, sizeof header);
    return std::move(bytes_);
  }

 private:
  std::string bytes_ = std::string(sizeof(FileHeader), '\0');
};

}  // namespace racecheck::log
