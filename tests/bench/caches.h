// Traces of the ways in which an engine fills, reads and reuses its caches and pools.
#pragma once

#include <cstdint>

#include "tests/bench/trace_builder.h"

namespace racecheck::bench {

// Each step appends a row to every head's cache, and reads all the rows so far.
void GrowingCache(TraceBuilder& trace, uint64_t size);

// Keys and values take turns in one buffer, so a read of either spans the rows of both. The host
// waits for each step.
void InterleavedCache(TraceBuilder& trace, uint64_t size);

// Many sequences grow side by side in one buffer.
void ManySequences(TraceBuilder& trace, uint64_t size);

// Each read gains eight pieces: a row of each of eight heads, or eight strided rows of all four.
void ManyPiecesAStep(TraceBuilder& trace, uint64_t size, bool by_head);

// Tagged blocks of every size come and go at the same addresses.
void ReusedAddresses(TraceBuilder& trace, uint64_t size);

// Each request takes over one slot of a cache: a shorter prompt than the last, then row by row
// and head by head.
void ReusedSlot(TraceBuilder& trace, uint64_t size);

// Each step reads one row too many. After an opaque op that is only a warning.
void PaddedReads(TraceBuilder& trace, uint64_t size, bool after_opaque_op);

// Each step writes one row, and reads the latest quarter of the trace's rows.
void SlidingWindow(TraceBuilder& trace, uint64_t size);

// A second request takes over the first one's rows, and an activation has a new size at each step.
void ChangingTags(TraceBuilder& trace, uint64_t size);

// Attention reads all the rows so far, and does not wait for the three sites that append them.
void RacingAppends(TraceBuilder& trace, uint64_t size, uint64_t heads);

// A slot passes to a new request, which reads a growing range of the old one's rows.
void StaleSlot(TraceBuilder& trace, uint64_t size, bool tags_each_row);

// Two requests use one slot in turn, and their reads wait for all but the latest `lag` appends.
void RacingReuse(TraceBuilder& trace, uint64_t size, uint64_t lag);

// Tagged rows of eight heads, and then the same pool as four heads of twice the pitch.
void TwoPitches(TraceBuilder& trace, uint64_t size);

// Each of two streams has that many sites. They share a workspace, or each pair has its own bytes.
void ManySites(TraceBuilder& trace, uint64_t size, bool share_workspace);

}  // namespace racecheck::bench
