#include "schedule/sides.h"

#include "schedule/choice.h"

namespace pdlq {
namespace {

Item joined(const Item& plain, Item both) {
  const Job& from = plain.job;
  both.scheme.recipe.transposed = Transposed::kAlso;
  both.job.plain = from.plain;
  both.job.sizes_out = from.sizes_out;
  both.job.plain_whole = from.whole;
  return both;
}

}  // namespace

void join_sides(Group& group, const Gpu& gpu) {
  const Pass last_pass = group.operation == Operation::kAmax ? Pass::kAmax : Pass::kCast;
  for (size_t index = 1; index < group.items.size(); ++index) {
    Item& plain = group.items[index - 1];
    Item& transposed = group.items[index];
    if (plain.tensor != transposed.tensor || plain.empty() || !plain.aligned || !transposed.aligned ||
        needs_amax(group.operation, plain) != needs_amax(group.operation, transposed))
      continue;
    const Item both = joined(plain, transposed);
    Workload workload;
    workload.add(both.job, 1);
    if (!choose_kernel(last_pass, scheme_under(last_pass, both.scheme), workload, gpu)) continue;
    plain.is_absorbed = true;
    transposed = both;
  }
}

}  // namespace pdlq
