// How the parts of the reader give up. protozero throws on malformed bytes, so broken rules are
// thrown too, and the hot path tests no results. The Reader catches both and returns a status.
#pragma once

#include <protozero/exception.hpp>
#include <string>

#include "absl/strings/str_cat.h"

namespace racecheck::trace {

struct Invalid {
  std::string cause;
};

// By value: a reference would force the caller's variables out of registers.
template <typename... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[noreturn, gnu::cold, gnu::noinline]] void Reject(Parts... parts) {
  throw Invalid{absl::StrCat(parts...)};
}

// Runs `work`, and puts `where()` before the cause of any failure.
template <typename Where, typename Work>
auto Within(const Where& where, const Work& work) {
  try {
    return work();
  } catch (const Invalid& invalid) {
    Reject(where(), ": ", invalid.cause);
  } catch (const protozero::exception&) {
    Reject(where(), ": its bytes are malformed");
  }
}

}  // namespace racecheck::trace
