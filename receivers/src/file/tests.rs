use std::fs;
use std::os::unix::fs::symlink;

use profpipe_pipeline::testing::{ReceiverRig, check};
use profpipe_profile::Temporality::{Cumulative, Delta, Gauge};
use profpipe_profile::{Batch, Kind, Window};
use rustix::fs::{CWD, FileType, Mode};
use tempfile::TempDir;

use super::File;
use super::ledger::{Ledger, Progress, is_gone};
use super::listing::Listing;
use crate::testing::{Log, columns, encoded, heap, refused, until};

const WATCH: &str = "watch: true\npoll_interval: 10ms";

fn directory(files: &[(&str, Vec<u8>)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| put(&directory, name, bytes));
    directory
}

fn put(directory: &TempDir, name: &str, bytes: &[u8]) {
    fs::write(directory.path().join(".partial"), bytes).unwrap();
    fs::rename(directory.path().join(".partial"), directory.path().join(name)).unwrap();
}

fn settings(directory: &TempDir, globs: &[&str], rest: &str) -> String {
    let globs: Vec<_> = globs.iter().map(|glob| directory.path().join(glob)).collect();
    format!("include: {globs:?}\n{rest}")
}

async fn read_all(directory: &TempDir, globs: &[&str], rest: &str) -> (ReceiverRig, Vec<Batch>) {
    let mut rig = ReceiverRig::start::<File>(&settings(directory, globs, rest)).await;
    rig.finished().await;
    let batches = rig.take_batches();
    (rig, batches)
}

fn total(batch: &Batch) -> i64 {
    batch.profiles[0].columns()[0].total()
}

#[test]
fn mistakes_say_where_and_what() {
    for (yaml, expected) in [
        ("", "nothing to read"),
        ("path: a", "include: ["),
        ("include: [a, 'b[']", "include[1]: invalid glob"),
        ("include: [~/a]", "${env:HOME}"),
        ("{include: [a], name_labels: '(a'}", "name_labels: invalid regular expression: unclosed group"),
        ("{include: [a], name_labels: '(a)'}", "no named group"),
        ("{include: [a], kind: memory}", "called `heap` here"),
        ("{include: [a], temporality: deltas}", "did you mean `delta`?"),
        ("{include: [a], poll_interval: 0s}", "at least 10ms"),
    ] {
        let error = check::<File>(yaml).unwrap_err();
        assert!(error.contains(expected), "{yaml} gave: {error}");
    }
}

#[tokio::test]
async fn files_are_read_once_each_in_natural_order_over_all_globs() {
    let directory = directory(&[("h-10.pb", heap(10)), ("h-2.gz", heap(2)), ("h-1.pb", heap(1)), (".h.pb", heap(0))]);
    symlink("h-10.pb", directory.path().join("best.pb")).unwrap();
    let (_, batches) = read_all(&directory, &["*.pb", "*.gz", "./h-1*"], "").await;
    assert_eq!(batches.iter().map(total).collect::<Vec<_>>(), [1, 2, 10]);
    assert_eq!(batches[0].origin, batches[2].origin);
    assert_eq!(columns(&batches[0].profiles[0]), [(Cumulative, 1), (Gauge, 7)]);
    assert!(batches[0].profiles[0].window.start_nanos > 0);
}

#[tokio::test]
async fn a_copy_in_a_hidden_directory_is_read_only_if_the_glob_names_that() {
    let directory = directory(&[("h.pb", heap(1))]);
    fs::create_dir(directory.path().join(".snapshot")).unwrap();
    put(&directory, ".snapshot/h.pb", &heap(2));
    for (glob, expected) in [("**/*.pb", 1), (".snapshot/*.pb", 2)] {
        let (_, batches) = read_all(&directory, &[glob], "").await;
        assert_eq!(batches.iter().map(total).collect::<Vec<_>>(), [expected], "{glob}");
    }
}

