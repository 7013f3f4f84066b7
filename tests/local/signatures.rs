//! `--verify-key`, `--signed-by` and what `inspect` shows, with signatures that cosign 2 and 3 make.

use libtest_mimic::Trial;
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{Layout, OCI_MANIFEST, digest};
use ociseed_tests::process::Run;
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, older_tools};
use serde_json::{Value, json};
use std::process::Command;

pub fn all() -> Vec<Trial> {
    tests![[Tools("cosign crane oras openssl docker-registry")] =>
        each_form_and_kind_of_key_is_verified, what_the_key_has_not_signed_is_refused, attachments_hide_no_image,
        a_payload_is_signed_as_a_whole, inspect_shows_all_that_travels]
}

/// A registry with an image for each of `names`, and the key pairs `ours` and `theirs`.
struct Publisher {
    layout: Layout,
    registry: DockerRegistry,
    images: Vec<Value>,
}

impl Publisher {
    fn of(names: &[&str]) -> Self {
        let mut layout = Layout::default();
        let images = Vec::from_iter((0..names.len()).map(|seed| layout.data_image("amd64", seed as u64, 100)));
        images.iter().zip(names).for_each(|(image, name)| layout.name(image, &format!("a.io/{name}:1")));
        let publisher = Self { layout, registry: DockerRegistry::plain(), images };
        let keys = "for key in ours theirs; do cosign generate-key-pair --output-key-prefix $key; done";
        publisher.run(&format!("$OCISEED push layout --to $R --strip-host --plain-http; {keys}")).ok();
        publisher
    }

    /// `$R` is the registry. `bundle`, `tag` and `old` sign with a key and for a name, and ask no service.
    fn run(&self, script: &str) -> Command {
        let signing = r#"
            bundle() { cosign sign -y --use-signing-config=false --tlog-upload=false --key $1.key $R/$2:1 "${@:3}"; }
            tag() { bundle "$@" --new-bundle-format=false; }
            old() { $OLD/cosign sign -y --tlog-upload=false --key $1.key $R/$2:1; }"#;
        let mut command = self.layout.shell(&format!("{signing}\n{script}"));
        command.env("R", &self.registry.address).env("OLD", older_tools()).env("COSIGN_PASSWORD", "");
        command
    }

    fn verify(&self, name: &str) -> Command {
        self.run(&format!("$OCISEED inspect docker://$R/{name}:1 --plain-http --verify-key ours.pub"))
    }

    fn signature_tag(&self, index: usize) -> String {
        format!("{}.sig", digest(&self.images[index]).replace(':', "-"))
    }
}

