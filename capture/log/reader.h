// Walks the records of a raw log in memory, without copying it. A log may be cut or corrupt: the
// walk stops at the first record whose size or checksum is wrong.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "capture/log/format.h"
#include "capture/log/frame.h"
#include "common/dcheck.h"

namespace racecheck::log {

struct Record {
  RecordHeader header;
  std::string_view body;
  std::string_view tail;
  std::uint32_t turn = 0;  // As a log::Turn's number. It is not stored, and the lowering sets it.
  std::shared_ptr<const void> owner;  // Of its bytes. Null if they outlast whatever reads them.

  template <typename T>
  T As() const {
    T value;
    void* const bytes = &value;
    if (body.size() >= sizeof(T)) {
      std::memcpy(bytes, body.data(), sizeof(T));
    } else {
      std::memset(bytes, 0, sizeof(T));
      body.copy(static_cast<char*>(bytes), body.size());
    }
    return value;
  }
};

// Removes up to `count` values from the front of `bytes`.
template <typename T>
std::vector<T> Take(std::string_view& bytes, std::size_t count = ~std::size_t{0}) {
  std::vector<T> values(std::min(count, bytes.size() / sizeof(T)));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  bytes.remove_prefix(values.size() * sizeof(T));
  return values;
}

// Empty if `log` does not start as a raw log does. One of version 1 is as long as its file.
inline std::optional<FileHeader> ReadFileHeader(std::string_view log) {
  const auto header = Record{.body = log}.As<FileHeader>();
  if (log.size() < kVersion1HeaderBytes || header.magic != kMagic) return std::nullopt;
  if (header.version != 1) return header;
  return FileHeader{.version = 1, .lost = header.lost, .length = log.size()};
}

// The record that `rest` begins with, if it is whole and sound. That lies at `offset` in its log,
// which in version 1 has no checksums.
inline std::optional<Record> ReadRecord(std::string_view rest, std::uint64_t offset,
                                        bool has_checksums = true) {
  const auto header = Record{.body = rest}.As<RecordHeader>();
  const std::size_t tail_offset = sizeof header + header.body_size;
  if (header.size < tail_offset || header.size > rest.size()) return std::nullopt;
  if (has_checksums) {
    if (FrameBytes(header.size) > rest.size()) return std::nullopt;
    const auto stored = Record{.body = rest.substr(Padded(header.size))}.As<std::uint64_t>();
    if (stored != Checksum(rest.substr(0, Padded(header.size)), offset)) return std::nullopt;
  }
  return Record{header, rest.substr(sizeof header, header.body_size),
                rest.substr(tail_offset, header.size - tail_offset)};
}

class Reader {
 public:
  // `log` is a file or the start of one, and must outlive the records.
  explicit Reader(std::string_view log) : log_(log) {
    offset_ = std::min(log.size(), sizeof(FileHeader));
    const std::optional<FileHeader> header = ReadFileHeader(log);
    // The first checksum says more than the header, which has none.
    has_checksums_ = !header || header->version != 1 || RecordAt(offset_);
    if (!has_checksums_) offset_ = kVersion1HeaderBytes;
    length_ = header ? std::min(header->length, log.size()) : log.size();
  }

  std::optional<Record> Next() {
    while (offset_ < length_ && !end_) {
      // Version 1 could leave reserved words, and records that were never finished.
      if (!has_checksums_ && log_.substr(offset_, 8).find_first_not_of('\0') == kNowhere) {
        offset_ = std::min(length_, offset_ + 8);
        continue;
      }
      const std::optional<Record> record = RecordAt(offset_);
      if (!record) break;
      offset_ += has_checksums_ ? FrameBytes(record->header.size) : Padded(record->header.size);
      if (has_checksums_ && record->header.type == Type::kEnd) {
        end_ = record;
      } else if (record->header.type != Type::kUnfinished) {
        return record;
      }
    }
    return std::nullopt;
  }

  // Where the next record starts.
  std::size_t offset() const { return offset_; }
  bool has_checksums() const { return has_checksums_; }

  // Whether bytes were left that are no record.
  bool damaged() const {
    DCHECK(offset_ >= length_ || end_ || !RecordAt(offset_));  // Next has returned nothing.
    return offset_ < length_;
  }
  // Once Next has reached it.
  const std::optional<Record>& end() const { return end_; }

  // The End record of a sealed log, found from the back without reading the rest.
  std::optional<Record> FindEnd() const {
    for (std::size_t at = log_.size() / 8 * 8; has_checksums_ && at > 0; at -= 8) {
      if (Record{.body = log_.substr(at)}.As<RecordHeader>().type != Type::kEnd) continue;
      if (const std::optional<Record> end = RecordAt(at)) return end;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t kNowhere = std::string_view::npos;

  std::optional<Record> RecordAt(std::size_t offset) const {
    DCHECK(offset <= log_.size());
    return ReadRecord(log_.substr(offset), offset, has_checksums_);
  }

  std::string_view log_;
  std::size_t offset_ = 0;
  std::size_t length_ = 0;
  bool has_checksums_ = true;
  std::optional<Record> end_;
};

}  // namespace racecheck::log
