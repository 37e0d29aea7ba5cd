// A line on standard error that is rewritten in place, and wiped when this goes out of scope.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <utility>

namespace racecheck::cli {

class StatusLine {
 public:
  ~StatusLine() { Wipe(); }

  // Only on a terminal, after the first second, and a few times a second.
  bool IsDue() const { return is_terminal_ && Clock::now() >= next_; }

  void Show(const std::string& line) {
    next_ = Clock::now() + std::chrono::milliseconds(200);
    // Spaces wipe the old line on any terminal.
    width_ = std::max(width_, static_cast<int>(line.size()));
    std::fprintf(stderr, "\r%-*s", width_, line.c_str());
  }

  // Makes way for other output.
  void Wipe() {
    if (width_ > 0) std::fprintf(stderr, "\r%*s\r", std::exchange(width_, 0), "");
  }

 private:
  using Clock = std::chrono::steady_clock;

  const bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point next_ = Clock::now() + std::chrono::seconds(1);
  int width_ = 0;
};

}  // namespace racecheck::cli
