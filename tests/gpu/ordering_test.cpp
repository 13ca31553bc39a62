// A call keeps stream order with neighbours that use PDL as eagerly as CUDA allows.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "gpu/neighbours.h"
#include "support/fixtures.h"
#include "support/library.h"

namespace pdlq::test {
namespace {

constexpr int kTrials = 5;
constexpr int kLateMicroseconds = 100;
constexpr std::size_t kTailBytes = 4096;
constexpr std::array kEntries = {Entry::kPlain, Entry::kSyncs, Entry::kCareless};

// A job on its own stream, with its first image on the device for producers to copy from.
struct Stage {
  explicit Stage(const std::vector<Case>& cases)
      : group(cases), job(group, Backend::kCuda), first_image(upload(Backend::kCuda, group.image())) {}

  [[nodiscard]] std::uint8_t* at(std::size_t tensor, Slot slot) const {
    return job.base() + group.region(tensor, slot).offset;
  }

  // Runs `work` on a restored image several times, and returns what `fault` says of the first bad trial.
  std::string first_fault(bool graph, const std::function<void()>& work,
                          const std::function<std::string()>& fault) {
    const std::function<void()> start = graph ? stream.capture(work) : work;
    for (int trial = 0; trial < kTrials; ++trial) {
      copy(Backend::kCuda, job.base(), first_image.get(), group.image().size());
      fill(Backend::kCuda, job.base() + late.offset, kPrefill, static_cast<std::size_t>(late.bytes));
      fill(Backend::kCuda, seen.get(), 0xEE, kTailBytes);
      hold(stream.get(), 300);  // Meanwhile the host queues the rest, so that its pace hides no race.
      start();
      stream.wait();
      if (std::string found = fault(); !found.empty()) return found + "\n  in trial " + std::to_string(trial);
    }
    return {};
  }

  // Poisons `region`, and has a producer write it late, just before `call`.
  std::string fault_after_late(const Region& region, bool graph, const std::function<void()>& call) {
    const Bytes expected = run_on_cpu(group);
    late = region;
    const auto work = [&] {
      copy_late(stream.get(), job.base() + late.offset, first_image.get() + late.offset,
                static_cast<std::size_t>(late.bytes), kLateMicroseconds);
      call();
    };
    return first_fault(graph, work, [&] { return group.difference(job.read(), expected); });
  }

  // The last bytes that the first tensor's kernel reads or writes.
  [[nodiscard]] std::uint8_t* tail_of(Slot slot) const {
    return at(0, slot) + group.region(0, slot).bytes - kTailBytes;
  }

  // `reader` must put in `seen` just after `call` what it does long after.
  std::string fault_of_reader(bool graph, const std::function<void()>& call,
                              const std::function<void()>& reader) {
    copy(Backend::kCuda, job.base(), first_image.get(), group.image().size());
    fill(Backend::kCuda, seen.get(), 0xEE, kTailBytes);
    for (const auto& step : {call, reader}) {
      step();
      stream.wait();
    }
    const Bytes unhurried = download(Backend::kCuda, seen.get(), kTailBytes);
    const auto work = [&] {
      call();
      reader();
    };
    return first_fault(graph, work, [&] { return fault_unless_seen(unhurried); });
  }

  // A kernel that overwrites the end of the input just after `call` must change no code.
  std::string fault_of_overwriter(bool graph, const std::function<void()>& call, Entry entry) {
    copy(Backend::kCuda, job.base(), first_image.get(), group.image().size());
    call();
    stream.wait();
    const Bytes unhurried = download(Backend::kCuda, tail_of(kCodes), kTailBytes);
    const auto work = [&] {
      call();
      copy_promptly(stream.get(), entry, tail_of(kInput), seen.get(), kTailBytes);
    };
    return first_fault(graph, work, [&] {
      return download(Backend::kCuda, tail_of(kCodes), kTailBytes) == unhurried ? "" : "the codes changed";
    });
  }

  [[nodiscard]] Region everything() const { return {.bytes = std::ssize(group.image())}; }

  [[nodiscard]] std::string fault_unless_seen(const Bytes& expected) const {
    return download(Backend::kCuda, seen.get(), kTailBytes) == expected ? ""
                                                                        : "the neighbour saw other bytes";
  }

