// Appends records to this process's raw log.
//
// The file is mapped shared, so what was stored survives any end of the process. Its blocks are
// reserved before they are mapped, so a full disk sets `lost` instead of raising SIGBUS. No
// descriptor stays open, for programs close those that they do not know. The file is made at the
// first record; if it cannot be, the roster is told. It is a ring if the roster has a reader. All
// of it may be called from a signal handler.
#pragma once

#include <string_view>

#include "capture/host/probe.h"
#include "capture/log/records.h"
#include "capture/log/roster.h"

namespace racecheck::probe {

// Null: nothing is logged.
void SetLogDirectory(const char* path);
bool LogIsWanted();
bool LogIsOpen();

// What ending.cc sets in place. Each is null if there is none, and neither takes the lock.
log::FileHeader* LogHeader();
log::Roster* SharedRoster();

std::uint64_t Now();

// Fills in the header's sizes, and its thread and time if they are 0. It does nothing else; see
// Append.
void Write(log::RecordHeader header, std::string_view body, Tail tail);

template <typename Record>
void Write(const Record& record, Tail tail = {}) {
  Write({.type = Record::kType}, {reinterpret_cast<const char*>(&record), sizeof(Record)}, tail);
}

// A HostAccess stands for its thread's accesses only until the next record, so this protects the
// watched pages again first.
void ProtectOpenPages();

template <typename Record>
void Append(const Record& record, Tail tail = {}) {
  ProtectOpenPages();
  Write(record, tail);
}

}  // namespace racecheck::probe
