// A process's memory as device work sees it: whose each address is, and what is known to be there.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "capture/lower/memory/address_space.h"
#include "capture/lower/memory/contents.h"
#include "capture/lower/output/op.h"

namespace racecheck::lower {

struct Memory {
  // Adds an access by address to a kernel or library call.
  void Touch(Op& op, Access access) {
    if (touched != nullptr) touched->push_back(access);
    const bool writes = access.mode != Mode::kRead;
    const Range hull =
        space.Resolve(std::move(access), AddressSpace::Accessor::kKernel, op.accesses);
    if (writes) contents.Compute(hull, op.site);
  }

  void MakeOpaque(Op& op) {
    op.opaque = true;
    contents.ForgetValues(kEverywhere);
  }

  // Whether every write there is one that this process's log shows.
  bool IsPrivateToDevice(uint64_t address) const {
    const Allocation* allocation = space.At(address);
    return allocation != nullptr && allocation->memory == log::Memory::kDevice &&
           !allocation->aliased;
  }

  AddressSpace space;
  Contents contents;
  std::vector<Access>* touched = nullptr;  // If set, Touch adds each access to it too.
};

}  // namespace racecheck::lower
