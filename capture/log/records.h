// Every record of a raw log. They are vendor-neutral, and say what was called, not what it orders.
//
// A probe appends a call's record once the call has succeeded. It resolves three things: the
// current device, what stream 0 means, and a library handle's stream. The lowering tracks the rest:
// which streams capture, what graphs hold, what kind of memory an address is, and handle reuse.
// Calls that cuBLAS or NCCL make on their own behalf are left out.
//
// Text in a tail has no terminator; several texts are separated by '\0'.
#pragma once

#include "capture/log/execution_records.h"  // IWYU pragma: export
#include "capture/log/format.h"             // IWYU pragma: export
#include "capture/log/framework_records.h"  // IWYU pragma: export
#include "capture/log/host_records.h"       // IWYU pragma: export
#include "capture/log/object_records.h"     // IWYU pragma: export
#include "capture/log/work_records.h"       // IWYU pragma: export
