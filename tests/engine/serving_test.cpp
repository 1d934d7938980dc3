// What a Session that serves for months must keep to.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <climits>
#include <cstring>
#include <fstream>
#include <thread>

#include "graph/core/memory.h"
#include "kernels/core/cgroup.h"
#include "kernels/core/threads.h"
#include "kernels/dispatch/registry.h"
#include "tests/support.h"

namespace onnxrun::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view endless = R"(g (bool go) => (count) <int64 zero = {0}> {
  count = Loop("", go, zero) <body = b (int64 i, bool more, int64 n) => (more, i) {}>
})";

Feeds go(bool goes) { return {{"go", Tensor::of<bool>({}, {goes})}}; }

/// It reaches convolutions, products, and reductions that are split among threads.
Session open_network(int threads, const char* backend) {
  static const std::string bytes =
      model_bytes(R"(g (float[1,16,h,w] x) => (y, total) <int64[3] flat = {1, 32, -1}> {
      a = Conv<pads = [1,1,1,1]>(x, filters) b = Relu(a) c = MaxPool<kernel_shape = [2,2]>(b)
      d = Reshape(c, flat) tokens = Transpose<perm = [0,2,1]>(d) e = MatMul(tokens, dense)
      scores = MatMul(e, d) p = Softmax(scores) y = MatMul(p, tokens) total = ReduceSum(scores)
    })",
                  17, {{"filters", normal({32, 16, 3, 3})}, {"dense", normal({32, 32})}});
  return open_bytes(bytes, {.threads = threads, .backend = backend});
}

Feeds image(int64_t side) { return {{"x", normal({1, 16, side, side + 1})}}; }

std::string bits_of(const Outputs& outputs) {
  std::string bits;
  for (const auto& [name, tensor] : outputs)
    bits.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  return bits;
}

class OnBackend : public testing::TestWithParam<const char*> {
  void SetUp() override {
    if (GetParam() == std::string("onednn") && kernel_options("auto").backend == Backend::native)
      GTEST_SKIP() << "the build is lean";
  }
};

INSTANTIATE_TEST_SUITE_P(Serving, OnBackend, testing::Values("native", "onednn"),
                         [](const auto& test) { return test.param; });

TEST_P(OnBackend, EightThreadsGetTheBitsOfRunningAlone) {
  const Session session = open_network(2, GetParam());
  std::vector<std::string> alone;
  for (int side = 3; side < 19; ++side)
    alone.push_back(bits_of(open_network(2, GetParam()).run(image(side))));

  std::vector<std::jthread> threads;
  for (int id = 0; id < 8; ++id) {
    threads.emplace_back([&, id] {
      for (int round = 0; round < 4; ++round) {
        const size_t which = (2 * id + 5 * round) % alone.size();
        EXPECT_TRUE(bits_of(session.run(image(3 + static_cast<int64_t>(which)))) == alone[which]);
        EXPECT_EQ(error_of([&] { session.run(image(0)); }).kind(), ErrorKind::shape);
        if (id == 0) session.release_memory();
      }
    });
  }
}

TEST(Serving, ARunBesideAnotherCopiesNoWeights) {
  const Tensor weights = normal({256, 256});
  const Session session = open_bytes(
      model_bytes("g (float[n,256] x) => (y) { y = MatMul(x, w) }", 17, {{"w", weights}}));
  const Feeds feeds{{"x", normal({1, 256})}};
  size_t allocated = 0;
  session.run(feeds, {.is_cancelled = [&] {
                allocated = std::max(allocated, session.profile(feeds).allocated_bytes);
                return false;
              }});
  EXPECT_THAT(allocated, AllOf(testing::Gt(0), testing::Lt(weights.bytes() / 8)));
}

TEST(Serving, EndsAnEndlessLoop) {
  const Session session = open_session(endless);
  const Error late = error_of(
      [&] { session.run(go(true), {.deadline = std::chrono::steady_clock::now() + 5ms}); });
  EXPECT_EQ(late.kind(), ErrorKind::cancelled);
  EXPECT_STREQ(late.what(), "the run has passed its deadline");

  std::atomic<bool> stop = false;
  const std::jthread canceller([&] { stop = true; });
  EXPECT_STREQ(error_of([&] {
                 session.run(go(true), {.is_cancelled = [&] { return stop.load(); }});
               }).what(),
               "the run was cancelled");
  EXPECT_THAT(values<int64_t>(session.run(go(false))[0]), ElementsAre(0));
}

