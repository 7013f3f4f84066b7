//! `ociseed.yaml` and its lock, with the real helm, cosign and registry.

use crate::charts::{pod, site, with_helm, write};
use libtest_mimic::Trial;
use ociseed_tests::docker_registry::DockerRegistry;
use ociseed_tests::layout::{APP, Layout};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, repository};
use ociseed_tests::web::WebServer;
use std::process::Command;

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm kustomize cosign crane oras docker-registry jq")] => a_lock_outlasts_every_tag, a_gitops_repository_brings_its_charts,
        charts_and_files_come_from_the_command_line, haulers_manifests_are_a_source, declared_keys_are_for_what_registries_give,
        the_schema_takes_what_ociseed_takes]
}

/// `example.com` is a registry with the tests' images and the chart `till`. `charts.test` is a Helm repository with `proxy`.
struct Vendor {
    layout: Layout,
    registry: DockerRegistry,
    web: WebServer,
}

impl Vendor {
    fn start() -> Self {
        let (mut layout, ..) = site();
        layout.name(&layout.data_image("amd64", 7, 100), "example.com/team/app:2");
        let vendor =
            Self { web: WebServer::of(&layout.folder().join("www")), registry: DockerRegistry::plain(), layout };
        vendor
            .run("$OCISEED push layout --to $R --strip-host --plain-http; mkdir www; publish 1.0.0; echo k3s >www/k3s")
            .ok();
        vendor
    }

