//! Takes a shared project's snapshot here, for a node that cannot see it.

use std::fs::File;
use std::io::{self, BufWriter, Seek};

use potluck_bag::Recipe;
use potluck_project::{Packs, Reader, Sharing, take_snapshot};
use potluck_proto::{Blob, Hash, codec};

use crate::client::Client;
use crate::error::{Error, Result};

struct Uploaded<'a>(&'a mut Client);

impl Packs for Uploaded<'_> {
    type Writer = BufWriter<File>;

    fn begin(&mut self) -> io::Result<Self::Writer> {
        tempfile::tempfile().map(BufWriter::new)
    }

    fn finish(&mut self, writer: Self::Writer) -> io::Result<Blob> {
        let mut file = writer.into_inner()?;
        let size = file.stream_position()?;
        file.rewind()?;
        self.0.send_content(&mut file, size).map_err(io::Error::other)
    }

    fn hold(&mut self, _: Blob) -> bool {
        false
    }
}

/// Completes the recipe, if it shares a project.
pub fn send_snapshot(client: &mut Client, recipe: &mut Recipe) -> Result<()> {
    let Some(asked) = recipe.sharing().cloned() else { return Ok(()) };
    asked.scope.check()?;
    let taken = take_snapshot(&asked.scope, &Reader::Owner, None, &mut Uploaded(client));
    let (snapshot, taken) = taken.map_err(|error| Error::Refused(error.to_string()))?;
    let bytes = codec::encode(&snapshot);
    client.upload_bytes(&bytes)?;
    // It is read back later, and says what may be read and written here.
    let own = Blob { hash: Hash::of(&bytes), size: bytes.len() as u64 };
    let blobs = [own].into_iter().chain(snapshot.packs).collect();
    recipe.set_sharing(Sharing { reader: Reader::Owner, taken, blobs, ..asked });
    Ok(())
}
