#include <cstdlib>
#include <stdexcept>
#include <string>

#include "kernels/table.h"

namespace mamdeploy {

extern const KernelTable table_avx512, table_avx512bw, table_avx2, table_sse2, table_neon;

std::vector<const KernelTable*> supported_tables() {
#if defined(__aarch64__)
  return {&table_neon};
#else
  std::vector<const KernelTable*> tables;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vpopcntdq") && __builtin_cpu_supports("avx512vnni")) {
      tables.push_back(&table_avx512);
    }
    tables.push_back(&table_avx512bw);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
    tables.push_back(&table_avx2);
  }
  tables.push_back(&table_sse2);
  return tables;
#endif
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
