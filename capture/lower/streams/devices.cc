#include "capture/lower/streams/devices.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "capture/log/records.h"

namespace racecheck::lower {

void Devices::Add(const log::Record& record) {
  const auto device = record.As<log::Device>();
  if (numbers_.contains(device.ordinal)) return;
  const std::string uuid =
      absl::BytesToHexString({reinterpret_cast<const char*>(device.uuid), sizeof device.uuid});
  const auto same = std::ranges::find_if(uuids_, [&](const auto& d) { return d.second == uuid; });
  uint32_t number = device.ordinal;
  if (same != uuids_.end() && uuid.find_first_not_of('0') != std::string::npos) {
    number = same->first;
  } else {
    while (uuids_.contains(number) && uuids_[number] != uuid) ++number;
    uuids_[number] = uuid;
  }
  numbers_[device.ordinal] = number;
  out_.AddDevice({first_number_ + number, record.tail, host_, uuid});
}

}  // namespace racecheck::lower
