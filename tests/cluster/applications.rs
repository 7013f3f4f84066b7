//! `apply`, `rollback`, the history and the keys, with Helm 3 and 4.

use libtest_mimic::Trial;
use ociseed_tests::cluster::Testbed;
use ociseed_tests::pool;
use ociseed_tests::process::{Run, eventually};
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, older_tools};
use ociseed_tests::vendor::{STABLE, Vendor};
use serde_json::{Value, json};
use std::process::Command;

pub fn all() -> Vec<Trial> {
    tests![[Testbed, Tools("helm cosign")] =>
        a_year_at_two_sites, nothing_of_an_application_is_lost_unasked, two_applications_share_a_seed_and_a_killed_run_goes_on]
}

#[derive(Clone, Copy)]
enum Helm {
    Three,
    Four,
}

struct Site {
    cluster: pool::Borrowed,
    helm: Helm,
}

impl Site {
    fn new(helm: Helm) -> Self {
        Self { cluster: pool::borrow(), helm }
    }

    /// In the vendor's folder, which has the stick.
    fn shell(&self, vendor: &Vendor, script: &str) -> Command {
        let path = match self.helm {
            Helm::Three => format!("PATH={}:$PATH", older_tools().display()),
            Helm::Four => String::new(),
        };
        self.cluster.aim(vendor.shell(&format!("{path}\n{script}")))
    }

    fn status(&self) -> Value {
        self.cluster.ociseed("status -o json").ok().json()
    }

    /// Such as `1.2.0 installed, before that 1.1.0`.
    fn state_of(&self, name: &str) -> String {
        let status = self.status();
        let found =
            status["applications"].as_array().unwrap().iter().find(|application| application["name"] == name).unwrap();
        let text = |key: &str| found[key].as_str().unwrap_or("none");
        format!("{} {}, before that {}", text("version"), text("state"), text("previous"))
    }

    fn revisions(&self) -> Vec<Value> {
        self.cluster.ociseed("history -o json").ok().json()["revisions"].as_array().unwrap().clone()
    }

    /// What the release's pod prints.
    fn message(&self, release: &str) -> String {
        let pod = only_pod(&self.cluster, release);
        let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
        assert!(image.starts_with("127.0.0.1:30050/") && image.contains("@sha256:"), "{image}");
        self.cluster
            .kubectl(&format!("-n shop logs {}", pod["metadata"]["name"].as_str().unwrap()))
            .ok()
            .stdout
            .trim()
            .into()
    }

    fn value(&self, map: &str, key: &str) -> Value {
        self.cluster.item("configmaps -n shop", map).unwrap()["data"][key].clone()
    }

    /// How many names the seed has, and how many revisions Helm has.
    fn size(&self) -> (usize, usize) {
        let status = self.status();
        let names = status["images"].as_array().unwrap().len() + status["superseded"].as_array().unwrap().len();
        (names, self.cluster.items("secrets -n shop -l owner=helm").len())
    }

    fn clear(&self) {
        self.cluster.ociseed("down --yes").ok();
    }
}

fn only_pod(cluster: &Testbed, release: &str) -> Value {
    eventually("one pod", || {
        let mut pods = cluster.items(&format!("pods -n shop -l app={release}"));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        if pods.len() == 1 { pods.pop() } else { None }
    })
}

/// Each month moves a tag, brings an image under a new one, and has a new chart.
fn pack_month(vendor: &mut Vendor, month: u32, key: &str, set: &str) {
    let tools = format!("example.com/team/tools:{month}");
    vendor.publish(&[(STABLE, &format!("month {month}")), (&tools, &format!("tools {month}"))]);
    vendor.write("shop/Chart.yaml", &format!("{{apiVersion: v2, name: shop, version: 1.{month}.0}}"));
    let declaration = format!(
        "{{name: shop, version: 1.{month}.0, images: ['{tools}'], install: [{{from: ./shop, namespace: shop, set: {{{set}}}}}]}}"
    );
    let since = if month == 0 { "" } else { "--since usb/sites" };
    let packed = vendor.pack(&declaration, &format!("{since} --sign-key {key}.key --to usb/seed")).exits(0);
    assert!(month == 0 || packed.stderr.contains("It is a delta"), "{}", packed.stderr);
}

