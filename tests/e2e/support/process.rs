//! Runs the real binary in a directory of its own, and watches its output and metrics.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use rustix::process::Signal;
use tempfile::TempDir;

use super::net;

/// Only a failing test waits this long, so it can suit the slowest machine.
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// The configuration's name in the working directory.
pub(crate) const CONFIG: &str = "pipeline.yaml";

/// A working directory, in which one profpipe after another can run.
#[derive(Clone)]
pub(crate) struct Home(Arc<TempDir>);

impl Home {
    pub(crate) fn new() -> Self {
        Self(Arc::new(TempDir::new().unwrap()))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes or replaces a file in one step, by a rename.
    pub(crate) fn write(&self, name: &str, text: impl Display) {
        let (staged, path) = (self.path("staged"), self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&staged, text.to_string()).unwrap();
        fs::rename(staged, path).unwrap();
    }

    /// Writes [`CONFIG`], and runs it.
    pub(crate) fn run(&self, config: impl Display) -> Profpipe {
        self.write(CONFIG, config);
        self.start(&["--config", CONFIG])
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Profpipe {
        self.start_with(|command| {
            command.args(arguments);
        })
    }

    /// Leaves all arguments and further variables to `prepare`.
    pub(crate) fn start_with(&self, prepare: impl FnOnce(&mut Command)) -> Profpipe {
        self.start_command(Command::new(env!("CARGO_BIN_EXE_profpipe")), prepare)
    }

    /// The same with a wrapper, such as `setpriv`, that goes on to execute profpipe.
    pub(crate) fn start_command(&self, mut command: Command, prepare: impl FnOnce(&mut Command)) -> Profpipe {
        let output = TempDir::new().unwrap();
        command
            .current_dir(self.0.path())
            .stdin(Stdio::null())
            .stdout(File::create(output.path().join("stdout")).unwrap())
            .stderr(File::create(output.path().join("stderr")).unwrap());
        // These would send the test's traffic elsewhere, or change what it carries.
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.ends_with("_PROXY") || ["DD_", "OTEL_", "PROFPIPE_"].iter().any(|p| upper.starts_with(p)) {
                command.env_remove(name);
            }
        }
        prepare(&mut command);
        Profpipe { child: Mutex::new(command.spawn().unwrap()), home: self.clone(), output }
    }
}

/// A running profpipe. It is killed on drop, and its log is printed if the test is failing.
pub(crate) struct Profpipe {
    child: Mutex<Child>,
    home: Home,
    output: TempDir,
}

impl Profpipe {
    /// Runs a configuration in a new directory.
    pub(crate) fn start(config: &str) -> Self {
        Self::start_with(config, |command| {
            command.args(["--config", CONFIG]);
        })
    }

    /// Writes [`CONFIG`] in a new directory, and leaves all arguments and further variables to `prepare`.
    pub(crate) fn start_with(config: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let home = Home::new();
        home.write(CONFIG, config);
        home.start_with(prepare)
    }

    /// A path in the working directory, where relative paths in the configuration point.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path(name)
    }

    /// Replaces the configuration in one step, by a rename.
    pub(crate) fn replace_config(&self, config: &str) {
        self.home.write(CONFIG, config);
    }

