//! Reads pprof. Every reference is checked, ids are renumbered densely, and no stack or name is hashed.
//!
//! Fields come in any order (Go writes strings last), so one pass sorts the messages by table, and the
//! tables are then read each after those that it refers to.

use std::sync::Arc;

use foldhash::HashMap;

use super::rows::{Rows, Surroundings};
use super::schema::{function, line, location, mapping, profile, value_type};
use crate::model::column::MAX_COLUMNS;
use crate::model::limits;
use crate::model::lists::{Lists, Strings};
use crate::wire::{self, Reader};
use crate::{
    Column, Error, Function, FunctionId, Line, Link, Location, LocationId, Mapping, MappingId, Notes, Profile,
    StringId, Tables, Temporality, ValueType, Window,
};

/// Keeps every offset within 32 bits, even if each byte of the strings is replaced by U+FFFD.
const MAX_BYTES: usize = 1 << 30;
/// An entry can be two bytes on the wire and fifty in memory. Real profiles of 64 MiB have under a million.
pub(super) const MAX_ENTRIES: usize = 4_000_000;
/// Type names and comments are copied out of the string table, where one string can serve them all.
const MAX_COPIED_BYTES: usize = 4 << 20;

/// Reads an uncompressed profile. Its kind and temporalities are those that its sample types suggest.
///
/// Strings that are not UTF-8 are repaired. An unknown mapping id means no mapping, as in google/pprof.
pub fn decode(bytes: &[u8]) -> Result<Profile, Error> {
    let profile = decode_own(bytes)?;
    limits::check([&profile].into_iter(), bytes.len())?;
    Ok(profile)
}

/// Like [`decode`], without the limits on depth, labels and expansion. It is for what this process encoded of a
/// profile that had passed them, which may since have lost bytes or gained names.
pub fn decode_own(bytes: &[u8]) -> Result<Profile, Error> {
    if bytes.is_empty() {
        return Err(Error::Empty);
    }
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge("the profile is larger than 1 GiB".to_owned()));
    }
    Outline::of(bytes).and_then(|outline| outline.read()).map_err(|error| Error::for_text(bytes).unwrap_or(error))
}

/// The top-level fields, with the nested messages still unread.
#[derive(Default)]
struct Outline<'a> {
    bytes: &'a [u8],
    sample_types: Vec<&'a [u8]>,
    samples: Vec<&'a [u8]>,
    mappings: Vec<&'a [u8]>,
    locations: Vec<&'a [u8]>,
    functions: Vec<&'a [u8]>,
    strings: Vec<&'a [u8]>,
    period_type: &'a [u8],
    comments: Vec<u64>,
    /// The plain integers, by field number.
    numbers: [u64; 16],
}

impl<'a> Outline<'a> {
    fn of(bytes: &'a [u8]) -> Result<Self, Error> {
        // With room in proportion to the input, the number of allocations does not grow with it.
        let list = |bytes_each: usize| Vec::with_capacity((bytes.len() / bytes_each).min(MAX_ENTRIES));
        let [samples, locations, functions, strings] = [48, 96, 96, 96].map(list);
        let mut outline = Self { bytes, samples, locations, functions, strings, ..Self::default() };
        let mut reader = Reader(bytes);
        loop {
            while let Some(sample) = reader.bytes_if(profile::SAMPLE)? {
                push(&mut outline.samples, sample, MAX_ENTRIES, "samples")?;
            }
            let Some((number, field)) = reader.field()? else { return Ok(outline) };
            match number {
                profile::SAMPLE_TYPE => push(&mut outline.sample_types, field.bytes()?, MAX_COLUMNS, "sample types")?,
                profile::SAMPLE => push(&mut outline.samples, field.bytes()?, MAX_ENTRIES, "samples")?,
                profile::MAPPING => push(&mut outline.mappings, field.bytes()?, MAX_ENTRIES, "mappings")?,
                profile::LOCATION => push(&mut outline.locations, field.bytes()?, MAX_ENTRIES, "locations")?,
                profile::FUNCTION => push(&mut outline.functions, field.bytes()?, MAX_ENTRIES, "functions")?,
                profile::STRING_TABLE => push(&mut outline.strings, field.bytes()?, MAX_ENTRIES, "strings")?,
                profile::PERIOD_TYPE => outline.period_type = field.bytes()?,
                profile::COMMENT => field.each_number(|id| push(&mut outline.comments, id, MAX_ENTRIES, "comments"))?,
                profile::TIME_NANOS if outline.number(number) != 0 => {
                    return Err(Error::malformed("it has two times, so it is several profiles joined together"));
                }
                _ => {
                    if let Some(slot) = outline.numbers.get_mut(number as usize) {
                        *slot = field.number()?;
                    }
                }
            }
        }
    }

