//! Puts a legacy profile together: addresses get their mappings, and every table has a bound.

use foldhash::HashMap;

use super::memory_map::MemoryMap;
use crate::model::limits::too_many;
use crate::{
    Error, Function, Kind, Label, LabelValue, Line, Location, LocationId, MappingId, Profile, ProfileBuilder, Sample,
    StringId, Temporality, ValueType,
};

const MAX_SAMPLES: usize = 4_000_000;
/// A frame or a name can be a few bytes of text and two hundred in memory.
const MAX_DISTINCT: usize = 1_000_000;

/// A function, and a place in its source.
#[derive(Clone, Copy, Default)]
pub(super) struct Name<'a> {
    pub(super) function: &'a str,
    pub(super) file: &'a str,
    pub(super) line: i64,
}

pub(super) struct Assembly {
    builder: ProfileBuilder,
    /// Start, limit and id, sorted.
    mappings: Vec<(u64, u64, MappingId)>,
    unnamed: HashMap<u64, LocationId>,
    samples: usize,
}

impl Assembly {
    /// Each column is a type, a unit and a temporality.
    pub(super) fn new(columns: &[(&str, &str, Temporality)], map: &MemoryMap) -> Self {
        let columns = columns.iter().map(|&(name, unit, temporality)| (ValueType::new(name, unit), temporality));
        let mut builder = ProfileBuilder::new(columns);
        let mut mappings = map.add_to(&mut builder);
        mappings.sort_unstable();
        Self { builder, mappings, unnamed: HashMap::default(), samples: 0 }
    }

    /// A location at exactly `address`, which may be 0, with its inlined functions first.
    pub(super) fn location(&mut self, address: u64, names: &[Name<'_>]) -> Result<LocationId, Error> {
        let mut lines = Vec::with_capacity(names.len());
        for name in names {
            let (function, filename) = (self.string(name.function)?, self.string(name.file)?);
            let function = self.builder.function(Function { name: function, filename, ..Function::default() });
            check(function.index(), MAX_DISTINCT, "functions")?;
            lines.push(Line { function, line: name.line, column: 0 });
        }
        let below = &self.mappings[..self.mappings.partition_point(|(start, ..)| *start <= address)];
        let mapping = below.last().filter(|(_, limit, _)| address < *limit).map_or(MappingId::NONE, |found| found.2);
        let id = self.builder.location(Location { mapping, address, ..Location::default() }, &lines);
        check(id.index(), MAX_DISTINCT, "different frames").map(|()| id)
    }

    /// The calls that these return addresses follow. Unwinders pad with zeros, which are no frames.
    pub(super) fn calls(&mut self, return_addresses: &[u64]) -> Result<Vec<LocationId>, Error> {
        let call = |address: &u64| match self.unnamed.get(address) {
            Some(id) => Ok(*id),
            None => self.location(address - 1, &[]).inspect(|id| _ = self.unnamed.insert(*address, *id)),
        };
        return_addresses.iter().filter(|address| **address != 0).map(call).collect()
    }

    pub(super) fn text_label(&mut self, key: &str, value: &str) -> Result<Label, Error> {
        Ok(Label { key: self.string(key)?, value: LabelValue::Text(self.string(value)?) })
    }

    /// The size of a record's objects, as Go's protobuf writer labels it.
    pub(super) fn size_label(&mut self, value: i64) -> Label {
        Label { key: self.builder.string("bytes"), value: LabelValue::Int { value, unit: StringId::NONE } }
    }

    pub(super) fn sample(&mut self, frames: &[LocationId], labels: &[Label], values: &[i64]) -> Result<(), Error> {
        self.samples += 1;
        check(self.samples, MAX_SAMPLES, "samples")?;
        let sample = Sample::new(self.builder.stack(frames), self.builder.label_set(labels));
        self.builder.sample(sample, values);
        Ok(())
    }

    /// The profile, of the kind that its header states.
    pub(super) fn finish(self, kind: Kind, (name, unit, period): (&str, &str, i64)) -> Result<Profile, Error> {
        let mut profile = self.finish_bare()?;
        (profile.kind, profile.is_kind_stated) = (kind, true);
        (profile.period_type, profile.period) = (Some(ValueType::new(name, unit)), period);
        Ok(profile)
    }

    /// The profile of a format that has no header.
    pub(super) fn finish_bare(self) -> Result<Profile, Error> {
        self.builder.finish()
    }

    fn string(&mut self, text: &str) -> Result<StringId, Error> {
        let id = self.builder.string(text);
        check(id.index(), MAX_DISTINCT, "different strings").map(|()| id)
    }
}

fn check(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count > limit { Err(too_many(limit, what)) } else { Ok(()) }
}

/// Drops the fraction, as the producers' own tools do, unless the result does not fit.
pub(super) fn truncated(value: f64) -> Option<i64> {
    (value.abs() < i64::MAX as f64).then_some(value as i64)
}