    /// `publish VERSION` releases both charts, and `seed` is ociseed with this vendor as its mirror.
    fn run(&self, script: &str) -> Command {
        let functions = r#"
            export XDG_CACHE_HOME=$PWD/cache COSIGN_PASSWORD=
            named() { rm -rf $1; cp -r chart $1; sed -i "s/^name:.*/name: $(basename $1)/" $1/Chart.yaml; }
            publish() {
                named src/proxy; helm package src/proxy --version $1 -d www; helm repo index www
                named src/till; helm package src/till --version $1 -d src; helm push src/till-$1.tgz oci://$R/charts --plain-http
            } >&2
            seed() { $OCISEED "$@" --from-mirror example.com=http://$R --from-mirror charts.test=$W; }
            mkdir -p src"#;
        let mut command = with_helm(&self.layout, &format!("{functions}\n{script}"));
        command.env("R", &self.registry.address).env("W", &self.web.url);
        command
    }

    #[track_caller]
    fn names(&self, source: &str) -> String {
        self.run(&format!("seed inspect {source} -o json | jq -r '.contents[].name'")).ok().stdout.replace('\n', " ")
    }
}

const DECLARATION: &str = "\
platforms: [linux/amd64]
images: [example.com/team/app:2, example.com/team/conformance:1]
charts:
  - {from: ./shop, values: [site.yaml]}
  - {from: 'oci://example.com/charts/till', version: 1.x, set: {migration: {enabled: true}}}
  - {from: 'https://charts.test', name: proxy, version: 1.x}
files:
  - {from: ./tool}
  - {from: ['https://charts.test/absent', 'https://charts.test/k3s'], name: bin/k3s, executable: true}
exclude: ['*/conformance']
";

fn a_lock_outlasts_every_tag() {
    let vendor = Vendor::start();
    write(&vendor.layout, "app/ociseed.yaml", DECLARATION);
    write(&vendor.layout, "app/site.yaml", "image: {tag: '2'}");
    let dependency = "dependencies: [{name: proxy, version: 1.x, repository: 'https://charts.test'}]";
    let sign = "cosign sign -y --use-signing-config=false --tlog-upload=false --new-bundle-format=false --key cosign.key $R/team/app:2";
    vendor.run(&format!("named app/shop; echo \"{dependency}\" >>app/shop/Chart.yaml; install /bin/true app/tool; cosign generate-key-pair; {sign}")).ok();
    vendor.run("seed pack app/ociseed.yaml --locked --to usb").fails(&["there is no app/ociseed.lock"]);
    let pack = |arguments: &str| vendor.run(&format!("seed pack {arguments} --to usb"));
    let first = pack("app/ociseed.yaml").ok().says(&["Wrote app/ociseed.lock"]).never_says("warning").stdout;
    assert_eq!(
        vendor.names("usb"),
        "charts.test/proxy:1.0.0 example.com/charts/till:1.0.0 example.com/team/app:1 example.com/team/app:2 example.com/team/migration:1 \
         ociseed.local/charts/shop:1.0.0 ociseed.local/files/bin/k3s:latest ociseed.local/files/tool:latest "
    );
    vendor.run("seed inspect usb -o json | grep $(crane digest $R/charts/till:1.0.0); seed inspect usb --covers app/shop --platform amd64 --no-cache").ok();

    // The site gets all back, and real helm and oras read it from a seed.
    let served = Server::cli([vendor.layout.folder().join("usb")]);
    let at_the_site = format!(
        "$OCISEED extract usb --to site; cmp site/tool /bin/true; test -x site/tool -a -x site/bin/k3s; cmp site/proxy-1.0.0.tgz www/proxy-1.0.0.tgz
        tar -tf site/shop-1.0.0.tgz shop/charts/proxy/Chart.yaml; helm template oci://{0}/charts/shop --plain-http | grep team/app
        oras pull --plain-http {0}/files/bin/k3s:latest -o pulled; cmp pulled/bin/k3s www/k3s",
        served.address
    );
    vendor.run(&at_the_site).ok();

    // A colleague has another checkout and an empty cache, and each tag has moved.
    let moves = "crane cp $R/team/app:2 $R/team/app:1; crane tag $R/team/migration:1 old; crane cp $R/team/app:2 $R/team/migration:1";
    vendor
        .run(&format!(
            "{moves}; COSIGN_PASSWORD= {sign} -a second=signature; publish 1.1.0; cp -r app other; rm -r cache helm"
        ))
        .ok();
    vendor.run("crane cp $R/charts/till:1.1.0 $R/charts/till:1.0.0; sed -i 's/$/\r/' other/ociseed.{yaml,lock}; sleep 1; touch other/shop/*").ok();
    assert_eq!(pack("other/ociseed.yaml --locked").ok().stdout, first);
    assert_eq!(pack("other/ociseed.yaml").ok().never_says("Wrote other").stdout, first);

    // Only what is new or named is resolved.
    let changes = |arguments: &str| {
        pack(arguments).ok();
        vendor.run("diff app/ociseed.lock other/ociseed.lock --strip-trailing-cr | grep '^[<>]' || :; cp other/ociseed.lock app").ok().stdout
    };
    vendor.run("sed -i 's|^images: .|&example.com/team/migration:old, |' other/ociseed.yaml").ok();
    pack("other/ociseed.yaml --locked").fails(&["lacks these", "example.com/team/migration:old"]);
    assert_eq!(changes("other/ociseed.yaml").lines().count(), 2);
    let changed = changes("other/ociseed.yaml --update till");
    assert!(
        changed.contains("version: \"1.1.0\"") && !changed.contains("proxy") && !changed.contains("team/"),
        "{changed}"
    );
    pack("other/ociseed.yaml --only '*/tool' --update nothing")
        .ok()
        .says(&["matches nothing"])
        .never_says("Wrote other");
    vendor.run("echo new | tee www/k3s >other/tool; rm -r cache").ok();
    pack("other/ociseed.yaml --locked").fails(&[
        "the file tool",
        "the file bin/k3s",
        "404",
        "its sha256 is",
        "--update",
    ]);
    // The lock follows the user's own file, and never a download.
    pack("other/ociseed.yaml").fails(&["the file bin/k3s", "its sha256 is", "--update"]).never_says("the file tool");
    assert_ne!(pack("--update other/ociseed.yaml").ok().stdout, first);
    assert!(vendor.names("usb").contains("charts.test/proxy:1.1.0"));
    pack("usb --locked").outcome().exits(2);
}

fn a_gitops_repository_brings_its_charts() {
    let vendor = Vendor::start();
    let objects = "\
{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: vendor}, spec: {url: 'https://charts.test'}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: proxy}
spec: {chart: {spec: {chart: proxy, version: 1.x, sourceRef: {kind: HelmRepository, name: vendor}}}}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: till}
spec: {source: {repoURL: example.com/charts, chart: till, targetRevision: 1.0.0}}
";
    write(&vendor.layout, "fleet/all.yaml", objects);
    write(&vendor.layout, "ociseed.yaml", "manifests: [fleet]");
    vendor.run("seed pack ociseed.yaml --to usb; $OCISEED inspect usb --covers fleet --no-cache").ok();
    let expected = format!("charts.test/proxy:1.0.0 example.com/charts/till:1.0.0 {APP} ");
    assert_eq!([vendor.names("usb"), vendor.names("--manifests fleet")], [expected.as_str(); 2]);

    // helm finds each chart where the rewritten objects say.
    let served = Server::cli([vendor.layout.folder().join("usb")]);
    let rewrite = format!("$OCISEED rewrite fleet --pin usb --chart-registry {} >moved.yaml", served.address);
    vendor.run(&rewrite).ok().says(&["These now fetch their charts", "HelmRepository vendor", "Application till"]);
    assert_eq!(
        vendor.run("$OCISEED images moved.yaml --plain-http").ok().never_says("warning").stdout,
        format!("{APP}\n")
    );
    let unheld = vendor.run("$OCISEED rewrite fleet --pin layout").ok().says(&["HelmRepository vendor stays as it is"]);
    assert_eq!(unheld.stdout, objects);
}

