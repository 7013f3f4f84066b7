//! `images`, `--manifests`, `--covers` and `rewrite`, with the real helm and kustomize.

use libtest_mimic::Trial;
use ociseed_tests::layout::{APP, Layout, digest};
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::snapshot::assert_shape;
use ociseed_tests::tests;
use ociseed_tests::tools::{Need::*, older_tools, repository};
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

const MIGRATION: &str = "example.com/team/migration:1";

pub fn all() -> Vec<Trial> {
    let mut all =
        tests![[] => files_folders_and_pipes_are_read, covers_lists_what_is_missing, pin_adds_the_digests_of_a_source];
    all.extend(tests![[Tools("helm kustomize kubectl script")] =>
        charts_and_kustomizations_are_rendered, a_chart_is_packed_in_one_command, rewrite_is_a_post_renderer_of_helm_3_and_4]);
    all
}

/// The chart's two images, the second for two platforms, in a folder that also has the chart.
pub fn site() -> (Layout, Value, Value) {
    let (mut layout, app) = Layout::of_data(APP, 100);
    let migration = layout.index(&["amd64", "arm64"].map(|arch| layout.data_image(arch, 1, 100)).each_ref());
    layout.name(&migration, MIGRATION);
    layout.shell(r#"cp -r "$0" chart"#).arg(repository().join("tests/fixtures/chart")).ok();
    (layout, app, migration)
}

pub fn write(layout: &Layout, path: &str, text: &str) {
    let path = layout.folder().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn pod(name: &str, image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\nspec:\n  containers:\n  - name: c\n    image: {image}\n"
    )
}

/// helm keeps its plugins and its cache in the scratch folder, and finds ociseed on the path.
pub fn with_helm(layout: &Layout, script: &str) -> Command {
    let setting = "export HELM_{DATA,CACHE,CONFIG}_HOME=$PWD/helm PATH=$(dirname $OCISEED):$PATH";
    layout.shell(&format!("{setting}; {script}"))
}

fn files_folders_and_pipes_are_read() {
    let layout = Layout::default();
    write(&layout, "all/a.yml", &format!("{}---\nspec: {{cache: 'redis:7.2'}}\n", pod("web", "nginx")));
    let item =
        json!({"kind": "Pod", "metadata": {"name": "b", "namespace": "n"}, "spec": {"containers": [{"image": APP}]}});
    write(&layout, "all/deep/b.JSON", &format!("{:#}", json!({"kind": "List", "metadata": {}, "items": [item]})));
    write(&layout, "all/.git/c.yaml", &pod("hidden", "hidden"));
    write(&layout, "all/README.md", "image: prose:1");
    let listed = layout.shell("ln -s .. all/deep/up; $OCISEED images all").ok().says(&["redis:7.2 (all/a.yml:9)"]);
    assert_eq!(listed.stdout, format!("docker.io/library/nginx:latest\n{APP}\n"));
    assert_eq!(layout.shell("cat all/a.yml | $OCISEED images - all/deep/b.JSON").ok().stdout, listed.stdout);
    assert_eq!(layout.shell("$OCISEED images all --exclude 'docker.io/*'").ok().stdout, format!("{APP}\n"));

    let told = layout.shell("$OCISEED images all -o json").ok().json();
    let place = json!({"file": "all/a.yml", "line": 7, "object": "Pod web", "reason": "it is a container's image"});
    assert_eq!(told["images"][0]["found"], json!([place]));
    assert_eq!(
        (&told["images"][1]["found"][0]["object"], &told["doubtful"][0]["text"]),
        (&"Pod n/b".into(), &"redis:7.2".into())
    );
    assert_shape("images.txt", &told);
    assert_shape("rewrite.txt", &layout.shell("$OCISEED rewrite all -o json").ok().says(&["left unchanged"]).json());
    let again = layout.shell("$OCISEED rewrite all --registry r.io/site/ | $OCISEED images -").ok().stdout;
    assert_eq!(again, format!("r.io/site/docker.io/library/nginx:latest\nr.io/site/{APP}\n"));

    write(&layout, "all/x.yaml", "a: b\n c: d\n");
    write(&layout, "all/y.yaml", "a: [\n");
    assert_eq!(layout.shell("$OCISEED rewrite all").fails(&["all/x.yaml:2", "all/y.yaml:"]).stdout, "");
    layout.shell("$OCISEED images - </dev/null").fails(&["standard input: it holds no Kubernetes object"]);
    layout.shell("echo nginx:1 | $OCISEED images -").fails(&["--images FILE"]);
    layout.shell("$OCISEED images - </dev/zero").fails(&["over the limit of 128 MiB"]);
    layout.shell("$OCISEED images absent").fails(&["absent: No such file"]);
    layout.shell("$OCISEED images all/a.yml --set a=b").outcome().exits(2).says(&["values are for a chart"]);
}

fn charts_and_kustomizations_are_rendered() {
    let (layout, ..) = site();
    let images = |arguments: &str| with_helm(&layout, &format!("$OCISEED images {arguments}"));
    write(&layout, "site.yaml", "migration: {enabled: true}");
    assert_eq!(images("chart").ok().stdout, format!("{APP}\n"));
    with_helm(&layout, "helm package chart").ok();
    let changed =
        images("app-1.0.0.tgz -f site.yaml --set-string image.tag=2 --helm-arg=--namespace=a -o json").ok().json();
    assert_eq!(
        (&changed["images"][0]["name"], &changed["images"][1]["name"]),
        (&"example.com/team/app:2".into(), &MIGRATION.into())
    );
    assert_eq!(changed["images"][1]["found"][0]["template"], "app/templates/migration.yaml");
    images("chart --values absent.yaml").fails(&["chart: helm cannot render it", "absent.yaml"]);
    images("chart/templates").fails(&["give the folder that has the Chart.yaml"]);

    layout.shell("cp -r chart other").ok();
    images("chart other --set image.tag=2").outcome().exits(2).says(&["say which one", "chart:FILE"]);
    images("chart --set chrat:image.tag=2").outcome().exits(2).says(&["no such chart", "chart"]);
    assert_eq!(
        images("chart ./other/ --set other:image.tag=2 -f chart:site.yaml").ok().stdout,
        format!("{APP}\nexample.com/team/app:2\n{MIGRATION}\n")
    );
    assert_eq!(images("chart other --set '*:image.tag=2'").ok().stdout, "example.com/team/app:2\n");

    write(&layout, "overlay/pod.yaml", &pod("web", "nginx"));
    write(&layout, "overlay/kustomization.yaml", "resources: [pod.yaml]\nimages: [{name: nginx, newTag: '1.27'}]");
    let only = |program: &str, path: &str| {
        let link = format!("mkdir -p only-{program}; ln -sf $(type -P {program}) only-{program}");
        layout.shell(&format!("{link}; PATH=$PWD/only-{program} $OCISEED images {path}"))
    };
    for (program, path) in [("kustomize", "overlay"), ("kubectl", "overlay/kustomization.yaml")] {
        assert_eq!(only(program, path).ok().stdout, "docker.io/library/nginx:1.27\n");
    }
    only("helm", "overlay").fails(&["neither kustomize nor kubectl is on PATH"]);
    only("kubectl", "chart").fails(&["helm is not on PATH"]);
    assert_eq!(
        with_helm(&layout, "mkdir all; mv chart overlay *.tgz all; $OCISEED images all")
            .ok()
            .says(&["skipping all/app-1.0.0.tgz"])
            .stdout,
        format!("docker.io/library/nginx:1.27\n{APP}\n")
    );
}

fn a_chart_is_packed_in_one_command() {
    let (layout, app, migration) = site();
    let origin = Server::cli([layout.path()]);
    let values = format!("--set image.registry={},migration.enabled=true", origin.address);
    let packed =
        with_helm(&layout, &format!("$OCISEED pack --manifests ./chart {values} --plain-http --to usb -o json"))
            .ok()
            .json();
    assert_eq!(
        Vec::from_iter(packed["images"].as_array().unwrap().iter().map(digest)),
        [digest(&app), digest(&migration)]
    );
    drop(origin);
    with_helm(&layout, &format!("$OCISEED inspect usb --covers chart {values}"))
        .ok()
        .says(&["need 2 images, and none is missing"]);
    layout.shell("$OCISEED pack layout --set a=b --to usb").outcome().exits(2).says(&["--manifests"]);
}

fn covers_lists_what_is_missing() {
    let (layout, app, migration) = site();
    let child = layout.json_of(&migration)["manifests"][1].clone();
    let by_digest = format!("example.com/team/migration:other@{}", digest(&child));
    write(&layout, "good.yaml", &[pod("a", MIGRATION), pod("b", &by_digest)].join("---\n"));
    let covers = |arguments: &str| layout.shell(&format!("$OCISEED inspect {arguments}"));
    covers("layout --covers good.yaml --platform linux/arm64").ok();
    covers("layout --covers <($OCISEED rewrite good.yaml)").ok();

    let moved = format!("{APP}@{}", digest(&migration));
    write(
        &layout,
        "bad.yaml",
        &[pod("a", "nginx"), pod("b", &moved), pod("c", MIGRATION), pod("d", APP)].join("---\n"),
    );
    let lacking =
        covers("layout --covers bad.yaml").fails(&["lack 2 of the 4 images", "bad.yaml:7, Pod a", digest(&app)]);
    assert_eq!(lacking.stdout, format!("docker.io/library/nginx:latest\n{moved}\n"));
    let told = covers("layout --covers good.yaml --platform linux/amd64,linux/s390x -o json").fails(&[]).json();
    assert_eq!(told["covers"]["missing"][0]["reason"], "the sources lack it for linux/s390x");
    assert_shape("covers.txt", &told);

    layout
        .shell("$OCISEED pack layout --platform linux/amd64 --to one; $OCISEED pack layout --since layout --to delta")
        .ok();
    covers("one --covers good.yaml --platform linux/arm64").fails(&["lack it for linux/arm64", "no source has it"]);
    covers("delta --covers good.yaml").fails(&["a delta leaves out"]);
    covers("delta layout --covers good.yaml").ok();
}

fn pin_adds_the_digests_of_a_source() {
    let (layout, app, _) = site();
    let text = "image: example.com/team/app:1\na: {repository: example.com/team/app, tag: '1'}\n";
    write(&layout, "a.yaml", text);
    let pinned = format!("image: SEED/app:1@{0}\na: {{repository: SEED/app, tag: '1@{0}'}}\n", digest(&app));
    let pin = "$OCISEED rewrite --pin layout";
    for script in [format!("{pin} a.yaml"), format!("{pin} a.yaml | {pin}"), format!("$OCISEED rewrite a.yaml | {pin}")]
    {
        assert_eq!(layout.shell(&script).ok().stdout, pinned.replace("SEED", "127.0.0.1:30050/example.com/team"));
    }
    let number =
        layout.shell(pin).ok_with_input("a: {repository: example.com/team/app, tag: 1}").says(&["is not pinned"]);
    assert!(number.stdout.ends_with("tag: 1}"));

    write(&layout, "b.yaml", &pod("b", "nginx"));
    assert_eq!(layout.shell(&format!("{pin} a.yaml b.yaml")).fails(&["nginx:latest (b.yaml:7, Pod b)"]).stdout, "");
    write(&layout, "c.yaml", "a: {repository: example.com/team, image: app, version: '0.9'}");
    layout.shell(&format!("{pin} c.yaml")).fails(&["but there is 1", "--no-pin"]);
    assert!(
        layout.shell(&format!("{pin} c.yaml --no-pin '*/app'")).ok().stdout.contains("repository: 127.0.0.1:30050/")
    );
    assert_eq!(layout.shell(&format!("{pin} b.yaml --exclude '*/nginx'")).ok().stdout, pod("b", "nginx"));
}

fn rewrite_is_a_post_renderer_of_helm_3_and_4() {
    let (layout, app, migration) = site();
    let template = "template chart --set migration.enabled=true --post-renderer ociseed";
    let install = "ociseed helm-plugin --to plugin; helm plugin install plugin >&2";
    let script = format!("{install}; helm {template} --post-renderer-args=--pin=layout | ociseed images -");
    let expected =
        format!("127.0.0.1:30050/{APP}@{}\n127.0.0.1:30050/{MIGRATION}@{}\n", digest(&app), digest(&migration));
    assert_eq!(with_helm(&layout, &script).ok().stdout, expected);
    let on_terminal = format!("script -qec 'helm {template} --post-renderer-args=--pin=absent' /dev/null");
    assert!(with_helm(&layout, &on_terminal).fails(&[]).stdout.contains("cannot read absent"));
    layout.shell("echo 'name: other' >plugin/plugin.yaml; $OCISEED helm-plugin --to plugin").fails(&["another plugin"]);

    // Helm 3.19 does not show hooks to a post-renderer.
    let script = format!(
        "HELM_PLUGINS=none {}/helm {template} --post-renderer-args rewrite | ociseed images -",
        older_tools().display()
    );
    assert_eq!(with_helm(&layout, &script).ok().stdout, format!("127.0.0.1:30050/{APP}\n{MIGRATION}\n"));
}
