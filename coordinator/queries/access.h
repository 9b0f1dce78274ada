// Where a coordinator listens, and whom it lets in.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace shakedown {

struct Endpoint {
  std::string address;  // IPv4 or IPv6, in numbers.
  int port = 0;         // Any free one.
};

// Both as PEM.
struct Tls {
  std::string certificate;  // With its chain.
  std::string key;
};

struct Access {
  std::string token;  // Empty for none, which only loopback allows.
  std::optional<Tls> tls;
};

// 256 random bits, in hexadecimal.
std::string make_token();

// Whether the value of an Authorization header holds the token, as "Bearer TOKEN" or as the
// password of "Basic". Its time says nothing of the token. Without a token, anything does.
bool is_authorised(std::string_view header, const std::string& token);

// Throws InputError if the endpoint is not on loopback and there is no token.
void require_a_token(const Endpoint& endpoint, const std::string& token);

// A name that the certificate is for. Throws InputError unless it and the key are a pair.
std::string check_tls(const Tls& tls);
bool is_certificate(const std::string& pem);
// Whether the first certificate of `chain` is valid now, and leads to a root among `trusted`.
bool is_trusted(const std::string& chain, const std::string& trusted);

}  // namespace shakedown
