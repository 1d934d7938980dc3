#include "kernels/core/threads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <stdexcept>
#include <vector>

namespace onnxrun {
namespace {

TEST(ParallelTasks, RunsEachTaskOnceAndNeverTwoOnOneWorker) {
  const ThreadScope scope(7);
  for (const int64_t threads : {1, 2, 5, 16}) {
    std::vector<std::atomic<int>> runs(1001);
    std::vector<std::atomic<int>> busy(threads);
    parallel_tasks(std::ssize(runs), threads, [&](int64_t task, Worker worker) {
      EXPECT_EQ(++busy.at(worker), 1);
      ++runs[task];
      --busy[worker];
    });
    for (const auto& count : runs) EXPECT_EQ(count, 1);
  }
}

TEST(ParallelTasks, PassesAnExceptionToTheCaller) {
  const ThreadScope scope(3);
  const auto fail_once = [](int64_t task, Worker) {
    if (task == 7) throw std::runtime_error("seven");
  };
  EXPECT_THROW(parallel_tasks(9, 3, fail_once), std::runtime_error);
}

}  // namespace
}  // namespace onnxrun
