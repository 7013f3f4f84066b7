//! The script as user data for cloud-init or Ignition, merged with the operator's own. No I/O.

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ociseed_images::compression::gzip;
use ociseed_registry::digest::Digest;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Only the script
    Script,
    /// Also user-data, as MIME multipart
    CloudInit,
    /// Also user-data, as an Ignition config
    Ignition,
}

#[derive(Clone, Debug)]
pub enum Part {
    Typed(&'static str, Vec<u8>),
    /// With its own headers.
    Mime(String),
}

/// How cloud-init tells a part's type. Of two openings that fit, the longer stands first.
const OPENINGS: [(&[u8], &str); 11] = [
    (b"#cloud-config-archive", "text/cloud-config-archive"),
    (b"#cloud-config-jsonp", "text/cloud-config-jsonp"),
    (b"#cloud-config", "text/cloud-config"),
    (b"#cloud-boothook", "text/cloud-boothook"),
    (b"#include-once", "text/x-include-once-url"),
    (b"#include", "text/x-include-url"),
    (b"#part-handler", "text/part-handler"),
    (b"## template: jinja", "text/jinja2"),
    (b"## template:jinja", "text/jinja2"),
    (b"#!", "text/x-shellscript"),
    (b"\x1f\x8b", "application/x-gzip"),
];
const LIMITS: [(&str, usize); 3] =
    [("AWS (16 KB)", 16_384), ("Azure and OpenStack (64 KB)", 65_535), ("GCP (256 KiB)", 262_144)];
const IGNITION_SCRIPT: &str = "/etc/ociseed-bootstrap.sh";

impl Part {
    pub fn parse(format: Format, bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        if format == Format::Ignition {
            let config: Value = serde_json::from_slice(bytes).unwrap_or_default();
            config["ignition"]["version"]
                .as_str()
                .context("it is not an Ignition config in JSON; compile a Butane file first")?;
            return Ok(Self::Typed("application/json", bytes.into()));
        }
        if let Some((_, kind)) = OPENINGS.iter().find(|(opening, _)| bytes.starts_with(opening)) {
            return Ok(Self::Typed(kind, bytes.into()));
        }
        let text = str::from_utf8(bytes).unwrap_or_default();
        let mut headers = text.lines().take_while(|line| !line.is_empty());
        if !headers.any(|line| line.to_ascii_lowercase().starts_with("content-type:")) {
            bail!("cloud-init would ignore it: it must be UTF-8, and open with #cloud-config, #! or MIME headers");
        }
        Ok(Self::Mime(text.into()))
    }

    fn to_mime(&self, file_name: &str) -> String {
        match self {
            Self::Mime(text) => text.clone(),
            Self::Typed(kind, bytes) => {
                // Each 57 bytes give a line of 76 characters.
                let lines: String = bytes.chunks(57).map(|line| STANDARD.encode(line) + "\n").collect();
                mime_part(kind, "base64", file_name, &lines)
            }
        }
    }
}

fn mime_part(kind: &str, encoding: &str, file_name: &str, body: &str) -> String {
    format!(
        "Content-Type: {kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: {encoding}\n\
         Content-Disposition: attachment; filename=\"{file_name}\"\n\n{body}"
    )
}

pub fn wrap(format: Format, script: &str, own: &[Part]) -> Result<Option<String>> {
    Ok(match format {
        Format::Script => None,
        Format::CloudInit => Some(multipart(script, own)),
        Format::Ignition => Some(ignition(script, own)?),
    })
}

fn multipart(script: &str, own: &[Part]) -> String {
    // base64 would not stay under 16 KB, and cloud-init garbles what is not ASCII in a gzip part.
    let is_seven_bit =
        script.split('\n').all(|line| line.len() < 998 && line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    let (encoding, body) = match is_seven_bit {
        true => ("7bit", script.to_owned()),
        false => ("quoted-printable", quoted_printable::encode_binary_to_str(script)),
    };
    // cloud-init runs scripts in the order of their names, and the operator's may need the seed.
    let mut parts = vec![mime_part("text/x-shellscript", encoding, "00-ociseed.sh", &body)];
    parts.extend(own.iter().enumerate().map(|(number, part)| part.to_mime(&format!("own-{number:03}"))));
    // No text holds its own hash.
    let boundary = format!("ociseed-{}", &Digest::of(parts.concat().as_bytes()).hex()[..32]);
    let body: String = parts.iter().map(|part| format!("\n--{boundary}\n{part}")).collect();
    format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n{body}\n--{boundary}--\n")
}

fn ignition(script: &str, own: &[Part]) -> Result<String> {
    let unit = format!(
        "[Unit]\nDescription=Install the ociseed seed\nWants=network-online.target\nAfter=network-online.target\n\
         ConditionPathExists=!{IGNITION_SCRIPT}.done\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh {IGNITION_SCRIPT}\nExecStartPost=/bin/touch {IGNITION_SCRIPT}.done\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let contents =
        json!({"compression": "gzip", "source": format!("data:;base64,{}", STANDARD.encode(gzip(script.as_bytes())?))});
    let mut config = json!({
        "ignition": {"version": "3.3.0"},
        "storage": {"files": [{"path": IGNITION_SCRIPT, "mode": 0o600, "overwrite": true, "contents": contents}]},
        "systemd": {"units": [{"name": "ociseed-bootstrap.service", "enabled": true, "contents": unit}]},
    });
    let source = |part: &Part| {
        let Part::Typed(_, bytes) = part else { return None };
        Some(json!({"source": format!("data:;base64,{}", STANDARD.encode(bytes))}))
    };
    if !own.is_empty() {
        config["ignition"]["config"]["merge"] = own.iter().filter_map(source).collect();
    }
    Ok(format!("{config}\n"))
}

pub fn size_warning(size: usize) -> Option<String> {
    let passed: Vec<&str> = LIMITS.iter().filter(|(_, limit)| size > *limit).map(|(cloud, _)| *cloud).collect();
    (!passed.is_empty())
        .then(|| format!("user-data has {size} bytes, which is over the limit of {}", passed.join(", ")))
}
