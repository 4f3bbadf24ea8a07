//! The tables that samples refer to: stacks, locations, functions, mappings, labels and strings.
//!
//! Every reference inside the tables is in range: the decoders and the builder check that once, so
//! lookups need no error path. Each table is behind its own `Arc` and is copied only when written.

use std::sync::Arc;

use super::address::{Address, AddressKind, ProcessAddress};
use super::ids::{FunctionId, LabelSetId, LinkId, LocationId, MappingId, StackId, StringId};
use super::lists::{Lists, Strings};

/// A function of the profiled program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function {
    /// The name that people read.
    pub name: StringId,
    /// The name that the linker knows, such as a mangled one.
    pub system_name: StringId,
    /// The source file.
    pub filename: StringId,
    /// The line on which the function starts, or 0.
    pub start_line: i64,
}

/// One source position of a location.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Line {
    /// The function that the position is in.
    pub function: FunctionId,
    /// The line, or 0.
    pub line: i64,
    /// The column, or 0.
    pub column: i64,
}

/// A place in the code. Its lines come from [`Tables::lines`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The mapping that holds the address.
    pub mapping: MappingId,
    /// The address as the wire has it, or 0. Its mapping's `address_kind` says what it is.
    pub address: u64,
    /// Whether the linker folded several functions into this address.
    pub is_folded: bool,
    /// Further facts that OTLP can carry, such as `profile.frame.type`.
    pub attributes: LabelSetId,
}

/// A file, or an anonymous region, mapped into the profiled process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub limit: u64,
    /// The offset in the file that `start` maps.
    pub file_offset: u64,
    /// The file's path, or a name such as `[vdso]`.
    pub filename: StringId,
    /// The file's build id.
    pub build_id: StringId,
    /// What the addresses of this mapping's locations are.
    pub address_kind: AddressKind,
    /// Whether its locations have function names.
    pub has_functions: bool,
    /// Whether its locations have source files.
    pub has_filenames: bool,
    /// Whether its locations have line numbers.
    pub has_line_numbers: bool,
    /// Whether its locations list inlined frames.
    pub has_inline_frames: bool,
    /// Further facts that OTLP can carry, such as other kinds of build id.
    pub attributes: LabelSetId,
}

/// A fact about a sample. A key may repeat within one sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// The name.
    pub key: StringId,
    /// The value.
    pub value: LabelValue,
}

/// The value of a [`Label`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LabelValue {
    /// Text.
    Text(StringId),
    /// A whole number.
    Int {
        /// The number.
        value: i64,
        /// Its unit, or none.
        unit: StringId,
    },
    /// A truth value. pprof holds it as text.
    Bool(bool),
    /// A real number. pprof holds it as text.
    Float {
        /// The result of [`f64::to_bits`], so that labels can be compared and hashed.
        bits: u64,
        /// Its unit, or none.
        unit: StringId,
    },
}

/// The trace span during which a sample was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link {
    /// The W3C trace id.
    pub trace_id: [u8; 16],
    /// The W3C span id.
    pub span_id: [u8; 8],
}

/// A profile's tables. Looking up an id of another profile is a bug, and may panic.
#[derive(Clone, Debug)]
pub struct Tables {
    pub(crate) strings: Arc<Strings>,
    pub(crate) functions: Arc<Vec<Function>>,
    pub(crate) mappings: Arc<Vec<Mapping>>,
    pub(crate) locations: Arc<Vec<Location>>,
    /// Indexed like `locations`.
    pub(crate) lines: Arc<Lists<Line>>,
    pub(crate) stacks: Arc<Lists<LocationId>>,
    pub(crate) label_sets: Arc<Lists<Label>>,
    pub(crate) links: Arc<Vec<Link>>,
}

impl Tables {
    /// The text of a string.
    pub fn string(&self, id: StringId) -> &str {
        self.strings.get(id.index())
    }

    /// The first string with this text. It searches the whole table.
    pub fn find_string(&self, text: &str) -> Option<StringId> {
        (0..self.strings.len() as u32).map(StringId).find(|id| self.string(*id) == text)
    }

    /// A function.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// A mapping.
    pub fn mapping(&self, id: MappingId) -> &Mapping {
        &self.mappings[id.index()]
    }

    /// All mappings, used or not. The first is the main executable's.
    pub fn mappings(&self) -> impl Iterator<Item = (MappingId, &Mapping)> {
        (0..).map(MappingId).zip(self.mappings.iter()).skip(1)
    }

    /// A location.
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()]
    }

    /// A location's address, if it has one.
    #[doc(hidden)]
    pub fn address(&self, id: LocationId) -> Option<Address> {
        let location = self.location(id);
        let kind = self.mapping(location.mapping).address_kind;
        (location.address != 0).then(|| Address::new(kind, location.address))
    }

    /// A location's lines, the innermost inlined function first.
    pub fn lines(&self, id: LocationId) -> &[Line] {
        self.lines.get(id.index())
    }

    /// Whether a location has neither an address nor a line.
    #[doc(hidden)]
    pub fn is_blank(&self, id: LocationId) -> bool {
        self.location(id).address == 0 && self.lines(id).is_empty()
    }

    /// Whether any stack, used or not, may hold a [blank](Self::is_blank) location.
    #[doc(hidden)]
    pub fn any_blank(&self) -> bool {
        (1..self.locations.len() as u32).any(|id| self.is_blank(LocationId(id)))
            // A fold, unlike a search, has no early exit, and so becomes vector code.
            || self.stacks.items.iter().fold(false, |found, id| found | (*id == LocationId::NONE))
    }

    /// A stack's locations, leaf first.
    pub fn stack(&self, id: StackId) -> &[LocationId] {
        self.stacks.get(id.index())
    }

    /// The labels of a set.
    pub fn labels(&self, id: LabelSetId) -> &[Label] {
        self.label_sets.get(id.index())
    }

    /// A span link, unless the id is "none".
    pub fn link(&self, id: LinkId) -> Option<&Link> {
        (id != LinkId::NONE).then(|| &self.links[id.index()])
    }

    /// The main executable's build id. It tells binaries apart, but not their processes.
    #[doc(hidden)]
    pub fn main_build_id(&self) -> Option<&str> {
        let main = self.mappings.get(1)?;
        Some(self.string(main.build_id)).filter(|id| !id.is_empty())
    }

    /// Where `[vdso]` is mapped. Linux picks that anew for each process, even of a static binary.
    #[doc(hidden)]
    pub fn vdso_address(&self) -> Option<ProcessAddress> {
        let (_, vdso) = self.mappings().find(|(_, mapping)| self.is_vdso(mapping))?;
        (vdso.start != 0 && vdso.address_kind == AddressKind::Process).then_some(ProcessAddress(vdso.start))
    }

    /// Whether encoders keep a mapping that no sample uses, because it identifies the process.
    pub(crate) fn identifies_process(&self, id: MappingId) -> bool {
        id == MappingId(1) || self.is_vdso(self.mapping(id))
    }

    fn is_vdso(&self, mapping: &Mapping) -> bool {
        self.string(mapping.filename) == "[vdso]"
    }
}
