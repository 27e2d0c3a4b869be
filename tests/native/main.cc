// Runs every test on every instruction set that the CPU has. Arguments name those that it must have.
#include <algorithm>

#include "testing.h"

namespace mamdeploy {
extern const KernelTable table_emulated_avx512, table_emulated_avx512bw;
}

int main(int argc, char** argv) {
  using namespace mamdeploy;
  auto tables = supported_tables();
#ifdef EMULATE_AVX512
  tables.insert(tables.end(), {&table_emulated_avx512, &table_emulated_avx512bw});
#endif
  int passed = 0, failed = 0;
  for (const std::string& required : std::vector<std::string>(argv + 1, argv + argc)) {
    if (std::any_of(tables.begin(), tables.end(), [&](auto* table) { return required == table->name; })) continue;
    std::printf("FAILED: %s is not available\n", required.c_str());
    ++failed;
  }
  for (const KernelTable* table : tables) {
    for (const auto* test : testing::Registered::all()) {
      std::string failure;
      int seed = 0;
      for (; seed < test->rounds && failure.empty(); ++seed) {
        testing::Random random(seed);
        failure = test->test(*table, random);
      }
      ++(failure.empty() ? passed : failed);
      if (!failure.empty())
        std::printf("FAILED %s, %s, seed %d: %s\n", table->name, test->name, seed - 1, failure.c_str());
    }
    std::printf("tested %s, %zu lanes\n", table->name, table->lanes);
  }
  std::printf("kernels: %d passed, %d failed\n", passed, failed);
  return failed != 0;
}
