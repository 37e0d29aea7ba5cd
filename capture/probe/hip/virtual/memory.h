// The blocks of memory that the virtual HIP runtime knows. See state.h.
#pragma once

#include <map>

#include "capture/probe/hip/virtual/state.h"

namespace racecheck::hip::model {

struct Block {
  enum Kind : std::uint8_t {
    kDevice,
    kPinned,
    kManaged,
    kRegistered,
    kVariable,
    kImported,
    kReserved,  // Address space, into which hipMemMap puts memory.
  };
  bool IsOnHost() const { return kind == kPinned || kind == kRegistered; }

  Address address = 0;
  Size size = 0;
  Kind kind = kDevice;
  int device = 0;
  unsigned flags = 0;
  int descriptor = -1;    // Once it is shared with other processes.
  bool of_graph = false;  // It keeps its address for the next launch, so it is never freed.
};

// By address.
std::map<Address, Block>& Blocks();
// The one that holds `address`; null for pageable memory.
Block* BlockAt(Address address);
Block& AddBlock(Address address, Size size, Block::Kind kind, unsigned flags = 0);

}  // namespace racecheck::hip::model