#[tokio::test]
async fn names_give_labels_and_tell_block_from_mutex() {
    let waits = encoded(&[("contentions", 1)], Window { start_nanos: 5, duration_nanos: 0 });
    let directory = directory(&[("a-block", waits.clone()), ("blockchain-mutex", waits), ("stray", heap(1))]);
    let rest = "labels: {zone: x}\nname_labels: '^(?<service_name>.+)-'";
    let (rig, batches) = read_all(&directory, &["*"], rest).await;
    assert_eq!(batches[0].resource.to_string(), r#"{service.name="a",zone="x"}"#);
    assert_ne!(batches[0].origin, batches[1].origin);
    assert_eq!(batches.iter().map(|batch| &batch.profiles[0].kind).collect::<Vec<_>>(), [&Kind::Block, &Kind::Mutex]);
    assert_eq!(batches[0].profiles[0].window.start_nanos, 5);
    assert_eq!(refused(&rig, "name_mismatch"), 1.0);
}

#[tokio::test]
async fn kind_and_temporality_can_be_declared() {
    let (_, batches) = read_all(&directory(&[("a", heap(3))]), &["a"], "kind: arena\ntemporality: delta").await;
    assert_eq!(batches[0].profiles[0].kind.as_str(), "arena");
    assert_eq!(columns(&batches[0].profiles[0]), [(Delta, 3), (Gauge, 7)]);
}

#[tokio::test]
async fn bad_files_are_counted_and_left_and_good_ones_deleted() {
    let log = Log::capture();
    let directory = directory(&[("a\nb", "<html>".into()), ("big", vec![0; 2000]), ("z", heap(1))]);
    let path = |name| directory.path().join(name);
    rustix::fs::mknodat(CWD, path("fifo"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    symlink("nowhere", path("link")).unwrap();
    fs::create_dir(path("folder")).unwrap();

    let rest = "delete_after_read: true\nmax_profile_size: 1KiB";
    let (rig, batches) = read_all(&directory, &["*", "folder", "*.none"], rest).await;
    assert_eq!(batches.len(), 1);
    let reasons = ["not_a_profile", "too_large", "not_a_file", "unreadable", "no_match"];
    assert_eq!(reasons.map(|reason| refused(&rig, reason)), [1.0, 1.0, 1.0, 1.0, 2.0]);
    assert_eq!(["a\nb", "big", "fifo", "z"].map(|name| path(name).exists()), [true, true, true, false]);
    assert_eq!(log.lines(r#"a\nb": not a profile"#).len(), 1);
    assert_eq!(log.lines("add `/*`").len(), 1);
}

#[tokio::test]
async fn watching_reads_new_and_replaced_files_but_none_twice() {
    let directory = directory(&[("a", heap(1)), ("bad", "junk".into())]);
    let mut rig = ReceiverRig::start::<File>(&settings(&directory, &["*"], WATCH)).await;
    assert_eq!(total(&rig.next_batch().await), 1);

    rig.reconfigure(&settings(&directory, &["*"], &format!("{WATCH}\nlabels: {{a: b}}"))).await;
    put(&directory, "a", &heap(2));
    assert_eq!(total(&rig.next_batch().await), 2);

    fs::rename(directory.path().join("a"), directory.path().join("a.1")).unwrap();
    put(&directory, "c", &heap(3));
    assert_eq!(total(&rig.next_batch().await), 3);
    assert_eq!(refused(&rig, "not_a_profile"), 1.0);
    rig.stop().await;
}

#[tokio::test]
async fn watching_waits_for_a_second_look() {
    let (directory, whole) = (directory(&[]), heap(1));
    put(&directory, "a", &whole[..10]);
    let yaml = settings(&directory, &["*"], "watch: true\npoll_interval: 1h");
    let mut rig = ReceiverRig::start::<File>(&yaml).await;
    // On the paused clock, time stands still until the first look is done.
    tokio::time::pause();
    tokio::time::sleep(std::time::Duration::from_secs(1800)).await;
    fs::write(directory.path().join("a"), &whole).unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    assert!(rig.take_batches().is_empty());
    tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    until("it is read", || rig.take_batches().len() == 1).await;
    assert_eq!(rig.metric("profpipe_receiver_profiles_total", &[("outcome", "refused")]), 0.0);
}

#[test]
fn only_files_that_are_gone_are_forgotten() {
    let directory = directory(&[("deleted", heap(1)), ("kept", heap(2)), ("replaced", heap(3))]);
    let mut ledger = Ledger::default();
    for file in Listing::of(&[format!("{}/*", directory.path().display())]).files {
        ledger.set(file, Progress::Done);
    }
    put(&directory, "replaced", b"other");
    fs::remove_file(directory.path().join("deleted")).unwrap();
    let staying: Vec<_> =
        ledger.unlisted(&[]).into_iter().filter(|file| !is_gone(file)).map(|file| file.path).collect();
    assert_eq!(staying, [directory.path().join("kept")]);
}