    fn number(&self, field: u32) -> u64 {
        self.numbers[field as usize]
    }

    fn read(&self) -> Result<Profile, Error> {
        let strings = read_strings(&self.strings)?;
        let (functions, function_ids) = read_functions(&self.functions, &strings)?;
        let (mappings, mapping_ids) = read_mappings(&self.mappings, &strings)?;
        let (locations, lines, location_ids) = read_locations(&self.locations, &mapping_ids, &function_ids)?;
        let around = Surroundings {
            bytes: self.bytes,
            types: self.sample_types.len(),
            locations: &location_ids,
            strings: &strings,
        };
        let rows = Rows::read(&self.samples, &around)?;

        let mut copier = Copier { strings: &strings, bytes_left: MAX_COPIED_BYTES };
        let window = Window {
            start_nanos: self.number(profile::TIME_NANOS) as i64,
            duration_nanos: (self.number(profile::DURATION_NANOS) as i64).max(0),
        };
        let mut columns = Vec::with_capacity(rows.values.len());
        for (message, values) in self.sample_types.iter().zip(rows.values) {
            let value_type = copier.value_type(message)?;
            let temporality = Temporality::usual(&value_type.name, window.duration_nanos > 0);
            columns.push(Column::new(value_type, temporality, values)?);
        }
        let period_type = Some(copier.value_type(self.period_type)?).filter(|ty| *ty != ValueType::default());
        let notes = Notes {
            comments: self.comments.iter().map(|id| copier.string(*id)).collect::<Result<_, _>>()?,
            drop_frames: copier.string(self.number(profile::DROP_FRAMES))?,
            keep_frames: copier.string(self.number(profile::KEEP_FRAMES))?,
            default_sample_type: copier.string(self.number(profile::DEFAULT_SAMPLE_TYPE))?,
            doc_url: copier.string(self.number(profile::DOC_URL))?,
        };

        let tables = Tables {
            strings: Arc::new(strings),
            functions: Arc::new(functions),
            mappings: Arc::new(mappings),
            locations: Arc::new(locations),
            lines: Arc::new(lines),
            stacks: Arc::new(rows.stacks),
            label_sets: Arc::new(rows.label_sets),
            links: Arc::new(vec![Link::default()]),
        };
        let period = self.number(profile::PERIOD) as i64;
        Ok(Profile {
            window,
            period_type,
            period,
            notes: Arc::new(notes),
            ..Profile::new(columns, rows.samples, tables)
        })
    }
}

#[inline(always)]
pub(super) fn push<T>(list: &mut Vec<T>, entry: T, limit: usize, what: &str) -> Result<(), Error> {
    if list.len() >= limit {
        return Err(limits::too_many(limit, what));
    }
    list.push(entry);
    Ok(())
}

fn read_strings(entries: &[&[u8]]) -> Result<Strings, Error> {
    let [[], rest @ ..] = entries else {
        return Err(Error::malformed("its string table does not start with the empty string"));
    };
    Ok(Strings::of_bytes(rest))
}

