//! TLS between a seed's own pods, and from other pods to a replica.

pub mod client;
mod readable;
pub mod server;

use rustls::CipherSuite;
use rustls::crypto::CryptoProvider;
use std::sync::{Arc, LazyLock};

/// The first byte of a TLS connection. No HTTP request begins with it.
pub const HANDSHAKE: u8 = 0x16;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let fastest = if has_aes_instructions() {
        CipherSuite::TLS13_AES_128_GCM_SHA256
    } else {
        CipherSuite::TLS13_CHACHA20_POLY1305_SHA256
    };
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but links statically with a plain C compiler"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != fastest);
    Arc::new(provider)
});

#[cfg(target_arch = "x86_64")]
fn has_aes_instructions() -> bool {
    is_x86_feature_detected!("aes")
}

/// A Raspberry Pi 4 has none.
#[cfg(target_arch = "aarch64")]
fn has_aes_instructions() -> bool {
    std::arch::is_aarch64_feature_detected!("aes")
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn has_aes_instructions() -> bool {
    false
}
