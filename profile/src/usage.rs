//! Which locations a profile's samples use. Tables may hold others, which encoders leave out.

use crate::{LocationId, Profile, Tables};

impl Profile {
    /// Each location that a sample uses, in the order of their ids, with how often it occurs in all rows.
    #[doc(hidden)]
    pub fn location_uses(&self) -> Vec<(LocationId, u64)> {
        let mut rows = vec![0; self.tables.stacks.len()];
        self.samples.stacks.iter().for_each(|stack| rows[stack.index()] += 1);
        let mut uses = vec![0; self.tables.locations.len()];
        for (stack, rows) in self.tables.stacks.iter().zip(rows).filter(|(_, rows)| *rows > 0) {
            stack.iter().for_each(|frame| uses[frame.index()] += rows);
        }
        (0..).map(LocationId).zip(uses).filter(|(_, uses)| *uses > 0).collect()
    }
}

impl Tables {
    /// Whether a location has an address and no name. Some sources give such a one a line without a name.
    pub fn lacks_name(&self, id: LocationId) -> bool {
        let mut functions = self.lines(id).iter().map(|line| self.function(line.function));
        self.location(id).address != 0
            && functions
                .all(|function| self.string(function.name).is_empty() && self.string(function.system_name).is_empty())
    }

    /// Whether any location, used or not, [lacks a name](Self::lacks_name). This does not walk the stacks.
    #[doc(hidden)]
    pub fn any_lacks_name(&self) -> bool {
        (0..self.locations.len() as u32).any(|id| self.lacks_name(LocationId(id)))
    }
}
