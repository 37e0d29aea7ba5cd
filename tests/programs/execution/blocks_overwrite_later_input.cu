// Each block overwrites what a later one reads. That is a race inside one launch, which is not
// looked for. A GPU starts so few blocks at once, so the program works there, and must work here.
// prints: PASS
#include "arrays.h"

__global__ void shift_up(int* values) { values[blockIdx.x + 4] = values[blockIdx.x] + 1; }

int main() {
  int* values = Zeros<int>(20);
  shift_up<<<16, 1>>>(values);
  return Verdict(Download(values + 4, 16) == std::vector<int>(16, 1));
}
