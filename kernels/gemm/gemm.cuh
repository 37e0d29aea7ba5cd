// GEMM on a GPU: which block multiplies which piece, and how pieces are put together. The runs, the
// stagger and the workspace are those of schedule.h and launcher.h, so a launch touches just what
// its CPU twin declares.
//
// A stream-K workgroup awaits only higher ones, and each block takes its workgroups from the
// highest down. So the highest that is unfinished is running and can finish, provided that the
// blocks are resident together.
#pragma once

#include "kernels/gemm/matrix_product.cuh"
#include "kernels/gemm/product.cuh"

namespace racecheck::kernels::gpu {

template <Product kProduct>
GPU_FUNCTION void Multiply(const Piece& piece) {
  if constexpr (kProduct == Product::kLanes) {
    MultiplyByLanes(piece);
  } else if constexpr (kHasMatrixInstructions && kProduct == Product::kNarrow) {
    MultiplyNarrow(piece);
  } else if constexpr (kHasMatrixInstructions) {
    MultiplyWide(piece);
  }
}

GPU_FUNCTION int RunStart(const GemmShape& gemm, int run) {
  return run * gemm.run + Min(run, gemm.long_runs);
}

// Iterations [begin, end) of the tile in this row and column of tiles.
GPU_FUNCTION Piece PieceOf(const GemmShape& gemm, int tile_row, int tile_column, int begin,
                           int end) {
  const int row = tile_row * gemm.tile_m;
  const int column = tile_column * gemm.tile_n;
  const int k = begin * gemm.tile_k;
  Piece piece = {};
  piece.in = From(gemm.in, row, k * int64_t{4});
  piece.out = From(gemm.out, row, column * int64_t{4});
  piece.weight = {From(gemm.weight, column, k * int64_t{gemm.weight.type == DType::kF32 ? 4 : 2}),
                  gemm.weight.type};
  piece.rows = Min(gemm.tile_m, gemm.m - row);
  piece.cols = Min(gemm.tile_n, gemm.n - column);
  piece.depth = Min((end - begin) * gemm.tile_k, gemm.k - k);
  piece.staggered = gemm.stagger_count > 0;
  if (piece.staggered) {
    const uint64_t index = (gemm.stagger_by_row ? tile_row : tile_column) % gemm.stagger_count;
    piece.rotation = static_cast<int>((index << gemm.stagger_shift) % (end - begin)) * gemm.tile_k;
  }
  piece.vectors = gemm.vectors;
  piece.delivery = gemm.delivery;
  return piece;
}

template <Product kProduct>
GPU_FUNCTION void Run(const TiledGemm<kProduct>& gemm) {
  Piece piece =
      PieceOf(gemm, BlockX(), BlockY(), RunStart(gemm, BlockZ()), RunStart(gemm, BlockZ() + 1));
  piece.out.data += BlockZ() * gemm.slice_bytes;
  Multiply<kProduct>(piece);
}

GPU_FUNCTION void Run(const GemmReduce& reduce) {
  ForEachColumn(reduce.cols, [&](int column) {
    float sum = 0;
    GPU_ROLLED
    for (int slice = 0; slice < reduce.split; ++slice) {
      sum += Row(From(reduce.slices, 0, slice * reduce.slice_bytes), BlockX())[column];
    }
    float* out = Row(reduce.out, BlockX()) + column;
    *out = reduce.accumulate ? *out + sum : sum;
  });
}

// Tiles are numbered in slabs `slab` columns wide, or rows if it is negative.
GPU_FUNCTION Piece StreamedPiece(const StreamedShape& gemm, int tile, int begin, int end) {
  const bool by_columns = gemm.slab > 0;
  const int across = by_columns ? gemm.tile_columns : gemm.tile_rows;
  const int along = by_columns ? gemm.tile_rows : gemm.tile_columns;
  const int full_width = Min(across, by_columns ? gemm.slab : -gemm.slab);
  const int slab_start = tile / (full_width * along) * full_width;
  const int in_slab = tile % (full_width * along);
  const int width = Min(full_width, across - slab_start);
  const int down = in_slab / width;
  const int over = slab_start + in_slab % width;
  return PieceOf(gemm, by_columns ? down : over, by_columns ? over : down, begin, end);
}

GPU_FUNCTION float* PartialOf(const StreamedShape& gemm, int workgroup) {
  return gemm.workspace + int64_t{workgroup} * gemm.tile_m * gemm.tile_n;
}

// Adds the partials of workgroups [first, last), in order, to what the piece has delivered.
GPU_FUNCTION void FixUp(const StreamedShape& gemm, const Piece& piece, int first, int last) {
  if (Thread() == 0) {
    GPU_ROLLED
    for (int workgroup = first; workgroup < last; ++workgroup) {
      Await<Scope::kDevice>(gemm.flags + workgroup, 1, gemm.alarm);
      if (gemm.clears_flags) StoreRelease<Scope::kDevice>(gemm.flags + workgroup, 0);
    }
  }
  SyncBlock();
  Fence<Scope::kDevice>();
  GPU_ROLLED
  for (int element = Thread(); element < piece.rows * piece.cols; element += kThreads) {
    float* out = Row(piece.out, element / piece.cols) + element % piece.cols;
    float sum = *out;
    for (int workgroup = first; workgroup < last; ++workgroup) {
      sum += PartialOf(gemm, workgroup)[element];
    }
    *out = sum;
  }
}

template <Product kProduct>
GPU_FUNCTION void RunWorkgroup(const StreamedShape& gemm, int workgroup) {
  const int run_end = RunStart(gemm, workgroup + 1);
  GPU_ROLLED
  for (int next = RunStart(gemm, workgroup); next < run_end;) {
    const int tile = next / gemm.iterations;
    const int tile_start = tile * gemm.iterations;
    const int tile_end = tile_start + gemm.iterations;
    const bool joins = next > tile_start;
    Piece piece = StreamedPiece(gemm, tile, next - tile_start, Min(tile_end, run_end) - tile_start);
    if (joins) {
      piece.out = {reinterpret_cast<char*>(PartialOf(gemm, workgroup)), piece.cols * int64_t{4}};
      piece.delivery = Delivery::kStore;
    }
    Multiply<kProduct>(piece);
    if (joins) {
      Fence<Scope::kDevice>();
      SyncBlock();
      if (Thread() == 0 && gemm.sets_flags) StoreRelease<Scope::kDevice>(gemm.flags + workgroup, 1);
    } else if (run_end < tile_end) {
      int last = workgroup + 1;
      while (RunStart(gemm, last) < tile_end) ++last;
      FixUp(gemm, piece, workgroup + 1, last);
    }
    next = tile_end;
  }
}

template <Product kProduct>
GPU_FUNCTION void Run(const StreamedGemm<kProduct>& gemm) {
  GPU_ROLLED
  for (int workgroup = gemm.workgroups - 1 - BlockX(); workgroup >= 0; workgroup -= BlocksX()) {
    RunWorkgroup<kProduct>(gemm, workgroup);
  }
}

}  // namespace racecheck::kernels::gpu