    /// Replaces the configuration, and requires that `POST /-/reload` applies it. Returns the reply.
    #[track_caller]
    pub(crate) fn reload(&self, config: impl Display) -> String {
        // Until then, the start might read the new text.
        self.admin();
        self.replace_config(&config.to_string());
        let (status, reply) = self.call("POST", "/-/reload");
        assert_eq!(status, 200, "{reply}");
        reply
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// The most bytes that have been resident.
    pub(crate) fn peak_memory(&self) -> usize {
        self.bytes_in_status("VmHWM:")
    }

    /// The resident bytes of heap and stacks. Look for growth here, since the kernel maps and evicts code as it likes.
    pub(crate) fn anonymous_memory(&self) -> usize {
        self.bytes_in_status("RssAnon:")
    }

    fn bytes_in_status(&self, key: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        value.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    pub(crate) fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join("stdout")).unwrap()).into_owned()
    }

    /// The log.
    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join("stderr")).unwrap()).into_owned()
    }

    /// The finished lines of the log that contain the text.
    pub(crate) fn log_lines(&self, text: &str) -> Vec<String> {
        let log = self.stderr();
        let finished = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        finished.filter(|line| line.contains(text)).map(str::to_owned).collect()
    }

    /// The first line with the text, once there is one.
    #[track_caller]
    pub(crate) fn wait_for_line(&self, text: &str) -> String {
        self.wait_until(&format!("{text:?} is logged"), || !self.log_lines(text).is_empty());
        self.log_lines(text).swap_remove(0)
    }

    #[track_caller]
    pub(crate) fn signal(&self, signal: Signal) {
        // Once the child has been reaped, its id may belong to another process.
        assert_eq!(self.exit_status(), None, "profpipe has already exited");
        let pid = rustix::process::Pid::from_child(&self.child.lock().unwrap());
        rustix::process::kill_process(pid, signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn wait_for_exit(&self) -> ExitStatus {
        self.wait_until("profpipe exits", || self.exit_status().is_some());
        self.exit_status().unwrap()
    }

    /// Sends SIGTERM, and requires a clean exit.
    #[track_caller]
    pub(crate) fn terminate(&self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait_for_exit().code(), Some(0), "exit status after SIGTERM");
    }

    /// Polls the condition. Fails at the deadline, or at once if profpipe exits without it.
    #[track_caller]
    pub(crate) fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        loop {
            let exited = self.exit_status();
            if condition() {
                return;
            }
            assert_eq!(exited, None, "profpipe exited while waiting until {what}");
            assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
            std::thread::sleep(POLL);
        }
    }

    /// Waits until `count` reaches `goal`. A slow machine may take as long as it likes, provided that it gets on.
    #[track_caller]
    pub(crate) fn wait_for_count(&self, what: &str, goal: usize, count: impl Fn() -> usize) {
        let mut reached = count();
        while reached < goal {
            let before = reached;
            self.wait_until(&format!("{what} ({reached} of {goal})"), || {
                reached = count();
                reached > before
            });
        }
    }

    /// The admin server's address, once it is logged. Configure it as `127.0.0.1:0`.
    #[track_caller]
    pub(crate) fn admin(&self) -> SocketAddr {
        let logged = || self.log_lines("admin server listening").pop();
        self.wait_until("the admin server listens", || logged().is_some());
        let line = logged().unwrap();
        let address = line.split([' ', '=', '"']).find_map(|word| word.parse().ok());
        address.unwrap_or_else(|| panic!("no address in {line:?}"))
    }

    /// Calls the admin server, and returns the reply's status and text.
    #[track_caller]
    pub(crate) fn call(&self, method: &str, path: &str) -> (u16, String) {
        net::call(method, self.admin(), path).unwrap()
    }

    /// One reading of all metrics, for comparing several at the same moment.
    #[track_caller]
    pub(crate) fn metrics(&self) -> Metrics {
        let (status, text) = self.call("GET", "/metrics");
        assert_eq!(status, 200, "{text}");
        Metrics::parse(&text)
    }

    /// See [`Metrics::sum`].
    #[track_caller]
    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.metrics().sum(name, labels)
    }

    /// Waits for so many reloads, and requires that these are the counts of applied and of rejected ones.
    #[track_caller]
    pub(crate) fn assert_reloads(&self, applied: u32, rejected: u32) {
        let count = |outcome| self.metric("profpipe_config_reloads_total", &[("outcome", outcome)]) as u32;
        self.wait_until("the reloads are counted", || count("applied") + count("rejected") >= applied + rejected);
        assert_eq!((count("applied"), count("rejected")), (applied, rejected), "applied and rejected reloads");
    }

    /// The hash of the running configuration.
    #[track_caller]
    pub(crate) fn hash(&self) -> String {
        let mut hash = None;
        self.wait_until("there is one hash", || {
            if let [series] = self.metrics().matching("profpipe_config_info", &[])[..] {
                hash = series.labels.get("hash").cloned();
            }
            hash.is_some()
        });
        hash.unwrap()
    }

    /// Waits until so many more profiles have gone through the pipelines and are queued.
    #[track_caller]
    pub(crate) fn wait_for_profiles(&self, count: u32) {
        let accepted = || self.metric("profpipe_receiver_profiles_total", &[("outcome", "accepted")]);
        let goal = accepted() + f64::from(count);
        self.wait_until("more profiles are received", || accepted() >= goal);
    }

    /// An exporter's accounts, at a moment when they balance.
    #[track_caller]
    pub(crate) fn accounts(&self, exporter: &str) -> Accounts {
        let mut accounts = Accounts::default();
        self.wait_until("accepted = sent + dropped + queued", || {
            let metrics = self.metrics();
            let count = |outcome| {
                metrics.sum("profpipe_exporter_profiles_total", &[("exporter", exporter), ("outcome", outcome)]) as u32
            };
            let queued = metrics.sum("profpipe_exporter_queued_profiles", &[("exporter", exporter)]) as u32;
            accounts = Accounts { sent: count("sent"), dropped: count("dropped"), queued };
            count("accepted") == accounts.sent + accounts.dropped + queued
        });
        accounts
    }

    /// How many profiles an exporter has dropped for this reason.
    #[track_caller]
    pub(crate) fn dropped(&self, exporter: &str, reason: &str) -> u32 {
        let labels = [("exporter", exporter), ("outcome", "dropped"), ("reason", reason)];
        self.metric("profpipe_exporter_profiles_total", &labels) as u32
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Accounts {
    pub(crate) sent: u32,
    pub(crate) dropped: u32,
    pub(crate) queued: u32,
}

impl Drop for Profpipe {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            child.kill().ok();
            child.wait().ok();
        }
        if std::thread::panicking() {
            eprintln!("--- profpipe's log ---\n{}", self.stderr());
        }
    }
}

