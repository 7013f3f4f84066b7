//! An archive that was split into numbered files for small media. The parts are read in place, as one file.
//!
//! Zarf writes `X.part000` with a description and the data from `X.part001` on. Hauler and `split -d` write `X.001`
//! and so on, and an earlier Hauler wrote `haul_0.tar.zst`.

use super::archive;
use super::tree::Tree;
use crate::compression::Compression;
use crate::extent::Extent;
use anyhow::{Result, bail};
use ociseed_base::Problem;
use ociseed_registry::digest::{Algorithm, Digest, HashingReader};
use serde::Deserialize;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

/// What the names of one archive's parts have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    before: String,
    digits: usize,
    after: String,
}

/// Zarf's releases differ in the case of the first letter.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ZarfHeader {
    #[serde(alias = "sha256Sum")]
    sha256_sum: String,
    #[serde(alias = "bytes")]
    bytes: u64,
    #[serde(alias = "count")]
    count: u64,
}

pub struct Parts {
    /// What the whole would be called.
    pub path: PathBuf,
    /// Each with its file's name.
    parts: Vec<(String, Extent)>,
    /// The name that one more would have.
    next: String,
    header: Option<ZarfHeader>,
}

impl Series {
    /// Also gives the number in `name`.
    pub fn of(name: &str) -> Option<(Self, u64)> {
        let numbered = |end: usize| {
            let (before, after) = (name[..end].trim_end_matches(|c: char| c.is_ascii_digit()), &name[end..]);
            let number = name[before.len()..end].parse::<u32>().ok()?.into();
            Some((
                Self {
                    before: before.into(),
                    digits: if after.is_empty() { end - before.len() } else { 1 },
                    after: after.into(),
                },
                number,
            ))
        };
        let at_end = numbered(name.len())
            .filter(|(own, _)| own.digits > 1 && own.before.trim_end_matches("part").ends_with('.'));
        // The width only matters for naming one that is missing, and grows past 999.
        let at_end = at_end.map(|(own, number)| (Self { digits: own.digits.min(3), ..own }, number));
        at_end.or_else(|| {
            numbered(name.find('.')?).filter(|(own, _)| own.before.ends_with('_') && own.after.contains(".tar"))
        })
    }

    fn name(&self, number: u64) -> String {
        format!("{}{number:0width$}{}", self.before, self.after, width = self.digits)
    }

    fn whole(&self) -> String {
        format!("{}{}", self.before.trim_end_matches("part").trim_end_matches(['.', '_']), self.after)
    }
}

/// The numbered files of `tree`, by series and number.
pub fn series_in(tree: &Tree) -> BTreeMap<Series, BTreeMap<u64, String>> {
    let mut all: BTreeMap<Series, BTreeMap<u64, String>> = BTreeMap::new();
    for name in tree.names().unwrap_or_default().iter().filter_map(|name| name.to_str()) {
        if let Some((series, number)) = Series::of(name).filter(|_| tree.has(name)) {
            all.entry(series).or_default().insert(number, name.into());
        }
    }
    all
}

/// `None` if the files only have numbers in their names, and are not the parts of one archive.
pub fn join(tree: &Tree, series: &Series, names: &BTreeMap<u64, String>) -> Result<Option<Parts>> {
    let mut files = BTreeMap::new();
    for (number, name) in names {
        files.extend(tree.file(name)?.map(|extent| (*number, (name.clone(), extent))));
    }
    let header = files.get(&0).and_then(|(_, own)| serde_json::from_slice::<ZarfHeader>(&own.head(4096).ok()?).ok());
    let openings = Vec::from_iter(files.values().map(|(_, own)| opens_archive(own)));
    let (Some((&lowest, _)), Some((&highest, _))) = (files.first_key_value(), files.last_key_value()) else {
        return Ok(None);
    };
    let is_zarfs = series.before.ends_with(".part")
        && (header.is_some() || files.contains_key(&0) && openings.starts_with(&[false, true]));
    if is_zarfs && header.is_none() {
        let path = tree.path.join(series.name(0));
        let problem = Problem::new(format!("{} is damaged: it does not describe the other parts", path.display()));
        bail!(problem.hint("copy that part again, or move it away to read the others without its checksum"));
    }
    let first = match openings.first() {
        _ if is_zarfs => 1,
        Some(true) if openings.len() > 1 && !openings.contains(&false) => return Ok(None),
        Some(true) if lowest <= u64::from(series.after.is_empty()) => lowest,
        Some(false) if lowest > 0 && !openings.contains(&true) && series.whole().contains(".tar") => {
            u64::from(series.after.is_empty()).min(lowest - 1)
        }
        _ => return Ok(None),
    };
    let last = header.as_ref().map_or(highest, |header| header.count);
    let missing = Vec::from_iter(
        (first..=last).filter(|number| !files.contains_key(number)).take(20).map(|own| series.name(own)),
    );
    let path = tree.path.join(series.whole());
    if !missing.is_empty() {
        let problem = Problem::new(format!("{}: parts of it are missing: {}", path.display(), missing.join(", ")));
        bail!(problem.hint("copy all parts into one folder"));
    }
    let parts = files.into_iter().filter(|(number, _)| (first..=last).contains(number)).map(|(_, part)| part).collect();
    Ok(Some(Parts { path, parts, next: series.name(last.saturating_add(1)), header }))
}

