// A blocking copy between devices takes its turn with all the work of both, which is all that
// orders it here.
#include <string>

#include "arrays.h"

int main(int argc, char** argv) {
  const std::string way = argc > 1 ? argv[1] : "";
  float* sent = Zeros<float>(kCount);
  const cudaStream_t producer = NewStream();
  CHECK(cudaSetDevice(1));
  float* received = Zeros<float>(kCount);
  float* result = Zeros<float>(kCount);
  const cudaStream_t consumer = NewStream();

  CHECK(cudaSetDevice(0));
  set_all<<<kCount / 256, 256, 0, producer>>>(sent);
  CHECK(cudaSetDevice(1));
  CHECK(way == "peer" ? cudaMemcpyPeer(received, 1, sent, 0, kBytes)
                      : cudaMemcpy(received, sent, kBytes, cudaMemcpyDefault));
  double_all<<<kCount / 256, 256, 0, consumer>>>(received, result);
  return Verdict(Download(result, 1)[0] == 2);
}
