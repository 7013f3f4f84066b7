//! What is on the volumes is a seed, whatever has become of its record.

use super::accidents::Accident;
use crate::health::Status;
use crate::model::{Command, Request, Via};
use crate::tests::case::{named, seed};
use crate::tests::run::{PLAIN, Run, STREAM, TEMPORARY};
use crate::tests::scripted::Cluster;
use ociseed_images::{Images, edit};
use std::time::Duration;
use tokio::time::sleep;

const KEY: &str = "a key";
const BOTH: [&str; 2] = ["a.io/first:1", "a.io/second:1"];

fn image(name: &str) -> Images {
    named(name, name)
}

fn unconfirmed(request: &mut Request) {
    request.is_confirmed = false;
}

fn with_a_key(request: &mut Request) {
    request.flags.verify_keys.insert(KEY.into());
}

async fn status(cluster: &Cluster) -> Status {
    sleep(Duration::from_secs(5)).await;
    crate::inspect(&cluster.api("site"), &seed()).await.unwrap()
}

fn names(status: &Status) -> Vec<&str> {
    status.images.iter().map(|image| image.name.as_str()).collect()
}

/// Its second image came with a key.
async fn stream_of_two_images() -> Cluster {
    let cluster = Cluster::of(3);
    Run::new(&cluster, STREAM).up(image(BOTH[0])).await.unwrap();
    Run::new(&cluster, with_a_key).add(image(BOTH[1])).await.unwrap();
    cluster
}

/// Gives the status afterwards, which is healthy.
async fn repair_as_advised(cluster: &Cluster) -> Status {
    let before = status(cluster).await;
    assert!(!before.troubles().is_empty());
    assert!(
        before.troubles().iter().all(|trouble| trouble.command.starts_with("ociseed repair")),
        "{:?}",
        before.troubles()
    );
    Run::new(cluster, unconfirmed).repair().await.unwrap();
    let after = status(cluster).await;
    assert_eq!(after.trouble(), None);
    after
}

#[tokio::test(start_paused = true)]
async fn repair_makes_a_record_for_what_the_volumes_hold() {
    for accident in [Accident::DeleteBothRecords, Accident::DeleteAllInTheNamespace] {
        let cluster = stream_of_two_images().await;
        let before = status(&cluster).await.spec;
        accident.happen(&cluster);
        sleep(Duration::from_secs(5)).await;

        let run = Run::new(&cluster, unconfirmed);
        assert!(run.down(false).await.is_err());
        assert!(Run::new(&cluster, PLAIN).add(image("a.io/third:1")).await.is_err());
        let run = Run::new(&cluster, unconfirmed);
        assert!(run.up(image(BOTH[0])).await.is_err());
        assert!(run.said().contains("the image a.io/second:1") && run.said().contains("the key "), "{}", run.said());

        let after = repair_as_advised(&cluster).await;
        assert_eq!(names(&after), BOTH);
        assert_eq!(after.spec.settings, before.settings);
        assert_eq!(after.spec.catalog.last_add, before.catalog.last_add);
    }
}

#[tokio::test(start_paused = true)]
async fn up_with_the_same_images_asks_nothing_after_the_namespace_was_deleted() {
    let cluster = stream_of_two_images().await;
    Accident::DeleteAllInTheNamespace.happen(&cluster);
    let run = Run::new(&cluster, |request| {
        unconfirmed(request);
        with_a_key(request);
    });
    run.up(edit::merge(image(BOTH[0]), image(BOTH[1]))).await.unwrap();
    assert_eq!(status(&cluster).await.trouble(), None);
}

