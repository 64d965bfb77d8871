// What NVRTC gives a kernel for free, for g++. No system header: a kernel must not lean on one.
#pragma once
#define __global__
#define __device__
#define __shared__ static  // blocks run one after another
#define __launch_bounds__(threads)

struct Place { unsigned x, y, z; };
extern "C" {
extern Place threadIdx, blockIdx;
void __syncthreads();
unsigned long long shuffle_xor(unsigned mask, unsigned long long bits, int lane_bits);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil)
UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs)
UNARY(floor) UNARY(lgamma) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(sin)
UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc) UNARY(logb) UNARY(tgamma)
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(pow) BINARY(fdim)
BINARY(nextafter)
}

template <class To, class From> inline To same_bits(From x) {
  To y = 0;
  __builtin_memcpy(&y, &x, sizeof x < sizeof y ? sizeof x : sizeof y);
  return y;
}
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline int __float_as_int(float x) { return same_bits<int>(x); }

template <class T> inline T __shfl_xor_sync(unsigned mask, T x, int lane_bits) {
  return same_bits<T>(shuffle_xor(mask, same_bits<unsigned long long>(x), lane_bits));
}
