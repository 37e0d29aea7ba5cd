#include "virtual/stand_in/stand_in.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <utility>

#include "capture/host/adapter.h"
#include "capture/host/modules.h"
#include "capture/log/environment.h"
#include "virtual/device/computing.h"
#include "virtual/device/order/pacer.h"
#include "virtual/device/pages.h"
#include "virtual/device/waiting.h"

namespace racecheck::virtual_gpu {
namespace {

using api::EntryPoint;
using api::Failure;
using api::Library;

struct CallConfiguration {
  Dim3 grid, block;
  Size shared_bytes;
  Handle stream;
};

// A stack, since the arguments of one launch may themselves launch kernels. All<> keys it by
// thread.
using CallConfigurations = std::vector<CallConfiguration>;

constinit std::mutex lock;
constinit thread_local int last_error = kSuccess;

bool IsRuntime(Library library) {
  return library == Library::kCudaRuntime || library == Library::kHip;
}

// For a failure that no decoder has seen whole.
int Report(const EntryPoint& entry, const Failure& failure) {
  const int code = api::CodeOf(failure, entry.library);
  if (!api::IsError(code, entry.library)) return code;
  probe::Call call(entry.name.c_str(), vendor::kVendor);
  if (failure.unmodelled) call.Unmodelled(*failure.unmodelled);
  if (!failure.is_logged)
    call.Failed(code, IsRuntime(entry.library) ? vendor::ErrorName(code) : "");
  return code;
}

int Attempt(const EntryPoint& entry, const std::function<int()>& call) {
  try {
    vendor::Admit();
    if (const int code = probe::InjectedFailure(entry.name.c_str())) api::Throw({code, true});
    return call();
  } catch (const Failure& failure) {
    return Report(entry, failure);
  } catch (const std::exception&) {  // Out of memory or threads, or an absurd count.
    return Report(entry, {kOutOfMemory});
  }
}

int RunModel(api::Arguments& arguments) {
  return api::backend::Run([&] {
    const auto* model = static_cast<const Model*>(CurrentEntryPoint().binding);
    if (model == nullptr) Unmodelled();
    vendor::Call(*model, arguments);
    return 0;
  });
}

const Model* FindModel(std::string_view name) {
  const auto found = Models().find(name);
  return found == Models().end() ? nullptr : &found->second;
}

}  // namespace

std::map<std::string, Model, std::less<>>& Models() {
  static auto& models = *new std::map<std::string, Model, std::less<>>;
  return models;
}

void AddModel(std::string_view names, void* function, bool is_plain) {
  const std::vector<std::string_view> split = api::SplitNames(names);
  for (const std::string_view name : split) {
    Models().emplace(name, Model{function, is_plain, std::string(split.front())});
  }
}

void Locked(const std::function<void()>& work) {
  const probe::Hidden hidden;
  const std::lock_guard held(lock);
  work();
}

void Unlocked(const std::function<void()>& wait) {
  lock.unlock();
  wait();
  lock.lock();
}

std::shared_ptr<void> HoldMemoryOpen(Address address, Size size) {
  if (!probe::HasWatchedBytes(At(address), size)) return nullptr;
  return std::make_shared<probe::OpenHostMemory>(At(address), size);
}

// A poller calls this while the program runs. If it opened a watched page, the program's own access
// at that moment would go unseen. The kernel's view of our memory ignores protection.
std::uint64_t PeekAtWord(Address address, Size size) {
  const probe::Hidden hidden;
  std::uint64_t word = 0;
  if (probe::HasWatchedBytes(At(address), size)) {
    // The watch opens each page that a system call's registers point into, even unused ones, and
    // the host's write of the word would then go unseen.
    const auto memory = static_cast<int>(
        syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC, 0L, 0L, 0L));
    const ssize_t read = pread(memory, &word, size, static_cast<off_t>(address));
    syscall(SYS_close, memory, 0L, 0L, 0L, 0L, 0L);
    if (std::cmp_equal(read, size)) return word;
  }
  const probe::OpenHostMemory open(At(address), size);
  std::memcpy(&word, At(address), size);
  return word;
}

bool HasOtherThreads() { return probe::HasThreads(); }

bool IsInOperation() { return probe::CurrentOperation() != nullptr; }

void LogExecution(const log::Execution& record, probe::Tail tail) {
  probe::LogExecution(record, tail);
}

std::atomic<std::uint64_t>& LastProgressNs() { return probe::LastProgressNs(); }

bool IsInCall() { return !std::unique_lock(lock, std::try_to_lock).owns_lock(); }

log::Replay* SharedReplay() { return probe::SharedReplay(); }

log::Party NextParty() { return probe::NextParty(); }

std::atomic<int>& HeldWork() { return probe::HeldWork(); }

std::atomic<bool>& IsHeldWorkWanted() { return probe::IsHeldWorkWanted(); }

