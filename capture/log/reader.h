// Walks the records of a raw log in memory, without copying it. A log may be cut or corrupt: every
// size is checked against the bytes that are there. It needs the standard library only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "capture/log/format.h"

namespace racecheck::log {

struct Record {
  RecordHeader header;
  std::string_view body;
  std::string_view tail;

  template <typename T>
  T As() const {
    char bytes[sizeof(T)] = {};
    std::memcpy(bytes, body.data(), std::min(body.size(), sizeof(T)));
    T value;
    std::memcpy(&value, bytes, sizeof(T));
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

// Empty if `log` does not start as a raw log does.
inline std::optional<FileHeader> ReadFileHeader(std::string_view log) {
  const std::vector<FileHeader> header = Take<FileHeader>(log, 1);
  if (header.empty() || header[0].magic != kMagic) return std::nullopt;
  return header[0];
}

class Reader {
 public:
  // `log` is a whole file, and must outlive the records.
  explicit Reader(std::string_view log)
      : log_(log), offset_(std::min(log.size(), sizeof(FileHeader))) {}

  std::optional<Record> Next() {
    while (log_.size() - offset_ >= sizeof(RecordHeader)) {
      Record record;
      std::memcpy(&record.header, log_.data() + offset_, sizeof(RecordHeader));
      const std::size_t size = record.header.size;
      if (size == 0 && record.header.type == Type::kUnfinished) {
        offset_ += 8;
        continue;
      }
      if (size < sizeof(RecordHeader) + record.header.body_size || size > log_.size() - offset_) {
        break;
      }
      const std::string_view rest = log_.substr(offset_, size).substr(sizeof(RecordHeader));
      offset_ = std::min<std::size_t>(log_.size(), offset_ + Padded(size));
      if (record.header.type == Type::kUnfinished) continue;
      record.body = rest.substr(0, record.header.body_size);
      record.tail = rest.substr(record.header.body_size);
      return record;
    }
    return std::nullopt;
  }

  // Once Next has returned nothing: whether bytes that are no record were left, at `offset`.
  bool damaged() const { return log_.find_first_not_of('\0', offset_) != std::string_view::npos; }
  std::size_t offset() const { return offset_; }

 private:
  std::string_view log_;
  std::size_t offset_;
};

}  // namespace racecheck::log
