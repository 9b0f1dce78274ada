// The parts of judge_health, each in a file of its name.
#pragma once

#include "coordinator/diagnosis/hardware/fabric_ports.h"
#include "coordinator/diagnosis/health/health.h"
#include "coordinator/diagnosis/health/symptoms.h"

namespace shakedown {

inline constexpr const char* kResetTheGpu = "Drain the GPU, reset it, and run again.";
inline constexpr const char* kServiceNvlink =
    "Reset the GPUs of this host. If it stays, have the NVLink hardware serviced.";
inline constexpr const char* kCheckTheSlot =
    "Check how the card and its riser are seated, and the slot's settings in the BIOS.";
inline constexpr const char* kCheckTheCable =
    "Check its cable, its transceivers and its switch port.";

// A GPU that is not in the run, by its address.
inline SymptomPlace spot_of_absent_gpu(const SurveyedHost& host, const std::string& address) {
  SymptomPlace spot = spot_of(host, "GPU " + address);
  spot.members = nullptr;
  return spot;
}

// All of a host's NVSwitches have one key. The address may be empty.
inline SymptomPlace spot_of_nvswitch(const SurveyedHost& host, const std::string& address) {
  SymptomPlace spot = spot_of(host, address.empty() ? "NVSwitch" : "NVSwitch " + address);
  spot.key = host.name + " NVSwitch";
  return spot;
}

// A bridge above a GPU. The one next to it is its own link's other end.
inline SymptomPlace spot_of_bridge(const SurveyedGpu& gpu, const std::string& address) {
  const std::string part = gpu.info().host() + " PCIe bridge " + address;
  return {part, gpu.info().host(), &gpu.members, {part}};
}

void judge_missing_gpus(const Survey& survey, Symptoms& symptoms);
void judge_events(const SurveyedHost& host, const FabricPorts& ports, const RunState& run,
                  Symptoms& symptoms);
void judge_heat(const SurveyedGpu& gpu, const RunState& run, Symptoms& symptoms);
void judge_memory_health(const SurveyedGpu& gpu, Symptoms& symptoms);
void judge_pcie(const Survey& survey, const RunState& run, Symptoms& symptoms);
void judge_nvlink_states(const Survey& survey, Symptoms& symptoms);
void judge_nvlink_errors(const SurveyedGpu& gpu, Symptoms& symptoms);
// `ports` is in the order of `survey`.
void judge_port_states(const Survey& survey, const std::vector<FabricPorts>& ports,
                       Symptoms& symptoms);
void judge_port_changes(const SurveyedHost& host, const FabricPorts& ports, const RunState& run,
                        Symptoms& symptoms);
void judge_host_settings(const Hardware& hardware, const Survey& survey,
                         const std::vector<FabricPorts>& ports, const RunState& run,
                         Symptoms& symptoms);

}  // namespace shakedown
