// The kernels and variables that a program registers as it starts, or loads later.
#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "capture/host/interposers.h"
#include "ptx/execute/code.h"
#include "virtual/cuda/stand_in.h"
#include "virtual/device/kernels/kernels.h"

namespace racecheck::virtual_gpu {

struct Variable {
  std::string name;
  Size size = 0;
  std::uint64_t managed_address = 0;  // One for all devices.
  bool managed_logged = false;
  std::optional<Size> unit;  // If only that unit of the PTX knows it.
  std::map<const Context*, std::uint64_t> addresses;
};

struct Module {
  std::uint64_t handle = 0;
  probe::Module* image = nullptr;
  std::map<std::string, std::uint64_t, std::less<>> functions;
  std::map<std::string, Variable, std::less<>> variables;
  std::vector<const void*> host_names;
  std::vector<const Context*> loaded_in;
  std::shared_ptr<execute::Code> code;  // Read when it is first needed.
  std::string unreadable;               // Why a unit's PTX cannot be read.
};

namespace {

using Kind = Allocation::Kind;

// What a host stub or a variable's host shadow stands for. All<HostName> is keyed by its address.
struct HostName {
  Module* module = nullptr;
  Function* function = nullptr;
  Variable* variable = nullptr;
};

Module& CreateModule(probe::Module* image) {
  auto& module = Create<Module>();
  module.image = image;
  return module;
}

Function& FunctionOf(Module& module, std::string_view name) {
  std::uint64_t& handle = module.functions[std::string(name)];
  if (handle == 0) {
    auto& function = Create<Function>();
    function.module = &module;
    function.kernel = probe::KernelOf(module.image, name);
    handle = function.handle;
  }
  return All<Function>().at(handle);
}

// Several objects may register one inline function or template. The first stands.
void Name(const void* address, const HostName& name) {
  if (All<HostName>().emplace(Word(address), name).second)
    name.module->host_names.push_back(address);
}

Variable& AddVariable(Module& module, std::string_view name, Size size) {
  module.loaded_in.clear();
  // With relocatable code, a unit that only declares it may register it too, without its size.
  Variable& variable = module.variables[std::string(name)];
  variable.name = name;
  if (variable.managed_address == 0) variable.size = std::max({variable.size, size, Size{1}});
  return variable;
}

const execute::Code& PtxOf(Module& module) {
  if (module.code) return *module.code;
  module.code = std::make_shared<execute::Code>();
  probe::ReadPtx(module.image, &module, [](void* context, std::string_view text) {
    Module& reading = *static_cast<Module*>(context);
    if (auto error = reading.code->AddUnit(std::string(text))) reading.unreadable = error->message;
  });
  return *module.code;
}

std::uint64_t AddressOf(Module& module, Variable& variable);

// The host does not know all variables. String literals, for one, are numbered in each unit.
execute::PlaceVariable Placer(Module& module) {
  return [&module](Size unit, const ptx::Variable& declared) {
    const auto known = module.variables.find(declared.name);
    if (known != module.variables.end() && known->second.unit.value_or(unit) == unit) {
      return AddressOf(module, known->second);
    }
    std::string key(declared.name);
    if (known != module.variables.end()) key += " of unit " + std::to_string(unit);
    Variable& variable = AddVariable(module, key, declared.size);
    variable.name = declared.name;
    variable.unit = unit;
    return AddressOf(module, variable);
  };
}

// Only its PTX has the addresses that it starts with.
std::string InitialBytes(Module& module, const Variable& variable) {
  for (Size unit = 0; Computes() && unit < PtxOf(module).units().size(); ++unit) {
    const ptx::Variable* declared = module.code->units()[unit].FindVariable(variable.name);
    if (declared == nullptr || variable.unit.value_or(unit) != unit) continue;
    std::string bytes = module.code->InitialBytes(unit, *declared, Placer(module));
    if (!bytes.empty()) return bytes;
  }
  return std::string(probe::InitialBytes(module.image, variable.name));
}

// Gives it memory in the current context, if it has none.
std::uint64_t AddressOf(Module& module, Variable& variable) {
  log::Variable record{probe::IdOf(module.image), variable.managed_address, variable.size, 1};
  if (variable.managed_address != 0) {
    if (std::exchange(variable.managed_logged, true)) return record.address;
  } else {
    std::uint64_t& address = variable.addresses[&CurrentContext()];
    if (address != 0) return address;
    record.address = address =
        Allocate(Kind::kVariable, log::Memory::kDevice, variable.size, &CurrentContext()).address;
    record.managed = 0;
  }
  InitialBytes(module, variable).copy(At(record.address), variable.size);
  // In a call of the driver, another probe::Call would log nothing.
  std::optional<probe::Call> own;
  probe::Call* call = api::cuda::CurrentDriverCall();
  if (call == nullptr) call = &own.emplace(CurrentEntryPoint().name.c_str());
  if (own)
    own->SetDevice(CurrentDevice().ordinal, probe::ContextNumber(At(CurrentContext().handle)));
  api::cuda::LogVariable(*call, record, variable.name);
  return record.address;
}

void Load(Module& module) {
  if (std::ranges::count(module.loaded_in, &CurrentContext()) != 0) return;
  for (auto& [name, variable] : module.variables) AddressOf(module, variable);
  module.loaded_in.push_back(&CurrentContext());
}

void Unload(Module& module) {
  for (const void* address : module.host_names) All<HostName>().erase(Word(address));
  for (const auto& [name, function] : module.functions) All<Function>().erase(function);
  // Its variables keep their memory: the log has no end for them, and destructors may yet use them.
  All<Module>().erase(std::uint64_t{module.handle});
}

// nvcc's start-up code calls these six. It keeps a pointer to a word, and never looks inside.

std::uint64_t* RegisterFatBinary(const void* image) {
  std::uint64_t* handle = nullptr;
  Locked([&] { handle = &CreateModule(probe::AddModule(image, Architecture())).handle; });
  return handle;
}

void RegisterFatBinaryEnd(std::uint64_t*) {}

void UnregisterFatBinary(const std::uint64_t* handle) {
  Locked([&] {
    probe::RemoveModule(All<Module>().at(*handle).image);
    Unload(All<Module>().at(*handle));
  });
}

void RegisterFunction(const std::uint64_t* handle, const void* stub, const char*,
                      const char* name) {
  Locked([&] {
    Module& module = All<Module>().at(*handle);
    Name(stub, {.module = &module, .function = &FunctionOf(module, name)});
    api::cuda::NameKernel(stub, All<HostName>().at(Word(stub)).function->kernel);
  });
}

void RegisterVar(const std::uint64_t* handle, const void* shadow, const char*, const char* name,
                 int, Size size) {
  Locked([&] {
    Module& module = All<Module>().at(*handle);
    Name(shadow, {.module = &module, .variable = &AddVariable(module, name, size)});
  });
}

void RegisterManagedVar(const std::uint64_t* handle, void** pointer, const char*, const char* name,
                        int, Size size) {
  Locked([&] {
    Module& module = All<Module>().at(*handle);
    Variable& variable = AddVariable(module, name, size);
    if (variable.managed_address == 0) {
      variable.managed_address =
          Allocate(Kind::kVariable, log::Memory::kManaged, variable.size, nullptr).address;
    }
    *pointer = At(variable.managed_address);
    Name(*pointer, {.module = &module, .variable = &variable});
  });
}

// Called before the host first uses a managed variable.
bool InitModule(const std::uint64_t* handle) {
  const auto load = [&] {
    Load(All<Module>().at(*handle));
    return 0;
  };
  return api::backend::Run(load) == 0;
}

void GetKernel(Handle* kernel, const void* stub) { Given(kernel) = FindFunction(stub).handle; }

void GetSymbolAddress(void** address, const void* symbol) {
  Given(address) = At(FindVariable(symbol).address);
}

void GetSymbolSize(Size* size, const void* symbol) { Given(size) = FindVariable(symbol).size; }

void Publish(void** handle, probe::Module* image) {
  Require(probe::IsReadable(image), cudaErrorInvalidKernelImage);
  Module& module = CreateModule(image);
  for (Size i = 0; const char* name = probe::VariableName(image, i); ++i) {
    AddVariable(module, name, probe::VariableBytes(image, name).value_or(0));
  }
  *handle = At(module.handle);
  CurrentDriverCall().new_module = image;
}

// A library and a module are alike here. Their options steer only the compiler.
void LoadData(void** handle, const void* image) {
  Require(handle != nullptr && image != nullptr);
  Publish(handle, probe::AddModule(image, Architecture()));
}

void LoadFile(void** handle, const char* path) {
  Require(handle != nullptr && path != nullptr);
  probe::Module* image = probe::AddModuleFile(path, Architecture());
  Require(image != nullptr, kFileNotFound);
  Publish(handle, image);
}

Module& FindModule(const void* handle) {
  return Find<Module>(Word(handle), cudaErrorInvalidResourceHandle);
}

void UnloadHandle(const void* module) { Unload(FindModule(module)); }

void GetFunction(void** function, const void* handle, const char* name) {
  Module& module = FindModule(handle);
  Require(probe::HasKernel(module.image, &Given(name)), cudaErrorSymbolNotFound);
  Given(function) = At(FunctionOf(module, name).handle);
}

void GetGlobal(void** address, Size* size, const void* handle, const char* name) {
  Module& module = FindModule(handle);
  const auto variable = module.variables.find(std::string_view(&Given(name)));
  Require(variable != module.variables.end(), cudaErrorSymbolNotFound);
  if (address != nullptr) *address = At(AddressOf(module, variable->second));
  if (size != nullptr) *size = variable->second.size;
}

}  // namespace

Function& FindFunction(const void* name) {
  const auto stub = All<HostName>().find(Word(name));
  Function& function = stub != All<HostName>().end() && stub->second.function != nullptr
                           ? *stub->second.function
                           : Find<Function>(Word(name), cudaErrorInvalidDeviceFunction);
  Load(*function.module);
  return function;
}

std::shared_ptr<const api::KernelCode> CodeOf(Function& function) {
  std::shared_ptr<const api::KernelCode>& kept = function.code[&CurrentContext()];
  if (kept) return kept;
  Module& module = *function.module;
  api::KernelCode kernel;
  const char* name = probe::NameOf(function.kernel);
  if (PtxOf(module).UnitOf(name, 0)) {
    const auto program = execute::Program::Decode(*module.code, name, Placer(module));
    if (program.ok()) kernel = {module.code, *program};
    if (!program.ok()) kernel.why_not = "its code cannot be read: " + program.error().message;
  } else if (!module.unreadable.empty()) {
    kernel.why_not = "its code cannot be read: " + module.unreadable;
  }
  for (auto& [key, variable] : module.variables) {
    if (!kernel.program) kernel.variables.push_back(AddressOf(module, variable));
  }
  return kept = std::make_shared<api::KernelCode>(std::move(kernel));
}

const Allocation& FindVariable(const void* symbol) {
  const HostName& name = Find<HostName>(Word(symbol), cudaErrorInvalidSymbol);
  Require(name.variable != nullptr, cudaErrorInvalidSymbol);
  return *AllocationAt(AddressOf(*name.module, *name.variable));
}

void ForgetVariables(const Context& context) {
  for (auto& [handle, module] : All<Module>()) {
    std::erase(module.loaded_in, &context);
    for (auto& [name, variable] : module.variables) variable.addresses.erase(&context);
  }
  for (auto& [handle, function] : All<Function>()) function.code.erase(&context);
}

void DefineModules() {
  DefinePlain("__cudaRegisterFatBinary", RegisterFatBinary);
  DefinePlain("__cudaRegisterFatBinaryEnd", RegisterFatBinaryEnd);
  DefinePlain("__cudaUnregisterFatBinary", UnregisterFatBinary);
  DefinePlain("__cudaRegisterFunction", RegisterFunction);
  DefinePlain("__cudaRegisterVar", RegisterVar);
  DefinePlain("__cudaRegisterManagedVar", RegisterManagedVar);
  DefinePlain("__cudaInitModule", InitModule);
  Define("cuKernelGetFunction cudaGetKernel __cudaGetKernel cudaGetFuncBySymbol", GetKernel);
  Define("cudaGetSymbolAddress", GetSymbolAddress);
  Define("cudaGetSymbolSize", GetSymbolSize);
  Define(
      "cuLibraryLoadData cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary "
      "cudaLibraryLoadData",
      LoadData);
  Define("cuLibraryLoadFromFile cuModuleLoad cudaLibraryLoadFromFile", LoadFile);
  Define("cuLibraryUnload cuModuleUnload cudaLibraryUnload", UnloadHandle);
  Define("cuLibraryGetKernel cuModuleGetFunction cudaLibraryGetKernel", GetFunction);
  Define("cuLibraryGetGlobal cuModuleGetGlobal_v2 cudaLibraryGetGlobal", GetGlobal);
  Define("cuLibraryGetModule",
         [](Handle* module, const void* library) { Given(module) = FindModule(library).handle; });
  Define("cuModuleGetLoadingMode",
         [](CUmoduleLoadingMode* mode) { Given(mode) = CU_MODULE_LAZY_LOADING; });
}

}  // namespace racecheck::virtual_gpu
