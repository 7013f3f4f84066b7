//! What has been released keeps working: the payload in `fixtures/`, the flags, and the JSON fields.

use libtest_mimic::Trial;
use ociseed_registry::digest::Digest;
use ociseed_tests::layout::scratch;
use ociseed_tests::process::Run;
use ociseed_tests::server::Server;
use ociseed_tests::snapshot::{assert_shape, assert_text};
use ociseed_tests::tests;
use ociseed_tests::tools::{HOST_ARCH, Need::*, injector_path, ociseed, repository, shell};
use std::collections::BTreeSet;
use std::path::PathBuf;

pub fn all() -> Vec<Trial> {
    let mut trials = tests![[] => a_format_1_payload_is_read, the_flags_stay, each_help_opens_with_an_example, each_short_help_fits_a_screen, completions_and_the_man_page_cover_every_command];
    trials.extend(tests![[Injector(HOST_ARCH)] => a_format_1_payload_is_served, the_version_gives_the_injectors]);
    trials.extend(tests![[Tools("script")] => tables_fit_the_terminal]);
    trials.extend(tests![[Tools("git")] => the_version_gives_the_commit]);
    trials.extend(tests![[Tools("kubectl")] => it_is_a_kubectl_plugin]);
    trials.extend(tests![[Injector(HOST_ARCH), Tools("script")] => a_terminal_gets_colour_unless_no_color]);
    trials
}

fn fixture() -> PathBuf {
    repository().join("tests/fixtures/payload-format-1")
}

fn a_format_1_payload_is_read() {
    let folder = scratch();
    let listed = shell(repository(), "$OCISEED inspect -o json tests/fixtures/payload-format-1").ok();
    assert_text("inspect.json", &listed.stdout);
    assert_shape(
        "pack.txt",
        &ociseed().words("pack -o json").arg(fixture()).arg("--to").arg(folder.path().join("copy")).ok().json(),
    );
}

