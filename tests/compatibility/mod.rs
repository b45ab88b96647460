//! Opens the homes and peer messages that releases wrote, which are frozen in `tests/fixtures/VERSION/`.
//!
//! `POTLUCK_FREEZE=1 cargo test --workspace --test end_to_end compatibility` adds this version's.

mod home;
mod mixed;
mod wire;

use std::path::{Path, PathBuf};

use crate::harness::*;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

#[test]
fn this_build_opens_what_it_and_every_release_wrote() {
    let fresh = Folder::new();
    wire::write(&fresh);
    home::write(&fresh);
    let frozen = std::fs::read_dir(fixtures()).into_iter().flatten().map(|entry| entry.unwrap().path());
    for fixture in frozen.chain([fresh.to_path_buf()]) {
        println!("opening {}", fixture.display());
        wire::open(&fixture);
        home::open(&fixture);
    }
    if std::env::var_os("POTLUCK_FREEZE").is_some() {
        let folder = fixtures().join(env!("CARGO_PKG_VERSION"));
        assert!(!folder.exists(), "{} is frozen; raise the version first", folder.display());
        copy(&fresh, &folder);
    }
}

fn copy(from: &Path, to: &Path) {
    Command::bash(r#"mkdir -p "$1" && cp -r "$0"/. "$1""#).args([from, to]).ok();
}
