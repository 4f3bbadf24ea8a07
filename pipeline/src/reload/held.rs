//! Finds the changed files that the last good configuration can use, and holds the others at their last content.
//!
//! One token that has become wrong must not keep the others from rotating.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use profpipe_config::{Environment, Error, Snapshot};

/// Each try checks the whole configuration, so pairs are not tried among more files than this.
const MAX_FILES_TO_PAIR: usize = 12;

/// The files that keep their last content, each with what is wrong with its new one.
pub(super) type Held = BTreeMap<PathBuf, Error>;

/// Of renewed files that fail `check` when all are taken, those that must be held for it to pass.
pub(super) fn unusable_files(files: &Snapshot, check: impl Fn(&Environment) -> Result<(), Error>) -> Held {
    let check = |held: &BTreeSet<PathBuf>| check(&files.holding(held));
    let mut held = files.renewed();
    // Holding is no cure if the last contents fail too.
    if check(&held).is_err() {
        return Held::new();
    }
    let mut release = |paths: &[&PathBuf]| {
        let others = held.iter().filter(|path| !paths.contains(path)).cloned().collect();
        check(&others).map(|()| held = others)
    };
    let mut unusable: Held =
        files.renewed().into_iter().filter_map(|path| release(&[&path]).err().map(|error| (path, error))).collect();
    // Certificates and their keys are right only together: all of them if there is one culprit, or else in pairs.
    if let Some(culprit) = unusable.keys().find(|path| check(&[(*path).clone()].into()).is_ok()).cloned() {
        unusable.retain(|path, _| *path == culprit);
    }
    if unusable.len() <= MAX_FILES_TO_PAIR {
        let paths: Vec<PathBuf> = unusable.keys().cloned().collect();
        for (position, first) in paths.iter().enumerate() {
            if let Some(second) = paths[..position].iter().find(|second| release(&[first, second]).is_ok()) {
                unusable.retain(|path, _| path != first && path != second);
            }
        }
    }
    unusable
}

#[cfg(test)]
mod tests {
    use profpipe_config::{Source, load};

    use super::*;

    /// Gives each of `files` new content, and returns those that are held. `wrong` ones must not be new, and the
    /// files of each group must be equal.
    fn held(files: usize, wrong: &[usize], groups: &[&[usize]]) -> Vec<usize> {
        let directory = tempfile::tempdir().unwrap();
        let paths: Vec<_> = (0..files).map(|n| directory.path().join(n.to_string())).collect();
        let text: String = paths.iter().map(|path| format!("- ${{file:{}}}\n", path.display())).collect();
        let check = |env: &Environment| {
            let root = load(&[Source::new("test", format!("list:\n{text}"))], &[], env)?;
            let values: Vec<String> = root.get("list").unwrap().deserialize()?;
            let is_right = wrong.iter().all(|n| values[*n] == "old")
                && groups.iter().all(|group| group.iter().all(|n| values[*n] == values[group[0]]));
            if is_right { Ok(()) } else { root.deserialize::<u8>().map(drop) }
        };
        let good = Environment::system();
        paths.iter().for_each(|path| std::fs::write(path, "old").unwrap());
        check(&good).unwrap();
        paths.iter().for_each(|path| std::fs::write(path, "new").unwrap());
        check(&Environment::system()).unwrap_err();
        let held = unusable_files(&good.snapshot(), check);
        (0..files).filter(|n| held.contains_key(&paths[*n])).collect()
    }

    #[test]
    fn only_the_wrong_files_are_held() {
        assert_eq!(held(3, &[2], &[&[0, 1]]), [2]);
        assert_eq!(held(5, &[1], &[&[0, 2, 3]]), [1]);
        assert_eq!(held(7, &[0, 4], &[&[1, 5], &[2, 3]]), [0, 4]);
    }
}
