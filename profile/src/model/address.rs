//! The three kinds of code address, as types that cannot be mixed up.
//!
//! Return addresses are already moved back into the call: nothing here or later subtracts 1.

/// An address in the memory of a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessAddress(pub u64);

/// A byte offset into a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// A virtual address as an ELF file's own symbols and segments give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// Which kind of address the locations of a mapping hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum AddressKind {
    /// Addresses in the memory of the running process, as in pprof.
    #[default]
    Process,
    /// Byte offsets into the mapped file.
    FileOffset,
    /// Virtual addresses as the ELF file's own symbols and segments give them.
    Elf,
}

/// A location's address, with its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// In the process.
    Process(ProcessAddress),
    /// In the mapping's file.
    FileOffset(FileOffset),
    /// In the ELF address space of the mapping's file.
    Elf(ElfAddress),
}

impl Address {
    pub(crate) fn new(kind: AddressKind, raw: u64) -> Self {
        match kind {
            AddressKind::Process => Self::Process(ProcessAddress(raw)),
            AddressKind::FileOffset => Self::FileOffset(FileOffset(raw)),
            AddressKind::Elf => Self::Elf(ElfAddress(raw)),
        }
    }
}
