//! What is known of an ELF file from its headers and notes alone: a few small reads, whatever its size.
//!
//! Only the file header and the program headers must be intact. A file whose section headers are
//! lost still has ids and segments, which is all that a backend needs.

use std::sync::OnceLock;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endianness, Pod, pod};

use super::ElfError;
use super::ids::{self, BuildIds};
use super::sections::Sections;
use super::source::{Extent, Source};

/// Of a table of headers, or of section names. Linked files have a few kilobytes.
pub(super) const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_NOTE_BYTES: u64 = 64 << 10;
const MAX_NOTE_AREAS: usize = 32;
const MAX_SEGMENTS: usize = 256;
const MAX_ID_BYTES: usize = 256;

/// A `PT_LOAD` segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) extent: Extent,
    pub(super) address: u64,
    pub(super) memory_size: u64,
    pub(super) is_code: bool,
}

#[derive(Debug)]
pub(super) struct Headers {
    pub(super) ids: BuildIds,
    pub(super) endian: Endianness,
    pub(super) is_64: bool,
    pub(super) machine: elf::Machine,
    /// Whether it is an executable that always runs at its own addresses.
    pub(super) is_fixed: bool,
    pub(super) segments: Vec<Segment>,
    pub(super) sections: Result<Sections, ElfError>,
    /// Of the whole file, once a debug link has asked for it.
    pub(super) crc: OnceLock<Option<u32>>,
}

impl Headers {
    pub(super) fn read(source: &Source) -> Result<Self, ElfError> {
        let start = source.read(Extent { offset: 0, size: source.len().min(64) }, 64, "header")?;
        match start.strip_prefix(&elf::ELFMAG).ok_or(ElfError::NotElf)? {
            [1, ..] => Self::parse::<FileHeader32<Endianness>>(source, &start),
            _ => Self::parse::<FileHeader64<Endianness>>(source, &start),
        }
    }

    fn parse<Elf: FileHeader<Endian = Endianness>>(source: &Source, start: &[u8]) -> Result<Self, ElfError> {
        let header = Elf::parse(start).map_err(|_| ElfError::Damaged("header"))?;
        let endian = header.endian().map_err(|_| ElfError::Damaged("header"))?;
        let programs: Vec<Elf::ProgramHeader> =
            table(source, header.e_phoff(endian).into(), header.e_phnum(endian).into(), "table of segments")?;
        let sections: Result<Vec<Elf::SectionHeader>, _> =
            table(source, header.e_shoff(endian).into(), header.e_shnum(endian).into(), "table of sections");

        let extent = |(offset, size)| Extent { offset, size };
        let of_type = |wanted| programs.iter().filter(move |program| program.p_type(endian) == wanted);
        let segments = of_type(elf::PT_LOAD).take(MAX_SEGMENTS).map(|program| Segment {
            extent: extent(program.file_range(endian)),
            address: program.p_vaddr(endian).into(),
            memory_size: program.p_memsz(endian).into(),
            is_code: program.p_flags(endian).contains(elf::PF_X),
        });

        // Go's linker leaves the GNU note out of its note segment, and a file may have no sections.
        let note_sections = sections.iter().flatten().filter(|section| section.sh_type(endian) == elf::SHT_NOTE);
        let notes = note_sections
            .filter_map(|section| Some((extent(section.file_range(endian)?), section.sh_addralign(endian))))
            .take(MAX_NOTE_AREAS)
            .chain(of_type(elf::PT_NOTE).map(|program| (extent(program.file_range(endian)), program.p_align(endian))));
        let mut ids = BuildIds { gnu: None, go: None, file_hash: ids::file_hash(source)? };
        for (area, alignment) in notes.take(2 * MAX_NOTE_AREAS) {
            let Ok(bytes) = source.read(area, MAX_NOTE_BYTES, "note") else { continue };
            let notes = NoteIterator::<Elf>::new(endian, alignment, &bytes).into_iter().flatten().flatten();
            for note in notes.filter(|note| (1..=MAX_ID_BYTES).contains(&note.desc().len())) {
                match (note.name(), note.n_type(endian)) {
                    (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID) if ids.gnu.is_none() => {
                        ids.gnu = Some(crate::hex(note.desc()));
                    }
                    (elf::ELF_NOTE_GO, elf::NT_GO_BUILD_ID) if ids.go.is_none() => {
                        let text = str::from_utf8(until_nul(note.desc())).ok();
                        ids.go = text.filter(|text| !text.is_empty()).map(str::to_owned);
                    }
                    _ => {}
                }
            }
        }
        Ok(Self {
            ids,
            endian,
            is_64: header.is_type_64(),
            machine: header.e_machine(endian),
            is_fixed: header.e_type(endian) == elf::ET_EXEC,
            segments: segments.collect(),
            sections: sections.and_then(|table| Sections::parse(source, header, endian, &table)),
            crc: OnceLock::new(),
        })
    }
}

fn table<T: Pod>(source: &Source, offset: u64, count: u64, part: &'static str) -> Result<Vec<T>, ElfError> {
    let bytes = source.read(Extent { offset, size: count * size_of::<T>() as u64 }, MAX_TABLE_BYTES, part)?;
    pod::slice_from_all_bytes(&bytes).map(<[T]>::to_vec).map_err(|()| ElfError::Damaged(part))
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
