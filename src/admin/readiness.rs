//! Whether the pipelines run. That never depends on a target or a backend.
//!
//! The components, their status and the configuration's metrics come one after the other at a start. Whoever asks
//! meanwhile waits for all of them, so that no answer is about half a host.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// A start takes a moment, unless the disk of the configuration's cache hangs. The pipelines run by then.
const MAX_START_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Readiness(watch::Sender<Phase>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    NotReady,
    /// Since then, the first components are being put in place.
    Starting(Instant),
    Ready,
}

impl Readiness {
    pub(crate) fn set(&self, is_ready: bool) {
        self.0.send_replace(if is_ready { Phase::Ready } else { Phase::NotReady });
    }

    /// Unless it is ready, has [`Self::is_ready`] wait for [`Self::set`].
    pub(crate) fn expect_start(&self) {
        if *self.0.borrow() == Phase::NotReady {
            self.0.send_replace(Phase::Starting(Instant::now()));
        }
    }

    pub(super) async fn is_ready(&self) -> bool {
        let mut phases = self.0.subscribe();
        let phase = *phases.borrow_and_update();
        let Phase::Starting(since) = phase else { return phase == Phase::Ready };
        timeout_at(since + MAX_START_WAIT, phases.changed()).await.ok();
        *phases.borrow() != Phase::NotReady
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer_and_delay(readiness: &Readiness) -> (bool, Duration) {
        let asked = Instant::now();
        (readiness.is_ready().await, asked.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_waits_for_a_start_and_not_for_a_reload() {
        let (readiness, start) = (Readiness::default(), Duration::from_secs(1));
        assert_eq!(answer_and_delay(&readiness).await, (false, Duration::ZERO));

        readiness.expect_start();
        let starting = async {
            tokio::time::sleep(start).await;
            readiness.set(true);
        };
        assert_eq!(tokio::join!(answer_and_delay(&readiness), starting).0, (true, start));

        readiness.expect_start();
        assert_eq!(answer_and_delay(&readiness).await, (true, Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn a_start_that_hangs_delays_only_the_first_answers() {
        let readiness = Readiness::default();
        readiness.expect_start();
        assert_eq!(answer_and_delay(&readiness).await, (true, MAX_START_WAIT));
        assert_eq!(answer_and_delay(&readiness).await, (true, Duration::ZERO));
    }
}