  Group group;
  Job job;
  Memory first_image;
  Memory seen = allocate(Backend::kCuda, kTailBytes);  // where a neighbour puts what it has read
  Stream stream{Backend::kCuda};
  Region late;
};

class Ordering : public OnGpu, public testing::WithParamInterface<Way> {
 protected:
  static std::string fault_after_late(Stage& stage, const Region& region, std::uint32_t flags = 0) {
    Way way = GetParam();
    way.flags = flags;
    return stage.fault_after_late(region, way.graph, stage.job.prepare(way, stage.stream));
  }

  // The first tensor outlasts the second by far. It is shared because it is slow to make.
  static Stage& huge_then_tiny() {
    if (!lopsided) lopsided = std::make_unique<Stage>(with_rows({32768, 1}));
    return *lopsided;
  }
  static void TearDownTestSuite() { lopsided.reset(); }

  static inline std::unique_ptr<Stage> lopsided;
};

INSTANTIATE_TEST_SUITE_P(, Ordering, testing::ValuesIn(every_way()),
                         [](const auto& way) { return name_of(way.param); });

TEST_P(Ordering, NoTensorReadsPoisonBeforeALateProducer) {
  const std::vector<std::vector<std::int64_t>> groups = {
      {16}, {16, 16, 16, 16}, {0, 16, 16}, {16, 16, 0}, {0, 0, 0}, std::vector<std::int64_t>(40, 2)};
  for (const Recipe& recipe : {Recipe{}, kPerTensor}) {
    for (const auto& rows : groups) {
      Stage stage(with_rows(rows, recipe));
      EXPECT_EQ(fault_after_late(stage, stage.everything()), "");
    }
  }
}

TEST_P(Ordering, AnAmaxThatOverlapsAMeetingStillFollowsTheClearAndPrecedesItsCast) {
  Stage stage(with_rows({600, 25'000, 16}, kPerTensor));
  EXPECT_EQ(fault_after_late(stage, stage.everything()), "");
}

// The producer also writes the outputs and the workspace, so an early write is lost like an early read.
TEST_P(Ordering, EveryKernelWaitsWhenItIsFirst) {
  Random random(30);
  for (const Recipe& recipe : kernel_recipes()) {
    if (recipe.format != PDLQ_FORMAT_FP8 && recipe.block != PDLQ_BLOCK_1X16) continue;
    Stage stage({random.one_in(2) ? tidy_case(random, recipe, 20) : random_case(random, recipe, 20),
                 random_case(random, {}, 20)});
    ASSERT_EQ(fault_after_late(stage, stage.everything()), "");
  }
}

TEST_P(Ordering, DequantizingWaitsForLateCodesAndScales) {
  Case c = simple_case({}, 16, 512);
  c.decoded_type = PDLQ_TYPE_BF16;
  Stage stage({c, c});
  Bytes stored = run_on_cpu(stage.group);
  for (const std::size_t tensor : {0U, 1U}) {
    const Region& decoded = stage.group.region(tensor, kDecoded);
    std::fill_n(stored.begin() + decoded.offset, decoded.bytes, kPrefill);
  }
  stage.first_image = upload(Backend::kCuda, stored);
  stage.job.options.stream = stage.stream.get();
  stage.job.options.schedule = GetParam().schedule;
  EXPECT_EQ(
      stage.fault_after_late(stage.everything(), GetParam().graph, [&] { require(stage.job.dequantize()); }),
      "");
}

TEST_P(Ordering, ALateGivenScaleOrSegmentSizeIsUsed) {
  const std::vector<std::pair<Case, Slot>> cases = {
      {{.recipe = kPerTensor, .rows = 8, .cols = 256, .given_scale = {0.5}}, kGivenScale},
      {{.recipe = {.format = PDLQ_FORMAT_NVFP4}, .rows = 8, .cols = 256, .given_amax = {9}}, kGivenAmax},
      {{.rows = 8, .cols = 256, .split = Split::kOffsets, .sizes = {3, 7}}, kSizes},
      {{.rows = 8, .cols = 256, .split = Split::kCounts, .sizes = {3, 4}}, kSizes}};
  for (const auto& [c, slot] : cases) {
    for (const std::size_t tensor : {0U, 1U}) {
      Stage stage({c, c});
      EXPECT_EQ(fault_after_late(stage, stage.group.region(tensor, slot)), "");
    }
  }
}

TEST_P(Ordering, ACallWithAWorkspaceWaitsEvenUnderSkipSync) {
  Stage stage({simple_case({}, 8, 256), simple_case(kPerTensor, 8, 256)});
  EXPECT_EQ(fault_after_late(stage, stage.everything(), PDLQ_FLAG_SKIP_SYNC), "");
}

TEST_P(Ordering, UnderSkipSyncTheNextKernelStillFollowsThePreviousOne) {
  Stage stage(with_rows({16, 16}));
  Way way = GetParam();
  way.flags = PDLQ_FLAG_SKIP_SYNC | PDLQ_FLAG_TRIGGER_LAST;
  const auto call = stage.job.prepare(way, stage.stream);
  const Bytes message(kTailBytes, 0x5A);
  const Memory source = upload(Backend::kCuda, message);
  const Memory mailbox = allocate(Backend::kCuda, kTailBytes);
  const auto work = [&] {
    require_cuda(
        cudaMemsetAsync(mailbox.get(), 0, kTailBytes, static_cast<cudaStream_t>(stage.stream.get())));
    copy_late(stage.stream.get(), mailbox.get(), source.get(), kTailBytes, kLateMicroseconds);
    call();
    copy_promptly(stage.stream.get(), Entry::kSyncs, stage.seen.get(), mailbox.get(), kTailBytes);
  };
  EXPECT_EQ(stage.first_fault(way.graph, work, [&] { return stage.fault_unless_seen(message); }), "");
}

void wait_for(const Stream& waiter, const Stream& other) {
  cudaEvent_t event = nullptr;
  require_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  require_cuda(cudaEventRecord(event, static_cast<cudaStream_t>(other.get())));
  require_cuda(cudaStreamWaitEvent(static_cast<cudaStream_t>(waiter.get()), event, 0));
  require_cuda(cudaEventDestroy(event));
}

TEST_P(Ordering, EveryKindOfConsumerSeesTheLastBytesOfAHugeFirstTensor) {
  Stage& stage = huge_then_tiny();
  void* stream = stage.stream.get();
  std::uint8_t* seen = stage.seen.get();
  const std::uint8_t* tail = stage.tail_of(kCodes);
  const Stream other(Backend::kCuda);
  const pdlq_tensor reader = {.recipe = handle_of({}),
                              .input = tail,
                              .input_type = PDLQ_TYPE_BF16,
                              .rows = 16,
                              .cols = 128,
                              .codes = seen,
                              .scales = seen + 2048};
  const pdlq_call_options options = {.stream = stream};
  const std::vector<std::pair<const char*, std::function<void()>>> consumers = {
      {"a plain kernel", [&] { copy_promptly(stream, Entry::kPlain, seen, tail, kTailBytes); }},
      {"a PDL kernel", [&] { copy_promptly(stream, Entry::kSyncs, seen, tail, kTailBytes); }},
      {"a copy",
       [&] {
         require_cuda(
             cudaMemcpyAsync(seen, tail, kTailBytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
       }},
      {"another stream",
       [&] {
         wait_for(other, stage.stream);
         copy_promptly(other.get(), Entry::kPlain, seen, tail, kTailBytes);
         wait_for(stage.stream, other);
       }},
      {"a second call", [&] {
         require(pdlq_quantize_group(stage.job.context, &reader, 1, sizeof reader, &options, sizeof options));
       }}};

  for (const std::uint32_t flags : {0U, std::uint32_t{PDLQ_FLAG_TRIGGER_LAST}}) {
    Way way = GetParam();
    way.flags = flags;
    const auto call = stage.job.prepare(way, stage.stream);
    for (const auto& [name, consumer] : consumers) {
      EXPECT_EQ(stage.fault_of_reader(way.graph, call, consumer), "") << name << ", flags " << flags;
    }
  }
}

// Even one that never syncs, because the last launch never triggers.
TEST_P(Ordering, AConsumerMayOverwriteTheInputsAtOnce) {
  Stage& stage = huge_then_tiny();
  const auto call = stage.job.prepare(GetParam(), stage.stream);
  for (const Entry entry : kEntries) {
    EXPECT_EQ(stage.fault_of_overwriter(GetParam().graph, call, entry), "")
        << "entry " << static_cast<int>(entry);
  }
}

TEST_P(Ordering, AProducerThatIsStillReadingAnOutputSeesItsOldBytes) {
  Stage stage(with_rows({16, 16, 16}));
  const auto call = stage.job.prepare(GetParam(), stage.stream);
  for (const std::size_t tensor : {0U, 2U}) {
    const auto work = [&] {
      copy_late(stage.stream.get(), stage.seen.get(), stage.at(tensor, kCodes), kTailBytes,
                kLateMicroseconds);
      call();
    };
    EXPECT_EQ(stage.first_fault(GetParam().graph, work,
                                [&] { return stage.fault_unless_seen(Bytes(kTailBytes, kPrefill)); }),
              "")
        << "tensors[" << tensor << "]";
  }
}

// Builds with a planted fault must fail the tests above, or those prove nothing.
class Variants : public OnGpu {
 protected:
  void SetUp() override {
    PDLQ_SKIP_WITHOUT_GPU();
    if (!has_pdl()) GTEST_SKIP() << "needs PDL: sm_90 or later, and code built for it";
  }

  static Library load(const std::string& name) {
    const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    return {folder / ("libpdlquant_" + name + ".so"), Backend::kCuda};
  }

  static std::string fault_of(const Library& library, const Way& way) {
    Stage stage(with_rows({16, 16, 16, 16}));
    stage.job.options = {.stream = stage.stream.get(), .schedule = way.schedule};
    return stage.fault_after_late(stage.everything(), way.graph, [&] { library.quantize(stage.job); });
  }

  // Whether a reader and an overwriter each get ahead of a call whose first launch is slow. All of its blocks
  // are resident at once, and leave room for the consumer's.
  static std::pair<bool, bool> overtakes(const Library& library, const Way& way, Entry entry) {
    Stage stage(with_rows({1024, 1}));
    stage.job.options = {.stream = stage.stream.get(), .schedule = way.schedule, .flags = way.flags};
    const auto call = [&] { library.quantize(stage.job); };
    const auto reader = [&] {
      copy_promptly(stage.stream.get(), entry, stage.seen.get(), stage.tail_of(kCodes), kTailBytes);
    };
    return {!stage.fault_of_reader(way.graph, call, reader).empty(),
            !stage.fault_of_overwriter(way.graph, call, entry).empty()};
  }
};

TEST_F(Variants, WithoutTheSyncPoisonIsRead) {
  const Library library = load("no_sync");
  for (const bool graph : {false, true}) {
    EXPECT_EQ(fault_of(library, {.schedule = PDLQ_SCHEDULE_SERIAL, .graph = graph}), "") << "graph " << graph;
    EXPECT_NE(fault_of(library, {.schedule = PDLQ_SCHEDULE_CHAIN, .graph = graph}), "") << "graph " << graph;
    EXPECT_NE(fault_of(library, {.schedule = PDLQ_SCHEDULE_FUSED, .graph = graph}), "") << "graph " << graph;
  }
}

TEST_F(Variants, WithTheTriggerBeforeTheSyncLaterLaunchesReadPoison) {
  const Library library = load("late_sync");
  for (const bool graph : {false, true}) {
    EXPECT_EQ(fault_of(library, {.schedule = PDLQ_SCHEDULE_FUSED, .graph = graph}), "") << "graph " << graph;
    EXPECT_NE(fault_of(library, {.schedule = PDLQ_SCHEDULE_CHAIN, .graph = graph}), "") << "graph " << graph;
  }
}

// The real kernels end too soon after their trigger for a consumer to be sure of winning the race. In this
// build a call that lets its consumer start early is always caught: here, one whose flag makes a false
// promise.
TEST_F(Variants, ASlowCallIsOvertakenOnlyIfItTriggersAndItsConsumerNeverSyncs) {
  const Library library = load("slow");
  for (Way way : every_way()) {
    if (way.plan || way.schedule == PDLQ_SCHEDULE_SERIAL) continue;
    for (const bool triggers : {false, true}) {
      way.flags = triggers ? PDLQ_FLAG_TRIGGER_LAST : 0;
      for (const Entry entry : kEntries) {
        const bool races = triggers && entry == Entry::kCareless;
        EXPECT_EQ(overtakes(library, way, entry), std::pair(races, races))
            << name_of(way) << ", triggers " << triggers << ", entry " << static_cast<int>(entry);
      }
    }
  }
}

TEST_F(Variants, OlderPtxTurnsPdlOffAndGivesTheSameBytes) {
  const Library library = load("ptx80");
  const Group group(with_rows({16, 16, 16}));
  Job job(group, Backend::kCuda);
  job.options.schedule = PDLQ_SCHEDULE_CHAIN;
  const auto uses_pdl = [](const Launch& launch) { return launch.roles != 0; };
  EXPECT_EQ(std::ranges::count_if(job.describe(), uses_pdl), 3);
  EXPECT_EQ(std::ranges::count_if(library.describe(job), uses_pdl), 0);
  for (const Way& way : every_way()) {
    if (!way.plan) {
      EXPECT_EQ(fault_of(library, way), "") << name_of(way);
    }
  }
}

}  // namespace
}  // namespace pdlq::test
