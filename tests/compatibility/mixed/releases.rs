//! The two binaries.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use crate::harness::*;

/// Names a binary of the released commit, in place of the one that the script builds.
const VARIABLE: &str = "POTLUCK_RELEASED_BINARY";
const BUILD_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compatibility/build-release.sh");
/// Enough to compile every dependency too.
const BUILD_PATIENCE: Duration = Duration::from_secs(1800);

static RELEASED_BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = || Command::new(BUILD_SCRIPT).timeout(BUILD_PATIENCE).ok().stdout.trim().into();
    let path = std::env::var_os(VARIABLE).map_or_else(build, PathBuf::from);
    let content = fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    assert!(content != fs::read(BUILT_BINARY).unwrap(), "{} is today's binary", path.display());
    path
});

#[derive(Clone, Copy, Debug)]
pub enum Release {
    Released,
    Today,
}

impl Release {
    pub fn binary(self) -> PathBuf {
        match self {
            Self::Released => RELEASED_BINARY.canonicalize().unwrap(),
            Self::Today => fs::canonicalize(BUILT_BINARY).unwrap(),
        }
    }

    #[track_caller]
    pub fn start(self, node: NodeBuilder) -> Node {
        let mut node = node.create();
        self.start_in(&mut node);
        node
    }

    /// Starts a stopped node, whichever release last ran in its home.
    #[track_caller]
    pub fn start_in(self, node: &mut Node) {
        node.binary = self.binary();
        node.start();
        assert_eq!(node.running_binary(), self.binary());
    }
}

/// Runs `case` with each release as `one`, and the other as `other`.
pub fn both_ways(case: impl Fn(Release, Release)) {
    for (one, other) in [(Release::Released, Release::Today), (Release::Today, Release::Released)] {
        println!("one is {one:?}, and the other is {other:?}");
        case(one, other);
    }
}
