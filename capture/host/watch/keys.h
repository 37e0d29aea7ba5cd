// Memory protection keys, which let one thread use a page while it stays closed to the others.
//
// Each page has a key, and each thread has a register of its rights for each key. A closed page has
// a key that no thread may use. An open page has one of its thread's two keys: the one for reading
// or the one for writing. Without keys a closed page is PROT_NONE, and an open one is open to all.
#pragma once

#include <ucontext.h>

namespace racecheck::probe {

inline constexpr int kPublicKey = 0;

// Takes the keys, once, if the processor has them and the program has left enough.
void AllocateKeys();
bool HasKeys();
bool IsWatchKey(int key);
int ClosedKey();

// The key with which to open a page to this thread. A `shared` one serves every thread that asks.
int KeyToOpen(bool write, bool shared);
bool IsOtherThreadsKey(int key);
// As a thread ends, once its pages are closed. The caller of these three holds the lock.
void ReturnKeys();

enum class Rights : unsigned char {
  kOwnPages,  // Those that are open to this thread.
  kAllPages,
};
// For this thread from now on, and for it once the handler that got `context` returns.
void SetRights(Rights rights);
void SetRights(Rights rights, ucontext_t& context);

}  // namespace racecheck::probe
