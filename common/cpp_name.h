// The shorter forms of a C++ name, for reports, rules and fingerprints.
#pragma once

#include <string>
#include <string_view>

namespace racecheck {

// A kernel or a variable, from its symbol. One that is not mangled is the same in every form.
struct CppName {
  explicit CppName(std::string_view mangled_name);

  std::string mangled;
  std::string signature;  // void ops::scale<float>(float*, int)
  std::string instance;   // ops::scale<float>
  std::string qualified;  // ops::scale
  std::string bare;       // scale
};

// For a stack frame's function, which may return anything or be a lambda: "ns::scale<float>" for
// "int ns::(anonymous namespace)::scale<float>(float*, int)".
std::string WithoutSignature(std::string_view function);

// Without ABI tags, the suffixes of an optimiser's clones, and the scope or prefix that nvcc gives
// a static function, which holds a hash of the source's path.
std::string WithoutBuildTags(std::string_view name);

// "ns::Pool::take" for "ns::Pool<float>::take<4>". A name that begins with "<" stays whole.
std::string WithoutTemplateArguments(std::string_view name);

// Whether the path ends as "libggml.so" or "libggml.so.0.9" does.
bool IsSharedObject(std::string_view path);

// "engine::Layer::Run" for "void engine::{anonymous}::Layer<T>::Run(int) const [with T = float]".
// Compilers spell the rest differently, and put paths and line numbers in the names of lambdas.
// Fingerprints in users' baselines rest on it, so its results must never change.
std::string PortableName(std::string_view function);

}  // namespace racecheck
