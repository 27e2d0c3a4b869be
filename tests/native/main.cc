// Runs the tests on every instruction set that the CPU has. Arguments name those that it must have.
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
  for (size_t index = 0; index < tables.size(); ++index) {
    const KernelTable* table = tables[index];
    // A derived table comes just before the one whose other kernels it shares.
    const bool derived = index + 1 < tables.size() && table->mam_block == tables[index + 1]->mam_block;
    for (const auto* test : testing::Registered::all()) {
      if (derived && test->reach != testing::kByteKernels) continue;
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
    std::printf("tested %s, %zu lanes%s\n", table->name, table->lanes, derived ? ", byte kernels only" : "");
  }
  std::printf("kernels: %d passed, %d failed\n", passed, failed);
  return failed != 0;
}
