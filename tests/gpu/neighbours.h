// The kernels that stand before, after and beside a call, as an engine's would.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pdlq::test {

enum class Entry : std::uint8_t {
  kPlain,     // an ordinary launch
  kSyncs,     // a PDL launch that syncs
  kCareless,  // a PDL launch that does not
};

// Whether the device, and the code that was built for it, can launch with PDL.
bool has_pdl();

// Keeps the stream busy for so long, or until `*released` (in mapped host memory) is non-zero.
void hold(void* stream, int microseconds, const volatile int* released = nullptr);

// Keeps half of every multiprocessor's threads busy, but for those that are `spared`.
void crowd(void* stream, int microseconds, int spared = 0);

// Leaves every byte of shared memory at 0xFF.
void litter(void* stream);

// A producer that triggers at once, sleeps, and only then copies.
void copy_late(void* stream, void* to, const void* from, std::size_t bytes, int microseconds);

// A consumer that copies as soon as its entry allows.
void copy_promptly(void* stream, Entry entry, void* to, const void* from, std::size_t bytes);

// The least of (tag << 32 | offset) over the bytes that differed, and how many 16-byte words did.
struct Verdict {
  unsigned long long first = ~0ULL;
  unsigned long long words = 0;
};

// A PDL consumer that compares, and at once overwrites `actual` with 0xFF. `bytes` is a multiple of 16.
void check_and_poison(void* stream, void* actual, const void* expected, std::size_t bytes, std::uint32_t tag,
                      Verdict* verdict);

}  // namespace pdlq::test
