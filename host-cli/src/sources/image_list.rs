//! The file of `--images`: one reference a line, as any editor or shell may have saved it.

use super::lines;
use anyhow::{Context, Result};
use ociseed_registry::name::ImageName;

pub fn parse(bytes: &[u8]) -> Result<Vec<String>> {
    let mut references = Vec::new();
    for (number, line) in lines::of(&lines::decode(bytes)) {
        let reference = line.strip_prefix("docker://").unwrap_or(line);
        ImageName::full(reference).with_context(|| format!("line {number}"))?;
        references.push(reference.to_owned());
    }
    anyhow::ensure!(!references.is_empty(), "it lists no images");
    Ok(references)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "# für den Cluster\r\n\r\n  nginx:1.27\t# web\r\ndocker://a.io/b@sha256:0000000000000000000000000000000000000000000000000000000000000000\rc";

    #[test]
    fn every_encoding_gives_the_same_references() {
        let with_mark = format!("\u{feff}{LIST}");
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        let latin1 = LIST.chars().map(|c| c as u8).collect();
        for bytes in [
            LIST.into(),
            with_mark.clone().into(),
            utf16(&with_mark, u16::to_le_bytes),
            utf16(&with_mark, u16::to_be_bytes),
            utf16(LIST, u16::to_le_bytes),
            latin1,
        ] {
            assert_eq!(parse(&bytes).unwrap(), ["nginx:1.27", &format!("a.io/b@sha256:{}", "0".repeat(64)), "c"]);
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(format!("{:#}", parse(b"a\r\n\r\nb c\r\n").unwrap_err()).starts_with("line 3: 'b c'"));
        assert!(parse(b"# nothing\n").is_err());
    }
}