#[inline(always)]
pub(super) fn string_id(strings: &Strings, index: u64) -> Result<StringId, Error> {
    #[cold]
    fn out_of_range(index: i64, count: usize) -> Error {
        Error::malformed(format!("string index {index} is out of range: there are {count}"))
    }
    if index < strings.len() as u64 {
        Ok(StringId(index as u32))
    } else {
        Err(out_of_range(index as i64, strings.len()))
    }
}

/// Copies strings out of the table, within a budget.
struct Copier<'a> {
    strings: &'a Strings,
    bytes_left: usize,
}

impl Copier<'_> {
    fn string(&mut self, index: u64) -> Result<String, Error> {
        let text = self.strings.get(string_id(self.strings, index)?.index());
        self.bytes_left = (self.bytes_left.checked_sub(text.len() + size_of::<String>())).ok_or_else(|| {
            Error::TooLarge(format!("the profile's comments and type names pass {} MiB", MAX_COPIED_BYTES >> 20))
        })?;
        Ok(text.to_owned())
    }

    fn value_type(&mut self, message: &[u8]) -> Result<ValueType, Error> {
        let fields = wire::numbers::<2>(message)?;
        Ok(ValueType::new(self.string(fields.get(value_type::TYPE))?, self.string(fields.get(value_type::UNIT))?))
    }
}

/// Renumbers the ids of one table as 1, 2, 3 in their order of appearance.
pub(super) struct Ids {
    table: &'static str,
    count: u32,
    /// Stays `None` while the ids are their own new numbers, as those of nearly all producers are.
    sparse: Option<HashMap<u64, u32>>,
}

impl Ids {
    fn new(table: &'static str) -> Self {
        Self { table, count: 0, sparse: None }
    }

    #[inline]
    fn add(&mut self, id: u64) -> Result<(), Error> {
        self.count += 1;
        if self.sparse.is_none() && id == u64::from(self.count) {
            return Ok(());
        }
        self.add_sparse(id)
    }

    fn add_sparse(&mut self, id: u64) -> Result<(), Error> {
        let earlier = 1..self.count;
        let sparse = self.sparse.get_or_insert_with(|| earlier.map(|id| (u64::from(id), id)).collect());
        if id == 0 || sparse.insert(id, self.count).is_some() {
            return Err(Error::malformed(format!("{} id {id} is zero or used twice", self.table)));
        }
        Ok(())
    }

    #[inline]
    fn find(&self, id: u64) -> Option<u32> {
        match &self.sparse {
            None => (1..=u64::from(self.count)).contains(&id).then_some(id as u32),
            Some(sparse) => sparse.get(&id).copied(),
        }
    }

    #[inline]
    pub(super) fn require(&self, id: u64) -> Result<u32, Error> {
        self.find(id).ok_or_else(|| self.out_of_range(id))
    }

    /// Whether ids are their own new numbers.
    #[inline]
    pub(super) fn are_dense(&self) -> bool {
        self.sparse.is_none()
    }

    /// Checks frames that hold new numbers.
    #[inline(always)]
    pub(super) fn require_all(&self, frames: &[LocationId]) -> Result<(), Error> {
        // This has no early exit, and so becomes vector code. 0 wraps round to the highest of all.
        let mut highest = 0;
        for id in frames {
            highest = id.0.wrapping_sub(1).max(highest);
        }
        if frames.is_empty() { Ok(()) } else { self.require_new_number(highest.wrapping_add(1)) }
    }

    fn require_new_number(&self, id: u32) -> Result<(), Error> {
        if (1..=self.count).contains(&id) { Ok(()) } else { Err(self.out_of_range(id.into())) }
    }

    #[cold]
    fn out_of_range(&self, id: u64) -> Error {
        Error::malformed(format!("{} id {id} is out of range", self.table))
    }
}

/// A table that holds its empty entry 0, with room for `entries` more.
fn table<T: Default>(entries: usize) -> Vec<T> {
    let mut table = Vec::with_capacity(entries + 1);
    table.push(T::default());
    table
}

