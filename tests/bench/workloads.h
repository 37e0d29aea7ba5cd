// The benchmark's traces. All are free of races unless asked otherwise.
#pragma once

#include <cstdint>

#include "tests/bench/trace_builder.h"

namespace racecheck::bench {

// A host feeds 8 streams in turn, and waits for all of them every 1,000 ops. Each launch is three
// ops: a wait for the previous launch's event; a task that reads that launch's output and one of 40
// layers' weights, and writes its own output; and a record. With `racy`, each task also writes a
// counter that the host reads right after issuing it.
void WriteStreams(TraceBuilder& trace, uint64_t ops, bool racy, uint64_t buffer_bytes = 4096);

// Layers of `width` queue-less tasks. Each writes a tile, 64 bytes wide, of its layer's matrix, and
// reads the tiles of its two predecessors, which are picked at random in the layer before.
void WriteTiledGraph(TraceBuilder& trace, uint64_t ops, uint64_t width, uint64_t tile_rows = 16);

// One rank of a job that computes and all-reduces in turn, with a host wait every 1,000 ops.
void WriteRank(TraceBuilder& trace, uint64_t ops, uint32_t rank, uint32_t ranks);

}  // namespace racecheck::bench