TEST_P(OnBackend, ARunThatIsCancelledAnywhereLeavesNoTrace) {
  const Session session = open_network(2, GetParam());
  const std::string expected = bits_of(session.run(image(6)));
  int cancelled = 0;
  for (int patience = 0; patience < 40; ++patience) {
    try {
      session.run(image(9), {.is_cancelled = [left = patience]() mutable { return left-- == 0; }});
    } catch (const Error&) {
      ++cancelled;
    }
    EXPECT_TRUE(bits_of(session.run(image(6))) == expected) << patience;
  }
  EXPECT_THAT(cancelled, AllOf(testing::Gt(8), testing::Lt(40)));
}

TEST(MemoryLimit, RefusesBeforeAllocatingAndNamesTheLargestTensors) {
  const Session session = open_session(R"(g (float[n,1] x) => (y, wide) {
    row = Transpose(x) wide = Add(x, row) other = Mul(x, row) y = ReduceSum(other)
  })",
                                       {.memory_limit = 6'000'000});
  for (const int64_t size : {1000, 1'000'000}) {
    const Feeds feeds{{"x", normal({size, 1})}};
    const size_t before = bytes_allocated_by_this_thread();
    const Error error = error_of([&] { session.run(feeds); });
    EXPECT_LT(bytes_allocated_by_this_thread() - before, 100);
    EXPECT_EQ(error.kind(), ErrorKind::memory);
    EXPECT_THAT(error.what(),
                AllOf(HasSubstr("limit is 6000000"), HasSubstr("largest 'wide'  float32[1000")));
  }
  EXPECT_EQ(session.run({{"x", normal({800, 1})}})["wide"].size(), 640'000);
}

