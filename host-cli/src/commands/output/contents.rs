//! The table of `inspect`. A payload may call its parts anything, so the names are escaped, and the lines are limited in a pipe too.

use super::table::{SHORT_DIGEST_DIGITS, Width, table};
use indicatif::HumanBytes;
use ociseed_images::signatures::contents::{Item, Mark, Part};
use ociseed_registry::digest::Digest;

const WIDTH_IN_A_PIPE: usize = 120;
/// Further platforms go on the next line.
const PLATFORMS_WIDTH: usize = 24;
const PLATFORMS_COLUMN: usize = 2;

type Row = [String; 6];

pub fn contents_table(items: &[Item]) -> String {
    let mut rows = Vec::new();
    for item in items {
        let first_row = rows.len();
        rows.push(part_row(&item.name, &item.manifest));
        for (number, platforms) in platform_lines(&item.platforms).into_iter().enumerate() {
            if number > 0 {
                rows.push(Row::default());
            }
            rows[first_row + number][PLATFORMS_COLUMN] = platforms;
        }
        rows.extend(file_rows(&item.manifest, "  "));
        for attachment in &item.attachments {
            let name = attachment.artifact_type.as_deref().unwrap_or(attachment.kind);
            rows.push(part_row(&format!("  + {name}"), attachment));
            rows.extend(file_rows(attachment, "    "));
        }
    }
    table(["NAME", "KIND", "PLATFORMS", "SIZE", "DIGEST", "SIGNATURE"], rows, Width::of_stdout().or(WIDTH_IN_A_PIPE))
}

fn part_row(name: &str, part: &Part) -> Row {
    row(name, part.kind, part.size, &part.digest, part.signature)
}

fn file_rows(part: &Part, indent: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    for file in &part.files {
        let kind = if file.executable { "executable" } else { "file" };
        rows.push(row(&format!("{indent}{}", file.path), kind, file.size, &file.digest, part.signature));
    }
    rows
}

fn row(name: &str, kind: &str, size: u64, digest: &Digest, mark: Mark) -> Row {
    let signature = match mark {
        Mark::None => "none",
        Mark::Unchecked => "unchecked",
        Mark::Payload => "payload",
        Mark::Valid => "valid",
    };
    let digest = &digest.hex()[..SHORT_DIGEST_DIGITS];
    [printable(name), kind.into(), "-".into(), HumanBytes(size).to_string(), digest.into(), signature.into()]
}

fn platform_lines(platforms: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for platform in platforms {
        let platform = format!("{:.PLATFORMS_WIDTH$}", printable(platform));
        match lines.last_mut() {
            Some(line) if line.len() + platform.len() < PLATFORMS_WIDTH => *line += &format!(",{platform}"),
            _ => lines.push(platform),
        }
    }
    lines
}

/// ASCII, so that no name can move the cursor, hide a row or pass for another.
fn printable(text: &str) -> String {
    let mut printable = String::new();
    for character in text.chars() {
        if character == ' ' || character.is_ascii_graphic() {
            printable.push(character);
        } else {
            printable.extend(character.escape_default());
        }
    }
    printable
}