fn opens_archive(file: &Extent) -> bool {
    file.head(512).is_ok_and(|head| archive::is_tar(&head) || Compression::detect(&head).is_some())
}

impl Parts {
    pub fn whole(&self) -> Extent {
        Extent::joined(self.parts.iter().map(|(_, part)| part.clone()))
    }

    /// Against Zarf's description, where there is one.
    pub fn check(&self) -> Result<()> {
        let (Some(header), whole) = (&self.header, self.whole()) else { return Ok(()) };
        let sum = || HashingReader::new(whole.open()?, Algorithm::Sha256).drain();
        let is_whole = whole.size() == header.bytes && sum()?.hex() == header.sha256_sum;
        anyhow::ensure!(
            is_whole,
            "{}: its parts do not have the size and checksum that part000 gives",
            self.path.display()
        );
        Ok(())
    }

    /// Adds to `cause` which part is to blame, as far as that can be told.
    pub fn blame(&self, cause: anyhow::Error) -> anyhow::Error {
        let (problem, usual) =
            (Problem::from(cause), self.parts.iter().map(|(_, part)| part.size()).max().unwrap_or_default());
        let Some(((last, last_part), others)) = self.parts.split_last() else { return problem.into() };
        let is_short = self.header.as_ref().is_some_and(|header| header.bytes != self.whole().size());
        let finding = match others.iter().find(|(_, part)| part.size() != usual) {
            Some((name, part)) => {
                format!("{name} is damaged: it has {} bytes, and other parts have {usual}", part.size())
            }
            None if is_short => format!("{last} is damaged: it has the wrong size"),
            None => match self.first_fault() {
                Some(Fault::Ends) if last_part.size() < usual => format!("{last} is damaged: it is cut short"),
                Some(Fault::Ends) => format!("{} is missing, or {last} is cut short", self.next),
                Some(Fault::Within(from, to)) => match (self.name_at(from), self.name_at(to.saturating_sub(1))) {
                    (from, to) if from == to => format!("{from} is damaged"),
                    (from, to) => format!("one of the parts from {from} to {to} is damaged"),
                },
                None => return problem.into(),
            },
        };
        problem.details([finding]).hint("copy that part again").into()
    }

    fn name_at(&self, offset: u64) -> &str {
        let ends = self.parts.iter().scan(0, |end, (name, part)| {
            *end += part.size();
            Some((name, *end))
        });
        ends.into_iter().find(|(_, end)| *end > offset).map_or(&self.next, |(name, _)| name)
    }

    /// No part has a checksum of its own, so this reads the archive until an entry or a blob's digest is wrong.
    fn first_fault(&self) -> Option<Fault> {
        let (whole, taken, mut good) = (self.whole(), Cell::new(0), 0);
        let counted = archive::Counted { inner: whole.open().ok()?, count: &taken, check: &|_| Ok(()) };
        let stream = BufReader::with_capacity(512, counted);
        let stream = match Compression::detect(&whole.head(512).ok()?) {
            Some(compression) => compression.decoder(stream).ok()?,
            None => Box::new(stream),
        };
        let read = || -> io::Result<bool> {
            for entry in tar::Archive::new(stream).entries()?.raw(true) {
                let mut entry = entry?;
                let (path, size) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
                let stated = path.find("blobs/").and_then(|start| Digest::from_layout_path(&path[start..]));
                let mut content =
                    HashingReader::new(entry.by_ref(), stated.as_ref().map_or(Algorithm::Sha256, Digest::algorithm));
                if io::copy(&mut content, &mut io::sink())? < size {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                match stated {
                    Some(stated) if stated != content.finish() => return Ok(false),
                    _ => good = taken.get().saturating_sub(DECODER_LEAD),
                }
            }
            Ok(true)
        };
        match read() {
            Err(_) if taken.get() == whole.size() && self.header.is_none() => Some(Fault::Ends),
            Ok(true) => None,
            _ => Some(Fault::Within(good, taken.get())),
        }
    }
}

/// How far a decompressor may have read past what it has given: one block of zstd.
const DECODER_LEAD: u64 = 128 << 10;

enum Fault {
    Ends,
    /// Between these offsets of the whole.
    Within(u64, u64),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parts_name_gives_its_number_and_the_name_of_the_whole() {
        for (name, expected) in [
            ("a-1.2.tar.zst.part000", Some((0, "a-1.2.tar.zst", "a-1.2.tar.zst.part007"))),
            ("a_1.tar.zst.1002", Some((1002, "a_1.tar.zst", "a_1.tar.zst.007"))),
            ("haul_12.tar.zst", Some((12, "haul.tar.zst", "haul_7.tar.zst"))),
            ("app-1.2", None),
            ("photo_1.jpg", None),
            ("app12.tar", None),
        ] {
            let found = Series::of(name).map(|(series, number)| (number, series.whole(), series.name(7)));
            assert_eq!(
                found,
                expected.map(|(number, whole, seventh)| (number, whole.into(), seventh.into())),
                "{name}"
            );
        }
    }
}
