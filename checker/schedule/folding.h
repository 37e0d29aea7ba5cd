// A graph whose ops have only accesses and edges among themselves looks the same from outside at
// every op: all follow the launch's start and precede its end. Once a launch has checked its
// inside, later ones can run as one task that has each distinct access once.
#pragma once

#include <span>

#include "checker/job/task.h"
#include "trace/op.h"

namespace racecheck::checker {

// False if some rule needs the order of the graph's ops at each launch.
bool CanFold(std::span<const trace::Op> graph);

// A folded launch is taken to show that each of its layers follows the one before, if it has that
// one. Each op must be after earlier ones only.
bool LayersAreInOrder(std::span<const trace::Op> graph);

void RemoveRepeats(MemoryAccesses::List& accesses);

}  // namespace racecheck::checker
