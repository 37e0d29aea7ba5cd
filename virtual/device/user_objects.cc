// The program's objects that graphs keep alive. Each reference of a graph's is one shared_ptr, and
// all of the program's are one more.
#include <algorithm>

#include "virtual/device/graphs.h"

namespace racecheck::virtual_gpu {

struct UserObject {
  UserObject(api::HostFunction destroy, void* pointer) : destroy(destroy), pointer(pointer) {}
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject() { CurrentThread().callbacks.emplace_back(destroy, pointer); }

  api::HostFunction destroy;
  void* pointer;
};

namespace {

struct UserReferences {
  Handle handle = 0;
  std::weak_ptr<UserObject> object;
  std::uint64_t count = 0;
  std::shared_ptr<UserObject> held;  // While `count` is not 0.
};

std::shared_ptr<UserObject> ObjectOf(Handle object, unsigned count) {
  std::shared_ptr<UserObject> found = Find<UserReferences>(object).object.lock();
  Require(found != nullptr && count != 0);
  return found;
}

}  // namespace

void CreateUserObject(Handle* object, void* pointer, api::HostFunction destroy, unsigned count) {
  Require(object != nullptr && destroy != nullptr && count != 0);
  auto& references = Create<UserReferences>();
  references.object = references.held = std::make_shared<UserObject>(destroy, pointer);
  references.count = count;
  *object = references.handle;
}

void RetainUserObject(Handle object, unsigned count) {
  Find<UserReferences>(object).held = ObjectOf(object, count);
  Find<UserReferences>(object).count += count;
}

void ReleaseUserObject(Handle object, unsigned count) {
  auto& references = Find<UserReferences>(object);
  Require(count != 0 && count <= references.count);
  references.count -= count;
  if (references.count == 0) references.held = nullptr;
}

void RetainInGraph(Handle graph, Handle object, unsigned count, unsigned moves) {
  auto& objects = Find<Graph>(graph).objects;
  const std::shared_ptr<UserObject> retained = ObjectOf(object, count);
  if (moves != 0) ReleaseUserObject(object, count);
  objects.insert(objects.end(), count, retained);
}

void ReleaseInGraph(Handle graph, Handle object, unsigned count) {
  auto& objects = Find<Graph>(graph).objects;
  const std::shared_ptr<UserObject> released = ObjectOf(object, count);
  Require(std::ranges::count(objects, released) >= count);
  for (; count != 0; --count) objects.erase(std::ranges::find(objects, released));
}

}  // namespace racecheck::virtual_gpu
