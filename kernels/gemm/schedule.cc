#include "kernels/gemm/schedule.h"

#include <algorithm>
#include <cstdlib>

namespace racecheck::kernels::gemm {
namespace {

// `items` dealt to `hands` in consecutive runs. The first hands take one more if any are left over.
struct Deal {
  int64_t Start(int64_t hand) const {
    return hand * (items / hands) + std::min(hand, items % hands);
  }
  int64_t Holder(int64_t item) const {
    const int64_t short_run = items / hands;
    const int64_t long_runs = items % hands;
    return item < long_runs * (short_run + 1) ? item / (short_run + 1)
                                              : (item - long_runs) / short_run;
  }

  int64_t items;
  int64_t hands;
};

}  // namespace

int64_t Schedule::IdAt(int64_t position) const {
  const int64_t chiplets = config_.mapping.xcc;
  const int64_t chunk = config_.mapping.chunk;
  if (chiplets <= 1) return position;
  const int64_t chiplet = position % chiplets;
  const int64_t turn = position / chiplets;
  if (chunk == 0) return Deal{config_.workgroups, chiplets}.Start(chiplet) + turn;
  const int64_t round = chiplets * chunk;
  if (position >= config_.workgroups / round * round) return position;
  return turn / chunk * round + chiplet * chunk + turn % chunk;
}

TilePlace Schedule::Place(int64_t tile) const {
  const bool by_columns = config_.mapping.wgm > 0;
  const int64_t across = by_columns ? tiling_.columns : tiling_.rows;
  const int64_t along = by_columns ? tiling_.rows : tiling_.columns;
  const int64_t full_width = std::abs(int64_t{config_.mapping.wgm});
  const int64_t batch = tile / (across * along);
  const int64_t in_batch = tile % (across * along);
  const int64_t slab_start = in_batch / (full_width * along) * full_width;
  const int64_t in_slab = in_batch % (full_width * along);
  const int64_t width = std::min(full_width, across - slab_start);
  const int64_t down = in_slab / width;
  const int64_t over = slab_start + in_slab % width;
  return by_columns ? TilePlace{batch, down, over} : TilePlace{batch, over, down};
}

int64_t Schedule::RunStart(int64_t id) const {
  const int64_t iterations = tiling_.iterations;
  if (!CutsTilesAlike()) return Deal{tiling_.tiles * iterations, config_.workgroups}.Start(id);
  const int64_t split = tiling_.Split(config_.workgroups);
  return id / split * iterations + Deal{iterations, split}.Start(id % split);
}

int64_t Schedule::Holder(int64_t iteration) const {
  const int64_t iterations = tiling_.iterations;
  if (!CutsTilesAlike()) {
    return Deal{tiling_.tiles * iterations, config_.workgroups}.Holder(iteration);
  }
  const int64_t split = tiling_.Split(config_.workgroups);
  return iteration / iterations * split + Deal{iterations, split}.Holder(iteration % iterations);
}

int64_t Schedule::PieceCount(int64_t id) const {
  return CeilDiv(RunStart(id + 1), tiling_.iterations) - RunStart(id) / tiling_.iterations;
}

Piece Schedule::PieceAt(int64_t id, int64_t index) const {
  const int64_t begin = RunStart(id);
  const int64_t tile = begin / tiling_.iterations + index;
  const int64_t tile_start = tile * tiling_.iterations;
  return {tile, std::max<int64_t>(0, begin - tile_start),
          std::min(tiling_.iterations, RunStart(id + 1) - tile_start)};
}

int64_t Schedule::AwaitedPartials(int64_t id) const {
  if (config_.reduction != Reduction::kFixup) return 0;
  const int64_t last_tile = (RunStart(id + 1) - 1) / tiling_.iterations;
  return FirstSharer(last_tile) == id ? LastSharer(last_tile) - id : 0;
}

int64_t Schedule::StaggeredStart(const Piece& piece) const {
  const Stagger& stagger = config_.stagger;
  if (stagger.count == 0) return piece.begin;
  const TilePlace place = Place(piece.tile);
  const int64_t index = stagger.axis == Stagger::Axis::kRow ? place.row : place.column;
  return piece.begin + ((index % stagger.count) << stagger.shift) % (piece.end - piece.begin);
}

}  // namespace racecheck::kernels::gemm
