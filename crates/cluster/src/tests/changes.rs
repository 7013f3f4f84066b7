//! What `add` and `rm` make of a seed's images and flags.

use super::case::{named, running, seed, spec, two_nodes};
use crate::gate::{Holding, losses};
use crate::model::{Command, MirrorOptions, Request, Via};
use crate::needs::{Needs, User, removal};
use crate::plan::changes;
use ociseed_images::{Images, Summary, edit, platform};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;

/// Each is `NAME=CONTENT`, or `ALIAS=CONTENT=ORIGINAL`.
fn set(entries: &[&str]) -> Images {
    let one = |entry: &&str| {
        let parts: Vec<_> = entry.split('=').collect();
        let mut images = named(parts[0], parts[1]);
        images.named[0].alias_of = parts.get(2).map(|name| ImageName::full(name).unwrap());
        images
    };
    entries.iter().map(one).fold(Images::default(), edit::merge)
}

fn names(images: &Images) -> Vec<String> {
    let with_tag = |image: Summary| format!("{} {}", image.name, image.superseded_tag.unwrap_or_default());
    images.summaries().into_iter().map(|image| with_tag(image).trim_end().to_owned()).collect()
}

#[test]
fn a_moved_tag_takes_its_aliases_and_leaves_the_old_image_with_its_signature() {
    let digest = Digest::of(b"old");
    let signature = format!("a.io/app:sha256-{}.sig", digest.hex());
    let old = set(&["a.io/app:1=old", "short:1=old=a.io/app:1", &format!("{signature}=signed")]);
    let moved = edit::merge(old.clone(), set(&["a.io/app:1=new"]));
    let superseded = [format!("a.io/app@{digest} 1"), format!("short@{digest} 1")];
    assert_eq!(names(&moved), ["a.io/app:1", &signature, &superseded[0], "short:1", &superseded[1]]);
    assert_eq!(moved.named[3].descriptor.digest, Digest::of(b"new"));
    assert_eq!(Summary::from_index(&moved.index()).unwrap(), moved.summaries());

    let removed = removal::without(&moved, &[format!("a.io/app@{digest}")], 30050).unwrap();
    assert_eq!(removed.index(), set(&["a.io/app:1=new", "short:1=new=a.io/app:1"]).index());

    // An image that has a tag again, or still has another, is not superseded.
    let moved_back = edit::merge(moved, set(&["a.io/app:1=old"]));
    assert!(names(&moved_back).iter().all(|name| !name.contains(digest.as_str())));
    let tagged_twice = edit::merge(set(&["a.io/app:0=old", "a.io/app:1=old"]), set(&["a.io/app:1=new"]));
    assert_eq!(names(&tagged_twice), ["a.io/app:0", "a.io/app:1"]);
}

#[test]
fn an_image_whose_tag_spells_a_digest_is_no_signature() {
    let tagged = |content: &str| format!("a.io/app:sha256-{}", Digest::of(content.as_bytes()).hex());
    let mut images = set(&[&format!("{}=self", tagged("self")), "a.io/app:1=other", "a.io/app:2=last"]);
    let mut runnable = named(&tagged("other"), "runs");
    runnable.content.platforms.insert(Digest::of(b"runs"), platform::parse("linux/amd64").unwrap());
    images = edit::merge(images, runnable);

    let left = removal::without(&images, &["a.io/app:1".into()], 30050).unwrap();
    let mut expected = vec!["a.io/app:2".into(), tagged("self"), tagged("other")];
    expected.sort();
    assert_eq!(names(&left), expected);
}

#[test]
fn rm_takes_a_name_as_a_pod_writes_it_and_knows_each_way_to_pull_it() {
    let before =
        set(&["docker.io/library/web:latest=1", "docker.io/library/web:2=2", "a.io:5000/b/c:1=3", "d.io/b/c:1=4"]);
    let left = |name: &str| removal::without(&before, &[name.into()], 30050);
    for (name, count) in [
        ("web", 2),
        ("*.io/b/c:*", 3),
        ("docker.io/*", 2),
        ("web:2", 3),
        ("127.0.0.1:30050/library/web:2", 3),
        ("a.io:5000/b/c", 3),
        ("localhost:30050/a.io__5000/b/c:1", 3),
    ] {
        assert_eq!(left(name).unwrap().named.len(), count, "{name}");
    }
    for (name, message) in [("b/c", "ambiguous"), ("web:3", "has no image"), ("Web", "has no image")] {
        assert!(left(name).unwrap_err().message.contains(message), "{name}");
    }

    let [old, new] =
        [&before, &left("web:latest").unwrap()].map(|images| Holding::of_images(images.summaries(), 30050));
    let breaks = |image: &str| {
        let user = User { name: "a pod".into(), owner: None, images: [image.into()].into(), charts: Vec::new() };
        let needs = Needs::new(&[user], Default::default(), Vec::new());
        losses(&old, Some(&new), &needs).iter().any(|loss| !loss.users.is_empty())
    };
    let broken = ["web", "docker.io/web:latest", "127.0.0.1:30050/web", "127.0.0.1:30050/docker.io/library/web:latest"];
    assert_eq!(broken.map(&breaks), [true; 4]);
    assert_eq!(["web:2", "e.io/web", "127.0.0.1:30051/web", "{{ image }}"].map(&breaks), [false; 4]);
}

#[test]
fn add_keeps_each_setting_that_no_flag_changes() {
    let mut case = two_nodes();
    let flags = &mut case.request.flags;
    (flags.via, flags.port, flags.replicas) = (Some(Via::Secret), Some(30060), Some(2));
    flags.mirror = Some(MirrorOptions { config: None, port: Some(5060), folder: Some("/a/b".into()) });
    (flags.policy.labels, flags.policy.priority_class) = ([("a".into(), "b".into())].into(), Some("high".into()));
    let old = spec(&case);
    case.observed.running = running(&old);

    case.request = Request::new(seed(), super::case::ADD);
    case.request.flags.mirror = Some(MirrorOptions::default());
    case.request.flags.policy.labels = [("c".into(), "d".into())].into();
    assert_eq!(
        changes(&spec(&case), &case.content.images, &case.observed.running)
            .settings
            .into_iter()
            .map(|setting| setting.name)
            .collect::<Vec<_>>(),
        ["--label c"]
    );

    case.request = Request::new(seed(), Command::Up);
    let of_up = changes(&spec(&case), &case.content.images, &case.observed.running);
    let dropped: Vec<_> = of_up.dropped().map(|setting| &setting.name).collect();
    assert_eq!(dropped, ["--label a", "--mirror", "--mirror-dir", "--mirror-port", "--priority-class"]);
}
