// Chooses between stepping an access and opening its page, from the calls seen so far.
//
// A step takes microseconds, so a sweep of a large buffer cannot be stepped. It need not be: with
// one thread and an idle device no access can race, and in a page that lies wholly inside or
// outside each copy, one access races if any does. So pages where device work starts or ends are
// stepped, and the others only while a budget lasts. A wrong choice costs time, or turns a certain
// verdict into a possible race. The caller holds the lock.
#pragma once

#include <cstdint>

#include "capture/host/address_range.h"
#include "capture/host/probe.h"
#include "capture/log/reader.h"

namespace racecheck::probe {

void FollowWork(const log::Record& call, Tail tail);

// Whether to step the access at `address`. If so, it is charged to the budget.
bool ShouldStep(std::uintptr_t address);

// The pages that a read at `address` may open. They reach to the end of a recent download if no
// access can race now, so that a sweep of its bytes faults once.
AddressRange PagesToRead(std::uintptr_t address);

// Counts a page that one thread takes from another. True once threads have done that so often since
// the last call that they had better share their open pages.
bool ShouldSharePages(bool taken_from_another);

// In the child of a fork.
void ForgetWork();

}  // namespace racecheck::probe
