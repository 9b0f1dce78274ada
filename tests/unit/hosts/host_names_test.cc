// How hosts are named, and which host a name means.
#include "base/hosts/host_names.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "base/errors.h"
#include "base/hosts/hostfile.h"
#include "base/hosts/known_hosts.h"
#include "worker/agent/launch/addresses.h"

namespace shakedown {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;
using Cases = std::vector<std::pair<std::string, std::string>>;

// The answer with spaces between its names, or the complaint.
template <class Work>
std::string outcome(const Work& work) {
  try {
    return fmt::format("{}", fmt::join(work(), " "));
  } catch (const InputError& error) {
    return error.what();
  }
}

Names list(const std::string& text) {
  HostList hosts("me");
  hosts.add_list(text);
  return hosts.names();
}

std::string listed(const std::string& text) {
  return outcome([&] { return list(text); });
}

std::string filed(const std::string& text) {
  return outcome([&] {
    HostList hosts("me");
    parse_hostfile(text, "f", hosts);
    return hosts.names();
  });
}

TEST(HostNames, AreTheSameInAListAndInAFile) {
  for (const auto& [text, names] : Cases{{"gpu[08-10,7],login", "gpu08 gpu09 gpu10 gpu7 login"},
                                         {"r[1-2]n[9-10]-ib", "r1n9-ib r1n10-ib r2n9-ib r2n10-ib"},
                                         {"n[098-100],n[1-03]", "n098 n099 n100 n1 n2 n3"},
                                         {"a, b,\nc,", "a b c"},
                                         {"A.org.,a.ORG", "A.org"},
                                         {"root@n[1-2]:8,n3:4:ifhn=x", "n1 n2 n3"},
                                         {"10.0.0.[1-2]:4", "10.0.0.1 10.0.0.2"},
                                         {"fd00::1,[FD00:0::1]:4,[fd00::2]", "fd00::1 fd00::2"},
                                         {"10.0.0.1,::ffff:10.0.0.1", "10.0.0.1"},
                                         {"LocalHost:2,127.0.0.1,::1,127.0.1.1,me", "me"}}) {
    EXPECT_EQ(listed(text), names);
    EXPECT_EQ(filed(text), names);
  }
}

TEST(HostNames, RefuseWhatCannotBeOne) {
  for (const char* text :
       {"a[",       "a]",         "a[]",    "a[x]",     "a[1-]",     "a[1,,2]",
        "a[1-2-3]", "a[[1]]",     "a[3-1]", "a;b",      "a*",        "-a",
        "a..b",     ".",          "a:b",    "fd00::zz", "fd00:1:2",  "[fd00::1]8",
        "root@",    "10.0.0.256", "10.0.1", "[1-2]",    "out/hosts", "good-hosts.TXT",
        "nöde"}) {
    EXPECT_THAT(listed(text), HasSubstr("is not a host name")) << text;
    EXPECT_THAT(filed(std::string("a\n") + text), HasSubstr("f:2: ")) << text;
  }
  EXPECT_THAT(listed("n[4-1]"), HasSubstr("the range 4-1 runs backwards"));
  EXPECT_THAT(listed("n1 n2"), HasSubstr("it has a space"));
  EXPECT_THAT(listed("n1,2"), HasSubstr("\"2\" is not a host name"));
  EXPECT_THAT(listed(std::string(254, 'a')), HasSubstr("over 253 characters"));
  EXPECT_THAT(listed(" , "), HasSubstr("needs names"));
}

TEST(HostNames, HaveALimit) {
  EXPECT_EQ(list("n[1-65536],N1").size(), kMostHosts);
  for (const char* text :
       {"n[0-65536]", "n[1-65536],m", "n[0-999999999999999999]", "a[0-9999]b[0-9999]c[0-9999]"})
    EXPECT_EQ(listed(text), "a list can name at most 65,536 hosts") << text;
}

TEST(Hostfiles, AreReadAsLaunchersAndPeopleWriteThem) {
  for (const char* text : {"a\nb\n", "\ufeffa slots=8 max_slots=8\r\n\r\n# c\r\nb:4 # d",
                           "a:2 binding=map=0,3\nb", " a\tslots = 8\rb 8\ra\rA", "a\u00a0b."})
    EXPECT_EQ(filed(text), "a b") << text;
  EXPECT_EQ(filed("node1 node2\nalpha, beta"), "node1 node2 alpha beta");
  for (const auto& [text, complaint] :
       Cases{{"# none\n", "f: it names no host"},
             {"a\nNodeName=b", "f:2: \"NodeName=b\" names no host"},
             {"Hosts of rack 7\na", "f:1: \"Hosts of rack 7\" looks like a title"},
             {"\nHostname,slots\na,8", "f:2: \"Hostname,slots\" looks like a title"},
             {std::string("a\0\n\0", 4), "save the file as UTF-8"}})
    EXPECT_THAT(filed(text), HasSubstr(complaint));
}

// For each name its host, or "-". `hosts` has each one's aliases.
std::string match(const std::string& names, const std::map<std::string, Names>& hosts) {
  KnownHosts known;
  for (const auto& [host, aliases] : hosts) known.add(host, aliases);
  return outcome([&] {
    Names found = known.match(list(names));
    std::ranges::replace(found, std::string(), "-");
    return found;
  });
}

TEST(KnownHosts, TakeMoreOrLessOfADomainButNotAnother) {
  EXPECT_EQ(match("N1,n1.a,n1.a.org.,n1.b,n10", {{"n1.a", {"n1"}}}), "n1.a n1.a n1.a - -");
  EXPECT_EQ(match("n1.b", {{"n1.a", {"n1"}}}), "-");
  EXPECT_EQ(match("n1,n1.a,n1.a.org", {{"N1", {}}}), "N1 N1 N1");
  EXPECT_EQ(match("n1,n1.a", {{"n1", {}}, {"n1.a", {}}}), "n1 n1.a");
  EXPECT_EQ(match("10.0.0.2,10.0.0.1", {{"10.0.0.1", {}}, {"10", {}}}), "- 10.0.0.1");
}

TEST(KnownHosts, AreFoundByTheirAliases) {
  const std::map<std::string, Names> hosts = {
      {"a", {"vm", "172.17.0.1", "10.0.0.1", "fd00::1", "a-ib.org"}}, {"vm", {"172.17.0.1"}}};
  EXPECT_EQ(match("10.0.0.1,FD00:0::1,a-ib,vm,10.0.0.2", hosts), "a a a vm -");
  EXPECT_THAT(match("172.17.0.1", hosts), HasSubstr("it could be \"a\" or \"vm\""));
}

TEST(KnownHosts, NeverLetOneHostStandForTwo) {
  EXPECT_THAT(match("n1.a,n1.b", {{"n1", {}}}),
              AllOf(HasSubstr("\"n1\" is ambiguous"), HasSubstr("\"n1.a\" or \"n1.b\"")));
  EXPECT_THAT(match("n1", {{"n1.a", {"n1"}}, {"n1.b", {}}}), HasSubstr("\"n1.a\" or \"n1.b\""));
  EXPECT_EQ(match("n1.b,n1.a", {{"n1", {"n1.a"}}}), "- n1");
  EXPECT_EQ(match("n1.a,n1.b", {{"n1", {}}, {"n1.b", {}}}), "n1 n1.b");
  EXPECT_EQ(match("n1.ib,n1.eth", {{"n1", {"n1.eth", "n1.ib"}}}), "n1 n1");
}

TEST(KnownHosts, ListAMissingHostOnce) {
  EXPECT_THAT(KnownHosts().choose({"n1", "n1.a", "N2", "n2", "n1.b"}).missing,
              ElementsAre("n1.a", "N2", "n1.b"));
}

TEST(Aliases, AreOnlyWhatIsThisHosts) {
  std::istringstream etc_hosts(
      "127.0.0.1 localhost\n127.0.1.1 n1 n2.org n20\n10.0.0.2 n2-ib # n3\n10.0.0.20 n20\n"
      "#10.0.0.2 old\nFD00::2\tn2-v6\n");
  EXPECT_THAT(gather_aliases("n2", {"10.0.0.2", "fd00::2"}, etc_hosts),
              ElementsAre("n2", "10.0.0.2", "fd00::2", "n2.org", "n2-ib", "n2-v6"));
}

}  // namespace
}  // namespace shakedown
