// Passing values among the CTAs of a cluster, through their shared memory. Before sm_90 a launch has no
// clusters.
#pragma once

#include <bit>

#include "cuda/warp/reductions.cuh"
#include "schedule/tuning.h"

namespace pdlq::cuda {

// The log2 of the CTAs in this one's cluster.
PDLQ_DEVICE int cluster_shift() {
  int size = 1;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
#endif
  return log2_of(size);
}

// Waits for those threads of the cluster that have not ended. It only keeps time, and orders no memory.
PDLQ_DEVICE void keep_step_with_cluster() {
#if __CUDA_ARCH__ >= 900
  if (cluster_shift() != 0)
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
#endif
}

// Some warps each post a letter to every CTA, which then waits only for its own mail: a barrier with a
// release would wait for global stores too. Each type has one mailbox, which serves once.
template <class Letter>
class Mailbox {
 public:
  // For one thread of each CTA, before any posts.
  static PDLQ_DEVICE void open() {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1;"
        "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&box().barrier))
        : "memory");
#endif
  }

  // Where a lane posts its warp's letter. There is a lane for each CTA.
  struct Address {
    uint32_t letter;
    uint32_t barrier;
  };

  static PDLQ_DEVICE bool lane_posts() { return lane_index() >> cluster_shift() == 0; }

  static PDLQ_DEVICE Address address_of(int number) {
    Address address = {shared_address(&box().letters[number]), shared_address(&box().barrier)};
#if __CUDA_ARCH__ >= 900
    asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;"
        : "+r"(address.letter), "+r"(address.barrier)
        : "r"(lane_index()));
#endif
    return address;
  }

  static PDLQ_DEVICE void post([[maybe_unused]] Address to, [[maybe_unused]] Letter letter) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %2, [%1];" ::"r"(to.letter),
        "r"(to.barrier), "r"(std::bit_cast<uint32_t>(letter))
        : "memory");
#endif
  }

  // For a whole warp.
  static PDLQ_DEVICE void post(int number, Letter letter) {
    if (lane_posts()) post(address_of(number), letter);
  }

  // For the whole CTA, as is `collect`. Letters may arrive before their number is known.
  static PDLQ_DEVICE void expect([[maybe_unused]] int count) {
#if __CUDA_ARCH__ >= 900
    if (thread_index() == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&box().barrier)),
                   "r"(count * static_cast<int>(sizeof(Letter)))
                   : "memory");
    }
#endif
  }

  static PDLQ_DEVICE const Letter* collect() {
#if __CUDA_ARCH__ >= 900
    for (uint32_t arrived = 0; arrived == 0;) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                   : "=r"(arrived)
                   : "r"(shared_address(&box().barrier))
                   : "memory");
    }
#endif
    return letters();
  }

  static PDLQ_DEVICE Letter* letters() { return box().letters.data(); }

 private:
  struct alignas(uint4) Box {
    std::array<Letter, tuning::kMostCluster * kWarp> letters;
    uint64_t barrier;
  };

  static PDLQ_DEVICE Box& box() {
    __shared__ Box box;
    return box;
  }
};

// Reductions over a team that is the whole cluster, or else lies within a CTA. Every thread must open
// it, and then call once each reduction that it announced, the sum first.
class Cluster {
 public:
  // `shift` is cluster_shift(), or 0 in a kernel that has no clusters.
  PDLQ_DEVICE Cluster(int shift, int threads, bool sums, bool merges)
      : shift_(shift), warps_(threads >> kWarpShift), sums_(sums), merges_(merges) {}

  PDLQ_DEVICE void open() const {
    if (shift_ == 0) return;
    if (thread_index() == 0) {
      if (sums_) Mailbox<float>::open();
      if (merges_) Mailbox<Statistic>::open();
    }
    __syncwarp();
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
  }

  // Of kPartialSums values, in their order. Warps with a `group` from 0 to 7 each hold 32 of them.
  [[nodiscard]] PDLQ_DEVICE float sum(float own, int group) const {
    wait_for_mailboxes();
    const float share = reduce_lanes(own, kWarpShift, Sum{});
    if (group >= 0) Mailbox<float>::post(group, share);
    Mailbox<float>::expect(kPartialSums / kWarp);
    return add_shares(Mailbox<float>::collect());
  }

  // Without a cluster, over aligned runs of 2^team_shift threads.
  [[nodiscard]] PDLQ_DEVICE Statistic merge(Statistic own, int team_shift) const {
    if (shift_ == 0) return merge_threads(own, team_shift);
    if (!sums_) wait_for_mailboxes();
    Mailbox<Statistic>::post(static_cast<int>(blockIdx.x & ((1U << shift_) - 1)) * warps_ + warp_index(),
                             merge_warp(own));
    Mailbox<Statistic>::expect(warps_ << shift_);
    const Statistic* shares = Mailbox<Statistic>::collect();
    Statistic all{};
#pragma unroll 1
    for (int i = lane_index(); i < warps_ << shift_; i += kWarp) all = Merge{}(all, shares[i]);
    return merge_warp(all);
  }

  // No variant with clusters has zero points.
  [[nodiscard]] static PDLQ_DEVICE Range merge(Range own, int team_shift) {
    return merge_threads(own, team_shift);
  }

  // For those who post by themselves.
  static PDLQ_DEVICE void wait_for_mailboxes() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
  }

 private:
  int shift_;
  int warps_;
  bool sums_;
  bool merges_;
};

}  // namespace pdlq::cuda
