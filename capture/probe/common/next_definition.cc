#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

#include "capture/probe/common/probe.h"

namespace racecheck::probe {
namespace {

const link_map* ObjectAt(const void* address) {
  dl_find_object object;
  const bool found = _dl_find_object(const_cast<void*>(address), &object) == 0;
  return found ? object.dlfo_link_map : nullptr;
}

// Searches that object and those that it needs. The handle is kept, so that the answer lasts.
void* Search(const char* path, const char* name, const link_map* own) {
  void* handle = path[0] == '\0' ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* found = dlsym(handle, name);
  if (found != nullptr && ObjectAt(found) != own) return found;
  dlclose(handle);
  return nullptr;
}

}  // namespace

void* NextDefinition(const char* name, const void* own, const void* caller) {
  const Hidden hidden;
  const link_map* own_object = ObjectAt(own);
  // A process can hold two copies of a library, as Python's wheels bring about.
  if (const link_map* object = ObjectAt(caller)) {
    if (void* found = Search(object->l_name, name, own_object)) return found;
  }
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  for (const std::string& path : paths) {
    if (void* found = Search(path.c_str(), name, own_object)) return found;
  }
  dlerror();  // The program must not find our failure there.
  return nullptr;
}

}  // namespace racecheck::probe
