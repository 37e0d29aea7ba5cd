// All of racecheck-infer but its main function.
#pragma once

#include <iosfwd>
#include <span>
#include <string>

namespace racecheck::runtime {

// Takes the arguments after the program's name. Generated text and the digest go to `out`, and all
// else to `err`. Returns the exit code: 0, or 2 after one line that names the cause.
int Infer(std::span<const std::string> arguments, std::ostream& out, std::ostream& err);

}  // namespace racecheck::runtime
