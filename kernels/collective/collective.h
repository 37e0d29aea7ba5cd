// One rank's share of a collective among devices that address each other's scratch memory. A kernel
// is a short list of stages with a barrier after each. A barrier joins block b of every rank and
// nothing else, which is enough because block b touches the same offsets everywhere.
//
//   flat   stage the input; FULL; combine every rank's scratch; EXIT
//   tree   (input already staged) ENTRY; sum one slice; FULL; gather the slices; EXIT
//   ring   pass each slice from neighbour to neighbour, in as many pieces as the scratch needs
//
// Flat and tree add in ascending rank order from +0, rounding each sum to the element type, so they
// agree bit for bit on every rank. Of B bytes, a rank reads (R - 1) * B from its peers with flat,
// and 2 * (R - 1) * B / R with the others.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace racecheck::kernels {

inline constexpr int kMaxRanks = 8;
inline constexpr int kMaxBlocks = 24;
inline constexpr int64_t kVectorBytes = 16;

enum class Architecture : uint8_t { kCpu, kH100, kGfx942, kGfx950, kGfx1250, kOther };

// What the ranks of one group share. It outlives their launches.
struct Communicator {
  std::string name;  // Unique in the process.
  int ranks = 0;
  std::vector<Matrix> scratch;    // A row for each rank, all of one size.
  std::vector<Matrix> mailboxes;  // For each rank, [kMaxBlocks, ranks] of kI32, zero at first.
  Architecture architecture = Architecture::kCpu;
  int nodes = 1;
  // Makes the ring add in rank order too, so that no result depends on a message's size.
  bool rank_order = false;

  int64_t scratch_bytes() const { return scratch.empty() ? 0 : scratch.front().row_bytes(); }
};

struct Geometry {
  int blocks = 1;
  int threads = 1;  // In each block. A thread takes one vector at a time.

  bool operator==(const Geometry&) const = default;
};

// `in` and `out` are contiguous. An all-reduce may run in place. An all-gather's `out`, and a
// reduce-scatter's `in`, hold a slice for each rank.
struct CollectiveArguments {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  const Communicator* group = nullptr;
  int rank = 0;
  Matrix in;
  Matrix out;
  ReduceOp op = ReduceOp::kSum;

  // The elements that each rank gives to an all-gather, or gets from the other two.
  int64_t count() const {
    return kind == CollectiveKind::kAllGather ? in.rows * in.cols : out.rows * out.cols;
  }
  int64_t bytes() const { return count() * SizeOf(in.type); }
};

enum class Algorithm : uint8_t { kFlat, kTree, kRing };
enum class BarrierKind : uint8_t { kNone, kEntry, kFull, kExit };

struct Collective : CollectiveArguments {
  Algorithm algorithm = Algorithm::kFlat;  // kTree is for all-reduce only.
  Geometry geometry;
  BarrierKind omitted = BarrierKind::kNone;  // For showing what each barrier is needed for.

  // A rank's scratch, as elements of the input's type.
  Matrix Scratch(int owner) const;

  Declaration Declare() const;
  int Workgroups() const { return geometry.blocks; }
  std::vector<Step> DeclareWorkgroup(int block) const;
  void RunStep(int block, int step, LocalMemory& local) const;
};

}  // namespace racecheck::kernels
