// The sum of a row's partial sums with the least delay, where each thread of a CTA or a cluster has one.
#pragma once

#include "cuda/warp/cluster.cuh"

namespace pdlq::cuda {

// Every thread must make each call, once and in this order. A lone CTA may lack the last warps, whose sums
// are then zero.
class RowSum {
  using Box = Mailbox<float>;

 public:
  PDLQ_DEVICE explicit RowSum(int cluster_shift) : is_shared_(cluster_shift != 0) {}

  // `warp` counts through the cluster.
  PDLQ_DEVICE void open(int threads, int warp) {
    to_ = {shared_address(Box::letters() + warp)};
    if (is_shared_) {
      Cluster(cluster_shift(), threads, true, false).open();
      Cluster::wait_for_mailboxes();
      Box::expect(kShares);
      if (Box::lane_posts()) to_ = Box::address_of(warp);
    } else if (const int absent = threads / kWarp + thread_index(); absent < kShares) {
      Box::letters()[absent] = 0;
    }
    to_ = {computed_once(Box::lane_posts() ? to_.letter : kNowhere), computed_once(to_.barrier)};
  }

  PDLQ_DEVICE void post(float own) const {
    // Three shuffles side by side take the time of one, and make two steps.
    own += exchange(own, 1);
#pragma unroll
    for (int step = 2; step < kWarp; step *= 4)
      own = (own + exchange(own, step)) + (exchange(own, 2 * step) + exchange(own, 3 * step));
    if (to_.letter != kNowhere && is_shared_) Box::post(to_, own);
    if (to_.letter != kNowhere && !is_shared_)
      *static_cast<float*>(__cvta_shared_to_generic(to_.letter)) = own;
  }

  [[nodiscard]] PDLQ_DEVICE float collect() const {
    if (!is_shared_) __syncthreads();
    return add_shares(is_shared_ ? Box::collect() : Box::letters());
  }

 private:
  static constexpr int kShares = kPartialSums / kWarp;
  static constexpr uint32_t kNowhere = UINT32_MAX;

  bool is_shared_;
  Box::Address to_;
};

}  // namespace pdlq::cuda
