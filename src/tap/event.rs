//! What a tap says: on the wire and with `--json` an object per line, and otherwise a line of text.

use std::collections::BTreeMap;

use profpipe_pipeline::tap::Passage;
use profpipe_profile::Profile;
use serde::{Deserialize, Serialize};

use crate::flame::format_value;
use crate::recent::{INSTANCE_KEYS, Time};
use crate::terminal::escape;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// From now on nothing that passes goes unmentioned.
    Attached { component: String },
    /// A reload removed the component. The tap waits for its return.
    Absent { component: String },
    Profile {
        #[serde(flatten)]
        sighting: Sighting,
        kind: String,
        from: String,
        duration_seconds: f64,
        samples: usize,
        totals: Vec<Total>,
        /// Gzipped, in base64.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pprof: Option<String>,
    },
    /// A profile that profpipe passes on unread.
    Recording {
        #[serde(flatten)]
        sighting: Sighting,
        format: String,
        bytes: usize,
    },
    /// The processor removed a profile.
    Removed {
        #[serde(flatten)]
        sighting: Sighting,
        reason: String,
    },
    /// So many passed while the client was behind.
    Missed { profiles: u64 },
    /// Of a newer profpipe.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub(super) time: String,
    pipeline: Option<String>,
    pub(super) service: String,
    resource: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Total {
    #[serde(rename = "type")]
    name: String,
    unit: String,
    temporality: String,
    total: i64,
}

/// What a client wants to hear of.
#[derive(Default)]
pub(crate) struct Filter {
    pub(crate) service: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) wants_content: bool,
}

impl Filter {
    /// It runs in the pipeline, so it only adds up columns and shares the profiles.
    pub(crate) fn events(&self, passage: &Passage<'_>) -> Vec<(Event, Option<Profile>)> {
        let batch = passage.batch;
        if self.service.as_ref().is_some_and(|service| service != batch.service_name()) {
            return Vec::new();
        }
        // Not the origin: for a push that is the resource as received, which a processor may have redacted since.
        let sighting = || Sighting {
            time: Time::now().to_string(),
            pipeline: passage.pipeline.map(str::to_owned),
            service: batch.service_name().to_owned(),
            resource: batch.resource.iter().map(|(key, value)| (key.to_owned(), value.to_string())).collect(),
        };
        let is_wanted = |profile: &&Profile| self.kind.as_ref().is_none_or(|kind| kind == profile.kind.as_str());
        let profiles = batch.profiles.iter().filter(is_wanted);
        let mut events: Vec<_> = profiles
            .map(|profile| (Event::of(profile, sighting()), self.wants_content.then(|| profile.clone())))
            .collect();
        // Neither of these has a known kind.
        if self.kind.is_none() {
            let recordings = batch.recordings.iter().map(|recording| Event::Recording {
                sighting: sighting(),
                format: recording.format.to_string(),
                bytes: recording.bytes.len(),
            });
            let removed = passage
                .removed
                .iter()
                .map(|(reason, _)| Event::Removed { sighting: sighting(), reason: (*reason).to_owned() });
            events.extend(recordings.chain(removed).map(|event| (event, None)));
        }
        events
    }
}

impl Event {
    fn of(profile: &Profile, sighting: Sighting) -> Self {
        let totals = profile.columns().iter().map(|column| Total {
            name: column.value_type.name.clone(),
            unit: column.value_type.unit.clone(),
            temporality: column.temporality.as_str().to_owned(),
            total: column.total(),
        });
        Self::Profile {
            sighting,
            kind: profile.kind.to_string(),
            from: Time::of_nanos(profile.window.start_nanos).to_string(),
            duration_seconds: profile.window.duration_nanos as f64 / 1e9,
            samples: profile.len(),
            totals: totals.collect(),
            pprof: None,
        }
    }

    pub(super) fn sighting(&self) -> Option<&Sighting> {
        match self {
            Self::Profile { sighting, .. } | Self::Recording { sighting, .. } | Self::Removed { sighting, .. } => {
                Some(sighting)
            }
            _ => None,
        }
    }

    /// Roughly how much memory it takes.
    pub(crate) fn heap_bytes(&self) -> usize {
        const ENTRY: usize = 160;
        let resource = self.sighting().into_iter().flat_map(|sighting| &sighting.resource);
        let totals = if let Self::Profile { totals, .. } = self { totals.as_slice() } else { &[] };
        let texts = resource.chain(totals.iter().map(|total| (&total.name, &total.unit)));
        4 * ENTRY + texts.map(|(one, other)| ENTRY + one.len() + other.len()).sum::<usize>()
    }

    /// JSON leaves some characters as they are that a terminal obeys, so all but ASCII is spelled out.
    pub(crate) fn to_json(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default();
        let mut ascii = String::with_capacity(json.len());
        for character in json.chars() {
            match character {
                ' '..='~' => ascii.push(character),
                _ => ascii.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            }
        }
        ascii
    }

    /// Safe for a terminal.
    pub(super) fn to_text(&self) -> String {
        let text = match self {
            Self::Attached { component } => format!("tapping {component}"),
            Self::Absent { component } => format!("a reload removed {component}; waiting for it to return"),
            Self::Missed { profiles } => format!("missed {profiles} profiles, which passed faster than they were read"),
            Self::Unknown => "an event of a newer profpipe".to_owned(),
            Self::Removed { sighting, reason } => format!("{sighting}  removed: {reason}"),
            Self::Recording { sighting, format, bytes } => {
                format!("{sighting}  {format} recording  {}", format_value(*bytes as i64, "bytes"))
            }
            Self::Profile { sighting, kind, duration_seconds, samples, totals, .. } => {
                let totals = totals.iter().map(|Total { name, unit, temporality, total }| {
                    let note = if temporality == "delta" { String::new() } else { format!(" ({temporality})") };
                    format!("{name} {}{note}", format_value(*total, unit))
                });
                let totals = totals.collect::<Vec<_>>().join(", ");
                format!("{sighting}  {kind}  {duration_seconds:.1}s  {samples} samples  {totals}")
            }
        };
        escape(text.as_bytes())
    }
}

impl std::fmt::Display for Sighting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}  {}", self.time, self.service)?;
        let instance = INSTANCE_KEYS.into_iter().find_map(|key| self.resource.get(key));
        instance.map_or(Ok(()), |instance| write!(f, "  {instance}"))
    }
}
