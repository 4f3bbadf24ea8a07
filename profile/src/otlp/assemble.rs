//! Makes one profile from the samples of several OTLP `Profile`s, one per column.
//!
//! Samples meet by their content, never by position, and a column that lacks one holds 0.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::attributes::{Attribute, PlainMapping};
use super::budget::Budget;
use super::by_list::ByList;
use super::by_stack::{ByStack, UNSEEN};
use super::copy::{Copier, INDEX_BYTES, Known};
use super::decode::nanos;
use super::header::Columns;
use super::lookup::Lookup;
use super::names;
use super::request::{self, Any, Samples, perhaps_older};
use crate::builder::Capacity;

use crate::{Attributes, Error, LabelSetId, LinkId, MappingId, Profile, ProfileBuilder, Sample, StackId};

/// A sample that is larger than this probably has several timestamps, each of which makes a row.
const BYTES_PER_ROW: usize = 16;

/// What the rows of one OTLP sample have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Identity(StackId, LabelSetId, LinkId);

pub(super) struct Assembler<'a> {
    copier: Copier<'a>,
    /// The samples that pprof, which has no timestamps, would write. Each has its row without one, or `NO_ROW`.
    untimed: ByStack<Identity>,
    rows: Rows<'a>,
    knows_main_mapping: bool,
}

const NO_ROW: u32 = UNSEEN - 1;

