#pragma once

#include <cstddef>

#include "checker/job/task.h"
#include "checker/job/watermarks.h"
#include "checker/order/order.h"
#include "checker/schedule/scheduler.h"

namespace racecheck::v1 {
class LayerPlan;
}

namespace racecheck::checker {

// Watches one reading of a job.
class Observer {
 public:
  virtual ~Observer() = default;

  // The step is `order`'s current op.
  virtual void OnStep(const Step& /*step*/, Order& /*order*/) {}
  // False if the order tells it all that it needs of what waits for what. Steps may then come
  // without their dependencies, and records and waits that do nothing else not at all.
  virtual bool wants_every_edge() const { return true; }
  // True if it only asks whether the job is clean, and that may still be so. See abridgement.h.
  virtual bool accepts_abridged() const { return false; }
  virtual void OnAbridged() {}
  virtual void OnStuck(const Task& /*task*/) {}
  virtual void OnBuffer(const Buffer& /*buffer*/) {}
  virtual void OnHazard(const Hazard& /*hazard*/) {}
  virtual void OnLayerPlan(const v1::LayerPlan& /*plan*/) {}

  // How many entries Retire might free.
  virtual size_t size() const { return 0; }
  virtual void Retire(const Order& /*order*/, const Watermarks& /*watermarks*/) {}

  // A hint that one of the next few ops makes this access, from `start`.
  virtual void Prefetch(SpaceId /*space*/, geometry::Address /*start*/,
                        const trace::Access& /*access*/, const Order& /*order*/) {}
  // The same for accesses that an earlier op had.
  virtual void Prefetch(const MemoryAccesses& /*accesses*/) {}

  // True ends the reading early.
  virtual bool satisfied() const { return false; }
};

}  // namespace racecheck::checker
