// The binary dot product by XOR and population count, with a neuron in each 32-bit lane.
//
// Words go in pairs through a carry-save adder, so that one count serves both. Weights and inputs are stored as
// (first, first ^ second), since the adder needs only where the two mismatches differ.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

MAMDEPLOY_INLINE Words count_bits(Words bits) {
#if defined(MAMDEPLOY_ISA_avx512)
  return (Words)_mm512_popcnt_epi32((__m512i)bits);
#elif defined(MAMDEPLOY_ISA_neon)
  return vpaddlq_u16(vpaddlq_u8(vcntq_u8((uint8x16_t)bits)));
#else
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  bits = (bits + (bits >> 4)) & 0x0f0f0f0f;
  bits += bits >> 8;
  return (bits + (bits >> 16)) & 0xff;
#endif
}

constexpr size_t kBinaryPanel = 2 * kLanes;

inline size_t binary_bytes(size_t bits) { return (bits + 63) / 64 * 8; }

MAMDEPLOY_INLINE uint64_t as_pair(const uint8_t* bytes) {
  const uint64_t words = load<uint64_t>(bytes);
  return words ^ words << 32;
}

inline void place_binary_neuron(const uint8_t* weights, size_t bits, size_t neuron, uint8_t* panel) {
  for (size_t byte = 0; byte < binary_bytes(bits); byte += 8) {
    const uint64_t pair = as_pair(weights + byte);
    store(panel + byte * kBinaryPanel + 4 * neuron, static_cast<uint32_t>(pair));
    store(panel + (byte + 4) * kBinaryPanel + 4 * neuron, static_cast<uint32_t>(pair >> 32));
  }
}

inline void prepare_binary_rows(const uint8_t* rows, size_t stride, size_t count, size_t bits, uint8_t* to) {
  const size_t bytes = binary_bytes(bits);
  for (size_t row = 0; row < count; ++row) {
    for (size_t byte = 0; byte < bytes; byte += 8) store(to + row * bytes + byte, as_pair(rows + row * stride + byte));
  }
}

template <size_t kRows, size_t kVectors>
MAMDEPLOY_INLINE void count_mismatches(const uint8_t* panel, const uint8_t* rows, size_t bits, float* to) {
  const size_t bytes = binary_bytes(bits);
  Ints ones[kRows][kVectors] = {}, twos[kRows][kVectors] = {};
  for (size_t byte = 0; byte < bytes; byte += 8, panel += 4 * kVectorBytes) {
    MAMDEPLOY_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      const Ints first = splat_word<Ints>(rows + row * bytes + byte);
      const Ints difference = splat_word<Ints>(rows + row * bytes + byte + 4);
      MAMDEPLOY_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        const Ints mismatch = first ^ load<Ints>(panel + v * kVectorBytes), before = ones[row][v];
#if defined(MAMDEPLOY_ISA_avx512)
        // As below, in the two three-input operations that compilers do not find.
        const __m512i other = load<__m512i>(panel + (2 + v) * kVectorBytes);
        ones[row][v] = (Ints)_mm512_ternarylogic_epi32((__m512i)before, (__m512i)difference, other, 0x96);
        const Ints carry =
            (Ints)_mm512_ternarylogic_epi32((__m512i)mismatch, (__m512i)before, (__m512i)ones[row][v], 0xd4);
#else
        const Ints just_one = difference ^ load<Ints>(panel + (2 + v) * kVectorBytes);
        const Ints carry = (just_one & before) | (~just_one & mismatch);
        ones[row][v] ^= just_one;
#endif
        twos[row][v] += (Ints)count_bits((Words)carry);
      }
    }
  }
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    const size_t row = i / kVectors, v = i % kVectors;
    const Ints mismatches = 2 * twos[row][v] + (Ints)count_bits((Words)ones[row][v]);
    store(to + row * kBinaryChunk + v * kLanes,
          __builtin_convertvector(static_cast<int32_t>(bits) - 2 * mismatches, Floats));
  }
}

template <size_t kVectors>
MAMDEPLOY_INLINE void count_rows(const uint8_t* panel, const uint8_t* rows, size_t count, size_t bits, float* to) {
  constexpr size_t kRows = 4;
  size_t row = 0;
  for (; row + kRows <= count; row += kRows) {
    count_mismatches<kRows, kVectors>(panel, rows + row * binary_bytes(bits), bits, to + row * kBinaryChunk);
  }
  for (; row < count; ++row) {
    count_mismatches<1, kVectors>(panel, rows + row * binary_bytes(bits), bits, to + row * kBinaryChunk);
  }
}

inline void binary_panel(const uint8_t* panel, size_t neurons, const uint8_t* rows, size_t count, size_t bits,
                         float* to) {
  neurons > kLanes ? count_rows<2>(panel, rows, count, bits, to) : count_rows<1>(panel, rows, count, bits, to);
}

}  // namespace
}  // namespace mamdeploy
