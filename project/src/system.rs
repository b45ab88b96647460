//! The parts of the submitter's system that count as software. Only what every user may read of them is shared.

use potluck_proto::place::{SYSTEM_SOFTWARE, is_within};

/// What programs need of `/etc` to load. A `*` stands for a version.
const SETTINGS: &[&str] = &[
    "ImageMagick*",
    "R",
    "alternatives",
    "crypto-policies",
    "debian_version",
    "fonts",
    "ghostscript",
    "java*",
    "ld-musl*",
    "ld.so.*",
    "locale.alias",
    "localtime",
    "lsb-release",
    "magic*",
    "matplotlibrc",
    "mime.types",
    "mpich",
    "openmpi",
    "os-release",
    "papersize",
    "perl",
    "pki",
    "protocols",
    "python*",
    "services",
    "ssl",
    "terminfo",
    "texmf",
    "timezone",
];

/// For `share` to print.
pub fn system_folders() -> impl Iterator<Item = &'static str> {
    SYSTEM_SOFTWARE.iter().copied()
}

/// The length of the system's folder that holds `path`, if one does.
pub fn root_length(path: &[u8]) -> Option<usize> {
    if let Some(inner) = path.strip_prefix(b"/etc/") {
        let name = inner.split(|byte| *byte == b'/').next()?;
        let matches = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(beginning) => name.starts_with(beginning.as_bytes()),
            None => name == pattern.as_bytes(),
        };
        return SETTINGS.iter().any(matches).then_some("/etc/".len() + name.len());
    }
    system_folders().find(|folder| is_within(path, folder.as_bytes())).map(str::len)
}
