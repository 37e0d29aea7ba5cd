// Holds a small download back from a host that has not waited for it.
//
// A stream flag is a few bytes of pinned memory that an asynchronous copy or memset sets. If they
// have arrived before the host looks, a spin on them and a read that comes too early are both one
// load. So a virtual device, like a slow GPU, delivers them late, and the program shows which it
// is:
//
//   cudaMemcpyAsync(flag, one, 4, ...);   the flag's old value, 0, is kept
//   while (*flag == 0) {}                 two reads see 0, and the third is a spin and sees 1
//   printf("%d", *flag);                  in place of that loop, one read sees 0: a race
//
// A correct program must never see the old value. So a flag lands at any call that could
// have waited for its copy. The caller holds the lock.
#pragma once

#include <cstdint>

#include "capture/host/address_range.h"
#include "capture/host/watch/accesses.h"
#include "capture/log/reader.h"

namespace racecheck::probe {

// Before the call's work runs.
void FollowStreamFlags(const log::Record& call);

bool HasStreamFlag(AddressRange bytes);

// Before the step of an access to a flag, whose page the caller can use. It fills in the access's
// `flag` and `reads`, and returns whether the access is worth a record.
bool BeginFlagAccess(HostAccess& access, std::uintptr_t pc);
// After any step.
void EndFlagAccess();

// A spin has seen these bytes change. Returns the name of the one write that was due, or else 0.
std::uint32_t TakeStreamFlag(AddressRange bytes);

// A loop that sleeps or yields is plainly waiting, and gets its value sooner.
void HurryStreamFlags();

void ForgetStreamFlags();

}  // namespace racecheck::probe
