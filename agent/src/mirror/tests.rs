//! Edits of real folders, read back with a real TOML parser.

use super::*;
use ::toml::{Table, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

const OURS: &str = "http://127.0.0.1:5051";

struct Node(tempfile::TempDir, Runtime);

impl Node {
    fn with(runtime: Runtime, files: &[(&str, &str)]) -> Self {
        let node = Self(tempfile::tempdir().unwrap(), runtime);
        for (name, text) in files {
            fs::create_dir_all(node.path(name).parent().unwrap()).unwrap();
            fs::write(node.path(name), text).unwrap();
        }
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn set(&self, owner: &str, hosts: &[&str]) -> Result<(), String> {
        let mirror = Mirror {
            address: "127.0.0.1:5051".parse().unwrap(),
            hosts: hosts.iter().map(|host| host.to_string()).collect(),
            seed: hosts.contains(&"seeded.io").then(|| "127.0.0.1:30050".parse().unwrap()),
            short_names: ["nginx", "team/app", "fedora"].map(String::from).into(),
            refuses_generated: true,
            authority: Some(self.path("ca.crt")).filter(|file| file.exists()),
        };
        run(&Request {
            runtime: self.1,
            folder: self.path("d"),
            owner: owner.into(),
            mirror: (!hosts.is_empty()).then_some(mirror),
        })
        .map_err(|fatal| fatal.message)
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn toml(&self, name: &str) -> Table {
        self.text(name).parse().unwrap()
    }

    /// Every path, with its type, mode and content.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u32, Option<Vec<u8>>)> {
        let (mut all, mut pending) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(path) = pending.pop() {
            let metadata = path.symlink_metadata().unwrap();
            pending.extend(
                path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|_| metadata.is_dir()),
            );
            all.insert(path.clone(), (metadata.mode(), fs::read(path).ok()));
        }
        all
    }

    /// Mirrors `hosts`, twice, lets `check` look, and takes it out again.
    fn round_trip(&self, hosts: &[&str], check: impl FnOnce()) {
        let before = self.snapshot();
        self.set("a/b", hosts).unwrap();
        let during = self.snapshot();
        self.set("a/b", hosts).unwrap();
        assert_eq!(self.snapshot(), during);
        check();
        self.set("a/b", &[]).unwrap();
        assert_eq!(self.snapshot(), before);
    }
}

fn value(text: &str) -> Value {
    format!("value = {text}").parse::<Table>().unwrap()["value"].clone()
}

#[test]
fn what_was_made_goes_again_down_to_the_root() {
    let node = Node::with(Runtime::Containerd, &[]);
    node.round_trip(&["a.io", "b.io:5000"], || {
        assert_eq!(node.toml("d/b.io:5000/hosts.toml")["host"][OURS]["capabilities"], value(r#"["pull", "resolve"]"#));
        node.set("a/b", &["c.io"]).unwrap();
        assert_eq!(file::names(&node.path("d")), ["c.io"]);
    });
}

#[test]
fn a_new_file_starts_from_the_default() {
    let default = "ca = 'ca.crt' # ca = \"x\"\n[host.\"https://site\"]\nclient = [\n [\"c.cert\", \"/abs.key\"],\n [\"d.pem\", \"\"]]\n[host.\"https://site\".header]\nx = \"y\"";
    let node = Node::with(Runtime::Containerd, &[("d/_default/hosts.toml", default)]);
    fs::set_permissions(node.path("d/_default/hosts.toml"), PermissionsExt::from_mode(0o600)).unwrap();
    node.round_trip(&["a.io"], || {
        let (file, text) = (node.toml("d/a.io/hosts.toml"), node.text("d/a.io/hosts.toml"));
        assert_eq!(file["ca"].as_str(), Some("../_default/ca.crt"));
        let site = r#"{client = [["../_default/c.cert", "/abs.key"], ["../_default/d.pem", ""]], header = {x = "y"}}"#;
        assert_eq!(file["host"]["https://site"], value(site));
        assert!(text.find(OURS) < text.find("https://site"));
        assert_eq!(node.path("d/a.io/hosts.toml").metadata().unwrap().mode() & 0o777, 0o600);
    });
}

#[test]
fn certificates_that_were_loaded_implicitly_are_named() {
    let files =
        ["d/a.io_1_/c\"a.crt", "d/a.io_1_/me.cert", "d/a.io_1_/me.key", "d/_default/all.crt"].map(|name| (name, ""));
    let node = Node::with(Runtime::Containerd, &files);
    node.round_trip(&["a.io:1", "b.io"], || {
        let own = node.toml("d/a.io_1_/hosts.toml");
        assert_eq!((&own["ca"], &own["client"]), (&value("['c\"a.crt']"), &value("[['me.cert', 'me.key']]")));
        assert_eq!(node.toml("d/b.io/hosts.toml")["ca"], value("['../_default/all.crt']"));
    });
}

#[test]
fn what_others_added_meanwhile_stays() {
    let node = Node::with(Runtime::Containerd, &[("d/a.io/hosts.toml", "server = 'https://a.io'")]);
    node.set("a/b", &["a.io", "b.io", "c.io"]).unwrap();
    for name in ["d/a.io/hosts.toml", "d/b.io/hosts.toml"] {
        fs::write(node.path(name), node.text(name) + "[host.'https://new']\n").unwrap();
    }
    fs::write(node.path("d/c.io/ca.crt"), "").unwrap();
    fs::write(node.path("d/c.io/.ociseed-partial"), "of a run that was killed").unwrap();
    node.set("a/b", &[]).unwrap();
    assert_eq!(node.text("d/a.io/hosts.toml"), "server = 'https://a.io'\n[host.'https://new']\n");
    assert_eq!(node.text("d/b.io/hosts.toml"), "[host.'https://new']\n");
    assert_eq!(file::names(&node.path("d/c.io")), ["ca.crt"]);
}

#[test]
fn links_stay_links() {
    let node = Node::with(
        Runtime::Containerd,
        &[("d/both/hosts.toml", "[host.'https://site']\n"), ("outside/hosts.toml", "")],
    );
    symlink("both", node.path("d/a.io")).unwrap();
    fs::create_dir(node.path("d/b.io")).unwrap();
    symlink("../both/hosts.toml", node.path("d/b.io/hosts.toml")).unwrap();
    symlink("../outside", node.path("d/c.io")).unwrap();
    node.round_trip(&["a.io", "b.io"], || {
        assert_eq!(node.toml("d/b.io/hosts.toml")["host"].as_table().unwrap().len(), 2)
    });
    assert!(node.set("a/b", &["c.io"]).unwrap_err().contains("a link leads out"));
}

#[test]
fn a_refusal_changes_nothing() {
    let node = Node::with(Runtime::Containerd, &[("d/z.io/hosts.toml", "host = {}\n")]);
    node.round_trip(&["a.io"], || {
        let before = node.snapshot();
        assert!(node.set("a/b", &["b.io", "z.io"]).unwrap_err().contains("inline table"));
        assert!(node.set("other", &["b.io"]).unwrap_err().contains("already mirrors the seed a/b"));
        node.set("other", &[]).unwrap();
        assert_eq!(node.snapshot(), before);
    });
}

#[test]
fn a_released_block_can_be_taken_out() {
    let text = "# BEGIN ociseed a/b made-file=e3b0c44298fc made-folder made-root\n[host.\"http://127.0.0.1:5051\"]\n# END ociseed\n";
    let node = Node::with(Runtime::Containerd, &[("d/a.io/hosts.toml", text)]);
    node.set("a/b", &[]).unwrap();
    assert!(!Path::exists(&node.path("d")));
}

#[test]
fn crio_gets_aliases_only_where_a_short_name_may_mean_docker_hub() {
    let aliases = |search: &str| {
        let main = format!("unqualified-search-registries = [{search}]\n[aliases]\n\"fedora\" = \"a.io/fedora\"\n");
        let node = Node::with(Runtime::Crio, &[("registries.conf", &main)]);
        node.set("a/b", &["docker.io"]).unwrap();
        node.toml("d/zz-ociseed.conf").remove("aliases").map(|table| table.as_table().unwrap().clone())
    };
    let expected = r#"nginx = "docker.io/library/nginx"
        "team/app" = "docker.io/team/app""#;
    assert_eq!(aliases("'quay.io', \"docker.io\""), Some(expected.parse().unwrap()));
    assert_eq!(aliases("'quay.io'"), None);
}

#[test]
fn crio_keeps_the_sites_tables() {
    let main = "unqualified-search-registries = ['x']\n[[registry]]\nlocation = 'a.io'\nblocked = true\n\
                [[registry]]\nprefix = '*.b.io'\ninsecure = true\n[aliases]\nx = 'y'\n";
    let drop_in = "[[registry]]\nlocation = 'a.io' # again\nmirror-by-digest-only = true\n[[registry.mirror]]\nlocation = 'site'\n\
                   [[registry]]\nprefix = 'a.io/team'\nlocation = 'moved.io'\n";
    let node = Node::with(Runtime::Crio, &[("registries.conf", main), ("d/10.conf", drop_in)]);
    node.round_trip(&["a.io", "x.b.io", "c.io:1"], || {
        let ours = |path| format!("{{location = '127.0.0.1:5051/{path}', insecure = true}}");
        let expected = format!(
            "[{{prefix = 'a.io', location = 'a.io', mirror = [{}, {{location = 'site', pull-from-mirror = 'digest-only'}}]}},
              {{prefix = 'a.io/team', location = 'moved.io', mirror = [{}]}},
              {{prefix = 'x.b.io', location = 'x.b.io', insecure = true, mirror = [{}]}},
              {{prefix = 'c.io:1', location = 'c.io:1', mirror = [{}]}}]",
            ours("a.io"), ours("a.io/team"), ours("x.b.io"), ours("c.io__1")
        );
        assert_eq!(node.toml("d/zz-ociseed.conf")["registry"], value(&expected));
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn valid_toml_keeps_its_meaning_and_any_other_file_stays_as_it_is(
        parts in prop::collection::vec(prop::sample::select(vec![
            "\n", "\n", "\r\n", "server = 'é'\n", "[host.'a']\n", " [host.\"b\"] # c", "[host]\n", "# [host.x]", "[header]\n",
            "x = \"\"\"\n[host.y]\n\"\"\"\n", "ca = [\n['a'],\n]\n", "\"", "'", "\\", "é", "[", "]",
        ]), 0..7),
        folder in prop::sample::select(vec!["a.io", "_default"]),
    ) {
        let text = parts.concat();
        let node = Node::with(Runtime::Containerd, &[(&format!("d/{folder}/hosts.toml"), &text)]);
        let Ok(mut expected) = text.parse::<Table>() else {
            let before = node.snapshot();
            assert!(node.set("a/b", &["a.io"]).unwrap_err().contains("is not valid TOML"));
            assert_eq!(node.snapshot(), before);
            return Ok(());
        };
        if folder == "_default" {
            let move_authority = |table: &mut Table| {
                if let Some(authority) = table.get_mut("ca") {
                    *authority = value("[['../_default/a']]");
                }
            };
            move_authority(&mut expected);
            for (_, host) in expected.get_mut("host").and_then(Value::as_table_mut).into_iter().flatten() {
                if let Some(table) = host.as_table_mut() {
                    move_authority(table);
                }
            }
        }
        node.round_trip(&["a.io"], || {
            let hosts = expected.entry("host").or_insert(Table::new().into());
            hosts.as_table_mut().unwrap().insert(OURS.into(), value("{capabilities = ['pull', 'resolve']}"));
            assert_eq!(node.toml("d/a.io/hosts.toml"), expected);
        });
    }
}

#[test]
fn the_seeds_own_address_gets_an_entry_where_it_needs_one() {
    let own = "d/127.0.0.1:30050/hosts.toml";
    for (default, is_needed) in [("server = 'https://a.test'\n", true), ("[host.'https://a.test']\n", false)] {
        let node = Node::with(Runtime::Containerd, &[("d/_default/hosts.toml", default)]);
        let before = node.snapshot();
        for _ in 0..2 {
            node.set("me", &["seeded.io"]).unwrap();
            assert_eq!(node.path(own).exists(), is_needed);
            assert!(!is_needed || node.toml(own)["server"].as_str() == Some("http://127.0.0.1:30050"));
        }
        node.set("me", &[]).unwrap();
        assert_eq!(node.snapshot(), before);
    }
    let node = Node::with(Runtime::Crio, &[]);
    node.set("me", &["seeded.io"]).unwrap();
    let entry = &node.toml("d/zz-ociseed.conf")["registry"][1];
    assert_eq!((entry["location"].as_str(), entry["insecure"].as_bool()), (Some("127.0.0.1:30050"), Some(true)));
}

#[test]
fn what_k3s_generates_is_neither_edited_nor_imitated() {
    let generated = "# File generated by k3s. DO NOT EDIT.\n[host.'https://a.test']\n";
    let node =
        Node::with(Runtime::Containerd, &[("d/_default/hosts.toml", generated), ("d/b.io/hosts.toml", generated)]);
    let before = node.snapshot();
    assert!(node.set("me", &["a.io", "b.io"]).unwrap_err().contains("would overwrite"));
    assert_eq!(node.snapshot(), before);
    node.set("me", &["a.io"]).unwrap();
    assert!(!node.text("d/a.io/hosts.toml").contains("generated") && node.text("d/a.io/hosts.toml").contains("a.test"));
}

#[test]
fn crio_gets_the_authority_in_place_of_insecure_entries() {
    let pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for of_the_site in ["registries.conf", "certs.d/127.0.0.1:5051/site.crt"] {
        let node = Node::with(Runtime::Crio, &[("ca.crt", pem), (of_the_site, "")]);
        node.round_trip(&["seeded.io"], || {
            assert!(!node.text("d/zz-ociseed.conf").contains("insecure"));
            for address in ["127.0.0.1:5051", "127.0.0.1:30050"] {
                assert!(node.text(&format!("certs.d/{address}/ociseed.crt")).contains(pem));
            }
        });
    }
}

#[test]
fn files_as_editors_save_them_are_edited_in_the_right_place() {
    for text in ["\u{feff}[host.'https://site']\r\n", "server = 'x'\n\n# ours\n  [host.'https://site'.header]\na = 'b'"]
    {
        let node = Node::with(Runtime::Containerd, &[("d/a.io/hosts.toml", text)]);
        node.round_trip(&["a.io"], || {
            let edited = node.text("d/a.io/hosts.toml");
            assert_eq!(node.toml("d/a.io/hosts.toml")["host"].as_table().unwrap().len(), 2);
            assert!(edited.find(OURS) < edited.find("https://site"));
        });
    }
}

#[test]
fn crio_keeps_mirrors_that_are_an_inline_list() {
    let main = "registry = [{location = 'a.io', mirror = [{location = 'site', insecure = true}]}]";
    let node = Node::with(Runtime::Crio, &[("registries.conf", main)]);
    node.round_trip(&["a.io"], || {
        assert_eq!(
            node.toml("d/zz-ociseed.conf")["registry"][0]["mirror"][1],
            value("{location = 'site', insecure = true}")
        );
    });
}
