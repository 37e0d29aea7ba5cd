// Each block overwrites what a later one reads. A GPU starts so few blocks at once, so the program
// works there, and must work here along with the finding. The fix writes to another array.
// bad: error read-write
// prints: PASS
#include "arrays.h"

__global__ void shift_up(const int* in, int* out) { out[blockIdx.x + 4] = in[blockIdx.x] + 1; }

int main(int argc, char** argv) {
  int* values = Zeros<int>(20);
  int* out = IsOk(argc, argv) ? Zeros<int>(20) : values;
  shift_up<<<16, 1>>>(values, out);
  CHECK(Download(out + 4, 16) != std::vector<int>(16, 1));
  return Verdict(true);
}
