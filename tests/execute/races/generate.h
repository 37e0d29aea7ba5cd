// Random litmus programs.
//
// Random ops alone would nearly always race. So each access is first connected to those that it
// conflicts with, by a barrier or a flag, and a program's sloppiness is the chance that any one
// part of a connection is left out or too narrow.
#pragma once

#include <cstdint>

#include "tests/execute/races/litmus.h"

namespace racecheck::litmus {

Litmus Generate(uint64_t seed);

}  // namespace racecheck::litmus
