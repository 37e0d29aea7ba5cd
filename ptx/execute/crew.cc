#include "ptx/execute/crew.h"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace racecheck::execute {
namespace {

class Crew {
 public:
  void Share(uint32_t count, const std::function<void(uint32_t)>& work) {
    // A launch that finds the crew busy with another does without it.
    const std::unique_lock turn(in_use_, std::try_to_lock);
    if (!turn.owns_lock()) return work(0);
    std::unique_lock lock(mutex_);
    for (; threads_ + 1 < count; ++threads_) std::thread(&Crew::Serve, this).detach();
    work_ = &work;
    next_ = 1;
    count_ = count;
    lock.unlock();
    has_work_.notify_all();
    work(0);
    lock.lock();
    count_ = 0;
    is_idle_.wait(lock, [this] { return busy_ == 0; });
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait(lock, [this] { return next_ < count_; });
      const uint32_t number = next_++;
      ++busy_;
      lock.unlock();
      (*work_)(number);
      lock.lock();
      if (--busy_ == 0) is_idle_.notify_one();
    }
  }

  std::mutex in_use_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_idle_;
  const std::function<void(uint32_t)>* work_ = nullptr;
  uint32_t threads_ = 0;
  uint32_t next_ = 0;
  uint32_t count_ = 0;
  uint32_t busy_ = 0;
};

}  // namespace

void ShareWork(uint32_t count, const std::function<void(uint32_t)>& work) {
  static Crew& crew = *new Crew;
  crew.Share(count, work);
}

}  // namespace racecheck::execute
