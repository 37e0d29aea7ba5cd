#include "virtual/device/job/board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <span>
#include <string>

#include "capture/log/environment.h"
#include "virtual/device/pages.h"

namespace racecheck::virtual_gpu {
namespace {

void* MapFile() {
  const char* directory = log::MeetingDirectory();
  if (directory == nullptr) return nullptr;
  const std::string path = std::string(directory) + "/" + log::kFlagsFile;
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return nullptr;
  void* pages =
      posix_fallocate(file, 0, sizeof(Board)) == 0 ? MapShared(file, sizeof(Board)) : nullptr;
  close(file);
  return pages;
}

}  // namespace

Board& TheBoard() {
  static Board* const board = [] {
    void* pages = MapFile();
    return pages != nullptr ? static_cast<Board*>(pages) : new Board();
  }();
  return *board;
}

Board::Sharer& OwnSharer() {
  static Board::Sharer& own = []() -> Board::Sharer& {
    Board& board = TheBoard();
    Board::Sharer& entry = board.sharers[board.sharer_count++ % board.sharers.size()];
    entry.pid = getpid();
    // Until its parent reaps it, it would seem alive.
    std::atexit([] {
      if (OwnSharer().pid == getpid()) OwnSharer().is_blocked = true;
    });
    return entry;
  }();
  return own;
}

bool AreAllSharersBlocked() {
  const Board& board = TheBoard();
  const std::uint32_t count = board.sharer_count;
  const auto cannot_write = [](const Board::Sharer& each) {
    return !each.has_skipped_work && (each.is_blocked || kill(each.pid, 0) != 0);
  };
  return count > 1 && count <= board.sharers.size() &&
         std::ranges::all_of(std::span(board.sharers).first(count), cannot_write);
}

}  // namespace racecheck::virtual_gpu
