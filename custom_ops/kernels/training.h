// max + min with the winners' indices, and its gradients. Results depend on neither threads nor instruction set.
#pragma once

#include "kernels/table.h"
#include "kernels/threads.h"

namespace mamdeploy {

// x is [samples][inputs] and weight [neurons][inputs]. There is at least one input, and fewer than 2^31.
struct MamFactors {
  const float *x, *weight;
  size_t samples, neurons, inputs;
};

// y is [samples][neurons]. `winners` is [max, min][samples][neurons], and a tie goes to the lowest index.
// A sample or a neuron that holds NaN or infinity gives NaN, and the winners 0.
void mam_forward(const KernelTable&, const MamFactors&, float* y, int32_t* winners, const Threads&);

// Either gradient may be null. Throws if a winner is not the index of an input.
void mam_backward(const MamFactors&, const int32_t* winners, const float* y_gradient, float* x_gradient,
                  float* weight_gradient, const Threads&);

}  // namespace mamdeploy
