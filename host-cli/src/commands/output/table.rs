//! Columns of text.

use indicatif::HumanBytes;
use ociseed_images::Summary;

pub fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn image_table(images: &[Summary]) -> String {
    let row = |image: &Summary| {
        let platforms = if image.platforms.is_empty() { "-".into() } else { image.platforms.join(",") };
        let name = image.pull.as_ref().unwrap_or(&image.name).clone();
        [name, platforms, HumanBytes(image.size).to_string(), image.digest.to_string()]
    };
    table(["NAME", "PLATFORMS", "SIZE", "DIGEST"], images.iter().map(row))
}
