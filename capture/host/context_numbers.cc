// Passes the numbers of CUDA's contexts from the CUPTI probe to the interposers of libraries.
#include "capture/host/interposers.h"
#include "capture/host/mapped.h"
#include "capture/host/probe.h"
#include "capture/host/process.h"

namespace racecheck::probe {
namespace {

constinit MappedTable numbers;

}  // namespace

void SetContextNumber(const void* context, int number) {
  const Locked locked;
  numbers.At(Mix(1, Word(context))) = number;
}

int ContextNumber(const void* context) {
  const Locked locked;
  return static_cast<int>(numbers.Get(Mix(1, Word(context))));
}

}  // namespace racecheck::probe
