//! The probe image: a program that exits with 0. A node that can run it can reach the seed.

use crate::Result;
use crate::digest::Digest;
use crate::index::Entry;
use crate::manifest::{OCI_CONFIG, OCI_INDEX, OCI_LAYER, OCI_MANIFEST, write_manifest};
use crate::name::{ImageName, Reference, Tag};
use crate::store::Store;

/// `.invalid` is reserved, so no real image has this name.
pub const REPOSITORY: &str = "ociseed.invalid/probe";
pub const IMAGE: &str = "ociseed.invalid/probe:1";

/// Whether a catalog holds the probe image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    Absent,
    Present,
    /// Also under this tag, which tells one seed from another on the same port.
    Tagged(Tag),
}

struct Machine {
    architecture: &'static str,
    elf_machine: u8,
    /// `exit(0)`.
    code: &'static [u8],
}

const MACHINES: [Machine; 2] = [
    // mov eax, 60; xor edi, edi; syscall
    Machine { architecture: "amd64", elf_machine: 62, code: b"\xb8\x3c\0\0\0\x31\xff\x0f\x05" },
    // mov x0, #0; mov x8, #93; svc #0
    Machine { architecture: "arm64", elf_machine: 183, code: b"\0\0\x80\xd2\xa8\x0b\x80\xd2\x01\0\0\xd4" },
];

/// Adds the image to `store`. It has the same digest every time, so a node ends up with one copy at most.
pub(crate) fn add_to(store: &mut Store, probe: &Probe) -> Result<Vec<Entry>> {
    let name = ImageName::full(IMAGE)?;
    let names = match probe {
        Probe::Absent => return Ok(Vec::new()),
        Probe::Present => vec![name],
        Probe::Tagged(tag) => vec![ImageName { reference: Reference::Tag(tag.clone()), ..name.clone() }, name],
    };
    let children = MACHINES.map(|machine| {
        let platform = format!(r#""architecture":"{}","os":"linux""#, machine.architecture);
        let layer = layer(&program(&machine));
        let config = format!(
            r#"{{{platform},"config":{{"User":"65532:65532","Entrypoint":["/probe"]}},"rootfs":{{"type":"layers","diff_ids":["{}"]}}}}"#,
            Digest::of(&layer)
        );
        let manifest = write_manifest(&store.insert(OCI_CONFIG, config.into()), &[&store.insert(OCI_LAYER, layer)]);
        let manifest = store.insert(OCI_MANIFEST, manifest);
        let (digest, size) = (manifest.digest, manifest.size);
        format!(r#"{{"mediaType":"{OCI_MANIFEST}","digest":"{digest}","size":{size},"platform":{{{platform}}}}}"#)
    });
    let [amd64, arm64] = children;
    let index = format!(r#"{{"schemaVersion":2,"mediaType":"{OCI_INDEX}","manifests":[{amd64},{arm64}]}}"#);
    let descriptor = store.insert(OCI_INDEX, index.into());
    Ok(names
        .into_iter()
        .map(|name| Entry { descriptor: descriptor.clone(), name: Some(name), is_alias: false })
        .collect())
}

/// A static ELF executable with one segment: its own headers, then the code.
fn program(machine: &Machine) -> Vec<u8> {
    const BASE: u64 = 0x40_0000;
    const HEADERS: u64 = 64 + 56;
    let size = HEADERS + machine.code.len() as u64;
    let words: [u64; 15] = [
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), // 64 bits, little-endian
        0,                                             // padding
        u64::from_le_bytes([2, 0, machine.elf_machine, 0, 1, 0, 0, 0]), // an executable for this machine
        BASE + HEADERS,                                // entry point
        64,                                            // where the program header is
        0,                                             // no sections
        u64::from_le_bytes([0, 0, 0, 0, 64, 0, 56, 0]), // the sizes of the two headers
        1,                                             // one program header
        u64::from_le_bytes([1, 0, 0, 0, 5, 0, 0, 0]),  // load, readable and executable
        0,                                             // from the start of the file
        BASE,                                          // virtual address
        BASE,                                          // physical address
        size,                                          // in the file
        size,                                          // in memory
        0x1_0000,                                      // aligned for pages of up to 64 KiB
    ];
    words.iter().flat_map(|word| word.to_le_bytes()).chain(machine.code.iter().copied()).collect()
}

fn layer(program: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.as_old_mut().name[..5].copy_from_slice(b"probe");
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o555);
    header.set_size(program.len() as u64);
    header.set_cksum();
    let mut layer = [header.as_bytes(), program].concat();
    // The program's block, and the two empty ones that end an archive.
    layer.resize(4 * 512, 0);
    layer
}
