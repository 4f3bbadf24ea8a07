//! What `/proc` says of a process. Each fact is read when it is first needed.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::sync::LazyLock;

use profpipe_profile::Attributes;
use profpipe_symbols::maps::DELETED;

use crate::perf_event::selector::{Facts, cgroup_paths, file_name};
use crate::settings::{self, Labels};

/// Room for a long Java class path, which comes before the main class.
const MAX_FILE_BYTES: u64 = 256 << 10;

/// Our arguments, from the program's file name on.
static OWN_COMMAND_LINE: LazyLock<String> = LazyLock::new(|| {
    let arguments: Vec<_> = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let program = arguments.first().map(|path| file_name(path));
    program.into_iter().chain(arguments.iter().skip(1).map(String::as_str)).collect::<Vec<_>>().join(" ")
});

/// It has no `Debug`, because a command line may hold secrets.
pub(super) struct Candidate {
    pid: u32,
    executable: OnceCell<Option<String>>,
    command_line: OnceCell<String>,
    cgroups: OnceCell<String>,
}

impl Candidate {
    pub(super) fn new(pid: u32) -> Self {
        Self { pid, executable: OnceCell::new(), command_line: OnceCell::new(), cgroups: OnceCell::new() }
    }

    /// The same process as it is now, or after it began to run `executable`. It may have exited since.
    pub(super) fn refreshed(&self, executable: Option<&str>) -> Self {
        let cgroups = Some(read(self.pid, "cgroup")).filter(|text| !text.is_empty());
        Self {
            executable: executable.or(self.executable()).map(|path| undeleted(path).to_owned()).into(),
            cgroups: cgroups.unwrap_or_else(|| self.cgroups().to_owned()).into(),
            ..Self::new(self.pid)
        }
    }

    pub(super) fn runs(&self, executable: &str) -> bool {
        self.executable() == Some(undeleted(executable))
    }

    /// The selector's labels win over what is found here.
    pub(super) fn resource(&self, labels: &Labels) -> Attributes {
        let host = crate::machine_name();
        let instance = format!("{host}:{}", self.pid);
        let executable = self.executable().unwrap_or_default();
        let name = file_name(executable);
        let found = [
            (settings::INSTANCE, instance.as_str()),
            ("host.name", &host),
            ("process.executable.name", name),
            ("process.executable.path", if executable.starts_with('/') { executable } else { "" }),
            ("container.id", container_id(self.cgroups()).unwrap_or_default()),
        ];
        let labels = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let service = if name.is_empty() { settings::UNKNOWN_SERVICE } else { name };
        let mut resource = settings::resource(found.into_iter().chain(labels), service);
        resource.insert("process.pid", i64::from(self.pid));
        resource
    }
}

impl Facts for Candidate {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn executable(&self) -> Option<&str> {
        let find = || match fs::read_link(format!("/proc/{}/exe", self.pid)) {
            Ok(path) => Some(undeleted(&path.to_string_lossy()).to_owned()),
            // Another user's process still matches by its short name, so that the refusal gets explained.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !self.command_line().is_empty() => {
                Some(thread_name(self.pid, self.pid))
            }
            Err(_) => None,
        };
        self.executable.get_or_init(find).as_deref()
    }

    fn command_line(&self) -> &str {
        self.command_line.get_or_init(|| read(self.pid, "cmdline").trim_end_matches('\0').replace('\0', " "))
    }

    fn cgroups(&self) -> &str {
        self.cgroups.get_or_init(|| read(self.pid, "cgroup"))
    }

    fn is_ours(&self) -> bool {
        let repeats_ours = || OWN_COMMAND_LINE.contains(' ') && self.command_line().ends_with(&*OWN_COMMAND_LINE);
        self.pid == std::process::id() || repeats_ours()
    }
}

/// Empty if the thread has exited.
pub(super) fn thread_name(pid: u32, tid: u32) -> String {
    read(pid, &format!("task/{tid}/comm")).trim_end_matches('\n').to_owned()
}

fn read(pid: u32, name: &str) -> String {
    let mut bytes = Vec::with_capacity(1024);
    // A process that has exited has no facts, which is no error.
    let _ =
        File::open(format!("/proc/{pid}/{name}")).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn undeleted(path: &str) -> &str {
    path.strip_suffix(DELETED).unwrap_or(path)
}

/// The innermost container's id: 64 hex digits, or on Fargate 32 and a number.
fn container_id(cgroups: &str) -> Option<&str> {
    let is_hex = |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    // CRI-O's and Podman's monitor carries the container's id, but is no part of the container's work.
    let paths = cgroup_paths(cgroups).filter(|path| !path.contains("-conmon-"));
    paths.flat_map(|path| path.rsplit('/')).find_map(|part| match part.split_once('-') {
        Some((task, number)) if is_hex(task, 32) && number.parse::<u64>().is_ok() => Some(part),
        _ => part.split(['-', '.', ':']).find(|word| is_hex(word, 64)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn container_ids_are_found_in_each_runtimes_layout() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            format!("/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/../cri-containerd-{id}.scope"),
            format!("/machine.slice/libpod-{id}.scope/container"),
            format!("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}"),
            format!("/docker/{}/kubepods/{id}", "f".repeat(64)),
        ] {
            assert_eq!(container_id(&format!("1:name=systemd:/\n0::{path}\n")), Some(&*id), "{path}");
        }
        let fargate = format!("{}-1234567890", &id[..32]);
        assert_eq!(container_id(&format!("3:cpu:/ecs/{}/{fargate}", &id[..32])), Some(&*fargate));
        assert_eq!(container_id("0::/user.slice/user-1000.slice/session-3.scope\n"), None);
    }

    #[test]
    fn a_containers_monitor_is_not_in_the_container() {
        let id = "0123456789abcdef".repeat(4);
        for scope in ["kubepods.slice/kubepods-pod1.slice/crio", "machine.slice/libpod"] {
            assert_eq!(container_id(&format!("0::/{scope}-conmon-{id}.scope\n")), None);
        }
    }

    #[test]
    fn the_executable_names_the_service_only_if_no_label_does() {
        let own = Candidate::new(std::process::id());
        let program = file_name(own.executable().unwrap());
        for label in ["service.name", "service_name", "service"] {
            for (value, expected) in [("shop", "shop"), ("", program)] {
                let labels = Labels::from([(label.to_owned(), value.to_owned())]);
                assert_eq!(own.resource(&labels).text("service.name"), Some(expected), "{labels:?}");
                assert_eq!(settings::names_service(&labels), expected == "shop", "{labels:?}");
            }
        }
    }

    #[test]
    fn labels_win_over_all_but_the_pid() {
        let own = Candidate::new(std::process::id());
        let labels = [("service_name", "shop"), ("process.pid", "1")].map(|(k, v)| (k.to_owned(), v.to_owned()));
        let resource = own.resource(&labels.into());
        assert!(own.is_ours());
        assert_eq!(resource.text("service.name"), Some("shop"));
        assert_eq!(resource.get("process.pid"), Some(&i64::from(std::process::id()).into()));
        assert_eq!(resource.text("process.executable.path"), std::env::current_exe().unwrap().to_str());
    }
}
