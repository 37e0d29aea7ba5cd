// Writes the records of the host's accesses.
//
// A loop's steps would each be a record. So exact accesses wait in a few runs, where those of one
// instruction grow into one range, until any other record is due. The caller holds the lock.
#pragma once

#include <cstdint>

#include "capture/host/address_range.h"
#include "capture/host/sites.h"
#include "capture/log/host_records.h"

namespace racecheck::probe {

struct HostAccess {
  AddressRange touched;
  AddressRange perhaps;
  bool write = false;
  log::HostAccess::Atomic atomic = log::HostAccess::kPlain;
  std::uint32_t flag = 0;  // These two are those of log::HostAccess.
  log::HostAccess::FlagReads reads = log::HostAccess::kEarly;
};

// Logs the parts of it that lie in watched blocks.
void LogAccess(const HostAccess& access, const Stack& stack);
// A read is logged before its instruction runs. This dates it afterwards, so that it is never older
// than the write of the value that it got.
void FinishRead(AddressRange word);

bool HasWaitingAccesses();  // It needs no lock.
void WriteWaitingAccesses();

// In the child of a fork.
void ForgetWaitingAccesses();

}  // namespace racecheck::probe
