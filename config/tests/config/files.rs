//! Reading files, and noticing that they changed.

use std::fs;

use profpipe_config::{Environment, FileContent, Source};
use tempfile::tempdir;

use crate::settings::{Settings, env, node_in, settings_in};

#[test]
fn a_source_is_a_path_or_a_uri() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("größe:1.yaml").display().to_string();
    fs::write(&path, "\u{feff}port: 1").unwrap();
    let env = env(&[("T_CONFIG", "port: 1")]).stub_missing();
    for (uri, name) in [
        (path.clone(), &*path),
        (format!("file:{path}"), &*path),
        (format!("file://{path}"), &*path),
        ("env:T_CONFIG".into(), "env:T_CONFIG"),
        ("yaml:port: 1".into(), "yaml"),
    ] {
        assert_eq!(Source::read(&uri, &env).unwrap(), Source::new(name, "port: 1"));
    }
    for (uri, name, cause) in [
        ("no/such.yaml", "no/such.yaml", "no such file"),
        (".", ".", "it is a directory"),
        ("env:T_UNSET", "env:T_UNSET", "the variable is not set"),
        ("s3://me:hunter2@a/b", "s3://me:[redacted]@a/b", "the scheme `s3:` is not supported"),
    ] {
        assert_eq!(
            Source::read(uri, &env).unwrap_err().to_string(),
            format!("{name}: cannot read the configuration: {cause}")
        );
    }
}

#[test]
fn a_referenced_file_loses_its_mark_and_final_newline() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("token"), "\u{feff}0123\r\n").unwrap();
    let env = env(&[("T_DIR", dir.path().to_str().unwrap())]);
    let text = "password: ${file:${T_DIR}/token}\nname: Bearer ${file:${T_DIR}/token}!";
    let read = settings_in(text, &env).unwrap();
    assert_eq!((read.password, &*read.name), (Some("0123".into()), "Bearer 0123!"));
}

#[test]
fn file_content_gives_bytes_and_trimmed_text() {
    let bytes = b"\xff\xfe \0h\0i\0\r\0\n\0";
    let file = FileContent::new("token", bytes);
    assert_eq!((file.bytes(), file.text(), file.is_stub()), (&bytes[..], "hi", false));
    assert_eq!(format!("{file:?}"), "FileContent(\"token\")");
}

#[test]
fn a_files_content_is_part_of_the_fingerprint_of_the_nodes_that_read_it() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("ca.pem");
    let text = format!("a: {{tls: {{ca_file: '{}'}}}}\nb: {{port: 1}}", path.display());
    let fingerprints = |content: &str| {
        fs::write(&path, content).unwrap();
        let root = node_in(&text, &env(&[])).unwrap();
        let read: Settings = root.get("a").unwrap().deserialize().unwrap();
        assert_eq!(read.tls.ca_file, Some(FileContent::new(&path, content)));
        ["a", "b"].map(|key| root.get(key).unwrap().fingerprint())
    };
    let (first, second) = (fingerprints("one"), fingerprints("two"));
    assert_ne!(first[0], second[0]);
    assert_eq!(first[1], second[1]);
    assert_eq!(first, fingerprints("one"));
}

#[test]
fn changes_are_judged_by_content_also_for_a_file_that_was_absent() {
    let dir = tempdir().unwrap();
    let (config, token) = (dir.path().join("c.yaml"), dir.path().join("token"));
    let text = format!("name: ${{file:{}}}", token.display());
    fs::write(&config, &text).unwrap();
    let env = env(&[]);
    let source = Source::read(config.to_str().unwrap(), &env).unwrap();
    node_in(&source.text, &env).unwrap_err();
    assert_eq!(env.files_read(), [config.clone(), token.clone()]);

    fs::write(&config, &text).unwrap();
    assert!(!env.changed());
    fs::write(&token, "a").unwrap();
    assert!(env.changed());

    let env = env.fresh();
    node_in(&source.text, &env).unwrap();
    assert!(!env.changed());
    fs::write(&token, "b").unwrap();
    assert!(env.changed());
    fs::remove_file(&token).unwrap();
    assert!(env.changed());
}

#[test]
fn a_snapshot_stands_still_and_a_later_write_counts_as_a_change() {
    let dir = tempdir().unwrap();
    let paths = ["renewed", "blank", "gone", "same"].map(|name| dir.path().join(name));
    let text: String = paths.iter().map(|path| format!("- ${{file:{}}}\n", path.display())).collect();
    let values = |env: &Environment| -> Vec<String> {
        node_in(&format!("list:\n{text}"), env).unwrap().get("list").unwrap().deserialize().unwrap()
    };
    paths.iter().for_each(|path| fs::write(path, "old").unwrap());
    let good = env(&[]);
    assert_eq!(values(&good), ["old"; 4]);

    fs::write(&paths[0], "new").unwrap();
    fs::write(&paths[1], "\n").unwrap();
    fs::remove_file(&paths[2]).unwrap();
    let snapshot = good.snapshot();
    assert_eq!(snapshot.renewed(), [paths[0].clone()].into());
    let holding = snapshot.holding(&snapshot.renewed());
    assert_eq!((values(&holding), holding.changed()), (vec!["old".to_owned(); 4], false));
    assert_eq!(holding.snapshot().renewed(), snapshot.renewed());

    fs::write(&paths[0], "newer").unwrap();
    let late = snapshot.holding(&[].into());
    assert_eq!(values(&late), ["new", "old", "old", "old"]);
    assert!(late.changed());
}

#[test]
fn a_file_that_was_blank_can_be_held_too() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (text, good) = (format!("name: a${{file:{}}}", file.path().display()), env(&[]));
    node_in(&text, &good).unwrap();
    fs::write(&file, b"\xff").unwrap();
    let snapshot = good.snapshot();
    node_in(&text, &snapshot.holding(&[].into())).unwrap_err();
    assert_eq!(settings_in(&text, &snapshot.holding(&snapshot.renewed())).unwrap().name, "a");
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_rather_than_waited_for() {
    let dir = tempdir().unwrap();
    let pipe = dir.path().join("pipe");
    let made = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(made.unwrap().success());
    let env = env(&[("T_PIPE", pipe.to_str().unwrap())]).stub_missing();
    assert_eq!(
        settings_in("tls:\n  ca_file: ${T_PIPE}", &env).unwrap_err().to_string(),
        "c.yaml:2:12: tls.ca_file: cannot read `${T_PIPE}`: it is a pipe, socket or device, not a regular file"
    );
    assert!(!env.changed());
}
