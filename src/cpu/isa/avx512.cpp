#ifdef __x86_64__
#include "cpu/isa/table.h"
#include "cpu/x86/primitives.h"

namespace pdlq::cpu {
namespace {

template <auto kLoop>
struct Avx512 {
  template <class... Argument>
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512vl,avx512dq,fma")]] static auto run(
      Argument... arguments) {
    return kLoop(arguments...);
  }
};

}  // namespace

const Loops kAvx512Loops = kLoops<Avx512, X86>;

}  // namespace pdlq::cpu
#endif
