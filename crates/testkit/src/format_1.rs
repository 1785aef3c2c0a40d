//! The image and the state folder that the first release wrote, and what they are known to hold.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::Scratch;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../zonecast/tests/format-1")
}

/// A copy of all the files, since opening a state folder writes to it.
pub fn copy() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("cp", &["-R", &folder().join(".").to_string_lossy(), "."]).success();
    scratch
}

/// Compares `found` with the file `name` in `expected`.
#[track_caller]
pub fn assert_holds(name: &str, found: &str) {
    let expected = folder().join("expected").join(name);
    if fs::read_to_string(&expected).expect("cannot read the expected text") != found {
        let saved = env::temp_dir().join(format!("zonecast-{}-{name}", std::process::id()));
        fs::write(&saved, found).expect("cannot save what was found");
        panic!("format 1 reads differently: diff {} {}", expected.display(), saved.display());
    }
}
