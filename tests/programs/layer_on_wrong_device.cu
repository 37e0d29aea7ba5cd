// The plan rounds its split down and the forward pass rounds up, so they disagree about layer 2.
// bad: error layer-placement
// devices: 2
#include <nvtx3/nvToolsExt.h>

#include <string>

#include "kernels.h"
#include "racecheck/annotate.h"

int main(int argc, char** argv) {
  const int layers = 5, split = IsMended(argc, argv) ? layers / 2 : (layers + 1) / 2;
  const racecheck_layer_stage stages[] = {{0, 0, layers / 2}, {1, layers / 2, layers}};
  racecheck_declare_layers("loader", layers, stages, 2);
  float* hidden[2];
  for (int device = 0; device < 2; ++device) {
    CHECK(cudaSetDevice(device));
    hidden[device] = NewArray();
    racecheck_name_block(hidden[device], kBytes, "hidden", RACECHECK_NO_LAYER);
  }

  for (int step = 0; step < 2; ++step) {
    nvtxRangePushA("step");
    for (int layer = 0; layer < layers; ++layer) {
      const int device = layer < split ? 0 : 1;
      nvtxRangePushA(("layer " + std::to_string(layer)).c_str());
      CHECK(cudaSetDevice(device));
      if (layer == split) CHECK(cudaMemcpyPeer(hidden[1], 1, hidden[0], 0, kBytes));
      Consume(nullptr, hidden[device], hidden[device]);
      nvtxRangePop();
    }
    CHECK(cudaDeviceSynchronize());
    nvtxRangePop();
  }
  for (float* block : hidden) racecheck_end_block(block);
}
