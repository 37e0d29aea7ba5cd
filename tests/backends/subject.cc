#include "tests/backends/subject.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "runtime/device/gpu/plug_in.h"

namespace racecheck::runtime::gpu {
namespace {

template <typename... Kernels>
bool Waits(int kernel, kernels::gpu::KernelList<Kernels...> /*list*/) {
  return std::array{kernels::gpu::Waits<Kernels>...}[kernel];
}

class Subject : public Driver {
 public:
  Subject(std::unique_ptr<Driver> real, const Limits& limits, Requests* requests)
      : real_(std::move(real)),
        limits_(limits),
        requests_(requests != nullptr ? *requests : unread_) {}

  int CountGpus(int streams) override { return std::min(real_->CountGpus(streams), limits_.gpus); }
  GpuFacts Prepare() override {
    const GpuFacts facts = real_->Prepare();
    return {.compute_units = std::min(facts.compute_units, limits_.compute_units),
            .blocks_per_unit = std::min(facts.blocks_per_unit, 1),
            .matrix_instructions = facts.matrix_instructions && limits_.matrix_instructions,
            .free_bytes = std::min(facts.free_bytes, limits_.free_bytes)};
  }
  bool Reach(int peer) override { return limits_.peers && real_->Reach(peer); }

  void Launch(Stream* stream, const Call& call) override {
    Note(call);
    real_->Launch(stream, call);
  }
  Node* AddNode(Graph* graph, const Call& call, Node* const* after, int count) override {
    Note(call);
    return real_->AddNode(graph, call, after, count);
  }
  Executable* Instantiate(Graph* graph) override {
    requests_.graphs += 'B';
    return real_->Instantiate(graph);
  }
  void Update(Executable* executable, Node* node, const Call& call) override {
    requests_.graphs += 'u';
    Note(call);
    real_->Update(executable, node, call);
  }
  void Launch(Stream* stream, Executable* executable) override {
    requests_.graphs += 'L';
    real_->Launch(stream, executable);
  }

  const char* failure() const override { return real_->failure(); }
  void ClearFailure() override { real_->ClearFailure(); }
  void Use(int gpu) override { real_->Use(gpu); }
  char* Allocate(Memory kind, int64_t bytes) override { return real_->Allocate(kind, bytes); }
  void Free(Memory kind, char* memory) override { real_->Free(kind, memory); }
  Stream* NewStream() override { return real_->NewStream(); }
  void Destroy(Stream* stream) override { real_->Destroy(stream); }
  void Move(Stream* stream, const Transfer& transfer) override { real_->Move(stream, transfer); }
  void Synchronize(Stream* stream) override { real_->Synchronize(stream); }
  Event* NewEvent() override { return real_->NewEvent(); }
  void Destroy(Event* event) override { real_->Destroy(event); }
  void Record(Stream* stream, Event* event) override { real_->Record(stream, event); }
  void Wait(Stream* stream, Event* event) override { real_->Wait(stream, event); }
  Graph* NewGraph() override { return real_->NewGraph(); }
  void Destroy(Graph* graph, Executable* executable) override { real_->Destroy(graph, executable); }

 private:
  void Note(const Call& call) {
    if (!Waits(call.kernel, kernels::gpu::AllKernels{})) return;
    requests_.most_waiting_blocks =
        std::max(requests_.most_waiting_blocks, call.grid.x * call.grid.y * call.grid.z);
  }

  std::unique_ptr<Driver> real_;
  Limits limits_;
  Requests unread_;
  Requests& requests_;
};

}  // namespace

std::unique_ptr<Driver> NewSubject(const Limits& limits, Requests* requests) {
  const char* vendor = std::getenv("RACECHECK_TEST_BACKEND");
  return std::make_unique<Subject>(LoadDriver(vendor != nullptr ? vendor : "cuda").value(), limits,
                                   requests);
}

}  // namespace racecheck::runtime::gpu