fn a_year_at_two_sites() {
    let mut vendor = Vendor::new(&["old", "new"]);
    let (north, south) = (Site::new(Helm::Four), Site::new(Helm::Three));
    vendor.write("north.yaml", "greeting: hunter2\n");
    pack_month(&mut vendor, 0, "old", "greeting: the vendor's");
    let first = "ociseed apply usb/seed --signed-by old.pub";
    north
        .shell(&vendor, &format!("{first} --site north --site-values north.yaml --via stream"))
        .ok()
        .prints(&["shop 1.0.0 is installed"]);
    south.shell(&vendor, &format!("{first} --site south")).ok();

    let mut usual_size = None;
    for month in 1..=12 {
        let set = if month == 5 { "greeting: the vendor's, command: [/absent]" } else { "greeting: the vendor's" };
        pack_month(&mut vendor, month, if month < 8 { "old" } else { "new" }, set);
        match month {
            3 => {
                north.shell(&vendor, "ociseed apply usb/seed").ok();
                continue;
            }
            5 => {
                a_bad_version(&vendor, &north, &south);
                continue;
            }
            7 => an_old_stick(&vendor, &north),
            8 => a_new_key(&vendor, &north, &south),
            _ => {}
        }
        std::thread::scope(|scope| {
            for site in [&north, &south] {
                let vendor = &vendor;
                scope.spawn(move || {
                    site.shell(vendor, "ociseed apply usb/seed").ok().never_says("warning");
                    assert_eq!(site.message("shop"), format!("month {month}"));
                });
            }
        });
        match month {
            2 => {
                usual_size = Some(north.size());
                vendor.shell("cp -r usb/seed february").ok();
            }
            7 => {
                south.shell(&vendor, "ociseed pack seed://seed --to july >july.sha256").ok();
            }
            10 => a_restore(&vendor, &north),
            _ => {}
        }
    }

    assert_eq!((Some(north.size()), Some(south.size())), (usual_size, usual_size));
    assert_eq!(usual_size, Some((8, 2)));
    assert_eq!(south.state_of("shop"), "1.12.0 installed, before that 1.11.0");
    assert_eq!(
        (north.value("shop", "greeting"), south.value("shop", "greeting")),
        (json!("hunter2"), json!("the vendor's"))
    );
    let sites = vendor.shell("ociseed sites usb/sites").ok().stdout;
    assert_eq!(
        sites.lines().filter(|line| line.contains("shop 1.12.0") && line.contains("healthy")).count(),
        2,
        "{sites}"
    );
    vendor.shell("if grep -r hunter2 usb; then exit 1; fi").ok();
    an_old_backup(&vendor, &south);
    north.cluster.kubectl("delete namespace shop --wait=false").ok();
    north.cluster.ociseed("down").fails(&["the site's values"]);
    north.clear();
    south.clear();
}

fn a_bad_version(vendor: &Vendor, north: &Site, south: &Site) {
    let cause = ["pod shop/shop-", "/absent"];
    north
        .shell(vendor, "ociseed apply usb/seed --timeout 25s")
        .fails(&cause)
        .says(&["`ociseed rollback shop` goes back to 1.4.0"]);
    assert_eq!(north.state_of("shop"), "1.5.0 failed, before that 1.4.0");
    assert_eq!(north.revisions().last().unwrap()["state"], "failed");
    assert!(vendor.read("usb/sites/north.txt").contains("application shop 1.5.0 failed"));
    assert_shape("rollback.txt", &north.shell(vendor, "ociseed rollback shop -o json").ok().json());
    assert_eq!(north.state_of("shop"), "1.4.0 installed, before that 1.3.0");
    assert_eq!(north.message("shop"), "month 4");
    assert_eq!(north.cluster.run_on("node2", &format!("127.0.0.1:30050/{STABLE}")), "month 4");

    south
        .shell(vendor, "ociseed apply usb/seed --timeout 25s --rollback-on-failure")
        .fails(&cause)
        .prints(&["shop 1.5.0 FAILED, and the site is back at 1.4.0"]);
    assert_eq!(south.state_of("shop"), "1.4.0 installed, before that 1.2.0");
    assert_eq!(south.message("shop"), "month 4");
}

