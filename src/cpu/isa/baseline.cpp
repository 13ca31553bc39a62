#include "cpu/isa/table.h"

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

const Loops kBaselineLoops = kLoops<Baseline>;

}  // namespace pdlq::cpu
