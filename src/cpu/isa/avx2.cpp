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

}  // namespace

const Loops kAvx2Loops = kLoops<Avx2, X86>;

}  // namespace pdlq::cpu
#endif
