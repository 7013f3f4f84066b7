//! An application's stick on the connected side: what it holds, what its checksum covers, and the sites' receipts.

use libtest_mimic::Trial;
use ociseed_tests::process::Run;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, injector_path};
use ociseed_tests::vendor::{STABLE, Vendor};
use serde_json::json;

const SHOP: &str = "
name: shop
version: 1.4.0
install: [{from: ./shop, values: [values.yaml]}, {from: My Operator.yaml}]
files: [{from: notes.txt}]
";

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm cosign"), Injector(HOST_ARCH)] =>
        values_travel_beside_the_chunks_and_under_the_signature, a_mistake_in_an_application_is_named,
        the_lock_follows_a_file_unless_it_is_locked, a_folder_of_receipts_gives_a_delta_and_a_table]
}

fn vendor(keys: &[&str]) -> Vendor {
    let mut vendor = Vendor::new(keys);
    vendor.publish(&[(STABLE, "one")]);
    vendor.write("values.yaml", "password: hunter2\n");
    vendor.write("My Operator.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: hunter3}}\n");
    vendor.write("notes.txt", "read me\n");
    vendor
}

fn values_travel_beside_the_chunks_and_under_the_signature() {
    let vendor = vendor(&["ours"]);
    let program = injector_path(HOST_ARCH).unwrap();
    vendor.pack(SHOP, "--to usb --with-program /bin/sh").exits(1).says(&["not a static program"]);
    let flags = format!("--to usb --sign-key ours.key --with-program {}", program.display());
    let checksum = vendor.pack(SHOP, &flags).exits(0).stdout;
    let listed = vendor.shell("ociseed inspect usb --signed-by ours.pub -o json").ok().json();
    let names: Vec<_> =
        listed["images"].as_array().unwrap().iter().map(|image| image["name"].as_str().unwrap()).collect();
    let expected = [
        STABLE,
        "ociseed.local/applications/shop:1.4.0",
        "ociseed.local/charts/shop:1.0.0",
        "ociseed.local/files/shop/notes.txt:latest",
    ];
    assert_eq!((&names[..], &listed["payloads"][0]["beside"]), (&expected[..], &json!(["install.json", "ociseed"])));
    vendor
        .shell("cat usb/chunk-* | gunzip >joined; if grep -q hunter joined; then exit 1; fi; usb/ociseed --version")
        .ok();
    assert!(["hunter2", "hunter3", "my-operator"].iter().all(|word| vendor.read("usb/install.json").contains(word)));
    assert_eq!(vendor.shell("ociseed extract usb --to out").ok().stdout, "out/shop-1.0.0.tgz\nout/shop/notes.txt\n");

    // A copy is the same stick, and other values are another.
    vendor.shell("ociseed pack usb --to copy; diff -r usb copy").ok().says(&["keeps its signature"]);
    vendor
        .shell("sed -i s/hunter2/hunter9/ copy/install.json; ociseed inspect copy")
        .fails(&["install.json", "does not match"]);
    vendor.shell("rm copy/install.json; ociseed inspect copy").fails(&["install.json is missing"]);
    vendor.write("values.yaml", "password: other\n");
    assert_ne!(vendor.pack(SHOP, "--to usb --sign-key ours.key").exits(0).stdout, checksum);

    // A program that somebody else has put there is not ours to replace.
    vendor.write("usb/ociseed", "mine");
    vendor.pack(SHOP, "--to usb").exits(1).says(&["it has ociseed"]);
    vendor.shell("ociseed apply layout").fails(&["not an application's stick"]);
}

fn a_mistake_in_an_application_is_named() {
    let vendor = vendor(&[]);
    for (declaration, words) in [
        ("name: shop\ninstall: [{from: ./shop}]", "needs both `name` and `version`"),
        ("install: [{from: ./shop}]", "needs both `name` and `version`"),
        ("name: shop\nversion: 1.4\ninstall: [{from: ./shop}]", "line 2: version: expected three numbers"),
        ("name: My Shop\nversion: 1.4.0\ninstall: [{from: ./shop}]", "lower-case"),
        ("name: a\nversion: 1.4.0\ninstall: [{from: ./shop, as: --atomic}]", "lower-case"),
        ("name: a\nversion: 1.4.0\ninstall: [{from: ./shop}, {from: ./shop, namespace: b}]", "the Helm release shop"),
        ("name: a\nversion: 1.4.0\ninstall: [{from: My Operator.yaml, values: [values.yaml]}]", "plain manifests"),
        ("name: a\nversion: 1.4.0\ninstall: [{from: ./shop}]\nexclude: ['*/charts/*']", "has been left out"),
    ] {
        vendor.pack(declaration, "--to usb").exits(1).says(&[words]);
    }
}

fn the_lock_follows_a_file_unless_it_is_locked() {
    let vendor = vendor(&[]);
    vendor.write("ociseed.yaml", "files: [{from: values.yaml}]");
    vendor.shell("ociseed pack ociseed.yaml --to usb; cp ociseed.lock before; echo 'a: b' >values.yaml").ok();
    vendor.shell("ociseed pack ociseed.yaml --to usb --locked").fails(&["values.yaml", "the lock's"]);
    vendor
        .shell(
            "cmp before ociseed.lock; ociseed pack ociseed.yaml --to usb; ociseed pack ociseed.yaml --to usb --locked",
        )
        .ok();
    assert_ne!(vendor.read("before"), vendor.read("ociseed.lock"));
}

fn a_folder_of_receipts_gives_a_delta_and_a_table() {
    let vendor = vendor(&[]);
    vendor.shell("mkdir sites; ociseed inspect layout --inventory inventory").ok();
    let receipt = |lines: &str| vendor.read("inventory").replace("inventory 3\n", &format!("inventory 3\n{lines}"));
    let north = "site Werk Süd\nseed 1\ndate 2027-01-03T04:05:06Z\napplication shop 1.3.0 failed\nhealth healthy\nfree-disk 2048\nmissing a.io/b:1\n";
    vendor.write("sites/a.txt", &format!("\u{feff}{}", receipt(north).replace('\n', "\r\n")));
    vendor.write("sites/b.txt", &receipt("site \u{1b}[2J\u{202e}evil\nseed 2\n"));
    vendor.write("sites/README.txt", "hello");
    vendor.pack(SHOP, "--since sites --to usb").exits(0).says(&["2 sites", "leaves out 3 layers", "README.txt"]);

    let table = vendor.shell("ociseed sites sites").ok().stdout;
    let cells: Vec<&str> =
        table.lines().nth(1).unwrap().split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    assert_eq!(cells, ["Werk Süd", "2027-01-03", "shop 1.3.0 (failed)", "healthy", "2.00 KiB", "a.io/b:1"]);
    assert!(!table.contains(['\u{1b}', '\u{202e}']), "{table}");
    assert_shape("sites.txt", &vendor.shell("ociseed sites sites -o json").ok().json());

    // A site whose receipt is damaged must not be left out of the next stick in silence.
    vendor.write("sites/c.txt", &receipt("free-disk lots\n"));
    vendor.pack(SHOP, "--since sites --to usb").exits(1).says(&["c.txt", "line 2"]);
    assert!(vendor.shell("ociseed sites sites").fails(&["c.txt"]).stdout.contains("Werk Süd"));
}