fn each_form_and_kind_of_key_is_verified() {
    let kinds = [("ours", ""), ("rsa", "RSA"), ("p384", "EC -pkeyopt ec_paramgen_curve:P-384"), ("ed", "ED25519")];
    let names =
        Vec::from_iter(kinds.iter().flat_map(|(key, _)| ["bundle", "tag", "old"].map(|form| format!("{key}/{form}"))));
    let publisher = Publisher::of(&Vec::from_iter(names.iter().map(String::as_str)));
    for (key, algorithm) in &kinds[1..] {
        publisher
            .run(&format!(
                "openssl genpkey -algorithm {algorithm} -out k.pem; cosign import-key-pair --key k.pem -o {key}"
            ))
            .ok();
    }
    let sign = "for name; do ${name#*/} ${name%/*} $name; echo $R/$name:1; done >list";
    publisher.run(sign).arg("sign").args(&names).ok();
    let keys = "--verify-key ours.pub --verify-key <(cat rsa.pub p384.pub | sed 's/$/\r/') --verify-key ed.pub";
    publisher
        .run(&format!("$OCISEED pack --images list --plain-http {keys} --to usb"))
        .ok()
        .says(&["12 images are valid"]);
    publisher.run("cosign save $R/ours/tag:1 --dir saved; $OCISEED inspect saved --verify-key ours.pub").ok();

    let Publisher { layout, registry, .. } = publisher;
    drop(registry);
    layout
        .shell(&format!("$OCISEED pack usb --since usb --to delta; $OCISEED inspect delta {keys}"))
        .ok()
        .says(&["12 images"]);
    layout.shell(&format!("$OCISEED inspect usb {keys}")).ok().says(&["12 images are valid"]);
    layout.shell("$OCISEED inspect usb --verify-key ours.pub").fails(&["refuses 9 images"]);
    let kept =
        layout.shell("$OCISEED inspect usb --verify-key ours.pub --keep-going").fails(&["without 9 images"]).stdout;
    assert!(kept.contains("/ours/tag:1") && !kept.contains("/rsa/"), "{kept}");
    layout.shell("$OCISEED inspect usb --verify-key ours.pub --only '*/ours/*'").ok();
    layout.shell("$OCISEED inspect usb --verify-key ours.key").fails(&["ours.key: it is a private key"]);
    layout.shell("$OCISEED inspect usb --verify-key list").fails(&["no PUBLIC KEY"]);
    layout
        .shell(
            "openssl genpkey -algorithm X25519 | openssl pkey -pubout >x.pub; $OCISEED inspect usb --verify-key x.pub",
        )
        .fails(&["is not an ECDSA"]);
    layout.shell("$OCISEED load --verify-key ours.pub").outcome().exits(2).says(&["seed://"]);
}

fn what_the_key_has_not_signed_is_refused() {
    let publisher = Publisher::of(&["good", "unsigned", "their-tag", "their-bundle", "attested", "copied", "changed"]);
    let attest =
        "cosign attest -y --use-signing-config=false --tlog-upload=false --key ours.key --type custom --predicate";
    let signing = "tag ours good; bundle ours good; tag theirs their-tag; bundle theirs their-bundle";
    publisher.run(&format!("{signing}; {attest} layout/index.json $R/attested:1")).ok();
    publisher.verify("good").ok();
    publisher.verify("unsigned").fails(&["unsigned:1: it has no cosign signature"]);
    publisher.verify("their-tag").fails(&["by another key"]);
    publisher.verify("their-bundle").fails(&["by another key"]);
    publisher.verify("attested").fails(&["an attestation, but no signature"]);
    publisher
        .run(&format!("crane cp $R/good:{} $R/copied:{}", publisher.signature_tag(0), publisher.signature_tag(5)))
        .ok();
    publisher.verify("copied").fails(&["for another digest", digest(&publisher.images[0])]);

    // Both of the good image's signatures, hung on another image: as they are, and with its digest put into what is signed.
    let (good, victim) = (digest(&publisher.images[0]), &publisher.images[6]);
    let unpack = "$OCISEED pack docker://$R/good:1 --plain-http --to usb; cat usb/chunk-* | tar xz -C layout blobs";
    publisher.run(unpack).ok();
    let manifest = |reference: &str| publisher.run(&format!("crane manifest $R/good{reference}")).ok().json();
    let listed = manifest(&format!(":{}", good.replace(':', "-")));
    let signatures = [format!(":{}", publisher.signature_tag(0)), format!("@{}", digest(&listed["manifests"][0]))]
        .map(|own| manifest(&own));
    let Publisher { mut layout, .. } = publisher;
    for signature in &signatures {
        for (is_changed, words) in [(false, "for another digest"), (true, "has been changed")] {
            let mut forged = signature.clone();
            if is_changed {
                let content = forge(&layout, &forged["layers"][0], &good[7..], &digest(victim)[7..]);
                let layer = layout.blob("", content.as_bytes());
                (forged["layers"][0]["digest"], forged["layers"][0]["size"]) =
                    (layer["digest"].clone(), layer["size"].clone());
            }
            forged["subject"] = victim.clone();
            layout.clear();
            layout.name(victim, "a.io/changed:1");
            layout.list(&layout.document(OCI_MANIFEST, forged), Value::Null);
            layout.shell("$OCISEED pack layout --verify-key ours.pub --to refused").fails(&[words]);
        }
    }
    assert!(!layout.folder().join("refused").exists());
}

