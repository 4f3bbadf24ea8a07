//! Changes the frames of an existing profile, copying only the tables that it writes.
//!
//! What holds for every sample is changed in place. Otherwise entries are added, equal new ones once, and
//! samples are pointed at them. Old entries stay in the tables; encoders leave out what nothing uses.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::interned::Index;
use crate::model::lists::Lists;
use crate::{
    Function, FunctionId, Label, LabelSetId, Line, Location, LocationId, Mapping, MappingId, Profile, Sample, StackId,
    StringId, Tables,
};

/// Write access to a profile's tables. All ids given to it must be that profile's own.
pub struct Editor<'a> {
    profile: &'a mut Profile,
    // Indexes of what this editor has added. The entries themselves are in the profile.
    strings: Index,
    functions: HashMap<Function, FunctionId>,
    mappings: HashMap<Mapping, MappingId>,
    locations: Index,
    stacks: Index,
}

impl Profile {
    /// Starts changing frames. Keys are computed anew afterwards, if anyone asks for them.
    pub fn edit(&mut self) -> Editor<'_> {
        Editor {
            profile: self,
            strings: Index::default(),
            functions: HashMap::default(),
            mappings: HashMap::default(),
            locations: Index::default(),
            stacks: Index::default(),
        }
    }
}

impl Editor<'_> {
    /// The tables as they are now.
    pub fn tables(&self) -> &Tables {
        &self.profile.tables
    }

    /// Adds a string.
    pub fn string(&mut self, text: &str) -> StringId {
        if text.is_empty() {
            return StringId::NONE;
        }
        let strings = &mut self.profile.tables.strings;
        StringId(self.strings.intern(
            strings,
            text,
            |table, id| table.get(id) == text,
            |table| Arc::make_mut(table).push(text),
        ))
    }

    /// Adds a function.
    pub fn function(&mut self, function: Function) -> FunctionId {
        *self
            .functions
            .entry(function)
            .or_insert_with(|| FunctionId(push(&mut self.profile.tables.functions, function)))
    }

    /// Adds a mapping. In a profile that has none, the first one added is the main executable's.
    pub fn mapping(&mut self, mapping: Mapping) -> MappingId {
        *self.mappings.entry(mapping).or_insert_with(|| MappingId(push(&mut self.profile.tables.mappings, mapping)))
    }

    /// Changes a mapping in place, for all its locations.
    pub fn set_mapping(&mut self, id: MappingId, mapping: Mapping) {
        if id != MappingId::NONE && *self.tables().mapping(id) != mapping {
            self.mappings.retain(|_, added| *added != id);
            Arc::make_mut(&mut self.profile.tables.mappings)[id.index()] = mapping;
            self.profile.forget_keys();
        }
    }

    /// Adds a set of labels, such as a mapping's attributes.
    pub fn label_set(&mut self, labels: &[Label]) -> LabelSetId {
        if labels.is_empty() {
            return LabelSetId::NONE;
        }
        LabelSetId(Arc::make_mut(&mut self.profile.tables.label_sets).push(labels))
    }

    /// Adds a location with its lines, the innermost inlined function first.
    pub fn location(&mut self, location: Location, lines: &[Line]) -> LocationId {
        LocationId(self.locations.intern(
            &mut self.profile.tables,
            (location, lines),
            |tables, id| tables.locations[id] == location && tables.lines.get(id) == lines,
            |tables| {
                Arc::make_mut(&mut tables.lines).push(lines);
                push(&mut tables.locations, location)
            },
        ))
    }

    /// Changes a location in place, for all samples. Its lines stay.
    pub fn set_location(&mut self, id: LocationId, location: Location) {
        if *self.tables().location(id) != location {
            Arc::make_mut(&mut self.profile.tables.locations)[id.index()] = location;
            self.profile.forget_keys();
        }
    }

    /// Gives the locations that appear in `lines` these in place of their own, the innermost inlined function
    /// first. This copies the table of lines, so one call should have them all.
    pub fn set_lines(&mut self, mut lines: Vec<(LocationId, Line)>) {
        if lines.is_empty() {
            return;
        }
        lines.sort_by_key(|(id, _)| id.index());
        let old = &self.profile.tables.lines;
        let mut new = Lists::with_capacity(old.len(), old.items.len() + lines.len());
        let mut given = lines.chunk_by(|one, other| one.0 == other.0).peekable();
        for index in 1..old.len() {
            match given.next_if(|run| run[0].0.index() == index) {
                Some(run) => new.items.extend(run.iter().map(|(_, line)| *line)),
                None => new.items.extend_from_slice(old.get(index)),
            }
            new.close();
        }
        self.profile.tables.lines = Arc::new(new);
        self.profile.forget_keys();
    }

    /// Asks `replace` once about each location that a sample uses, and puts its answer in that one's place.
    pub fn replace_locations(&mut self, mut replace: impl FnMut(&mut Self, LocationId) -> LocationId) {
        let mut answers = vec![None; self.tables().locations.len()];
        let mut is_visited = vec![false; self.tables().stacks.len()];
        let mut has_changed = false;
        for row in 0..self.profile.len() {
            let stack = self.profile.samples.stacks[row];
            if !std::mem::replace(&mut is_visited[stack.index()], true) {
                for depth in 0..self.tables().stack(stack).len() {
                    let frame = self.tables().stack(stack)[depth];
                    has_changed |= frame != *answers[frame.index()].get_or_insert_with(|| replace(self, frame));
                }
            }
        }
        if has_changed {
            let frames = &mut Arc::make_mut(&mut self.profile.tables.stacks).items;
            frames.iter_mut().for_each(|frame| *frame = answers[frame.index()].unwrap_or(*frame));
            self.profile.forget_keys();
        }
    }

    /// Lets `change` alter the frames of each sample, leaf first. Samples with no timestamp that share
    /// a stack are asked about once, so the answer may depend on the timestamp but on nothing else of theirs.
    pub fn rewrite_stacks(&mut self, mut change: impl FnMut(&mut Self, Sample, &mut Vec<LocationId>)) {
        let mut answers = vec![None; self.tables().stacks.len()];
        let mut frames = Vec::new();
        for row in 0..self.profile.len() {
            let sample = self.profile.sample(row);
            let mut ask = || {
                frames.clear();
                frames.extend_from_slice(self.tables().stack(sample.stack));
                change(self, sample, &mut frames);
                if frames == self.tables().stack(sample.stack) { sample.stack } else { self.stack(&frames) }
            };
            let is_timed = sample.timestamp_nanos != 0;
            let stack = if is_timed { ask() } else { *answers[sample.stack.index()].get_or_insert_with(ask) };
            if stack != sample.stack {
                Arc::make_mut(&mut self.profile.samples).stacks[row] = stack;
                self.profile.forget_keys();
            }
        }
    }

    /// Gives a row other labels.
    pub fn set_labels(&mut self, row: usize, labels: LabelSetId) {
        if self.profile.samples.labels[row] != labels {
            Arc::make_mut(&mut self.profile.samples).labels[row] = labels;
            self.profile.forget_keys();
        }
    }

    /// Gives each row other labels.
    ///
    /// # Panics
    /// If there is not one set for each row.
    #[doc(hidden)]
    pub fn set_all_labels(&mut self, labels: Vec<LabelSetId>) {
        assert_eq!(labels.len(), self.profile.len(), "the labels are of another profile");
        let Profile { samples, keys, tables, .. } = self.profile;
        if samples.labels != labels {
            let relabelled = keys.get().map(|keys| keys.relabelled(&samples.labels, &labels, tables));
            *keys = Arc::new(relabelled.map(Into::into).unwrap_or_default());
            Arc::make_mut(samples).labels = labels;
        }
    }

    /// Takes away every row's link and timestamp.
    #[doc(hidden)]
    pub fn remove_links_and_timestamps(&mut self) {
        if !self.profile.samples.links.is_empty() || !self.profile.samples.timestamps.is_empty() {
            let samples = Arc::make_mut(&mut self.profile.samples);
            (samples.links, samples.timestamps) = (Vec::new(), Vec::new());
            self.profile.forget_keys();
        }
    }

    /// Gives a row these frames, and takes away its labels, link and timestamp. Its values stay.
    #[doc(hidden)]
    pub fn reset_sample(&mut self, row: usize, frames: &[LocationId]) {
        let stack = self.stack(frames);
        let samples = Arc::make_mut(&mut self.profile.samples);
        (samples.stacks[row], samples.labels[row]) = (stack, LabelSetId::NONE);
        samples.links.get_mut(row).map(std::mem::take);
        samples.timestamps.get_mut(row).map(std::mem::take);
        self.profile.forget_keys();
    }

    fn stack(&mut self, frames: &[LocationId]) -> StackId {
        let stacks = &mut self.profile.tables.stacks;
        StackId(self.stacks.intern(
            stacks,
            frames,
            |table, id| table.get(id) == frames,
            |table| Arc::make_mut(table).push(frames),
        ))
    }
}

