// A rank hands a device buffer to a CUDA-aware MPI while a kernel may still be writing it.
// MPI knows nothing of streams, so the host must wait first. The one rank sends to itself.
// bad: error read-write
// nvcc: -I/usr/lib/x86_64-linux-gnu/openmpi/include -DOMPI_SKIP_MPICXX -lmpi
#include <mpi.h>

#include "kernels.h"

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);  // No daemon and no network.
  setenv("OMPI_MCA_pml", "ob1", 1);
  setenv("OMPI_MCA_btl", "self", 1);
  setenv("OMPI_MCA_osc", "sm", 1);
  const int n = 128;
  float *outgoing, incoming[n];
  CHECK(cudaMalloc(&outgoing, sizeof incoming));
  CHECK(MPI_Init(nullptr, nullptr));

  fill<<<1, n>>>(outgoing, 1, n);
  if (ok) CHECK(cudaDeviceSynchronize());
  CHECK(MPI_Sendrecv(outgoing, n, MPI_FLOAT, 0, 0, incoming, n, MPI_FLOAT, 0, 0, MPI_COMM_SELF,
                     MPI_STATUS_IGNORE));
  CHECK(cudaDeviceSynchronize());
  CHECK(MPI_Finalize());
}
