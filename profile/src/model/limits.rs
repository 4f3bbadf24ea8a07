//! The bounds that a profile from outside must keep, whatever its format. `docs/limits.md` states them.
//!
//! A profile is made of references, so a few kilobytes can name one deep stack, or one long string, a million
//! times. [`check`] adds up what they come to when each is followed. Processors, encoders and viewers may
//! therefore walk every frame and label of every row, and read every name of every location. Only the names
//! of every frame of every row are not covered: whoever writes those needs a limit of its own.

use crate::{Error, Label, LabelSetId, LabelValue, Line, Mapping, Profile, StringId, Tables};

/// With inlined functions. Pyroscope keeps 1,000 frames, and Datadog 512.
pub(crate) const MAX_DEPTH: usize = 65_536;
/// In one set. Pyroscope takes 100.
pub(crate) const MAX_LABELS: usize = 1024;
/// Of a sample type's name or unit, which viewers repeat beside every value.
const MAX_TYPE_BYTES: usize = 1024;

/// Lets a small request of many profiles through, each of which has its own copy of the names.
const BASE_BYTES: usize = 32 << 20;
/// A sample of eight bytes takes up to 300 as a row of many columns.
const BYTES_PER_INPUT_BYTE: usize = 64;
/// Keeps every table within its 32-bit ids.
const MAX_EXPANDED_BYTES: usize = 1 << 30;

/// What a label takes apart from its text, where each row gets a copy.
const LABEL_BYTES: u64 = 32;
/// Exporters compare each sample type with each other.
const TYPE_PAIR_BYTES: u64 = 16;

/// How much an input of this size, once decompressed, may expand to.
pub(crate) fn allowance(input_bytes: usize) -> usize {
    input_bytes.saturating_mul(BYTES_PER_INPUT_BYTE).saturating_add(BASE_BYTES).min(MAX_EXPANDED_BYTES)
}

#[cold]
pub(crate) fn past_allowance(allowance: usize, cause: &str) -> Error {
    Error::TooLarge(format!(
        "the input expands to more than {} MiB{cause}; the limit is {} MiB plus {BYTES_PER_INPUT_BYTE} times its size, \
         and at most {} GiB",
        allowance >> 20,
        BASE_BYTES >> 20,
        MAX_EXPANDED_BYTES >> 30,
    ))
}

/// Checks all the profiles of one input, which share its allowance. The time is linear in their tables.
pub(crate) fn check<'a>(profiles: impl Iterator<Item = &'a Profile> + Clone, input_bytes: usize) -> Result<(), Error> {
    let (allowance, mut bound) = (allowance(input_bytes), Some(0u64));
    for profile in profiles.clone() {
        check_words(profile)?;
        bound = bound.and_then(|sum| sum.checked_add(upper_bound(profile)?));
    }
    // This settles nearly every real profile, without a look at a frame.
    if bound.is_some_and(|bound| bound <= allowance as u64) {
        return Ok(());
    }
    let mut expansion = Expansion::default();
    for profile in profiles {
        expansion.add(profile)?;
    }
    expansion.check(allowance)
}

fn check_words(profile: &Profile) -> Result<(), Error> {
    if profile.tables.label_sets.longest() > MAX_LABELS {
        return Err(too_many_labels());
    }
    let mut types = profile.columns.iter().map(|column| &column.value_type).chain(&profile.period_type);
    if types.any(|ty| ty.name.len().max(ty.unit.len()) > MAX_TYPE_BYTES) {
        return Err(Error::TooLarge(format!("a sample type's name or unit has more than {MAX_TYPE_BYTES} bytes")));
    }
    Ok(())
}

#[cold]
pub(crate) fn too_many(limit: usize, what: &str) -> Error {
    Error::TooLarge(format!("the profile has more than {limit} {what}"))
}

#[cold]
pub(crate) fn too_many_labels() -> Error {
    Error::TooLarge(format!("a sample has more than {MAX_LABELS} labels"))
}

