// Lays out one record of a raw log, with its checksum. See format.h.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string_view>

#include "capture/log/format.h"
#include "common/dcheck.h"

namespace racecheck::log {

// The bytes of the file that a record of this RecordHeader::size takes.
constexpr std::uint64_t FrameBytes(std::uint64_t size) {
  return Padded(size) + sizeof(std::uint64_t);
}

// The seed makes a record valid only at its own offset, and only in this version.
inline std::uint64_t Checksum(std::string_view padded_record, std::uint64_t offset) {
  return XXH64(padded_record.data(), padded_record.size(), offset << 8 | kVersion);
}

inline std::uint64_t RecordSize(std::string_view body,
                                std::initializer_list<std::string_view> tail) {
  std::uint64_t size = sizeof(RecordHeader) + body.size();
  for (const std::string_view part : tail) size += part.size();
  return size;
}

// Fills `frame`, which will lie at `offset` in the file. Sets the header's sizes.
inline void FillFrame(char* frame, std::uint64_t offset, RecordHeader header, std::string_view body,
                      std::initializer_list<std::string_view> tail) {
  DCHECK(offset >= sizeof(FileHeader) && offset == Padded(offset));
  DCHECK(header.type != Type::kUnfinished);
  DCHECK(body.size() <= UINT16_MAX && RecordSize(body, tail) <= UINT32_MAX);
  header.size = RecordSize(body, tail);
  header.body_size = body.size();
  std::memset(frame + Padded(header.size) - 8, 0, 8);
  std::memcpy(frame, &header, sizeof header);
  char* out = std::copy(body.begin(), body.end(), frame + sizeof header);
  for (const std::string_view part : tail) out = std::copy(part.begin(), part.end(), out);
  const std::uint64_t checksum = Checksum({frame, Padded(header.size)}, offset);
  std::memcpy(frame + Padded(header.size), &checksum, sizeof checksum);
}

}  // namespace racecheck::log
