//! The files that only a node's owner may read: its key and the grid secret.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use potluck_proto::Key;

use crate::ConfigError;

pub const KEY_FILE: &str = "node.key";

/// Reads the home's key, and first makes the home and the key if they are missing.
pub fn load_or_create_key(home: &Path) -> Result<Key, ConfigError> {
    let path = home.join(KEY_FILE);
    if !path.exists() {
        create_folder(home)?;
        match create_private_file(&path, &format!("{}\n", hex::encode(random_secret()?))) {
            // Another process was first, and its key is the one that counts.
            Err(ConfigError::Io { cause, .. }) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            created => created?,
        }
    }
    let bytes = fs::read(&path).map_err(ConfigError::io("read", &path))?;
    parse_secret(&String::from_utf8_lossy(&bytes)).map(Key::from_seed).ok_or(ConfigError::DamagedKey(path))
}

pub fn random_secret() -> Result<[u8; 32], ConfigError> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(ConfigError::Random)?;
    Ok(secret)
}

pub(crate) fn parse_secret(text: &str) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(text.trim_start_matches('\u{feff}').trim()).ok()
}

/// Makes `path` and its missing parents, with mode 0700.
pub fn create_folder(path: &Path) -> Result<(), ConfigError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(ConfigError::io("create", path))
}

/// Makes a file of mode 0600 that is whole or absent, even after a crash. It never replaces one.
pub fn create_private_file(path: &Path, text: &str) -> Result<(), ConfigError> {
    let create = || {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        File::open(folder)?.sync_all()
    };
    create().map_err(ConfigError::io("create", path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_starts_agree_on_one_private_key() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().join("new");
        let ids = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| load_or_create_key(&home).unwrap().id()))
                .map(|t| t.join().unwrap())
        });
        assert_eq!(ids, [load_or_create_key(&home).unwrap().id(); 4]);
        assert_eq!(fs::metadata(home.join(KEY_FILE)).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
    }

    #[test]
    fn a_damaged_key_is_reported_and_left_alone() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join(KEY_FILE), "abc").unwrap();
        assert!(matches!(load_or_create_key(home.path()), Err(ConfigError::DamagedKey(_))));
        assert_eq!(fs::read(home.path().join(KEY_FILE)).unwrap(), b"abc");
    }
}
