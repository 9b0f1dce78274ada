#include "worker/agent/launch/addresses.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <sstream>

#include "base/errors.h"
#include "base/hosts/hostfile.h"
#include "base/hosts/ip_address.h"
#include "base/hosts/socket_address.h"
#include "base/text.h"
#include "cli/flags/network_options.h"
#include "cli/launch/rendezvous.h"
#include "worker/agent/launch/greeting.h"
#include "worker/agent/replicas/child.h"

namespace shakedown {
namespace {

// The text that `read` gives, or its error.
template <class Read>
std::string text_or_error(const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    return error.what();
  }
}

Arguments with_address(const std::string& flag, const std::string& text) {
  Arguments arguments;
  for (const Flag& one : client_flags()) arguments.declared[one.name] = {};
  arguments.declared[flag] = {{text}, "--" + flag};
  return arguments;
}

std::string as_coordinator(const std::string& text) {
  return text_or_error([&] {
    const pb::Invitation read = read_coordinator(with_address("coordinator", text));
    return join_host_and_port(read.address(), static_cast<int>(read.port()));
  });
}

// Without a token.
std::string as_listener(const std::string& text) {
  return text_or_error([&] {
    const Endpoint read = read_endpoint(with_address("web", text), "web", 9).value_or(Endpoint{});
    require_a_token(read, "");
    return url_of(read, {});
  });
}

std::string as_rendezvous(const std::string& text, const std::string& token = "secret") {
  return text_or_error([&] {
    const pb::Invitation read = parse_rendezvous(text, "job", token, {}).server;
    return join_host_and_port(read.address(), static_cast<int>(read.port()));
  });
}

TEST(Endpoints, TakeBothFamiliesInEverySpelling) {
  for (const auto& [text, read] : {std::pair{"[::1]:80", "[::1]:80"},
                                   {"::1", "[::1]:7470"},
                                   {"[::1]", "[::1]:7470"},
                                   {"[FD00:0:0::01]:80", "[fd00::1]:80"},
                                   {"fd00::1:80", "[fd00::1:80]:7470"},
                                   {"[::ffff:10.0.0.1]:80", "10.0.0.1:80"},
                                   {"[10.0.0.1]:80", "10.0.0.1:80"},
                                   {"[::]:80", "127.0.0.1:80"},
                                   {"80", "127.0.0.1:80"},
                                   {"abcd:80", "abcd:80"},
                                   {"head", "head:7470"}})
    EXPECT_EQ(as_coordinator(text), read);
  EXPECT_EQ(as_listener("[0:0:0:0:0:0:0:1]:80"), "http://[::1]:80/");
  EXPECT_EQ(as_listener("::1"), "http://[::1]:9/");
  EXPECT_EQ(as_listener("[::ffff:127.0.0.1]:80"), "http://127.0.0.1:80/");
  EXPECT_EQ(target_of(Endpoint{"::", 80}), host_name() + ":80");
  EXPECT_EQ(as_rendezvous("[FD00::1]:80"), "[fd00::1]:80");
  EXPECT_EQ(as_rendezvous("[::1]:80", ""), "[::1]:80");
}

TEST(Endpoints, SayWhatIsWrong) {
  using testing::HasSubstr;
  for (const char* text : {"[::1", "[::1]80", "[]:80", "[head]:80", "a:b:80", "::1]:80",
                           "1:2:3:4:5:6:7:8:80", "[fd00::1%eth0]:80"}) {
    for (const std::string& error : {as_coordinator(text), as_listener(text), as_rendezvous(text)})
      EXPECT_THAT(error, HasSubstr("as in [fd00::1]:7470")) << text;
  }
  for (const char* text : {"[fe80::1]:80", "[fe80::1%eth0]:80", "FE80::1"})
    EXPECT_THAT(as_coordinator(text), HasSubstr("is link-local")) << text;
  for (const char* text : {"[::1]:", "[::1]:65536", "[::1]:http"})
    EXPECT_THAT(as_coordinator(text), HasSubstr("--coordinator: needs")) << text;
  EXPECT_THAT(as_listener("::1:7470"), HasSubstr("with a port, write [ADDRESS]:PORT"));
  EXPECT_THAT(as_listener("[2001:db8::1]:80"), HasSubstr("2001:db8::1 is not an address of"));
  EXPECT_THAT(as_rendezvous("fd00::1:7472"), HasSubstr("needs a port"));
}

TEST(Endpoints, NeedATokenUnlessTheyAreLoopback) {
  using testing::HasSubstr;
  for (const char* text : {"::", "[::]:80", "[0::0]:80", "[::ffff:0.0.0.0]:80", "[::0.0.0.0]:80"})
    EXPECT_THAT(as_listener(text), HasSubstr("needs a token")) << text;
  for (const char* text : {"[::]:80", "[::ffff:10.0.0.1]:80", "[::127.0.0.1]:80", "[::11]:80",
                           "[1::1]:80", "[7f00::1]:80", "127.example.org:80"})
    EXPECT_THAT(as_rendezvous(text, ""), HasSubstr("needs a token")) << text;
}

TEST(Addresses, ShareAPrefixOnlyWithinAFamily) {
  EXPECT_TRUE(share_a_prefix("10.0.1.1", "10.0.0.2", 23));
  EXPECT_FALSE(share_a_prefix("10.0.1.1", "10.0.0.2", 24));
  EXPECT_TRUE(share_a_prefix("fd00::2", "fd00::3", 127));
  EXPECT_FALSE(share_a_prefix("fd00::2", "fd00::3", 128));
  EXPECT_FALSE(share_a_prefix("10.0.0.1", "::1", 0));
}

// Its addresses have spaces between them, and the prefixes /24 and /64.
pb::Greeting rank_with(const std::string& host, const std::string& addresses,
                       const std::string& reached_at = "") {
  pb::Greeting made;
  made.set_host(host);
  made.set_reached_at(reached_at);
  for (const std::string& address : split_on(' ', addresses)) {
    pb::Greeting::Interface& interface = *made.add_interfaces();
    interface.set_address(address);
    interface.set_prefix_length(is_ipv6_address(address) ? 64 : 24);
  }
  return made;
}

std::string chosen_for(const std::string& first, const std::string& second) {
  return choose_coordinator_address({rank_with("a", first), rank_with("b", second)});
}

TEST(Addresses, PreferLoopbackThenTheSharedSubnetAndNeverABridgeThatEveryHostHas) {
  const pb::Greeting first = rank_with("a", "172.17.0.1 192.168.1.1 10.0.0.1");
  EXPECT_EQ(choose_coordinator_address({first, first}), "127.0.0.1");
  EXPECT_EQ(choose_coordinator_address({first, rank_with("b", "172.17.0.1 10.0.0.2")}), "10.0.0.1");
  EXPECT_THROW(chosen_for("172.17.0.1", "172.17.0.1"), std::runtime_error);
  EXPECT_EQ(chosen_for("fd17::1 fd01::1 fd00::1", "fd17::1 fd00::2"), "fd00::1");
  EXPECT_THROW(chosen_for("fd17::1", "fd17::1"), std::runtime_error);
}

TEST(Addresses, AreIpv6OnlyWhereIpv4WouldLeaveOutARank) {
  EXPECT_EQ(chosen_for("10.0.0.1 fd00::1", "10.0.0.2 fd00::2"), "10.0.0.1");
  EXPECT_EQ(chosen_for("10.0.0.1 fd00::1", "10.0.9.2 fd00::2"), "10.0.0.1");
  EXPECT_EQ(chosen_for("10.0.0.1 fd00::1", "10.0.0.2"), "10.0.0.1");
  EXPECT_EQ(chosen_for("10.0.0.1 fd00::1", "fd00::2"), "fd00::1");
  EXPECT_EQ(chosen_for("172.17.0.1 fd00::1", "172.17.0.1 fd09::2"), "fd00::1");
  EXPECT_EQ(chosen_for("169.254.1.1 fd00::1", "169.254.2.1 fd00::2"), "fd00::1");
  pb::Greeting absent;
  absent.set_absent(true);
  EXPECT_EQ(choose_coordinator_address(
                {rank_with("a", "10.0.0.1 fd00::1"), absent, rank_with("c", "10.0.0.3 fd00::3")}),
            "10.0.0.1");
}

TEST(Addresses, FollowTheWayByWhichTheRanksCame) {
  const pb::Greeting first = rank_with("a", "10.0.0.1 fd00::1");
  const pb::Greeting by_ipv4 = rank_with("b", "10.0.0.2 fd00::2", "10.0.0.1");
  const pb::Greeting by_ipv6 = rank_with("c", "10.0.0.3 fd00::3", "fd00::1");
  EXPECT_EQ(choose_coordinator_address({first, by_ipv4}), "10.0.0.1");
  EXPECT_EQ(choose_coordinator_address({first, by_ipv6}), "fd00::1");
  EXPECT_EQ(choose_coordinator_address({first, by_ipv4, rank_with("d", "fd00::4", "fd00::1")}),
            "fd00::1");
  EXPECT_EQ(choose_coordinator_address({first, by_ipv6, rank_with("d", "10.0.0.4", "10.0.0.1")}),
            "10.0.0.1");
  EXPECT_EQ(address_near(rank_with("b", "10.0.0.2 fd01::2 fd00::2"), "fd00::1"), "fd00::2");
  EXPECT_EQ(address_near(by_ipv4, "fd09::1"), "fd00::2");
  EXPECT_EQ(address_near(by_ipv4, "::1"), "");
}

TEST(Addresses, OfANameAreTriedInTheirOrder) {
  const auto listen_at = [](const std::string& address, int port) {
    const SocketAddress own(address, port);
    FileDescriptor door = own.open(SOCK_STREAM);
    const bool listens = bind(door.get(), own.get(), own.size()) == 0 && listen(door.get(), 9) == 0;
    return listens ? std::move(door) : FileDescriptor();
  };
  const FileDescriptor six = listen_at("::1", 0);
  if (!six) GTEST_SKIP() << "this host has no IPv6";
  const int port = SocketAddress::of(six).port();
  EXPECT_EQ(first_that_accepts({"127.0.0.66", "::1"}, port), 1);
  EXPECT_EQ(first_that_accepts({"127.0.0.66"}, port), std::nullopt);
  const FileDescriptor four = listen_at("127.0.0.66", port);
  EXPECT_EQ(first_that_accepts({"127.0.0.66", "::1"}, port), 0);
  EXPECT_TRUE(reach_test("::1", port));
  EXPECT_EQ(own_address_towards("::1"), "127.0.0.1");
}

TEST(Addresses, KeepNcclToTheInterfaceOfARunOverIpv6) {
  const std::vector<pb::Greeting::Interface> own = local_interfaces();
  if (own.empty() || !is_ipv6_address(own.back().address()) ||
      std::filesystem::exists("/etc/nccl.conf"))
    GTEST_SKIP() << "this host has no IPv6 address, or has settings of its own";
  const std::string& address = own.back().address();
  const auto settings = [](const std::string& at, const Environment& users) {
    Environment made = environment_for({}, {}, at, users);
    return made["NCCL_SOCKET_IFNAME"] + " " + made["NCCL_SOCKET_FAMILY"];
  };
  EXPECT_EQ(settings(address, {}), "=" + interface_with(address) + " AF_INET6");
  EXPECT_EQ(settings(address, {{"NCCL_SOCKET_IFNAME", "ib"}}), "ib ");
  EXPECT_EQ(settings(address, {{"NCCL_SOCKET_FAMILY", "AF_INET"}}), " AF_INET");
  EXPECT_EQ(settings("10.0.0.1", {}), " ");
}

TEST(HostNames, TakeRangesAndLinesOfIpv6Addresses) {
  HostList hosts("me");
  parse_hostfile("fd00::[1-2,10] slots=8\nabcd::a abcd::b\nroot@[FD00:0::2]:8\n", "f", hosts);
  EXPECT_THAT(hosts.names(),
              testing::ElementsAre("fd00::1", "fd00::2", "fd00::10", "abcd::a", "abcd::b"));
  EXPECT_THROW(hosts.add("node:[1-2]"), InputError);
}

TEST(Aliases, KnowAnAddressInAnySpelling) {
  std::istringstream etc_hosts("FD00:0:0::0002 n2-v6\n::1 localhost n2.org\nfd00::20 n20\n");
  EXPECT_THAT(gather_aliases("n2", {"fd00::2"}, etc_hosts),
              testing::ElementsAre("n2", "fd00::2", "n2-v6", "n2.org"));
}

}  // namespace
}  // namespace shakedown
