//! The chart that the site gets is the one that its author meant, and the stick has all that it can run.

use crate::charts::pod;
use crate::workshop::Workshop;
use libtest_mimic::Trial;
use ociseed_tests::process::{Outcome, Run};
use ociseed_tests::server::Server;
use ociseed_tests::tests;
use ociseed_tests::tools::Need::*;
use ociseed_tests::web::WebServer;

pub fn all() -> Vec<Trial> {
    tests![[Tools("helm")] => dependencies_are_completed_at_every_depth, nothing_stale_wins_in_silence,
        the_archive_is_held_against_the_folder, provenance_files_travel, a_chart_needs_what_an_upgrade_runs,
        a_chart_needs_what_it_lists, a_remote_schema_is_refused_and_never_fetched, a_password_goes_only_to_its_host]
}

/// Packs `./shop`. Its standard output has the images that the real helm gets from the carried archive.
#[track_caller]
fn carry(shop: &Workshop) -> Outcome {
    shop.write("ociseed.yaml", "charts: [{from: ./shop, images: false}]");
    let script = "find shop -type f | sort >before; ociseed pack ociseed.yaml --update --to usb >&2; find shop -type f | sort | diff before -
        ociseed extract usb --to site --yes >&2; helm template site/shop-1.0.0.tgz | grep -o 'a.io/.*' | cut -c6- | sort | xargs";
    shop.run(script).outcome()
}

fn dependencies_are_completed_at_every_depth() {
    let shop = Workshop::new();
    for (name, version) in [("db", "1.0.0"), ("db", "2.0.0"), ("cache", "1.0.0"), ("cache", "1.1.0")] {
        shop.publish(name, version);
    }
    let dependencies = "dependencies:
- {name: db, version: 1.x, repository: $W, alias: blue}
- {name: db, version: 2.x, repository: '@vendor', alias: green}
- {name: api, version: 1.0.0}";
    shop.chart("shop", "shop", "1.0.0", dependencies);
    shop.chart(
        "shop/charts/api",
        "api",
        "1.0.0",
        "dependencies: [{name: cache, version: ^1.0, repository: 'alias:vendor'}]",
    );
    carry(&shop).exits(1).says(&["no repository called vendor", "helm repo add vendor"]);

    shop.write("ociseed.yaml", "charts: [{from: bare.tgz, images: false}]");
    shop.run("tar -czf bare.tgz shop; ociseed pack ociseed.yaml --to usb")
        .fails(&["its archive lacks the dependency db"]);

    shop.run("helm repo add vendor $W").ok();
    let expected = "api:1.0.0 cache:1.1.0 db:1.0.0 db:2.0.0 shop:1.0.0";
    assert_eq!(carry(&shop).exits(0).never_says("warning").stdout.trim(), expected);
    assert_eq!(shop.images("shop"), expected);
    assert_eq!(shop.run("PATH=$OLD:$PATH ociseed images shop").ok().stdout.lines().count(), 5);

    shop.write("shop/charts/api/Chart.lock", "dependencies: [{name: cache, version: 1.0.0, repository: $W}]");
    assert_eq!(carry(&shop).exits(0).stdout.trim(), expected.replace("1.1.0", "1.0.0"));
}

fn nothing_stale_wins_in_silence() {
    let shop = Workshop::new();
    shop.publish("db", "1.0.0");
    shop.chart("api", "api", "1.0.0", "");
    let needs = |db: &str| {
        format!(
            "dependencies: [{{name: db, version: {db}, repository: $W}}, {{name: api, version: 1.0.0, repository: 'file://../api'}}]"
        )
    };
    shop.chart("shop", "shop", "1.0.0", &needs("1.x"));
    shop.run("helm dependency update shop").ok();
    shop.publish("db", "1.1.0");
    shop.publish("db", "2.0.0");
    assert_eq!(carry(&shop).exits(0).never_says("warning").stdout, "api:1.0.0 db:1.0.0 shop:1.0.0\n");

    shop.chart("shop", "shop", "1.0.0", &needs("2.0.0"));
    shop.write("api/values.yaml", "tag: edited");
    let stale = [
        "Chart.lock is out of date",
        "db-1.0.0.tgz has db 1.0.0, but the chart asks for db 2.0.0",
        "api-1.0.0.tgz differs",
    ];
    assert_eq!(carry(&shop).exits(0).says(&stale).stdout, "api:edited db:2.0.0 shop:1.0.0\n");

    // A folder may hold its author's own changes.
    shop.run("cd shop/charts; tar -xf db-1.0.0.tgz; rm db-1.0.0.tgz").ok();
    carry(&shop).exits(1).says(&["charts/db has db 1.0.0, but the chart asks for db 2.0.0"]);
}

