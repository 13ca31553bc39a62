// Living in someone else's process: threads, fork, unloading, floating-point modes.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <future>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "support/fixtures.h"
#include "support/library.h"

namespace pdlq::test {
namespace {

PDLQ_SUITE_ON_EVERY_SCHEDULE(Threads);

// Large enough that the CPU backend shares it between threads.
Group large_group() { return Group({simple_case({}, 1024, 1024), simple_case({}, 300, 1000, 1)}); }

TEST_P(Threads, EightShareOneContextAndItsRecipes) {
  Random random = seeded(17);
  std::vector<Case> cases = random_group(random, 8, 60);
  cases.push_back(simple_case({}, 512, 1024));
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  std::array<std::future<void>, 8> threads;
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::async(std::launch::async, [&, i] {
      Job job(group, backend());
      for (int round = 0; round < 3; ++round) {
        EXPECT_TRUE(same(group, job.run({.schedule = way().schedule, .plan = i % 2 == 0}), expected));
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST(Cpu, TheNumberOfThreadsDoesNotChangeTheBytes) {
  Random random(18);
  std::vector<Case> cases = random_group(random, 30);
  for (const Recipe& recipe :
       {Recipe{}, Recipe{.format = PDLQ_FORMAT_NVFP4, .transposed = PDLQ_TRANSPOSED_ALSO}}) {
    cases.push_back(simple_case(recipe, 1001, 1001));
  }
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  Job job(group, Backend::kCpu);
  for (const std::int32_t threads : {1, 3, 16}) {
    const Context context = make_context({.cpu_threads = threads});
    job.context = context.get();
    EXPECT_TRUE(same(group, job.run(), expected)) << threads << " threads";
  }
}

TEST(Cpu, EveryRecipeFitsInAStackOf128KiB) {
#ifndef __OPTIMIZE__
  GTEST_SKIP() << "the limit is that of an optimized build";
#endif
  if (kSanitized) GTEST_SKIP() << "sanitizers make frames larger";
  Random random(19);
  std::vector<Case> cases;
  for (const Recipe& recipe : all_recipes()) cases.push_back(random_case(random, recipe, 8));
  const Group group(cases);
  setenv("PDLQ_CPU_ISA", "baseline", 1);  // whose frames are the largest
  const Context context = make_context({.cpu_threads = 1});
  unsetenv("PDLQ_CPU_ISA");
  Job job(group, Backend::kCpu);
  job.context = context.get();

  std::packaged_task<Bytes()> task([&] { return job.run(); });
  const auto run = [](void* own) -> void* {
    (*static_cast<decltype(task)*>(own))();
    return nullptr;
  };
  pthread_attr_t small{};
  pthread_attr_init(&small);
  ASSERT_EQ(pthread_attr_setstacksize(&small, size_t{128} << 10), 0);
  pthread_attr_setguardsize(&small, size_t{128} << 10);  // so that no frame leaps over it
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &small, run, &task), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small);
  EXPECT_TRUE(same(group, task.get_future().get(), run_on_cpu(group)));
}

TEST(Cpu, AContextWorksAfterFork) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not support new threads in the child of a threaded process";
  const Group group = large_group();
  const Context context = make_context({.cpu_threads = 4});
  Job job(group, Backend::kCpu);
  job.context = context.get();
  const Bytes expected = job.run();

  const pid_t child = fork();
  if (child == 0) {
    alarm(20);  // Waiting for threads that the child lacks is the fault to catch.
    _exit(job.run() == expected ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(same(group, job.run(), expected));
}

TEST(Cpu, TheCallersFloatingPointModeChangesNothingAndIsKept) {
#ifdef __SSE__
  Random random(19);
  std::vector<Case> cases = random_group(random, 60, 60);
  cases.push_back(simple_case({.format = PDLQ_FORMAT_MXFP8}, 1024, 1024));
  for (Case& c : cases) c.fill = Fill::kExtreme;
  const Group group(cases);
  const Bytes expected = run_on_cpu(group);
  Job job(group, Backend::kCpu);

  constexpr unsigned kFlushToZero = 0x8040;  // with denormals-are-zero
  constexpr unsigned kRoundTowardZero = 0x6000;
  constexpr unsigned kTrapOnInvalid = 0x80;
  constexpr unsigned kStickyFlags = 0x3F;
  const unsigned usual = _mm_getcsr();
  for (const unsigned change : {kFlushToZero, kRoundTowardZero, kTrapOnInvalid}) {
    const unsigned mode = (usual ^ change) & ~kStickyFlags;
    _mm_setcsr(mode);
    const Context context = make_context({.cpu_threads = 4});  // Its threads may inherit the mode.
    job.context = context.get();
    const Bytes& actual = job.run();
    const unsigned after = _mm_getcsr();
    _mm_setcsr(usual);
    EXPECT_EQ(after & ~kStickyFlags, mode);
    EXPECT_TRUE(same(group, actual, expected)) << "MXCSR " << mode;
  }
#else
  GTEST_SKIP() << "sets the mode through x86's MXCSR";
#endif
}

// The linked library can never unload, and has read its environment. A copy of its file starts afresh.
class FreshCopy : public testing::Test {
 protected:
  void SetUp() override {
    Dl_info linked = {};
    dladdr(pdlq_version(), &linked);
    std::filesystem::copy_file(linked.dli_fname, path);
  }
  void TearDown() override { unlink(path.c_str()); }

  std::string path = testing::TempDir() + "libpdlquant_copy_" + std::to_string(getpid()) + ".so";
};

void expect_unloads(const std::string& path, Backend backend) {
  const Group group = large_group();
  const Bytes expected = run_on_cpu(group);
  for (int round = 0; round < 3; ++round) {
    Job job(group, backend);
    const Stream stream(backend);
    job.options.stream = stream.get();
    {
      const Library library(path, backend);
      library.quantize(job);
      stream.wait();
      job.tensors[0].rows = -1;
      EXPECT_THROW(library.quantize(job), std::runtime_error);  // The thread's last error must not pin it.
    }
    EXPECT_EQ(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD), nullptr) << "still loaded in round " << round;
    EXPECT_TRUE(same(group, job.read(), expected));
  }
}

TEST_F(FreshCopy, UnloadsAndLoadsAgain) { expect_unloads(path, Backend::kCpu); }

TEST_F(FreshCopy, UnloadsAndLoadsAgainAfterALaunch) {
  PDLQ_SKIP_WITHOUT_GPU();
  expect_unloads(path, Backend::kCuda);
}

std::string printed_by_a_failure(const std::string& path) {
  const Group group({simple_case({}, 4, 128)});
  Job job(group, Backend::kCpu);
  job.tensors[0].rows = -1;
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  EXPECT_THROW(Library(path, Backend::kCpu).quantize(job), std::runtime_error);
  return testing::internal::GetCapturedStderr() + testing::internal::GetCapturedStdout();
}

TEST_F(FreshCopy, PrintsOnlyWhenPdlqLogAsks) {
  unsetenv("PDLQ_LOG");
  EXPECT_EQ(printed_by_a_failure(path), "");
  setenv("PDLQ_LOG", "error", 1);
  const std::string printed = printed_by_a_failure(path);
  unsetenv("PDLQ_LOG");
  EXPECT_NE(printed.find("tensors[0].rows"), std::string::npos) << printed;
}

}  // namespace
}  // namespace pdlq::test
