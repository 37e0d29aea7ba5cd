// A Problem says what to multiply, and a Config says how. The output is cut into tiles, each tile's
// sum over K into iterations, and the iterations are dealt out to workgroups. Unless the reduction
// is atomic, a problem, a config and an instruction set fix every bit of the result.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/integers.h"

namespace racecheck::kernels::gemm {

// C[m, n] = A[m, k] * B[n, k]', `batch` times over.
struct Problem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  int a_bytes = 2;  // Of one element.
  int b_bytes = 2;
  bool a_non_temporal = false;  // Loaded past the caches.
  bool b_non_temporal = false;
};

// Fails unless every size is positive, and small enough for 64-bit counts of the work.
absl::Status Validate(const Problem& problem);

struct Tile {
  int m = 0;
  int n = 0;
  int k = 0;

  auto operator<=>(const Tile&) const = default;
};

// How the workgroups that share a tile combine their partial sums.
enum class Reduction : uint8_t {
  kNone,      // No tile is shared.
  kParallel,  // Split-K: all go to a workspace, and a second pass adds them in order.
  kFixup,     // Stream-K: whoever starts the tile awaits each other's flag, and adds in order.
  kAtomic,    // Split-K: each adds into the output, in whatever order they finish.
};

// Renumbers workgroups and tiles so that those which run together share rows and columns.
struct Mapping {
  int chunk = 0;  // A chiplet takes this many neighbours at a time; 0 for its whole share.
  int xcc = 0;    // The chiplets to spread over; 0 or 1 renumbers no workgroup.
  int wgm = 1;    // Tiles go in slabs this many columns wide; rows, if negative.

  auto operator<=>(const Mapping&) const = default;
};

// StaggerU: the tile in row or column j starts its K loop at iteration (j mod count) << shift and
// wraps round, so that workgroups do not all ask one memory channel at once.
struct Stagger {
  enum class Axis : uint8_t { kRow, kColumn };

  int count = 0;  // 0 is off.
  int shift = 0;
  Axis axis = Axis::kRow;

  auto operator<=>(const Stagger&) const = default;
};

struct Config {
  Tile tile;
  int64_t workgroups = 0;
  Reduction reduction = Reduction::kNone;
  Mapping mapping;
  Stagger stagger;

  auto operator<=>(const Config&) const = default;
};

// Depends on every field and on their order, is the same in every process, and is never 0.
uint64_t Hash(const Config& config);

std::string ToString(const Tile& tile);  // "256x128x64"
const char* ToString(Reduction reduction);
std::string ToString(const Mapping& mapping);  // "chunk,xcc,wgm"
std::string ToString(const Stagger& stagger);  // "off", or "8<<1/row"
std::string ToString(const Config& config);

// A problem cut into tiles.
struct Tiling {
  Tiling(const Problem& problem, const Tile& tile)
      : rows(CeilDiv(problem.m, tile.m)),
        columns(CeilDiv(problem.n, tile.n)),
        tiles(rows * columns * problem.batch),
        iterations(CeilDiv(problem.k, tile.k)) {}

  int64_t Split(int64_t workgroups) const { return CeilDiv(workgroups, tiles); }
  bool SharesTiles(int64_t workgroups) const { return tiles % workgroups != 0; }

  int64_t rows;
  int64_t columns;
  int64_t tiles;
  int64_t iterations;  // Of one tile.
};

// Fails unless `config` covers the problem exactly once and gives each workgroup some of it.
absl::Status Validate(const Problem& problem, const Config& config);

// What a launch needs beside its operands: a partial tile and a flag for each workgroup, or none.
int64_t WorkspaceFloats(const Config& config);
int64_t FlagCount(const Config& config);

}  // namespace racecheck::kernels::gemm
