//! How much memory a profile holds. Spare capacity counts, since decoders make room for more than they may need.

use super::samples::Samples;
use crate::keys::Keys;
use crate::{Column, Notes, Profile, Tables};

pub(crate) fn allocated<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

impl Profile {
    /// Roughly how much memory it keeps alive, shared tables included.
    #[doc(hidden)]
    pub fn heap_bytes(&self) -> usize {
        let Samples { stacks, labels, links, timestamps } = &*self.samples;
        let of_column = |Column { value_type, values, .. }: &Column| {
            allocated(values) + value_type.name.capacity() + value_type.unit.capacity()
        };
        allocated(stacks)
            + allocated(labels)
            + allocated(links)
            + allocated(timestamps)
            + allocated(&self.columns)
            + self.columns.iter().map(of_column).sum::<usize>()
            + self.keys.get().map_or(0, Keys::heap_bytes)
            + of_tables(&self.tables)
            + of_notes(&self.notes)
    }
}

fn of_tables(tables: &Tables) -> usize {
    let Tables { strings, functions, mappings, locations, lines, stacks, label_sets, links } = tables;
    strings.heap_bytes()
        + allocated(functions)
        + allocated(mappings)
        + allocated(locations)
        + allocated(links)
        + lines.heap_bytes()
        + stacks.heap_bytes()
        + label_sets.heap_bytes()
}

fn of_notes(notes: &Notes) -> usize {
    let Notes { comments, drop_frames, keep_frames, default_sample_type, doc_url } = notes;
    let texts = comments.iter().chain([drop_frames, keep_frames, default_sample_type, doc_url]);
    allocated(comments) + texts.map(String::capacity).sum::<usize>()
}