fn an_old_stick(vendor: &Vendor, site: &Site) {
    let before = site.revisions();
    for verb in ["apply", "add"] {
        site.shell(vendor, &format!("ociseed {verb} february --yes"))
            .fails(&["the stick has shop 1.2.0, and the site has 1.6.0"]);
    }
    assert_eq!(site.revisions(), before);
}

fn a_new_key(vendor: &Vendor, north: &Site, south: &Site) {
    north.shell(vendor, "ociseed apply usb/seed").fails(&["another key"]);
    let old = north.status()["keys"][0]["fingerprint"].as_str().unwrap().to_owned();
    north.shell(vendor, &format!("ociseed add --untrust {old}")).fails(&["would lose", &old]);
    north.shell(vendor, &format!("ociseed add --signed-by new.pub; ociseed add --untrust {old}")).ok();
    south.shell(vendor, "ociseed apply usb/seed --signed-by new.pub --untrust old.pub").ok();
    for site in [north, south] {
        let keys = site.status()["keys"].clone();
        assert!(keys.as_array().unwrap().len() == 1 && keys[0]["fingerprint"] != old, "{keys}");
        site.shell(vendor, "ociseed apply february --force").fails(&["another key"]);
        site.shell(vendor, "ociseed apply usb/seed --signed-by old.pub").fails(&["has revoked", &old]);
    }
}

/// The seed is lost with the site's values, and the application goes on running.
fn a_restore(vendor: &Vendor, site: &Site) {
    let (revisions, keys) = (site.revisions(), site.status()["keys"].clone());
    assert_shape("history.txt", &json!({"revisions": revisions}));
    site.shell(vendor, "ociseed pack seed://seed --to backup; if grep -r hunter2 backup; then exit 1; fi").ok();
    site.clear();
    site.shell(vendor, "ociseed up backup")
        .fails(&["the backup has these keys", keys[0]["fingerprint"].as_str().unwrap()]);
    site.shell(vendor, "ociseed up backup --via stream --yes").ok();
    assert_eq!(site.state_of("shop"), "1.10.0 restored, before that 1.9.0");
    assert_eq!((&site.revisions()[..revisions.len()], &site.status()["keys"]), (&revisions[..], &keys));

    site.shell(vendor, "ociseed apply usb/seed").fails(&["they are gone", "--site-values"]);
    site.shell(vendor, "ociseed apply usb/seed --site-values shop:north.yaml")
        .ok()
        .says(&["north.txt is not this seed's receipt"]);
    vendor.shell("mv usb/sites/north-*.txt usb/sites/north.txt").ok();
    assert_eq!(site.state_of("shop"), "1.10.0 installed, before that 1.9.0");
}

fn an_old_backup(vendor: &Vendor, site: &Site) {
    let keys = site.status()["keys"].clone();
    for verb in ["up", "add"] {
        site.shell(vendor, &format!("ociseed {verb} july --yes")).fails(&["--expect-sha256"]);
    }
    site.shell(vendor, "ociseed up july --yes --expect-sha256 $(cat july.sha256)").ok().says(&["was revoked"]);
    assert_eq!((site.state_of("shop").as_str(), &site.status()["keys"]), ("1.7.0 restored, before that 1.6.0", &keys));
}

/// It must arrive as it is written, and it has the release's own namespace.
const PLAIN: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: ops}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: text}
data: {text: '{{ .Values.a }} <no value> größer'}
";

