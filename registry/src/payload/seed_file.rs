//! `seed.json`: what the chunks beside it must be.

use crate::digest::Digest;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct SeedFile {
    pub format: u64,
    /// Of the joined chunks.
    #[serde(with = "bare_hex")]
    pub sha256: Digest,
    pub size: u64,
    /// Of `index.json`.
    pub index: Digest,
    pub chunks: Vec<ChunkRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ChunkRecord {
    pub size: u64,
    #[serde(with = "bare_hex")]
    pub sha256: Digest,
}

impl SeedFile {
    pub const NAME: &str = "seed.json";
    pub const FORMAT: u64 = 1;

    /// That of a payload which leaves out some blobs.
    pub const DELTA_FORMAT: u64 = 2;

    /// That of a delta which has patches of format 2 for some of them. With patches of format 1, it is 3.
    pub const PATCH_FORMAT: u64 = 4;

    /// Refuses a delta.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::parse_up_to(bytes, Self::FORMAT)
    }

    pub fn parse_up_to(bytes: &[u8], newest_format: u64) -> Result<Self> {
        // A later format may lack our fields, so its number is read on its own.
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let malformed = |cause: serde_json::Error| Error::malformed(Self::NAME, &cause);
        match serde_json::from_slice::<Versioned>(bytes).map_err(malformed)?.format {
            format if (Self::FORMAT..=newest_format).contains(&format) => {
                serde_json::from_slice(bytes).map_err(malformed)
            }
            other => Err(Error::UnknownFormat(other)),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.push(b'\n');
        bytes
    }
}

mod bare_hex {
    use crate::digest::Digest;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(digest.hex())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
        Digest::from_checksum(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
