//! What one task reads on its stdin.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use potluck_proto::Blob;

use crate::client::Client;
use crate::error::Result;

/// Some bytes, and after them perhaps a stretch of a file, which is read only as the task is added.
#[derive(Clone, Debug, Default)]
pub struct Stdin {
    head: Arc<Vec<u8>>,
    rest: Option<(Arc<File>, Range<u64>)>,
}

impl From<Vec<u8>> for Stdin {
    fn from(bytes: Vec<u8>) -> Self {
        Self { head: bytes.into(), rest: None }
    }
}

impl Stdin {
    /// The same bytes, and then those of the file.
    pub fn then(self, file: Arc<File>, stretch: Range<u64>) -> Self {
        Self { rest: Some((file, stretch)), ..self }
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.head.len() as u64 + self.rest.as_ref().map_or(0, |(_, stretch)| stretch.end - stretch.start)
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let place =
            |stdin: &Self| stdin.rest.as_ref().map(|(file, stretch)| (Arc::as_ptr(file), stretch.clone()));
        Arc::ptr_eq(&self.head, &other.head) && place(self) == place(other)
    }

    pub(crate) fn upload(&self, client: &mut Client) -> Result<Blob> {
        match &self.rest {
            None => client.upload_bytes(&self.head),
            Some((file, stretch)) => {
                client.send_content(&mut self.head.chain(FileFrom { file, at: stretch.start }), self.size())
            }
        }
    }
}

struct FileFrom<'a> {
    file: &'a File,
    at: u64,
}

impl Read for FileFrom<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(into, self.at).inspect(|length| self.at += *length as u64)
    }
}