/// The signature's layer, with one digest put for another in the text that is signed.
fn forge(layout: &Layout, layer: &Value, from: &str, to: &str) -> String {
    let mut content = layout.json_of(layer);
    let Some(payload) = content.pointer_mut("/dsseEnvelope/payload") else {
        return content.to_string().replace(from, to);
    };
    let script = format!("base64 -d | sed s/{from}/{to}/ | base64 | tr -d '\n'");
    *payload = layout.shell(&script).ok_with_input(payload.as_str().unwrap()).stdout.into();
    content.to_string()
}

fn attachments_hide_no_image() {
    let publisher = Publisher::of(&["good", "gone"]);
    let script = "tag ours good; tag ours gone; $OCISEED pack docker://$R/{good,gone}:1 --plain-http --to usb";
    publisher.run(script).ok();
    let (orphan, address) = (publisher.signature_tag(1), publisher.registry.address.clone());
    let both = format!("docker://$R/good:1 docker://$R/gone:{orphan} --plain-http --verify-key ours.pub");
    let kept = publisher.run(&format!("$OCISEED inspect {both}")).ok().says(&["leaving out", &orphan, "do not have"]);
    assert!(!kept.stdout.contains(&orphan));

    let good = publisher.images[0].clone();
    let Publisher { mut layout, .. } = publisher;
    let (report, stowaway) =
        (layout.artifact("application/spdx+json", b"{}", &good), layout.data_image("amd64", 9, 10));
    let mut attached = layout.json_of(&stowaway);
    attached["subject"] = good.clone();
    let attached = layout.document(OCI_MANIFEST, attached);
    let as_signature = format!("{address}/good:{}.att", digest(&good).replace(':', "-"));
    for (extra, name, code) in [
        (&report, None, 0),
        (&report, Some("a.io/chart:1"), 1),
        (&stowaway, Some(&as_signature), 1),
        (&attached, None, 1),
    ] {
        layout.clear();
        layout.list(extra, name.map_or(Value::Null, |name| json!({"io.containerd.image.name": name})));
        layout
            .shell("$OCISEED inspect usb layout --verify-key ours.pub")
            .outcome()
            .exits(code)
            .says(&[["are valid", "refuses 1 image"][code as usize]]);
    }
}

fn a_payload_is_signed_as_a_whole() {
    let publisher = Publisher::of(&["app"]);
    // Neither side has a network.
    let run = |script: &str| {
        publisher.run(&format!("alone() {{ unshare -rn \"$@\"; }}; seed() {{ alone $OCISEED \"$@\"; }}; {script}"))
    };
    let unsigned = run("seed pack layout --to plain").ok().stdout;
    assert_eq!(run("seed pack layout --sign-key ours.key --to usb").ok().stdout, unsigned);
    run("alone cosign verify-blob --key ours.pub --bundle usb/seed.sigstore.json --insecure-ignore-tlog usb/seed.json")
        .ok();
    run("seed inspect usb").ok().says(&["--signed-by FILE checks"]);
    run("PATH=$OLD:$PATH seed pack layout --since plain --sign-key ours.key --to delta; tar -cf usb.tar usb").ok();
    run("seed inspect usb.tar delta --signed-by theirs.pub --signed-by ours.pub").ok().says(&["signature is valid"]);

    let other = "seed pack layout --alias b.io/evil=a.io/app --to evil; cp evil/{chunk-*,seed.json} copy";
    for (change, sources, cause) in [
        (":", "copy plain", "plain: it is not signed"),
        (":", "copy layout", "layout: it is not a payload"),
        ("rm copy/seed.sigstore.json", "copy", "it is not signed"),
        ("echo >copy/seed.sigstore.json", "copy", "malformed"),
        ("echo >>copy/seed.json", "copy", "it has been changed"),
        (other, "copy", "it has been changed"),
        ("printf x | dd of=copy/chunk-000000 bs=1 seek=99 conv=notrunc", "copy", "chunk-000000 is corrupt"),
        ("seed pack layout --sign-key theirs.key --to copy", "copy", "by another key"),
    ] {
        run(&format!("rm -rf copy; cp -r usb copy; {change}")).ok();
        run(&format!("seed pack {sources} --signed-by ours.pub --keep-going --to out")).fails(&[cause]);
        run("test ! -e out").ok();
    }
    run("COSIGN_PASSWORD=wrong seed pack layout --sign-key ours.key --to plain")
        .fails(&["cosign cannot sign it", "decrypt"]);
    run("seed pack layout --sign-key absent.key --to plain").fails(&["no such file"]);
    run("seed inspect plain; seed pack layout --to usb; test ! -e usb/seed.sigstore.json").ok();
}

