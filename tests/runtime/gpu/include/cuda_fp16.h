#pragma once
struct __half { _Float16 number; };
inline float __half2float(__half h) { return h.number; }
inline __half __float2half_rn(float x) { return {(_Float16)x}; }
