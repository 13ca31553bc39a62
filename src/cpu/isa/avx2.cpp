#ifdef __x86_64__
#include "cpu/isa/table.h"
#include "cpu/x86/primitives.h"

namespace pdlq::cpu {
namespace {

template <auto kLoop>
struct Avx2 {
  template <class... Argument>
  [[gnu::flatten, gnu::target("avx2,fma")]] static auto run(Argument... arguments) {
    return kLoop(arguments...);
  }
};

void activate_by_hand(Prologue prologue, const Gate* gate, const Operand& first, const Operand& second,
                      int pitch, float* values) {
  if (!X86::open_gates(prologue, gate, first, second, pitch, values))
    kLoops<Avx2, X86>.activate(prologue, gate, first, second, pitch, values);
}

}  // namespace

constexpr Loops kAvx2Loops = [] {
  Loops loops = kLoops<Avx2, X86>;
  loops.activate = activate_by_hand;
  return loops;
}();

}  // namespace pdlq::cpu
#endif
