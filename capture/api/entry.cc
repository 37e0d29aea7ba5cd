#include "capture/api/entry.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "capture/api/nccl/abi.h"
#include "capture/host/interposers.h"
#include "common/dcheck.h"

namespace racecheck::api {
namespace {

struct Handler {
  void* function = nullptr;
  bool is_plain = false;
};

struct Observer {
  void (*before)() = [] {};
  void (*after_forward)() = [] {};
};

// One call of a handler.
struct Invocation {
  Arguments& arguments;
  probe::Call& call;
  void* function;             // The runtime's.
  std::optional<int> result;  // Once the runtime has had the call.
};

constinit thread_local const EntryPoint* entry_point = nullptr;
constinit thread_local const void* caller = nullptr;
constinit thread_local Invocation* current = nullptr;
constinit std::array<Observer, static_cast<int>(Library::kNccl) + 1> observers;

// Never destroyed: programs make calls from their own static destructors.
std::map<std::string, Handler, std::less<>>& Handlers() {
  static auto& handlers = *new std::map<std::string, Handler, std::less<>>;
  return handlers;
}

const Observer& CurrentObserver() { return observers[static_cast<int>(entry_point->library)]; }

bool RemoveSuffix(std::string_view& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return false;
  name.remove_suffix(suffix.size());
  return true;
}

Library LibraryOf(std::string_view name) {
  if (name.starts_with("cublas") || name.starts_with("rocblas")) return Library::kBlas;
  if (name.starts_with("nccl")) return Library::kNccl;
  if (name.starts_with("cuda") || name.starts_with("__cuda")) return Library::kCudaRuntime;
  return name.starts_with("cu") ? Library::kCudaDriver : Library::kHip;
}

// NVIDIA's headers hide the versions of their symbols behind macros.
std::string SpellingOf(std::string_view key, Library library) {
  std::string name(key == "__cudaLaunchKernel" ? key.substr(2) : key);
  const Size version = name.rfind("_v");
  if (library != Library::kHip && version != std::string::npos) name.erase(version, 3);
  return name;
}

// Two threads may both bind one export, and then each entry point is as good as the other.
const EntryPoint* Bind(const Export& exported) {
  const probe::Hidden hidden;
  [[maybe_unused]] static const bool defined = [] {
    backend::DefineEntryPoints();
    return true;
  }();
  static constinit std::atomic<int> count = 0;
  auto& entry = *new EntryPoint{.exported = &exported, .number = ++count};
  std::string_view key = exported.symbol;
  if (key.starts_with("pnccl")) key.remove_prefix(1);
  entry.library = LibraryOf(key);
  entry.major = exported.major;
  entry.per_thread_stream =
      RemoveSuffix(key, "_ptsz") || RemoveSuffix(key, "_ptds") || RemoveSuffix(key, "_spt");
  entry.wide = entry.library == Library::kBlas && RemoveSuffix(key, "_64");
  entry.key = key;
  entry.name = SpellingOf(key, entry.library);
  if (const auto found = Handlers().find(key); found != Handlers().end()) {
    entry.handler = found->second.function;
    entry.has_plain_handler = found->second.is_plain;
  } else if (exported.kind != Export::kPlain) {
    void (*handler)() = [] { Unmodelled(); };
    if (exported.kind == Export::kQuiet) handler = [] { Forward(); };
    entry.handler = reinterpret_cast<void*>(handler);
  }
  entry.binding = backend::Bind(entry);
  return &entry;
}

// A virtual runtime's Unmodelled is let through, since no code could say it.
int CallRuntime(void* function, const Arguments& arguments) {
  if (!backend::IsVirtual()) return arguments.PassTo(function);
  try {
    arguments.PassTo(function);
  } catch (const Failure& failure) {
    if (failure.unmodelled) throw;
    return CodeOf(failure, entry_point->library);
  }
  return 0;
}

// The code of a call whose handler has thrown. A real runtime has the last word on it.
int Recover(const Failure& failure) {
  if (failure.unmodelled) current->call.Unmodelled(*failure.unmodelled);
  if (backend::IsVirtual()) return CodeOf(failure, entry_point->library);
  const int result = TryForward();
  if (result == 0 && !failure.unmodelled) current->call.Unmodelled("with these arguments");
  return result;
}

int Invoke(const EntryPoint& entry, Arguments& arguments) {
  void* function =
      backend::Find(backend::IsVirtual() ? entry.key.c_str() : entry.exported->symbol, caller);
  probe::Call call(entry.name.c_str(), backend::VendorOf(function));
  Invocation invocation{arguments, call, function};
  Invocation* outer = std::exchange(current, &invocation);
  try {
    if (call.outermost()) CurrentObserver().before();
    arguments.PassTo(entry.handler);
  } catch (const Failure& failure) {
    invocation.result = Recover(failure);
  }
  current = outer;
  const int result = invocation.result.value_or(0);
  if (IsError(result, entry.library)) call.Failed(result);
  return result;
}

int RunHandler(Arguments& arguments) {
  const EntryPoint& entry = *entry_point;
  return backend::Run([&] { return Invoke(entry, arguments); });
}

// A real runtime may come back through another of our exports.
int CallAndRestore(void* function, const Arguments& arguments) {
  const auto saved = std::pair(entry_point, caller);
  const int result = CallRuntime(function, arguments);
  std::tie(entry_point, caller) = saved;
  return result;
}

template <Size... kIndex>
int Pass(const Arguments& arguments, void* function, std::index_sequence<kIndex...>) {
  return reinterpret_cast<int (*)(decltype(kIndex)..., double, double)>(function)(
      arguments.words[kIndex]..., arguments.floats[0], arguments.floats[1]);
}

}  // namespace

int Arguments::PassTo(void* function) const {
  return Pass(*this, function, std::make_index_sequence<std::tuple_size_v<decltype(words)>>());
}

void* Enter(Export& exported, const void* return_address) {
  const void* from = probe::CallerOf(return_address);
  const std::atomic_ref known(exported.entry_point);
  const EntryPoint* entry = known.load();
  if (entry == nullptr) known = entry = Bind(exported);
  entry_point = entry;
  caller = from;
  if (entry->handler == nullptr) return backend::PlainTarget();
  return entry->has_plain_handler ? entry->handler
                                  : reinterpret_cast<void*>(&AnyFunction<RunHandler>::Call);
}

const EntryPoint& CurrentEntryPoint() { return *entry_point; }
const void* CurrentCaller() { return caller; }

std::vector<std::string_view> SplitNames(std::string_view names) {
  std::vector<std::string_view> split;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    if (!name.empty()) split.push_back(name);
    names.remove_prefix(std::min(names.size(), name.size() + 1));
  }
  return split;
}

