#include "capture/host/modules.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <ranges>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "capture/host/log_file.h"
#include "capture/host/process.h"
#include "capture/image/image.h"
#include "capture/image/module.h"

namespace racecheck::probe {

struct Kernel {
  std::uint64_t id = NewId();
  Module* module = nullptr;
  std::string name;
  bool was_looked_up = false;
  const image::Parameters* parameters = nullptr;
  std::uint32_t logged_in = 0;  // A generation.
};

// Device code that lies outside its binary, and is read when it is first needed.
struct Archived {
  std::string key;
  std::vector<std::string> patterns;  // Of the archives' paths, for glob.
};

constinit std::atomic<Module*> last_module{nullptr};

struct Module {
  std::uint64_t id = NewId();
  std::uint32_t architecture = 0;
  std::vector<std::string_view> images;
  std::string copy;  // What `images` points into, unless that is a loaded object.
  std::optional<Archived> archived;
  std::optional<image::Symbols> symbols;
  std::map<std::string_view, Kernel*> kernels;
  std::uint32_t logged_in = 0;
  // A list of them all, so that the program's leak checker finds each still in use.
  Module* previous = last_module.exchange(this);
};

namespace {

std::mutex mutex;

class Guard {
  Hidden hidden_;
  std::lock_guard<std::mutex> lock_{mutex};
};

struct FileOffset {
  const char* path;
  std::uint64_t offset;
};

const char* PathOf(const dl_find_object& object) {
  const char* name = object.dlfo_link_map->l_name;
  return name[0] == '\0' ? "/proc/self/exe" : name;
}

// Where a loaded object's file has these bytes. A writable segment may no longer match the file.
std::optional<FileOffset> FindInLoadedFile(std::string_view bytes) {
  dl_find_object object;
  if (_dl_find_object(const_cast<char*>(bytes.data()), &object) != 0) return std::nullopt;
  const auto* start = static_cast<const char*>(object.dlfo_map_start);
  if (std::string_view(start, SELFMAG) != ELFMAG) return std::nullopt;
  const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(start);
  // Tools that patch a file move its table of segments to where we cannot find it.
  if (header.e_phoff != sizeof header) return std::nullopt;
  const std::uint64_t address = Word(bytes.data()) - object.dlfo_link_map->l_addr;
  for (const ElfW(Phdr) & segment :
       std::span(reinterpret_cast<const ElfW(Phdr)*>(start + header.e_phoff), header.e_phnum)) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0 && address >= segment.p_vaddr &&
        address + bytes.size() <= segment.p_vaddr + segment.p_filesz) {
      return FileOffset{PathOf(object), address - segment.p_vaddr + segment.p_offset};
    }
  }
  return std::nullopt;
}

Module* NewModule(std::vector<std::string_view> images, std::uint32_t architecture) {
  auto* module = new Module{.architecture = architecture, .images = std::move(images)};
  bool lasts = true;
  for (const std::string_view bytes : module->images) lasts &= FindInLoadedFile(bytes).has_value();
  if (lasts) return module;
  // Each stays aligned, for readers that take its headers in place.
  std::size_t size = 0;
  for (const std::string_view bytes : module->images) size += log::Padded(bytes.size());
  module->copy.resize(size);
  char* out = module->copy.data();
  for (std::string_view& bytes : module->images) {
    bytes = {out, bytes.copy(out, bytes.size())};
    out += log::Padded(bytes.size());
  }
  return module;
}

std::vector<std::string> PathsIn(const char* variable) {
  const char* list = std::getenv(variable);
  std::vector<std::string> paths;
  for (const auto path : std::views::split(std::string_view(list == nullptr ? "" : list), ':')) {
    if (!path.empty()) paths.emplace_back(path.begin(), path.end());
  }
  return paths;
}

// The places where ROCm's loader looks. Any architecture's code tells a kernel's arguments.
Archived Locate(const image::KpackReference& reference, const void* wrapper) {
  Archived archived = {.key = reference.key, .patterns = PathsIn("ROCM_KPACK_PATH")};
  if (!archived.patterns.empty()) return archived;
  archived.patterns = PathsIn("ROCM_KPACK_PATH_PREFIX");
  dl_find_object object;
  if (_dl_find_object(const_cast<void*>(wrapper), &object) != 0) return archived;
  std::error_code ignored;
  const std::filesystem::path binary = std::filesystem::canonical(PathOf(object), ignored);
  constexpr std::string_view kArchitecture = "@GFXARCH@";
  for (std::string path : reference.search_paths) {
    if (const std::size_t at = path.find(kArchitecture); at != std::string::npos) {
      path.replace(at, kArchitecture.size(), 1, '*');
    }
    archived.patterns.push_back(binary.parent_path() / path);
  }
  return archived;
}

