// A report and a status as text for a terminal.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "coordinator/fleet/observer.h"
#include "proto/pb.h"
#include "proto/report.pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// "3 replicas sharing 1 GPU (NVIDIA H200) on node1".
std::string describe_replicas(const pb::Report& report);

// "mlp", or in a sweep "mlp with train.batch=8".
std::string name_of(const pb::WorkloadResult& result);

// "PASS  mlp: 30 steps, 2.1 ms a step, 1.2 GiB checked".
std::string describe_result(const pb::WorkloadResult& result);

// "--min gemm.tflops >= 600: 655 on replica 3, the lowest of 8".
std::string describe_criterion(const pb::Criterion& criterion);

// Each is quoted for a shell if need be.
std::string shell_words(const std::vector<std::string>& words);

// The command as it could be typed again, after the variables that stood for flags.
std::string command_line_of(const pb::Report& report);

// The closing text. The paths are empty if no file was written.
std::string summarise(const pb::Report& report, const std::string& report_path,
                      const std::string& reproducers_directory = "");

// Its first line, the hosts, and a line for each finding.
std::string summarise_briefly(const pb::Report& report, const std::string& report_path);

// "Silent corruption in fc1, forward, step 4, on replica 1 (node1, GPU 1)."
std::string describe_briefly(const pb::Report& report, const pb::Finding& finding);

// Its part of the closing text. `directory` is where the files are, and empty if there are none.
std::string describe_finding(const pb::Report& report, const pb::Finding& finding,
                             const std::string& directory);

// Its first row is the heading. The columns are aligned, and the cells made printable.
using Table = std::vector<std::vector<std::string>>;
std::string to_text(Table table);

// Indented, and broken between words.
std::string paragraph(const std::string& text, const std::string& lead = "  ");
std::vector<std::string> shortened(std::vector<std::string> items);
bool on_cpu(const pb::Report& report);

// Gaps that differ only in a workload's name make one line, or a dropped host would crowd out the
// others with a line for each workload of a suite.
std::vector<std::string> fold_gaps(const pb::Report& report);

// For each metric and path that has an expected value, the measurement with the lowest ratio,
// without its replicas.
std::vector<pb::Measurement> lowest_ratios(const pb::WorkloadResult& result);

// Each row has a name. One without a ratio has no measured value.
using SpeedRows = std::vector<std::pair<std::string, pb::Measurement>>;
std::string format_speed_table(const std::string& heading, const SpeedRows& rows);

// What `shakedown status` prints. All of it is printable, whatever names the runs have.

Progress progress_of(const pb::RunSummary& summary);

std::string describe_runs(const pb::RunList& list);

// What matters most comes first, so that it can be cut to a screen of that many columns.
std::string describe_status(const pb::RunStatus& status, std::size_t columns);

std::string describe_history(const pb::DeviceHistory& history);

}  // namespace shakedown