void OwnArguments(api::KernelWork& launch) {
  if (launch.owned) return;
  // In `extra`, 1 is the key of the packed buffer. CUDA's list ends in 0, and HIP's in 3.
  const char* packed = nullptr;
  for (void** item = launch.extra; item != nullptr && (Word(*item) == 1 || Word(*item) == 2);
       item += 2) {
    if (Word(item[0]) == 1) packed = static_cast<const char*>(item[1]);
  }
  launch.owned = std::make_shared<api::KernelWork::OwnArguments>();
  auto& [values, pointers] = *launch.owned;
  const auto parameters = probe::ParametersOf(launch.kernel);
  if (parameters && (launch.arguments != nullptr || packed != nullptr)) {
    for (const image::Parameter& parameter : *parameters) {
      const void* value =
          packed != nullptr ? packed + parameter.offset : launch.arguments[values.size()];
      values.emplace_back(static_cast<const char*>(value), parameter.size);
    }
    for (std::string& value : values) pointers.push_back(value.data());
  }
  launch.arguments = pointers.empty() ? nullptr : pointers.data();
  launch.extra = nullptr;
}

int PushCallConfiguration(Dim3 grid, Dim3 block, Size shared_bytes, Handle stream) {
  const CallConfiguration given = {grid, block, shared_bytes, stream};
  Locked([&] { All<CallConfigurations>()[CurrentThread().handle].push_back(given); });
  return kSuccess;
}

int PopCallConfiguration(Dim3* grid, Dim3* block, Size* shared_bytes, Handle* stream) {
  const probe::Hidden hidden;
  const std::lock_guard held(lock);
  CallConfigurations& stack = All<CallConfigurations>()[CurrentThread().handle];
  if (stack.empty()) return last_error = kMissingConfiguration;
  *grid = stack.back().grid;
  *block = stack.back().block;
  *shared_bytes = stack.back().shared_bytes;
  *stream = stack.back().stream;
  stack.pop_back();
  return kSuccess;
}

// A test injects the error of a launch here.
int PeekAtLastError() {
  const int injected = probe::InjectedFailure(CurrentEntryPoint().name.c_str());
  return injected != 0 ? injected : last_error;
}

int TakeLastError() {
  const int injected = probe::InjectedFailure(CurrentEntryPoint().name.c_str());
  return injected != 0 ? injected : std::exchange(last_error, kSuccess);
}

std::vector<int> AllDevices() {
  const char* count = std::getenv(log::kDevicesVariable);
  std::vector<int> all(count == nullptr ? 1 : std::max(0, std::atoi(count)));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<int> Pick(const std::vector<int>& devices, const char* list) {
  if (list == nullptr) return devices;
  std::vector<int> picked;
  while (list != nullptr) {
    char* end = nullptr;
    const Size index = std::strtoul(list, &end, 10);
    if (end == list || index >= devices.size()) break;
    if (std::ranges::count(picked, devices[index]) != 0) return {};
    picked.push_back(devices[index]);
    list = *end == ',' ? end + 1 : nullptr;
  }
  return picked;
}

}  // namespace racecheck::virtual_gpu

namespace racecheck::api::backend {

namespace gpu = virtual_gpu;

bool IsVirtual() { return true; }

void DefineEntryPoints() {
  gpu::vendor::DefineAll();
  // The child must not inherit a lock from a thread that it does not have.
  const auto before = [] {
    const probe::Hidden hidden;
    gpu::lock.lock();
    gpu::TheExecutor().BeforeFork();
  };
  const auto in_parent = [] {
    const probe::Hidden hidden;
    gpu::TheExecutor().AfterForkInParent();
    gpu::lock.unlock();
  };
  const auto in_child = [] {
    const probe::Hidden hidden;
    gpu::TheExecutor().AfterForkInChild();
    gpu::lock.unlock();
  };
  pthread_atfork(before, in_parent, in_child);
  std::atexit([] {
    const probe::Hidden hidden;
    gpu::ThePacer().EndProcess();
    gpu::TheExecutor().AwaitPoller();
  });
}

const void* Bind(const EntryPoint& entry) {
  const gpu::Model* model = gpu::FindModel(entry.key + "@" + std::to_string(entry.major));
  return model != nullptr ? model : gpu::FindModel(entry.key);
}

void* Find(const char* name, const void* /*caller*/) {
  const gpu::Model* model = gpu::FindModel(name);
  return model == nullptr ? nullptr : model->function;
}

void* PlainTarget() {
  const auto* model = static_cast<const gpu::Model*>(CurrentEntryPoint().binding);
  if (model != nullptr && model->is_plain) return model->function;
  return reinterpret_cast<void*>(&AnyFunction<gpu::RunModel>::Call);
}

log::Vendor VendorOf(const void* /*function*/) { return gpu::vendor::kVendor; }

int Run(const std::function<int()>& call) {
  const EntryPoint& entry = CurrentEntryPoint();
  decltype(gpu::Thread::callbacks) callbacks;
  int code = 0;
  {
    const probe::Hidden hidden;
    std::unique_lock held(gpu::lock);
    gpu::Thread& thread = gpu::CurrentThread();
    thread.zero_is_own_stream = entry.per_thread_stream;
    code = gpu::Attempt(entry, call);
    held.unlock();
    gpu::FinishCall(thread);
    // The log keeps the wait, since the work before it is over either way.
    const bool has_waited = std::exchange(thread.has_waited, false);
    if (has_waited && code == 0 && entry.library <= Library::kCudaDriver) code = gpu::DeviceError();
    callbacks.swap(thread.callbacks);
  }
  if (gpu::IsRuntime(entry.library) && IsError(code, entry.library)) gpu::last_error = code;
  for (const auto& [function, argument] : callbacks) function(argument);
  return code;
}

int Perform(Request& request) { return gpu::vendor::Perform(request); }

}  // namespace racecheck::api::backend
