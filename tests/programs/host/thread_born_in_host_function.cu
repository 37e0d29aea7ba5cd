// A host function starts a thread, which reads a download. The thread follows whatever the host
// function follows, so it is safe only if the host function is queued after the copy.
// bad: any read-write
#include <thread>

#include "kernels.h"

struct Job {
  int* result;
  int first = -1;
  std::thread reader;
};

void StartReader(void* pointer) {
  Job* job = static_cast<Job*>(pointer);
  job->reader = std::thread([job] { job->first = job->result[0]; });
}

int main(int argc, char** argv) {
  const bool ok = IsMended(argc, argv);
  const size_t bytes = 4096;
  Job job;
  int* source;
  cudaStream_t stream;
  CHECK(cudaMalloc(&source, bytes));
  CHECK(cudaMallocHost(&job.result, bytes));
  CHECK(cudaStreamCreate(&stream));

  CHECK(cudaMemsetAsync(source, 1, bytes, stream));
  if (!ok) CHECK(cudaLaunchHostFunc(stream, StartReader, &job));
  CHECK(cudaMemcpyAsync(job.result, source, bytes, cudaMemcpyDeviceToHost, stream));
  if (ok) CHECK(cudaLaunchHostFunc(stream, StartReader, &job));
  CHECK(cudaStreamSynchronize(stream));
  job.reader.join();
}