/// The `*.pb.gz` files that exporter `file` wrote to a directory, in arrival order.
pub(crate) fn written_profiles(directory: &Path) -> Vec<PathBuf> {
    if !directory.exists() {
        return Vec::new();
    }
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.filter(|path| path.to_string_lossy().ends_with(".pb.gz")).collect();
    paths.sort();
    paths
}

#[derive(Debug)]
pub(crate) struct Metrics(Vec<Series>);

#[derive(Debug)]
pub(crate) struct Series {
    name: String,
    pub(crate) labels: HashMap<String, String>,
    pub(crate) value: f64,
}

impl Metrics {
    /// Parses the Prometheus text format.
    pub(crate) fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let parse = |line| Series::parse(line).unwrap_or_else(|| panic!("not a metric: {line:?}"));
        Self(lines.map(parse).collect())
    }

    /// The series of that name that have all the labels.
    pub(crate) fn matching(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Series> {
        let has_labels =
            |series: &Series| labels.iter().all(|&(key, value)| series.labels.get(key).is_some_and(|v| v == value));
        self.0.iter().filter(|series| series.name == name && has_labels(series)).collect()
    }

    /// The sum of the matching series; 0 if there are none.
    pub(crate) fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.matching(name, labels).iter().map(|series| series.value).sum()
    }
}

impl Series {
    fn parse(line: &str) -> Option<Self> {
        let (name, rest) = line.split_at(line.find(['{', ' '])?);
        let mut rest = rest.trim_start_matches('{');
        let mut labels = HashMap::new();
        while let Some((key, quoted)) = rest.split_once("=\"") {
            let mut value = String::new();
            let mut characters = quoted.chars();
            loop {
                value.push(match characters.next()? {
                    '"' => break,
                    '\\' => match characters.next()? {
                        'n' => '\n',
                        escaped => escaped,
                    },
                    plain => plain,
                });
            }
            labels.insert(key.to_owned(), value);
            rest = characters.as_str().trim_start_matches(',');
        }
        let value = rest.trim_start_matches('}').trim().parse().ok()?;
        Some(Self { name: name.to_owned(), labels, value })
    }
}
