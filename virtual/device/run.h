// What each kind of work does on a virtual device. See objects.h.
#pragma once

#include "virtual/device/graphs.h"

namespace racecheck::virtual_gpu {

// Each adds the work after `position`, which then stands for it. The calling thread holds it.
// `target` is the one that the work is logged with.
void Run(const Work& work, const log::Target& target, Position& position);
// Its branches run side by side.
void RunGraph(const Graph& graph, const log::Target& target, Position& position);
// For a copy that the program may change the source of as soon as its call returns.
void RunFromCopyOfSource(api::CopyWork copy, const log::Target& target, Position& position);

}  // namespace racecheck::virtual_gpu
