//! A seed's certificate authority and its replicas' key, and the Secret that holds them. No I/O.

use crate::model::{Component, Result, Seed, SeedSpec};
use crate::pods::{Draft, Mount, ObjectSettings};
use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{KeyToPath, Secret, SecretVolumeSource};
use ociseed_kube::{Key, Kind, Object};
use ociseed_registry::digest::Digest;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, date_time_ymd,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::collections::BTreeMap;

const SUFFIX: &str = "-tls";
pub const AUTHORITY_FILE: &str = "ca.crt";
const AUTHORITY_KEY_FILE: &str = "ca.key";
/// The certificate and its key are one file, so that a replica never reads the one without the other.
const REPLICA_FILE: &str = "replica.pem";
const FOLDER: &str = "/seed/tls";

/// All are PEM.
#[derive(Clone)]
pub struct Keys {
    pub authority: String,
    authority_key: String,
    replica: String,
    /// The digest of the replicas' certificate, by which relays know it.
    pub certificate: Digest,
}

impl Keys {
    pub fn new(seed: &Seed) -> Result<Self> {
        let key = KeyPair::generate().context("cannot make a key")?;
        let authority = authority(seed).self_signed(&key).context("cannot make the seed's authority")?;
        Self::issued_by(seed, authority.pem(), &key)
    }

    /// With a new key for the replicas, and the same authority.
    pub fn renewed(&self, seed: &Seed) -> Result<Self> {
        let key = KeyPair::from_pem(&self.authority_key).context("cannot read the key of the seed's authority")?;
        Self::issued_by(seed, self.authority.clone(), &key)
    }

    fn issued_by(seed: &Seed, authority_pem: String, authority_key: &KeyPair) -> Result<Self> {
        let key = KeyPair::generate().context("cannot make a key")?;
        let issuer = Issuer::new(authority(seed), authority_key);
        let certificate = replica(seed)?.signed_by(&key, &issuer).context("cannot make the replicas' certificate")?;
        Ok(Self {
            authority: authority_pem,
            authority_key: authority_key.serialize_pem(),
            replica: certificate.pem() + &key.serialize_pem(),
            certificate: Digest::of(certificate.der()),
        })
    }

    /// `None` if some part is missing or damaged.
    pub fn in_secret(secret: &Secret) -> Option<Self> {
        Self::of_files(|name| String::from_utf8(secret.data.as_ref()?.get(name)?.0.clone()).ok())
    }

    /// Reads what [`Self::to_json`] has written for the same seed. The certificate of another has other names.
    pub fn from_json(json: &str, seed: &Seed) -> Option<Self> {
        let files: BTreeMap<String, String> = serde_json::from_str(json).ok()?;
        if files.get("seed") != Some(&seed.to_string()) {
            return None;
        }
        Self::of_files(|name| files.get(name).cloned())
    }

    pub fn to_json(&self, seed: &Seed) -> String {
        let mut json = serde_json::json!(self.files());
        json["seed"] = seed.to_string().into();
        format!("{json:#}\n")
    }

    fn files(&self) -> BTreeMap<&str, &str> {
        let files = [
            (AUTHORITY_FILE, &self.authority),
            (AUTHORITY_KEY_FILE, &self.authority_key),
            (REPLICA_FILE, &self.replica),
        ];
        files.map(|(name, text)| (name, text.as_str())).into()
    }

    fn of_files(file: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let authority = file(AUTHORITY_FILE)?;
        let authority_key = file(AUTHORITY_KEY_FILE)?;
        let replica = file(REPLICA_FILE)?;
        CertificateDer::from_pem_slice(authority.as_bytes()).ok()?;
        KeyPair::from_pem(&authority_key).ok()?;
        let certificate = Digest::of(&CertificateDer::from_pem_slice(replica.as_bytes()).ok()?);
        Some(Self { authority, authority_key, replica, certificate })
    }
}

/// Nobody may be there to renew a certificate, and a node without a battery starts in 1970.
fn valid_for_ever(mut params: CertificateParams, common_name: &str) -> CertificateParams {
    params.not_before = date_time_ymd(1970, 1, 1);
    params.not_after = date_time_ymd(9999, 12, 31);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "ociseed");
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// A renewal signs with these again, so the name must stay as it is in every release.
fn authority(seed: &Seed) -> CertificateParams {
    let mut params = valid_for_ever(CertificateParams::default(), "authority");
    params.distinguished_name.push(DnType::OrganizationalUnitName, &seed.namespace);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// For the Service's names, and for a node's loopback.
fn replica(seed: &Seed) -> Result<CertificateParams> {
    let mut names = vec![seed.name.clone(), "127.0.0.1".into()];
    names.extend(host_names(seed));
    let params = CertificateParams::new(names).context("cannot name the seed in a certificate")?;
    let mut params = valid_for_ever(params, "replica");
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Those by which a pod of any namespace reaches the seed.
pub fn host_names(seed: &Seed) -> [String; 3] {
    ["", ".svc", ".svc.cluster.local"].map(|domain| format!("{}.{}{domain}", seed.name, seed.namespace))
}

pub fn key(seed: &Seed) -> Key {
    Key::new(Kind::Secret, format!("{}{SUFFIX}", seed.name))
}

/// With no `keys` it has only its metadata, which is all that `status` reads of a Secret.
pub fn object(spec: &SeedSpec, keys: Option<&Keys>) -> Object {
    let metadata = ObjectSettings::of(spec).metadata(SUFFIX, Component::Access);
    let data =
        keys.map(|keys| keys.files().into_iter().map(|(name, text)| (name.into(), ByteString(text.into()))).collect());
    Object::from(&Secret { metadata, data, ..Default::default() })
}

/// For a replica. No pod gets the authority's key.
pub fn mount(pod: &mut Draft, seed: &Seed) {
    let items = Some(vec![KeyToPath { key: REPLICA_FILE.into(), path: REPLICA_FILE.into(), mode: None }]);
    let source = SecretVolumeSource { secret_name: Some(key(seed).name), items, ..Default::default() };
    pod.mount("tls", FOLDER, Mount::ReadOnly, |volume| volume.secret = Some(source));
    pod.container.args.get_or_insert_default().push(format!("--key={FOLDER}/{REPLICA_FILE}"));
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;
    use std::time::Duration;

    const YEAR: u64 = 365 * 86_400;

    fn is_trusted(authority: &str, keys: &Keys, host: &str, years_since_1970: u64) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), ociseed_net::tls::provider());
        let certificate = CertificateDer::from_pem_slice(keys.replica.as_bytes()).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(years_since_1970 * YEAR));
        verifier.build().unwrap().verify_server_cert(&certificate, &[], &host.try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn a_renewed_key_holds_under_the_first_authority_at_any_time() {
        let seed = Seed { name: "seed".into(), namespace: "site".into(), ..Seed::default() };
        let first = Keys::new(&seed).unwrap();
        let renewed = first.renewed(&seed).unwrap();
        assert_ne!(renewed.certificate, first.certificate);
        assert_eq!(renewed.authority, first.authority);
        for years in [0, 57, 70, 8000] {
            assert!(is_trusted(&first.authority, &first, "127.0.0.1", years));
            assert!(is_trusted(&first.authority, &renewed, "seed.site.svc", years));
        }
        assert!(!is_trusted(&first.authority, &renewed, "seed.other.svc", 57));
        assert!(!is_trusted(&Keys::new(&seed).unwrap().authority, &renewed, "seed.site.svc", 57));
    }
}