fn the_archive_is_held_against_the_folder() {
    let shop = Workshop::new();
    shop.chart("shop", "shop", "1.0.0", "");
    shop.write("shop/.helmignore", "\u{feff}# notes\r\n*.bak\r\n/top.txt\r\nci/\r\ndocs/[a-c]*.md\r\n");
    for path in [
        "a.bak",
        "x/b.bak",
        "top.txt",
        "x/top.txt",
        "ci/a",
        "x/ci",
        "docs/a.md",
        "docs/d.md",
        "templates/.swap",
        ".git/HEAD",
    ] {
        shop.write(&format!("shop/{path}"), "\u{feff}text");
    }
    let kept = ".helmignore Chart.yaml docs/d.md templates/pod.yaml values.yaml x/ci x/top.txt\n";
    for change in [":", "rm -r shop/.git"] {
        shop.run(change).ok();
        carry(&shop).exits(0);
        assert_eq!(shop.run("tar -tf site/shop-1.0.0.tgz | cut -c6- | xargs").ok().stdout, kept);
    }

    shop.write(
        "bin/helm",
        "#!/bin/sh\ncp -r shop other; echo 'tag: other' >other/values.yaml; exec $REAL package other -d $4",
    );
    let script = "chmod +x bin/helm; REAL=$(which helm) PATH=$PWD/bin:$PATH ociseed pack ociseed.yaml --to usb";
    shop.run(script).fails(&["otherwise from its archive than from its folder", "values.yaml"]);
}

fn provenance_files_travel() {
    let shop = Workshop::new();
    shop.publish("db", "1.0.0");
    shop.write("www/db-1.0.0.tgz.prov", "-----BEGIN PGP SIGNED MESSAGE-----\nfirst");
    for entry in ["from: www/db-1.0.0.tgz", "from: $W/db-1.0.0.tgz", "from: $W, name: db"] {
        shop.write("ociseed.yaml", &format!("charts: [{{{entry}, images: false}}]"));
        let script = "rm -rf site; ociseed pack ociseed.yaml --to usb; ociseed extract usb --to site; diff -r -x index.yaml www site";
        shop.run(script).ok();
    }
    let seed = Server::cli([shop.layout.folder().join("usb")]);
    shop.run(&format!("helm pull oci://{}/db --plain-http --prov; cmp {{www/,}}db-1.0.0.tgz.prov", seed.address)).ok();

    shop.write("www/db-1.0.0.tgz.prov", "-----BEGIN PGP SIGNED MESSAGE-----\nsecond");
    shop.run("ociseed pack ociseed.yaml --locked --to usb").ok();
    shop.run("rm -rf .cache helm; ociseed pack ociseed.yaml --to usb")
        .fails(&["no longer the archive that the lock has"]);
}

fn a_chart_needs_what_an_upgrade_runs() {
    let shop = Workshop::new();
    shop.chart("shop", "shop", "1.0.0", "");
    let only_if = |condition: &str, name: &str| {
        format!("{{{{- if {condition} }}}}\n{}{{{{- end }}}}", pod(name, &format!("a.io/{name}:1")))
    };
    shop.write("shop/templates/setup.yaml", &only_if(".Release.IsInstall", "setup"));
    shop.write("shop/templates/migrate.yaml", &only_if(".Release.IsUpgrade", "migrate"));
    shop.write("shop/templates/later.yaml", &only_if("gt .Release.Revision 1", "later"));
    let guards = r#"{{- if .Release.IsUpgrade }}{{ "give: the old password" | fail }}{{ required "and: the key" .Values.key }}{{ end }}"#;
    shop.write("shop/templates/guard.yaml", guards);
    assert_eq!(shop.images("shop"), "later:1 migrate:1 setup:1 shop:1.0.0");
    assert_eq!(shop.images("shop -f - <<<'tag: piped'"), "later:1 migrate:1 setup:1 shop:piped");
    assert_eq!(shop.run("PATH=$OLD:$PATH ociseed images shop").ok().never_says("warning").stdout.lines().count(), 4);
    assert!(!shop.run("ociseed rewrite shop").ok().stdout.contains("migrate"));

    shop.write("shop/templates/guard.yaml", "{{ if .Release.IsUpgrade }}{{ .Values.absent.key }}{{ end }}");
    shop.is_unread("shop", &["as an upgrade", "guard.yaml"]);
}