fn charts_and_files_come_from_the_command_line() {
    let vendor = Vendor::start();
    let names = vendor.names("--chart chart --set chart:image.tag=2 --chart oci://example.com/charts/till --file www --file https://charts.test/k3s");
    assert_eq!(
        names,
        "example.com/charts/till:1.0.0 example.com/team/app:1 example.com/team/app:2 ociseed.local/charts/app:1.0.0 \
         ociseed.local/files/k3s:latest ociseed.local/files/www:latest "
    );
    assert_eq!(
        vendor.names("--chart https://charts.test/proxy-1.0.0.tgz"),
        format!("{APP} ociseed.local/charts/proxy:1.0.0 ")
    );
    assert_eq!(vendor.names("--manifests oci://example.com/charts/till"), format!("{APP} "));
    write(&vendor.layout, "pod.yaml", &pod("a", APP));
    for source in ["chart", "www/proxy-1.0.0.tgz", "www/k3s", "chart/values.yaml", "pod.yaml"] {
        vendor.run(&format!("seed inspect {source}")).fails(&["--chart PATH", "--file PATH"]);
    }
    vendor.run("seed inspect --chart www/k3s").fails(&["not a chart"]);
}

fn haulers_manifests_are_a_source() {
    let vendor = Vendor::start();
    let document = |kind: &str, entries: &str| {
        format!(
            "---\napiVersion: content.hauler.cattle.io/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {{{}: [{entries}]}}\n",
            kind.to_lowercase()
        )
    };
    let documents = [
        document("Images", "{name: 'example.com/team/migration:1', platform: linux/arm64}"),
        document(
            "Charts",
            "{name: proxy, repoURL: 'https://charts.test'}, {name: till, repoURL: 'oci://example.com/charts', add-images: true}",
        ),
        document("Files", "{path: 'https://charts.test/k3s', name: install.sh}"),
    ];
    write(&vendor.layout, "hauler.yaml", &documents.concat());
    let packed = vendor.run("seed pack hauler.yaml --to usb -o json; test -s hauler.lock").ok().json();
    assert_eq!(packed["images"][3]["platforms"], serde_json::json!(["linux/arm64"]));
    assert_eq!(
        vendor.run("$OCISEED extract usb --to site").ok().stdout,
        "site/install.sh\nsite/proxy-1.0.0.tgz\nsite/till-1.0.0.tgz\n"
    );
}

fn declared_keys_are_for_what_registries_give() {
    let vendor = Vendor::start();
    write(
        &vendor.layout,
        "ociseed.yaml",
        "charts: [{from: chart}]\nfiles: [{from: www/k3s}]\nverifyKeys: [cosign.pub]",
    );
    vendor
        .run("cosign generate-key-pair; seed pack ociseed.yaml --to usb")
        .fails(&["ociseed.yaml refuses 1 image", APP]);
    let sign = "cosign sign -y --use-signing-config=false --tlog-upload=false --key cosign.key $R/team/app:1";
    vendor.run(&format!("test ! -e ociseed.lock; {sign}; seed pack ociseed.yaml --verify-key cosign.pub --sign-key cosign.key --to usb")).ok();
    // At the site, only the payload's signature can vouch for a chart or a file.
    vendor.run("$OCISEED inspect usb --verify-key cosign.pub").fails(&["refuses 2 images"]);
    let marks =
        "$OCISEED inspect usb --verify-key cosign.pub --signed-by cosign.pub -o json | jq -r '.contents[].signature'";
    assert_eq!(vendor.run(marks).ok().stdout, "valid\npayload\npayload\n");
}

fn the_schema_takes_what_ociseed_takes() {
    let layout = Layout::default();
    let validate = |text: &str| {
        write(&layout, "ociseed.yaml", text);
        let program = "import json, jsonschema, sys, yaml; jsonschema.validate(yaml.safe_load(open('ociseed.yaml')), json.load(open(sys.argv[1])))";
        let mut python = layout.shell(r#"/usr/bin/python3 -c "$0" "$1""#);
        python.arg(program).arg(repository().join("docs/ociseed.schema.json")).outcome()
    };
    validate(DECLARATION).exits(0);
    for wrong in ["image: [a]", "charts: [{name: a}]", "files: [{from: a, sha256: b}]", "files: [a]"] {
        validate(wrong).exits(1).says(&["ValidationError"]);
    }
}
