// The binary dot product for x86 vectors that have no population count, with a neuron in each byte.
//
// A byte shuffle looks four weights up in a table of their mismatches with four inputs. Each table serves two rows
// of inputs, one in either half of its bytes, so one shuffle does the XOR and the count for both: 2.7 operations a
// vector of products, where XOR with a shuffled count takes 7.
#pragma once

#include "kernels/arguments.h"
#include "simd/vector.h"

namespace mamdeploy {
namespace {

using Octets = uint8_t __attribute__((vector_size(kVectorBytes)));

#if defined(MAMDEPLOY_ISA_avx2)
MAMDEPLOY_INLINE Octets load_table(const uint8_t* table) {
  return (Octets)_mm256_broadcastsi128_si256(load<__m128i>(table));
}
MAMDEPLOY_INLINE Octets look_up(Octets table, Octets at) {
  return (Octets)_mm256_shuffle_epi8((__m256i)table, (__m256i)at);
}
#else
MAMDEPLOY_INLINE Octets load_table(const uint8_t* table) {
  return (Octets)_mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(table));
}
MAMDEPLOY_INLINE Octets look_up(Octets table, Octets at) {
  return (Octets)_mm512_shuffle_epi8((__m512i)table, (__m512i)at);
}
#endif

struct MismatchTables {
  constexpr MismatchTables() : bytes() {
    for (unsigned i = 0; i < sizeof bytes; ++i) {
      bytes[i] = __builtin_popcount((i ^ i >> 4) & 15) | __builtin_popcount((i ^ i >> 8) & 15) << 4;
    }
  }
  // [second row's inputs][first row's inputs][weights]
  alignas(64) uint8_t bytes[16 * 16 * 16];
};
constexpr MismatchTables kMismatches;

constexpr size_t kBinaryPanel = 2 * kVectorBytes;
// Half a byte holds the mismatches of three lookups, a byte those of 21 such steps, and 16 bits 256 times that.
constexpr size_t kStepsPerByte = 21, kStepsPerHalf = 256 * kStepsPerByte;

inline size_t lookup_steps(size_t bits) { return (bits + 11) / 12; }

// For a neuron, a byte a lookup; for a pair of rows, the 16-bit offset of a table. Rounded up to whole stores.
inline size_t binary_bytes(size_t bits) { return (3 * lookup_steps(bits) + 15) / 16 * 16; }

inline void place_binary_neuron(const uint8_t* weights, size_t bits, size_t neuron, uint8_t* panel) {
  // This order lets shifts and masks widen the bytes into consecutive neurons.
  const size_t place = neuron / kVectorBytes * kVectorBytes + neuron % kLanes * 4 + neuron % kVectorBytes / kLanes;
  for (size_t i = 0; i < 3 * lookup_steps(bits); ++i)
    panel[i * kBinaryPanel + place] = weights[i / 2] >> i % 2 * 4 & 15;
}

inline void prepare_binary_rows(const uint8_t* rows, size_t stride, size_t count, size_t bits, uint8_t* to) {
  using Eight = uint32_t __attribute__((vector_size(32)));
  const auto widen = [](const uint8_t* bytes) {
    return (Eight)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(bytes)));
  };
  const size_t bytes = binary_bytes(bits);
  for (size_t row = 0; row < count; row += 2) {
    const uint8_t *first = rows + row * stride, *second = row + 1 < count ? first + stride : first;
    for (size_t byte = 0; 2 * byte < bytes; byte += 8) {
      const Eight a = widen(first + byte), b = widen(second + byte);
      store(to + row * bytes + 4 * byte, ((a << 4 | a << 16) & 0x00f000f0) | ((b << 8 | b << 20) & 0x0f000f00));
    }
  }
}