/// The expansion if every entry were as long as the longest. `None` if a stack may be too deep.
fn upper_bound(profile: &Profile) -> Option<u64> {
    let (tables, wide) = (&profile.tables, |count: usize| count as u128);
    let depth = wide(tables.stacks.longest()) * wide(tables.lines.longest().max(1));
    let text = wide(tables.strings.longest());
    let labels = wide(tables.label_sets.longest()) * (u128::from(label_bytes(profile)) + 2 * text);
    let bound = wide(profile.len()) * (depth + labels)
        + wide(tables.lines.items.len()) * 3 * text
        + wide(tables.locations.len() + tables.mappings.len()) * (2 * text + labels)
        + u128::from(type_bytes(profile));
    bound.try_into().ok().filter(|_| depth <= wide(MAX_DEPTH))
}

/// OTLP repeats a sample's labels in each of its columns.
fn label_bytes(profile: &Profile) -> u64 {
    LABEL_BYTES + 2 * profile.columns.len() as u64
}

fn type_bytes(profile: &Profile) -> u64 {
    TYPE_PAIR_BYTES * (profile.columns.len() as u64).pow(2)
}

/// In bytes, of which a frame counts as one.
#[derive(Default)]
struct Expansion {
    frames: u64,
    labels: u64,
    names: u64,
    types: u64,
}

impl Expansion {
    fn add(&mut self, profile: &Profile) -> Result<(), Error> {
        let (tables, depths) = (&profile.tables, depths(&profile.tables)?);
        let length = |id: StringId| tables.string(id).len() as u64;
        let of_label = |label: &Label| {
            let text = match label.value {
                LabelValue::Text(id) | LabelValue::Int { unit: id, .. } | LabelValue::Float { unit: id, .. } => id,
                LabelValue::Bool(_) => StringId::NONE,
            };
            label_bytes(profile) + length(label.key) + length(text)
        };
        let sets: Vec<u64> = tables.label_sets.iter().map(|labels| labels.iter().map(of_label).sum()).collect();
        let of_set = |id: &LabelSetId| sets[id.index()];
        let of_file = |mapping: &Mapping| length(mapping.filename) + length(mapping.build_id);
        let of_line = |line: &Line| {
            let function = tables.function(line.function);
            length(function.name) + length(function.system_name) + length(function.filename)
        };
        let mappings = tables.mappings.iter().map(|mapping| of_file(mapping) + of_set(&mapping.attributes));
        let locations = tables.locations.iter().map(|at| of_file(tables.mapping(at.mapping)) + of_set(&at.attributes));
        let names = mappings.chain(locations).chain(tables.lines.items.iter().map(of_line));

        let frames = profile.samples.stacks.iter().map(|id| u64::from(depths[id.index()]));
        self.frames = frames.fold(self.frames, u64::saturating_add);
        self.labels = profile.samples.labels.iter().map(of_set).fold(self.labels, u64::saturating_add);
        self.names = names.fold(self.names, u64::saturating_add);
        self.types += type_bytes(profile);
        Ok(())
    }

    fn check(&self, allowance: usize) -> Result<(), Error> {
        let parts = [
            (self.frames, ", mostly by the frames of its samples"),
            (self.labels, ", mostly by the labels of its samples"),
            (self.names, ", mostly by the names of its locations"),
            (self.types, ", mostly by its sample types"),
        ];
        if parts.iter().map(|(bytes, _)| *bytes).fold(0, u64::saturating_add) <= allowance as u64 {
            return Ok(());
        }
        Err(past_allowance(allowance, parts.into_iter().max().unwrap_or_default().1))
    }
}

/// Each stack's frames, inlined ones included.
fn depths(tables: &Tables) -> Result<Vec<u32>, Error> {
    let frames: Vec<u32> = tables.lines.iter().map(|lines| lines.len().max(1) as u32).collect();
    let depths =
        tables.stacks.iter().map(|stack| match stack.iter().map(|id| u64::from(frames[id.index()])).sum::<u64>() {
            depth if depth <= MAX_DEPTH as u64 => Ok(depth as u32),
            _ => Err(Error::TooLarge(format!("a stack has more than {MAX_DEPTH} frames, inlined ones included"))),
        });
    depths.collect()
}
