//! What a reload hands over, and what it leaves alone.

use std::time::Duration;

use tokio::net::TcpStream;

use super::bench::*;
use crate::Failure::Retryable;

#[tokio::test(start_paused = true)]
async fn only_a_changed_receiver_is_restarted_and_kept_state_goes_only_with_its_processor() {
    let counting = |keys| line(&[("count", keys)], &[("out", keys)]);
    let mut bench = Bench::start(&counting("")).await;
    for yaml in [counting(""), counting("version: 1"), with_in(&counting(""), "version: 1"), out(""), counting("")] {
        bench.reload(&yaml).await.unwrap();
        bench.send(&[1]).await;
    }
    assert_eq!(bench.counts("out"), [1, 2, 3, 0, 1]);
    assert_eq!(bench.world().runs.iter().map(|run| run.1).collect::<Vec<_>>(), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_request_on_its_way_ends_at_the_old_backend_and_the_rest_go_to_the_new() {
    for (reply, at_old, at_new) in [(OK, vec![1], vec![2, 3]), (fail(Retryable), vec![], vec![1, 2, 3])] {
        let keys = "sending_queue: {num_consumers: 1}";
        let mut bench = Bench::start(&out(keys)).await;
        bench.script("out", move |_| (Duration::from_secs(10), reply.clone()));
        bench.send_each(1..=3).await;
        bench.reload(&out(&format!("{keys}, backend: new"))).await.unwrap();
        assert_eq!(bench.received("new"), [2, 3]);
        pass(11).await;
        assert_eq!((bench.received("out"), bench.received("new"), bench.accounts("out")), (at_old, at_new, [3, 0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_removed_exporter_drains_in_the_background_for_a_bounded_time() {
    let mut bench = Bench::start(&out("sending_queue: {num_consumers: 1}")).await;
    bench.script("out", |_| (Duration::from_secs(8), OK));
    bench.send_each(1..=5).await;
    bench.reload(&line(&[], &[("out/b", "")])).await.unwrap();
    bench.send(&[6]).await;
    assert_eq!((bench.attempts("out/b"), bench.accounts("out")), (vec![0], [0, 0, 5]));
    pass(21).await;
    assert_eq!((bench.accounts("out"), bench.dropped("removed")), ([2, 3, 0], 3));
    assert_eq!(bench.host.queue_tasks.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_exporter_that_is_added_again_goes_on_with_what_it_still_has() {
    for (absence, expected) in [(5, vec![1, 2]), (60, vec![2])] {
        let mut bench = Bench::start(&out("")).await;
        bench.reply("out", |_| fail(Retryable));
        bench.send(&[1]).await;
        bench.reload(&line(&[], &[("out/b", "")])).await.unwrap();
        pass(absence).await;
        bench.reload(&out("")).await.unwrap();
        bench.send(&[2]).await;
        pass(600).await;
        bench.reply("out", |_| OK);
        pass(100).await;
        assert_eq!((bench.received("out"), bench.accounts("out")[2]), (expected, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn upstream_settings_follow_only_the_processors_that_reshape_keys() {
    let mut bench = Bench::start(&out("")).await;
    let mut upstream = async |processors: &[(&str, &str)]| {
        bench.reload(&line(processors, &[("out", "")])).await.unwrap();
        bench.send(&[1]).await;
        bench.world().upstream_settings
    };
    let plain = upstream(&[("count", "")]).await;
    assert_eq!(upstream(&[("count/a", "version: 1"), ("count", "version: 2")]).await, plain);
    let shaped = upstream(&[("shape", ""), ("count", "")]).await;
    assert_ne!(shaped, plain);
    assert_eq!(upstream(&[("shape/renamed", ""), ("count", "")]).await, shaped);
    assert_ne!(upstream(&[("shape", "version: 1"), ("count", "")]).await, shaped);
}

#[tokio::test]
async fn a_listener_outlives_a_change_of_its_receiver_and_closes_with_it() {
    let listening = |version| with_in(&out(""), &format!("listen: 'localhost:0', version: {version}"));
    let mut bench = Bench::start(&listening(1)).await;
    let first = bench.world().listeners[0].clone();
    let client = TcpStream::connect(first.upgrade().unwrap().local_addr().unwrap()).await.unwrap();
    bench.reload(&listening(2)).await.unwrap();
    let second = bench.world().listeners[1].upgrade().unwrap();
    assert_eq!(second.accept().await.unwrap().1, client.local_addr().unwrap());
    drop(second);
    bench.reload(&out("")).await.unwrap();
    assert!(first.upgrade().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_failed_prepare_changes_nothing() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("listen: '{}'", taken.local_addr().unwrap());
    let mut bench = Bench::start(&line(&[("count", "")], &[("out", "")])).await;
    for (keys, expected) in [(&*taken, "cannot listen on"), ("panics_in: build", "building `out/z` panicked")] {
        let yaml = with_in(&line(&[], &[("out", "backend: new"), ("out/z", keys)]), "listen: 'localhost:0'");
        let error = bench.reload(&yaml).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
        bench.send(&[1]).await;
    }
    assert_eq!(bench.counts("out"), [1, 2]);
    let world = bench.world();
    assert_eq!(world.runs, [("in".to_owned(), false)]);
    assert_eq!(world.listeners.iter().map(|listener| listener.strong_count()).collect::<Vec<_>>(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn two_cannot_listen_on_one_address() {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let yaml = with_in(&out(""), &format!("listen: '{address}'"));
    let mut bench = Bench::start(&yaml).await;
    let error = bench.reload(&format!("{yaml}  admin: {{endpoint: '{address}'}}")).await.unwrap_err();
    assert_eq!(error, format!("the admin server and the receiver in both listen on {address}"));
    bench.reload(&format!("{}  admin: {{endpoint: '{address}'}}", out(""))).await.unwrap();
}

#[test]
fn a_new_memory_limit_is_in_the_plan() {
    let [old, new] = ["", "  memory_limit: 1GiB\n"].map(|more| blueprint(&(out("") + more)).unwrap());
    assert_eq!(crate::Plan::between(&old, &new).to_string(), "change setting service.memory_limit");
}
