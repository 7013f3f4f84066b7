//! Content digests, and the one hashing reader that verifies everything.

use crate::{Error, Result};
use serde::{Deserialize, Serialize, Serializer};
use sha2::Digest as _;
use std::io::{self, Read};
use std::sync::Arc;
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Sha256,
    Sha512,
}

impl Algorithm {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }
}

/// `sha256:HEX` or `sha512:HEX`, in lower case. Its parts are safe to use as file names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest {
    /// Sorts as the text does. With it, a search among thousands of digests rarely has to read their texts.
    sort_key: u64,
    text: Arc<String>,
}

const PREFIX_LEN: usize = "sha256:".len();
/// A sort key is the first eight digits, whose ASCII leaves this bit free.
const SHA512_BIT: u64 = 1 << 63;

impl Digest {
    fn new(algorithm: Algorithm, text: &str) -> Self {
        let digits = text.as_bytes()[PREFIX_LEN..].first_chunk().map_or(0, |digits| u64::from_be_bytes(*digits));
        let sort_key = if algorithm == Algorithm::Sha512 { SHA512_BIT | digits } else { digits };
        Self { sort_key, text: Arc::new(text.into()) }
    }

    /// The sha256 of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::with(Algorithm::Sha256, bytes)
    }

    pub fn with(algorithm: Algorithm, bytes: &[u8]) -> Self {
        let mut hasher = Hasher::new(algorithm);
        hasher.update(bytes);
        hasher.finish()
    }

    /// A sha256 as people pass it: bare or prefixed, in either case.
    pub fn from_checksum(text: &str) -> Result<Self> {
        let hex = text.trim_ascii().to_ascii_lowercase();
        format!("sha256:{}", hex.strip_prefix("sha256:").unwrap_or(&hex)).parse().map_err(|_| Error::Invalid {
            what: "sha256",
            text: text.into(),
            rule: "expected 64 hexadecimal digits",
        })
    }

    pub fn algorithm(&self) -> Algorithm {
        if self.sort_key & SHA512_BIT == 0 { Algorithm::Sha256 } else { Algorithm::Sha512 }
    }

    pub fn hex(&self) -> &str {
        &self.text[PREFIX_LEN..]
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Where an OCI layout keeps this blob.
    pub fn layout_path(&self) -> String {
        format!("blobs/{}/{}", self.algorithm().name(), self.hex())
    }

    /// The inverse of [`Self::layout_path`].
    pub fn from_layout_path(path: &str) -> Option<Self> {
        let (algorithm, hex) = path.strip_prefix("blobs/")?.split_once('/')?;
        format!("{algorithm}:{hex}").parse().ok()
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':') {
            Some(("sha256", hex)) if hex.len() == 64 && is_hex(hex) => Ok(Self::new(Algorithm::Sha256, text)),
            Some(("sha512", hex)) if hex.len() == 128 && is_hex(hex) => Ok(Self::new(Algorithm::Sha512, text)),
            _ => Err(Error::Invalid {
                what: "digest",
                text: text.into(),
                rule: "expected sha256: and 64, or sha512: and 128 lower-case hexadecimal digits",
            }),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[derive(Clone)]
pub enum Hasher {
    Sha256(sha2::Sha256),
    Sha512(sha2::Sha512),
    #[cfg(feature = "ring")]
    RingSha256(ring::digest::Context),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            #[cfg(all(feature = "ring", target_arch = "x86_64"))]
            Algorithm::Sha256 if !is_x86_feature_detected!("sha") => {
                Self::RingSha256(ring::digest::Context::new(&ring::digest::SHA256))
            }
            Algorithm::Sha256 => Self::Sha256(sha2::Sha256::new()),
            Algorithm::Sha512 => Self::Sha512(sha2::Sha512::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(state) => state.update(bytes),
            Self::Sha512(state) => state.update(bytes),
            #[cfg(feature = "ring")]
            Self::RingSha256(state) => state.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        let (algorithm, sum) = match self {
            Self::Sha256(state) => (Algorithm::Sha256, state.finalize().to_vec()),
            Self::Sha512(state) => (Algorithm::Sha512, state.finalize().to_vec()),
            #[cfg(feature = "ring")]
            Self::RingSha256(state) => (Algorithm::Sha256, state.finish().as_ref().to_vec()),
        };
        let mut text = format!("{}:", algorithm.name());
        let nibbles = sum.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        text.extend(nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)));
        Digest::new(algorithm, &text)
    }
}

/// Hashes whatever is read through it.
pub struct HashingReader<R> {
    inner: R,
    hasher: Hasher,
}

impl<R: Read> HashingReader<R> {
    pub fn new(inner: R, algorithm: Algorithm) -> Self {
        Self { inner, hasher: Hasher::new(algorithm) }
    }

    /// The digest of what has been read.
    pub fn finish(self) -> Digest {
        self.hasher.finish()
    }

    /// Reads the rest, and gives the digest of the whole.
    pub fn drain(mut self) -> io::Result<Digest> {
        let mut buffer = vec![0; 64 << 10];
        while self.read(&mut buffer)? > 0 {}
        Ok(self.finish())
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn hashes_match_the_published_vectors() {
        assert_eq!(Digest::of(b"abc").hex(), ABC);
        assert!(Digest::with(Algorithm::Sha512, b"abc").as_str().starts_with("sha512:ddaf35a193617abacc417349ae2041"));
        assert_eq!(HashingReader::new(&b"abc"[..], Algorithm::Sha256).drain().unwrap().hex(), ABC);
    }

    #[cfg(feature = "ring")]
    #[test]
    fn the_cli_and_the_injector_hash_alike_wherever_the_input_is_cut() {
        let bytes: Vec<u8> = (0..=u8::MAX).collect();
        for (length, step) in (0..=bytes.len()).flat_map(|length| [1, 63, 64, 65, 256].map(|step| (length, step))) {
            let ring = Hasher::RingSha256(ring::digest::Context::new(&ring::digest::SHA256));
            let [cli, injector] = [ring, Hasher::Sha256(sha2::Sha256::new())].map(|mut hasher| {
                bytes[..length].chunks(step).for_each(|piece| hasher.update(piece));
                hasher.finish()
            });
            assert_eq!(cli, injector, "{length} bytes, {step} at a time");
        }
    }

    /// A payload's checksum depends on this order.
    #[test]
    fn digests_sort_as_their_texts_do() {
        let mut digests: Vec<Digest> = Vec::new();
        for number in 0..=u8::MAX {
            digests.extend(Algorithm::ALL.map(|algorithm| Digest::with(algorithm, &[number])));
            digests.push(format!("sha256:{:064x}", u8::MAX - number).parse().unwrap());
        }
        digests.sort();
        assert!(digests.is_sorted_by_key(Digest::as_str));
        assert!(digests.iter().all(|digest| digest.as_str().starts_with(digest.algorithm().name())));
    }

    #[test]
    fn only_canonical_digests_parse() {
        let upper = format!("sha256:{}", ABC.to_uppercase());
        for bad in ["", ABC, "sha256:", "sha256:../../etc/passwd", &upper, &format!("sha512:{ABC}"), "md5:00"] {
            assert!(bad.parse::<Digest>().is_err(), "{bad}");
        }
    }

    #[test]
    fn checksums_are_taken_as_people_paste_them() {
        for text in [ABC.to_owned(), format!("sha256:{ABC}"), format!(" {}\r\n", ABC.to_uppercase())] {
            assert_eq!(Digest::from_checksum(&text).unwrap().hex(), ABC);
        }
        assert!(Digest::from_checksum(&ABC[1..]).is_err());
    }
}
