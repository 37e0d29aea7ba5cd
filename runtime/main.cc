#include <iostream>
#include <string>
#include <vector>

#include "runtime/infer.h"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return racecheck::runtime::Infer(arguments, std::cout, std::cerr);
}
