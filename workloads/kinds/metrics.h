// The names of measurements. docs/speeds.md says what each is.
#pragma once

namespace shakedown {

inline constexpr const char* kTflops = "tflops";
inline constexpr const char* kForwardTflops = "forward_tflops";
inline constexpr const char* kWatts = "watts";
inline constexpr const char* kMemoryGbps = "memory_gbps";
inline constexpr const char* kMemoryCovered = "memory_covered_percent";
inline constexpr const char* kBusGbps = "busbw_gbps";
inline constexpr const char* kLinkGbps = "link_gbps";
inline constexpr const char* kToDeviceGbps = "h2d_gbps";
inline constexpr const char* kToHostGbps = "d2h_gbps";
inline constexpr const char* kToPeerGbps = "p2p_gbps";

}  // namespace shakedown
