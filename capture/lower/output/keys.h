// The names of a job's signals, shared memory and communicators. They live as long as the job.
#pragma once

#include <deque>
#include <string>
#include <string_view>

namespace racecheck::lower {

class Keys {
 public:
  // "event 7": different at every call.
  std::string_view New(std::string_view kind) {
    return keys_.emplace_back(
        std::string(kind).append(" ").append(std::to_string(keys_.size() + 1)));
  }

 private:
  std::deque<std::string> keys_;
};

}  // namespace racecheck::lower
