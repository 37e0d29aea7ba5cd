// What this process has mapped.
#pragma once

#include <cinttypes>
#include <cstdint>
#include <cstdio>

#include "capture/host/address_range.h"
#include "capture/host/mapped.h"

namespace racecheck::probe {

struct Mapping {
  // The same in every process that shares the mapping. 0 if it is private.
  std::uint64_t shared_file() const {
    return flags[3] == 's' ? Mix(Mix(device_major, device_minor), inode) : 0;
  }
  std::uint64_t OffsetOf(std::uintptr_t address) const {
    return file_offset + address - bytes.begin;
  }

  AddressRange bytes;
  char flags[5] = {};  // As "rw-p".
  std::uint64_t file_offset = 0;
  unsigned device_major = 0;
  unsigned device_minor = 0;
  std::uint64_t inode = 0;
};

// Visits those that overlap `bytes`, in order. It calls malloc, so the lock must not be held.
template <typename Visit>
void ForEachMapping(AddressRange bytes, Visit visit) {
  std::FILE* maps = std::fopen("/proc/self/maps", "re");
  if (maps == nullptr) return;
  Mapping mapping;
  while (std::fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %x:%x %" SCNu64 "%*[^\n]",
                     &mapping.bytes.begin, &mapping.bytes.end, mapping.flags, &mapping.file_offset,
                     &mapping.device_major, &mapping.device_minor, &mapping.inode) == 7 &&
         mapping.bytes.begin < bytes.end) {
    if (mapping.bytes.Overlaps(bytes)) visit(mapping);
  }
  std::fclose(maps);
}

}  // namespace racecheck::probe