fn read_functions(messages: &[&[u8]], strings: &Strings) -> Result<(Vec<Function>, Ids), Error> {
    let (mut functions, mut ids) = (table(messages.len()), Ids::new("function"));
    for message in messages {
        let fields = wire::numbers::<5>(message)?;
        ids.add(fields.get(function::ID))?;
        functions.push(Function {
            name: string_id(strings, fields.get(function::NAME))?,
            system_name: string_id(strings, fields.get(function::SYSTEM_NAME))?,
            filename: string_id(strings, fields.get(function::FILENAME))?,
            start_line: fields.get(function::START_LINE) as i64,
        });
    }
    Ok((functions, ids))
}

fn read_mappings(messages: &[&[u8]], strings: &Strings) -> Result<(Vec<Mapping>, Ids), Error> {
    let (mut mappings, mut ids) = (table(messages.len()), Ids::new("mapping"));
    for message in messages {
        let fields = wire::numbers::<10>(message)?;
        ids.add(fields.get(mapping::ID))?;
        mappings.push(Mapping {
            start: fields.get(mapping::MEMORY_START),
            limit: fields.get(mapping::MEMORY_LIMIT),
            file_offset: fields.get(mapping::FILE_OFFSET),
            filename: string_id(strings, fields.get(mapping::FILENAME))?,
            build_id: string_id(strings, fields.get(mapping::BUILD_ID))?,
            has_functions: fields.get(mapping::HAS_FUNCTIONS) != 0,
            has_filenames: fields.get(mapping::HAS_FILENAMES) != 0,
            has_line_numbers: fields.get(mapping::HAS_LINE_NUMBERS) != 0,
            has_inline_frames: fields.get(mapping::HAS_INLINE_FRAMES) != 0,
            ..Mapping::default()
        });
    }
    Ok((mappings, ids))
}

fn read_locations(
    messages: &[&[u8]],
    mappings: &Ids,
    functions: &Ids,
) -> Result<(Vec<Location>, Lists<Line>, Ids), Error> {
    let (mut locations, mut ids) = (table(messages.len()), Ids::new("location"));
    let mut lines = Lists::with_capacity(messages.len(), messages.len() + messages.len() / 2);
    for message in messages {
        let mapping = |id: u64| MappingId(mappings.find(id).unwrap_or(0));
        let mut reader = Reader(message);
        let mut id = reader.number_if(location::ID)?.unwrap_or(0);
        let mut entry = Location {
            mapping: reader.number_if(location::MAPPING_ID)?.map_or(MappingId::NONE, mapping),
            address: reader.number_if(location::ADDRESS)?.unwrap_or(0),
            ..Location::default()
        };
        while let Some(line) = reader.bytes_if(location::LINE)? {
            push(&mut lines.items, read_line(line, functions)?, MAX_ENTRIES, "lines")?;
        }
        while let Some((number, field)) = reader.field()? {
            match number {
                location::ID => id = field.number()?,
                location::MAPPING_ID => entry.mapping = mapping(field.number()?),
                location::ADDRESS => entry.address = field.number()?,
                location::LINE => push(&mut lines.items, read_line(field.bytes()?, functions)?, MAX_ENTRIES, "lines")?,
                location::IS_FOLDED => entry.is_folded = field.number()? != 0,
                _ => {}
            }
        }
        ids.add(id)?;
        locations.push(entry);
        lines.close();
    }
    Ok((locations, lines, ids))
}

#[inline(always)]
fn read_line(message: &[u8], functions: &Ids) -> Result<Line, Error> {
    let fields = wire::numbers::<3>(message)?;
    let function = match fields.get(line::FUNCTION_ID) {
        0 => FunctionId::NONE,
        id => FunctionId(functions.require(id)?),
    };
    Ok(Line { function, line: fields.get(line::LINE) as i64, column: fields.get(line::COLUMN) as i64 })
}
