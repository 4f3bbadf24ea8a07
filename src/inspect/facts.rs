//! What `inspect` finds out. These types are its JSON, and their text is raw.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use profpipe_profile::{Column, Kind, LabelValue, LinkId, Profile, Tables, Temporality, Value};
use serde::Serialize;

use crate::flame::{Order, Row, Summary};
use crate::input::{Chosen, Format, Input};

/// A label may have a value for each sample, such as a span's id.
const MAX_LABEL_VALUES: usize = 10;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) input: String,
    format: &'static str,
    pub(super) format_description: &'static str,
    pub(super) compression: Option<&'static str>,
    pub(super) bytes: usize,
    pub(super) uncompressed_bytes: usize,
    /// Of the input, whichever were chosen.
    pub(super) profile_count: usize,
    pub(super) profiles: Vec<Facts>,
}

#[derive(Serialize)]
pub(super) struct Facts {
    pub(super) number: usize,
    pub(super) resource: BTreeMap<String, serde_json::Value>,
    pub(super) kind: String,
    pub(super) start: Option<String>,
    pub(super) duration_nanos: Option<i64>,
    pub(super) period: Option<Period>,
    pub(super) samples: usize,
    pub(super) samples_with_timestamp: usize,
    pub(super) samples_with_span: usize,
    pub(super) comments: Vec<String>,
    pub(super) sample_types: Vec<SampleType>,
    pub(super) labels: Vec<Label>,
    pub(super) mappings: Vec<Mapping>,
    pub(super) top: Top,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Period {
    pub(super) r#type: String,
    pub(super) unit: String,
    pub(super) value: i64,
}

#[derive(Serialize)]
pub(super) struct SampleType {
    pub(super) r#type: String,
    pub(super) unit: String,
    pub(super) total: i64,
    pub(super) temporality: Option<&'static str>,
    pub(super) is_default: bool,
}

#[derive(Serialize)]
pub(super) struct Label {
    pub(super) key: String,
    pub(super) samples: usize,
    pub(super) value_count: usize,
    /// Those with the most of the chosen sample type.
    pub(super) values: Vec<LabelShare>,
}

#[derive(Serialize)]
pub(super) struct LabelShare {
    pub(super) value: String,
    pub(super) total: i64,
}

/// Addresses are text, since a JSON number is often read into 53 bits.
#[derive(Serialize)]
pub(super) struct Mapping {
    pub(super) file: String,
    pub(super) build_id: Option<String>,
    pub(super) start: String,
    pub(super) limit: String,
    file_offset: String,
    /// How many different locations of the samples lie in it, and how many of those have a name.
    pub(super) locations: usize,
    pub(super) named_locations: usize,
}

#[derive(Serialize)]
pub(super) struct Top {
    pub(super) r#type: String,
    pub(super) unit: String,
    /// What shares are of: as in pprof, the sum of the values without their signs.
    pub(super) magnitude: i64,
    pub(super) function_count: usize,
    pub(super) functions: Vec<Row>,
}

impl Report {
    pub(super) fn new(input: &Input, chosen: &[Chosen<'_>], limit: usize, order: Order) -> Self {
        Self {
            input: input.name.clone(),
            format: input.format.as_str(),
            format_description: input.format.description(),
            compression: input.compression,
            bytes: input.bytes,
            uncompressed_bytes: input.plain_bytes,
            profile_count: input.profile_count(),
            profiles: chosen.iter().map(|one| Facts::new(one, input.format, limit, order)).collect(),
        }
    }
}

impl Facts {
    fn new(chosen: &Chosen<'_>, format: Format, limit: usize, order: Order) -> Self {
        let (profile, column) = (chosen.profile, chosen.column());
        let mut summary = Summary::new(&column.value_type.unit);
        summary.add(profile, chosen.column);
        let (mappings, unnamed) = mappings(profile);
        let window = profile.window;
        let start = Timestamp::from_nanosecond(window.start_nanos.into()).ok().filter(|_| window.start_nanos > 0);
        let period_type = profile.period_type.clone().unwrap_or_default();
        let sample_types = profile.columns().iter().enumerate().map(|(position, column)| SampleType {
            r#type: column.value_type.name.clone(),
            unit: column.value_type.unit.clone(),
            total: column.total(),
            temporality: temporality(profile, column, format).map(Temporality::as_str),
            is_default: position == profile.default_column(),
        });
        Self {
            number: chosen.number,
            resource: chosen.batch.resource.iter().map(|(key, value)| (key.to_owned(), json_of(value))).collect(),
            kind: profile.kind.to_string(),
            start: start.map(|start| format!("{start:.3}")),
            duration_nanos: Some(window.duration_nanos).filter(|nanos| *nanos > 0),
            period: (profile.period != 0).then_some(Period {
                r#type: period_type.name,
                unit: period_type.unit,
                value: profile.period,
            }),
            samples: profile.len(),
            samples_with_timestamp: profile.samples().filter(|sample| sample.timestamp_nanos != 0).count(),
            samples_with_span: profile.samples().filter(|sample| sample.link != LinkId::NONE).count(),
            comments: profile.notes.comments.clone(),
            sample_types: sample_types.collect(),
            labels: labels(profile, column),
            mappings,
            top: Top {
                r#type: column.value_type.name.clone(),
                unit: column.value_type.unit.clone(),
                magnitude: column.values().iter().map(|value| value.abs()).sum(),
                function_count: summary.function_count(),
                functions: summary.top(limit, order),
            },
            notes: notes(profile, format, unnamed),
        }
    }
}

/// `None` where the decoder could only guess: the format does not say, and the type's name is not a known one.
fn temporality(profile: &Profile, column: &Column, format: Format) -> Option<Temporality> {
    let usual = |has_duration| Temporality::usual(&column.value_type.name, has_duration);
    let is_unknown_name = (usual(false), usual(true)) == (Temporality::Gauge, Temporality::Delta);
    let is_usual = column.temporality == usual(profile.window.duration_nanos > 0);
    if has_negative(column) {
        // Neither a level nor a counter is ever below zero.
        Some(Temporality::Delta)
    } else if is_unknown_name && is_usual && !matches!(format, Format::Legacy(_)) {
        None
    } else {
        Some(column.temporality)
    }
}

fn has_negative(column: &Column) -> bool {
    column.values().iter().any(|value| *value < 0)
}

fn notes(profile: &Profile, format: Format, unnamed: usize) -> Vec<String> {
    let is_contention = matches!(profile.kind, Kind::Mutex | Kind::Block);
    let mut notes = Vec::new();
    if profile.kind == Kind::Mutex && !profile.is_kind_stated && format == Format::Pprof {
        notes.push("This may also be a block profile, which has the same sample types.".to_owned());
    }
    if profile.is_empty() && is_contention {
        let cure = "Go records none until `runtime.SetMutexProfileFraction` or `runtime.SetBlockProfileRate` is called";
        notes.push(format!("There are no samples. {cure}."));
    }
    if profile.columns().iter().any(has_negative) {
        notes.push("Some values are negative, so this is the difference of two profiles.".to_owned());
    }
    if unnamed > 0 {
        notes
            .push(format!("Locations with no name: {unnamed}. The processor `symbolize` names them from their files."));
    }
    if !profile.notes.drop_frames.is_empty() {
        notes.push(
            "`go tool pprof` hides the frames that this profile's `drop_frames` matches; here they count.".into(),
        );
    }
    notes
}

fn labels(profile: &Profile, column: &Column) -> Vec<Label> {
    let tables = profile.tables();
    let mut sets = HashMap::<_, (usize, i64)>::new();
    for (sample, value) in profile.samples().zip(column.values()) {
        let (samples, total) = sets.entry(sample.labels).or_default();
        (*samples, *total) = (*samples + 1, *total + value);
    }
    let mut keys = BTreeMap::<&str, (usize, HashMap<String, i64>)>::new();
    for (set, (samples, total)) in sets {
        // A key, and even a pair, may repeat within a sample.
        let mut pairs: Vec<_> = tables
            .labels(set)
            .iter()
            .map(|label| (tables.string(label.key), label_text(tables, label.value)))
            .collect();
        pairs.sort_unstable();
        pairs.dedup();
        let mut last_key = None;
        for (key, value) in pairs {
            let (count, values) = keys.entry(key).or_default();
            *count += if last_key.replace(key) == Some(key) { 0 } else { samples };
            *values.entry(value).or_default() += total;
        }
    }
    let label = |(key, (samples, values)): (&str, (usize, HashMap<String, i64>))| {
        let mut values: Vec<_> = values.into_iter().map(|(value, total)| LabelShare { value, total }).collect();
        values.sort_unstable_by(|a, b| b.total.abs().cmp(&a.total.abs()).then_with(|| a.value.cmp(&b.value)));
        let value_count = values.len();
        values.truncate(MAX_LABEL_VALUES);
        Label { key: key.to_owned(), samples, value_count, values }
    };
    keys.into_iter().map(label).collect()
}

fn label_text(tables: &Tables, value: LabelValue) -> String {
    match value {
        LabelValue::Text(text) => tables.string(text).to_owned(),
        LabelValue::Int { value, unit } => format!("{value} {}", tables.string(unit)).trim_end().to_owned(),
        LabelValue::Float { bits, unit } => {
            format!("{} {}", f64::from_bits(bits), tables.string(unit)).trim_end().to_owned()
        }
        LabelValue::Bool(truth) => truth.to_string(),
        other => format!("{other:?}"),
    }
}

/// The mappings, and how many of all the samples' locations have an address but no name.
fn mappings(profile: &Profile) -> (Vec<Mapping>, usize) {
    let tables = profile.tables();
    let (mut counts, mut unnamed) = (HashMap::<_, (usize, usize)>::new(), 0);
    for (id, _) in profile.location_uses() {
        let lacks_name = tables.lacks_name(id);
        let (all, named) = counts.entry(tables.location(id).mapping).or_default();
        (*all, *named) = (*all + 1, *named + usize::from(!lacks_name && !tables.is_blank(id)));
        unnamed += usize::from(lacks_name);
    }
    let mappings = tables.mappings().map(|(id, mapping)| {
        let (locations, named_locations) = counts.get(&id).copied().unwrap_or_default();
        Mapping {
            file: tables.string(mapping.filename).to_owned(),
            build_id: Some(tables.string(mapping.build_id).to_owned()).filter(|id| !id.is_empty()),
            start: format!("{:#x}", mapping.start),
            limit: format!("{:#x}", mapping.limit),
            file_offset: format!("{:#x}", mapping.file_offset),
            locations,
            named_locations,
        }
    });
    (mappings.collect(), unnamed)
}

fn json_of(value: &Value) -> serde_json::Value {
    match value {
        Value::Int(number) => (*number).into(),
        Value::Bool(truth) => (*truth).into(),
        Value::Float(number) if number.is_finite() => (*number).into(),
        Value::List(values) => values.iter().map(json_of).collect(),
        Value::Map(pairs) => pairs.iter().map(|(key, value)| (key, json_of(value))).collect(),
        other => other.to_string().into(),
    }
}
