//! Builds the list of a task's files, within what one result may hold.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use potluck_proto::{Content, OutputFile, limits};

use super::capture::Capture;
use crate::blobs::BlobStore;

#[derive(Debug, thiserror::Error)]
pub enum CollectError {
    #[error("the task left more than {} files; pack them into an archive", limits::FILES_PER_TASK)]
    TooMany,
    #[error("the names of the task's files come to over {} MiB; pack them into an archive", limits::OUTPUT_NAME_BYTES >> 20)]
    LongNames,
    #[error("the task left a path too long to bring back; pack its files into an archive")]
    TooDeep,
    #[error("the task left {0} bytes of files or more, which it has no room for")]
    TooLarge(u64),
    #[error(transparent)]
    Host(io::Error),
}

impl From<io::Error> for CollectError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidFilename { Self::TooDeep } else { Self::Host(error) }
    }
}

/// Bytes that the files may take.
pub struct Room {
    pub inline: usize,
    pub disk: u64,
}

pub struct Gathering<'a> {
    pub files: Vec<OutputFile>,
    blobs: &'a BlobStore,
    room: Room,
    buffer: &'a mut [u8],
    name_bytes: usize,
    file_bytes: u64,
}

impl<'a> Gathering<'a> {
    pub fn new(blobs: &'a BlobStore, room: Room, buffer: &'a mut [u8]) -> Self {
        Self { files: Vec::new(), blobs, room, buffer, name_bytes: 0, file_bytes: 0 }
    }

    /// The result must fit in one message.
    pub fn add(&mut self, file: OutputFile) -> Result<(), CollectError> {
        let name_bytes = self.name_bytes + file.path.as_bytes().len() + file.text().len();
        if self.files.len() == limits::FILES_PER_TASK {
            return Err(CollectError::TooMany);
        } else if name_bytes > limits::OUTPUT_NAME_BYTES {
            return Err(CollectError::LongNames);
        }
        self.name_bytes = name_bytes;
        self.files.push(file);
        Ok(())
    }

    /// Copies the end of a file. It counts by length, since a copy of a sparse file has no holes.
    pub fn store(&mut self, file: &mut File, part: Range<u64>) -> Result<Content, CollectError> {
        self.file_bytes = self.file_bytes.saturating_add(part.end - part.start);
        if self.file_bytes > self.room.disk {
            return Err(CollectError::TooLarge(self.file_bytes));
        }
        file.seek(SeekFrom::Start(part.start))?;
        let mut capture = Capture::new(self.blobs, self.room.inline.min(limits::INLINE_BYTES));
        while let length @ 1.. = file.read(self.buffer)? {
            capture.push(&self.buffer[..length])?;
        }
        let content = capture.finish()?;
        self.room.inline -= inline_size(&content);
        Ok(content)
    }

    /// By name.
    pub fn finish(mut self) -> Vec<OutputFile> {
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        self.files
    }
}

pub fn inline_size(content: &Content) -> usize {
    match content {
        Content::Inline(bytes) => bytes.len(),
        Content::Stored(_) => 0,
    }
}
