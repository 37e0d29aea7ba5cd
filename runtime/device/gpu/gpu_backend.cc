#include "runtime/device/gpu/gpu_backend.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gemm/launcher.h"
#include "kernels/gpu/plan.h"

namespace racecheck::runtime {
namespace {

using gpu::Driver;
using gpu::Transfer;
using kernels::gpu::Call;

constexpr int kStreamsPerDevice = 4;  // Three of its own, and a branch of its graph.
// Past this many devices on a GPU, streams share hardware queues, where a rank's collective could
// stand behind work that waits for it.
constexpr int kMostSharingRanks = 8;
// A device has an alarm for its collectives, and one for each set of stream-K flags.
constexpr int kAlarmsPerDevice = 4;

class Devices : public GpuBackend {
 public:
  Devices(std::string vendor, std::unique_ptr<Driver> driver, const GpuOptions& options)
      : vendor_(std::move(vendor)), driver_(std::move(driver)), options_(options) {}
  ~Devices() override {
    if (alarms_ != nullptr) driver_->Free(gpu::Memory::kPinned, reinterpret_cast<char*>(alarms_));
  }

  absl::Status Open();

  int unit_budget() const override { return gpus_.front().compute_units; }
  std::string DeviceName(int device) const override {
    return absl::StrCat(vendor_, ":", GpuOf(device));
  }
  absl::Status Admit(std::span<const int64_t> bytes_by_device, int64_t host_bytes) const override;
  absl::StatusOr<std::byte*> Allocate(std::optional<int> device, int64_t size_bytes) override;
  void Free(std::optional<int> device, std::byte* memory) override;
  absl::StatusOr<std::unique_ptr<BackendStream>> NewStream(int device) override;
  std::unique_ptr<BackendEvent> NewEvent(int device) override;

  // The rest serves streams and events.

  Driver& On(int device) {
    driver_->Use(GpuOf(device));
    return *driver_;
  }

  bool failed() const { return !failure_.ok() || driver_->failure() != nullptr; }

  // Does the work now, or after that which is held.
  template <typename Work>
  void Submit(int device, Work work) {
    if (holding_) {
      held_.emplace_back([this, device, work] { Submit(device, work); });
    } else if (!failed()) {
      work(On(device));
    }
  }

  // Building a graph may wait for running kernels, so a graph that awaits other ranks is held, with
  // all that follows it, until theirs have been built too.
  void Hold() { holding_ = true; }
  void Release() {
    holding_ = false;
    for (const std::function<void()>& work : std::exchange(held_, {})) work();
  }

  std::optional<Call> Plan(int device, const kernels::Launch& launch);
  // What to ask of the copy engines, if a launch is for them.
  std::optional<Transfer> TransferOf(int device, const kernels::Launch& launch) const;
  void ReadAlarms();
  // The first failure so far.
  absl::Status Verdict();

 private:
  struct Allocation {
    int64_t size_bytes;
    int device;
  };

  int GpuOf(int device) const { return device % static_cast<int>(gpus_.size()); }
  gpu::Memory KindOf(std::optional<int> device) const {
    if (!device) return gpu::Memory::kPinned;
    return options_.ranks > 1 && gpus_.size() > 1 ? gpu::Memory::kCoherent : gpu::Memory::kDevice;
  }
  std::optional<int> OwnerOf(const kernels::Matrix& matrix) const;
  int32_t* AlarmOf(int device, const kernels::Launch& launch);
  absl::Status ConnectPeers();
  absl::Status TakeDriverFailure();

  std::string vendor_;
  std::unique_ptr<Driver> driver_;
  GpuOptions options_;
  std::vector<gpu::GpuFacts> gpus_;  // Those in use.
  int resident_blocks_ = 0;
  int32_t* alarms_ = nullptr;
  std::map<int, std::map<const std::byte*, size_t>> alarm_numbers_;  // By device and flags.
  std::map<const std::byte*, Allocation> allocations_;               // Of device memory.
  bool holding_ = false;
  std::vector<std::function<void()>> held_;
  absl::Status failure_;
};

struct GpuEvent : BackendEvent {
  GpuEvent(Devices& devices, int device)
      : devices(devices), device(device), event(devices.On(device).NewEvent()) {}
  ~GpuEvent() override {
    devices.Release();
    if (event != nullptr) devices.On(device).Destroy(event);
  }

