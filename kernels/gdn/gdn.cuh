// Gated DeltaNet on a GPU. A thread loads its part of the state once, carries it in registers from
// row to row, and stores it after each row or after the last. The state is fp32 in both places, so
// a request equals that many one-row requests bit for bit.
#pragma once

#include "kernels/gpu/lanes.cuh"

namespace racecheck::kernels::gpu {

GPU_FUNCTION void Run(const GdnGates& gates) {
  ForEachColumn(gates.cols, [&](int head) {
    const float x = Row(gates.a, BlockX())[head] + WeightAt(gates.dt_bias, 0, head);
    const float softplus = x > 20 ? x : log1pf(expf(x));
    float* out = Row(gates.gates, BlockX());
    out[head] = expf(-expf(WeightAt(gates.a_log, 0, head)) * softplus);
    out[gates.cols + head] = Logistic(Row(gates.b, BlockX())[head]);
  });
}

GPU_FUNCTION void Run(const GdnConv& conv) {
  const int channel = BlockX() * Threads() + Thread();
  if (channel >= conv.channels) return;
  // Both arrays end at the current token, so that their indices are constants.
  const int oldest = kMostTaps - conv.tap_count;
  const auto in_state = [&](int i) { return int64_t{i - oldest} * conv.channels + channel; };
  float taps[kMostTaps];
  float inputs[kMostTaps];
  GPU_UNROLL
  for (int i = 0; i < kMostTaps; ++i) {
    taps[i] = i >= oldest ? WeightAt(conv.taps, channel, i - oldest) : 0;
    inputs[i] = i >= oldest && i + 1 < kMostTaps ? conv.state[in_state(i)] : 0;
  }
  const auto store_state = [&](float* state) {
    GPU_UNROLL
    for (int i = 0; i + 1 < kMostTaps; ++i) {
      if (i >= oldest) state[in_state(i)] = inputs[i];
    }
  };
  GPU_ROLLED
  for (int row = 0; row < conv.rows; ++row) {
    inputs[kMostTaps - 1] = Row(conv.in, row)[channel];
    float sum = 0;
    GPU_UNROLL
    for (int i = 0; i < kMostTaps; ++i) {
      if (i >= oldest) sum += taps[i] * inputs[i];
      if (i + 1 < kMostTaps) inputs[i] = inputs[i + 1];
    }
    Row(conv.out, row)[channel] = sum * Logistic(sum);
    if (conv.separate) store_state(conv.destinations[row]);
  }
  if (!conv.separate) store_state(conv.destinations[0]);
}

// One token's q and k, and each warp's share of the two sums down the state's columns. A barrier
// follows the writing of each of the three, so each is read before its next writing.
struct DeltaStage {
  float query[kLargestHead];
  float key[kLargestHead];
  float recalled[kWarps][kLanes];
  float output[kWarps][kLanes];
};

GPU_FUNCTION void StageAtLength(const float* from, int size, float length, float* to) {
  constexpr float kEpsilon = 1e-6F;
  float squares = 0;
  GPU_ROLLED
  for (int i = Lane(); i < size; i += kLanes) {
    to[i] = from[i];
    squares = fmaf(to[i], to[i], squares);
  }
  const float scale = length / sqrtf(WarpSum(squares) + kEpsilon);
  GPU_ROLLED
  for (int i = Lane(); i < size; i += kLanes) to[i] *= scale;
}

GPU_FUNCTION float SumOverWarps(float own, float (&shares)[kWarps][kLanes]) {
  shares[Warp()][Lane()] = own;
  SyncBlock();
  float sum = 0;
  for (const auto& share : shares) sum += share[Lane()];
  return sum;
}

// A lane has one column of a head's state, and warp w every eighth row of it from w on.
GPU_FUNCTION void Run(const GdnDelta& delta) {
  DeltaStage& stage = Shared<DeltaStage>();
  const int key_width = BlocksZ() * delta.key_size;
  const int head = BlockZ() * BlocksY() + BlockY();
  const int column = BlockX() * kLanes + Lane();
  const bool has_column = column < delta.value_size;
  const int value_column = head * delta.value_size + column;

  float state[kLargestHead / kWarps] = {};
  const auto for_own_rows = [&](auto visit) {
    GPU_UNROLL
    for (int i = 0; i < kLargestHead / kWarps; ++i) {
      const int row = Warp() + i * kWarps;
      if (!has_column || row >= delta.key_size) break;
      visit(state[i], row);
    }
  };
  const int first = (head * delta.key_size + Warp()) * delta.value_size + column;
  const int step = kWarps * delta.value_size;
  const auto store_state = [&](float* to) {
    to += first;
    for_own_rows([&](float& s, int /*row*/) {
      *to = s;
      to += step;
    });
  };
  const float* from = delta.state + first;
  for_own_rows([&](float& s, int /*row*/) {
    s = *from;
    from += step;
  });

  GPU_ROLLED
  for (int token = 0; token < delta.rows; ++token) {
    const float* x = Row(delta.in, token);
    const float* query = x + BlockZ() * delta.key_size;
    if (Warp() == 0) {
      StageAtLength(query, delta.key_size, 1 / sqrtf(static_cast<float>(delta.key_size)),
                    stage.query);
    }
    if (Warp() == 1) StageAtLength(query + key_width, delta.key_size, 1, stage.key);
    const float decay = Row(delta.gates, token)[head];
    const float beta = Row(delta.gates, token)[BlocksZ() * BlocksY() + head];
    const float value = has_column ? x[2 * key_width + value_column] : 0;
    SyncBlock();

    float recalled = 0;
    for_own_rows([&](float& s, int row) {
      s *= decay;
      recalled = fmaf(s, stage.key[row], recalled);
    });
    const float change = beta * (value - SumOverWarps(recalled, stage.recalled));
    float output = 0;
    for_own_rows([&](float& s, int row) {
      s = fmaf(stage.key[row], change, s);
      output = fmaf(s, stage.query[row], output);
    });
    output = SumOverWarps(output, stage.output);
    if (Warp() == 0 && has_column) Row(delta.out, token)[value_column] = output;
    if (delta.separate) store_state(delta.destinations[token]);
  }
  if (!delta.separate) store_state(delta.destinations[0]);
}

}  // namespace racecheck::kernels::gpu
