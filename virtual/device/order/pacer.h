// Chooses among the orders that streams and graphs allow. By default, work runs as soon as it can.
// A seed shuffles it, and `racecheck confirm` asks for one order of two pieces of it.
#pragma once

#include <cstdint>

#include "capture/log/replay.h"
#include "geometry/range_map.h"
#include "virtual/device/devices.h"

namespace racecheck::virtual_gpu {

// This one holds nothing back.
class Pacer {
 public:
  virtual ~Pacer() = default;

  // These need the stand-in's lock.
  // Around adding work to `pending`. For a node of a graph, `node` is the turn that set it.
  virtual void Before(const api::Work& /*work*/, log::Turn /*node*/, Frontier& /*pending*/) {}
  virtual void After(const api::Work& /*work*/, log::Turn /*node*/, Frontier& /*pending*/) {}
  // After adding what computes the launches that were deferred.
  virtual void AfterSubstitute(Frontier& /*pending*/) {}
  // Another process may wait for this work by an event, which does not reach across.
  virtual void Export(const Frontier& /*work*/) {}
  // Whether this call's work will be held back on purpose, so the call should not wait for it.
  virtual bool SinglesOutCall() const { return false; }
  virtual void BeginLife(geometry::Range /*device_memory*/) {}

  // These must not hold it.
  // The call would go otherwise if `frontier` were unfinished, as a query would.
  virtual void CatchUp(Frontier& /*frontier*/) {}
  // Again and again, while the calling thread waits for `frontier`.
  virtual void HostWaits(const Frontier& /*frontier*/) {}
  // Once the call's own work has been started.
  virtual void EndCall() {}
  virtual void EndProcess() {}

  // These may or may not.
  virtual bool IsHolding() const { return false; }
  virtual void EndLife(geometry::Range /*memory*/) {}
};

Pacer& ThePacer();

// What --seed gives.
std::uint32_t Seed();

// shuffler.cc and replayer.cc.
Pacer* NewShuffler(std::uint32_t seed);
Pacer* NewReplayer(log::Replay& replay);

}  // namespace racecheck::virtual_gpu