  Devices& devices;
  int device;
  gpu::Event* event;
};

// A graph as the GPU last had it.
struct BuiltGraph {
  bool HasShape(const std::vector<GraphNode>& nodes, const std::vector<Call>& next) const {
    return std::ranges::equal(calls, next, {}, &Call::kernel, &Call::kernel) &&
           std::ranges::equal(after, nodes, {}, {}, &GraphNode::after);
  }

  gpu::Graph* graph = nullptr;
  gpu::Executable* executable = nullptr;
  std::vector<gpu::Node*> nodes;
  std::vector<Predecessors> after;
  std::vector<Call> calls;
};

bool SameLaunch(const Call& a, const Call& b) {
  return a.grid.x == b.grid.x && a.grid.y == b.grid.y && a.grid.z == b.grid.z &&
         a.threads == b.threads && std::memcmp(a.arguments, b.arguments, sizeof a.arguments) == 0;
}

class GpuStream : public BackendStream {
 public:
  GpuStream(Devices& devices, int device, gpu::Stream* stream)
      : devices_(devices), device_(device), stream_(stream) {}

  ~GpuStream() override {
    Retire();
    DestroyRetired();
    devices_.On(device_).Destroy(stream_);
  }

  void Launch(kernels::Launch launch) override {
    if (const std::optional<Transfer> transfer = devices_.TransferOf(device_, launch)) {
      devices_.Submit(device_,
                      [this, transfer](Driver& driver) { driver.Move(stream_, *transfer); });
    } else if (const std::optional<Call> call = devices_.Plan(device_, launch)) {
      ran_kernels_ = true;
      devices_.Submit(device_, [this, call](Driver& driver) { driver.Launch(stream_, *call); });
    }
  }

  // Every node is a kernel, so that any of them can be given new arguments.
  void LaunchGraph(GraphNodes nodes) override {
    if (graph_is_held_) devices_.Release();
    std::vector<Call> calls;
    calls.reserve(nodes->size());
    bool awaits_ranks = false;
    for (const GraphNode& node : *nodes) {
      calls.push_back(devices_.Plan(device_, node.launch).value_or(Call{}));
      awaits_ranks |= node.launch.declaration().collective.has_value();
    }
    if (calls.empty() || devices_.failed()) return;
    graph_.HasShape(*nodes, calls) ? Update(calls) : Build(*nodes, calls);
    graph_.calls = std::move(calls);
    if (awaits_ranks) devices_.Hold();
    ran_kernels_ = graph_is_held_ = true;
    devices_.Submit(device_, [this](Driver& driver) {
      graph_is_held_ = false;
      driver.Launch(stream_, graph_.executable);
    });
  }

  void Record(BackendEvent& event) override {
    gpu::Event* own = static_cast<GpuEvent&>(event).event;
    devices_.Submit(device_, [this, own](Driver& driver) { driver.Record(stream_, own); });
  }

  void Wait(const BackendEvent& event) override {
    gpu::Event* own = static_cast<const GpuEvent&>(event).event;
    devices_.Submit(device_, [this, own](Driver& driver) { driver.Wait(stream_, own); });
  }

  absl::Status Synchronize() override {
    devices_.Release();
    devices_.On(device_).Synchronize(stream_);
    DestroyRetired();
    if (std::exchange(ran_kernels_, false)) devices_.ReadAlarms();
    return devices_.Verdict();
  }

 private:
  void Build(const std::vector<GraphNode>& nodes, const std::vector<Call>& calls) {
    Retire();
    Driver& driver = devices_.On(device_);
    graph_.graph = driver.NewGraph();
    for (size_t i = 0; i < nodes.size() && !devices_.failed(); ++i) {
      absl::InlinedVector<gpu::Node*, 2> after;
      for (const uint32_t earlier : nodes[i].after) after.push_back(graph_.nodes[earlier]);
      graph_.nodes.push_back(
          driver.AddNode(graph_.graph, calls[i], after.data(), static_cast<int>(after.size())));
      graph_.after.push_back(nodes[i].after);
    }
    if (!devices_.failed()) graph_.executable = driver.Instantiate(graph_.graph);
  }

