// The driver's linker. It compiles and resolves nothing: its output is its inputs' images as one
// module, whose units find each other's functions and variables by name.
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "capture/image/image.h"
#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

// A buffer of the program's. Its option gives the size, and is overwritten with the bytes used.
struct MessageBuffer {
  void Write(std::string_view message) const {
    if (text == nullptr || capacity == 0) return;
    const Size length = message.copy(text, capacity - 1);
    text[length] = '\0';
    *used = At(length);
  }

  char* text = nullptr;
  Size capacity = 0;
  void** used = nullptr;
};

struct Link {
  Handle handle = 0;
  MessageBuffer information;
  MessageBuffer errors;
  void** wall_time = nullptr;
  std::vector<std::string> images;
  std::vector<std::string> library_images;
  std::string output;
};

Link& FindLink(const void* state) { return Find<Link>(Word(state), api::kInvalidHandle); }

// The other options steer only the compiler.
void CreateLink(unsigned count, const CUjit_option* options, void** values, Handle* state) {
  Require(state != nullptr && (count == 0 || (options != nullptr && values != nullptr)));
  Link& link = Create<Link>();
  for (unsigned i = 0; i < count; ++i) {
    const auto set_size = [&](MessageBuffer& buffer) {
      buffer.capacity = static_cast<unsigned>(Word(values[i]));
      buffer.used = &values[i];
    };
    if (options[i] == CU_JIT_INFO_LOG_BUFFER) link.information.text = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) link.errors.text = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES) set_size(link.information);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) set_size(link.errors);
    if (options[i] == CU_JIT_WALL_TIME) link.wall_time = &values[i];
  }
  *state = link.handle;
}

void Add(Link& link, CUjitInputType type, std::string_view bytes, const char* name) {
  if (type == CU_JIT_INPUT_NVVM) Unmodelled("with LTO-IR");
  Require(type < CU_JIT_NUM_INPUT_TYPES);
  const bool is_ptx = type == CU_JIT_INPUT_PTX;
  const auto modules = image::ModulesInFile(is_ptx ? bytes.substr(0, bytes.find('\0')) : bytes);
  if (!modules.ok()) {
    link.errors.Write(std::string(name == nullptr ? "input" : name) + ": " +
                      modules.error().message);
    Fail(is_ptx ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_INVALID_IMAGE);
  }
  std::vector<std::string>& kept = type == CU_JIT_INPUT_LIBRARY ? link.library_images : link.images;
  for (const auto& images : *modules) kept.insert(kept.end(), images.begin(), images.end());
}

void AddData(const void* state, CUjitInputType type, const char* data, Size size,
             const char* name) {
  Link& link = FindLink(state);
  Require(data != nullptr && size != 0);
  Add(link, type, {data, size}, name);
}

void AddFile(const void* state, CUjitInputType type, const char* path) {
  Link& link = FindLink(state);
  const std::ifstream file(&Given(path), std::ios::binary);
  Require(file.good(), api::kFileNotFound);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  Add(link, type, bytes.view(), path);
}

void Complete(const void* state, const void** output, Size* size) {
  Link& link = FindLink(state);
  // The first definition of a name stands, and a library only supplies what the others lack.
  std::vector<std::string_view> images(link.images.begin(), link.images.end());
  images.insert(images.end(), link.library_images.begin(), link.library_images.end());
  Require(output != nullptr && !images.empty());
  link.output = image::JoinImages(images);
  link.information.Write("");
  link.errors.Write("");
  if (link.wall_time != nullptr) *link.wall_time = nullptr;
  *output = link.output.data();
  if (size != nullptr) *size = link.output.size();
}

}  // namespace

void DefineLinker() {
  Define("cuLinkCreate_v2 cuLinkCreate", CreateLink);
  Define("cuLinkAddData_v2 cuLinkAddData", AddData);
  Define("cuLinkAddFile_v2 cuLinkAddFile", AddFile);
  Define("cuLinkComplete", Complete);
  Define("cuLinkDestroy",
         [](const void* state) { All<Link>().erase(Handle{FindLink(state).handle}); });
}

}  // namespace racecheck::virtual_gpu
