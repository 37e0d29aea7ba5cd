#include "tests/backends/emulated_driver.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <vector>

namespace racecheck::runtime::gpu {

using kernels::gpu::Call;
using kernels::gpu::EmulatedLaunch;

struct Stream {
  int gpu;
  std::deque<std::function<bool()>> work;  // Each is called until it returns true.
};

struct Event {
  int gpu;
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);
};

struct Node {
  size_t number;
  Call call;
  std::vector<size_t> after;
};

struct Graph {
  int gpu;
  std::deque<Node> nodes;
};

struct Executable {
  Graph graph;
  int running = 0;
};

namespace {

// Starts each node as soon as those before it have finished.
class GraphRun {
 public:
  GraphRun(const Graph& graph, int& free_slots, kernels::gpu::StartOrder order)
      : nodes_(graph.nodes) {
    for (const Node& node : nodes_) {
      launches_.push_back(std::make_unique<EmulatedLaunch>(node.call, free_slots, order));
    }
  }

  bool Advance() {
    const auto finished = [&](size_t node) { return launches_[node] == nullptr; };
    for (size_t node = nodes_.size(); node-- > 0;) {
      if (finished(node) || !std::ranges::all_of(nodes_[node].after, finished)) continue;
      if (launches_[node]->Advance()) launches_[node].reset();
    }
    return std::ranges::all_of(launches_, [](const auto& launch) { return launch == nullptr; });
  }

 private:
  std::deque<Node> nodes_;
  std::vector<std::unique_ptr<EmulatedLaunch>> launches_;
};

class EmulatedDriver : public Driver {
 public:
  explicit EmulatedDriver(const Emulation& emulation)
      : emulation_(emulation), free_slots_(emulation.gpus, emulation.compute_units) {}

  const char* failure() const override { return failure_; }
  void ClearFailure() override { failure_ = nullptr; }

  int CountGpus(int /*streams*/) override { return emulation_.gpus; }
  void Use(int gpu) override { gpu_ = gpu; }
  GpuFacts Prepare() override {
    return {emulation_.compute_units, 1, emulation_.matrix_instructions, emulation_.memory_bytes};
  }
  bool Reach(int /*peer*/) override { return emulation_.peers; }

  char* Allocate(Memory /*kind*/, int64_t size_bytes) override {
    constexpr int64_t kAlignment = 256;
    if (!Require(size_bytes <= emulation_.memory_bytes, "out of memory")) return nullptr;
    void* memory = std::aligned_alloc(kAlignment, (size_bytes / kAlignment + 1) * kAlignment);
    return static_cast<char*>(std::memset(memory, 0xFF, size_bytes));
  }
  void Free(Memory /*kind*/, char* memory) override { std::free(memory); }

  Stream* NewStream() override { return streams_.emplace_front(new Stream{gpu_}).get(); }
  void Destroy(Stream* stream) override {
    Require(stream->work.empty(), "the stream is busy");
    std::erase_if(streams_, [stream](const auto& own) { return own.get() == stream; });
  }

  void Launch(Stream* stream, const Call& call) override {
    auto launch = std::make_shared<EmulatedLaunch>(call, free_slots_[gpu_], emulation_.order);
    Put(stream, [launch] { return launch->Advance(); });
  }

  void Move(Stream* stream, const Transfer& transfer) override {
    Put(stream, [transfer] {
      for (int64_t row = 0; row < transfer.rows; ++row) {
        char* to = transfer.to.data + row * transfer.to.stride_bytes;
        if (transfer.from.data == nullptr) {
          std::memset(to, 0, transfer.row_bytes);
        } else {
          std::memcpy(to, transfer.from.data + row * transfer.from.stride_bytes,
                      transfer.row_bytes);
        }
      }
      return true;
    });
  }

  void Synchronize(Stream* awaited) override {
    while (!awaited->work.empty()) {
      for (const std::unique_ptr<Stream>& stream : streams_) {
        while (!stream->work.empty() && stream->work.front()()) stream->work.pop_front();
      }
    }
  }

  Event* NewEvent() override { return new Event{gpu_}; }
  void Destroy(Event* event) override { delete event; }
  void Record(Stream* stream, Event* event) override {
    Require(event->gpu == stream->gpu, "the event is of another GPU");
    event->reached = std::make_shared<bool>(false);
    Put(stream, [reached = event->reached] { return *reached = true; });
  }
  void Wait(Stream* stream, Event* event) override {
    Put(stream, [reached = event->reached] { return *reached; });
  }

  Graph* NewGraph() override { return new Graph{gpu_}; }
  Node* AddNode(Graph* graph, const Call& call, Node* const* after, int count) override {
    Node& node = graph->nodes.emplace_back(Node{graph->nodes.size(), call});
    for (int i = 0; i < count; ++i) node.after.push_back(after[i]->number);
    return &node;
  }
  Executable* Instantiate(Graph* graph) override {
    Log('B');
    return new Executable{*graph};
  }
  void Update(Executable* executable, Node* node, const Call& call) override {
    Log('u');
    Require(executable->graph.gpu == gpu_, "the graph is of another GPU");
    executable->graph.nodes[node->number].call = call;
  }
  void Launch(Stream* stream, Executable* executable) override {
    Log('L');
    Require(executable->graph.gpu == gpu_, "the graph is of another GPU");
    ++executable->running;
    auto run = std::make_shared<GraphRun>(executable->graph, free_slots_[gpu_], emulation_.order);
    Put(stream, [run, executable] { return run->Advance() && --executable->running >= 0; });
  }
  void Destroy(Graph* graph, Executable* executable) override {
    if (executable != nullptr && !Require(executable->running == 0, "the graph is running")) return;
    delete executable;
    delete graph;
  }

 private:
  bool Require(bool condition, const char* failure) {
    if (!condition && failure_ == nullptr) failure_ = failure;
    return condition;
  }

  void Put(Stream* stream, std::function<bool()> work) {
    Require(stream->gpu == gpu_, "the stream is of another GPU");
    stream->work.push_back(std::move(work));
  }

  void Log(char letter) const {
    if (emulation_.graph_log != nullptr) *emulation_.graph_log += letter;
  }

  Emulation emulation_;
  std::vector<int> free_slots_;
  std::deque<std::unique_ptr<Stream>> streams_;
  int gpu_ = 0;
  const char* failure_ = nullptr;
};

}  // namespace

std::unique_ptr<Driver> NewEmulatedDriver(const Emulation& emulation) {
  return std::make_unique<EmulatedDriver>(emulation);
}

}  // namespace racecheck::runtime::gpu
