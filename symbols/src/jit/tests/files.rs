//! The store, with files on disk that stand for those of a child process.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use profpipe_profile::ProcessAddress;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use tempfile::TempDir;

use super::*;
use crate::jit::tail::{Budget, Tail};
use crate::jit::{JitStore, Report, Settings, Watch, refresh_jvm};
use crate::maps::Region;
use crate::process::{Processes, Tracked};

struct Scene {
    child: Child,
    process: Arc<Tracked>,
    store: Arc<JitStore>,
    folder: TempDir,
    watches: Vec<Watch>,
}

impl Scene {
    fn new() -> Self {
        let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let process = Processes::default().track(child.id()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut scene = Self { child, process, store: Arc::default(), folder, watches: Vec::new() };
        scene.watches = vec![scene.watch(Format::Jitdump), scene.watch(Format::PerfMap)];
        scene.store.notice(&scene.process);
        scene
    }

    fn watch(&self, format: Format) -> Watch {
        let (directories, history) = (vec![self.folder.path().to_owned()], Duration::from_secs(600));
        Watch::new(Arc::clone(&self.store), format, Settings { directories, max_memory: 1 << 20, history })
    }

    fn path(&self, format: Format) -> PathBuf {
        self.folder.path().join(format.file_name(self.child.id()))
    }

    fn append(&self, format: Format, bytes: impl AsRef<[u8]>) {
        File::options().create(true).append(true).open(self.path(format)).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// Rewrites the file in place. Its time is set, since two writes may fall into one tick of the clock.
    fn rewrite(&self, format: Format, bytes: impl AsRef<[u8]>, time: SystemTime) {
        fs::write(self.path(format), bytes).unwrap();
        File::open(self.path(format)).unwrap().set_modified(time).unwrap();
    }

    fn names<const N: usize>(&self, addresses: [u64; N], time: Option<Monotonic>) -> [String; N] {
        let mut session = self.store.session(&self.process);
        addresses.map(|address| session.resolve(ProcessAddress(address), time).map_or("-", |s| s.name).to_owned())
    }

    fn poll(&self, format: Format) -> Report {
        self.watches[format as usize].poll()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

fn later(seconds: u64) -> SystemTime {
    SystemTime::now() + Duration::from_secs(seconds)
}

#[test]
fn a_maps_entries_are_dated_by_the_polls_and_read_once() {
    let scene = Scene::new();
    scene.append(Format::PerfMap, "1000 20 old\n");
    let early = Monotonic::now();
    assert_eq!(scene.poll(Format::PerfMap).tally.bytes, 12);
    assert_eq!(scene.poll(Format::PerfMap).tally.bytes, 0);
    scene.append(Format::PerfMap, "1010 20 new\n");
    let unpolled = Monotonic::now();

    assert_eq!(scene.names([0x1010, 0x1020], Some(early)), ["old", "new"]);
    assert_eq!(scene.names([0x1000, 0x1010], Some(unpolled)), ["-", "new"]);
    let report = scene.poll(Format::PerfMap);
    assert_eq!((report.tally.bytes, report.files, report.ranges, report.snapshot_age), (12, 1, 1, None));
}

#[test]
fn only_the_first_miss_of_a_session_reads_on() {
    let scene = Scene::new();
    scene.append(Format::PerfMap, "1000 20 first\n");
    let mut session = scene.store.session(&scene.process);
    scene.append(Format::PerfMap, "2000 20 second\n");
    assert_eq!(session.resolve(ProcessAddress(0x2000), None).unwrap().name, "second");
    scene.append(Format::PerfMap, "3000 20 third\n");
    assert_eq!(session.resolve(ProcessAddress(0x3000), None), None);
}

#[test]
fn the_dump_comes_first_unless_the_map_has_overtaken_it() {
    let (scene, now) = (Scene::new(), Monotonic::now().0);
    let mut dump = Dump::new();
    dump.lines(0x1000, &[(0x1000, 3, b"a.js")]).load(now, 0x1000, 0x20, "dump").load(now, 0x2000, 0x20, "dead");
    scene.append(Format::Jitdump, &dump.bytes);
    scene.append(Format::PerfMap, "2000 20 $dead\n3000 20 bytecode\n");
    assert_eq!(scene.names([0x2000, 0x3000], None), ["dead", "bytecode"]);

    scene.append(Format::PerfMap, "1000 20 $dump\n1ff0 20 still in the dump's buffer\n");
    assert_eq!(scene.names([0x1000, 0x2000], None), ["dump", "still in the dump's buffer"]);
    let mut session = scene.store.session(&scene.process);
    assert_eq!(session.resolve(ProcessAddress(0x1000), None).map(|s| (s.file, s.line)), Some(("a.js", 3)));
}

#[test]
fn new_code_of_the_same_extent_is_named_by_the_map_until_the_dump_has_it() {
    let (scene, mut dump) = (Scene::new(), Dump::new());
    scene.append(Format::Jitdump, &dump.load(Monotonic::now().0, 0x1000, 8, "dead").bytes);
    scene.append(Format::PerfMap, "1000 8 $dead\n");
    let early = Monotonic::now();
    scene.poll(Format::PerfMap);
    scene.append(Format::PerfMap, "1000 8 $dead\n");
    assert_eq!(scene.names([0x1000], None), ["dead"]);

    scene.append(Format::PerfMap, "1000 8 $live\n");
    assert_eq!([None, Some(early)].map(|time| scene.names([0x1000], time)), [["$live"], ["dead"]]);
    let written = dump.bytes.len();
    scene.append(Format::Jitdump, &dump.load(Monotonic::now().0, 0x1000, 8, "live").bytes[written..]);
    assert_eq!(scene.names([0x1000], None), ["live"]);
}

#[test]
fn a_range_names_an_elf_files_code_only_if_it_was_loaded_into_that_mapping() {
    let scene = Scene::new();
    let _following = scene.process.maps().follow();
    let map = |start: u64, path: &str| {
        let build_id = path.ends_with(".so").then(|| path.as_bytes().to_vec());
        let region = Region { start, end: start + 0x1000, path: path.into(), build_id, ..Region::default() };
        scene.process.maps().record_mapping(Monotonic::now(), region);
        Monotonic::now()
    };
    let write = |lines: &str| {
        scene.append(Format::PerfMap, lines);
        scene.poll(Format::PerfMap);
    };
    map(0x2000, "/libnode.so");
    map(0x3000, "/managed.dll");
    map(0x4000, "/memfd:doublemapper (deleted)");
    map(0x5000, "/dev/zero (deleted)");
    let early = map(0x1000, "/liba.so");
    write("2000 8 builtin\n6000 8 freed unseen\n");
    // From here to the next poll, the map cannot tell what came first.
    let in_first = Monotonic::now();
    let in_jit = map(0x1000, "//anon");
    write("1000 8 jit\n2008 8 later\n3000 8 dll\n4000 8 memfd\n5000 8 zero\n");
    map(0x6000, "/libc.so");
    let in_second = map(0x1000, "/libb.so");

    let at = |time| scene.names([0x1000], time)[0].clone();
    assert_eq!([Some(early), Some(in_first), Some(in_jit), Some(in_second), None].map(at), ["-", "-", "jit", "-", "-"]);
    assert_eq!(
        scene.names([0x2000, 0x2008, 0x3000, 0x4000, 0x5000], Some(early)),
        ["builtin", "-", "dll", "memfd", "zero"]
    );
    write("1008 8 patched\n");
    assert_eq!(scene.names([0x1008, 0x2008, 0x6000], None), ["patched", "later", "-"]);
}

#[test]
fn a_dump_is_found_by_its_marker_and_its_code_is_not_read() {
    let (scene, elsewhere) = (Scene::new(), tempfile::tempdir().unwrap());
    let (path, mut dump) = (elsewhere.path().join(Format::Jitdump.file_name(scene.child.id())), Dump::new());
    (1..=8).for_each(|index| _ = dump.load(1, index << 20, 1 << 20, "large"));
    fs::write(&path, &dump.bytes).unwrap();
    let _following = scene.process.maps().follow();
    assert_eq!(scene.names([8 << 20], None), ["-"]);

    scene.process.maps().record_mapping(Monotonic::now(), Region { start: 4096, end: 8192, path, ..Region::default() });
    assert_eq!(scene.names([8 << 20], None), ["large"]);
    assert!(scene.poll(Format::Jitdump).tally.bytes < 128 << 10);
}

#[test]
fn a_half_written_snapshot_removes_nothing_and_a_whole_one_does() {
    let line = |start: u64, name: &str| format!("0x{start:016x} 0x{:016x} {name:<89}\n", 0x10);
    let snapshot =
        |middle: u64| (1..=100).map(|n| line(if n == 50 { middle } else { n << 8 }, "m")).collect::<String>();
    let scene = Scene::new();
    let known = || scene.names([1 << 8, 50 << 8, 100 << 8, 0x10], None).map(|name| name != "-");
    scene.rewrite(Format::PerfMap, snapshot(50 << 8), later(1));
    assert_eq!(known(), [true, true, true, false]);
    assert!(scene.poll(Format::PerfMap).snapshot_age.is_some());

    // Empty, in mid-line, and at the end of a block that is also the end of a line.
    for (step, length) in [0, 200, 4096].into_iter().enumerate() {
        scene.rewrite(Format::PerfMap, &snapshot(0x10)[..length], later(2 + step as u64));
        (0..3).for_each(|_| assert_eq!(known(), [true, true, true, false], "{length}"));
    }
    // The second has the same inode, size, start and end as the first.
    for (step, middle) in [0x10, 50 << 8].into_iter().enumerate() {
        scene.rewrite(Format::PerfMap, snapshot(middle), later(10 + step as u64));
        known();
        assert_eq!(known(), [true, middle != 0x10, true, middle == 0x10]);
    }
}

#[test]
fn a_map_with_a_new_time_and_its_old_size_is_read_again_only_if_it_differs() {
    let map = |middle: &str| format!("1000 8 {0}\n2000 8 {middle}\n3000 8 {0}\n", "long".repeat(100));
    let scene = Scene::new();
    // The second is how an append looks while it is under way.
    for (step, (middle, rewrites)) in (1..).zip([("old", 0), ("old", 0), ("new", 1)]) {
        scene.rewrite(Format::PerfMap, map(middle), later(step));
        assert_eq!(scene.poll(Format::PerfMap).tally.rewrites, rewrites, "step {step}");
        assert_eq!(scene.names([0x2000], None), [middle]);
    }
}

#[test]
fn truncated_regrown_and_replaced_files_start_over() {
    let content = |format, time: u64, start: u64, name: &str| match format {
        Format::Jitdump => Dump::with_header(false, 0, time, 0).load(time, start, 8, name).clone().bytes,
        Format::PerfMap => format!("{start:x} 8 {name}\n").into_bytes(),
    };
    for format in [Format::Jitdump, Format::PerfMap] {
        let scene = Scene::new();
        for (step, name) in (1..).zip(["first", "cut", "has grown past the offset", "replaced"]) {
            if name == "replaced" {
                fs::remove_file(scene.path(format)).unwrap();
                assert_eq!(scene.names([3 << 12], None), ["has grown past the offset"]);
            }
            scene.rewrite(format, content(format, step, step << 12, name), later(step));
            assert_eq!(scene.names([(step - 1) << 12, step << 12], None), ["-", name], "{format:?}");
        }
        assert_eq!(scene.poll(format).tally.rewrites, 3);
    }
}

#[test]
fn what_an_earlier_process_left_names_nothing() {
    for is_appended in [true, false] {
        let (scene, yesterday) = (Scene::new(), SystemTime::now() - Duration::from_secs(86_400));
        scene.rewrite(Format::PerfMap, "1000 8 stale\n", yesterday);
        scene.rewrite(Format::Jitdump, &Dump::new().load(1, 0x2000, 8, "stale").bytes, yesterday);
        assert_eq!(scene.names([0x1000, 0x2000], None), ["-", "-"]);
        assert_eq!(damage(&scene.poll(Format::PerfMap).tally), [("stale", 1)]);

        let dump = Dump::with_header(false, 0, 2, 0).load(2, 0x4000, 8, "fresh dump").clone().bytes;
        for (format, bytes) in [(Format::PerfMap, &b"3000 8 fresh map\n"[..]), (Format::Jitdump, &dump)] {
            if is_appended { scene.append(format, bytes) } else { scene.rewrite(format, bytes, later(0)) }
        }
        assert_eq!(scene.names([0x1000, 0x2000, 0x3000, 0x4000], None), ["-", "-", "fresh map", "fresh dump"]);
    }
}

#[test]
fn an_exec_ends_the_old_programs_code_but_not_for_its_samples() {
    let scene = Scene::new();
    let _following = scene.process.maps().follow();
    scene.append(Format::PerfMap, "1000 8 old\n");
    scene.poll(Format::PerfMap);
    let (before, exec) = (Monotonic::now(), Monotonic(Monotonic::now().0 + 1));
    // The new program's line is read before the news of the exec comes.
    scene.append(Format::PerfMap, "2000 8 new\n");
    scene.poll(Format::PerfMap);
    scene.process.maps().record_exec(exec);

    assert_eq!(scene.names([0x1000, 0x2000], None), ["-", "new"]);
    assert_eq!(scene.names([0x1000, 0x2000], Some(before)), ["old", "-"]);
}

#[test]
fn names_outlast_an_exit_and_a_reload_and_go_with_the_process_or_the_last_watch() {
    let mut scene = Scene::new();
    scene.append(Format::PerfMap, "1000 8 f\n");
    assert_eq!(scene.poll(Format::PerfMap).tally.bytes, 9);
    scene.watches[1] = scene.watch(Format::PerfMap);
    scene.child.wait().unwrap();
    assert_eq!((scene.names([0x1000], None), scene.poll(Format::PerfMap).tally.bytes), (["f".into()], 0));

    scene.watches.pop();
    assert_eq!(scene.names([0x1000], None), ["-"]);
    let watch = scene.watch(Format::PerfMap);
    assert_eq!(watch.poll().files, 1);
    drop(scene);
    assert_eq!((watch.poll().files, watch.poll().memory), (0, 0));
}

#[test]
fn an_unseen_process_is_named_from_the_directories_but_not_through_a_symlink() {
    let scene = Scene::new();
    fs::write(scene.folder.path().join("perf-1.map"), "1000 8 f\n").unwrap();
    symlink("perf-1.map", scene.folder.path().join("perf-2.map")).unwrap();
    assert_eq!(scene.store.session_for_pid(1).resolve(ProcessAddress(0x1000), None).unwrap().name, "f");
    assert!(!scene.store.session_for_pid(2).has_files());
    assert!(scene.poll(Format::PerfMap).faults[0].message.contains("it is a symlink"));
}

fn check_refused(scene: &Scene, reason: &str, words: &str) {
    (0..2).for_each(|_| assert_eq!(scene.names([0x1000], None), ["-"]));
    let faults = scene.poll(Format::PerfMap).faults;
    assert!(matches!(&faults[..], [fault] if fault.reason == reason && fault.message.contains(words)), "{faults:?}");
    fs::remove_file(scene.path(Format::PerfMap)).unwrap();
    scene.append(Format::PerfMap, "1000 8 mended\n");
    assert_eq!(scene.names([0x1000], None), ["mended"]);
}

#[test]
fn a_fifo_in_a_files_place_is_reported_once() {
    let scene = Scene::new();
    mknodat(CWD, scene.path(Format::PerfMap), FileType::Fifo, Mode::RWXU, 0).unwrap();
    check_refused(&scene, "not_a_file", "it is a FIFO");
}

#[test]
#[ignore = "needs root"]
fn a_device_or_another_users_file_is_refused() {
    let scene = Scene::new();
    mknodat(CWD, scene.path(Format::PerfMap), FileType::CharacterDevice, Mode::RWXU, makedev(1, 5)).unwrap();
    check_refused(&scene, "not_a_file", "it is a device");

    let scene = Scene::new();
    scene.append(Format::PerfMap, "1000 8 forged\n");
    std::os::unix::fs::chown(scene.path(Format::PerfMap), Some(12345), None).unwrap();
    check_refused(&scene, "foreign_owner", "belongs to user 12345");
}

#[test]
fn a_look_that_runs_out_of_time_is_counted_and_the_next_reads_on() {
    let lines: String = (1..=20_000).map(|number| format!("{:x} 8 f{number}\n", number * 8)).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(lines.as_bytes()).unwrap();
    let (mut tail, mut looks) = (Tail::new(Format::PerfMap, file, Monotonic(0), 0, MAX_MEMORY), 0);
    while looks == 0 || tail.is_behind() {
        let before = tail.table.tally.bytes;
        tail.catch_up(Budget { bytes: u64::MAX, time: Duration::ZERO }).unwrap();
        assert!(tail.table.tally.bytes > before);
        looks += 1;
    }
    let tally = &tail.table.tally;
    assert!(looks > 1);
    assert_eq!((tally.unfinished_reads, tally.entries, tally.bytes), (looks - 1, 20_000, lines.len() as u64));
    assert_eq!(name(&mut tail.table, 20_000 * 8, None), "f20000");
}

#[test]
fn a_sparse_terabyte_is_not_read() {
    let scene = Scene::new();
    scene.append(Format::PerfMap, "1000 8 kept\n");
    File::options().write(true).open(scene.path(Format::PerfMap)).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(scene.names([0x1000], None), ["kept"]);
    let report = scene.poll(Format::PerfMap);
    assert!(report.tally.bytes < 2 << 20 && report.faults[0].reason == "lost_framing", "{report:?}");
}

#[test]
fn a_process_that_is_no_jvm_is_never_signalled() {
    let mut scene = Scene::new();
    assert!(refresh_jvm(&scene.process, Duration::ZERO, &|| false).is_none());
    // As if it had loaded the library and started no JVM.
    let _following = scene.process.maps().follow();
    let region = Region { start: 4096, end: 8192, path: "/jre/libjvm.so".into(), ..Region::default() };
    scene.process.maps().record_mapping(Monotonic::now(), region);
    assert_eq!(refresh_jvm(&scene.process, Duration::ZERO, &|| false).unwrap().unwrap_err().reason(), "not_ready");
    assert!(scene.child.wait().unwrap().success());
}

#[test]
fn a_ration_shrinks_a_table_that_its_own_limit_allows() {
    const RATION: usize = 100 << 10;
    let scene = Scene::new();
    let lines = (1..3000).map(|n| format!("{:x} 20 a_function_with_a_long_name_{n}\n", n * 0x100));
    scene.append(Format::PerfMap, lines.collect::<String>());
    let watch = &scene.watches[Format::PerfMap as usize];
    assert!(!watch.ration(usize::MAX));
    while watch.poll().tally.bytes > 0 {}
    assert!(watch.poll().memory > RATION);
    assert!(watch.ration(RATION));
    let report = watch.poll();
    assert!(report.memory <= RATION && report.ranges > 0, "{report:?}");
}
