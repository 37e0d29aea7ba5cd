// What the program has registered and loaded, under the handles that it knows them by.
#pragma once

#include <string>

#include "capture/probe/common/modules.h"
#include "capture/probe/hip/abi.h"

namespace racecheck::hip {

struct Variable {
  probe::Module* module = nullptr;
  std::string name;
  Size size = 0;
};

// Each gives null, or a size of 0, for what it does not know.
probe::Kernel* FindKernel(const void* function);
Variable FindVariable(const void* symbol);
probe::Module* FindModule(Handle handle);

}  // namespace racecheck::hip
