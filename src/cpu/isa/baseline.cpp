#include "cpu/isa/table.h"
#include "cpu/portable.h"

namespace pdlq::cpu {
namespace {

template <auto kLoop>
struct Baseline {
  template <class... Argument>
  [[gnu::flatten]] static auto run(Argument... arguments) {
    return kLoop(arguments...);
  }
};

}  // namespace

const Loops kBaselineLoops = kLoops<Baseline, Portable>;

}  // namespace pdlq::cpu
