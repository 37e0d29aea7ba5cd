// Every GPU kernel. Each is an overload of Run, on its struct in arguments.h.
#pragma once

#include "kernels/attention/attention.cuh"
#include "kernels/collective/collective.cuh"
#include "kernels/elementwise/elementwise.cuh"
#include "kernels/gdn/gdn.cuh"
#include "kernels/gemm/gemm.cuh"
#include "kernels/moe/moe.cuh"
