//! Columns of text that fit the terminal.
//!
//! Nothing is cut off. A cell that is too long for its column is printed whole, so that a name can be copied, and the rest of
//! its row goes on the next line.

use indicatif::HumanBytes;
use ociseed_images::Summary;
use std::collections::BTreeSet;
use std::os::fd::AsFd;

const GAP: usize = 2;
pub const SHORT_DIGEST_DIGITS: usize = 12;

/// How many characters a line may have. A pipe or a file has no limit, so that a script gets one line for each row.
#[derive(Clone, Copy)]
pub struct Width(Option<usize>);

impl Width {
    pub fn of_stdout() -> Self {
        Self::of(std::io::stdout())
    }

    pub fn of_stderr() -> Self {
        Self::of(std::io::stderr())
    }

    fn of(stream: impl AsFd) -> Self {
        Self(terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into()))
    }

    pub fn or(self, limit: usize) -> Self {
        Self(self.0.or(Some(limit)))
    }

    fn limit(self) -> usize {
        self.0.unwrap_or(usize::MAX)
    }
}

pub fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
    width: Width,
) -> String {
    let mut all_rows = vec![heading.map(String::from)];
    all_rows.extend(rows);
    let widths = column_widths(&all_rows, width.limit());
    all_rows.iter().map(|row| row_text(row, &widths, width.limit())).collect()
}

fn length(text: &str) -> usize {
    text.chars().count()
}

/// While the table is too wide, its widest column gives up its longest cell. No column gets narrower than its heading.
fn column_widths<const COLUMNS: usize>(rows: &[[String; COLUMNS]], limit: usize) -> [usize; COLUMNS] {
    let mut cell_lengths: [BTreeSet<usize>; COLUMNS] = std::array::from_fn(|column| {
        let heading = length(&rows[0][column]);
        rows.iter().map(|row| length(&row[column]).max(heading)).collect()
    });
    loop {
        let widths = cell_lengths.each_ref().map(|lengths| lengths.last().copied().unwrap_or(0));
        if widths.iter().sum::<usize>() + GAP * (COLUMNS - 1) <= limit {
            return widths;
        }
        let shrinkable = cell_lengths.iter_mut().filter(|lengths| lengths.len() > 1);
        let Some(widest) = shrinkable.max_by_key(|lengths| lengths.last().copied()) else { return widths };
        widest.pop_last();
    }
}

fn row_text(row: &[String], widths: &[usize], limit: usize) -> String {
    let mut text = String::new();
    let mut line_length = 0;
    let mut column_start = 0;
    for (cell, width) in row.iter().zip(widths) {
        for piece in wrap(cell, limit.saturating_sub(column_start), limit) {
            // A word that would pass the right edge moves left.
            let start = column_start.min(limit - length(&piece));
            if line_length > 0 && line_length + GAP > start {
                text.push('\n');
                line_length = 0;
            }
            text += &" ".repeat(start - line_length);
            text += &piece;
            line_length = start + length(&piece);
        }
        column_start += width + GAP;
    }
    text + "\n"
}

/// Breaks after spaces and commas, into pieces that fit the `room`. A word is broken only if it is longer than a whole line.
fn wrap(cell: &str, room: usize, line: usize) -> Vec<String> {
    let mut pieces: Vec<String> = Vec::new();
    for word in cell.split_inclusive([' ', ',']) {
        match pieces.last_mut() {
            Some(piece) if length(piece) + length(word) <= room => *piece += word,
            _ => {
                let characters: Vec<char> = word.chars().collect();
                pieces.extend(characters.chunks(line.max(1)).map(|chunk| chunk.iter().collect()));
            }
        }
    }
    pieces
}

/// The digests are shortened where the whole ones would not fit.
pub fn image_table(images: &[Summary], width: Width) -> String {
    const HEADING: [&str; 4] = ["NAME", "PLATFORMS", "SIZE", "DIGEST"];
    let whole = table(HEADING, images.iter().map(|image| image_row(image, image.digest.as_str())), Width(None));
    if whole.lines().all(|line| length(line) <= width.limit()) {
        return whole;
    }
    table(HEADING, images.iter().map(|image| image_row(image, &image.digest.hex()[..SHORT_DIGEST_DIGITS])), width)
}

fn image_row(image: &Summary, digest: &str) -> [String; 4] {
    let name = image.pull.as_ref().unwrap_or(&image.name).clone();
    let platforms = if image.platforms.is_empty() { "-".into() } else { image.platforms.join(",") };
    [name, platforms, HumanBytes(image.size).to_string(), digest.into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(width: Option<usize>) -> String {
        let rows = [["a.io/b:1", "1 B", "ok"], ["example.com/team/app:1", "22 MiB", "failed: the disk is full"]];
        table(["NAME", "SIZE", "OUTCOME"], rows.map(|row| row.map(String::from)), Width(width))
    }

    #[test]
    fn a_script_gets_one_line_for_each_row() {
        let expected = "\
NAME                    SIZE    OUTCOME
a.io/b:1                1 B     ok
example.com/team/app:1  22 MiB  failed: the disk is full
";
        assert_eq!(sample(None), expected);
    }

    #[test]
    fn a_long_name_stays_whole_and_a_sentence_wraps() {
        let lines: Vec<String> = sample(Some(34)).lines().map(|line| line.trim_end().into()).collect();
        let expected = [
            "NAME      SIZE    OUTCOME",
            "a.io/b:1  1 B     ok",
            "example.com/team/app:1",
            "          22 MiB  failed: the",
            "                  disk is full",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn every_width_is_kept_and_nothing_is_lost() {
        let visible = |text: String| text.replace([' ', '\n'], "");
        for width in 1..70 {
            let text = sample(Some(width));
            assert!(text.lines().all(|line| length(line) <= width), "{width}:\n{text}");
            assert_eq!(visible(text), visible(sample(None)), "{width}");
        }
    }
}
