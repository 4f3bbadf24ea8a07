//! Finds the changed files that the last good configuration can use, and holds the others at their last content.
//!
//! One token that has become wrong must not keep the others from rotating.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use profpipe_config::{Environment, Error};

/// Each try checks the whole configuration, so pairs are not tried among more files than this.
const MAX_FILES_TO_PAIR: usize = 12;

/// The files that keep their last content, each with what is wrong with its new one.
pub(super) type Held = BTreeMap<PathBuf, Error>;

/// Of the files that have changed since `good` read them, those with whose new content `check` fails.
pub(super) fn unusable_files(good: &Environment, check: impl Fn(&Environment) -> Result<(), Error>) -> Held {
    let renewed = good.renewed();
    let mut held = renewed.clone();
    // Holding is not needed if all is well, and no cure if the last contents fail too.
    if check(&good.holding(BTreeSet::new())).is_ok() || check(&good.holding(held.clone())).is_err() {
        return Held::new();
    }
    let mut release = |paths: &[&PathBuf]| {
        let others: BTreeSet<PathBuf> = held.iter().filter(|path| !paths.contains(path)).cloned().collect();
        check(&good.holding(others.clone())).map(|()| held = others)
    };
    let mut unusable: Held =
        renewed.into_iter().filter_map(|path| release(&[&path]).err().map(|error| (path, error))).collect();
    // A certificate and its key are right only together.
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
