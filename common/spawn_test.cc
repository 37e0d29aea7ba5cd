#include "common/spawn.h"

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "common/scratch.h"
#include "gtest/gtest.h"

namespace racecheck {
namespace {

TEST(Spawn, SetsVariablesOverInheritedOnes) {
  setenv("KEPT", "1", 1);
  setenv("REPLACED", "2", 1);
  Invocation echo = {.words = {"sh", "-c", "echo $KEPT,$REPLACED"},
                     .variables = {{"REPLACED", "3"}}};
  EXPECT_EQ(Coprocess::Start(echo).value()->ReadLine(), "1,3");
  echo.inherits_variables = false;
  EXPECT_EQ(Coprocess::Start(echo).value()->ReadLine(), ",3");
}

TEST(Spawn, ACoprocessAnswersUntilItEnds) {
  const auto twice = Coprocess::Start({{"sh", "-c", "read word; echo $word; echo $word"}}).value();
  twice->Ask("once\n");
  EXPECT_EQ(twice->ReadLine(), "once");
  EXPECT_EQ(twice->ReadLine(), "once");
  EXPECT_EQ(twice->ReadLine(), std::nullopt);
  twice->Ask("It is gone, and this raises no signal.\n");
}

TEST(Spawn, SendsStreamsToFilesInAScratchFolderThatThenGoes) {
  std::filesystem::path out;
  {
    const ScratchFolder scratch;
    out = scratch.path() / "out";
    const Invocation invocation = {.words = {"sh", "-c", "cat; echo said; exit 7"},
                                   .streams = {"/dev/null", out, ""}};
    int status = 0;
    waitpid(Spawn(invocation).value(), &status, 0);
    EXPECT_EQ(WEXITSTATUS(status), 7);
    std::string word;
    std::ifstream(out) >> word;
    EXPECT_EQ(word, "said");
  }
  EXPECT_FALSE(std::filesystem::exists(out.parent_path()));
}

TEST(Spawn, SaysWhyAProgramCannotStart) {
  EXPECT_EQ(Spawn({{"./absent"}}).status().message(),
            "cannot run ./absent: No such file or directory");
  EXPECT_EQ(Spawn({{"absent"}}).status().message(), "cannot run \"absent\": it is not on PATH");
}

}  // namespace
}  // namespace racecheck
