//! Lets a client certificate be of X.509 version 1, as `openssl x509 -req` long made them.
//!
//! rustls parses our own certificate only to compare its key with the private one, and refuses that version.
//! It skips the comparison for a key that does not tell its public half. The server still makes it.

use rustls::crypto::KeyProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};
use std::sync::Arc;

#[derive(Debug)]
pub struct AnyVersion(&'static dyn KeyProvider);

#[derive(Debug)]
struct PrivateHalf(Arc<dyn SigningKey>);

impl AnyVersion {
    pub fn around(provider: &'static dyn KeyProvider) -> &'static Self {
        Box::leak(Box::new(Self(provider)))
    }
}

impl KeyProvider for AnyVersion {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(PrivateHalf(self.0.load_private_key(key)?)))
    }
}

impl SigningKey for PrivateHalf {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
