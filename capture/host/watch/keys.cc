#include "capture/host/watch/keys.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <utility>

#include "capture/host/process.h"
#include "capture/host/watch/saved_state.h"

namespace racecheck::probe {
namespace {

// There are 15 keys, and the program keeps two. The first pair is the shared one, and a thread
// takes whichever other has the fewest holders.
constexpr std::uint32_t kPairs = 6;

std::array<int, 1 + 2 * kPairs> keys;
constinit std::atomic<bool> has_keys{false};
std::array<std::uint32_t, kPairs> holders;

int KeyOf(std::uint32_t pair, bool write) { return keys[1 + 2 * pair + (write ? 1 : 0)]; }

// The register has two bits for each key.
std::uint32_t With(std::uint32_t bits, int key, std::uint32_t denied) {
  return (bits & ~(3U << 2 * key)) | denied << 2 * key;
}

std::uint32_t With(std::uint32_t bits, Rights rights) {
  const bool all = rights == Rights::kAllPages;
  for (const int key : keys) bits = With(bits, key, all ? 0 : PKEY_DISABLE_ACCESS);
  if (all || self.key_pair == 0) return bits;
  for (const std::uint32_t pair : {0U, self.key_pair}) {
    bits = With(bits, KeyOf(pair, /*write=*/false), PKEY_DISABLE_WRITE);
    bits = With(bits, KeyOf(pair, /*write=*/true), 0);
  }
  return bits;
}

}  // namespace

void AllocateKeys() {
  static bool tried = false;
  const Locked locked;
  if (std::exchange(tried, true)) return;
  for (int& key : keys) key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  has_keys = keys.back() > 0;
  if (has_keys) return;
  for (const int key : keys) {
    if (key > 0) pkey_free(key);
  }
}

bool HasKeys() { return has_keys.load(std::memory_order_acquire); }
bool IsWatchKey(int key) { return HasKeys() && std::ranges::count(keys, key) != 0; }
int ClosedKey() { return keys[0]; }

int KeyToOpen(bool write, bool shared) {
  if (self.key_pair == 0) {
    self.key_pair = std::min_element(holders.begin() + 1, holders.end()) - holders.begin();
    ++holders[self.key_pair];
  }
  return KeyOf(shared ? 0 : self.key_pair, write);
}

bool IsOtherThreadsKey(int key) {
  return IsWatchKey(key) && key != ClosedKey() && key != KeyOf(self.key_pair, /*write=*/false);
}

void ReturnKeys() { --holders[std::exchange(self.key_pair, 0)]; }

void SetRights(Rights rights) {
  if (!HasKeys()) return;
  std::uint32_t bits = 0;
  asm volatile("rdpkru" : "=a"(bits) : "c"(0) : "rdx");
  asm volatile("wrpkru" : : "a"(With(bits, rights)), "c"(0), "d"(0) : "memory");
}

void SetRights(Rights rights, ucontext_t& context) {
  if (!HasKeys()) return;
  char* saved = SavedState<Component::kKeyRights>(context);
  std::uint32_t bits = 0;
  std::memcpy(&bits, saved, sizeof bits);
  bits = With(bits, rights);
  std::memcpy(saved, &bits, sizeof bits);
}

}  // namespace racecheck::probe
