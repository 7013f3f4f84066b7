//! Brings rustls to take what kubectl and Docker take. kube and the registry client both use it.

mod client_keys;
pub mod self_signed;

use rustls::crypto::{CryptoProvider, ring::kx_group};
use rustls::pki_types::CertificateDer;
use std::sync::{Arc, LazyLock};

/// An authority whose public key is all zeros, which is no point of its curve, so nothing can be signed by it.
const NOBODY: &[u8] = include_bytes!("nobody.pem");

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but links statically with a plain C compiler"
        )]
        let ring = rustls::crypto::ring::default_provider();
        // A server takes the first that it knows. P-384, the default, costs both ends milliseconds a connection.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        CryptoProvider { kx_groups, key_provider: client_keys::AnyVersion::around(ring.key_provider), ..ring }.into()
    });
    PROVIDER.clone()
}

pub fn machine_authorities() -> &'static [CertificateDer<'static>] {
    static AUTHORITIES: LazyLock<Vec<CertificateDer>> =
        LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
    &AUTHORITIES
}

/// On a machine without authorities, kube fails even where it needs none. This gives
/// such a machine one that vouches for nothing. Keep the file for as long as kube may start.
///
/// # Safety
///
/// It sets an environment variable, so there must be no other thread.
#[cfg(target_os = "linux")]
pub unsafe fn stand_in_for_absent_authorities() -> Option<std::os::fd::OwnedFd> {
    use rustix::fs::{MemfdFlags, memfd_create};
    use std::os::fd::AsRawFd;
    if !machine_authorities().is_empty() {
        return None;
    }
    // Credential plugins inherit the variable, so they inherit the descriptor too.
    let file = memfd_create("authorities", MemfdFlags::empty()).ok()?;
    rustix::io::write(&file, NOBODY).ok()?;
    // SAFETY: the caller's promise.
    unsafe { std::env::set_var("SSL_CERT_FILE", format!("/proc/self/fd/{}", file.as_raw_fd())) };
    Some(file)
}
