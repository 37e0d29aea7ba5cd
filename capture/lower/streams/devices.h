// Processes can number one device differently. It keeps the first of its numbers that is free.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "capture/log/reader.h"
#include "capture/lower/output/trace_out.h"

namespace racecheck::lower {

// A node's, by its number for each device.
using DeviceUuids = std::map<uint32_t, std::string>;

class Devices {
 public:
  static constexpr uint32_t kNumbersPerNode = 100;

  Devices(DeviceUuids& uuids, uint32_t node, TraceOut& out)
      : uuids_(uuids), first_number_(node * kNumbersPerNode), out_(out) {}

  void SetHost(std::string_view host) { host_ = host; }
  void Add(const log::Record& record);

  // The job's number for a device of this process.
  uint32_t NumberOf(uint32_t ordinal) const {
    const auto found = numbers_.find(ordinal);
    return first_number_ + (found == numbers_.end() ? ordinal : found->second);
  }

 private:
  DeviceUuids& uuids_;
  const uint32_t first_number_;
  TraceOut& out_;
  std::string_view host_;
  std::map<uint32_t, uint32_t> numbers_;
};

}  // namespace racecheck::lower