// Empty if the archive does not have it. An archive can be large, so it is only mapped.
std::string CodeObjectIn(const char* path, std::string_view key) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const std::size_t size = lseek(file, 0, SEEK_END);
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) return {};
  auto code = image::CodeObjectInKpack({static_cast<const char*>(bytes), size}, key);
  munmap(bytes, size);
  return code.ok() ? std::move(*code) : std::string();
}

void ReadFromArchive(Module& module) {
  const std::optional<Archived> archived = std::exchange(module.archived, std::nullopt);
  if (!archived) return;
  for (const std::string& pattern : archived->patterns) {
    glob_t paths = {};
    glob(pattern.c_str(), 0, nullptr, &paths);
    for (const char* path : std::span(paths.gl_pathv, paths.gl_pathc)) {
      if (module.copy.empty()) module.copy = CodeObjectIn(path, archived->key);
    }
    globfree(&paths);
  }
  if (!module.copy.empty()) module.images = {module.copy};
}

const image::Symbols& SymbolsOf(Module& module) {
  if (module.symbols) return *module.symbols;
  ReadFromArchive(module);
  module.symbols.emplace();
  if (const auto opened = image::Module::Open(module.images); opened.ok()) {
    if (auto symbols = opened->ReadSymbols(module.architecture); symbols.ok()) {
      module.symbols = std::move(*symbols);
    }
  }
  return *module.symbols;
}

const image::Parameters* LookUp(Kernel& kernel) {
  if (!std::exchange(kernel.was_looked_up, true) && kernel.module != nullptr) {
    const auto& kernels = SymbolsOf(*kernel.module).kernels;
    if (const auto found = kernels.find(kernel.name); found != kernels.end()) {
      kernel.parameters = &found->second;
    }
  }
  return kernel.parameters;
}

void LogModule(Call& call, Module& module) {
  if (std::exchange(module.logged_in, Generation()) == Generation()) return;
  for (const std::string_view bytes : module.images) {
    log::Module record{.id = module.id, .size = bytes.size(), .arch = module.architecture};
    const std::optional<FileOffset> place = CopiesImages() ? std::nullopt : FindInLoadedFile(bytes);
    char* path = place ? realpath(place->path, nullptr) : nullptr;
    record.in_file = path != nullptr;
    if (path != nullptr) record.file_offset = place->offset;
    call.Log(record, {path != nullptr ? path : bytes});
    std::free(path);
  }
}

// Returns its parameters, if they are known.
const image::Parameters* LogKernel(Call& call, Kernel& kernel) {
  const Guard guard;
  if (std::exchange(kernel.logged_in, Generation()) != Generation()) {
    Module* module = kernel.module;
    if (module != nullptr) ReadFromArchive(*module);
    const bool has_image =
        module != nullptr && (!module->images.empty() || module->logged_in == Generation());
    if (has_image) LogModule(call, *module);
    call.Log(log::Kernel{kernel.id, has_image ? module->id : 0}, {kernel.name});
  }
  return LookUp(kernel);
}

// CUDA and HIP agree on these keys, except for the one that ends the list.
std::optional<std::string_view> BufferIn(void* const* extra) {
  constexpr std::uint64_t kPointerKey = 1, kSizeKey = 2;
  const char* bytes = nullptr;
  const std::size_t* size = nullptr;
  for (; extra != nullptr && (Word(*extra) == kPointerKey || Word(*extra) == kSizeKey);
       extra += 2) {
    if (Word(*extra) == kPointerKey) bytes = static_cast<const char*>(extra[1]);
    if (Word(*extra) == kSizeKey) size = static_cast<const std::size_t*>(extra[1]);
  }
  if (bytes == nullptr || size == nullptr) return std::nullopt;
  return std::string_view(bytes, *size);
}

}  // namespace

Module* AddModule(const void* image, std::uint32_t architecture) {
  const Hidden hidden;
  if (image == nullptr) return NewModule({}, architecture);
  if (const auto reference = image::KpackReferenceAt(image)) {
    return new Module{.archived = Locate(*reference, image)};
  }
  auto images = image::ImagesAt(image);
  return images.ok() ? NewModule(std::move(*images), architecture) : NewModule({}, architecture);
}

Module* AddModuleBytes(std::string_view bytes, std::uint32_t architecture) {
  const Hidden hidden;
  auto images = image::SplitImages(bytes);
  return images.ok() ? NewModule(std::move(*images), architecture) : NewModule({}, architecture);
}