impl<'a> Assembler<'a> {
    /// Starts a profile whose first mappings are these, the main executable's first. `samples` are to be added.
    pub(super) fn new(
        lookup: Lookup<'a>,
        known: &'a mut Known,
        columns: Columns,
        mappings: Vec<PlainMapping>,
        samples: &[Samples<'_>],
    ) -> Result<Self, Error> {
        let tables = known.likely_capacity(lookup, samples.iter().map(|column| column.count).sum());
        let most = |measure: fn(&Samples<'_>) -> usize| samples.iter().map(measure).max().unwrap_or(0);
        let count = most(|column| column.count);
        let rows = count.max(most(|column| column.bytes) / BYTES_PER_ROW);
        let row_bytes = INDEX_BYTES + size_of::<Sample>() + columns.len() * size_of::<i64>();
        lookup.budget.spend(tables.table_bytes().saturating_add(rows.saturating_mul(row_bytes)))?;

        let mut builder = ProfileBuilder::with_capacity(columns, Capacity { rows, ..tables });
        let knows_main_mapping = !mappings.is_empty();
        for mapping in mappings {
            let mapping = mapping.into_mapping(&mut builder);
            builder.mapping(mapping);
        }
        Ok(Self {
            copier: Copier::new(lookup, known, builder),
            untimed: ByStack::with_capacity(tables.stacks, count),
            rows: Rows { timed: HashMap::new(), paid_for: rows, bytes_each: row_bytes, budget: lookup.budget },
            knows_main_mapping,
        })
    }

    /// Adds samples to a column. They inherit the attributes of `outer` whose keys they lack.
    pub(super) fn add(
        &mut self,
        mut samples: Samples<'_>,
        column: usize,
        outer: [&[Attribute]; 2],
    ) -> Result<(), Error> {
        let lookup = self.copier.lookup;
        let inherited = self.copier.inherited(outer)?;
        let mut attribute_sets = ByList::with_capacity(samples.count.min(lookup.dictionary.attributes.len()));
        let (mut sample, mut sorted, mut events) = (request::Sample::default(), Vec::new(), Vec::new());
        while samples.next(&mut sample, lookup.budget)? {
            check_shape(lookup, &sample, &mut sorted)?;
            let (labels, events_index) = attribute_sets.try_get_or_add(&sample.attributes, || {
                let indices = sample.attributes.iter().copied();
                lookup.budget.spend(size_of_val(&sample.attributes[..]))?;
                let own = indices.clone().filter(|index| !is_events(lookup, *index));
                let events_index = indices.clone().find(|index| is_events(lookup, *index));
                Ok::<_, Error>((self.copier.label_set(own, &inherited)?, events_index))
            })?;
            let (stack, frames) = self.copier.stack(sample.stack)?;
            let identity = Identity(stack, labels, self.copier.link(sample.link)?);
            let (builder, untimed) = (&mut self.copier.builder, self.untimed.entry(stack.0, identity));
            if *untimed == UNSEEN {
                // pprof spells out each sample's stack, at about two bytes a frame, and its labels.
                lookup.budget.spend(INDEX_BYTES + 2 * frames as usize + 8 * builder.labels(labels).len())?;
                *untimed = NO_ROW;
            }
            if let (Some(index), &[total]) = (events_index, &sample.values[..])
                && read_events(lookup, index, total, &mut events)?
            {
                for &[timestamp_nanos, value] in events.as_chunks().0 {
                    let row = self.rows.find(builder, identity, timestamp_nanos, untimed)?;
                    builder.add_value(row, column, value)?;
                }
                continue;
            }
            for event in 0..sample.values.len().max(sample.timestamps.len()) {
                let timestamp_nanos = nanos(sample.timestamps.get(event).copied().unwrap_or(0))?;
                let row = self.rows.find(builder, identity, timestamp_nanos, untimed)?;
                builder.add_value(row, column, sample.values.get(event).copied().unwrap_or(1))?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(self, resource: &Attributes) -> Result<Profile, Error> {
        let mut profile = self.copier.builder.finish()?;
        if !self.knows_main_mapping {
            put_main_mapping_first(&mut profile, &self.copier.mappings, resource);
        }
        Ok(profile)
    }
}

/// Finds the rows that values belong to, and adds those that are new.
struct Rows<'a> {
    timed: HashMap<(Identity, i64), u32>,
    /// How many the budget has been charged for in advance.
    paid_for: usize,
    bytes_each: usize,
    budget: &'a Budget,
}

impl Rows<'_> {
    /// `untimed` is the identity's row without a timestamp.
    #[inline(always)]
    fn find(
        &mut self,
        builder: &mut ProfileBuilder,
        identity: Identity,
        timestamp_nanos: i64,
        untimed: &mut u32,
    ) -> Result<u32, Error> {
        let row = if timestamp_nanos == 0 {
            untimed
        } else {
            if self.timed.is_empty() {
                self.timed.reserve(self.paid_for);
            }
            self.timed.entry((identity, timestamp_nanos)).or_insert(NO_ROW)
        };
        if *row == NO_ROW {
            if builder.rows() >= self.paid_for {
                self.budget.spend(self.bytes_each)?;
            }
            let Identity(stack, labels, link) = identity;
            *row = builder.row_of_zeros(Sample { stack, labels, link, timestamp_nanos });
        }
        Ok(*row)
    }
}

/// Comes before a sample's indices are followed, since this is where the values of an older layout go missing.
#[inline]
fn check_shape(lookup: Lookup<'_>, sample: &request::Sample, sorted: &mut Vec<i32>) -> Result<(), Error> {
    match (sample.values.len(), sample.timestamps.len()) {
        (0, 0) => Err(perhaps_older("a sample has neither values nor timestamps")),
        (0, times) if times == sample.attributes.len() => {
            // True attributes are entries of the table, none of them twice.
            let entries = lookup.dictionary.attributes.len().max(1);
            sorted.clone_from(&sample.attributes);
            sorted.sort_unstable();
            if sorted.is_sorted_by(|a, b| a < b) && sorted.iter().all(|&index| (index as usize) < entries) {
                return Ok(());
            }
            Err(perhaps_older("a sample has values where its attribute indices belong"))
        }
        (values @ 1.., times @ 1..) if values != times => {
            Err(Error::malformed(format!("a sample has {values} values for {times} timestamps")))
        }
        _ => Ok(()),
    }
}

/// The attribute in which a snapshot keeps a sample's timestamps. Labels of its key are never a list of bare numbers.
fn is_events(lookup: Lookup<'_>, index: i32) -> bool {
    let dictionary = lookup.dictionary;
    let Some(&request::Attribute { key, value: Any::List(list), .. }) = dictionary.attributes.get(index as usize)
    else {
        return false;
    };
    dictionary.strings.get(key as usize) == Some(&names::EVENTS)
        && dictionary.values.elements(list).next().is_some_and(|first| matches!(first.value, Any::Int(_)))
}

/// Reads a snapshot's timestamps and values, in turns, and says whether they count. If a hop has changed the
/// total, that counts instead.
fn read_events(lookup: Lookup<'_>, index: i32, total: i64, events: &mut Vec<i64>) -> Result<bool, Error> {
    let Some(entry) = lookup.attribute_entry(index)? else { return Ok(false) };
    // Whatever is not as profpipe writes it still has its indices checked.
    let pass_over = || lookup.attribute(entry).map(|_| false);
    let Any::List(list) = entry.value else { return pass_over() };
    lookup.string(entry.unit)?;
    events.clear();
    for element in lookup.dictionary.values.elements(list) {
        let Any::Int(number) = element.value else { return pass_over() };
        // Each time, since many samples may name one long list.
        lookup.budget.spend(INDEX_BYTES)?;
        events.push(number);
    }
    Ok(events.as_chunks().0.iter().map(|&[_, value]| i128::from(value)).sum::<i128>() == i128::from(total))
}

/// OTLP marks no main executable. It is the one that the resource names, else the first in the dictionary.
fn put_main_mapping_first(profile: &mut Profile, used: &[(i32, MappingId)], resource: &Attributes) {
    let tables = &mut profile.tables;
    let executable = ["process.executable.path", "process.executable.name"].map(|key| resource.text(key));
    let is_named = |id: MappingId| {
        let path = tables.string(tables.mapping(id).filename);
        [Some(path), path.rsplit('/').next()].iter().any(|name| executable.contains(name))
    };
    let candidates = used.iter().filter(|(_, id)| *id != MappingId::NONE);
    let Some(&(_, main)) = candidates.min_by_key(|(index, id)| (!is_named(*id), *index)) else { return };
    let first = MappingId(1);
    Arc::make_mut(&mut tables.mappings).swap(first.index(), main.index());
    for location in Arc::make_mut(&mut tables.locations) {
        if location.mapping == main {
            location.mapping = first;
        } else if location.mapping == first {
            location.mapping = main;
        }
    }
}
