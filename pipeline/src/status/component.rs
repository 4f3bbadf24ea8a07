//! The state of one component. Its counts are read from its metrics, so the two cannot disagree, and a
//! plugin has nothing to do for them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;

use super::Time;
use crate::delivery::ledger::EMPTY;
use crate::delivery::queue::Queue;
use crate::delivery::status::{Fill, LastReply};
use crate::telemetry::current::Fault;
use crate::telemetry::metrics::Series;
use crate::{Context, lock};

/// A receiver's reason for what an operator has told it not to collect.
const PAUSED: &str = "paused";

pub(crate) struct Member {
    pub(crate) class: Class,
    pub(crate) type_name: &'static str,
    pub(crate) context: Context,
}

pub(crate) enum Class {
    Receiver,
    Processor { pipeline: String },
    Exporter(Arc<Queue>),
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    class: &'static str,
    id: String,
    r#type: &'static str,
    pipeline: Option<String>,
    accepted: u64,
    refused: u64,
    dropped: u64,
    sent: u64,
    queued: u64,
    lost: u64,
    reasons: Vec<Reason>,
    faults: Vec<Fault>,
    queue: Option<Fill>,
    last_reply: Option<LastReply>,
    metrics: Vec<Metric>,
    details: serde_json::Value,
}

#[derive(Serialize)]
struct Reason {
    outcome: &'static str,
    reason: String,
    count: u64,
    is_loss: bool,
    meaning: &'static str,
    last_at: Option<Time>,
}

#[derive(Serialize)]
struct Metric {
    name: String,
    help: &'static str,
    labels: BTreeMap<&'static str, String>,
    value: i64,
}

impl Member {
    pub(super) fn report(&self, explain: fn(&str, &str) -> &'static str) -> Report {
        let Self { class, type_name, context } = self;
        let details = context.view().and_then(|view| catch_unwind(AssertUnwindSafe(|| view.details())).ok());
        let mut report = Report {
            class: class.as_str(),
            id: context.id().to_owned(),
            r#type: type_name,
            details: details.unwrap_or_default(),
            ..Report::default()
        };
        context.series().into_iter().for_each(|series| self.add(series, &mut report, explain));
        report.reasons.sort_by_key(|reason| Reverse((reason.is_loss, reason.count)));
        match class {
            Class::Receiver => report.sent = report.accepted,
            Class::Processor { pipeline } => {
                report.pipeline = Some(pipeline.clone());
                report.sent = context.scope.passed.load(Ordering::Relaxed);
                report.accepted = context.scope.given.load(Ordering::Relaxed);
            }
            Class::Exporter(queue) => {
                let (fill, last_reply) = queue.status();
                (report.queue, report.last_reply) = (Some(fill), last_reply);
                report.queued = report.accepted.saturating_sub(report.sent + report.dropped);
            }
        }
        // After the queue: a fault is cleared before its queue resumes, so a resumed queue shows no stale fault.
        report.faults = context.faults().current();
        report
    }

    fn add(&self, series: Series, report: &mut Report, explain: fn(&str, &str) -> &'static str) {
        let Series { family, labels, value } = series;
        let label = |wanted| labels.iter().find(|(name, _)| *name == wanted).map_or("", |(_, value)| value.as_str());
        let (count, reason) = (value.amount.cast_unsigned(), label("reason"));
        let (total, drop) = match (family.name, label("outcome")) {
            ("receiver_profiles" | "exporter_profiles", "accepted") => (&mut report.accepted, None),
            ("exporter_profiles", "sent") => (&mut report.sent, None),
            ("receiver_profiles", _) => (&mut report.refused, Some(("refused", reason != PAUSED))),
            ("exporter_profiles", _) => (&mut report.dropped, Some(("dropped", reason != EMPTY))),
            ("processor_dropped_profiles", _) => {
                (&mut report.dropped, Some(("dropped", lock(&self.context.scope.losses).contains(reason))))
            }
            _ => {
                let name = format!("profpipe_{}{}", family.name, if family.is_counter { "_total" } else { "" });
                let labels = labels.into_iter().collect();
                return report.metrics.push(Metric { name, help: family.help, labels, value: value.amount });
            }
        };
        *total += count;
        if let Some((outcome, is_loss)) = drop.filter(|_| count > 0) {
            report.lost += if is_loss { count } else { 0 };
            let (meaning, last_at) = (explain(report.class, reason), value.rose_at.map(Time));
            report.reasons.push(Reason { outcome, reason: reason.to_owned(), count, is_loss, meaning, last_at });
        }
    }
}

impl Class {
    fn as_str(&self) -> &'static str {
        match self {
            Self::Receiver => "receiver",
            Self::Processor { .. } => "processor",
            Self::Exporter(_) => "exporter",
        }
    }
}