fn a_chart_needs_what_it_lists() {
    let shop = Workshop::new();
    let listing =
        |key: &str, image: &str| format!("annotations:\n  {key}: |\n    - name: a\n      image: a.io/{image}:1\n");
    let dependencies = "dependencies: [{name: db, version: 1.0.0, alias: store, condition: store.enabled}]";
    shop.chart("shop", "shop", "1.0.0", &(listing("artifacthub.io/images", "worker") + dependencies));
    shop.chart("shop/charts/db", "db", "1.0.0", &listing("images", "backup"));
    assert_eq!(shop.images("shop"), "backup:1 db:1.0.0 shop:1.0.0 worker:1");
    assert_eq!(shop.images("shop --set store.enabled=false"), "shop:1.0.0 worker:1");
}

fn a_remote_schema_is_refused_and_never_fetched() {
    let shop = Workshop::new();
    shop.chart("shop", "shop", "1.0.0", "");
    shop.chart("shop/charts/db", "db", "1.0.0", "");
    shop.write("www/tag.json", "{}");
    shop.write("shop/charts/db/values.schema.json", r#"{"properties": {"tag": {"$ref": "$W/tag.json"}}}"#);
    let cause = ["values.schema.json of db", "/tag.json", "--waive network"];
    carry(&shop).exits(1).says(&cause);
    shop.run("ociseed inspect layout --covers shop").fails(&cause);
    shop.run("ociseed pack ociseed.yaml --to usb --helm-arg=--skip-schema-validation").ok().never_says("warning");
    shop.run("ociseed pack ociseed.yaml --to usb --waive network").ok().says(&cause[..2]);
    assert_eq!(shop.web.starts("tag.json"), [0; 0]);
}

fn a_password_goes_only_to_its_host() {
    let shop = Workshop::new();
    shop.publish("db", "1.0.0");
    // The private repository's index sends helm to the public host for the archive.
    shop.run("cp -r www private; helm repo index private --url $W").ok();
    let private = WebServer::of(&shop.layout.folder().join("private"));
    private.demand_login("bWU6bWFkZS11cA==");
    let pack = |urls: &[&str], script: &str| {
        let entries: Vec<String> =
            urls.iter().map(|url| format!("{{from: '{url}', name: db, images: false}}")).collect();
        shop.write("ociseed.yaml", &format!("charts: [{}]", entries.join(", ")));
        let mut command = shop.run(&format!(
            "rm -rf helm ociseed.lock; pack() {{ ociseed pack ociseed.yaml --to usb \"$@\"; }}; {script}"
        ));
        command.env("P", &private.url).outcome().never_says("made-up")
    };
    let login = "pack --helm-arg=--username=me --helm-arg=--password=made-up";

    pack(&[&private.url], "pack").exits(1).says(&["401"]);
    for helm in ["", "PATH=$OLD:$PATH; "] {
        pack(
            &[&format!("{}/", private.url), "$W"],
            &format!("{helm}helm repo add mine $P --username me --password made-up; pack"),
        )
        .exits(0);
        pack(&[&private.url], &format!("{helm}{login}")).exits(0);
    }
    pack(&["$W"], login).exits(0);
    pack(&[&private.url, "$W"], login).exits(2).says(&["one password", "helm repo add"]);
    pack(&[&private.url.replace("//", "//me:made-up@")], "pack").exits(0);
    pack(&[&private.url.replace("//", "//you:made-up@")], "pack").exits(1).says(&["401"]);
    assert_eq!(shop.web.logins_seen(), [""; 0]);
}
