#include "coordinator/queries/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/hosts/ip_address.h"
#include "base/text.h"

namespace shakedown {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// By their hashes, so that not even the length shows in the time.
bool equal_secrets(std::string_view given, std::string_view secret) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> one{};
  std::array<unsigned char, SHA256_DIGEST_LENGTH> other{};
  return SHA256(bytes_of(given), given.size(), one.data()) != nullptr &&
         SHA256(bytes_of(secret), secret.size(), other.data()) != nullptr &&
         CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

// Of "USER:PASSWORD" in base 64; empty if it is not that.
std::string password_of(std::string_view encoded) {
  std::vector<unsigned char> decoded(encoded.size() + 1);
  const int size =
      EVP_DecodeBlock(decoded.data(), bytes_of(encoded), static_cast<int>(encoded.size()));
  std::string both(decoded.begin(), decoded.begin() + std::max(size, 0));
  for (; encoded.ends_with('=') && !both.empty(); encoded.remove_suffix(1)) both.pop_back();
  const std::size_t colon = both.find(':');
  return colon == std::string::npos ? "" : both.substr(colon + 1);
}

Owned<BIO> open_text(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free_all};
}

int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

Owned<X509> read_certificate(const std::string& pem) {
  return {PEM_read_bio_X509(open_text(pem).get(), nullptr, no_password, nullptr), X509_free};
}

std::string name_of(X509& certificate) {
  const Owned<GENERAL_NAMES> names(static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(
                                       &certificate, NID_subject_alt_name, nullptr, nullptr)),
                                   GENERAL_NAMES_free);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    int type = 0;
    const auto* value = static_cast<const ASN1_STRING*>(
        GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names.get(), i), &type));
    if (type != GEN_DNS && type != GEN_IPADD) continue;
    const std::span bytes(ASN1_STRING_get0_data(value), ASN1_STRING_length(value));
    if (type == GEN_DNS) return {bytes.begin(), bytes.end()};
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (bytes.size() == sizeof(in_addr) || bytes.size() == sizeof(in6_addr))
      return inet_ntop(bytes.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes.data(),
                       text.data(), text.size());
  }
  std::array<char, 256> common{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(&certificate), NID_commonName, common.data(),
                            common.size());
  return common.data();
}

}  // namespace

std::string make_token() {
  std::array<unsigned char, 32> bytes{};
  check_system(getentropy(bytes.data(), bytes.size()), "getentropy");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

bool is_authorised(std::string_view header, const std::string& token) {
  if (token.empty()) return true;
  const std::size_t space = std::min(header.find(' '), header.size());
  const std::string scheme = lower_case(header.substr(0, space));
  const std::string_view given = trim(header.substr(space));
  if (scheme == "basic") return equal_secrets(password_of(given), token);
  return scheme == "bearer" && equal_secrets(given, token);
}

void require_a_token(const Endpoint& endpoint, const std::string& token) {
  if (!token.empty() || is_loopback_address(endpoint.address)) return;
  throw InputError(fmt::format(
      "{} is not loopback, so it needs a token: set SHAKEDOWN_TOKEN, or give --token-file",
      endpoint.address));
}

std::string check_tls(const Tls& tls) {
  const Owned<X509> certificate = read_certificate(tls.certificate);
  if (!certificate) throw InputError("--tls-cert: needs a certificate in PEM");
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(open_text(tls.key).get(), nullptr, no_password, nullptr),
      EVP_PKEY_free);
  if (!key) throw InputError("--tls-key: needs a private key in PEM, without a passphrase");
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    throw InputError("--tls-key: this is not the key of --tls-cert");
  return name_of(*certificate);
}

bool is_certificate(const std::string& pem) { return read_certificate(pem) != nullptr; }

bool is_trusted(const std::string& chain, const std::string& trusted) {
  const Owned<X509_STORE> store(X509_STORE_new(), X509_STORE_free);
  const Owned<BIO> text = open_text(trusted);
  while (const Owned<X509> one{PEM_read_bio_X509(text.get(), nullptr, no_password, nullptr),
                               X509_free})
    X509_STORE_add_cert(store.get(), one.get());
  const Owned<X509> certificate = read_certificate(chain);
  const Owned<X509_STORE_CTX> check(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  const bool valid =
      X509_STORE_CTX_init(check.get(), store.get(), certificate.get(), nullptr) == 1 &&
      X509_verify_cert(check.get()) == 1;
  ERR_clear_error();
  return valid;
}

}  // namespace shakedown