  void Update(const std::vector<Call>& calls) {
    Driver& driver = devices_.On(device_);
    for (size_t i = 0; i < calls.size(); ++i) {
      if (SameLaunch(calls[i], graph_.calls[i])) continue;
      driver.Update(graph_.executable, graph_.nodes[i], calls[i]);
    }
  }

  // A graph may still be running, so it is kept until the stream is idle.
  void Retire() {
    if (graph_.graph != nullptr) retired_.emplace_back(graph_.graph, graph_.executable);
    graph_ = {};
  }

  void DestroyRetired() {
    for (const auto& [graph, executable] : std::exchange(retired_, {})) {
      devices_.On(device_).Destroy(graph, executable);
    }
  }

  Devices& devices_;
  int device_;
  gpu::Stream* stream_;
  BuiltGraph graph_;
  bool graph_is_held_ = false;
  bool ran_kernels_ = false;  // Since it was last idle.
  std::vector<std::pair<gpu::Graph*, gpu::Executable*>> retired_;
};

absl::Status Devices::TakeDriverFailure() {
  if (driver_->failure() == nullptr) return absl::OkStatus();
  absl::Status status = absl::UnavailableError(driver_->failure());
  driver_->ClearFailure();
  return status;
}

absl::Status Devices::Open() {
  const int present = driver_->CountGpus(kStreamsPerDevice * options_.devices);
  if (present < 1) {
    const absl::Status why = TakeDriverFailure();
    return absl::UnavailableError(
        absl::StrCat("there is no GPU to run on", why.ok() ? "" : ": ", why.message()));
  }
  gpus_.resize(std::min(present, options_.devices));
  const int count = static_cast<int>(gpus_.size());
  const int sharers = (options_.devices + count - 1) / count;
  resident_blocks_ = INT32_MAX;
  for (int number = 0; number < count; ++number) {
    const gpu::GpuFacts& facts = gpus_[number] = On(number).Prepare();
    RETURN_IF_ERROR(TakeDriverFailure());
    // Kernels of different kinds may be unable to share a compute unit, so only a device that is
    // alone, whose two streams both run GEMMs, counts on that.
    const bool two_fit = sharers == 1 && facts.blocks_per_unit >= 2;
    resident_blocks_ =
        std::min(resident_blocks_, facts.compute_units / (two_fit ? 1 : 2 * sharers));
  }
  if (resident_blocks_ < 1 || (options_.ranks > 1 && sharers > kMostSharingRanks)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        sharers, " devices would share a GPU, which cannot keep all their kernels resident"));
  }
  RETURN_IF_ERROR(ConnectPeers());
  const int64_t alarm_bytes = options_.devices * kAlarmsPerDevice * int64_t{sizeof *alarms_};
  alarms_ = reinterpret_cast<int32_t*>(On(0).Allocate(gpu::Memory::kPinned, alarm_bytes));
  RETURN_IF_ERROR(TakeDriverFailure());
  std::memset(alarms_, 0, alarm_bytes);
  return absl::OkStatus();
}

// A pipeline needs only copies, which go through the host where peers cannot reach each other.
absl::Status Devices::ConnectPeers() {
  const int count = static_cast<int>(gpus_.size());
  for (int own = 0; own < count; ++own) {
    for (int peer = 0; peer < count; ++peer) {
      if (peer == own || On(own).Reach(peer) || options_.ranks == 1) continue;
      return absl::FailedPreconditionError(absl::StrCat("tensor parallelism needs GPU ", own,
                                                        " to address the memory of GPU ", peer));
    }
  }
  return absl::OkStatus();
}

