#pragma once

#include <cstddef>

#include "checker/job/floors.h"
#include "checker/job/task.h"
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
  // False spares it the records and waits that do nothing else, which are most ops of many traces,
  // and lets steps come without their dependencies.
  virtual bool wants_every_edge() const { return true; }
  virtual void OnStuck(const Task& /*task*/) {}
  virtual void OnBuffer(const Buffer& /*buffer*/) {}
  virtual void OnLayerPlan(const v1::LayerPlan& /*plan*/) {}

  // How many entries Retire might free.
  virtual size_t size() const { return 0; }
  virtual void Retire(const Order& /*order*/, const Floors& /*floors*/) {}

  // A hint that one of the next few ops makes this access, from `start`.
  virtual void Expect(SpaceId /*space*/, Address /*start*/, const trace::Access& /*access*/,
                      const Order& /*order*/) {}
  // The same for footprints that an earlier op had.
  virtual void Expect(const Footprints& /*footprints*/) {}

  // True ends the reading early.
  virtual bool satisfied() const { return false; }
};

}  // namespace racecheck::checker
