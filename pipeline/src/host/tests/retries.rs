//! What follows from each kind of reply.

use std::time::Duration;

use super::bench::*;
use crate::Delivery;
use crate::Failure::{Misconfigured, Permanent, Retryable, Throttled, TooLarge};

#[tokio::test(start_paused = true)]
async fn waits_grow_to_their_limit_until_the_time_is_up() {
    let retry = "retry_on_failure: {multiplier: 2, randomization_factor: 0, max_interval: 8s, max_elapsed_time: 30s}";
    let bench = Bench::start(&out(retry)).await;
    bench.reply("out", |_| fail(Retryable));
    bench.send(&[1]).await;
    pass(600).await;
    assert_eq!(bench.attempts("out"), [0, 1, 3, 7, 15, 23, 31]);
    assert_eq!((bench.accounts("out"), bench.dropped("retries_exhausted")), ([0, 1, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn jitter_stays_within_its_share_and_0_means_no_time_limit() {
    let keys = "retry_on_failure: {initial_interval: 100s, max_interval: 100s, max_elapsed_time: 0}";
    let bench = Bench::start(&out(keys)).await;
    bench.reply("out", |_| fail(Retryable));
    bench.send(&[1]).await;
    pass(20_000).await;
    let waits: Vec<_> = bench.attempts("out").windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(waits.iter().all(|wait| (50..=151).contains(wait)), "{waits:?}");
    assert!(waits.iter().any(|wait| *wait < 80) && waits.iter().any(|wait| *wait > 120), "{waits:?}");
    assert_eq!(bench.accounts("out"), [0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_is_down_is_probed_by_one_request_at_a_time() {
    let bench = Bench::start(&out(NO_JITTER)).await;
    bench.reply("out", |_| fail(Retryable));
    bench.send_each(1..=100).await;
    pass(600).await;
    assert!(bench.attempts("out").len() < 35, "{:?}", bench.attempts("out"));
    bench.reply("out", |_| OK);
    pass(31).await;
    assert_eq!(bench.received("out"), Vec::from_iter(1..=100));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_retried_is_dropped_with_its_reason() {
    let no_retries = "retry_on_failure: {enabled: false}";
    for (keys, failure, reason) in [
        ("", Permanent, "rejected"),
        ("", TooLarge, "too_large"),
        (no_retries, Retryable, "retries_exhausted"),
        (no_retries, Misconfigured, "misconfigured"),
    ] {
        let bench = Bench::start(&out(keys)).await;
        bench.reply("out", move |_| fail(failure));
        bench.send(&[1]).await;
        assert_eq!((bench.accounts("out"), bench.dropped(reason)), ([0, 1, 0], 1), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_pauses_the_whole_exporter_for_at_most_an_hour() {
    for (asked, waited) in [(Duration::from_secs(120), 120), (Duration::MAX, 3600)] {
        let bench = Bench::start(&out(NO_JITTER)).await;
        bench.reply("out", move |_| fail(Throttled).map_err(|error| error.retry_after(Some(asked))));
        bench.send(&[1]).await;
        bench.reply("out", |_| OK);
        bench.send_each([2, 3]).await;
        pass(4000).await;
        assert_eq!(bench.attempts("out"), [0, waited, waited, waited]);
        assert_eq!(bench.accounts("out"), [3, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_outlives_a_wrong_token_and_a_stumble_of_the_mended_backend() {
    let mut bench = Bench::start(&out("")).await;
    bench.reply("out", |_| fail(Misconfigured));
    bench.send_each(1..=20).await;
    pass(3 * 3600).await;
    assert_eq!(bench.accounts("out"), [0, 0, 20]);

    let mut first = Some(fail(Retryable));
    bench.reply("mended", move |_| first.take().unwrap_or(OK));
    bench.reload(&out("backend: mended")).await.unwrap();
    assert_eq!(bench.accounts("out"), [19, 0, 1], "a reload ends the pause");
    pass(2).await;
    assert_eq!(bench.received("mended"), Vec::from_iter(1..=20));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_always_fails_holds_up_no_other() {
    let bench = Bench::start(&out(NO_JITTER)).await;
    bench.reply("out", |samples| if samples == [1] { fail(Retryable) } else { OK });
    bench.send(&[1]).await;
    for sample in 2..50 {
        pass(100).await;
        bench.send(&[sample]).await;
        assert_eq!(bench.received("out").last(), Some(&sample));
    }
    assert_eq!(bench.accounts("out"), [48, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_is_never_empty_does_not_starve_a_failed_request() {
    for (failures, seconds) in [(1, 5), (2, 40)] {
        let bench = Bench::start(&out(&format!("{NO_JITTER}, sending_queue: {{num_consumers: 1}}"))).await;
        let mut errors = (0..failures).map(|_| fail(Retryable));
        let mut reply = move |samples: &[i64]| if samples == [1] { errors.next().unwrap_or(OK) } else { OK };
        bench.script("out", move |samples| (Duration::from_secs(1), reply(samples)));
        bench.send_each(1..=100).await;
        pass(seconds).await;
        let received = bench.received("out");
        assert!(received.contains(&1) && received.len() < 50, "after {failures} failures: {received:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_always_fail_do_not_starve_one_that_failed_once() {
    let bench = Bench::start(&out(&format!("{NO_JITTER}, sending_queue: {{num_consumers: 1}}"))).await;
    let mut stumble = Some(fail(Retryable));
    bench.script("out", move |samples| match samples[0] {
        ..0 => (Duration::from_millis(10), fail(Retryable)),
        20 => (Duration::from_secs(1), stumble.take().unwrap_or(OK)),
        _ => (Duration::from_secs(1), OK),
    });
    bench.send_each((1..=200).flat_map(|sample| [sample, -sample])).await;
    pass(30).await;
    let received = bench.received("out");
    assert!(received.len() > 20 && received[..20] == Vec::from_iter(1..=20), "{received:?}");
}

#[tokio::test(start_paused = true)]
async fn retries_that_hang_or_are_throttled_leave_half_of_the_time_to_the_others() {
    for (seconds, failure) in [(10, Retryable), (0, Throttled)] {
        let bench = Bench::start(&out(&format!("{NO_JITTER}, sending_queue: {{num_consumers: 1}}"))).await;
        bench.script("out", move |samples| match samples[0] {
            ..0 => (Duration::from_secs(seconds), fail(failure)),
            _ => (Duration::from_secs(1), OK),
        });
        bench.send_each([1, -1, 2, -2, 3, -3, 4, -4, 5, -5].into_iter().chain(6..=900)).await;
        pass(600).await;
        let sent = bench.received("out").len();
        // The untried ones' half includes the first tries of the five.
        assert!(sent as u64 >= 300 - 5 * seconds.max(1), "{sent} passed beside {failure:?} ones");
    }
}

#[tokio::test(start_paused = true)]
async fn three_services_whose_requests_always_fail_do_not_starve_a_fourth() {
    let bench = Bench::start(&out(NO_JITTER)).await;
    bench.reply("out", |samples| if samples[0] < 0 { fail(Retryable) } else { OK });
    for round in 1..=60 {
        bench.send_each([-1, -2, -3, round]).await;
        // The first rounds look like an outage, since nothing has passed yet.
        assert!(round < 5 || bench.received("out").contains(&round), "round {round} was held up");
        pass(2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_too_large_is_split_and_its_profiles_count_once() {
    let bench = Bench::start(&out("")).await;
    bench.reply("out", |samples| if samples.len() > 2 { fail(TooLarge) } else { OK });
    bench.try_send(batch_from("app", &[&[1, 2, 3, 4, 5], &[6, 7, 8, 9]])).await.unwrap();
    assert_eq!((bench.received("out"), bench.accounts("out")), (Vec::from_iter(1..=9), [2, 0, 0]));

    bench.reply("out", |samples| if samples.contains(&11) { fail(TooLarge) } else { OK });
    bench.send(&[10, 11, 12, 13]).await;
    assert_eq!(bench.received("out")[9..], [10, 12, 13]);
    assert_eq!((bench.accounts("out"), bench.dropped("partial")), ([2, 1, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn splitting_has_an_end() {
    let bench = Bench::start(&out("")).await;
    bench.reply("out", |_| fail(TooLarge));
    bench.send(&Vec::from_iter(1..=4096)).await;
    assert_eq!((bench.attempts("out").len(), bench.dropped("too_large")), (2047, 1));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_request_is_split_only_if_smaller_ones_pass() {
    let bench = Bench::start(&out(NO_JITTER)).await;
    bench.reply("out", |samples| if samples.len() > 2 { fail(Throttled) } else { OK });
    bench.send(&[1, 2, 3, 4]).await;
    pass(300).await;
    assert_eq!(bench.accounts("out"), [0, 0, 1]);
    for sample in [5, 6] {
        bench.send(&[sample]).await;
        pass(31).await;
    }
    assert_eq!((bench.received("out"), bench.accounts("out")), (Vec::from_iter(1..=6), [3, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_request_that_cannot_be_split_still_expires() {
    let bench = Bench::start(&out("panics_in: split, retry_on_failure: {max_elapsed_time: 5m}")).await;
    bench.reply("out", |samples| if samples.len() > 1 { fail(Throttled) } else { OK });
    bench.send(&[1, 2]).await;
    for sample in 3..10 {
        bench.send(&[sample]).await;
        pass(60).await;
    }
    assert_eq!((bench.accounts("out"), bench.dropped("retries_exhausted")), ([7, 1, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn a_partial_success_is_counted_and_not_retried() {
    for (rejected, accounts) in [(0, [3, 0, 0]), (1, [2, 1, 0]), (u64::MAX, [0, 3, 0])] {
        let bench = Bench::start(&out("")).await;
        bench.reply("out", move |_| Ok(Delivery::Partial { rejected, message: "hm".into() }));
        bench.try_send(batch_from("app", &[&[1], &[2], &[3]])).await.unwrap();
        pass(600).await;
        assert_eq!((bench.attempts("out").len(), bench.accounts("out")), (1, accounts));
        assert_eq!(bench.dropped("partial"), accounts[1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_backend_times_out_and_delays_no_other() {
    let hung = "timeout: 10s, sending_queue: {num_consumers: 2, queue_size: 5}";
    let bench = Bench::start(&line(&[], &[("out/hung", hung), ("out", "")])).await;
    bench.script("out/hung", |_| (FOR_EVER, OK));
    bench.send_each(1..=50).await;
    assert_eq!(bench.attempts("out"), [0; 50]);
    assert_eq!((bench.attempts("out/hung").len(), bench.accounts("out/hung")), (2, [0, 45, 5]));
    bench.reply("out/hung", |_| OK);
    pass(15).await;
    assert_eq!(bench.received("out/hung"), [1, 2, 48, 49, 50]);
}