void AddHandler(std::string_view names, void* handler) {
  for (const std::string_view name : SplitNames(names)) Handlers().emplace(name, Handler{handler});
}

void AddPlainHandler(std::string_view names, void* handler) {
  for (const std::string_view name : SplitNames(names)) {
    Handlers().emplace(name, Handler{handler, /*is_plain=*/true});
  }
}

void ObserveCalls(Library library, void (*before)(), void (*after_forward)()) {
  observers[static_cast<int>(library)] = {before, after_forward};
}

int CodeOf(const Failure& failure, Library library) {
  struct Codes {
    int invalid_value, not_supported, other;
  };
  constexpr Codes kBlasCodes = {7, 15, 13};
  constexpr Codes kNcclCodes = {4, 5, 1};
  if (failure.is_librarys_own || (library != Library::kBlas && library != Library::kNccl)) {
    return failure.code;
  }
  const Codes& codes = library == Library::kBlas ? kBlasCodes : kNcclCodes;
  if (failure.code == kInvalidValue) return codes.invalid_value;
  return failure.code == kNotSupported ? codes.not_supported : codes.other;
}

bool IsError(int code, Library library) {
  return code != 0 && code != (library == Library::kNccl ? nccl::kInProgress : kNotReady);
}

probe::Call& CurrentCall() {
  DCHECK(current != nullptr);
  return current->call;
}

bool IsHip() { return backend::VendorOf(current->function) == log::Vendor::kHip; }
Arguments& CurrentArguments() { return current->arguments; }

int TryForward() {
  if (current->result) return *current->result;
  if (current->function == nullptr) {
    if (backend::IsVirtual()) Unmodelled();
    // The program has no such library, and has found our export by looking for it.
    current->result = entry_point->library == Library::kHip ? kSharedObjectSymbolNotFound : 1;
    return *current->result;
  }
  const int result = CallAndRestore(current->function, current->arguments);
  current->result = result;
  if (current->call.outermost()) CurrentObserver().after_forward();
  return result;
}

int Forward() {
  const int result = TryForward();
  if (IsError(result, entry_point->library) || result == kNotReady) Throw({result, true});
  return result;
}

void ForwardIfReal() {
  if (!backend::IsVirtual()) Forward();
}

int Carry(Request& request) {
  const int result = backend::Perform(request);
  current->result = result;
  return result;
}

Handle StreamOf(Handle stream) {
  if (stream != 0) return stream;
  return entry_point->per_thread_stream ? log::kPerThreadStream : log::kLegacyStream;
}

int Query(const char* name, const Arguments& arguments) {
  void* function = backend::Find(name, current->function != nullptr ? current->function : caller);
  return function == nullptr ? kNotSupported : CallAndRestore(function, arguments);
}

}  // namespace racecheck::api
