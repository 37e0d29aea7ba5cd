// The device code that a program has loaded, and the logging of launches from it.
//
// Adding a module reads its headers only. It is logged and its symbols are read when one of its
// kernels is first launched, since a large library has many modules and a program uses few. Modules
// and kernels are never freed, so their pointers can serve as handles. All of it is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "capture/host/probe.h"
#include "capture/image/kernel.h"

#pragma GCC visibility push(default)

namespace racecheck::probe {

struct Module;
struct Kernel;

// `image` is what a program passes to __cudaRegisterFatBinary, cuModuleLoadData or the like. It is
// copied unless it lies in a loaded object's file. Never null: the kernels of a null or unreadable
// image have unknown arguments. `architecture` is 90 for sm_90, or 0.
Module* AddModule(const void* image, std::uint32_t architecture = 0);
// The bytes are copied.
Module* AddModuleBytes(std::string_view bytes, std::uint32_t architecture = 0);
// Null if the file cannot be opened.
Module* AddModuleFile(const char* path, std::uint32_t architecture = 0);
// Call it before the image's object is unloaded. Kernels that were launched remain usable.
void RemoveModule(Module* module);

// For log::Variable.
std::uint64_t IdOf(const Module* module);
bool IsReadable(const Module* module);
// These read the module's symbols.
bool HasKernel(Module* module, std::string_view mangled_name);
std::optional<std::uint64_t> VariableBytes(Module* module, std::string_view mangled_name);
// What the variable starts with; zeros follow. The view lasts.
std::string_view InitialBytes(Module* module, std::string_view mangled_name);
// Gives `take` the PTX of each unit that suits the module's architecture.
void ReadPtx(Module* module, void* context, void (*take)(void* context, std::string_view text));
// Null past the last.
const char* VariableName(Module* module, std::size_t index);

// The same pointer for the same module and name. Never null, and it reads nothing. `module` is null
// if the image is unknown.
Kernel* KernelOf(Module* module, std::string_view mangled_name);
const char* NameOf(const Kernel* kernel);
// Empty if the image does not say. It reads the module's symbols. The view lasts.
std::optional<std::span<const image::Parameter>> ParametersOf(Kernel* kernel);

// Logs the module and the kernel if need be, and then the launch, whose `kernel` and `arguments`
// it fills in. The arguments are given as to cuLaunchKernel: a pointer to each, or else `extra`,
// which may name a packed buffer.
void LogLaunch(Call& call, log::Launch launch, Kernel* kernel, void* const* arguments,
               void* const* extra = nullptr);
// The same, from a parameter buffer.
void LogPackedLaunch(Call& call, log::Launch launch, Kernel* kernel, std::string_view packed);

}  // namespace racecheck::probe

#pragma GCC visibility pop
