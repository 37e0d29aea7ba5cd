// Modules, kernels, launches and device variables.
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "capture/api/hip/work.h"

namespace racecheck::api::hip {
namespace {

struct Managed {
  Variable variable;
  void** pointer;
  void* logged = nullptr;  // What `pointer` held when it was last read.
};

// A real runtime's handles are its own. A virtual one's are the modules and kernels themselves.
struct Registry {
  std::mutex mutex;
  std::map<Handle, probe::Module*> modules;
  std::map<const void*, probe::Kernel*> kernels;  // By host stub and by hipFunction_t.
  std::map<const void*, Variable> variables;
  std::vector<Variable> unlogged_constants;
  std::vector<Managed> managed;
  std::atomic<bool> has_managed{false};
  std::set<std::tuple<std::uint32_t, probe::Module*, Address>> logged;  // By generation.
};

// Holds the registry's lock.
class TheRegistry {
 public:
  static Registry& Unlocked() {
    static auto& registry = *new Registry;
    return registry;
  }
  Registry* operator->() const { return &Unlocked(); }

 private:
  probe::Hidden hidden_;
  std::lock_guard<std::mutex> lock_{Unlocked().mutex};
};

template <typename Map>
typename Map::mapped_type Get(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? typename Map::mapped_type() : found->second;
}

void Unload(Handle handle) {
  const TheRegistry registry;
  if (auto node = registry->modules.extract(handle)) {
    std::erase_if(registry->managed,
                  [&](const Managed& managed) { return managed.variable.module == node.mapped(); });
    probe::RemoveModule(node.mapped());
  }
}

void LogVariable(const Variable& variable, Address address, bool managed = false) {
  if (!CurrentCall().outermost()) return;
  if (!TheRegistry()->logged.emplace(probe::Generation(), variable.module, address).second) return;
  const std::uint64_t module = variable.module == nullptr ? 0 : probe::IdOf(variable.module);
  Log(log::Variable{module, address, variable.size, managed}, {variable.name});
}

// A code object need not tell them from other variables.
void LogConstants() {
  if (!CurrentCall().outermost()) return;
  const std::vector<Variable> constants = std::exchange(TheRegistry()->unlogged_constants, {});
  for (const Variable& variable : constants) {
    if (variable.module == nullptr) continue;
    Log(log::Variable{.module = probe::IdOf(variable.module)}, {variable.name});
  }
}

// These run before main, and must not start the runtime.
Handle RegisterFatBinary(const void* image) {
  const auto real = reinterpret_cast<decltype(&RegisterFatBinary)>(backend::PlainTarget());
  const probe::Hidden hidden;
  probe::Module* module = probe::AddModule(image);
  const Handle handle = backend::IsVirtual() ? Word(module) : real(image);
  TheRegistry()->modules[handle] = module;
  return handle;
}

void UnregisterFatBinary(Handle module) {
  const auto real = reinterpret_cast<decltype(&UnregisterFatBinary)>(backend::PlainTarget());
  const probe::Hidden hidden;
  Unload(module);
  if (!backend::IsVirtual()) real(module);
}

template <typename... Rest>
void RegisterFunction(Handle module, const void* stub, char* name, const char* device_name,
                      Rest... rest) {
  const auto real = reinterpret_cast<decltype(&RegisterFunction<Rest...>)>(backend::PlainTarget());
  probe::Kernel* kernel = probe::KernelOf(FindModule(module), device_name);
  TheRegistry()->kernels[stub] = kernel;
  if (!backend::IsVirtual()) real(module, stub, name, device_name, rest...);
}

void RegisterVariable(Handle module, const void* symbol, char* name, char* device_name,
                      int external, Size size, int constant, int global) {
  const auto real = reinterpret_cast<decltype(&RegisterVariable)>(backend::PlainTarget());
  const Variable variable{FindModule(module), name, size};
  TheRegistry()->variables[symbol] = variable;
  if (constant != 0) TheRegistry()->unlogged_constants.push_back(variable);
  if (!backend::IsVirtual())
    real(module, symbol, name, device_name, external, size, constant, global);
}

// It sets `*pointer`. AMD's may give it a temporary block, and set it again at a later call.
void RegisterManaged(Handle module, void** pointer, void* value, const char* name, Size size,
                     unsigned alignment) {
  const auto real = reinterpret_cast<decltype(&RegisterManaged)>(backend::PlainTarget());
  const probe::Hidden hidden;
  real(module, pointer, value, name, size, alignment);
  const Variable variable{FindModule(module), name, size};
  const TheRegistry registry;
  registry->managed.push_back({variable, pointer});
  registry->has_managed = true;
}

void Load(Handle* handle, probe::Module* module) {
  if (backend::IsVirtual()) {
    Require(probe::IsReadable(module), kInvalidImage);
    Given(handle) = Word(module);
  }
  TheRegistry()->modules[*handle] = module;
}

void LoadImage(Handle* handle, const void* image) {
  ForwardIfReal();
  Load(handle, probe::AddModule(image));
}

void LoadFile(Handle* handle, const char* path) {
  ForwardIfReal();
  probe::Module* module = probe::AddModuleFile(&Given(path));
  Require(module != nullptr, kFileNotFound);
  Load(handle, module);
}

void DefineModules() {
  using Unused = void*;
  AddPlainHandler("__hipRegisterFatBinary", reinterpret_cast<void*>(RegisterFatBinary));
  AddPlainHandler("__hipUnregisterFatBinary", reinterpret_cast<void*>(UnregisterFatBinary));
  AddPlainHandler(
      "__hipRegisterFunction",
      reinterpret_cast<void*>(RegisterFunction<unsigned, Unused, Unused, Unused, Unused, Unused>));
  AddPlainHandler("__hipRegisterVar", reinterpret_cast<void*>(RegisterVariable));
  AddPlainHandler("__hipRegisterManagedVar", reinterpret_cast<void*>(RegisterManaged));

  DefineHandler("hipModuleLoadData hipModuleLoadDataEx hipModuleLoadFatBinary hipLibraryLoadData",
                LoadImage);
  DefineHandler("hipModuleLoad hipLibraryLoadFromFile", LoadFile);
  DefineHandler("hipModuleUnload hipLibraryUnload", [](Handle module) {
    Unload(module);
    ForwardIfReal();
  });
  DefineHandler("hipModuleGetFunction hipLibraryGetKernel",
                [](const void** function, Handle handle, const char* name) {
                  ForwardIfReal();
                  probe::Module* module = FindModule(handle);
                  probe::Kernel* kernel = probe::KernelOf(module, &Given(name));
                  if (backend::IsVirtual()) {
                    Require(module != nullptr && probe::HasKernel(module, name), kNotFound);
                    Given(function) = kernel;
                  }
                  TheRegistry()->kernels[*function] = kernel;
                });
  DefineHandler("hipGetFuncBySymbol hipKernelGetFunction",
                [](const void** function, const void* stub) {
                  ForwardIfReal();
                  if (backend::IsVirtual()) Given(function) = stub;
                  probe::Kernel* kernel = FindKernel(stub);
                  TheRegistry()->kernels[*function] = kernel;
                });
  DefineHandler("hipModuleGetGlobal", [](Address*, Size*, Handle module, const char* name) {
    Forward();
    Address address = 0;
    Variable variable{FindModule(module), name};
    Ask("hipModuleGetGlobal", &address, &variable.size, module, name);
    LogVariable(variable, address);
  });
  DefineHandler("hipGetSymbolAddress", [](Address* address, const void* symbol) {
    Forward();
    LogVariable(FindVariable(symbol), *address);
  });
}

void Launch(const KernelParameters& parameters, Handle stream, Handle start = 0, Handle stop = 0,
            unsigned flags = 0) {
  KernelWork work = KernelOf(parameters);
  if ((flags & kAnyOrderLaunch) != 0) work.record.flags |= log::Launch::kAnyOrder;
  if (CurrentEntryPoint().key.find("Cooperative") != std::string_view::npos) {
    work.record.flags |= log::Launch::kCooperative;
  }
  if (start != 0) Submit(On(stream), log::EventRecord{{}, start});
  Submit(On(stream), work);
  if (stop != 0) Submit(On(stream), log::EventRecord{{}, stop});
}

// These take the grid in threads.
void LaunchThreads(const void* function, Dim3 threads, Dim3 block, unsigned shared_bytes,
                   Handle stream, void** arguments, void** extra, Handle start, Handle stop,
                   unsigned flags) {
  const auto blocks = [](std::uint64_t count, std::uint32_t size) -> std::uint32_t {
    return size == 0 ? 0 : (count + size - 1) / size;
  };
  const Dim3 grid{blocks(threads.x, block.x), blocks(threads.y, block.y),
                  blocks(threads.z, block.z)};
  Launch({block, extra, function, grid, arguments, shared_bytes}, stream, start, stop, flags);
}

void DefineLaunches() {
  using U32 = std::uint32_t;
  DefineHandler("hipLaunchKernel hipLaunchCooperativeKernel", [](const void* function, Dim3 grid,
                                                                 Dim3 block, void** arguments,
                                                                 Size shared, Handle stream) {
    Launch({block, nullptr, function, grid, arguments, static_cast<U32>(shared)}, stream);
  });
  DefineHandler("hipExtLaunchKernel",
                [](const void* function, Dim3 grid, Dim3 block, void** arguments, Size shared,
                   Handle stream, Handle start, Handle stop, int flags) {
                  Launch({block, nullptr, function, grid, arguments, static_cast<U32>(shared)},
                         stream, start, stop, flags);
                });
  DefineHandler("hipLaunchKernelExC", [](const LaunchConfiguration* how, const void* function,
                                         void** arguments) {
    const auto [grid, block, shared, stream] = Given(how);
    Launch({block, nullptr, function, grid, arguments, static_cast<U32>(shared)}, stream);
  });
  DefineHandler("hipDrvLaunchKernelEx", [](const DriverLaunchConfiguration* how,
                                           const void* function, void** arguments, void** extra) {
    const auto [grid, block, shared, stream] = Given(how);
    Launch({block, extra, function, grid, arguments, shared}, stream);
  });
  DefineHandler("hipModuleLaunchKernel hipModuleLaunchCooperativeKernel",
                [](const void* function, U32 x, U32 y, U32 z, U32 block_x, U32 block_y, U32 block_z,
                   U32 shared, Handle stream, void** arguments, void** extra) {
                  const bool has_extra = CurrentEntryPoint().key == "hipModuleLaunchKernel";
                  Launch({{block_x, block_y, block_z},
                          has_extra ? extra : nullptr,
                          function,
                          {x, y, z},
                          arguments,
                          shared},
                         stream);
                });
  DefineHandler(
      "hipExtModuleLaunchKernel hipHccModuleLaunchKernel "
      "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_"
      "tS6_j "
      "_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_"
      "tS6_",
      [](const void* function, U32 x, U32 y, U32 z, U32 block_x, U32 block_y, U32 block_z,
         Size shared, Handle stream, void** arguments, void** extra, Handle start, Handle stop,
         U32 flags) {
        const bool has_flags = CurrentEntryPoint().key.find("Ext") != std::string_view::npos;
        LaunchThreads(function, {x, y, z}, {block_x, block_y, block_z}, shared, stream, arguments,
                      extra, start, stop, has_flags ? flags : 0);
      });
}

}  // namespace

probe::Kernel* FindKernel(const void* function) { return Get(TheRegistry()->kernels, function); }
Variable FindVariable(const void* symbol) { return Get(TheRegistry()->variables, symbol); }
probe::Module* FindModule(Handle handle) { return Get(TheRegistry()->modules, handle); }

KernelWork KernelOf(const KernelParameters& parameters) {
  LogConstants();
  const auto& [block, extra, function, grid, arguments, shared_bytes] = parameters;
  return {{.grid = {grid.x, grid.y, grid.z},
           .block = {block.x, block.y, block.z},
           .shared_bytes = shared_bytes},
          function,
          arguments,
          extra,
          FindKernel(function)};
}

Address AddressOf(const void* symbol, Size offset, Size size) {
  Address address = 0;
  const auto error = static_cast<Error>(Ask("hipGetSymbolAddress", &address, symbol));
  Require(error == kSuccess, error);
  const Variable variable = FindVariable(symbol);
  Require(variable.size == 0 || (offset <= variable.size && size <= variable.size - offset));
  if (variable.size != 0) LogVariable(variable, address);
  return address + offset;
}

void LogManagedVariables() {
  if (!TheRegistry::Unlocked().has_managed) return;
  std::vector<Managed> changed;
  for (const TheRegistry registry; Managed & managed : registry->managed) {
    if (std::exchange(managed.logged, *managed.pointer) != *managed.pointer)
      changed.push_back(managed);
  }
  for (const Managed& managed : changed) {
    const Address address = Word(managed.logged);
    LogVariable(managed.variable, address, true);
    Remember({address, managed.variable.size, log::Memory::kManaged, kNoOwner, PagesAt(address)});
  }
}

void DefineKernels() {
  DefineModules();
  DefineLaunches();
}

}  // namespace racecheck::api::hip
