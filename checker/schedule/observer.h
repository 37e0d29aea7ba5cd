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
  // False spares it the records and waits that do nothing else, which are most ops of many traces.
  virtual bool wants_bare_events() const { return true; }
  virtual void OnStuck(const Task& /*task*/) {}
  virtual void OnBuffer(const Buffer& /*buffer*/) {}
  virtual void OnLayerPlan(const v1::LayerPlan& /*plan*/) {}

  // How many entries Retire might free.
  virtual size_t size() const { return 0; }
  virtual void Retire(const Order& /*order*/, const Floors& /*floors*/) {}

  // A hint that an op will soon touch a run of bytes. It is given for each link from 0, since the
  // state for them lies at the end of a chain of pointers.
  static constexpr int kLinks = 3;
  virtual void Prefetch(SpaceId /*space*/, Address /*start*/, uint64_t /*size*/,
                        int /*link*/) const {}

  // True ends the reading early.
  virtual bool satisfied() const { return false; }
};

}  // namespace racecheck::checker
