"""The words of a CUDA kernel: its types, its helpers, and the names that a user cannot have."""

from __future__ import annotations

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.runtime.codegen import c_names

# For each half type: its name, and the functions from it to float and back.
HALVES = {
    dtypes.FLOAT16: ("__half", "__half2float", "__float2half_rn"),
    dtypes.BFLOAT16: ("__nv_bfloat16", "__bfloat162float", "__float2bfloat16_rn"),
}

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_COMBINED = {"Sum": "a + b", "Prod": "a * b", "Max": "MAX(a, b)", "Min": "MIN(a, b)"}

# Each comes with the pattern that calls for it, and before the helpers that use it.
# NVRTC has none of C's headers, which is why the integer types and the constants are here.
HELPERS = {
    "__(half|float2half)": "#include <cuda_fp16.h>",
    "__(nv_bfloat16|float2bfloat16)": "#include <cuda_bf16.h>",
    **{f"int{n}_t": f"typedef signed {name} int{n}_t;" for n, name in _INTEGERS.items()},
    **{f"uint{n}_t": f"typedef unsigned {name} uint{n}_t;" for n, name in _INTEGERS.items()},
    "INT32_MIN": "#define INT32_MIN (-2147483647 - 1)",
    "INT64_MIN": "#define INT64_MIN (-9223372036854775807ll - 1)",
    "INFINITY": "#define INFINITY __int_as_float(0x7F800000)",
    "NAN": "#define NAN __int_as_float(0x7FC00000)",
    "MAX": c_names.HELPERS["MAX"],
    "MIN": c_names.HELPERS["MIN"],
    **{
        f"round_{dtype}": f"__device__ float round_{dtype}(float x) {{ return {up}({down}(x)); }}"
        for dtype, (_, up, down) in HALVES.items()
    },
    **{
        rf"{name}\(\)": f"struct {name} {{ template <class T> "
        f"__device__ T operator()(T a, T b) {{ return {formula}; }} }};"
        for name, formula in _COMBINED.items()
    },
    "Pack": """
// N neighbouring elements. Their alignment lets one instruction move up to 16 bytes of them.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  T slots[N];
  __device__ T &operator[](int slot) { return slots[slot]; }
};
template <int N, class T> __device__ Pack<T, N> load(const T *p) { return *(const Pack<T, N> *)p; }
template <int N, class T> __device__ void store(T *p, Pack<T, N> x) { *(Pack<T, N> *)p = x; }""",
    "across_warp": """
// Combines x over LANES neighbouring threads, in registers. Each step trades with the thread whose
// number differs in one bit, so that all of them end up with the total.
template <int LANES, class T, class Op> __device__ T across_warp(T x, Op op) {
  for (int bit = LANES / 2; bit > 0; bit /= 2) x = op(x, (T)__shfl_xor_sync(0xFFFFFFFF, x, bit));
  return x;
}""",
    "across_block": """
// Combines x over a block: first within each warp, then over the warps through shared memory.
template <int WARPS, class T, class Op> __device__ T across_block(T x, Op op) {
  __shared__ T of_warp[WARPS];
  x = across_warp<32>(x, op);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();  // every warp has written
  x = of_warp[0];
  for (int warp = 1; warp < WARPS; warp++) x = op(x, of_warp[warp]);
  __syncthreads();  // every warp has read, so the next call may write
  return x;
}""",
    "across_team": """
// Combines x over the LANES threads of a team, which lie TEAMS apart: first over those that are in
// one warp, then over the warps through shared memory.
template <int LANES, int TEAMS, class T, class Op> __device__ T across_team(T x, Op op) {
  const int APART = TEAMS < 32 ? 32 : TEAMS, PARTS = LANES * TEAMS / APART;
  __shared__ T of_part[PARTS][TEAMS];
  for (int bit = 16; bit >= TEAMS; bit /= 2) x = op(x, (T)__shfl_xor_sync(0xFFFFFFFF, x, bit));
  const int team = threadIdx.x % TEAMS;
  if (threadIdx.x % APART < TEAMS) of_part[threadIdx.x / APART][team] = x;
  __syncthreads();  // every lane has written
  x = of_part[0][team];
  for (int part = 1; part < PARTS; part++) x = op(x, of_part[part][team]);
  __syncthreads();  // every lane has read, so the next call may write
  return x;
}""",
}

_CPP = """and and_eq bitand bitor catch char16_t char32_t char8_t class co_await co_return co_yield
compl concept const_cast consteval constinit decltype delete dynamic_cast explicit export friend
mutable namespace new noexcept not not_eq operator or or_eq private protected public
reinterpret_cast requires static_cast template this throw try typeid typename using virtual wchar_t
xor xor_eq"""
_CUDA = "blockDim blockIdx errno gridDim stderr stdin stdout threadIdx warpSize"
_OURS = """across_block across_team across_warp column has_row lane load n Pack row slot step store
team turn"""
RESERVED = c_names.RESERVED.union(_CPP.split(), _CUDA.split(), _OURS.split(), _COMBINED)


def stored_type(dtype: DType) -> str:
    return HALVES[dtype][0] if dtype in HALVES else c_names.c_type(dtype)