absl::Status Devices::Admit(std::span<const int64_t> bytes_by_device,
                            int64_t /*host_bytes*/) const {
  std::vector<int64_t> needed(gpus_.size());
  for (int device = 0; device < std::ssize(bytes_by_device); ++device) {
    needed[GpuOf(device)] += bytes_by_device[device];
  }
  for (size_t number = 0; number < gpus_.size(); ++number) {
    if (needed[number] <= gpus_[number].free_bytes) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat("the devices on ", vendor_, ":", number, " need ", needed[number] >> 20,
                     " MiB, and it has ", gpus_[number].free_bytes >> 20, " MiB free"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> Devices::Allocate(std::optional<int> device, int64_t size_bytes) {
  if (failed()) return Verdict();
  auto* memory =
      reinterpret_cast<std::byte*>(On(device.value_or(0)).Allocate(KindOf(device), size_bytes));
  if (const absl::Status status = TakeDriverFailure(); !status.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", size_bytes, " bytes: ", status.message()));
  }
  if (device) allocations_[memory] = {size_bytes, *device};
  return memory;
}

void Devices::Free(std::optional<int> device, std::byte* memory) {
  Release();
  allocations_.erase(memory);
  On(device.value_or(0)).Free(KindOf(device), reinterpret_cast<char*>(memory));
}

absl::StatusOr<std::unique_ptr<BackendStream>> Devices::NewStream(int device) {
  gpu::Stream* stream = On(device).NewStream();
  if (stream == nullptr) return Verdict();
  return std::make_unique<GpuStream>(*this, device, stream);
}

std::unique_ptr<BackendEvent> Devices::NewEvent(int device) {
  return std::make_unique<GpuEvent>(*this, device);
}

int32_t* Devices::AlarmOf(int device, const kernels::Launch& launch) {
  int32_t* own = alarms_ + device * kAlarmsPerDevice;
  const auto* gemm = launch.As<kernels::gemm::Gemm>();
  if (gemm == nullptr) return own;
  auto& numbers = alarm_numbers_[device];
  const auto entry = numbers.try_emplace(gemm->operands().flags.base, numbers.size()).first;
  return own + 1 + entry->second % (kAlarmsPerDevice - 1);
}

std::optional<Call> Devices::Plan(int device, const kernels::Launch& launch) {
  const absl::StatusOr<Call> call =
      kernels::gpu::Plan(launch, {.matrix_instructions = gpus_[GpuOf(device)].matrix_instructions,
                                  .resident_blocks = resident_blocks_,
                                  .alarm = AlarmOf(device, launch)});
  if (call.ok()) return *call;
  failure_.Update(call.status());
  return std::nullopt;
}

std::optional<int> Devices::OwnerOf(const kernels::Matrix& matrix) const {
  const auto next = allocations_.upper_bound(matrix.base);
  if (next == allocations_.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(next);
  if (matrix.base >= start + allocation.size_bytes) return std::nullopt;
  return allocation.device;
}

std::optional<Transfer> Devices::TransferOf(int device, const kernels::Launch& launch) const {
  const auto* copy = launch.As<kernels::Copy>();
  const auto* zero = launch.As<kernels::Zero>();
  if (copy == nullptr && zero == nullptr) return std::nullopt;
  const kernels::Matrix& to = copy != nullptr ? copy->to : zero->out;
  const kernels::Matrix from = copy != nullptr ? copy->from : kernels::Matrix{};
  const std::optional<int> source = OwnerOf(from);
  const std::optional<int> destination = OwnerOf(to);
  if (to.empty() || (source == device && destination == device)) return std::nullopt;
  const bool flat = from.contiguous() && to.contiguous();
  return Transfer{.from = {from.Row<char>(0), from.stride_bytes},
                  .to = {to.Row<char>(0), to.stride_bytes},
                  .from_gpu = source ? GpuOf(*source) : Transfer::kHost,
                  .to_gpu = destination ? GpuOf(*destination) : Transfer::kHost,
                  .rows = flat ? 1 : to.rows,
                  .row_bytes = to.row_bytes() * (flat ? to.rows : 1)};
}

void Devices::ReadAlarms() {
  for (int alarm = 0; alarm < options_.devices * kAlarmsPerDevice; ++alarm) {
    if (static_cast<const volatile int32_t*>(alarms_)[alarm] == 0) continue;
    failure_.Update(absl::DeadlineExceededError(
        absl::StrCat("the watchdog ended a hang: a kernel on device ", alarm / kAlarmsPerDevice,
                     " waited ", kernels::gpu::kWatchdogSeconds, " seconds for a flag")));
  }
}

absl::Status Devices::Verdict() {
  failure_.Update(TakeDriverFailure());
  return failure_;
}

}  // namespace

absl::StatusOr<std::unique_ptr<GpuBackend>> NewGpuBackend(std::string vendor,
                                                          std::unique_ptr<gpu::Driver> driver,
                                                          const GpuOptions& options) {
  auto devices = std::make_unique<Devices>(std::move(vendor), std::move(driver), options);
  RETURN_IF_ERROR(devices->Open());
  return devices;
}

}  // namespace racecheck::runtime
