//! Tests on the ELF files that every Linux machine has: the test's own executable, and the vDSO.

use std::fs::{self, File};
use std::path::Path;

use profpipe_profile::{ElfAddress, FileOffset, Mapping};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sha2::{Digest, Sha256};

use super::source::{Extent, Source};
use super::*;

const MARKER_LINE: u32 = line!() + 2;
#[inline(never)]
fn marker() -> u32 {
    MARKER_LINE
}

/// The ELF address of [`marker`], by way of the process's maps.
fn marker_address(file: &ElfFile) -> ElfAddress {
    let address = marker as fn() -> u32 as usize as u64;
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut mappings = maps.lines().map(|line| {
        let number =
            |field| u64::from_str_radix(line.split(['-', ' ']).filter(|f| f.len() > 4).nth(field).unwrap(), 16);
        let mut mapping = Mapping::default();
        [mapping.start, mapping.limit, mapping.file_offset] = [0, 1, 2].map(|field| number(field).unwrap());
        mapping
    });
    file.translate(&mappings.find(|mapping| (mapping.start..mapping.limit).contains(&address)).unwrap(), address)
        .unwrap()
}

fn finder(store: &ElfStore) -> Finder<'_> {
    Finder::new(store, &[], Access::default())
}

fn vdso_bytes() -> Vec<u8> {
    let source = vdso::own().unwrap().source;
    source.read(Extent { offset: 0, size: source.len() }, u64::MAX, "").unwrap()
}

/// Every name in a file as small as the vDSO.
fn all_names(path: &Path) -> Result<Vec<String>, ElfError> {
    let store = ElfStore::default();
    let binary = finder(&store).at_path(path)?;
    let names = finder(&store).names(&binary)?;
    let addresses = (0..16 << 10).step_by(16).filter_map(|offset| binary.file.elf_address(FileOffset(offset)));
    Ok(addresses.filter_map(|address| Some(names.resolve(address)?.frames[0].name.to_string())).collect())
}

#[test]
fn a_function_of_this_program_has_its_name_and_line_and_is_remembered() {
    let store = ElfStore::default();
    let binary = finder(&store).at_path(Path::new("/proc/self/exe")).unwrap();
    let resolve = || finder(&store).names(&binary).unwrap().resolve(marker_address(&binary.file)).unwrap();
    let resolved = resolve();
    let [frame] = &*resolved.frames else { panic!("{resolved:?}") };
    assert_eq!((&*frame.name, resolved.language), ("profpipe_symbols::elf::tests::marker", Language::Rust));
    assert!(frame.system_name.starts_with('_'));
    // A release build has no DWARF.
    if cfg!(debug_assertions) {
        assert!(frame.file.as_deref().unwrap().ends_with("elf/tests.rs"));
        assert!((MARKER_LINE..=MARKER_LINE + 2).contains(&frame.line), "{frame:?}");
    }
    assert!(std::sync::Arc::ptr_eq(&resolved, &resolve()));
}

#[test]
#[cfg(debug_assertions)]
fn dwarf_that_does_not_fit_costs_the_lines_and_not_the_names() {
    let store = ElfStore::default();
    let binary = finder(&store).at_path(Path::new("/proc/self/exe")).unwrap();
    let table = binary.file.headers.sections.as_ref().unwrap().symbol_tables[0];
    let budget = (table.symbols.size + table.strings.size) * 7 / 5;
    let _claim = store.claim(budget);
    let names = finder(&store).names(&binary).unwrap();
    let resolved = names.resolve(marker_address(&binary.file)).unwrap();
    assert_eq!((&*resolved.frames[0].name, resolved.frames[0].line), ("profpipe_symbols::elf::tests::marker", 0));
    assert!(!resolved.has_inline_frames);
    assert!(names.fault().unwrap().to_string().contains("max_memory"));
    assert!((1..=budget).contains(&store.bytes()));
}

#[test]
fn the_file_hash_covers_both_ends_and_the_length() {
    for length in [0, 100, 4096, 5000, 20_000] {
        let bytes: &[u8] = (0..length).map(|position| (position % 251) as u8).collect::<Vec<_>>().leak();
        let part = length.min(4096);
        let hashed = [&bytes[..part], &bytes[length - part..], &(length as u64).to_be_bytes()].concat();
        assert_eq!(ids::file_hash(&Source::Memory(bytes)).unwrap(), crate::hex(&Sha256::digest(hashed))[..32]);
    }
}

#[test]
fn what_is_no_elf_file_is_refused_at_once() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("script"), "#!/bin/sh\n").unwrap();
    fs::write(path("empty"), "").unwrap();
    fs::write(path("cut"), &vdso_bytes()[..80]).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("fifo"), 0o600.into()).unwrap();
    let reasons =
        ["script", "empty", "cut", "fifo", ".", "absent"].map(|name| all_names(&path(name)).unwrap_err().reason());
    assert_eq!(reasons, ["not_elf", "not_elf", "damaged", "unreadable", "unreadable", "not_found"]);
}

#[test]
fn a_file_that_shrinks_after_it_was_opened_is_damaged() {
    let (file, store) = (tempfile::NamedTempFile::new().unwrap(), ElfStore::default());
    fs::write(&file, vdso_bytes()).unwrap();
    let binary = finder(&store).at_path(file.path()).unwrap();
    File::create(&file).unwrap();
    assert_eq!(finder(&store).names(&binary).err().unwrap().reason(), "damaged");
}

#[test]
fn no_damage_causes_a_panic() {
    let (intact, file) = (vdso_bytes(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, &intact).unwrap();
    assert!(all_names(file.path()).unwrap().iter().any(|name| name.ends_with("clock_gettime")));

    let config = Config { cases: 400, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let word = prop_oneof![any::<u64>(), 0..20_000u64, Just(u64::MAX), Just(1 << 40)];
    let changes = prop::collection::vec((0..intact.len() / 8, word), 1..200);
    let test = |changes: Vec<(usize, u64)>| {
        let mut bytes = intact.clone();
        changes.into_iter().for_each(|(word, value)| bytes.as_chunks_mut().0[word] = value.to_le_bytes());
        fs::write(&file, bytes).unwrap();
        // The caches would turn a panic into an error, so this goes round them.
        if let Ok(file) = ElfFile::open(File::open(&file).unwrap()) {
            drop(names::FileNames::read(&file, 1 << 20, 1 << 20));
        }
        drop(all_names(file.path()));
        Ok(())
    };
    runner.run(&changes, test).unwrap();
}

#[test]
fn a_ceiling_overrides_a_larger_budget() {
    let store = ElfStore::default();
    let binary = finder(&store).at_path(Path::new("/proc/self/exe")).unwrap();
    assert!(!store.set_ceiling(u64::MAX));
    finder(&store).names(&binary).unwrap();
    let half = store.bytes() / 2;
    assert!(store.set_ceiling(half));
    finder(&store).names(&binary).unwrap();
    assert!(store.bytes() <= half);
    assert_eq!((store.take_evictions(), store.take_evictions()), (1, 0));
}
