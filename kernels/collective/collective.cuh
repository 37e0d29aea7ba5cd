// The collectives on a GPU, with the stages, shares and rounding of collective.h, so that the two
// agree bit for bit. Each block takes its workgroups from the lowest up, on every rank. So the
// lowest that is unfinished is running on all of them, provided that their blocks are resident
// together.
//
// A mailbox's flag has one setter and one clearer, who take turns. It needs loads and stores only,
// which peers have over any link.
#pragma once

#include "kernels/gpu/lanes.cuh"

namespace racecheck::kernels::gpu {

template <typename T>
GPU_FUNCTION T Larger(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
GPU_FUNCTION T Reduce(const Collective& call, T a, T b) {
  return call.maximum ? Larger(a, b) : a + b;
}

GPU_FUNCTION uint32_t ReduceWords(const Collective& call, uint32_t a, uint32_t b) {
  if (call.type == DType::kF32) {
    return BitsAs<uint32_t>(Reduce(call, BitsAs<float>(a), BitsAs<float>(b)));
  }
  if (call.type == DType::kI32) return Reduce<int64_t>(call, BitsAs<int>(a), BitsAs<int>(b));
  const float low = Reduce(call, WidenHalf(a, call.type), WidenHalf(b, call.type));
  const float high = Reduce(call, WidenHalf(a >> 16, call.type), WidenHalf(b >> 16, call.type));
  return call.type == DType::kBF16 ? RoundToBf16Pair(low, high)
                                   : RoundToF16(low) | RoundToF16(high) << 16;
}

GPU_FUNCTION Vector ReduceVectors(const Collective& call, Vector a, const Vector& b) {
  if (call.type == DType::kF64) {
    struct Pair {
      double first, second;
    };
    const Pair x = BitsAs<Pair>(a);
    const Pair y = BitsAs<Pair>(b);
    return BitsAs<Vector>(Pair{Reduce(call, x.first, y.first), Reduce(call, x.second, y.second)});
  }
  GPU_UNROLL
  for (int i = 0; i < 4; ++i) a.words[i] = ReduceWords(call, a.words[i], b.words[i]);
  return a;
}

// One vector of a stretch of memory, or what the stretch has of it.
struct Cell {
  int64_t offset;
  int64_t bytes_left;
  bool whole;

  GPU_FUNCTION Vector Load(const char* stretch) const {
    if (whole) return LoadVector(stretch + offset);
    Vector vector = {};
    GPU_UNROLL
    for (int i = 0; i < kVectorSize / 2; ++i) {
      if (2 * i >= bytes_left) continue;
      const uint32_t half = reinterpret_cast<const uint16_t*>(stretch + offset)[i];
      vector.words[i / 2] |= half << i % 2 * 16;
    }
    return vector;
  }

  GPU_FUNCTION void Store(char* stretch, const Vector& vector) const {
    if (whole) return StoreVector(stretch + offset, vector);
    GPU_UNROLL
    for (int i = 0; i < kVectorSize / 2; ++i) {
      if (2 * i >= bytes_left) continue;
      reinterpret_cast<uint16_t*>(stretch + offset)[i] = vector.words[i / 2] >> i % 2 * 16;
    }
  }
};

// One workgroup of one rank.
struct Member {
  const Collective& call;
  int workgroup;

  GPU_FUNCTION int64_t SliceBytes(int owner) const {
    return call.slices[owner + 1] - call.slices[owner];
  }

  template <typename Visit>
  GPU_FUNCTION void ForOwnCells(int64_t bytes, Visit visit) const {
    const int64_t sweep = int64_t{call.workgroups} * call.width * kVectorSize;
    GPU_ROLLED
    for (int vector = Thread(); vector < call.width; vector += kThreads) {
      GPU_ROLLED
      for (int64_t offset = int64_t{workgroup * call.width + vector} * kVectorSize; offset < bytes;
           offset += sweep) {
        visit(Cell{offset, bytes - offset, call.vectors});
      }
    }
  }

  GPU_FUNCTION void Move(const char* from, char* to, int64_t bytes) const {
    ForOwnCells(bytes, [&](const Cell& cell) { cell.Store(to, cell.Load(from)); });
  }

  GPU_FUNCTION void SumOverRanks(int64_t first, char* to, int64_t bytes) const {
    ForOwnCells(bytes, [&](const Cell& cell) {
      Vector sum = {};
      GPU_ROLLED
      for (int rank = 0; rank < call.ranks; ++rank) {
        sum = ReduceVectors(call, sum, cell.Load(call.scratch[rank] + first));
      }
      cell.Store(to, sum);
    });
  }

  GPU_FUNCTION void GatherSlices() const {
    GPU_ROLLED
    for (int i = 0; i < call.ranks; ++i) {
      const int owner = (call.rank + i) % call.ranks;
      const int64_t first = call.slices[owner];
      Move(call.scratch[owner] + first, call.out + first, SliceBytes(owner));
    }
  }

  // A warp for each peer sets our flag in its mailbox, then clears its flag in ours.
  GPU_FUNCTION void Meet() const {
    static_assert(kMostRanks <= kWarps);
    Fence<Scope::kSystem>();
    SyncBlock();
    GPU_ROLLED
    for (int peer = 0; peer < call.ranks; ++peer) {
      if (Thread() != peer * kLanes) continue;
      Flip(call.mailboxes[peer] + workgroup * call.ranks + call.rank, 0);
    }
    // An AMD wave holds two warps. Neither may await a peer before the other has told its own.
    SyncBlock();
    if (Lane() == 0 && Warp() < call.ranks) {
      Flip(call.mailboxes[call.rank] + workgroup * call.ranks + Warp(), 1);
    }
    SyncBlock();
    Fence<Scope::kSystem>();
  }

  GPU_FUNCTION void Flip(int32_t* flag, int32_t from) const {
    Await<Scope::kSystem>(flag, from, call.alarm);
    StoreRelease<Scope::kSystem>(flag, 1 - from);
  }

  // Flat and tree. The tree's input is in its scratch already.
  GPU_FUNCTION void RunDirect() const {
    char* scratch = call.scratch[call.rank];
    const bool tree = call.plan == Collective::Plan::kTree;
    const bool sliced = tree || call.gathers || call.scatters;
    const int64_t first = sliced ? call.slices[call.rank] : 0;
    const int64_t bytes = sliced ? SliceBytes(call.rank) : call.slices[call.ranks];
    if (tree) {
      if (call.entry_barrier) Meet();
      SumOverRanks(first, scratch + first, bytes);
    } else {
      // Slice by slice, so that a workgroup stages just what the same one of a peer will read.
      GPU_ROLLED
      for (int slice = 0; slice < (call.scatters ? call.ranks : 1); ++slice) {
        Move(call.in + slice * bytes, scratch + (call.scatters ? slice * bytes : first), bytes);
      }
    }
    if (call.full_barrier) Meet();
    if (tree || call.gathers) {
      GatherSlices();
    } else {
      SumOverRanks(first, call.out, bytes);
    }
    if (call.exit_barrier) Meet();
  }

  // This rank's turn with the piece of `owner`'s slice that starts `done` bytes in.
  GPU_FUNCTION void PassOn(int owner, int hop, int64_t done) const {
    const int64_t slot = owner * call.piece_bytes;
    const int64_t part = call.slices[owner] + done;
    const char* passed = call.scratch[(call.rank + call.ranks - 1) % call.ranks] + slot;
    const bool contributes = hop < (call.gathers ? 1 : call.ranks);
    const bool starts_as_it_is = hop == 0 && (call.gathers || call.maximum);
    const bool keeps =
        (call.gathers || hop >= call.ranks - 1) && (!call.scatters || owner == call.rank);
    ForOwnCells(Min(call.piece_bytes, SliceBytes(owner) - done), [&](const Cell& cell) {
      Vector value = hop > 0 ? cell.Load(passed) : Vector{};
      if (contributes) {
        const Vector own = cell.Load(call.in + (call.gathers ? done : part));
        value = starts_as_it_is ? own : ReduceVectors(call, value, own);
      }
      cell.Store(call.scratch[call.rank] + slot, value);
      if (keeps) cell.Store(call.out + (call.scatters ? done : part), value);
    });
  }

  GPU_FUNCTION void RunRing() const {
    GPU_ROLLED
    for (int piece = 0; piece < call.pieces; ++piece) {
      GPU_ROLLED
      for (int hop = 0; hop < call.hops; ++hop) {
        GPU_ROLLED
        for (int owner = 0; owner < call.ranks; ++owner) {
          const int start = call.gathers ? owner : call.rank_order ? 0 : owner + 1;
          if ((start + hop) % call.ranks == call.rank) PassOn(owner, hop, piece * call.piece_bytes);
        }
        if (hop + 1 == call.hops ? call.exit_barrier : call.full_barrier) Meet();
      }
    }
  }
};

GPU_FUNCTION void Run(const Collective& call) {
  GPU_ROLLED
  for (int workgroup = BlockX(); workgroup < call.workgroups; workgroup += BlocksX()) {
    const Member member = {call, workgroup};
    call.plan == Collective::Plan::kRing ? member.RunRing() : member.RunDirect();
  }
}

}  // namespace racecheck::kernels::gpu
