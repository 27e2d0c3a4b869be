// Compiled once for each instruction set.
#include "kernels/table.h"

#include "kernels/micro/add.h"
#include "kernels/micro/binary.h"
#include "kernels/micro/bytes.h"
#include "kernels/micro/finish.h"
#include "kernels/micro/int8.h"
#include "kernels/micro/mam_block.h"
#include "kernels/micro/mam_sample.h"
#include "kernels/micro/samples.h"
#include "kernels/micro/sign.h"
#include "kernels/micro/sparse.h"
#include "kernels/micro/winners.h"
#include "simd/transpose.h"

#define MAMDEPLOY_DEFINE_TABLE_NAMED(isa) extern const KernelTable table_##isa = make_table(#isa)
#define MAMDEPLOY_DEFINE_TABLE(isa) MAMDEPLOY_DEFINE_TABLE_NAMED(isa)

namespace mamdeploy {
namespace {

template <class Rule>
constexpr void add_sparse(KernelTable& table, Arithmetic arithmetic) {
  table.sparse_rows[arithmetic][0] = sparse_rows<Rule, 1>;
  table.sparse_rows[arithmetic][1] = sparse_rows<Rule, 2>;
  table.sparse_rows[arithmetic][2] = sparse_rows<Rule, 3>;
  table.sparse_rows[arithmetic][3] = sparse_rows<Rule, 4>;
  table.sparse_slices[arithmetic][false] = sparse_slices<Rule, uint16_t>;
  table.sparse_slices[arithmetic][true] = sparse_slices<Rule, uint32_t>;
}

// constexpr, so that loading the library runs no code of an instruction set that the CPU may lack.
constexpr KernelTable make_table(const char* name) {
  KernelTable table{};
  table.name = name;
  table.lanes = kLanes;
  table.transpose = transpose;
  table.all_finite = all_finite;
  table.summarize = summarize;
  table.collect = collect;
  table.mam_rows = mam_rows;
  table.mam_tile = mam_tile;
  table.mam_block = mam_block;
  table.mam_winners = mam_winners;
  table.finish_by_sample = finish_by_sample;
  table.finish_by_neuron = finish_by_neuron;
  table.centre_as_float = centre<float>;
  table.centre_as_int = centre<int32_t>;
  table.pair_samples = pair_samples;
  add_sparse<FloatSum>(table, kFloatSum);
  add_sparse<FloatMam>(table, kFloatMam);
  add_sparse<Int8Sum>(table, kInt8Sum);
  add_sparse<Int8Mam>(table, kInt8Mam);
  table.range_with_zero = range_with_zero;
  table.add_bytes = add_bytes;
  table.sign = sign;
  table.bytes = kByteKernels;
  table.binary = binary_kernels();
  return table;
}

}  // namespace

MAMDEPLOY_DEFINE_TABLE(MAMDEPLOY_TABLE);

}  // namespace mamdeploy
