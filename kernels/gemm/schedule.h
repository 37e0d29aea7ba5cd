// Who computes what. Number all the tiles' iterations in one sequence: each workgroup takes one
// consecutive run of it. Split-K cuts every tile at the same places. Stream-K deals out equal runs
// that ignore the tiles' edges, so a workgroup may finish one tile, do some whole, and start
// another. The simulator, the kernels and their declarations all read this one schedule.
#pragma once

#include <cstdint>

#include "kernels/gemm/config.h"

namespace racecheck::kernels::gemm {

// The part of one tile that one workgroup computes.
struct Piece {
  int64_t tile = 0;   // In the order that the workgroups take them.
  int64_t begin = 0;  // Iterations of that tile.
  int64_t end = 0;
};

struct TilePlace {
  int64_t batch = 0;
  int64_t row = 0;
  int64_t column = 0;
};

// A workgroup's id is its place in the sequence of work. Its position is its place in the order
// that a device starts them. Every method is O(1).
class Schedule {
 public:
  // The config must be valid for the problem.
  Schedule(const Problem& problem, const Config& config)
      : config_(config), tiling_(problem, config.tile) {}

  const Tiling& tiling() const { return tiling_; }

  int64_t IdAt(int64_t position) const;
  TilePlace Place(int64_t tile) const;

  // Where a workgroup's run starts in the whole sequence, and so where the one before it ends.
  int64_t RunStart(int64_t id) const;
  int64_t PieceCount(int64_t id) const;
  Piece PieceAt(int64_t id, int64_t index) const;
  // Under stream-K, how many of the next workgroups hold the rest of a tile that this one starts.
  int64_t AwaitedPartials(int64_t id) const;

  // The workgroups that share a tile are FirstSharer to LastSharer, in the order of K.
  int64_t FirstSharer(int64_t tile) const { return Holder(tile * tiling_.iterations); }
  int64_t LastSharer(int64_t tile) const { return Holder((tile + 1) * tiling_.iterations - 1); }

  // The iteration at which a piece's K loop starts, to wrap round at its end.
  int64_t StaggeredStart(const Piece& piece) const;

 private:
  bool CutsTilesAlike() const {
    return config_.reduction == Reduction::kParallel || config_.reduction == Reduction::kAtomic;
  }
  int64_t Holder(int64_t iteration) const;

  Config config_;
  Tiling tiling_;
};

}  // namespace racecheck::kernels::gemm
