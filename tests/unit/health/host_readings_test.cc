// What a worker reads from sysfs and the kernel's log.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/support/files.h"
#include "worker/agent/launch/greeting.h"
#include "worker/agent/sensors/host_sensors.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Host : public Files {
 protected:
  void link(const std::string& name, const std::string& target) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::filesystem::create_directory_symlink(root / target, root / name);
  }

  std::string add_device(const std::string& path, const std::string& properties) const {
    std::string folder = "sys/devices/" + path;
    write(folder + "/uevent", properties);
    link("sys/bus/pci/devices/" + path.substr(path.rfind('/') + 1), folder);
    return folder;
  }

  pb::Readings ports() const {
    pb::Readings readings;
    read_infiniband(readings, root, "");
    return readings;
  }

  // "kind address code severity xcount".
  static std::vector<std::string> events(KernelLog& log) {
    pb::Readings readings;
    log.read(readings);
    std::vector<std::string> lines;
    for (const pb::KernelEvent& event : readings.kernel_events()) {
      lines.push_back(fmt::format("{} {} {} {} x{}{}", pb::KernelEvent::Kind_Name(event.kind()),
                                  event.pci(), event.code(),
                                  pb::KernelEvent::Severity_Name(event.severity()), event.count(),
                                  event.before_the_run() ? "" : " new"));
    }
    for (const pb::Unread& unread : readings.unread()) lines.push_back(unread.why());
    return lines;
  }
};

TEST_F(Host, GivesEachGpusPathAndTellsGpusFromOtherParts) {
  const std::string gpu = "DRIVER=nvidia\nPCI_CLASS=30200\nPCI_ID=10DE:2330";
  const std::string port = "sys/devices/pci0000:3a/0000:3a:00.0";
  const std::string first = add_device("pci0000:3a/0000:3a:00.0/0000:3b:00.0", gpu);
  write(first + "/current_link_speed", "2.5 GT/s PCIe");
  write(first + "/max_link_speed", "32.0 GT/s PCIe");
  write(first + "/current_link_width", "8");
  write(first + "/numa_node", "1");
  write(port + "/max_link_speed", "Unknown");
  write(port + "/max_link_width", "255");
  // Error reporting, and then ACS with both redirections on.
  write(port + "/config", std::string(256, '\0') + std::string("\x01\0\x81\x10\0\0\0\0", 8) +
                              std::string("\x0d\0\x01\0\x1f\0\x1d\0", 8));
  const std::string second = add_device("ACPI0004:00/pci0002:00/0002:00:00.0", gpu);
  write(second + "/config", std::string(64, '\xff'));
  write(second + "/numa_node", "-1");
  write(add_device("pci0000:3a/0000:3c:00.4", gpu) + "/physfn", "");
  add_device("pci0000:3a/0000:3b:00.1", "PCI_CLASS=40300\nPCI_ID=10DE:22BA");
  add_device("pci0000:00/0000:02:00.0", "PCI_CLASS=30000\nPCI_ID=1A03:2000");
  add_device("pci0000:00/0000:07:00.0", "PCI_CLASS=68000\nPCI_ID=10DE:22A3");
  for (const char* file : {"nvidia0", "nvidiactl", "nvidia-uvm"})
    write(std::string("dev/") + file, "");
  pb::Readings readings;
  read_host_topology(root, readings);
  const pb::HostTopology& host = readings.topology();
  ASSERT_EQ(host.gpus_size(), 2);
  EXPECT_EQ(host.gpus(0).ShortDebugString(),
            R"(link { address: "0000:3b:00.0" width: 8 generation: 1 max_generation: 5 } )"
            R"(root: "pci0000:3a" bridges { address: "0000:3a:00.0" acs_redirects: true } )"
            R"(numa_node: 1 product: "10de:2330" driver: "nvidia")");
  EXPECT_TRUE(host.gpus(1).unreachable());
  EXPECT_FALSE(host.gpus(1).has_numa_node());
  EXPECT_EQ(host.nvswitches_size(), 1);
  EXPECT_EQ(host.device_files(), 1);
}

TEST_F(Host, GivesPortsAndSaysOnceThatTheirCountersAreHidden) {
  EXPECT_EQ(ports().unread(0).why(), "there is no adapter");
  EXPECT_TRUE(ports().has_ports());
  const std::string port = "sys/class/infiniband/mlx5_0/ports/1/";
  const std::string device = add_device("pci0000:00/0000:18:00.0", "DRIVER=mlx5_core");
  write(port + "state", "4: ACTIVE");
  write(port + "rate", "100 Gb/sec (2X HDR)");
  write(port + "link_layer", "Ethernet");
  write(port + "counters/symbol_error", "N/A (no PMA)");
  write(port + "hw_counters/packet_seq_err", "7");
  write(device + "/net/eth2/carrier_down_count", "2");
  write(device + "/infiniband_verbs/uverbs3/dev", "");
  link("sys/class/infiniband/mlx5_0/device", device);
  const pb::InfinibandPort read = ports().ports(0);
  EXPECT_THAT(std::map(read.counters().begin(), read.counters().end()),
              ElementsAre(std::pair("carrier_down_count", 2), std::pair("packet_seq_err", 7)));
  EXPECT_EQ(std::tuple(read.gigabits(), read.lanes(), read.network(), read.inaccessible()),
            std::tuple(100, 2, pb::InfinibandPort::ROCE, true));
  EXPECT_THAT(ports().unread(), IsEmpty());
  write("dev/infiniband/uverbs3", "");
  EXPECT_FALSE(ports().ports(0).inaccessible());
  write("sys/class/infiniband/mlx5_1/ports/1/state", "4: ACTIVE");
  write("sys/class/infiniband/mlx5_2/ports/1/state", "4: ACTIVE");
  ASSERT_EQ(ports().unread_size(), 1);
  EXPECT_THAT(ports().unread(0).why(), HasSubstr("hidden"));
}