Module* AddModuleFile(const char* path, std::uint32_t architecture) {
  const Hidden hidden;
  std::ifstream file(path, std::ios::binary);
  if (!file) return nullptr;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return AddModuleBytes(bytes.view(), architecture);
}

void RemoveModule(Module* module) {
  const Guard guard;
  module->images.clear();
  module->archived.reset();
  std::string().swap(module->copy);
}

std::uint64_t IdOf(const Module* module) { return module->id; }

bool IsReadable(const Module* module) {
  const Guard guard;
  return !module->images.empty() || module->archived.has_value();
}

bool HasKernel(Module* module, std::string_view mangled_name) {
  const Guard guard;
  return SymbolsOf(*module).kernels.contains(mangled_name);
}

std::optional<std::uint64_t> VariableBytes(Module* module, std::string_view mangled_name) {
  const Guard guard;
  const auto& variables = SymbolsOf(*module).variable_bytes;
  const auto found = variables.find(mangled_name);
  return found == variables.end() ? std::nullopt : std::optional(found->second);
}

std::string_view InitialBytes(Module* module, std::string_view mangled_name) {
  const Guard guard;
  const auto& variables = SymbolsOf(*module).initial_bytes;
  const auto found = variables.find(mangled_name);
  return found == variables.end() ? std::string_view() : found->second;
}

void ReadPtx(Module* module, void* context, void (*take)(void* context, std::string_view text)) {
  const Guard guard;
  const auto opened = image::Module::Open(module->images);
  if (!opened.ok()) return;
  for (const image::Entry& entry : opened->BestPtx(module->architecture)) {
    if (const Result<std::string> text = image::Contents(entry); text.ok()) take(context, *text);
  }
}

const char* VariableName(Module* module, std::size_t index) {
  const Guard guard;
  const auto& variables = SymbolsOf(*module).variable_bytes;
  return index < variables.size() ? std::next(variables.begin(), index)->first.c_str() : nullptr;
}

Kernel* KernelOf(Module* module, std::string_view mangled_name) {
  const Guard guard;
  static auto& strays = *new std::map<std::string_view, Kernel*>;
  auto& kernels = module == nullptr ? strays : module->kernels;
  if (const auto found = kernels.find(mangled_name); found != kernels.end()) return found->second;
  auto* kernel = new Kernel{.module = module, .name = std::string(mangled_name)};
  return kernels[kernel->name] = kernel;
}

const char* NameOf(const Kernel* kernel) { return kernel->name.c_str(); }

std::optional<std::span<const image::Parameter>> ParametersOf(Kernel* kernel) {
  const Guard guard;
  const image::Parameters* parameters = LookUp(*kernel);
  if (parameters == nullptr) return std::nullopt;
  return *parameters;
}

void LogPackedLaunch(Call& call, log::Launch launch, Kernel* kernel, std::string_view packed) {
  if (!call.outermost() || !LogIsWanted()) return;
  LogKernel(call, *kernel);
  launch.kernel = kernel->id;
  launch.flags |= log::Launch::kPacked;
  call.Log(launch, {packed});
}

void LogLaunch(Call& call, log::Launch launch, Kernel* kernel, void* const* arguments,
               void* const* extra) {
  if (!call.outermost() || !LogIsWanted()) return;
  if (const auto packed = arguments == nullptr ? BufferIn(extra) : std::nullopt) {
    return LogPackedLaunch(call, launch, kernel, *packed);
  }
  const image::Parameters* parameters = LogKernel(call, *kernel);
  launch.kernel = kernel->id;
  if (parameters == nullptr || (arguments == nullptr && !parameters->empty())) {
    launch.flags |= log::Launch::kUnknownArguments;
    return call.Log(launch);
  }
  launch.arguments = parameters->size();
  std::size_t size = 0;
  for (const image::Parameter& parameter : *parameters)
    size += sizeof parameter.size + parameter.size;
  char small[1024];
  std::vector<char> large(size > sizeof small ? size : 0);
  char* const tail = large.empty() ? small : large.data();
  char* out = tail;
  for (const image::Parameter& parameter : *parameters) {
    out = std::copy_n(reinterpret_cast<const char*>(&parameter.size), sizeof parameter.size, out);
  }
  for (const image::Parameter& parameter : *parameters) {
    out = std::copy_n(static_cast<const char*>(*arguments++), parameter.size, out);
  }
  call.Log(launch, {{tail, size}});
}

}  // namespace racecheck::probe
