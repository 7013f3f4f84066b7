//! A range takes the version that the tool which will ask for it would take.

use crate::workshop::{Workshop, object};
use libtest_mimic::Trial;
use ociseed_tests::layout::{Layout, OCI_MANIFEST, noise};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const SOURCE: &str = "source.toolkit.fluxcd.io/v1";
const RELEASE: &str = "helm.toolkit.fluxcd.io/v2";

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm")] => generated_ranges_match_as_in_helm, each_controller_takes_its_own_tag,
        a_seed_finds_a_version_as_its_repository_did]
}

fn add_chart(layout: &mut Layout, name: &str, archive: &[u8]) {
    let config = layout.blob("application/vnd.cncf.helm.config.v1+json", br#"{"name":"db","version":"1.0.0"}"#);
    let layer = layout.blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive);
    layout.name(&layout.document(OCI_MANIFEST, json!({"config": config, "layers": [layer]})), name);
}

/// Seeded choices.
struct Dice(std::vec::IntoIter<u8>);

impl Dice {
    fn one_of(&mut self, choices: &[&'static str]) -> &'static str {
        choices[usize::from(self.0.next().unwrap()) % choices.len()]
    }

    fn version(&mut self) -> String {
        let numbers = [(); 3].map(|()| self.one_of(&["0", "1", "2"])).join(".");
        format!("{}{numbers}{}", self.one_of(&["", "", "v"]), self.one_of(&["", "", "", "-0", "-rc.1", "-rc.10", "+b"]))
    }

    fn bound(&mut self) -> String {
        let major = self.one_of(&["0", "0", "1", "1", "1", "2", "2", "*", "x"]);
        let rest = self.one_of(&["", ".0", ".1", ".x", ".0.0", ".0.1", ".1.0", ".1.1", ".2.2", ".1.*", ".X.1"]);
        format!("{}{major}{rest}{}", self.one_of(&["", "", "", "v"]), self.one_of(&["", "", "", "-0", "-rc.2"]))
    }

    fn condition(&mut self) -> String {
        let operator = self.one_of(&["", "=", "!=", ">", "<", ">=", "=>", "<=", "=<", "~", "~>", "^", "^ ", ">= "]);
        format!("{operator}{}", self.bound())
    }

    fn range(&mut self) -> String {
        match self.one_of(&["", "", "", " ", ", ", ",", " || ", "||", " - "]) {
            "" => self.condition(),
            " - " => format!("{} - {}", self.bound(), self.bound()),
            joint => format!("{}{joint}{}", self.condition(), self.condition()),
        }
    }
}

/// Each chart has one version, and an archive that cannot be read. So a release is unread for that reason if its range takes the version.
fn generated_ranges_match_as_in_helm() {
    let mut shop = Workshop::new();
    let mut dice = Dice(noise(30, 20_000).into_iter());
    let versions: Vec<String> = (0..40).map(|_| dice.version()).collect();
    for (number, version) in versions.iter().enumerate() {
        add_chart(&mut shop.layout, &format!("charts.test/c{number}:{}", version.replace('+', "_")), b"no archive");
    }
    let mut pairs = Vec::new();
    let mut objects = vec![object(SOURCE, "HelmRepository", "all", json!({"url": "https://charts.test"}))];
    for first in (0..400).map(|number| number % 4) {
        let range = dice.range();
        for number in (first..versions.len()).step_by(4) {
            let source = json!({"kind": "HelmRepository", "name": "all"});
            let chart = json!({"spec": {"chart": format!("c{number}"), "version": range, "sourceRef": source}});
            objects.push(object(RELEASE, "HelmRelease", &format!("r{}", pairs.len()), json!({"chart": chart})));
            pairs.push(json!([range, versions[number]]));
        }
    }
    shop.write_objects("releases.yaml", &objects);
    let covers =
        shop.run("ociseed inspect layout --no-cache --covers releases.yaml -o json 2>/dev/null").outcome().json();
    let unread = covers["covers"]["unread"].as_array().unwrap();
    assert_eq!(unread.len(), pairs.len());
    let taken = unread.iter().filter(|cause| cause["reason"].as_str().unwrap().contains("not a chart's archive"));
    let ours: BTreeSet<usize> =
        taken.map(|cause| cause["name"].as_str().unwrap()["HelmRelease r".len()..].parse().unwrap()).collect();

    shop.write("oracle/Chart.yaml", "{apiVersion: v2, name: oracle, version: 1.0.0}");
    shop.write("oracle/values.yaml", &json!({"pairs": pairs}).to_string());
    let template = "taken:\n{{- range $number, $pair := .Values.pairs }}{{ if semverCompare (first $pair) (last $pair) }}\n- {{ $number }}{{ end }}{{ end }}";
    shop.write("oracle/templates/taken.yaml", template);
    let printed = shop.run("helm template oracle").ok().stdout;
    let helms: BTreeSet<usize> = printed.lines().filter_map(|line| line.strip_prefix("- ")?.parse().ok()).collect();
    let disagreements: Vec<&Value> = ours.symmetric_difference(&helms).map(|number| &pairs[*number]).collect();
    assert_eq!(disagreements, [&Value::Null; 0]);
    assert!((500..3500).contains(&helms.len()), "{} of {} match", helms.len(), pairs.len());
}

fn each_controller_takes_its_own_tag() {
    let mut shop = Workshop::new();
    for version in ["1.2.3", "1.3.0", "v1.4.0"] {
        shop.publish("db", version);
        let archive = std::fs::read(shop.layout.folder().join(format!("www/db-{version}.tgz"))).unwrap();
        add_chart(&mut shop.layout, &format!("charts.test/all/db:{version}"), &archive);
    }
    let registry = Server::cli([shop.layout.path()]);
    let flux = |reference: Value| {
        vec![
            object(SOURCE, "OCIRepository", "db", json!({"url": "oci://charts.test/all/db", "ref": reference})),
            object(RELEASE, "HelmRelease", "db", json!({"chartRef": {"kind": "OCIRepository", "name": "db"}})),
        ]
    };
    let argo = |url: &str| {
        let source = json!({"repoURL": url, "chart": "db", "targetRevision": "1.x"});
        vec![object("argoproj.io/v1alpha1", "Application", "db", json!({"source": source}))]
    };
    let k3s =
        object("helm.cattle.io/v1", "HelmChart", "db", json!({"chart": "oci://charts.test/all/db", "version": "1.x"}));
    for (objects, expected) in [
        (vec![k3s], "db:1.3.0"),
        (flux(json!({"semver": "1.x"})), "db:v1.4.0"),
        (flux(json!({"semver": "1.x", "semverFilter": r"^1\.2\."})), "db:1.2.3"),
        (argo("charts.test/all"), "db:v1.4.0"),
        (argo("oci://charts.test/all/db"), "db:v1.4.0"),
    ] {
        shop.write_objects("all.yaml", &objects);
        assert_eq!(
            shop.images(&format!("all.yaml --from-mirror charts.test=http://{}/charts.test", registry.address)),
            expected
        );
        let covers = shop.run("ociseed inspect layout --no-cache --covers all.yaml").fails(&["lack 1 of the 1"]);
        assert_eq!(covers.stdout, format!("a.io/{expected}\n"));
    }
}

fn a_seed_finds_a_version_as_its_repository_did() {
    let shop = Workshop::new();
    shop.publish("db", "v1.2.0");
    let pack = "ociseed pack --manifests all.yaml --exclude 'a.io/*' --from-mirror charts.test=$W --to usb";
    for version in ["1.2.0", "v1.2.0", "1.2", "1.x"] {
        let spec = json!({"repo": "https://charts.test", "chart": "db", "version": version});
        shop.write_objects("all.yaml", &[object("helm.cattle.io/v1", "HelmChart", "db", spec)]);
        shop.run(pack).ok();
        let seed = Server::cli([shop.layout.folder().join("usb")]);
        let rewritten =
            shop.run(&format!("ociseed rewrite all.yaml --pin usb --chart-registry {}", seed.address)).ok().stdout;
        let spec = serde_json::from_str::<Value>(&rewritten[4..]).unwrap()["spec"].take();
        assert_eq!(spec["repo"], "");
        shop.run(&format!("helm show chart {} --version {version} --plain-http", spec["chart"])).ok();
    }
    assert_eq!(shop.run("ociseed extract usb --to site").ok().stdout, "site/db-v1.2.0.tgz\n");
    shop.run("ociseed pack usb --only '*:v1.2.0' --to older; ociseed rewrite all.yaml --pin older")
        .fails(&["only under the tag v1.2.0"]);
}