TEST(MemoryLimit, CoversSizesThatDependOnData) {
  const Options options{.memory_limit = 100'000};
  const Session collecting = open_session(R"(g (bool go) => (all) {
    all = Loop("", go) <body = b (int64 i, bool more) => (more, i) {}>
  })",
                                          options);
  EXPECT_EQ(error_of([&] { collecting.run(go(true)); }).kind(), ErrorKind::memory);

  const Session finding = open_session("g (float[n] x) => (y) { [find] y = NonZero(x) }", options);
  EXPECT_EQ(error_of([&] { finding.run({{"x", normal({20'000})}}); }).node(), "find");
  EXPECT_EQ(finding.run({{"x", normal({10'000})}})[0].size(), 10'000);
}

TEST(MemoryLimit, CountsWhatIsKeptFromEarlierRuns) {
  const Session session = open_session(
      "g (float[n] x) => (y) { a = Sin(x) j = NonZero(a) y = Size(j) }", {.memory_limit = 100'000});
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_EQ(error_of([&] { session.run({{"x", normal({10'000})}}); }).kind(), ErrorKind::memory);
  const Session exact =
      open_session("g (float[n] x) => (y) { y = Neg(x) }", {.memory_limit = 4000});
  EXPECT_EQ(exact.run({{"x", normal({1000})}})[0].size(), 1000);
}

TEST(Serving, ReadsNothingBehindAFeed) {
  // A sanitizer cannot see into oneDNN's generated code, but a page without rights can.
  constexpr size_t size = 1 << 20;
  auto* pages = static_cast<std::byte*>(
      mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + size, size, PROT_NONE), 0);
  const auto at_the_edge = [&](const Shape& shape) {
    return Tensor::borrow(DType::float32, shape,
                          pages + size - (element_count(shape) * sizeof(float)));
  };
  const Session session = open_bytes(
      model_bytes(R"(g (float[1,3,h,w] x, float[5,3,3,3] fed, float[w,k] b) => (p, q, r, s, t) {
    p = Conv(x, fed) q = Conv(x, kept) r = MatMul(x, b) s = Softmax(x) t = MaxPool<kernel_shape = [2,2]>(x)
  })",
                  17, {{"kept", normal({5, 3, 3, 3})}}));
  for (const int64_t side : {3, 7, 17, 33}) {
    const Outputs outputs = session.run({{"x", at_the_edge({1, 3, 5, side})},
                                         {"fed", at_the_edge({5, 3, 3, 3})},
                                         {"b", at_the_edge({side, side + 2})}});
    EXPECT_THAT(values<float>(outputs["r"]), testing::Each(0));
  }
  munmap(pages, 2 * size);
}

TEST(Serving, AFailedAllocationIsAnError) {
  const Session session = open_session("g (int64[1] size) => (y) { y = ConstantOfShape(size) }");
  const auto run = [&](int64_t size) {
    return session.run({{"size", Tensor::of<int64_t>({1}, {size})}});
  };
  for (const int64_t size : {int64_t{1} << 50, INT64_MAX})
    EXPECT_EQ(error_of([&] { run(size); }).kind(), ErrorKind::memory);
  EXPECT_THAT(values<float>(run(2)[0]), ElementsAre(0, 0));
}

TEST(Serving, NeitherHeedsNorChangesTheCallersSettings) {
  const Session session =
      open_session("g (float[n] a, float[n] b) => (y) { y = Div(a, b) }", {.threads = 1});
  const Feeds feeds{{"a", Tensor::of<float>({2}, {1, 1})}, {"b", Tensor::of<float>({2}, {3, 0})}};
  const ThreadScope callers(3);
  std::feclearexcept(FE_ALL_EXCEPT);
  std::fesetround(FE_DOWNWARD);
  // Most Arm CPUs cannot trap.
  const int traps = feenableexcept(FE_DIVBYZERO) == 0 ? FE_DIVBYZERO : 0;
  const Outputs outputs = session.run(feeds);
  const std::tuple after(std::fegetround(), fegetexcept(), std::fetestexcept(FE_ALL_EXCEPT));
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(after, std::tuple(FE_DOWNWARD, traps, 0));
  EXPECT_EQ(thread_count(), 3);
  EXPECT_THAT(values<float>(outputs[0]), ElementsAre(1.0F / 3, INFINITY));
}

TEST_P(OnBackend, RunsInsideTheCallersParallelRegion) {
  const Session session = open_network(2, GetParam());
  const std::string alone = bits_of(open_network(1, GetParam()).run(image(20)));
  std::array<std::string, 2> results;
  const ThreadScope callers(2);
  parallel_tasks(2, 2, [&](int64_t i, Worker) { results[i] = bits_of(session.run(image(20))); });
  EXPECT_THAT(results, ElementsAre(alone, alone));
}

TEST_P(OnBackend, AForkChangesNothingForEitherProcess) {
  const Session session = open_network(2, GetParam());
  const ThreadScope callers(3);
  const std::string before = bits_of(session.run(image(30)));
  const pid_t child = fork();
  if (child == 0) _exit(bits_of(session.run(image(30))) == before ? 0 : 1);
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(thread_count(), 3);
  EXPECT_TRUE(bits_of(session.run(image(30))) == before);
}

TEST(Serving, OmpNumThreadsLowersTheDefaultAndNeverRaisesIt) {
  unsetenv("OMP_NUM_THREADS");
  const int usual = default_thread_count();
  for (const auto& [text, expected] : {std::pair("1", 1),
                                       {"1,4", 1},
                                       {"9999", usual},
                                       {"0", usual},
                                       {"-1", usual},
                                       {"x", usual}}) {
    setenv("OMP_NUM_THREADS", text, 1);
    EXPECT_EQ(default_thread_count(), expected) << text;
  }
  unsetenv("OMP_NUM_THREADS");
}

TEST(Serving, TheDefaultThreadCountFollowsAffinity) {
  int count = 0;
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0) count = default_thread_count();
  }).join();
  EXPECT_EQ(count, 1);
}

int limit_with(std::initializer_list<std::pair<std::string, std::string>> files) {
  const std::filesystem::path root =
      testing::TempDir() + "onnxrun-cgroup-" + std::to_string(getpid());
  for (const auto& [name, contents] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents;
  }
  const int limit = cgroup_cpu_limit(root);
  std::filesystem::remove_all(root);
  return limit;
}

TEST(Cgroup, GivesTheTightestQuotaAboveTheProcess) {
  const std::string member = "proc/self/cgroup";
  EXPECT_EQ(limit_with({}), INT_MAX);
  EXPECT_EQ(limit_with({{member, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), INT_MAX);
  EXPECT_EQ(limit_with({{member, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "50000 100000\n"}}), 1);
  EXPECT_EQ(limit_with({{member, "0::/a/b\n"},
                        {"sys/fs/cgroup/a/cpu.max", "350000 100000\n"},
                        {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(limit_with({{member, "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            2);
}

}  // namespace
}  // namespace onnxrun::test
