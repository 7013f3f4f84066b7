//! A scratch folder in which tests make charts and GitOps repositories, with a Helm repository on loopback.

use crate::charts::{with_helm, write};
use ociseed_tests::layout::Layout;
use ociseed_tests::process::Run;
use ociseed_tests::tools::older_tools;
use ociseed_tests::web::WebServer;
use serde_json::{Value, json};
use std::process::Command;

pub const GIT_URL: &str = "https://git.test/site.git";

/// `publish FOLDER` puts a chart into the Helm repository at `$W`. `commit` makes `repo` a checkout, and commits all in it.
const FUNCTIONS: &str = r#"
    export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.com
    publish() { helm package "$1" -d www; helm repo index www; } >&2
    commit() {
        [[ -e repo/.git ]] || { git init -q -b main repo; git -C repo remote add origin https://git.test/site.git; }
        git -C repo add -A; git -C repo commit -qm change
    }"#;

pub struct Workshop {
    pub layout: Layout,
    pub web: WebServer,
}

impl Workshop {
    pub fn new() -> Self {
        let mut layout = Layout::default();
        layout.name(&layout.data_image("amd64", 1, 10), "a.io/other:1");
        Self { web: WebServer::of(&layout.folder().join("www")), layout }
    }

    pub fn write(&self, path: &str, text: &str) {
        write(&self.layout, path, &text.replace("$W", &self.web.url));
    }

    pub fn write_objects(&self, path: &str, objects: &[Value]) {
        self.write(path, &objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
    }

    /// `$OLD` is the folder of Helm 3.
    pub fn run(&self, script: &str) -> Command {
        let mut command = with_helm(&self.layout, &format!("{FUNCTIONS}\n{script}"));
        command.env("W", &self.web.url).env("OLD", older_tools());
        command
    }

    /// Its one pod runs `a.io/NAME:TAG`, where `tag` is a value that defaults to the chart's version. `more` goes into `Chart.yaml`.
    pub fn chart(&self, folder: &str, name: &str, version: &str, more: &str) {
        self.write(
            &format!("{folder}/Chart.yaml"),
            &format!("apiVersion: v2\nname: {name}\nversion: {version}\n{more}"),
        );
        self.write(&format!("{folder}/values.yaml"), &format!("tag: '{version}'"));
        let image = format!("a.io/{name}:{{{{ tpl (toString .Values.tag) . }}}}");
        self.write(&format!("{folder}/templates/pod.yaml"), &crate::charts::pod("\"{{ .Chart.Name }}\"", &image));
    }

    pub fn publish(&self, name: &str, version: &str) {
        let folder = format!("published/{name}-{version}");
        self.chart(&folder, name, version, "");
        self.run(&format!("publish {folder}")).ok();
    }

    #[track_caller]
    pub fn read(&self, arguments: &str) -> Reading {
        let list = self.run(&format!("ociseed images {arguments} -o json")).ok().json();
        let entries = |key: &str| list[key].as_array().unwrap().iter();
        let lines = |key: &str| {
            entries(key).map(|cause| format!("{}: {}\n", text(&cause["name"]), text(&cause["reason"]))).collect()
        };
        let names: Vec<&str> =
            entries("images").map(|image| text(&image["name"]).trim_start_matches("a.io/")).collect();
        Reading { images: names.join(" "), unread: lines("unread"), network: lines("network") }
    }

    /// All that it lists, which must be all that there is.
    #[track_caller]
    pub fn images(&self, arguments: &str) -> String {
        let reading = self.read(arguments);
        assert_eq!((reading.unread.as_str(), reading.network.as_str()), ("", ""));
        reading.images
    }

    /// `--covers` must refuse it, and say all of `words`.
    #[track_caller]
    pub fn is_unread(&self, path: &str, words: &[&str]) {
        self.run(&format!("ociseed inspect layout --covers {path}")).fails(words).says(&["--waive unread"]);
    }
}

/// The images are without `a.io/`, and the others have one line for each cause.
pub struct Reading {
    pub images: String,
    pub unread: String,
    pub network: String,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn object(api: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// `base` with the fields of `more` too.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}