impl Profile {
    /// Clones share the cell for keys even while it is empty, so a changed profile needs one of its own.
    fn forget_keys(&mut self) {
        match Arc::get_mut(&mut self.keys) {
            Some(keys) => drop(keys.take()),
            None => self.keys = Arc::default(),
        }
    }
}

fn push<T: Clone>(table: &mut Arc<Vec<T>>, entry: T) -> u32 {
    Arc::make_mut(table).push(entry);
    (table.len() - 1) as u32
}

#[cfg(test)]
mod tests {
    use crate::{LabelSetId, Line, Location, Profile, ProfileBuilder, Sample, Temporality, ValueType};

    /// Two samples of one stack, at the times 1 and 2.
    fn profile() -> Profile {
        let mut builder = ProfileBuilder::new([(ValueType::new("samples", "count"), Temporality::Delta)]);
        let frames = [10, 20].map(|address| builder.location(Location { address, ..Location::default() }, &[]));
        let stack = builder.stack(&frames);
        for timestamp_nanos in [1, 2] {
            builder.sample(Sample { timestamp_nanos, ..Sample::new(stack, LabelSetId::NONE) }, &[1]);
        }
        builder.finish().unwrap()
    }

    fn addresses(profile: &Profile) -> Vec<Vec<u64>> {
        let tables = profile.tables();
        profile
            .samples()
            .map(|sample| tables.stack(sample.stack).iter().map(|id| tables.location(*id).address).collect())
            .collect()
    }