fn inspect_shows_all_that_travels() {
    let mut publisher = Publisher::of(&["tagged", "bundled", "plain"]);
    let attach = "oras attach --plain-http $R/tagged:1 --artifact-type";
    let signing = "tag ours tagged; bundle theirs bundled; cp /bin/true run-me; echo {} >sbom.json";
    publisher
        .run(&format!("{signing}; {attach} application/x-tool run-me; {attach} application/spdx+json sbom.json"))
        .ok();
    publisher.run("$OCISEED pack docker://a.io/{tagged,bundled,plain}:1 --from-mirror a.io=http://$R --to usb").ok();
    let rows = |flags: &str| {
        let table = publisher.run(&format!("$OCISEED inspect usb {flags}")).ok().stdout;
        let ends = |line: &str| {
            [line.trim_start_matches([' ', '+']).split(' ').next(), line.rsplit(' ').next()]
                .map(Option::unwrap)
                .join(" ")
        };
        let mut rows = Vec::from_iter(table.lines().skip(1).map(ends));
        rows.sort();
        rows.join(", ")
    };
    let attachments = "application/spdx+json none, application/x-tool none, run-me none, sbom.json none";
    assert_eq!(
        rows(""),
        format!("a.io/bundled:1 unchecked, a.io/plain:1 none, a.io/tagged:1 unchecked, {attachments}")
    );
    assert_eq!(rows("--only '*/tagged' --verify-key ours.pub"), format!("a.io/tagged:1 valid, {attachments}"));
    let listed = publisher.run("$OCISEED inspect usb -o json").ok().json();
    ociseed_tests::snapshot::assert_shape("inspect.txt", &listed);

    // Nothing passes for a signature that is none, and no name is too long or too odd for the table.
    let layout = &mut publisher.layout;
    let children = ["amd64", "arm64", "ppc64le", "riscv64", "s390x"].map(|arch| layout.data_image(arch, 1, 100));
    let index = layout.index(&children.each_ref());
    layout.name(&index, &format!("a.io/{}:1", "long/".repeat(30) + "name"));
    let mut layer = layout.blob("application/vnd.dev.cosign.simplesigning.v1+json", b"#!/bin/sh");
    layer["annotations"] = json!({"dev.cosignproject.cosign/signature": "AA==", "org.opencontainers.image.title": "\u{1b}[1Aé".repeat(40)});
    let config = layout.blob("application/vnd.oci.empty.v1+json", b"{}");
    layout.list(
        &layout.document(OCI_MANIFEST, json!({"config": config, "layers": [layer], "subject": index})),
        json!({}),
    );
    let table = layout.shell("$OCISEED inspect layout").ok().stdout;
    assert!(table.lines().all(|line| line.len() <= 120) && !table.contains('\u{1b}'), "{table}");
    assert!(
        table.contains("+ application/vnd.dev.cosign") && table.contains("linux/s390x") && !table.contains("unchecked"),
        "{table}"
    );
}
