// Runs ops on an Order, for tests.
#pragma once

#include <deque>
#include <vector>

#include "checker/order/order.h"

namespace racecheck::checker {

class TestOrder : public Order {
 public:
  explicit TestOrder(const Tuning& tuning = {}) : Order(tuning) {}

  // Makes a new op current. Nothing is implied: the op before on `queue` must be among `after`.
  const Point* Run(SlotClaim* queue, const std::vector<const Point*>& after = {}) {
    Point& point = points_.emplace_back(after.empty() ? Point() : *after.front());
    Open(point);
    for (size_t i = 1; i < after.size(); ++i) Follow(*after[i]);
    Close(queue);
    return &point;
  }

 private:
  std::deque<Point> points_;
};

}  // namespace racecheck::checker