TEST_F(Host, SaysWhichAdaptersCannotBeListed) {
  write("sys/class/infiniband/mlx5_1/ports", "");
  EXPECT_EQ(ports().unread(0).what(), "InfiniBand adapter mlx5_1");
  std::filesystem::remove_all(root / "sys/class/infiniband");
  write("sys/class/infiniband", "");
  EXPECT_EQ(ports().unread(0).why(), "Not a directory");
  EXPECT_FALSE(ports().has_ports());
}

TEST(Ports, AreLeftOutAsNcclLeavesThemOut) {
  for (const char* choice :
       {"", "mlx5", "mlx5_1", "=mlx5_10:1", "a,mlx5_10::3", "^=mlx5_1", "^mlx5:2"})
    EXPECT_FALSE(is_excluded(choice, "mlx5_10", "1")) << choice;
  for (const char* choice : {"mlx4", "=mlx5_1", "mlx5_10:2", "^mlx5_1", "^=a,mlx5_10", "^"})
    EXPECT_TRUE(is_excluded(choice, "mlx5_10", "1")) << choice;
}

TEST_F(Host, HasItsKernelsEventsReadOnce) {
  write("dev/kmsg", R"(6,0,0,-;Linux version 6.8.0
4,1,10,-;NVRM: gpuClearFbhubPoisonIntrForBug2924523_GA100: FBHUB Interrupt detected. Clearing it.
4,2,20,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.
4,3,30,-,caller=T9;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.
4,4,40,-;NVRM: Xid (PCI:0000:4c:00 GPU-I:01 GPU-CI:00): 94, pid=7, name=python, Contained: SM
4,5,50,-;NVRM: Xid (PCI:0009:01:00): 145, RLW_CTRL Nonfatal XC0 i0 Link 00 (0x00000003)
3,6,60,-;nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 30 LTSSM Fault Up
3,7,61,-;nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 20034, Data {0x50610002, 0x10100030}
3,8,70,-;pcieport 0000:3a:00.0: PCIe Bus Error: severity=Correctable, type=Physical Layer
 SUBSYSTEM=pci
3,9,80,-;nvidia 0000:5d:00.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible
4,10,90,-;NVRM: GPU 0000:9b:00.0: RmInitAdapter failed! (0x62:0x40:1860)
12,11,95,-;NVRM: Xid (PCI:0000:01:00): 48, written by a program)");
  KernelLog log(root / "dev/kmsg");
  EXPECT_THAT(events(log),
              ElementsAre("XID 0000:3b:00.0 79 UNSTATED x2", "XID 0000:4c:00.0 94 UNSTATED x1",
                          "XID 0009:01:00.0 145 NON_FATAL x1", "SXID 0000:07:00.0 20034 FATAL x1",
                          "AER 0000:3a:00.0 0 CORRECTED x1", "AER 0000:5d:00.0 0 FATAL x1",
                          "INIT_FAILED 0000:9b:00.0 0 UNSTATED x1"));
  std::ofstream(root / "dev/kmsg", std::ios::app) << "4,12,99,-;NVRM: Xid (0000:3b:00): 4";
  EXPECT_THAT(events(log), IsEmpty());
  std::ofstream(root / "dev/kmsg", std::ios::app) << "8, \xff\n";
  EXPECT_THAT(events(log), ElementsAre("XID 0000:3b:00.0 48 UNSTATED x1 new"));
}

TEST_F(Host, SaysWhatItsKernelsLogDoesNotCoverAndNeverWaits) {
  const auto first_events = [&](const char* name) {
    KernelLog log(root / name);
    return events(log);
  };
  write("wrapped", "6,900,5,-;late");
  write("endless", "");
  std::filesystem::resize_file(root / "endless", 65 << 20);
  ASSERT_EQ(mkfifo((root / "silent").c_str(), 0600), 0);
  EXPECT_THAT(first_events("absent"), ElementsAre(HasSubstr("No such file")));
  EXPECT_THAT(first_events("wrapped"), ElementsAre(HasSubstr("overwritten")));
  EXPECT_THAT(first_events("silent"), ElementsAre("it is empty"));
  EXPECT_THAT(first_events("endless"), testing::Contains(HasSubstr("too long")));
}

TEST_F(Host, HasItsSoftLimitsRaisedAndALowOneReportedUnlessItDoesNotBind) {
  rlimit original{};
  getrlimit(RLIMIT_MEMLOCK, &original);
  const rlimit low{0, original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  write("proc/self/status", "CapEff:\t00000000a80425fb");
  EXPECT_EQ(locked_memory_limit(root), 0);
  write("proc/self/status", "CapEff:\t00000000a80465fb");
  EXPECT_EQ(locked_memory_limit(root), std::nullopt);
  raise_limits();
  rlimit raised{};
  getrlimit(RLIMIT_MEMLOCK, &raised);
  EXPECT_EQ(raised.rlim_cur, original.rlim_max);
}

TEST(Ranks, OfOneMachineWithTwoNamesEachReadAHost) {
  std::vector<pb::Greeting> greetings(3);
  greetings[2].set_node_name("other");
  std::vector<int> places;
  for (const pb::Invitation& one : address_invitations(greetings, {}))
    places.push_back(static_cast<int>(one.local_rank()));
  EXPECT_THAT(places, ElementsAre(0, 1, 0));
}

}  // namespace
}  // namespace shakedown
