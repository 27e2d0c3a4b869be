#include <cstdlib>
#include <stdexcept>
#include <string>

#include "kernels/table.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace mamdeploy {

extern const KernelTable table_avx512, table_avx512bw, table_avx2, table_sse2, table_neon;
extern const ByteKernels bytes_by_dot;

namespace {

[[maybe_unused]] KernelTable extended(KernelTable table, const char* name, const ByteKernels& bytes) {
  table.name = name;
  table.bytes = bytes;
  return table;
}

// AVX-VNNI, or Arm's dot product.
[[maybe_unused]] bool cpu_has_byte_dot() {
#if defined(__x86_64__)
  // Older compilers' __builtin_cpu_supports lacks this extension.
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1 << 4);
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
  return true;
#else
  return false;
#endif
}

// Adds `base`, after its form with that instruction if the compiler and the CPU both have it. A build has one such
// base.
void add_with_byte_dot(std::vector<const KernelTable*>& tables, const KernelTable& base,
                       [[maybe_unused]] const char* name) {
#if defined(MAMDEPLOY_BUILT_BYTE_DOT)
  // Asked once, since CPUID is slow in a virtual machine.
  static const bool supported = cpu_has_byte_dot();
  static const KernelTable table = extended(base, name, bytes_by_dot);
  if (supported) tables.push_back(&table);
#endif
  tables.push_back(&base);
}

}  // namespace

std::vector<const KernelTable*> supported_tables() {
  std::vector<const KernelTable*> tables;
#if defined(__aarch64__)
  add_with_byte_dot(tables, table_neon, "neondot");
#else
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vnni")) {
      if (__builtin_cpu_supports("avx512vpopcntdq")) tables.push_back(&table_avx512);
      // The byte kernels count no bits.
      static const KernelTable with_vnni = extended(table_avx512bw, "avx512vnni", table_avx512.bytes);
      tables.push_back(&with_vnni);
    }
    tables.push_back(&table_avx512bw);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
    add_with_byte_dot(tables, table_avx2, "avxvnni");
  }
  tables.push_back(&table_sse2);
#endif
  return tables;
}

const KernelTable& choose_table() {
  const auto tables = supported_tables();
  const char* forced = std::getenv("MAMDEPLOY_ISA");
  if (forced == nullptr || *forced == '\0') return *tables.front();
  std::string names;
  for (const KernelTable* table : tables) {
    if (std::string(forced) == table->name) return *table;
    names += (names.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::invalid_argument("MAMDEPLOY_ISA is '" + std::string(forced) + "', but this CPU runs only: " + names);
}

}  // namespace mamdeploy