fn a_format_1_payload_is_served() {
    let folder = scratch();
    let listed: serde_json::Value = serde_json::from_str(include_str!("../snapshots/inspect.json")).unwrap();
    let digest_of = |name: &str| {
        listed["images"].as_array().unwrap().iter().find(|image| image["name"] == name).unwrap()["digest"].as_str()
    };
    let (app, web) = (digest_of("example.com:5000/team/app:1"), digest_of("docker.io/library/web:latest"));
    for server in [Server::injector(&fixture(), folder.path()), Server::cli([fixture()])] {
        for (repository, tag, digest) in [
            ("example.com__5000/team/app", "1", app),
            ("team/app", "1", app),
            ("short", "2", app),
            ("web", "latest", web),
        ] {
            assert_eq!(server.digest(repository, tag).as_deref(), digest, "{repository}");
        }
        let manifest = server.get("/v2/team/app/manifests/1").json();
        for blob in manifest["layers"].as_array().unwrap().iter().chain([&manifest["config"]]) {
            let digest = blob["digest"].as_str().unwrap();
            assert_eq!(Digest::of(&server.get(&format!("/v2/team/app/blobs/{digest}")).body).as_str(), digest);
        }
        assert_eq!(
            server.get(&format!("/v2/team/app/referrers/{}", app.unwrap())).json()["manifests"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
}

fn help(command: &str) -> String {
    ociseed().words(command).arg("--help").ok().stdout
}

fn commands() -> Vec<String> {
    let help = help("");
    let groups = help.lines().take_while(|line| *line != "Options:");
    let names = groups.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<String> = names.filter(|name| *name != "help").map(String::from).collect();
    assert!(names.len() > 20, "{help}");
    names
}

fn each_short_help_fits_a_screen() {
    for command in commands().iter().chain([&String::new()]) {
        let help = ociseed().words(command).arg("-h").env("COLUMNS", "80").ok().stdout;
        assert!(help.lines().count() <= 45, "{command} -h has {} lines:\n{help}", help.lines().count());
    }
}

fn tables_fit_the_terminal() {
    let folder = scratch();
    for (command, columns) in [("inspect $FIXTURE", 80), ("inspect $FIXTURE", 60), ("pack $FIXTURE --to copy", 80)] {
        let script = format!(r#"script -qc "stty cols {columns} rows 40; $OCISEED {command}" /dev/null"#);
        let said = shell(folder.path(), &script).env("TERM", "dumb").env("FIXTURE", fixture()).ok().stdout;
        let table: Vec<&str> = said.lines().skip_while(|line| !line.starts_with("NAME")).collect();
        assert!(table.iter().any(|line| line.contains("example.com:5000/team/app:1")), "{said}");
        assert!(table.iter().all(|line| line.len() <= columns), "{said}");
    }
}

fn the_version_gives_the_commit() {
    let commit = shell(repository(), "git rev-parse --short=12 HEAD").ok().stdout;
    let expected = format!("ociseed {} (commit {})\n", env!("CARGO_PKG_VERSION"), commit.trim());
    assert_eq!(ociseed().arg("-V").ok().stdout, expected);
    let plugin = std::fs::read_to_string(repository().join("helm-plugin/plugin.yaml")).unwrap();
    assert!(plugin.contains(concat!("\nversion: ", env!("CARGO_PKG_VERSION"), "\n")), "{plugin}");
}

fn the_flags_stay() {
    let manual = ["commands", "bootstrap"]
        .map(|page| std::fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap())
        .concat();
    let mut actual = String::new();
    let mut commands = commands();
    commands.sort();
    for command in commands {
        let help = help(&command);
        let openings = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let words = openings.map(|line| line.split([' ', ',', '.', '[']).filter(|word| !word.is_empty()));
        let flags: BTreeSet<&str> = words.flat_map(|words| words.take_while(|word| word.starts_with('-'))).collect();
        assert_eq!(
            flags.iter().filter(|flag| !manual.contains(**flag)).collect::<Vec<_>>(),
            [&""; 0],
            "not in the manual"
        );
        actual += &format!("{command} {}\n", Vec::from_iter(flags).join(" "));
    }
    assert_text("flags.txt", &actual);
}

fn each_help_opens_with_an_example() {
    for command in commands() {
        assert!(help(&command).starts_with(&format!("Example: ociseed {command}")), "{command}");
    }
}

fn completions_and_the_man_page_cover_every_command() {
    let folder = scratch();
    let script = "source <($OCISEED completions bash); COMP_WORDS=(ociseed '') COMP_CWORD=1; _ociseed ociseed '' ociseed; echo ${COMPREPLY[*]}";
    let (offered, page) = (shell(folder.path(), script).ok().stdout, ociseed().arg("man").ok().stdout);
    for command in commands() {
        assert!(
            offered.contains(&command) && page.contains(&format!("OCISEED {}", command.to_uppercase())),
            "{command}"
        );
    }
}

fn the_version_gives_the_injectors() {
    let binary = std::fs::read(injector_path(HOST_ARCH).unwrap()).unwrap();
    let expected = format!("injector {HOST_ARCH}: {} bytes, sha256 {}", binary.len(), Digest::of(&binary).hex());
    assert!(ociseed().arg("--version").ok().stdout.contains(&expected));
}

fn it_is_a_kubectl_plugin() {
    let folder = scratch();
    let said = shell(
        folder.path(),
        "ln -s $OCISEED kubectl-ociseed; PATH=$PWD:$PATH; kubectl ociseed --help; kubectl ociseed up -h",
    )
    .ok()
    .stdout;
    assert!(
        ["kubectl plugin", "Example: kubectl ociseed up", "Usage: kubectl ociseed up"]
            .iter()
            .all(|words| said.contains(words)),
        "{said}"
    );
}

fn a_terminal_gets_colour_unless_no_color() {
    let folder = scratch();
    let is_coloured = |arguments: &str, no_color: &str| {
        let mut terminal = shell(folder.path(), &format!(r#"script -qc "$OCISEED {arguments}" /dev/null"#));
        let said = terminal.env("TERM", "xterm").env("NO_COLOR", no_color).env_remove("CLICOLOR").ok().stdout;
        assert!(said.contains("Usage"), "{said}");
        said.contains("\x1b[")
    };
    for arguments in ["up --help", "up --unknown"] {
        assert_eq!((is_coloured(arguments, ""), is_coloured(arguments, "1")), (true, false), "{arguments}");
    }
}