// Adds the mismatches of some steps to `counts`, which is [pair][vector][row of the pair][even or odd bytes].
template <size_t kPairs, size_t kVectors>
MAMDEPLOY_INLINE void count_steps(const uint8_t* panel, const uint16_t* offsets, size_t pair_stride, size_t steps,
                                  Halves (&counts)[kPairs][kVectors][2][2]) {
  // `whole` and `shifted` sum the bytes as they are and moved down by four bits; masking waits until the end.
  Octets whole[kPairs][kVectors] = {}, shifted[kPairs][kVectors] = {};
  for (const uint16_t* end = offsets + 3 * steps; offsets < end; offsets += 3, panel += 3 * kBinaryPanel) {
    MAMDEPLOY_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      Octets sums[kVectors] = {};
      MAMDEPLOY_UNROLL
      for (size_t i = 0; i < 3; ++i) {
        const Octets table = load_table(kMismatches.bytes + offsets[pair * pair_stride + i]);
        MAMDEPLOY_UNROLL
        for (size_t v = 0; v < kVectors; ++v)
          sums[v] += look_up(table, load<Octets>(panel + i * kBinaryPanel + v * kVectorBytes));
      }
      MAMDEPLOY_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        whole[pair][v] += sums[v];
        shifted[pair][v] += (Octets)((Halves)sums[v] >> 4);
      }
    }
  }
  MAMDEPLOY_UNROLL
  for (size_t i = 0; i < kPairs * kVectors; ++i) {
    const Halves a = (Halves)whole[i / kVectors][i % kVectors], b = (Halves)shifted[i / kVectors][i % kVectors];
    // Each byte holds one count plus 16 times the next, and the last stands alone.
    const Halves second_odd = b >> 8, first_odd = ((a >> 8) - (second_odd << 4)) & 0xff;
    const Halves second_even = (b - (first_odd << 4)) & 0xff, first_even = (a - (second_even << 4)) & 0xff;
    auto& rows = counts[i / kVectors][i % kVectors];
    rows[0][0] += first_even, rows[0][1] += first_odd, rows[1][0] += second_even, rows[1][1] += second_odd;
  }
}

template <size_t kPairs, size_t kVectors>
void count_mismatches(const uint8_t* panel, const uint8_t* rows, size_t bits, float* to) {
  const size_t steps = lookup_steps(bits);
  const auto* offsets = reinterpret_cast<const uint16_t*>(rows);
  for (size_t begin = 0; begin < steps; begin += kStepsPerHalf) {
    Halves counts[kPairs][kVectors][2][2];
    MAMDEPLOY_UNROLL
    for (size_t i = 0; i < 4 * kPairs * kVectors; ++i)
      counts[i / 4 / kVectors][i / 4 % kVectors][i / 2 % 2][i % 2] = Halves{};
    for (size_t step = begin, end = lesser(steps, begin + kStepsPerHalf); step < end; step += kStepsPerByte) {
      count_steps(panel + 3 * step * kBinaryPanel, offsets + 3 * step, binary_bytes(bits),
                  lesser(kStepsPerByte, end - step), counts);
    }
    for (size_t row = 0; row < 2 * kPairs; ++row) {
      MAMDEPLOY_UNROLL
      for (size_t i = 0; i < 4 * kVectors; ++i) {
        const Words both = (Words)counts[row / 2][i / 4][row % 2][i % 2];
        const Floats mismatches = __builtin_convertvector((Ints)(i & 2 ? both >> 16 : both & 0xffff), Floats);
        float* result = to + row * kBinaryChunk + i * kLanes;
        store(result, multiply_add(mismatches, splat(-2.0f), begin == 0 ? splat(bits) : load(result)));
      }
    }
  }
}

inline void binary_panel(const uint8_t* panel, size_t neurons, const uint8_t* rows, size_t count, size_t bits,
                         float* to) {
  const bool wide = neurons > kVectorBytes;
  for (size_t row = 0; row < count; row += 4) {
    const auto count_rows = count - row > 2 ? (wide ? count_mismatches<2, 2> : count_mismatches<2, 1>)
                                            : (wide ? count_mismatches<1, 2> : count_mismatches<1, 1>);
    count_rows(panel, rows + row * binary_bytes(bits), bits, to + row * kBinaryChunk);
  }
}

}  // namespace
}  // namespace mamdeploy