    #[test]
    fn an_edit_leaves_a_clone_and_its_keys_alone() {
        let original = profile();
        let (mut edited, mut calls) = (original.clone(), 0);
        edited.edit().replace_locations(|editor, id| {
            calls += 1;
            let location = *editor.tables().location(id);
            editor.location(Location { address: location.address + 1, ..location }, &[])
        });
        assert_eq!((calls, addresses(&edited)), (2, vec![vec![11, 21]; 2]));
        assert_ne!(edited.keys(), original.keys());
        assert_eq!((addresses(&original), original.keys()), (vec![vec![10, 20]; 2], profile().keys()));
    }

    #[test]
    fn changes_in_place_reach_every_sample_and_no_clone() {
        let original = profile();
        let (mut edited, keys) = (original.clone(), original.keys().to_vec());
        let [leaf, root] = [0, 1].map(|depth| original.tables().stack(original.sample(0).stack)[depth]);
        let line = |line| Line { line, ..Line::default() };
        edited.edit().set_lines(vec![(root, line(1)), (leaf, line(3)), (root, line(2))]);
        edited.edit().set_lines(vec![(leaf, line(4))]);
        edited.edit().set_location(root, Location { address: 21, ..Location::default() });

        assert_eq!([leaf, root].map(|id| edited.tables().lines(id)), [&[line(4)][..], &[line(1), line(2)]]);
        assert_eq!((addresses(&edited), addresses(&original)), (vec![vec![10, 21]; 2], vec![vec![10, 20]; 2]));
        assert!(edited.keys() != keys && original.keys() == keys && original.tables().lines(root).is_empty());
    }

    #[test]
    fn a_shared_stack_can_differ_by_time() {
        let mut profile = profile();
        assert_eq!(profile.keys()[0], profile.keys()[1]);
        profile.edit().rewrite_stacks(|_, sample, frames| frames.truncate(sample.timestamp_nanos as usize));
        assert_eq!(addresses(&profile), [vec![10], vec![10, 20]]);
        assert_ne!(profile.keys()[0], profile.keys()[1]);
    }
}
