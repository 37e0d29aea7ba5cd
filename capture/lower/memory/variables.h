// The __device__, __constant__ and __managed__ variables of a process's modules.
//
// A real runtime shows a variable's address only when the host asks for it, which may be late or
// never. Until then kernels reach the variable through a buffer of its own, which becomes an alias.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "capture/log/reader.h"
#include "capture/lower/memory/address_space.h"
#include "capture/lower/output/trace_out.h"

namespace racecheck::lower {

class Variables {
 public:
  using Id = std::pair<uint64_t, std::string>;  // Its module and its mangled name.

  Variables(TraceOut& out, AddressSpace& space) : out_(out), space_(space) {}

  // `device` is the job's number for the record's. The other functions take the process's own.
  void Add(const log::Record& record, uint32_t device);

  std::optional<Range> Find(const Id& id, uint32_t device) const;
  bool IsConstant(const Id& id) const { return constants_.contains(id); }
  // For one that Find does not know.
  BufferId UnplacedBuffer(const Id& id, uint32_t device);

 private:
  static constexpr uint32_t kEveryDevice = UINT32_MAX;  // They share a managed variable.

  TraceOut& out_;
  AddressSpace& space_;
  std::map<Id, std::map<uint32_t, Range>> placed_;  // Then by device.
  std::map<Id, std::map<uint32_t, BufferId>> unplaced_;
  std::set<Id> constants_;
};

}  // namespace racecheck::lower
