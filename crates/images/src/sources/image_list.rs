//! The file of `--images`: one reference a line, as any editor or shell may have saved it.

use super::lines;
use anyhow::{Context, Result};
use ociseed_base::Failures;
use ociseed_registry::name::ImageName;

/// Gives the good lines, and notes the others. `label` is what to call the file.
pub fn parse(bytes: &[u8], label: &str, failures: &mut Failures) -> Result<Vec<String>> {
    let (text, mut references) = (lines::decode(bytes), Vec::new());
    anyhow::ensure!(lines::of(&text).next().is_some(), "it lists no images");
    // Each of its "lines" would be reported.
    anyhow::ensure!(
        !text.contains('\0'),
        "it is not text: UTF-16 needs its byte-order mark, and an archive is a SOURCE"
    );
    for (number, line) in lines::of(&text) {
        let reference = line.strip_prefix("docker://").or(line.strip_prefix("oci://")).unwrap_or(line);
        let name = ImageName::full(reference).with_context(|| format!("{label}: line {number}"));
        references.extend(failures.note(line, name).map(|_| reference.to_owned()));
    }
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
            latin1,
        ] {
            assert_eq!(
                parse(&bytes, "", &mut Failures::default()).unwrap(),
                ["nginx:1.27", &format!("a.io/b@sha256:{}", "0".repeat(64)), "c"]
            );
        }
        let error = parse(&utf16(LIST, u16::to_le_bytes), "", &mut Failures::default()).unwrap_err();
        assert!(error.to_string().contains("needs its byte-order mark"), "{error}");
    }

    #[test]
    fn each_bad_line_is_named() {
        let mut failures = Failures::default();
        assert_eq!(parse(b"a\r\n\r\nb c\r\nD\r\ne", "list", &mut failures).unwrap(), ["a", "e"]);
        assert_eq!(
            Vec::from_iter(failures.0.iter().map(|(_, own)| &own.message[..16])),
            ["list: line 3: 'b", "list: line 4: 'D"]
        );
        assert!(parse(b"# nothing\n", "", &mut failures).is_err());
    }
}
