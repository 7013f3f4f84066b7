//! The table of `inspect`. It fits 120 columns, whatever a payload calls its parts.

use indicatif::HumanBytes;
use ociseed_images::signatures::contents::{Item, Mark, Part};
use ociseed_registry::digest::Digest;

const WIDTH: usize = 120;
const GAP: &str = "  ";
/// Further platforms go on the next line.
const PLATFORMS_WIDTH: usize = 24;
const DIGEST_DIGITS: usize = 12;

/// A name, and the other cells.
type Row = (String, [String; 5]);

pub fn contents_table(items: &[Item]) -> String {
    let mut rows = vec![("NAME".to_owned(), ["KIND", "PLATFORMS", "SIZE", "DIGEST", "SIGNATURE"].map(String::from))];
    for item in items {
        let mut platforms = lines_of(&item.platforms).into_iter();
        rows.push(row(item.name.clone(), &item.manifest, platforms.next()));
        rows.extend(
            platforms.map(|own| (String::new(), [String::new(), own, String::new(), String::new(), String::new()])),
        );
        rows.extend(file_rows(&item.manifest, "  "));
        for part in &item.attachments {
            rows.push(row(format!("  + {}", part.artifact_type.as_deref().unwrap_or(part.kind)), part, None));
            rows.extend(file_rows(part, "    "));
        }
    }
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|(_, cells)| cells[column].len()).max().unwrap_or(0));
    let room = WIDTH - widths.iter().map(|own| own + GAP.len()).sum::<usize>();
    let names = Vec::from_iter(rows.iter().map(|(name, _)| printable(name)));
    let first = names.iter().map(String::len).filter(|own| *own <= room).max().unwrap_or(0);
    let mut table = String::new();
    for (mut name, (_, cells)) in names.into_iter().zip(&rows) {
        // A long name has lines of its own, so that it can still be copied.
        if name.len() > first {
            std::mem::take(&mut name)
                .as_bytes()
                .chunks(WIDTH)
                .for_each(|own| table += &format!("{}\n", String::from_utf8_lossy(own)));
        }
        let rest = String::from_iter(cells.iter().zip(widths).map(|(cell, width)| format!("{GAP}{cell:width$}")));
        table += format!("{name:first$}{rest}").trim_end();
        table.push('\n');
    }
    table
}

fn row(name: String, part: &Part, platforms: Option<String>) -> Row {
    (name, cells(part.kind, platforms, part.size, &part.digest, part.signature))
}

fn file_rows<'a>(part: &'a Part, indent: &'a str) -> impl Iterator<Item = Row> {
    part.files.iter().map(move |file| {
        let kind = if file.executable { "executable" } else { "file" };
        (format!("{indent}{}", file.path), cells(kind, None, file.size, &file.digest, part.signature))
    })
}

fn cells(kind: &str, platforms: Option<String>, size: u64, digest: &Digest, mark: Mark) -> [String; 5] {
    let mark = match mark {
        Mark::None => "none",
        Mark::Unchecked => "unchecked",
        Mark::Payload => "payload",
        Mark::Valid => "valid",
    };
    [
        kind.into(),
        platforms.unwrap_or("-".into()),
        HumanBytes(size).to_string(),
        digest.hex()[..DIGEST_DIGITS].into(),
        mark.into(),
    ]
}

fn lines_of(platforms: &[String]) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for platform in platforms.iter().map(|own| format!("{:.PLATFORMS_WIDTH$}", printable(own))) {
        match lines.last_mut().filter(|line| line.len() + platform.len() < PLATFORMS_WIDTH) {
            Some(line) => *line += &format!(",{platform}"),
            None => lines.push(platform),
        }
    }
    lines
}

/// ASCII, so that no name can move the cursor, hide a row or pass for another.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c == ' ' || c.is_ascii_graphic() { c.into() } else { c.escape_default().to_string() })
        .collect()
}
