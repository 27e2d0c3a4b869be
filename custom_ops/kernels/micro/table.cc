// Compiled once for each instruction set, which MAMDEPLOY_ISA names.
#include "kernels/table.h"

#include "kernels/micro/mam_block.h"
#include "kernels/micro/mam_sample.h"
#include "kernels/micro/samples.h"
#include "kernels/micro/sign.h"
#include "simd/transpose.h"

#define MAMDEPLOY_DEFINE_TABLE_NAMED(isa) extern const KernelTable table_##isa = make_table(#isa)
#define MAMDEPLOY_DEFINE_TABLE(isa) MAMDEPLOY_DEFINE_TABLE_NAMED(isa)

namespace mamdeploy {
namespace {

// constexpr, so that loading the library runs no code of an instruction set that the CPU may lack.
constexpr KernelTable make_table(const char* name) {
  KernelTable table{};
  table.name = name;
  table.lanes = kLanes;
  table.transpose = transpose;
  table.summarize = summarize;
  table.collect = collect;
  table.mam_rows = mam_rows;
  table.mam_tile = mam_tile;
  table.mam_block = mam_block;
  table.sign = sign;
  return table;
}

}  // namespace

MAMDEPLOY_DEFINE_TABLE(MAMDEPLOY_ISA);

}  // namespace mamdeploy
