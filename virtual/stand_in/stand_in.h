// What the stand-ins for CUDA and HIP share: they are the backend of capture/api, over
// virtual/device.
//
// A stand-in library holds only trampolines. They lead into one library for its vendor, which has
// all the state, and a model for each name. A model returns nothing. It runs under one lock, and
// fails by throwing Failure. A name with no model is logged as unmodelled, and fails.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "capture/api/entry.h"
#include "virtual/device/devices.h"

namespace racecheck::virtual_gpu {

using api::CurrentEntryPoint;
using probe::Word;

struct Model {
  void* function = nullptr;
  bool is_plain = false;
  std::string first_name;  // Of those that it was defined with.
  int driver_call = 0;     // The id of the call of CUDA's driver that it is, if that is decoded.
};

// By name. "name@12" is for that major version only, and beats "name".
std::map<std::string, Model, std::less<>>& Models();
// `names` are separated by spaces.
void AddModel(std::string_view names, void* function, bool is_plain);

// `function` may be a lambda without captures. It takes as many of the arguments as it needs.
template <typename Function>
void Define(std::string_view names, Function function) {
  AddModel(names, reinterpret_cast<void*>(+function), /*is_plain=*/false);
}

// For one that returns no status, or must work before and after all others. It is jumped to as it
// is, without the lock.
template <typename Function>
void DefinePlain(std::string_view names, Function function) {
  AddModel(names, reinterpret_cast<void*>(+function), /*is_plain=*/true);
}

// Runs `work` under the lock, for a plain entry point. It logs nothing and starts no device.
void Locked(const std::function<void()>& work);

// The plain entry points that both runtimes have.
struct Dim3 {
  unsigned x, y, z;
};
int PushCallConfiguration(Dim3 grid, Dim3 block, Size shared_bytes, Handle stream);
int PopCallConfiguration(Dim3* grid, Dim3* block, Size* shared_bytes, Handle* stream);
int PeekAtLastError();
int TakeLastError();

struct ChannelFormat {
  int x, y, z, w, kind;
};
// It returns a struct, so it could not report that it is unmodelled.
inline ChannelFormat MakeChannelFormat(int x, int y, int z, int w, int kind) {
  return {x, y, z, w, kind};
}

// The numbers of the machine's devices, and those of `devices` that a list such as "2,0" picks. As
// with the vendors, the list ends at its first entry that names no device. Null picks all.
std::vector<int> AllDevices();
std::vector<int> Pick(const std::vector<int>& devices, const char* list);

// Each vendor's folder defines these, and ThePlatform.
namespace vendor {

extern const log::Vendor kVendor;
// Defines its models, and the handlers of its decoders.
void DefineAll();
// Runs at the start of each call, and may refuse it.
void Admit();
// Runs the model of a name that has no handler.
void Call(const Model& model, const api::Arguments& arguments);
// As api::backend::Perform.
int Perform(api::Request& request);
const char* ErrorName(int code);

}  // namespace vendor
}  // namespace racecheck::virtual_gpu
