#include "kernels/core/threads.h"

#include <gtest/gtest.h>

#include <atomic>
#include <numeric>
#include <stdexcept>
#include <thread>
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
  EXPECT_NO_THROW(parallel_tasks(7, 3, fail_once));
}

TEST(ParallelTasks, WhatOneLoopWritesTheNextCanRead) {
  const ThreadScope scope(4);
  std::vector<int64_t> from(13);
  std::vector<int64_t> to(from.size());
  for (int64_t round = 0; round < 5000; ++round, from.swap(to)) {
    parallel_tasks(std::ssize(from), 2 + (round % 3),
                   [&](int64_t task, Worker) { to[task] = from[(task + round) % 13] + 1; });
  }
  EXPECT_EQ(std::accumulate(from.begin(), from.end(), int64_t{0}), 13 * 5000);
}

TEST(ParallelTasks, AWorkerThatHasGoneToSleepHelpsAgain) {
  const ThreadScope scope(2);
  for (int round = 0; round < 3; ++round) {
    // Neither task ends before the other has begun.
    std::atomic<int> begun = 0;
    parallel_tasks(2, 2, [&](int64_t, Worker) {
      for (++begun; begun < 2;) std::this_thread::yield();
    });
    EXPECT_EQ(begun, 2);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

TEST(Team, WorkersThatNeverRunHoldNothingUp) {
  Team team(4);
  std::vector<Worker> workers(10, -1);
  const auto note = [](const void* body, int64_t task, Worker worker) {
    static_cast<Worker*>(const_cast<void*>(body))[task] = worker;
  };
  team.run({std::ssize(workers), note, workers.data()}, 4);
  EXPECT_EQ(workers, std::vector<Worker>(10, 0));
}

}  // namespace
}  // namespace onnxrun
