//! The nodes that this home has handed jobs to. Anyone can take a name, so each is held to the id that first had it.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use potluck_control::Member;
use potluck_proto::{JobId, NodeId};

use super::write_whole;
use crate::error::{Error, Result};

const FILE: &str = "nodes.json";

/// A [`Member`] with its id as text.
#[derive(serde::Deserialize)]
struct Row {
    name: String,
    id: String,
    addresses: Vec<String>,
}

/// By what the user called them.
fn read(folder: &Path) -> Result<BTreeMap<String, Member>> {
    let path = folder.join(FILE);
    let member = |(called, Row { name, id, addresses })| {
        Ok((called, Member { name, id: Some(id.parse().map_err(io::Error::other)?), addresses }))
    };
    let parse = |bytes: Vec<u8>| {
        serde_json::from_slice::<BTreeMap<String, Row>>(&bytes)?.into_iter().map(member).collect()
    };
    match fs::read(&path).and_then(parse) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
        members => members.map_err(|cause| Error::file("read", path, cause)),
    }
}

pub fn called(folder: &Path, name: &str) -> Result<Option<Member>> {
    let (mut members, id) = (read(folder)?, name.parse::<NodeId>().ok());
    Ok(members.remove(name).or_else(|| members.into_values().find(|member| id.is_some() && member.id == id)))
}

pub fn of_job(folder: &Path, job: JobId) -> Result<Option<NodeId>> {
    Ok(read(folder)?.into_values().filter_map(|member| member.id).find(|id| job.tag() == Some(id.tag())))
}

pub fn remember(folder: &Path, called: &str, found: &Member) -> Result<()> {
    let mut members = read(folder)?;
    let has_same_tag =
        |other: &Member| other.id != found.id && other.id.map(NodeId::tag) == found.id.map(NodeId::tag);
    if members.values().any(has_same_tag) {
        let path = folder.join(FILE);
        return Err(Error::Refused(format!(
            "the jobs of {called} could not be told from those of a node in {}",
            path.display()
        )));
    }
    members.values_mut().filter(|member| member.id == found.id).for_each(|member| member.clone_from(found));
    members.insert(called.into(), found.clone());
    write_whole(
        folder,
        FILE,
        &serde_json::to_vec_pretty(&members).map_err(|cause| Error::Local(cause.into()))?,
    )
}