#[tokio::test(start_paused = true)]
async fn a_first_up_asks_before_it_takes_the_folders_of_a_forgotten_seed() {
    let cluster = Cluster::start();
    Run::new(&cluster, STREAM).up(image(BOTH[0])).await.unwrap();
    Accident::DeleteAllInTheNamespace.happen(&cluster);
    for volume in cluster.snapshot().0.all("persistentvolumes") {
        cluster.state().store.remove("persistentvolumes", &volume);
    }

    let run = Run::new(&cluster, |request| {
        unconfirmed(request);
        request.flags.via = Some(Via::Stream);
    });
    assert!(run.up(image(BOTH[1])).await.is_err());
    assert!(run.said().contains("the image a.io/first:1"), "{}", run.said());
    assert_eq!(names(&repair_as_advised(&cluster).await), [BOTH[0]]);
}

#[tokio::test(start_paused = true)]
async fn add_refuses_until_it_is_told_the_keys_that_no_replica_has_stored() {
    for flags in [PLAIN, TEMPORARY, STREAM] {
        let cluster = Cluster::start();
        Run::new(&cluster, flags).up(image(BOTH[0])).await.unwrap();
        Accident::DeleteBothRecords.happen(&cluster);
        for volume in cluster.state().nodes.volumes.values_mut() {
            volume.settings.clear();
        }
        assert_eq!(names(&repair_as_advised(&cluster).await), [BOTH[0]]);

        let run = Run::new(&cluster, PLAIN);
        assert!(run.add(image(BOTH[1])).await.is_err());
        assert!(run.said().contains("add --no-keys"), "{}", run.said());
        Run::new(&cluster, |request| request.command = Command::Add { changes_password: false, says_no_keys: true })
            .add(Images::default())
            .await
            .unwrap();
        Run::new(&cluster, PLAIN).add(image(BOTH[1])).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn repair_takes_up_what_came_after_the_backup_of_etcd() {
    let cluster = Cluster::start();
    Run::new(&cluster, STREAM).up(image(BOTH[0])).await.unwrap();
    let backup = cluster.snapshot().0;
    Run::new(&cluster, with_a_key).add(image(BOTH[1])).await.unwrap();
    Accident::restore_records(&cluster, &backup);

    let run = Run::new(&cluster, unconfirmed);
    assert!(run.up(image(BOTH[0])).await.is_err());
    assert!(run.said().contains("the image a.io/second:1"), "{}", run.said());
    let after = repair_as_advised(&cluster).await;
    assert_eq!(names(&after), BOTH);
    assert!(after.spec.settings.verify_keys.contains(KEY));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_came_after_the_backup_of_etcd_still_holds_up_an_add() {
    let cluster = Cluster::start();
    Run::new(&cluster, STREAM).up(image(BOTH[0])).await.unwrap();
    let backup = cluster.snapshot().0;
    Run::new(&cluster, with_a_key).add(Images::default()).await.unwrap();
    Accident::restore_records(&cluster, &backup);

    let run = Run::new(&cluster, PLAIN);
    assert!(run.add(image(BOTH[1])).await.is_err());
    assert!(run.said().contains("ociseed repair"), "{}", run.said());
    assert!(Run::new(&cluster, PLAIN).repair().await.unwrap().spec.settings.verify_keys.contains(KEY));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_missed_a_change_serves_what_it_has_of_the_newest_images() {
    let cluster = Cluster::start();
    Run::new(&cluster, STREAM).up(edit::merge(image(BOTH[0]), image("a.io/removed:1"))).await.unwrap();
    let missed = cluster.state().nodes.volumes.clone();
    Run::new(&cluster, PLAIN).change(edit::merge(image(BOTH[0]), image(BOTH[1]))).await.unwrap();
    for (number, (node, volume)) in missed.into_iter().enumerate() {
        let folder = if number == 0 { volume } else { Default::default() };
        cluster.state().nodes.volumes.insert(node, folder);
    }
    Accident::DeleteAllPods.happen(&cluster);

    let status = status(&cluster).await;
    assert_eq!(names(&status), BOTH);
    assert_eq!(status.damaged, [BOTH[1]]);
    Run::new(&cluster, PLAIN).add(image(BOTH[1])).await.unwrap();
    assert_eq!(self::status(&cluster).await.trouble(), None);
}
