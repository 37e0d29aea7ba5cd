// The decoder of NCCL and RCCL, which share their names, numbers and signatures.
#pragma once

#include <string_view>

namespace racecheck::api::nccl {

void DefineHandlers();

// False for an export that answers a question, or allocates through calls that are seen anyway.
bool MustBeSeen(std::string_view name);

}  // namespace racecheck::api::nccl