fn nothing_of_an_application_is_lost_unasked() {
    let mut vendor = Vendor::new(&[]);
    let mut site = Site::new(Helm::Three);
    vendor.publish(&[(STABLE, "one")]);
    vendor.write("operator.yaml", PLAIN);
    let pack = |vendor: &Vendor, version: &str, entries: &str| {
        vendor.pack(&format!("{{name: shop, version: {version}, install: [{entries}]}}"), "--to usb/seed").exits(0);
    };
    pack(
        &vendor,
        "1.0.0",
        "{from: operator.yaml, namespace: ops}, {from: ./shop, namespace: shop, set: {claim: true}}",
    );

    // All of these are refused before anything changes.
    let before = site.cluster.objects(None);
    vendor.write("hook.yaml", "hook: true");
    vendor.write("other.yaml", "image: example.com/other:1");
    site.shell(&vendor, "ociseed apply usb/seed --site-values hook.yaml").fails(&[
        "Helm 3",
        "Pod shop/migration",
        "--mirror",
    ]);
    site.shell(&vendor, "ociseed apply usb/seed --site-values other.yaml")
        .fails(&["example.com/other:1", "neither the stick nor the seed"]);
    site.shell(&vendor, "ociseed apply usb/seed --dry-run").ok().says(&[STABLE]).prints(&[
        "shop 1.0.0 would be installed",
        "ops/operator: install",
        "To send:",
    ]);
    site.cluster.assert_holds(&before, None);
    site.shell(&vendor, "helm install shop ./shop -n shop --create-namespace").ok();
    site.shell(&vendor, "ociseed apply usb/seed --yes").fails(&["shop/shop exists", "--adopt"]);

    // A file stands where the receipts should go.
    let applied = site
        .shell(&vendor, "touch usb/sites; ociseed apply usb/seed --adopt -o json")
        .ok()
        .says(&["receipt was not written"]);
    assert_eq!(applied.json()["state"], "installed");
    let text = || site.cluster.item("configmaps -n ops", "text").map(|map| map["data"]["text"].clone());
    assert_eq!((site.message("shop"), text()), ("one".into(), Some(json!("{{ .Values.a }} <no value> größer"))));

    let versions = |site: &Site| {
        let queries = ["secrets -n ociseed", "secrets -n ops", "secrets -n shop", "configmaps -n ociseed"];
        let objects = queries.map(|query| site.cluster.items(query)).concat();
        objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let once = versions(&site);
    assert_shape("apply.txt", &site.shell(&vendor, "rm usb/sites; ociseed apply usb/seed -o json").ok().json());
    assert_eq!(versions(&site), once);

    vendor.publish(&[(STABLE, "two")]);
    pack(&vendor, "1.0.0", "{from: ./shop, namespace: shop, set: {hook: true}}");
    site.shell(&vendor, "ociseed apply usb/seed").fails(&["other content"]);
    pack(&vendor, "2.0.0", "{from: ./shop, namespace: shop, set: {hook: true}}");
    site.shell(&vendor, "ociseed apply usb/seed --mirror")
        .fails(&["a node may run the old one", "`ociseed load --mirror`"]);

    // From here on with Helm 4, which lets a hook's image be rewritten.
    site.helm = Helm::Four;
    site.shell(&vendor, "ociseed apply usb/seed").fails(&[
        "Helm release ops/operator",
        "Namespace ops",
        "PersistentVolumeClaim shop/data",
    ]);
    assert_eq!(versions(&site), once);
    site.shell(&vendor, "ociseed apply usb/seed --yes").ok();
    assert_eq!(site.cluster.kubectl("-n shop logs migration").ok().stdout, "two\n");
    assert!(
        site.cluster.item("namespaces", "ops").is_none()
            && site.cluster.items("persistentvolumeclaims -n shop").is_empty()
    );

    // The previous version stays whole.
    site.cluster.ociseed("prune --yes").ok().says(&["nothing to prune"]);
    site.cluster.ociseed("rm ociseed.local/applications/shop:1.0.0").fails(&["the application shop 1.0.0"]);
    site.clear();
}

fn two_applications_share_a_seed_and_a_killed_run_goes_on() {
    let mut vendor = Vendor::new(&["ours"]);
    let site = Site::new(Helm::Four);
    vendor.write("values.yaml", "");
    vendor.write("plain.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {text: '{{ a }}'}}");
    let pack = |vendor: &mut Vendor, name: &str, version: u32, more: &str| {
        vendor.publish(&[(STABLE, &format!("{name} {version}"))]);
        let files = "[{from: values.yaml}, {from: bin/helm}]";
        let declaration = format!(
            "{{name: {name}, version: {version}.0.0, files: {files}, install: [{{from: ./shop, as: {name}, namespace: shop{more}}}]}}"
        );
        vendor.pack(&declaration, &format!("--sign-key ours.key --to {name}-{version}")).exits(0);
    };
    vendor
        .shell(r#"mkdir bin; printf '#!/bin/sh\nexec %s "$@"\n' $(command -v helm) >bin/helm; chmod +x bin/helm"#)
        .ok();

    // With no helm on the path, the stick's is run only under a signature.
    pack(&mut vendor, "till", 1, "}, {from: plain.yaml, namespace: shop");
    site.shell(&vendor, "PATH=/nonexistent $OCISEED apply till-1").fails(&["only if --signed-by"]);
    let elsewhere = "KUBECONFIG=/nonexistent HELM_KUBECONTEXT=absent PATH=/nonexistent";
    site.shell(
        &vendor,
        &format!("file=$KUBECONFIG; {elsewhere} $OCISEED apply till-1 --signed-by ours.pub --kubeconfig $file"),
    )
    .ok();
    assert_eq!(site.value("plain", "text"), "{{ a }}");
    pack(&mut vendor, "shop", 1, "");
    site.shell(&vendor, "ociseed apply shop-1; ociseed extract seed://seed --to out; test -e out/shop/values.yaml -a -e out/till/values.yaml").ok();
    let till = only_pod(&site.cluster, "till")["metadata"]["uid"].clone();

    pack(&mut vendor, "shop", 2, ", set: {delay: 8}");
    let run = site.shell(&vendor, "exec ociseed apply shop-2").start();
    eventually("a pending release", || site.cluster.items("secrets -n shop -l status=pending-upgrade").pop());
    run.signal(libc::SIGKILL);
    run.wait();
    assert_eq!(site.state_of("shop"), "2.0.0 unfinished, before that 1.0.0");
    site.shell(&vendor, "ociseed apply shop-2").ok();
    assert_eq!(
        (site.state_of("shop").as_str(), site.message("shop").as_str()),
        ("2.0.0 installed, before that 1.0.0", "shop 2")
    );

    // An entry that a version has dropped comes back with a rollback.
    site.shell(&vendor, "ociseed rollback shop").ok();
    assert_eq!((site.message("shop"), &only_pod(&site.cluster, "till")["metadata"]["uid"]), ("shop 1".into(), &till));
    site.shell(&vendor, "ociseed rollback shop").fails(&["no good version of shop before 1.0.0"]);
    pack(&mut vendor, "till", 2, "");
    site.shell(&vendor, "ociseed apply till-2 --yes").ok();
    assert_eq!(site.cluster.item("configmaps -n shop", "plain"), None);
    site.shell(&vendor, "ociseed rollback till").ok();
    assert_eq!((site.value("plain", "text"), site.message("till").as_str()), (json!("{{ a }}"), "till 1"));

    // A stick with no version is held against the history.
    let add = |vendor: &mut Vendor, message: &str| {
        vendor.publish(&[("a.io/tool:1", message)]);
        site.shell(vendor, "ociseed pack layout --sign-key ours.key --to loose; ociseed add loose")
    };
    add(&mut vendor, "old").ok();
    add(&mut vendor, "new").ok();
    add(&mut vendor, "old").fails(&["the newer image of a.io/tool:1", "--yes"]);
    site.clear();
}
